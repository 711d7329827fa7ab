/* What a channel does for its producers: turns, the backlog, and their names. */
#include "support/bus_stream.h"

#include <busker/admin.h>

#define QUEUE "queue:q"

static void producers_with_backlogs_take_turns(void **state) {
    enum { PRODUCERS = 3, EACH = 3000, TURN = 64 };
    test_bus *b = bus_start(*state, NULL);
    for (int i = 0; i < PRODUCERS; i++) {
        bsk_producer *out = open_producer(b, QUEUE, NULL);
        publish_numbers(out, i * EACH, EACH);
        assert_int_equal(stats_of(out).backlog, (i + 1) * EACH);
    }
    bsk_consumer *in = open_consumer(b, QUEUE, NULL);
    int taken[PRODUCERS] = {0}, last = -1, in_a_row = 0;
    for (bool all_wait = true; all_wait; all_wait = taken[last] < EACH) {
        bsk_delivery *next;
        assert_ok(bsk_next(in, PATIENCE_MS, &next));
        int from = number_of(next) / EACH;
        assert_int_equal(number_of(next) % EACH, taken[from]++);
        in_a_row = from == last ? in_a_row + 1 : 1;
        last = from;
        assert_true(in_a_row <= TURN);
        assert_ok(bsk_ack(next, NULL));
    }
    for (int i = 0; i < PRODUCERS; i++) assert_true(taken[i] > EACH * 3 / 4);
}

static void the_backlog_counts_prefetched_messages(void **state) {
    test_bus *b = bus_start(*state, NULL);
    for (int grouped = 0; grouped < 2; grouped++) {
        bsk_consumer *in = grouped ? join_group(b) : open_consumer(b, QUEUE, NULL);
        bsk_producer *out = open_producer(b, grouped ? STREAM : QUEUE, NULL);
        publish_numbers(out, 0, 1000);
        world_pass(b->w, 1000);
        assert_int_equal(stats_of(out).backlog, 1000);
        ack_numbers(in, 0, 600); /* quickly, so that it prefetches more */
        take(in, 600, 1);
        world_pass(b->w, 1000);
        assert_int_equal(stats_of(out).backlog, 399);
    }
}

static void a_producers_name_outlasts_a_restart_a_retry_and_a_redrive(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, PRODUCER_WITH(.name = "till 4"));
    publish_numbers(out, 0, 2);
    expect_acks(out, 0, 2);
    close_producer(b, out);
    bus_restart(b);
    bsk_consumer *in = join_group(b), *dead = open_consumer(b, DEAD_LETTERS, NULL);
    ack_numbers(in, 0, 1);
    assert_ok(bsk_nack(take(in, 1, 1), NULL));
    bsk_delivery *again = take(in, 1, 2);
    assert_string_equal(bsk_producer_name(again), "till 4");
    assert_ok(bsk_give_up(again, NULL));
    assert_text_equal(header_of(take(dead, 1, 1), "busker-producer"), "till 4");
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    assert_ok(bsk_redrive(b->bus, STREAM, BSK_OPTIONS(bsk_repair_options, .group = "g"),
                          PATIENCE_MS, NULL));
    assert_string_equal(bsk_producer_name(take(in, 1, 1)), "till 4");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(producers_with_backlogs_take_turns),
        cmocka_unit_test(the_backlog_counts_prefetched_messages),
        cmocka_unit_test(a_producers_name_outlasts_a_restart_a_retry_and_a_redrive),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
