/* The workloads that buskerd stores. */
#include "peer.h"

static const char address[] = STREAM;

static uint64_t await_acks(bsk_producer *producer) {
    const bsk_outcome *outcome;
    OK(bsk_next_outcome(producer, TIMEOUT_MS, &outcome));
    CHECK(outcome->kind == BSK_ACKED);
    return outcome->count;
}

bsk_producer *open_stream_producer(bsk_bus *bus) {
    bsk_producer *producer;
    OK(bsk_producer_open(bus, address, NULL, TIMEOUT_MS, &producer));
    return producer;
}

int64_t fill_with(bsk_producer *producer, int64_t n, int64_t most_unconfirmed,
                  describer *describe) {
    int64_t payload[BROKER_SIZE / 8] = {0}, acked = 0, t0 = now();
    for (; payload[0] < n; payload[0]++) {
        while (payload[0] - acked >= most_unconfirmed) acked += (int64_t)await_acks(producer);
        OK(bsk_publish(producer, (bsk_bytes){payload, sizeof payload},
                       describe ? describe(payload[0]) : NULL, TIMEOUT_MS));
    }
    while (acked < n) acked += (int64_t)await_acks(producer);
    return t0;
}

static int64_t fill(bsk_producer *producer, int64_t n, int64_t most_unconfirmed) {
    return fill_with(producer, n, most_unconfirmed, NULL);
}

uint64_t stored(bsk_bus *bus) {
    bsk_stream_info info = {.size = sizeof info};
    OK(bsk_stream_get_info(bus, address, TIMEOUT_MS, &info));
    return info.end - info.start;
}

static void publish(const setting *run, int64_t most_unconfirmed) {
    bsk_bus *bus = connect_bus(run);
    uint64_t before = stored(bus);
    report_rate(run->n, fill(open_stream_producer(bus), run->n, most_unconfirmed));
    CHECK(stored(bus) == before + run->n);
}

void durable_publish(const setting *run) {
    publish(run, WINDOW);
}

void durable_publish_sync(const setting *run) {
    publish(run, 1);
}

void crowd_publish(const setting *run) {
    bsk_producer *producer = open_stream_producer(connect_bus(run));
    int64_t t0 = start_together();
    fill(producer, run->n, 1);
    report_rate(run->n, t0);
}

/* N streams, each with a producer of its own, take a message each in turn. */
void spread_publish(const setting *run) {
    enum { ROUNDS = 10 };
    bsk_bus *bus = connect_bus(run);
    bsk_producer **producers = calloc(run->n, sizeof(bsk_producer *));
    CHECK(producers);
    for (int64_t i = 0; i < run->n; i++) {
        char own[32];
        snprintf(own, sizeof own, "%s.%d", address, (int)i);
        OK(bsk_producer_open(bus, own, NULL, TIMEOUT_MS, &producers[i]));
    }
    int64_t payload[BROKER_SIZE / 8] = {0}, t0 = now();
    for (int round = 0; round < ROUNDS; round++) {
        for (int64_t i = 0; i < run->n; i++)
            OK(bsk_publish(producers[i], (bsk_bytes){payload, sizeof payload}, NULL, TIMEOUT_MS));
        for (int64_t i = 0; i < run->n; i++) CHECK(await_acks(producers[i]) == 1);
    }
    report_rate(run->n * ROUNDS, t0);
    free(producers);
}

void durable_consume(const setting *run) {
    bsk_bus *bus = connect_bus(run);
    fill(open_stream_producer(bus), run->n, WINDOW);
    const bsk_consumer_options *group =
        BSK_OPTIONS(bsk_consumer_options, .group = "g", .hold = WINDOW);
    bsk_consumer *consumer;
    bsk_delivery *delivery;
    int64_t t0 = now();
    OK(bsk_consumer_open(bus, address, group, TIMEOUT_MS, &consumer));
    for (int64_t i = 0; i < run->n; i++) {
        OK(bsk_next(consumer, TIMEOUT_MS, &delivery));
        bsk_bytes payload = bsk_payload(delivery);
        CHECK(payload.size == BROKER_SIZE && word(payload.data, 0) == i);
        OK(bsk_ack(delivery, NULL));
    }
    OK(bsk_consumer_flush(consumer, TIMEOUT_MS));
    report_rate(run->n, t0);
    bsk_consumer_close(consumer);
    OK(bsk_consumer_open(bus, address, group, TIMEOUT_MS, &consumer));
    CHECK(bsk_next(consumer, 100, &delivery) == BSK_ETIMEOUT); /* none is left pending */
}
