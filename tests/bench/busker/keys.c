/* Streams whose messages have ids or keys. */
#include "peer.h"

enum { SAMPLES = 100, LATEST_KEYS = 10000, FILTERED_KEYS = 1000, TEXT_SIZE = 40 };

static char text[TEXT_SIZE];
static bsk_publish_options options = {.size = sizeof options};

static bsk_bytes decimal(int64_t number) {
    char *end = text + sizeof text, *at = end;
    do *--at = (char)('0' + number % 10);
    while (number /= 10);
    return (bsk_bytes){at, (size_t)(end - at)};
}

static const bsk_publish_options *rising_id(int64_t sequence) {
    options.id = decimal(sequence);
    return &options;
}

static const bsk_publish_options *random_id(int64_t sequence) {
    static const char form[] = "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx";
    uint64_t bits[] = {scramble(2 * sequence), scramble(2 * sequence + 1)};
    for (size_t i = 0, digit = 0; form[i]; i++) {
        text[i] = form[i];
        if (form[i] != 'x') continue;
        text[i] = "0123456789abcdef"[bits[digit / 16] >> digit % 16 * 4 & 15];
        digit++;
    }
    options.id = (bsk_bytes){text, sizeof form - 1};
    return &options;
}

static void publish_with_ids(const setting *run, describer *describe) {
    bsk_bus *bus = connect_bus(run);
    bsk_producer *producer = open_stream_producer(bus);
    report_rate(run->n, fill_with(producer, run->n, WINDOW, describe));
    for (int64_t i = 0; i < run->n; i += run->n / SAMPLES + 1) {
        const bsk_outcome *outcome;
        OK(bsk_publish(producer, bsk_text("again"), describe(i), TIMEOUT_MS));
        OK(bsk_next_outcome(producer, TIMEOUT_MS, &outcome));
        CHECK(outcome->duplicate && outcome->offset == (uint64_t)i);
    }
    CHECK(stored(bus) == (uint64_t)run->n);
}

void dedup_publish(const setting *run) {
    publish_with_ids(run, rising_id);
}

void dedup_uuid_publish(const setting *run) {
    publish_with_ids(run, random_id);
}

static int64_t key_count;

static const bsk_publish_options *key_in_turn(int64_t sequence) {
    options.key = decimal(sequence % key_count);
    return &options;
}

static void check_is_latest(bsk_bus *bus, int64_t sequence) {
    bsk_delivery *latest;
    OK(bsk_get_latest(bus, STREAM, key_in_turn(sequence)->key, TIMEOUT_MS, &latest));
    CHECK(word(bsk_payload(latest).data, 0) == sequence);
    bsk_latest_free(latest);
}

void latest_publish(const setting *run) {
    bsk_bus *bus = connect_bus(run);
    key_count = LATEST_KEYS;
    OK(bsk_retain_latest(bus, STREAM, true, TIMEOUT_MS));
    int64_t t0 = fill_with(open_stream_producer(bus), run->n, WINDOW, key_in_turn);
    check_is_latest(bus, run->n - 1);
    report_rate(run->n, t0);
    for (int64_t back = 1; back <= run->n && back <= key_count; back += key_count / SAMPLES)
        check_is_latest(bus, run->n - back);
    CHECK(stored(bus) == (uint64_t)run->n);
}

/* Reads every step'th message, up to the last of all. Returns how many it passes in a second. */
static double read_rate(bsk_bus *bus, int64_t n, int64_t step, const bsk_consumer_options *how) {
    bsk_consumer *consumer;
    int64_t t0 = now();
    OK(bsk_consumer_open(bus, STREAM, how, TIMEOUT_MS, &consumer));
    for (int64_t i = (n - 1) % step; i < n; i += step) {
        bsk_delivery *delivery;
        OK(bsk_next(consumer, TIMEOUT_MS, &delivery));
        CHECK(word(bsk_payload(delivery).data, 0) == i);
        OK(bsk_ack(delivery, NULL));
    }
    double rate = n * 1e9 / (now() - t0);
    bsk_consumer_close(consumer);
    return rate;
}

void filtered_read(const setting *run) {
    bsk_bus *bus = connect_bus(run);
    key_count = FILTERED_KEYS;
    fill_with(open_stream_producer(bus), run->n, WINDOW, key_in_turn);
    char last_key[TEXT_SIZE];
    snprintf(last_key, sizeof last_key, "%d", (int)((run->n - 1) % key_count));
    double all = read_rate(bus, run->n, 1, NULL);
    double one =
        read_rate(bus, run->n, key_count,
                  BSK_OPTIONS(bsk_consumer_options, .match_keys = (const char *[]){last_key},
                              .match_key_count = 1));
    printf("{\"value\":%.2f,\"read\":%.0f,\"scanned\":%.0f}\n", one / all, all, one);
    fflush(stdout);
}
