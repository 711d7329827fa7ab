/* Closing a producer, a bus or a runtime with messages still on their way. */
#include "support/bus_stream.h"

#include <busker/actor.h>
#include <busker/lifecycle.h>

enum { MANY = 50000 };

/* The world must not close it again. */
static bsk_err close_bus(test_bus *b) {
    bsk_err err = bsk_bus_close(b->bus);
    if (b->setting == IN_PROCESS) b->server->bus = NULL;
    b->bus = NULL;
    return err;
}

static bsk_producer *open_at_once(test_bus *b, const char *address) {
    bsk_producer *producer;
    assert_ok(bsk_producer_open(b->bus, address, NULL, 0, &producer));
    return producer;
}

static void what_was_published_to_a_stream_is_stored_when_the_bus_has_closed(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_at_once(b, STREAM);
    publish_numbers(out, 0, MANY);
    bsk_producer_close(out);
    assert_ok(close_bus(b));
    assert_int_equal(extent_of(b).end, MANY);
    assert_null(log_find(&b->w->log, BSK_LOG_WARNING, ""));
}

static void what_was_published_to_a_topic_reaches_its_subscriber(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, "topic:t", NULL);
    bsk_producer *out = open_at_once(b, "topic:t");
    publish_numbers(out, 0, MANY);
    bsk_producer_close(out);
    ack_numbers(in, 0, MANY);
}

static void withdrawn_jobs_are_counted(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, "queue:q", NULL);
    publish_numbers(out, 0, 7);
    close_producer(b, out);
    assert_non_null(log_find(&b->w->log, BSK_LOG_WARNING, "queue:q: 7 messages ended unknown"));
    assert_refusal(close_bus(b), BSK_EUNKNOWN, "7 messages");
}

static void an_abandoned_producer_waits_for_nothing_and_reports_nothing(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_at_once(b, "queue:q");
    publish_numbers(out, 0, 7);
    bsk_producer_abandon(out);
    bsk_fail(BSK_EFAILED, "an earlier failure");
    assert_ok(close_bus(b));
    assert_string_equal(bsk_detail(), "an earlier failure");
    assert_null(log_find(&b->w->log, BSK_LOG_WARNING, ""));
}

static bsk_err publish_and_attach(bsk_ctx *ctx, bsk_producer **self, const bsk_started *started) {
    (void)started;
    return bsk_producer_attach(*self, ctx);
}
typedef bsk_producer *owner;
static BSK_MESSAGE(owner);
BSK_ACTOR(owning_actor, owner, (bsk_started, publish_and_attach));

static void a_shutdown_waits_for_the_producer_of_an_actor_that_it_stops(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_at_once(b, STREAM);
    bus_cut(b);
    publish_numbers(out, 0, MANY);
    assert_ok(bsk_spawn(b->rt, BSK_STATE(owning_actor, &out), BSK_NO_MSG, NULL, NULL));
    world_settle(b->w);
    assert_ok(bsk_stop(b->rt, bsk_root(b->rt)));
    world_pass(b->w, 3000);
    assert_int_equal(extent_of(b).end, 0);
    bus_heal(b);
    WAIT_UNTIL(b->w, extent_of(b).end == MANY);
}

static void a_closed_producer_outlasts_a_broken_link(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    bus_cut(b);
    publish_numbers(out, 0, 3);
    close_producer(b, out);
    world_pass(b->w, 20000);
    bus_heal(b);
    WAIT_UNTIL(b->w, extent_of(b).end == 3);
    assert_ok(close_bus(b));
}

static void time_with_no_broker_is_not_held_against_the_next_one(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out =
        open_producer(b, STREAM, BSK_OPTIONS(bsk_producer_options, .unknown_after_ms = 120000));
    bus_cut(b);
    publish_numbers(out, 0, 3);
    close_producer(b, out);
    world_pass(b->w, 60000);
    bus_heal(b);
    world_pass(b->w, 2000);
    assert_ok(close_bus(b));
    assert_int_equal(extent_of(b).end, 3);
}

static void with_no_broker_closing_gives_up_soon_and_counts_the_loss(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bus_cut(b);
    bsk_producer *out = open_at_once(b, STREAM);
    publish_numbers(out, 0, 12);
    bsk_producer_close(out);
    int64_t began_ms = bsk_now_ms(b->rt);
    assert_refusal(close_bus(b), BSK_EFAILED, "12 messages failed: stream:s");
    assert_in_range(bsk_now_ms(b->rt) - began_ms, 5000, 5500);
    assert_int_equal(log_count(&b->w->log, "stream:s: 12 messages failed"), 1);
}

static store_fault take_ten_seconds(void *w, const bsk_write *write) {
    if (write_touches(write, BSK_OP_APPEND, NULL)) world_pass(w, 10000);
    return STORE_WORKS;
}

static void closing_waits_for_as_long_as_there_is_progress(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .max_window_bytes = 300));
    memory_store_judge(b->store, take_ten_seconds, b->w);
    bsk_producer *out = open_at_once(b, STREAM);
    for (int i = 0; i < 6; i++) assert_ok(bsk_publish(out, noise(b->w, 200 << 10), NULL, 0));
    bsk_producer_close(out);
    int64_t began_ms = bsk_now_ms(b->rt);
    assert_ok(close_bus(b));
    assert_true(bsk_now_ms(b->rt) - began_ms >= 60000);
    assert_int_equal(extent_of(b).end, 6);
}

static void a_closed_bus_is_gone_and_has_stored_the_last_acks(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 20);
    for (int i = 0; i < 20; i++) {
        bsk_consumer *in = join_group(b, .limit = 1);
        ack_numbers(in, i, 1);
        close_consumer(b, in);
        assert_ok(close_bus(b));
        b->server->options.serve = true; /* its name must be free */
        assert_ok(bsk_bus_open(b->rt, &b->server->options, &b->server->bus));
        b->bus = b->server->bus;
    }
}

static void closing_after_a_drain_that_timed_out_stores_the_last_acks(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 40);
    for (int i = 0; i < 40; i += 2) {
        bsk_consumer *in = join_group(b, .limit = 2);
        bsk_delivery *first = take(in, i, 1), *second = take(in, i + 1, 1);
        assert_int_equal(bsk_bus_drain(b->bus, 1), BSK_ETIMEOUT);
        assert_ok(bsk_ack(first, NULL));
        assert_ok(bsk_ack(second, NULL));
        close_consumer(b, in);
        assert_ok(close_bus(b));
        assert_ok(bsk_bus_open(b->rt, &b->server->options, &b->server->bus));
        b->bus = b->server->bus;
    }
}

static void a_store_that_is_closed_too_soon_stays_open_for_its_runtime(void **state) {
    world *w = *state;
    bsk_store *store = memory_store_new();
    test_bus *b = bus_start(w, BSK_OPTIONS(bsk_bus_options, .store = store));
    bsk_store_close(store);
    store_numbers(b, 0, 2);
    expect_stream(b, 0, 1);
}

int main(void) {
    const struct CMUnitTest everywhere[] = {
        cmocka_unit_test(what_was_published_to_a_stream_is_stored_when_the_bus_has_closed),
        cmocka_unit_test(what_was_published_to_a_topic_reaches_its_subscriber),
        cmocka_unit_test(withdrawn_jobs_are_counted),
        cmocka_unit_test(an_abandoned_producer_waits_for_nothing_and_reports_nothing),
        cmocka_unit_test(a_store_that_is_closed_too_soon_stays_open_for_its_runtime),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(a_shutdown_waits_for_the_producer_of_an_actor_that_it_stops),
        cmocka_unit_test(a_closed_producer_outlasts_a_broken_link),
        cmocka_unit_test(time_with_no_broker_is_not_held_against_the_next_one),
        cmocka_unit_test(with_no_broker_closing_gives_up_soon_and_counts_the_loss),
        cmocka_unit_test(closing_waits_for_as_long_as_there_is_progress),
    };
    const struct CMUnitTest embedded[] = {
        cmocka_unit_test(a_closed_bus_is_gone_and_has_stored_the_last_acks),
        cmocka_unit_test(closing_after_a_drain_that_timed_out_stores_the_last_acks),
    };
    return RUN_IN_EVERY_SETTING(everywhere) + RUN_IN(THROUGH_HUB, simulated) +
           RUN_IN(IN_PROCESS, embedded);
}
