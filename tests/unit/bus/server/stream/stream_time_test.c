/* A stream's times under a clock that is wrong, and then corrected. */
#include "bus/server/stream/timeline.h"
#include "support/bus_stream.h"
#include "support/store_ops.h"

#include <busker/admin.h>
#include <busker/recovery.h>

#define MINUTE_MS INT64_C(60000)
#define HOUR_MS (60 * MINUTE_MS)
#define YEAR_MS (365 * 24 * HOUR_MS)
#define MS_NS INT64_C(1000000)

static void shift_clock(test_bus *b, int64_t ms) {
    bsk_sim_shift_wall_clock(b->w->sim, ms);
}

static int64_t time_of(test_bus *b, int number) {
    bsk_consumer *in = open_reader(b, .from = BSK_FROM_OFFSET, .from_offset = (uint64_t)number);
    int64_t time_ns = bsk_time_ns(take(in, number, 1));
    close_consumer(b, in);
    return time_ns;
}

static uint64_t offset_at(test_bus *b, int64_t time_ns) {
    uint64_t offset;
    assert_ok(bsk_stream_find_time(b->bus, STREAM, time_ns, PATIENCE_MS, &offset));
    return offset;
}

static bsk_timeline stored_timeline(test_bus *b) {
    bsk_timeline timeline;
    assert_ok(bsk_timeline_load(b->store, NULL, bsk_text(STREAM), &timeline));
    return timeline;
}

/* Message 0 at the right time, and 1 and 2 a year ahead, where the clock stays. */
static void store_with_a_leap(test_bus *b) {
    store_numbers(b, 0, 1);
    world_pass(b->w, MINUTE_MS);
    shift_clock(b, YEAR_MS);
    store_numbers(b, 1, 1);
    world_pass(b->w, 2 * HOUR_MS); /* a quiet spell is a leap too, but not the one to judge by */
    store_numbers(b, 2, 1);
    shift_clock(b, -2 * HOUR_MS);
}

static void note_oldest(void *oldest_ns, const bsk_group_info *group) {
    *(int64_t *)oldest_ns = group->oldest_ns;
}

static void a_corrected_clock_is_believed_and_no_time_is_rewritten(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_with_a_leap(b);
    int64_t ahead_ns = time_of(b, 1);
    shift_clock(b, -YEAR_MS);
    store_numbers(b, 3, 1);
    world_pass(b->w, MINUTE_MS);
    store_numbers(b, 4, 1);
    assert_ok(bsk_store_verify(b->store, NULL));
    assert_ok(bsk_store_mark_restored(b->store, NULL));
    bus_restart(b);
    int64_t break_ns = time_of(b, 3), oldest_ns = 0;
    assert_in_range(break_ns - time_of(b, 0), MINUTE_MS * MS_NS, 2 * MINUTE_MS * MS_NS);
    assert_int_equal(time_of(b, 1), ahead_ns);
    assert_int_equal(offset_at(b, 1), 0);
    assert_int_equal(offset_at(b, break_ns), 1);
    assert_int_equal(offset_at(b, break_ns + 1), 4);
    assert_int_equal(offset_at(b, ahead_ns), 5);
    take(join_group(b, .from = BSK_FROM_TIME, .from_time_ns = break_ns), 1, 1);
    assert_ok(bsk_survey(b->bus,
                         BSK_OPTIONS(bsk_survey_options, .user = &oldest_ns, .group = note_oldest),
                         PATIENCE_MS));
    assert_int_equal(oldest_ns, break_ns);
}

static void a_clock_from_before_the_leap_or_a_little_behind_is_not_believed(void **state) {
    static const int64_t shifts_ms[] = {-YEAR_MS - HOUR_MS, 2 * HOUR_MS - 59 * MINUTE_MS};
    for (size_t i = 0; i < COUNT_OF(shifts_ms); i++) {
        world_renew(*state);
        test_bus *b = bus_start(*state, NULL);
        store_with_a_leap(b);
        assert_ok(bsk_trim(b->bus, STREAM,
                           BSK_OPTIONS(bsk_repair_options, .to = BSK_FROM_OFFSET, .to_offset = 2),
                           PATIENCE_MS, NULL));
        shift_clock(b, shifts_ms[i]);
        bus_restart(b);
        store_numbers(b, 3, 1);
        assert_int_equal(time_of(b, 3), time_of(b, 2));
    }
}

static void a_device_that_boots_in_1970_is_not_believed(void **state) {
    test_bus *b = bus_start(*state, NULL);
    retain(b, .age_ms = HOUR_MS);
    store_numbers(b, 0, 1);
    shift_clock(b, MINUTE_MS - time_of(b, 0) / MS_NS);
    bus_restart(b);
    store_numbers(b, 1, 1);
    assert_int_equal(time_of(b, 1), time_of(b, 0));
    assert_int_equal(stored_timeline(b).break_count, 0);
}

static void retention_by_age_recovers_with_no_further_publish(void **state) {
    test_bus *b = bus_start(*state, NULL);
    shift_clock(b, YEAR_MS);
    retain(b, .age_ms = 10 * MINUTE_MS);
    store_singly(b, 0, 3);
    shift_clock(b, -YEAR_MS);
    world_pass(b->w, 9 * MINUTE_MS);
    assert_int_equal(extent_of(b).start, 0);
    assert_int_equal(stored_timeline(b).break_count, 1);
    world_pass(b->w, 3 * MINUTE_MS);
    assert_int_equal(extent_of(b).start, 3);
    assert_int_equal(stored_timeline(b).break_count, 0);
}

static void a_break_that_the_store_refuses_is_made_again(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_with_a_leap(b);
    shift_clock(b, -YEAR_MS);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    memory_store_fail(b->store, STORE_FULL, 0, 1);
    publish_numbers(out, 9, 1);
    expect_outcomes(out, BSK_FAILED, 0, 1, STORE_FULL_REASON);
    world_pass(b->w, 1000);
    assert_int_equal(stored_timeline(b).break_count, 0);
    store_numbers(b, 3, 1);
    assert_true(time_of(b, 3) < time_of(b, 2));
    assert_int_equal(stored_timeline(b).break_count, 1);
}

static void endless_breaks_keep_the_row_small_and_make_nothing_older(void **state) {
    enum { BREAKS = 2 * BSK_BREAKS_MAX };
    test_bus *b = bus_start(*state, NULL);
    for (int i = 0; i < BREAKS; i++) {
        shift_clock(b, YEAR_MS + MINUTE_MS);
        store_numbers(b, 2 * i, 1);
        shift_clock(b, -YEAR_MS);
        store_numbers(b, 2 * i + 1, 1);
    }
    assert_int_equal(stored_timeline(b).break_count, BSK_BREAKS_MAX);
    assert_ok(bsk_store_verify(b->store, NULL));
    for (int i = 0; i < BREAKS; i++)
        assert_int_equal(offset_at(b, time_of(b, 2 * i + 1)),
                         i > BREAKS - BSK_BREAKS_MAX ? 2 * i : 0);
}

static void a_fall_with_no_break_is_damage(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_with_a_leap(b);
    shift_clock(b, -YEAR_MS);
    store_numbers(b, 3, 1);
    assert_ok(commit_ops(b->store, ERASE(B("streams"), B(STREAM))));
    assert_err(bsk_store_verify(b->store, NULL), BSK_EDAMAGED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_corrected_clock_is_believed_and_no_time_is_rewritten),
        cmocka_unit_test(a_clock_from_before_the_leap_or_a_little_behind_is_not_believed),
        cmocka_unit_test(a_device_that_boots_in_1970_is_not_believed),
        cmocka_unit_test(retention_by_age_recovers_with_no_further_publish),
        cmocka_unit_test(a_break_that_the_store_refuses_is_made_again),
        cmocka_unit_test(endless_breaks_keep_the_row_small_and_make_nothing_older),
        cmocka_unit_test(a_fall_with_no_break_is_damage),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
