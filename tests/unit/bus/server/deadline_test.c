/* A queue's deadlines, retries and expiry, on the fake clock. */
#include "support/bus_traffic.h"

#define QUEUE "queue:jobs"

enum { SLACK_MS = 20 };

/* Nothing comes for nearly ms, and then that attempt at that number does. */
static bsk_delivery *take_after(test_bus *b, bsk_consumer *in, int64_t ms, int number,
                                uint32_t attempt) {
    world_pass(b->w, ms - SLACK_MS);
    expect_no_message(b, in);
    int64_t began_ms = bsk_now_ms(b->rt);
    bsk_delivery *got = take(in, number, attempt);
    assert_in_range(bsk_now_ms(b->rt) - began_ms, 0, 2 * SLACK_MS);
    return got;
}

static void an_overrun_message_goes_to_another_after_thirty_minutes(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *slow = open_consumer(b, QUEUE, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    publish_numbers(out, 0, 1);
    bsk_delivery *stale = take(slow, 0, 1);
    bsk_delivery *fresh = take_after(b, open_consumer(b, QUEUE, NULL), 30 * 60000, 0, 2);
    assert_int_equal(expect_error(slow, BSK_OVERDUE)->count, 1);
    assert_ok(bsk_nack(stale, "too late to count"));
    expect_no_outcome(b, out);
    assert_ok(bsk_ack(fresh, NULL));
    expect_acks(out, 0, 1);
}

static void a_deadline_can_be_extended(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, CONSUMER_WITH(.deadline_ms = 1000));
    publish_numbers(open_producer(b, QUEUE, NULL), 0, 1);
    bsk_delivery *got = take(in, 0, 1);
    for (int i = 0; i < 5; i++) {
        world_pass(b->w, 900);
        assert_ok(bsk_extend(got, 0));
    }
    assert_ok(bsk_extend(got, 5000));
    take_after(b, open_consumer(b, QUEUE, NULL), 5000, 0, 2);
}

static void extending_one_message_leaves_its_neighbours_alone(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    publish_numbers(out, 0, 3);
    assert_int_equal(stats_of(out).backlog, 3);
    bsk_consumer *in = open_consumer(b, QUEUE, CONSUMER_WITH(.deadline_ms = 1000));
    ack_numbers(in, 0, 1);
    bsk_delivery *extended = take(in, 1, 1);
    take(in, 2, 1);
    assert_ok(bsk_extend(extended, BSK_FOREVER));
    bsk_consumer *other = open_consumer(b, QUEUE, NULL);
    assert_ok(bsk_ack(take_after(b, other, 1000, 2, 2), NULL));
    world_pass(b->w, NEVER_MS);
    expect_no_message(b, other);
    assert_ok(bsk_ack(extended, NULL));
    expect_acks(out, 0, 3);
}

static void a_steady_consumer_keeps_what_waits_in_its_buffer(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, CONSUMER_WITH(.deadline_ms = 1000));
    bsk_producer *out = open_producer(b, QUEUE, PRODUCER_WITH(.max_deliveries = 1));
    publish_numbers(out, 0, 20);
    for (int i = 0; i < 20; i++) {
        bsk_delivery *got = take(in, i, 1);
        world_pass(b->w, 900);
        assert_ok(bsk_ack(got, NULL));
    }
    expect_acks(out, 0, 20);
}

static void one_message_that_is_never_acked_holds_up_no_other(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, CONSUMER_WITH(.deadline_ms = 1000));
    bsk_producer *out = open_producer(b, QUEUE, PRODUCER_WITH(.max_deliveries = 2));
    publish_numbers(out, 0, 100);
    take(in, 0, 1);
    ack_numbers(in, 1, 99);
    expect_acks(out, 1, 99);
    take_after(b, in, 1000, 0, 2);
    expect_outcomes(out, BSK_FAILED, 0, 1, "overran the deadline");
}

static void a_consumer_may_have_no_deadline(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, CONSUMER_WITH(.deadline_ms = BSK_FOREVER));
    bsk_producer *out = open_producer(b, QUEUE, PRODUCER_WITH(.max_deliveries = 1));
    assert_ok(publish_number(out, 0, MESSAGE_WITH(.expires_ms = 1000), 0));
    bsk_delivery *got = take(in, 0, 1);
    world_pass(b->w, NEVER_MS);
    assert_ok(bsk_ack(got, NULL));
    expect_acks(out, 0, 1);
}

static void retries_wait_twice_as_long_each_time(void **state) {
    static const int64_t waits_s[] = {1, 2, 4, 8, 16, 32, 60, 60, 60};
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, NULL);
    bsk_producer *out = open_producer(b, QUEUE, PRODUCER_WITH(.retry = &(bsk_backoff){0}));
    publish_numbers(out, 0, 1);
    assert_ok(bsk_nack(take(in, 0, 1), "no"));
    for (uint32_t i = 0; i < COUNT_OF(waits_s); i++) {
        expect_no_outcome(b, out);
        assert_ok(bsk_nack(take_after(b, in, waits_s[i] * 1000, 0, i + 2), "no"));
    }
    expect_outcomes(out, BSK_FAILED, 0, 1, "no");
}

static void an_expired_message_is_neither_retried_nor_redelivered(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, CONSUMER_WITH(.deadline_ms = 1000));
    bsk_producer *out = open_producer(b, QUEUE, PRODUCER_WITH(.retry = &(bsk_backoff){0}));
    for (int i = 0; i < 2; i++)
        assert_ok(publish_number(out, i, MESSAGE_WITH(.expires_ms = 500), 0));
    assert_ok(bsk_nack(take(in, 0, 1), "busy"));
    expect_outcomes(out, BSK_FAILED, 0, 1, "busy");
    take(in, 1, 1);
    expect_outcomes(out, BSK_FAILED, 1, 1, "expired");
    expect_no_message(b, in);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_overrun_message_goes_to_another_after_thirty_minutes),
        cmocka_unit_test(a_deadline_can_be_extended),
        cmocka_unit_test(extending_one_message_leaves_its_neighbours_alone),
        cmocka_unit_test(a_steady_consumer_keeps_what_waits_in_its_buffer),
        cmocka_unit_test(one_message_that_is_never_acked_holds_up_no_other),
        cmocka_unit_test(a_consumer_may_have_no_deadline),
        cmocka_unit_test(retries_wait_twice_as_long_each_time),
        cmocka_unit_test(an_expired_message_is_neither_retried_nor_redelivered),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
