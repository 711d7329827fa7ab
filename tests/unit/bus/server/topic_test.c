/* Topics: who gets a message, and what becomes of a subscriber that falls behind. */
#include "support/bus_traffic.h"

enum { SMALL_WINDOW = 2048, FLOOD = 3000 };

static void every_subscriber_gets_every_message_in_order(void **state) {
    test_bus *b = bus_start(*state, NULL), *other = bus_add_client(b);
    bsk_consumer *first = open_consumer(b, "topic:t", NULL);
    bsk_consumer *second = open_consumer(other, "topic:t", NULL);
    bsk_producer *out = open_producer(b, "topic:t", NULL);
    assert_int_equal(stats_of(out).consumers, 2);
    publish_numbers(out, 0, 10000);
    ack_numbers(first, 0, 10000);
    ack_numbers(second, 0, 10000);
    expect_acks(out, 0, 10000);
    close_consumer(other, second);
    WAIT_UNTIL(b->w, stats_of(out).consumers == 1);
    expect_no_message(b, first);
    expect_no_error(b, first);
}

static void a_topic_keeps_nothing_for_later_subscribers(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, "topic:t", NULL);
    publish_numbers(out, 0, 1);
    expect_acks(out, 0, 1);
    bsk_consumer *in = open_consumer(b, "topic:t", NULL);
    publish_numbers(out, 1, 2);
    assert_ok(bsk_nack(take(in, 1, 1), "this changes nothing"));
    ack_numbers(in, 2, 1);
    expect_acks(out, 1, 2);
}

static void patterns_match_topics_opened_before_and_after(void **state) {
    static const char *const topics[] = {"topic:eu", "topic:eu.orders", "topic:eu.orders.new",
                                         "topic:us.orders"};
    static const struct {
        const char *pattern, *matched;
    } cases[] = {{"topic:>", "0123"},    {"topic:*", "0"},         {"topic:eu.>", "12"},
                 {"topic:eu.*", "1"},    {"topic:*.orders", "13"}, {"topic:*.*.>", "2"},
                 {"topic:eu.order", ""}, {"queue:eu.orders", ""}};
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *outs[COUNT_OF(topics)];
    bsk_consumer *ins[COUNT_OF(cases)];
    for (size_t t = 0; t < 2; t++) outs[t] = open_producer(b, topics[t], NULL);
    for (size_t c = 0; c < COUNT_OF(cases); c++) ins[c] = open_consumer(b, cases[c].pattern, NULL);
    for (size_t t = 2; t < COUNT_OF(topics); t++) outs[t] = open_producer(b, topics[t], NULL);
    for (int t = 0; t < (int)COUNT_OF(topics); t++) {
        publish_numbers(outs[t], t, 1);
        expect_acks(outs[t], 0, 1);
    }
    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        for (const char *digit = cases[c].matched; *digit; digit++)
            assert_string_equal(bsk_address(take(ins[c], *digit - '0', 1)), topics[*digit - '0']);
        expect_no_message(b, ins[c]);
    }
}

static void a_subscriber_at_its_limit_holds_nobody_back(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(
        b, "topic:t", CONSUMER_WITH(.limit = 1, .window_bytes = 1, .patience_ms = BSK_FOREVER));
    bsk_producer *out = open_producer(b, "topic:t", NULL);
    publish_numbers(out, 0, 100);
    expect_acks(out, 0, 100);
    ack_numbers(in, 0, 1);
    expect_no_message(b, in);
    expect_no_error(b, in);
}

static bsk_consumer *open_slow(test_bus *b, int64_t patience_ms) {
    return open_consumer(b, "topic:t",
                         CONSUMER_WITH(.window_bytes = SMALL_WINDOW, .patience_ms = patience_ms));
}

static bsk_producer *open_small(test_bus *b) {
    return open_producer(b, "topic:t", PRODUCER_WITH(.window_bytes = SMALL_WINDOW));
}

/* Reads until each message has been got, in order, or reported lost. Returns the count lost. */
static uint64_t catch_up(test_bus *b, bsk_consumer *in, uint64_t sent) {
    uint64_t got = 0, lost = 0;
    int last = -1;
    for (world_deadline deadline = world_deadline_from_now(b->w); got + lost < sent;) {
        bsk_delivery *message;
        const bsk_channel_error *error;
        if (!bsk_next(in, 0, &message)) {
            assert_true(number_of(message) > last);
            last = number_of(message);
            assert_ok(bsk_ack(message, NULL));
            got++;
        } else if (!bsk_next_error(in, 0, &error)) {
            assert_int_equal(error->kind, BSK_MESSAGES_LOST);
            lost += error->count;
        } else {
            world_wait_step(b->w, deadline, HERE, "each message is got or reported lost");
        }
    }
    assert_int_equal(got + lost, sent);
    return lost;
}

static void flood_a_frozen_subscriber(world *w, int64_t patience_ms, int64_t held_ms) {
    test_bus *b = bus_start(w, NULL);
    bsk_consumer *frozen = open_slow(b, patience_ms), *lively = open_consumer(b, "topic:t", NULL);
    bsk_producer *out = open_small(b);
    int64_t began_ms = bsk_now_ms(b->rt);
    publish_numbers(out, 0, FLOOD);
    expect_acks(out, 0, FLOOD);
    if (w->sim) assert_in_range(bsk_now_ms(b->rt) - began_ms, held_ms, held_ms + 20);
    ack_numbers(lively, 0, FLOOD);
    assert_in_range(catch_up(b, frozen, FLOOD), 1, FLOOD - 1);

    assert_ok(bsk_consumer_flush(frozen, PATIENCE_MS));
    publish_numbers(out, FLOOD, 1);
    ack_numbers(frozen, FLOOD, 1);
    expect_no_error(b, frozen);
}

static void a_frozen_subscriber_holds_publishers_for_one_second_in_all(void **state) {
    flood_a_frozen_subscriber(*state, 0, 1000);
}

static void patience_can_be_set(void **state) {
    flood_a_frozen_subscriber(*state, 50, 50);
}

static void a_subscriber_with_no_patience_never_holds_publishers(void **state) {
    flood_a_frozen_subscriber(*state, BSK_NONE, 0);
}

/* Returns how many messages were published before the channel began to hold them back. */
static int publish_until_held(test_bus *b, bsk_producer *out) {
    int sent = 0;
    do sent += fill_window(out, sent);
    while (stats_of(out).backlog == 0);
    world_settle(b->w);
    return sent + fill_window(out, sent);
}

static void a_lossless_subscriber_holds_publishers_as_long_as_it_takes(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_slow(b, BSK_FOREVER);
    bsk_producer *out = open_small(b);
    int sent = publish_until_held(b, out);
    if (b->w->sim) world_pass(b->w, NEVER_MS);
    assert_err(bsk_producer_flush(out, 10), BSK_ETIMEOUT);
    assert_int_equal(catch_up(b, in, (uint64_t)sent), 0);
    expect_acks(out, 0, (uint64_t)sent);
}

static void closing_a_lossless_subscriber_frees_publishers(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_slow(b, BSK_FOREVER);
    bsk_producer *out = open_small(b);
    int sent = publish_until_held(b, out);
    close_consumer(b, in);
    expect_acks(out, 0, (uint64_t)sent);
}

static void what_a_closed_publisher_leaves_is_still_sent(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_slow(b, BSK_FOREVER);
    bsk_producer *out = open_small(b);
    int sent = publish_until_held(b, out);
    close_producer(b, out);
    world_settle(b->w);
    ack_numbers(in, 0, sent);
}

static void departed_publishers_leave_at_most_one_largest_window(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .max_window_bytes = SMALL_WINDOW));
    bsk_consumer *in = open_slow(b, BSK_FOREVER);
    for (int i = 0; i < 50; i++) {
        bsk_producer *out = open_small(b);
        publish_numbers(out, i, 1);
        abandon_producer(b, out);
    }
    assert_in_range(catch_up(b, in, 50), 1, 49);
}

static void a_stalled_subscriber_holds_up_no_other_channel(void **state) {
    test_bus *b = bus_start(*state, NULL);
    open_slow(b, BSK_FOREVER);
    publish_until_held(b, open_small(b));
    static const char *const others[] = {"topic:other", "queue:q"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        bsk_consumer *in = open_consumer(b, others[i], NULL);
        bsk_producer *out = open_producer(b, others[i], NULL);
        publish_numbers(out, 0, FLOOD);
        ack_numbers(in, 0, FLOOD);
        expect_acks(out, 0, FLOOD);
    }
}

static void a_drain_sends_subscribers_the_rest(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_slow(b, BSK_FOREVER);
    bsk_producer *out = open_small(b);
    int sent = publish_until_held(b, out);
    stats_of(out);
    assert_err(bsk_bus_drain(b->server->bus, 20), BSK_ETIMEOUT);
    ack_numbers(in, 0, sent);
    assert_ok(bsk_bus_drain(b->server->bus, PATIENCE_MS));
    expect_acks(out, 0, (uint64_t)sent);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_subscriber_gets_every_message_in_order),
        cmocka_unit_test(a_topic_keeps_nothing_for_later_subscribers),
        cmocka_unit_test(patterns_match_topics_opened_before_and_after),
        cmocka_unit_test(a_subscriber_at_its_limit_holds_nobody_back),
        cmocka_unit_test(a_frozen_subscriber_holds_publishers_for_one_second_in_all),
        cmocka_unit_test(patience_can_be_set),
        cmocka_unit_test(a_subscriber_with_no_patience_never_holds_publishers),
        cmocka_unit_test(a_lossless_subscriber_holds_publishers_as_long_as_it_takes),
        cmocka_unit_test(closing_a_lossless_subscriber_frees_publishers),
        cmocka_unit_test(what_a_closed_publisher_leaves_is_still_sent),
        cmocka_unit_test(departed_publishers_leave_at_most_one_largest_window),
        cmocka_unit_test(a_stalled_subscriber_holds_up_no_other_channel),
        cmocka_unit_test(a_drain_sends_subscribers_the_rest),
    };
    return RUN_IN_EVERY_SETTING(tests);
}
