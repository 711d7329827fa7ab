/* Queues: sharing work, outcomes, and what happens when either end leaves. */
#include "support/bus_traffic.h"

#define QUEUE "queue:jobs"

static void work_waits_for_a_consumer_and_is_acked_by_it(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    publish_numbers(out, 0, 10000);
    assert_int_equal(stats_of(out).backlog, 10000);
    assert_int_equal(stats_of(out).consumers, 0);
    assert_err(bsk_producer_flush(out, 5), BSK_ETIMEOUT);
    bsk_consumer *in = open_consumer(bus_add_client(b), QUEUE, NULL);
    bsk_delivery *first = take(in, 0, 1);
    expect_no_outcome(b, out);
    assert_ok(bsk_ack(first, NULL));
    ack_numbers(in, 1, 9999);
    assert_ok(bsk_producer_flush(out, PATIENCE_MS));
    bsk_producer_stats stats = stats_of(out);
    assert_true(stats.published == 10000 && stats.acked == 10000 && stats.connected);
    assert_true(stats.backlog == 0 && stats.consumers == 1 && stats.failed + stats.unknown == 0);
}

static void each_outcome_goes_to_its_own_producer(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, NULL);
    bsk_producer *lucky = open_producer(b, QUEUE, NULL), *unlucky = open_producer(b, QUEUE, NULL);
    publish_numbers(lucky, 1, 1);
    bsk_delivery *good = take(in, 1, 1);
    publish_numbers(unlucky, 2, 1);
    assert_ok(bsk_nack(take(in, 2, 1), "not an image"));
    assert_ok(bsk_ack(good, &(bsk_bytes){"64x64", 5}));
    expect_outcomes(lucky, BSK_ACKED, 0, 1, "64x64");
    expect_outcomes(unlucky, BSK_FAILED, 0, 1, "not an image");
    expect_no_message(b, in);
    expect_no_outcome(b, lucky);
}

static void producers_take_turns(void **state) {
    test_bus *b = bus_start(*state, NULL);
    for (int p = 0; p < 3; p++) {
        bsk_producer *out = open_producer(b, QUEUE, NULL);
        publish_numbers(out, 100 * p, 20);
        assert_int_equal(stats_of(out).backlog, 20 * (p + 1));
    }
    bsk_consumer *in = open_consumer(b, QUEUE, CONSUMER_WITH(.hold = 1));
    for (int i = 0; i < 60; i++) ack_numbers(in, i % 3 * 100 + i / 3, 1);
}

static void a_consumer_holds_no_more_than_it_asks_and_stalls_no_other(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *stalled = open_consumer(b, QUEUE, CONSUMER_WITH(.hold = 2));
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    publish_numbers(out, 0, 500);
    bsk_delivery *held[] = {take(stalled, 0, 1), take(stalled, 1, 1)};
    WAIT_UNTIL(b->w, stats_of(out).backlog == 498);
    ack_numbers(open_consumer(b, QUEUE, NULL), 2, 498);
    expect_acks(out, 2, 498);
    expect_no_message(b, stalled);
    assert_ok(bsk_ack(held[1], NULL));
    assert_ok(bsk_ack(held[0], NULL));
    expect_acks(out, 0, 2);
}

static void idle_consumers_take_turns(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *ins[] = {open_consumer(b, QUEUE, NULL), open_consumer(b, QUEUE, NULL)};
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    for (int i = 0; i < 6; i++) {
        publish_numbers(out, i, 1);
        ack_numbers(ins[i % 2], i, 1);
    }
}

static void a_consumer_gets_no_more_than_its_limit(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, CONSUMER_WITH(.limit = 3));
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    publish_numbers(out, 0, 10);
    ack_numbers(in, 0, 3);
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    assert_int_equal(stats_of(out).backlog, 7);
    expect_no_message(b, in);
}

static void unread_acks_merge_and_never_block(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, NULL);
    bsk_producer *out = open_producer(b, QUEUE, PRODUCER_WITH(.window_bytes = 1));
    for (int i = 0; i < 200; i++) {
        publish_numbers(out, i, 1);
        ack_numbers(in, i, 1);
    }
    assert_ok(bsk_producer_flush(out, PATIENCE_MS));
    const bsk_outcome *all;
    assert_ok(bsk_next_outcome(out, 0, &all));
    assert_true(all->kind == BSK_ACKED && all->first == 0 && all->count == 200);
}

/* Has messages answered one by one until `most` or a full window. Returns how many. */
static int reply_until_full(bsk_producer *out, bsk_consumer *in, int most) {
    int answered = 0;
    for (; answered < most && publish_number(out, answered, NULL, 0) == BSK_OK; answered++) {
        assert_ok(bsk_ack(take(in, answered, 1), &(bsk_bytes){"yes", 3}));
        assert_ok(bsk_producer_flush(out, PATIENCE_MS));
    }
    return answered;
}

static void unread_replies_count_against_the_window(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, QUEUE, PRODUCER_WITH(.window_bytes = 1024));
    int answered = reply_until_full(out, open_consumer(b, QUEUE, NULL), 100);
    assert_in_range(answered, 2, 99);
    assert_refusal(publish_number(out, 0, NULL, 5), BSK_EFULL, "unread replies");
    assert_int_equal(log_count(&b->w->log, "unread replies fill the window"), 1);
    expect_outcomes(out, BSK_ACKED, 0, (uint64_t)answered, "yes");
    assert_ok(publish_number(out, 0, NULL, 0));
}

static void a_producer_can_keep_counts_only(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out =
        open_producer(b, QUEUE, PRODUCER_WITH(.window_bytes = 1024, .counts_only = true));
    assert_int_equal(reply_until_full(out, open_consumer(b, QUEUE, NULL), 100), 100);
    assert_int_equal(stats_of(out).acked, 100);
    expect_no_outcome(b, out);
}

static void a_long_reason_is_cut_and_a_long_reply_fails(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .max_payload_bytes = 100));
    bsk_consumer *in = open_consumer(b, QUEUE, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    char text[2000] = {0};
    memset(text, 'x', sizeof text - 1);
    publish_numbers(out, 0, 2);
    assert_ok(bsk_nack(take(in, 0, 1), text));
    const bsk_outcome *outcome;
    assert_ok(bsk_next_outcome(out, PATIENCE_MS, &outcome));
    assert_int_equal(strlen(outcome->reason), 1024);
    assert_err(bsk_ack(take(in, 1, 1), &(bsk_bytes){text, 101}), BSK_ETOOBIG);
    expect_outcomes(out, BSK_FAILED, 1, 1, "too big");
}

static void a_retry_policy_gives_only_the_last_outcome(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, NULL);
    bsk_backoff retry = {.attempts = 3, .first_ms = 1};
    bsk_producer *out = open_producer(b, QUEUE, PRODUCER_WITH(.retry = &retry));
    publish_numbers(out, 0, 1);
    assert_ok(bsk_nack(take(in, 0, 1), "first"));
    assert_ok(bsk_nack(take(in, 0, 2), "second"));
    assert_ok(bsk_nack(take(in, 0, 3), "third"));
    expect_outcomes(out, BSK_FAILED, 0, 1, "third");
    publish_numbers(out, 1, 1);
    assert_ok(bsk_nack(take(in, 1, 1), NULL));
    assert_ok(bsk_ack(take(in, 1, 2), NULL));
    expect_acks(out, 1, 1);
    expect_no_outcome(b, out);
}

static void a_nacks_delay_replaces_the_producers_backoff(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, NULL);
    bsk_backoff retry = {.attempts = 3, .first_ms = 1000 * PATIENCE_MS};
    bsk_producer *out = open_producer(b, QUEUE, PRODUCER_WITH(.retry = &retry));
    publish_numbers(out, 0, 1);
    assert_ok(bsk_nack_after(take(in, 0, 1), "at once", 0));
    bsk_delivery *second = take(in, 0, 2);
    int64_t failed_ms = bsk_now_ms(b->rt);
    assert_ok(bsk_nack_after(second, "soon", 50));
    bsk_delivery *last = take(in, 0, 3);
    assert_true(bsk_now_ms(b->rt) - failed_ms >= 50);
    assert_ok(bsk_nack_after(last, "no attempt is left", 1));
    expect_outcomes(out, BSK_FAILED, 0, 1, "no attempt is left");
}

static void a_clean_close_returns_untaken_messages_in_order(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *leaver = open_consumer(b, QUEUE, CONSUMER_WITH(.hold = 50));
    bsk_producer *out = open_producer(b, QUEUE, PRODUCER_WITH(.max_deliveries = 1));
    publish_numbers(out, 0, 100);
    assert_int_equal(stats_of(out).backlog, 100);
    ack_numbers(leaver, 0, 10);
    close_consumer(b, leaver);
    WAIT_UNTIL(b->w, stats_of(out).consumers == 0);
    ack_numbers(open_consumer(b, QUEUE, NULL), 10, 90);
    expect_acks(out, 0, 100);
}

static void taken_messages_are_redelivered_singly(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *leaver = open_consumer(b, QUEUE, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    publish_numbers(out, 0, 3);
    for (int i = 0; i < 3; i++) take(leaver, i, 1);
    close_consumer(b, leaver);
    bsk_consumer *heir = open_consumer(b, QUEUE, NULL);
    for (int i = 0; i < 3; i++) {
        bsk_delivery *again = take(heir, i, 2);
        expect_no_message(b, heir);
        assert_ok(bsk_ack(again, NULL));
    }
    expect_acks(out, 0, 3);
}

static void a_job_whose_consumer_died_is_redelivered_alone(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *leaver = open_consumer(b, QUEUE, CONSUMER_WITH(.hold = 1));
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    publish_numbers(out, 0, 5);
    take(leaver, 0, 1);
    close_consumer(b, leaver);
    WAIT_UNTIL(b->w, stats_of(out).consumers == 0);
    bsk_consumer *heir = open_consumer(b, QUEUE, NULL);
    bsk_delivery *redelivered = take(heir, 0, 2);
    assert_int_equal(stats_of(out).backlog, 4);
    assert_ok(bsk_ack(redelivered, NULL));
    ack_numbers(heir, 1, 4);
}

static void redelivery_stops_at_ten_attempts(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    publish_numbers(out, 0, 1);
    for (uint32_t attempt = 1; attempt <= 10; attempt++) {
        bsk_consumer *in = open_consumer(b, QUEUE, NULL);
        take(in, 0, attempt);
        close_consumer(b, in);
    }
    expect_outcomes(out, BSK_FAILED, 0, 1, "ran out of attempts");
    assert_int_equal(stats_of(out).backlog, 0);
}

static void a_closing_producer_takes_its_undelivered_messages(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, CONSUMER_WITH(.hold = 1));
    bsk_producer *leaver = open_producer(b, QUEUE, NULL), *stayer = open_producer(b, QUEUE, NULL);
    publish_numbers(leaver, 0, 10);
    bsk_delivery *in_hand = take(in, 0, 1);
    publish_numbers(stayer, 100, 1);
    assert_int_equal(stats_of(leaver).published, 10);
    close_producer(b, leaver);
    WAIT_UNTIL(b->w, stats_of(stayer).backlog == 1);
    assert_ok(bsk_ack(in_hand, NULL));
    ack_numbers(in, 100, 1);
    expect_acks(stayer, 0, 1);
    expect_no_message(b, in);
}

static void an_undelivered_message_can_expire(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    publish_numbers(out, 0, 1);
    assert_ok(publish_number(out, 1, MESSAGE_WITH(.expires_ms = 10), 0));
    assert_ok(publish_number(out, 2, MESSAGE_WITH(.expires_ms = NEVER_MS), 0));
    expect_outcomes(out, BSK_FAILED, 1, 1, "expired");
    bsk_consumer *in = open_consumer(b, QUEUE, NULL);
    ack_numbers(in, 0, 1);
    ack_numbers(in, 2, 1);
}

static void a_drain_waits_for_work_in_hand_and_gives_out_no_more(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, CONSUMER_WITH(.hold = 1));
    bsk_producer *out = open_producer(b, QUEUE, NULL), *late;
    publish_numbers(out, 0, 2);
    bsk_delivery *in_hand = take(in, 0, 1);
    assert_err(bsk_bus_drain(b->server->bus, 20), BSK_ETIMEOUT);
    WAIT_UNTIL(b->w, bsk_call(out, bsk_text("?"), MESSAGE_WITH(.expires_ms = 1), PATIENCE_MS,
                              NULL) == BSK_EFAILED &&
                         strstr(bsk_detail(), "shutting down"));
    assert_err(bsk_producer_open(b->bus, "queue:new", NULL, 20, &late), BSK_ETIMEOUT);
    assert_ok(bsk_ack(in_hand, NULL));
    assert_ok(bsk_bus_drain(b->server->bus, PATIENCE_MS));
    expect_acks(out, 0, 1);
    world_settle(b->w);
    assert_int_not_equal(bsk_next(in, 0, &in_hand), BSK_OK);
    if (b->setting != IN_PROCESS) assert_err(bsk_bus_drain(b->bus, 0), BSK_EINVAL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(work_waits_for_a_consumer_and_is_acked_by_it),
        cmocka_unit_test(each_outcome_goes_to_its_own_producer),
        cmocka_unit_test(producers_take_turns),
        cmocka_unit_test(a_consumer_holds_no_more_than_it_asks_and_stalls_no_other),
        cmocka_unit_test(idle_consumers_take_turns),
        cmocka_unit_test(a_consumer_gets_no_more_than_its_limit),
        cmocka_unit_test(unread_acks_merge_and_never_block),
        cmocka_unit_test(unread_replies_count_against_the_window),
        cmocka_unit_test(a_producer_can_keep_counts_only),
        cmocka_unit_test(a_long_reason_is_cut_and_a_long_reply_fails),
        cmocka_unit_test(a_retry_policy_gives_only_the_last_outcome),
        cmocka_unit_test(a_nacks_delay_replaces_the_producers_backoff),
        cmocka_unit_test(a_clean_close_returns_untaken_messages_in_order),
        cmocka_unit_test(taken_messages_are_redelivered_singly),
        cmocka_unit_test(a_job_whose_consumer_died_is_redelivered_alone),
        cmocka_unit_test(redelivery_stops_at_ten_attempts),
        cmocka_unit_test(a_closing_producer_takes_its_undelivered_messages),
        cmocka_unit_test(an_undelivered_message_can_expire),
        cmocka_unit_test(a_drain_waits_for_work_in_hand_and_gives_out_no_more),
    };
    return RUN_IN_EVERY_SETTING(tests);
}
