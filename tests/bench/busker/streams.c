/* The workloads that buskerd stores. */
#include "peer.h"

static const char address[] = "stream:b";

static uint64_t await_acks(bsk_producer *producer) {
    const bsk_outcome *outcome;
    OK(bsk_next_outcome(producer, TIMEOUT_MS, &outcome));
    CHECK(outcome->kind == BSK_ACKED);
    return outcome->count;
}

/* Returns when it began. */
static int64_t fill(bsk_bus *bus, int64_t n, int64_t most_unconfirmed) {
    bsk_producer *producer;
    OK(bsk_producer_open(bus, address, NULL, TIMEOUT_MS, &producer));
    int64_t payload[BROKER_SIZE / 8] = {0}, acked = 0, t0 = now();
    for (; payload[0] < n; payload[0]++) {
        while (payload[0] - acked >= most_unconfirmed) acked += (int64_t)await_acks(producer);
        OK(bsk_publish(producer, (bsk_bytes){payload, sizeof payload}, NULL, TIMEOUT_MS));
    }
    while (acked < n) acked += (int64_t)await_acks(producer);
    return t0;
}

static void publish(const setting *run, int64_t most_unconfirmed) {
    bsk_bus *bus = connect_bus(run);
    report_rate(run->n, fill(bus, run->n, most_unconfirmed));
    bsk_stream_info info = {.size = sizeof info};
    OK(bsk_stream_get_info(bus, address, TIMEOUT_MS, &info));
    CHECK(info.start == 0 && info.end == (uint64_t)run->n);
}

void durable_publish(const setting *run) {
    publish(run, WINDOW);
}

void durable_publish_sync(const setting *run) {
    publish(run, 1);
}

void durable_consume(const setting *run) {
    bsk_bus *bus = connect_bus(run);
    fill(bus, run->n, WINDOW);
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
