/* A message's expiry and a call's timeout hold wherever it waits. */
#include "support/bus_traffic.h"

#define QUEUE "queue:q"
#define EXPIRES(ms) MESSAGE_WITH(.expires_ms = (ms))
#define CALL_WITH(...) MESSAGE_WITH(.call = true, __VA_ARGS__)

/* Message `number` ends in that way, `ms` after `since_ms` or very little later. */
static void expect_end(test_bus *b, bsk_producer *out, uint64_t number, bsk_outcome_kind kind,
                       const char *reason, int64_t since_ms, int64_t ms) {
    world_pass(b->w, since_ms + ms - 5 - bsk_now_ms(b->rt));
    expect_no_outcome(b, out);
    expect_outcomes(out, kind, number, 1, reason);
    assert_true(bsk_now_ms(b->rt) - since_ms < ms + 150);
}

static void with_no_broker_each_message_ends_when_it_expires(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    int64_t began_ms = bsk_now_ms(b->rt);
    assert_ok(publish_number(out, 0, EXPIRES(3000), 0));
    world_settle(b->w);
    bus_cut(b);
    world_settle(b->w);
    assert_ok(publish_number(out, 1, EXPIRES(2000), 0));
    assert_ok(publish_number(out, 2, NULL, 0));
    assert_ok(publish_number(out, 3, CALL_WITH(.call_timeout_ms = 4000), 0));
    assert_ok(publish_number(out, 4, EXPIRES(1000), 0));
    expect_end(b, out, 4, BSK_FAILED, "expired", began_ms, 1000);
    expect_end(b, out, 1, BSK_FAILED, "expired", began_ms, 2000);
    expect_end(b, out, 0, BSK_UNKNOWN, "expired", began_ms, 3000);
    expect_end(b, out, 3, BSK_FAILED, "expired", began_ms, 4000);
    assert_err(bsk_call(out, bsk_text("5"), NULL, 100, NULL), BSK_ETIMEOUT);
    assert_err(bsk_call(out, bsk_text("6"), EXPIRES(100), PATIENCE_MS, NULL), BSK_EFAILED);
    bus_heal(b);
    bsk_consumer *in = open_consumer(b, QUEUE, NULL);
    ack_numbers(in, 2, 1);
    expect_no_message(b, in);
}

static void a_prefetched_message_fails_when_it_expires(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(bus_add_client(b), QUEUE, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    int64_t began_ms = bsk_now_ms(b->rt);
    assert_ok(publish_number(out, 0, EXPIRES(700), 0));
    expect_end(b, out, 0, BSK_FAILED, "expired", began_ms, 700);
    assert_ok(publish_number(out, 1, CALL_WITH(.call_timeout_ms = 700), 0));
    expect_end(b, out, 1, BSK_FAILED, "expired", began_ms, 1400);
    expect_no_message(b, in);
}

static void a_job_that_was_taken_in_time_may_finish_late(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    assert_ok(publish_number(out, 0, EXPIRES(100), 0));
    assert_ok(publish_number(out, 1, CALL_WITH(.call_timeout_ms = BSK_FOREVER), 0));
    bsk_delivery *job = take(in, 0, 1), *call = take(in, 1, 1);
    world_pass(b->w, 600000);
    assert_ok(bsk_ack(job, NULL));
    assert_ok(bsk_ack(call, NULL));
    expect_acks(out, 0, 2);
}

static void a_call_that_a_worker_holds_ends_unknown_at_its_timeout(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    int64_t began_ms = bsk_now_ms(b->rt);
    assert_ok(publish_number(out, 0, MESSAGE_WITH(.call = true), 0));
    assert_ok(publish_number(out, 1, CALL_WITH(.call_timeout_ms = 500), 0));
    assert_ok(publish_number(out, 2, CALL_WITH(.expires_ms = 60000), 0));
    bsk_delivery *held[] = {take(in, 0, 1), take(in, 1, 1), take(in, 2, 1)};
    expect_end(b, out, 1, BSK_UNKNOWN, "no reply in time", began_ms, 500);
    expect_end(b, out, 0, BSK_UNKNOWN, "no reply in time", began_ms, 30000);
    expect_end(b, out, 2, BSK_UNKNOWN, "no reply in time", began_ms, 90000);
    for (size_t i = 0; i < COUNT_OF(held); i++)
        assert_ok(bsk_ack(held[i], &(bsk_bytes){"late", 4}));
    expect_no_outcome(b, out);
}

static void a_caller_that_waited_for_the_bus_waits_for_its_workers_too(void **state) {
    test_bus *b = bus_start(*state, NULL), *workers = bus_add_client(b);
    bus_cut(b);
    bsk_producer *out;
    assert_ok(bsk_producer_open(b->bus, QUEUE, NULL, 0, &out));
    assert_ok(publish_number(adopt_producer(b, out), 0, MESSAGE_WITH(.call = true), 0));
    world_pass(b->w, 3000);
    bus_heal(b);
    WAIT_UNTIL(b->w, local_stats_of(out).connected);
    world_pass(b->w, 1000);
    ack_numbers(open_consumer(workers, QUEUE, NULL), 0, 1);
    expect_acks(out, 0, 1);

    bsk_producer *prompt = open_producer(b, "queue:other", NULL);
    assert_err(bsk_call(prompt, bsk_text("1"), NULL, 50, NULL), BSK_EFAILED);
}

static void a_call_waits_through_a_restart_but_not_for_ever(void **state) {
    test_bus *b = bus_start(*state, NULL), *workers = bus_add_client(b);
    bsk_consumer *in = open_consumer(workers, QUEUE, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL), *alone = open_producer(b, "queue:x", NULL);
    bus_cut(workers);
    bus_restart(b);
    world_settle(b->w);
    assert_ok(publish_number(out, 0, MESSAGE_WITH(.call = true), 0));
    assert_ok(publish_number(alone, 0, MESSAGE_WITH(.call = true), 0));
    world_pass(b->w, 1000);
    bus_heal(workers);
    ack_numbers(in, 0, 1);
    expect_acks(out, 0, 1);
    expect_outcomes(alone, BSK_FAILED, 0, 1, "no consumer");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(with_no_broker_each_message_ends_when_it_expires),
        cmocka_unit_test(a_prefetched_message_fails_when_it_expires),
        cmocka_unit_test(a_job_that_was_taken_in_time_may_finish_late),
        cmocka_unit_test(a_call_that_a_worker_holds_ends_unknown_at_its_timeout),
        cmocka_unit_test(a_caller_that_waited_for_the_bus_waits_for_its_workers_too),
        cmocka_unit_test(a_call_waits_through_a_restart_but_not_for_ever),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
