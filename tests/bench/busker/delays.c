/* Delayed messages. */
#include "peer.h"

enum { GAP_NS = 10000 };         /* between due times: a million take ten seconds */
enum { DEFAULT_WINDOW = 25000 }; /* about as many as a producer's 4 MiB hold */
#define MS_NS INT64_C(1000000)

static bsk_publish_options options = {.size = sizeof options};
static int64_t *due_ns; /* of each message */

static int64_t wall_ns(void) {
    struct timespec t;
    clock_gettime(CLOCK_REALTIME, &t);
    return t.tv_sec * 1000 * MS_NS + t.tv_nsec;
}

static const bsk_publish_options *when_due(int64_t sequence) {
    options.at_ns = due_ns[sequence];
    return &options;
}

/* The first is due once there has been time to publish all. An overrun counts as lateness. */
static void choose_due_times(int64_t n, bool shuffled) {
    int64_t first_ns = wall_ns() + 200 * MS_NS + n * GAP_NS * (shuffled ? 2 : 1);
    due_ns = calloc(n, sizeof *due_ns);
    CHECK(due_ns);
    for (int64_t i = 0; i < n; i++) {
        int64_t other = shuffled ? (int64_t)(scramble(i) % (i + 1)) : i;
        due_ns[i] = due_ns[other];
        due_ns[other] = first_ns + i * GAP_NS;
    }
}

static void measure_lateness(const setting *run, bool shuffled) {
    bsk_bus *bus = connect_bus(run);
    bsk_producer *producer = open_stream_producer(bus);
    bsk_consumer *consumer;
    OK(bsk_consumer_open(bus, STREAM, NULL, TIMEOUT_MS, &consumer));
    int64_t n = run->n, *late_ns = calloc(n, sizeof *late_ns);
    CHECK(late_ns);
    choose_due_times(n, shuffled);
    int64_t t0 = fill_with(producer, n, DEFAULT_WINDOW, when_due);
    double rate = n * 1e9 / (now() - t0);
    for (int64_t i = 0; i < n; i++) {
        bsk_delivery *delivery;
        OK(bsk_next(consumer, TIMEOUT_MS + 2 * n * GAP_NS / MS_NS, &delivery));
        int64_t sequence = word(bsk_payload(delivery).data, 0);
        CHECK(sequence >= 0 && sequence < n && due_ns[sequence]);
        CHECK(bsk_time_ns(delivery) >= due_ns[sequence]);
        late_ns[i] = wall_ns() - due_ns[sequence];
        due_ns[sequence] = 0;
        OK(bsk_ack(delivery, NULL));
    }
    CHECK(stored(bus) == (uint64_t)n);
    qsort(late_ns, n, sizeof *late_ns, by_value);
    int64_t median = late_ns[n / 2], p99 = late_ns[n * 99 / 100];
    printf("{\"value\":%.1f,\"median\":%.1f,\"published\":%.0f}\n", p99 / 1e6, median / 1e6, rate);
    fflush(stdout);
    free(late_ns);
}

void delayed(const setting *run) {
    measure_lateness(run, true);
}

void delayed_in_order(const setting *run) {
    measure_lateness(run, false);
}

/* No two share a due time, so each takes a row. */
static const bsk_publish_options *after_a_day(int64_t sequence) {
    options.delay_ms = 86400000 + sequence;
    return &options;
}

void wait_until_due(const setting *run) {
    bsk_bus *bus = connect_bus(run);
    report_rate(run->n, fill_with(open_stream_producer(bus), run->n, WINDOW, after_a_day));
    bsk_stream_info info = {.size = sizeof info};
    OK(bsk_stream_get_info(bus, STREAM, TIMEOUT_MS, &info));
    CHECK(info.delayed == (uint64_t)run->n);
}
