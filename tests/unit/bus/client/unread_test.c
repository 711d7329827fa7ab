/* Failures, losses and gaps that the program does not look for. */
#include "support/bus_stream.h"

#include <busker/actor.h>
#include <busker/lifecycle.h>
#include <poll.h>

static void fail_publishes(test_bus *b, bsk_producer *out, int first, int count) {
    uint64_t failed = local_stats_of(out).failed;
    memory_store_fail(b->store, STORE_CAPPED, 0, BSK_UNBOUNDED);
    publish_numbers(out, first, count);
    WAIT_UNTIL(b->w, local_stats_of(out).failed == failed + (uint64_t)count);
    memory_store_heal(b->store);
}

static void a_flush_gives_each_unread_failure_once(void **state) {
    test_bus *b = bus_start(*state, NULL);
    for (int counts_only = 0; counts_only < 2; counts_only++) {
        bsk_producer *out = open_producer(b, STREAM, PRODUCER_WITH(.counts_only = counts_only));
        fail_publishes(b, out, 0, 3);
        publish_numbers(out, 3, 1);
        assert_refusal(bsk_producer_flush(out, PATIENCE_MS), BSK_EFAILED,
                       "stream:s: 3 messages failed: " STORE_FULL_REASON);
        assert_ok(bsk_producer_flush(out, PATIENCE_MS));
    }
}

static void a_failure_that_was_read_does_not_fail_a_flush(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    fail_publishes(b, out, 0, 2);
    expect_outcomes(out, BSK_FAILED, 0, 2, STORE_FULL_REASON);
    assert_ok(bsk_producer_flush(out, PATIENCE_MS));

    fail_publishes(b, out, 2, 1);
    assert_err(bsk_producer_flush(out, PATIENCE_MS), BSK_EFAILED);
    fail_publishes(b, out, 3, 1);
    expect_outcomes(out, BSK_FAILED, 2, 1, STORE_FULL_REASON); /* it does not stand for the next */
    assert_refusal(bsk_producer_flush(out, PATIENCE_MS), BSK_EFAILED, "1 message failed");
}

/* Acks and failures alternate, so no two outcomes merge. */
static void settle_alternately(bsk_producer *out, bsk_consumer *in, int count) {
    for (int first = 0; first < count; first += 100) {
        publish_numbers(out, first, 100);
        for (int i = first; i < first + 100; i++)
            assert_ok(i % 2 ? bsk_nack(take(in, i, 1), "odd") : bsk_ack(take(in, i, 1), NULL));
    }
}

static void unread_failures_take_no_room_and_each_is_kept(void **state) {
    enum { COUNT = 60000 };
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, "queue:q", PRODUCER_WITH(.window_bytes = 64 << 10));
    settle_alternately(out, open_consumer(b, "queue:q", NULL), COUNT);
    assert_refusal(bsk_producer_flush(out, PATIENCE_MS), BSK_EFAILED, "30000 messages failed: odd");
    expect_acks(out, 0, 1);
    expect_outcomes(out, BSK_FAILED, 1, 1, "its reason was dropped");
    for (uint64_t i = 2; i < COUNT - 1; i++)
        expect_outcomes(out, i % 2 ? BSK_FAILED : BSK_ACKED, i, 1, "");
    expect_outcomes(out, BSK_FAILED, COUNT - 1, 1, "odd");
}

static void outcomes_that_are_never_read_take_bounded_memory(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, "queue:q", PRODUCER_WITH(.window_bytes = 64 << 10));
    settle_alternately(out, open_consumer(b, "queue:q", NULL), 160000);
    assert_int_equal(log_count(&b->w->log, "they have been dropped"), 1);
    assert_refusal(bsk_producer_flush(out, PATIENCE_MS), BSK_EFAILED, "80000 messages failed");
}

static void a_named_producer_halts_so_its_position_passes_no_hole(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, PRODUCER_WITH(.name = "importer"));
    assert_ok(publish_number(out, 0, MESSAGE_WITH(.position = bsk_text("0")), 0));
    expect_acks(out, 0, 1);
    fail_publishes(b, out, 1, 1);
    assert_refusal(publish_number(out, 2, MESSAGE_WITH(.position = bsk_text("2")), PATIENCE_MS),
                   BSK_EFAILED, STORE_FULL_REASON);
    expect_position(open_producer(b, STREAM, PRODUCER_WITH(.name = "importer")), "0");
}

static void each_message_waits_its_own_time_for_a_broker(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    bus_cut(b);
    world_settle(b->w);
    publish_numbers(out, 0, 1);
    world_pass(b->w, 29000);
    publish_numbers(out, 1, 1);
    world_pass(b->w, 2000);
    expect_outcomes(out, BSK_FAILED, 0, 1, "");
    world_pass(b->w, 26000);
    bus_heal(b);
    expect_acks(out, 1, 1);
    expect_stream(b, 1);
}

static void failures_are_logged_only_if_they_stay_unread(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *careful = open_producer(b, "stream:read", NULL),
                 *careless = open_producer(b, "stream:unread", NULL);
    fail_publishes(b, careful, 0, 2);
    expect_outcomes(careful, BSK_FAILED, 0, 2, "");
    fail_publishes(b, careless, 0, 3);
    world_pass(b->w, 120000);
    close_producer(b, careful);
    close_producer(b, careless);
    assert_int_equal(log_count(&b->w->log, "stream:unread: 3 messages failed"), 1);
    assert_int_equal(log_count(&b->w->log, "stream:read: 2 messages"), 0);
}

static bool is_readable(int fd) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1;
}

static void an_unread_gap_is_logged_and_does_not_make_a_loop_spin(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, "topic:t", NULL);
    int fd, turns = 0;
    assert_ok(bsk_consumer_fd(in, &fd));
    bus_cut(b);
    WAIT_UNTIL(b->w, is_readable(fd));
    for (; is_readable(fd) && turns < 100; turns++) expect_no_message(b, in);
    assert_int_equal(turns, 2);
    world_pass(b->w, 5000);
    assert_int_equal(log_count(&b->w->log, "topic:t: messages may have been lost in a gap"), 1);
    expect_error(in, BSK_GAP);
}

static void unread_losses_are_logged_with_their_count_at_the_close(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in =
        open_consumer(b, "topic:t", CONSUMER_WITH(.window_bytes = 1, .patience_ms = BSK_NONE));
    bsk_producer *out = open_producer(b, "topic:t", NULL);
    for (int i = 0; i < 5; i++) {
        publish_numbers(out, i, 1);
        expect_acks(out, (uint64_t)i, 1);
    }
    ack_numbers(in, 0, 1);
    world_settle(b->w);
    assert_null(log_find(&b->w->log, BSK_LOG_WARNING, ""));
    close_consumer(b, in);
    assert_non_null(
        log_find(&b->w->log, BSK_LOG_WARNING, "topic:t: fell behind and lost 4 messages"));
}

typedef bsk_consumer *deaf;
static BSK_MESSAGE(deaf);

static bsk_err attach(bsk_ctx *ctx, deaf *self, const bsk_started *started) {
    (void)started;
    return bsk_consumer_attach(*self, ctx);
}
BSK_ACTOR(deaf_actor, deaf, (bsk_started, attach));

static void a_gap_that_an_actor_has_no_handler_for_is_logged(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in;
    assert_ok(bsk_consumer_open(b->bus, "topic:t", NULL, PATIENCE_MS, &in));
    assert_ok(bsk_spawn(b->rt, BSK_STATE(deaf_actor, &in), BSK_NO_MSG, NULL, NULL));
    bus_cut(b);
    WAIT_UNTIL(b->w, log_count(&b->w->log, "topic:t: messages may have been lost in a gap") == 1);
}

int main(void) {
    const struct CMUnitTest everywhere[] = {
        cmocka_unit_test(a_flush_gives_each_unread_failure_once),
        cmocka_unit_test(a_failure_that_was_read_does_not_fail_a_flush),
        cmocka_unit_test(a_named_producer_halts_so_its_position_passes_no_hole),
    };
    const struct CMUnitTest embedded[] = {
        cmocka_unit_test(unread_failures_take_no_room_and_each_is_kept),
        cmocka_unit_test(outcomes_that_are_never_read_take_bounded_memory),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(each_message_waits_its_own_time_for_a_broker),
        cmocka_unit_test(failures_are_logged_only_if_they_stay_unread),
        cmocka_unit_test(an_unread_gap_is_logged_and_does_not_make_a_loop_spin),
        cmocka_unit_test(unread_losses_are_logged_with_their_count_at_the_close),
        cmocka_unit_test(a_gap_that_an_actor_has_no_handler_for_is_logged),
    };
    return RUN_IN_EVERY_SETTING(everywhere) + RUN_IN(IN_PROCESS, embedded) +
           RUN_IN(THROUGH_HUB, simulated);
}
