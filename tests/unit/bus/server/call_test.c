/* Calls: a publish that waits for its reply, and is never delivered twice. */
#include "support/bus_traffic.h"
#include "support/bus_worker.h"

#define QUEUE "queue:calls"
#define AS_CALL MESSAGE_WITH(.call = true)

static void a_call_returns_the_reply_and_gives_no_outcome(void **state) {
    test_bus *b = bus_start(*state, NULL);
    worker_start(bus_add_client(b), QUEUE, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    static const char *const requests[] = {"hello", "", "again"};
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        bsk_buf *reply;
        assert_ok(bsk_call(out, bsk_text(requests[i]), NULL, PATIENCE_MS, &reply));
        assert_text_equal(bsk_buf_bytes(reply), requests[i]);
        bsk_buf_unref(reply);
    }
    assert_ok(bsk_call(out, bsk_text("unheard"), NULL, BSK_FOREVER, NULL));
    assert_int_equal(stats_of(out).acked, 4);
    expect_no_outcome(b, out);
}

static void a_failed_call_gives_the_reason_and_is_never_retried(void **state) {
    test_bus *b = bus_start(*state, NULL);
    worker *server = worker_start(b, QUEUE, NULL);
    bsk_backoff retry = {.first_ms = BSK_NONE};
    bsk_producer *out = open_producer(b, QUEUE, PRODUCER_WITH(.retry = &retry));
    bsk_buf *reply;
    assert_err(bsk_call(out, bsk_text(ORDER_NACK), NULL, PATIENCE_MS, &reply), BSK_EFAILED);
    assert_string_equal(bsk_detail(), NACK_REASON);
    assert_null(reply);
    assert_int_equal(server->messages, 1);
}

static void a_call_fails_at_once_if_nobody_consumes(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    assert_err(bsk_call(out, bsk_text("1"), NULL, PATIENCE_MS, NULL), BSK_EFAILED);
    assert_contains(bsk_detail(), "no consumer");
    bsk_consumer *late = open_consumer(b, QUEUE, NULL);
    expect_no_message(b, late);
}

static void a_call_whose_consumer_dies_ends_unknown(void **state) {
    test_bus *b = bus_start(*state, NULL);
    worker *first = worker_start(b, QUEUE, NULL), *second = worker_start(b, QUEUE, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    assert_err(bsk_call(out, bsk_text(ORDER_DIE), NULL, PATIENCE_MS, NULL), BSK_EUNKNOWN);
    assert_ok(bsk_call(out, bsk_text("next"), NULL, PATIENCE_MS, NULL));
    assert_true(first->messages == 1 && second->messages == 1);
}

static void waiting_calls_fail_when_the_last_consumer_leaves(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, CONSUMER_WITH(.hold = 2));
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    for (int i = 0; i < 3; i++) assert_ok(publish_number(out, i, AS_CALL, 0));
    assert_int_equal(stats_of(out).backlog, 3);
    assert_ok(bsk_ack(take(in, 0, 1), &(bsk_bytes){"zero", 4}));
    expect_outcomes(out, BSK_ACKED, 0, 1, "zero");
    close_consumer(b, in);
    expect_outcomes(out, BSK_FAILED, 1, 2, "no consumer");
}

static void a_call_that_timed_out_may_yet_finish(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    assert_err(bsk_call(out, bsk_text("1"), NULL, 50, NULL), BSK_ETIMEOUT);
    assert_ok(bsk_ack(take(in, 1, 1), &(bsk_bytes){"late", 4}));
    assert_ok(bsk_producer_flush(out, PATIENCE_MS));
    assert_int_equal(stats_of(out).acked, 1);
    expect_no_outcome(b, out);
}

static void a_call_that_timed_out_is_not_started_in_vain(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, CONSUMER_WITH(.hold = 1));
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    publish_numbers(out, 0, 1);
    assert_err(bsk_call(out, bsk_text("1"), NULL, 50, NULL), BSK_ETIMEOUT);
    world_pass(b->w, 20);
    publish_numbers(out, 2, 1);
    ack_numbers(in, 0, 1);
    ack_numbers(in, 2, 1);
}

static void an_overrun_call_ends_unknown_and_is_not_delivered_again(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *slow = open_consumer(b, QUEUE, CONSUMER_WITH(.deadline_ms = 100));
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    assert_ok(publish_number(out, 1, AS_CALL, 0));
    bsk_delivery *overrun = take(slow, 1, 1);
    bsk_consumer *idle = open_consumer(b, QUEUE, NULL);
    expect_outcomes(out, BSK_UNKNOWN, 0, 1, "deadline");
    assert_ok(bsk_ack(overrun, NULL));
    expect_no_message(b, slow);
    expect_no_message(b, idle);
    assert_int_equal(stats_of(out).acked, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_call_returns_the_reply_and_gives_no_outcome),
        cmocka_unit_test(a_failed_call_gives_the_reason_and_is_never_retried),
        cmocka_unit_test(a_call_fails_at_once_if_nobody_consumes),
        cmocka_unit_test(a_call_whose_consumer_dies_ends_unknown),
        cmocka_unit_test(waiting_calls_fail_when_the_last_consumer_leaves),
    };
    const struct CMUnitTest timed[] = {
        cmocka_unit_test(a_call_that_timed_out_may_yet_finish),
        cmocka_unit_test(a_call_that_timed_out_is_not_started_in_vain),
        cmocka_unit_test(an_overrun_call_ends_unknown_and_is_not_delivered_again),
    };
    return RUN_IN_EVERY_SETTING(tests) + RUN_IN(THROUGH_HUB, timed);
}
