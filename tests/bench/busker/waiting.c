/* A group in which many messages wait, for a retry or behind one key, and the work beside them. */
#include "peer.h"

static const char address[] = STREAM;

enum { HOUR_MS = 3600000 };

/* Each message has a key that no other has, unless they share one. */
static void publish_keyed(bsk_bus *bus, int64_t n, bool share_key) {
    bsk_producer *producer;
    OK(bsk_producer_open(bus, address, BSK_OPTIONS(bsk_producer_options, .counts_only = true),
                         TIMEOUT_MS, &producer));
    int64_t payload[BROKER_SIZE / 8] = {0}, key[2] = {now(), 0};
    for (; payload[0] < n; payload[0]++, key[1] += !share_key)
        OK(bsk_publish(producer, (bsk_bytes){payload, sizeof payload},
                       BSK_OPTIONS(bsk_publish_options, .key = {key, sizeof key}), TIMEOUT_MS));
    OK(bsk_producer_flush(producer, TIMEOUT_MS));
    bsk_producer_close(producer);
}

/* Settles n messages, and leaves. */
static void work(bsk_bus *bus, int64_t n, bool ordered, bool fails) {
    bsk_consumer *consumer;
    OK(bsk_consumer_open(bus, address,
                         BSK_OPTIONS(bsk_consumer_options, .group = "g", .ordered = ordered),
                         TIMEOUT_MS, &consumer));
    for (int64_t i = 0; i < n; i++) {
        bsk_delivery *delivery;
        OK(bsk_next(consumer, TIMEOUT_MS, &delivery));
        CHECK(word(bsk_payload(delivery).data, 0) == i);
        OK(fails ? bsk_nack_after(delivery, "it is down", HOUR_MS) : bsk_ack(delivery, NULL));
    }
    OK(bsk_consumer_flush(consumer, TIMEOUT_MS));
    bsk_consumer_close(consumer);
}

static void leave_waiting(const setting *run, bool ordered, bool share_key) {
    bsk_bus *bus = connect_bus(run);
    publish_keyed(bus, run->n, share_key);
    int64_t t0 = now();
    work(bus, share_key ? 1 : run->n, ordered, true);
    publish_keyed(bus, 1, false);
    work(bus, 1, ordered, false); /* so the group has read past them all */
    report_rate(run->n, t0);
}

void wait_for_retries(const setting *run) {
    leave_waiting(run, false, false);
}

void wait_for_ordered_retries(const setting *run) {
    leave_waiting(run, true, false);
}

void wait_behind_key(const setting *run) {
    leave_waiting(run, true, true);
}

void work_beside_waiting(const setting *run) {
    bsk_bus *bus = connect_bus(run);
    publish_keyed(bus, run->n, false);
    int64_t t0 = now();
    work(bus, run->n, false, false);
    report_rate(run->n, t0);
}
