#include "support/bus_traffic.h"

#include <inttypes.h>
#include <stdio.h>

bsk_err publish_number(bsk_producer *producer, int number, const bsk_publish_options *options,
                       int64_t timeout_ms) {
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    return bsk_publish(producer, bsk_text(text), options, timeout_ms);
}

int number_of(const bsk_delivery *delivery) {
    bsk_bytes payload = bsk_payload(delivery);
    int number = 0;
    for (size_t i = 0; i < payload.size; i++)
        number = number * 10 + ((const char *)payload.data)[i] - '0';
    return number;
}

void bus_publish_numbers(source_line at, bsk_producer *producer, int first, int count) {
    for (int number = first; number < first + count; number++)
        check_result(at, "publishing", publish_number(producer, number, NULL, PATIENCE_MS), BSK_OK);
}

int fill_window(bsk_producer *producer, int first) {
    enum { ENDLESS = 1000000 };
    for (int count = 0; count < ENDLESS; count++) {
        bsk_err err = publish_number(producer, first + count, NULL, 0);
        if (!err) continue;
        assert_err(err, BSK_EFULL);
        return count;
    }
    fail_at(HERE, "the window never filled");
}

bsk_delivery *bus_take(source_line at, bsk_consumer *consumer, int number, uint32_t attempt) {
    bsk_delivery *got;
    if (bsk_next(consumer, PATIENCE_MS, &got))
        fail_at(at, "wanted message %d: %s", number, bsk_detail());
    if (number_of(got) != number || bsk_attempt(got) != attempt)
        fail_at(at, "wanted attempt %u at message %d, but got attempt %u at %d", attempt, number,
                bsk_attempt(got), number_of(got));
    return got;
}

void bus_ack_numbers(source_line at, bsk_consumer *consumer, int first, int count) {
    for (int number = first; number < first + count; number++)
        check_result(at, "acking", bsk_ack(bus_take(at, consumer, number, 1), NULL), BSK_OK);
}

void bus_expect_outcomes(source_line at, bsk_producer *producer, bsk_outcome_kind kind,
                         uint64_t first, uint64_t count, const char *said) {
    for (uint64_t heard = 0; heard < count;) {
        const bsk_outcome *got;
        if (bsk_next_outcome(producer, PATIENCE_MS, &got))
            fail_at(at, "after %" PRIu64 " outcomes: %s", heard, bsk_detail());
        if (got->producer != producer || got->kind != kind || got->count == 0 ||
            got->first < first || got->first + got->count > first + count ||
            got->count > count - heard)
            fail_at(at, "got %s for %" PRIu64 " from %" PRIu64 " (%s)", bsk_outcome_name(got->kind),
                    got->count, got->first, got->reason);
        if (kind == BSK_ACKED) bus_check_bytes(at, got->reply, bsk_text(said));
        else check_contains(at, got->reason, said);
        heard += got->count;
    }
}

const bsk_channel_error *bus_expect_error(source_line at, bsk_consumer *consumer,
                                          bsk_channel_error_kind kind) {
    const bsk_channel_error *got;
    check_result(at, "the next error", bsk_next_error(consumer, PATIENCE_MS, &got), BSK_OK);
    if (got->consumer != consumer || got->kind != kind)
        fail_at(at, "wanted an error of kind %d, but got %d (%s)", kind, got->kind, got->text);
    return got;
}

void bus_check_bytes(source_line at, bsk_bytes got, bsk_bytes wanted) {
    enum { SHOWN = 40 };
    if (bsk_bytes_equal(got, wanted)) return;
    fail_at(at, "wanted %zu bytes, but got %zu: %.*s", wanted.size, got.size,
            (int)(got.size < SHOWN ? got.size : SHOWN), got.size ? (const char *)got.data : "");
}

bsk_bytes noise(world *w, size_t size) {
    size_t words = size / sizeof(uint64_t) + 1;
    uint64_t *block = world_alloc(w, words * sizeof *block, NULL);
    for (size_t i = 0; i < words; i++) block[i] = dice_next(&w->dice);
    return (bsk_bytes){block, size};
}

static bsk_producer_stats stats_within(bsk_producer *producer, int64_t timeout_ms) {
    bsk_producer_stats stats = {.size = sizeof stats};
    assert_ok(bsk_producer_get_stats(producer, timeout_ms, &stats));
    return stats;
}

bsk_producer_stats stats_of(bsk_producer *producer) {
    return stats_within(producer, PATIENCE_MS);
}

bsk_producer_stats local_stats_of(bsk_producer *producer) {
    return stats_within(producer, 0);
}
