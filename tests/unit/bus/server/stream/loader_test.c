/* Streams that load at the same time. */
#include "support/bus_stream.h"
#include "support/store_ops.h"

#include <stdio.h>

enum { STREAMS = 300 };

static world *slow_world;
static size_t trips, largest_batch, loads;

/* A slow database: more streams ask to be loaded while it answers. */
static bsk_err slow_extents(bsk_store *self, const bsk_bytes *logs, size_t count,
                            bsk_log_extent *out) {
    trips++;
    loads += count;
    if (count > largest_batch) largest_batch = count;
    if (trips <= 3) world_settle(slow_world);
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < count; i++) err = self->extent(self, logs[i], &out[i]);
    return err;
}

static void publish_to_all(test_bus *b, bsk_producer **producers) {
    for (int i = 0; i < STREAMS; i++) {
        char address[32];
        snprintf(address, sizeof address, "stream:s%d", i);
        assert_ok(bsk_producer_open(b->bus, address, NULL, 0, &producers[i]));
        publish_numbers(producers[i], 0, 1 + i % 3);
    }
}

/* Each stream's log then ends at 1, 2 or 3, and none is loaded. */
static test_bus *start_with_stored_streams(world *w) {
    test_bus *b = bus_start(w, NULL);
    bsk_producer *producers[STREAMS];
    publish_to_all(b, producers);
    for (int i = 0; i < STREAMS; i++) {
        expect_acks(producers[i], 0, 1 + (uint64_t)i % 3);
        bsk_producer_close(producers[i]);
    }
    bus_restart(b);
    slow_world = w;
    trips = largest_batch = loads = 0;
    b->store->extents = slow_extents;
    return b;
}

static void expect_to_go_on(bsk_producer *producer, int index) {
    const char *offsets[] = {"1", "2 3", "3 4 5"};
    expect_results(producer, offsets[index % 3]);
}

static void streams_that_load_at_once_share_their_trips_to_the_store(void **state) {
    test_bus *b = start_with_stored_streams(*state);
    bsk_producer *producers[STREAMS];
    publish_to_all(b, producers);
    for (int i = 0; i < STREAMS; i++) {
        expect_to_go_on(producers[i], i);
        bsk_producer_close(producers[i]);
    }
    assert_in_range(trips, 3, STREAMS / 2);
}

static void damage_every_tenth(test_bus *b) {
    for (int i = 0; i < STREAMS; i += 10) {
        char address[32];
        snprintf(address, sizeof address, "stream:s%d", i);
        assert_ok(commit_ops(b->store, PUT(B("producers"), bsk_text(address), B("\xff"))));
    }
}

static void expect_every_tenth_to_fail(test_bus *b) {
    bsk_producer *producers[STREAMS];
    publish_to_all(b, producers);
    for (int i = 0; i < STREAMS; i++) {
        if (i % 10) expect_to_go_on(producers[i], i);
        else expect_outcomes(producers[i], BSK_FAILED, 0, 1 + (uint64_t)i % 3, "is damaged");
        bsk_producer_close(producers[i]);
    }
}

static void a_damaged_stream_fails_alone_among_those_that_load_with_it(void **state) {
    test_bus *b = start_with_stored_streams(*state);
    damage_every_tenth(b);
    expect_every_tenth_to_fail(b);
    assert_true(largest_batch > 10);
}

static void a_stream_that_failed_to_load_makes_no_other_load_twice(void **state) {
    test_bus *b = start_with_stored_streams(*state);
    damage_every_tenth(b);
    for (int i = 0; i < STREAMS; i += 10) {
        char address[32];
        snprintf(address, sizeof address, "stream:s%d", i);
        bsk_producer *producer;
        assert_int_equal(bsk_producer_open(b->bus, address, NULL, PATIENCE_MS, &producer),
                         BSK_EDAMAGED);
    }
    world_pass(*state, 60000);
    trips = loads = 0;
    expect_every_tenth_to_fail(b);
    assert_true(largest_batch > 1);
    assert_int_equal(loads, STREAMS);
}

static bsk_err lose_the_first_answer(bsk_store *self, const bsk_bytes *logs, size_t count,
                                     bsk_log_extent *out) {
    assert_int_equal(count, 1);
    return trips++ ? self->extent(self, logs[0], out) : bsk_fail(BSK_EUNKNOWN, "no answer");
}

static void a_load_whose_answer_is_lost_refuses_no_client(void **state) {
    test_bus *b = start_with_stored_streams(*state);
    b->store->extents = lose_the_first_answer;
    bsk_producer *producer;
    assert_ok(bsk_producer_open(b->bus, "stream:s0", NULL, PATIENCE_MS, &producer));
    publish_numbers(producer, 0, 1);
    expect_to_go_on(producer, 0);
    bsk_producer_close(producer);
    assert_int_equal(trips, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(streams_that_load_at_once_share_their_trips_to_the_store),
        cmocka_unit_test(a_damaged_stream_fails_alone_among_those_that_load_with_it),
        cmocka_unit_test(a_stream_that_failed_to_load_makes_no_other_load_twice),
        cmocka_unit_test(a_load_whose_answer_is_lost_refuses_no_client),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
