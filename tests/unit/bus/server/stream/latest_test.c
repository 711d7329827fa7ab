/* Each key's latest value. */
#include "support/bus_stream.h"
#include <busker/admin.h>

#define KEY(text) .key = bsk_text(text)
#define EXPECT(offset)      \
    .expect = &(uint64_t) { \
        offset              \
    }

static void keep_latest(test_bus *b, bool keep) {
    assert_ok(bsk_retain_latest(b->bus, STREAM, keep, PATIENCE_MS));
}

/* Its number, which is also its offset; or -1. */
static int latest_of(test_bus *b, bsk_bytes key) {
    bsk_delivery *value;
    bsk_err err = bsk_get_latest(b->bus, STREAM, key, PATIENCE_MS, &value);
    if (err == BSK_ENOTFOUND) return -1;
    assert_ok(err);
    int number = number_of(value);
    bool whole = bsk_offset(value) == (uint64_t)number && bsk_time_ns(value) > 0 &&
                 bsk_bytes_equal(bsk_key(value), key);
    bsk_latest_free(value);
    assert_true(whole);
    return number;
}

#define assert_latest(b, key, number) assert_int_equal(latest_of(b, bsk_text(key)), number)

static void a_get_sees_every_acked_publish_and_deletion(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    send_with(out, 0, KEY("a"));
    send_with(out, 1, KEY("b"));
    expect_results(out, "0 1");
    assert_refusal(bsk_get_latest(b->bus, STREAM, bsk_text("a"), PATIENCE_MS, &(bsk_delivery *){0}),
                   BSK_EINVAL, "does not keep latest values");
    keep_latest(b, true);
    assert_latest(b, "a", 0);
    send_with(out, 2, KEY("a"));
    send_with(out, 3, KEY("b"), .deletes = true);
    expect_results(out, "2 3");
    assert_latest(b, "a", 2);
    assert_latest(b, "b", -1);
    bsk_consumer *in = open_reader(b, .from = BSK_FROM_OFFSET, .from_offset = 2);
    assert_false(bsk_is_deletion(take(in, 2, 1)));
    assert_true(bsk_is_deletion(take(in, 3, 1)));
}

static void a_conflict_fails_that_message_alone(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, PRODUCER_WITH(.name = "named"));
    bsk_producer *early = open_producer(b, STREAM, NULL);
    send_with(early, 99, KEY("a"), EXPECT(BSK_NO_OFFSET));
    expect_outcomes(early, BSK_FAILED, 0, 1, "keeps no latest values");
    keep_latest(b, true);
    send_with(out, 0, KEY("a"), EXPECT(BSK_NO_OFFSET));
    send_with(out, 99, KEY("a"), EXPECT(BSK_NO_OFFSET));
    send_with(out, 1, KEY("a"));
    send_with(out, 99, KEY("a"), EXPECT(0));
    send_with(out, 2, KEY("a"), EXPECT(1), .deletes = true, .id = bsk_text("once"));
    send_with(out, 99, KEY("a"), EXPECT(1), .id = bsk_text("once"));
    send_with(out, 99, KEY("a"), EXPECT(2));
    send_with(out, 3, KEY("a"), EXPECT(BSK_NO_OFFSET));
    expect_results(out, "0 !0 1 !1 2 =2 !- 3");
    expect_stream(b, 0, 1, 2, 3);
}

static void long_keys_that_begin_alike_are_distinct(void **state) {
    test_bus *b = bus_start(*state, NULL);
    keep_latest(b, true);
    bsk_bytes text = noise(b->w, 5000);
    const size_t sizes[] = {200, 201, 4999, 5000};
    bsk_producer *out = open_producer(b, STREAM, NULL);
    for (int i = 0; i < 4; i++) send_with(out, i, .key = {text.data, sizes[i]});
    expect_results(out, "0 1 2 3");
    for (int i = 0; i < 4; i++) assert_int_equal(latest_of(b, (bsk_bytes){text.data, sizes[i]}), i);
}

static void values_outlast_trims_restarts_and_new_rules(void **state) {
    test_bus *b = bus_start(*state, NULL);
    keep_latest(b, true);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    send_with(out, 0, KEY("a"));
    expect_results(out, "0");
    bus_restart(b); /* before the table has caught up */
    send_with(out, 1, KEY("b"));
    expect_results(out, "1");
    assert_ok(bsk_trim(b->bus, STREAM, BSK_OPTIONS(bsk_repair_options, .to = BSK_FROM_END),
                       PATIENCE_MS, NULL));
    retain(b, .age_ms = 1000);
    bus_restart(b);
    assert_latest(b, "a", 0);
    assert_latest(b, "b", 1);
    keep_latest(b, false);
    WAIT_UNTIL(b->w, rows_in(b, "latest") == 0);
    keep_latest(b, true);
    assert_latest(b, "a", -1);
}

static void a_due_message_counts_for_an_expectation_in_the_same_write(void **state) {
    test_bus *b = bus_start(*state, NULL);
    keep_latest(b, true);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    send_with(out, 0, KEY("a"), .delay_ms = 60000);
    expect_results(out, "-");
    bsk_sim_shift_wall_clock(b->w->sim, 61000);
    send_with(out, 99, KEY("a"), EXPECT(BSK_NO_OFFSET));
    expect_results(out, "!0");
}

static void an_expectation_waits_while_a_long_log_is_taken_in(void **state) {
    enum { COUNT = 150000 };
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    publish_numbers(out, 0, COUNT);
    send_with(out, COUNT, KEY("a"));
    expect_acks(out, 0, COUNT + 1);
    keep_latest(b, true);
    send_with(out, 99, KEY("a"), EXPECT(BSK_NO_OFFSET));
    expect_results(out, "!150000");
}

enum { KEYS = 3000 };

static void publish_at_random(test_bus *b, bsk_producer *out, int *model, int *next, int count) {
    for (int i = 0; i < count; i++, ++*next) {
        int key = *next < KEYS ? *next : (int)dice_roll(&b->w->dice, KEYS);
        bool deletes = dice_roll(&b->w->dice, 10) == 0;
        send_with(out, *next, .key = {&key, sizeof key}, .deletes = deletes);
        model[key] = deletes ? 0 : *next + 1;
    }
    assert_ok(bsk_producer_flush(out, PATIENCE_MS));
}

/* It takes a few at a time while the values change, its link breaks and the broker restarts. */
static void a_reader_from_latest_misses_and_repeats_nothing(void **state) {
    test_bus *b = bus_start(*state, NULL), *other = bus_add_client(b);
    keep_latest(b, true);
    int *model = world_alloc(b->w, 2 * sizeof(int[KEYS]), NULL), *seen = model + KEYS, next = 0;
    bsk_producer *out = open_producer(other, STREAM, PRODUCER_WITH(.counts_only = true));
    publish_at_random(b, out, model, &next, 2 * KEYS);
    bsk_consumer *in = open_reader(b, .from = BSK_FROM_LATEST, .window_bytes = 20000);
    for (int count = 1, from_log = 2 * KEYS; from_log < next || count < 2; count++) {
        bsk_delivery *message;
        assert_ok(bsk_next(in, PATIENCE_MS, &message));
        int key, number = number_of(message);
        memcpy(&key, bsk_key(message).data, sizeof key);
        if (number >= 2 * KEYS) assert_int_equal(number, from_log++);
        else assert_true(from_log == 2 * KEYS && !seen[key]);
        seen[key] = bsk_is_deletion(message) ? 0 : number + 1;
        assert_ok(bsk_ack(message, NULL));
        if (count % 400 != 1 || count > 4000) continue;
        publish_at_random(b, out, model, &next, 200);
        bus_cut(b);
        if (count % 800 == 1) bus_restart(b);
        bus_heal(b);
    }
    assert_memory_equal(seen, model, sizeof(int[KEYS]));
    expect_no_message(b, in);
    expect_no_error(b, in);
}

static void a_full_store_still_gives_the_latest_values(void **state) {
    test_bus *b = bus_start(*state, NULL);
    assert_ok(bsk_retain_latest(b->bus, STREAM, true, PATIENCE_MS));
    bsk_producer *out = open_producer(b, STREAM, NULL);
    const char *keys[] = {"old", "changed", "deleted", "changed", "changed", "deleted"};
    for (int i = 0; i < 6; i++) {
        if (i == 3) world_pass(b->w, 2000); /* the table catches up */
        send_with(out, i, .key = bsk_text(keys[i]), .deletes = i == 5);
    }
    expect_acks(out, 0, 6);
    memory_store_fail(b->store, STORE_FULL, 0, BSK_UNBOUNDED);
    bsk_delivery *value;
    for (int i = 0; i < 2; i++) {
        assert_ok(bsk_get_latest(b->bus, STREAM, bsk_text(keys[i]), PATIENCE_MS, &value));
        assert_true(number_of(value) == 4 * i && bsk_offset(value) == 4 * (uint64_t)i);
        bsk_latest_free(value);
    }
    assert_err(bsk_get_latest(b->bus, STREAM, bsk_text("deleted"), PATIENCE_MS, &value),
               BSK_ENOTFOUND);
    bsk_consumer *in = open_reader(b, .from = BSK_FROM_LATEST);
    ack_numbers(in, 1, 2);
    ack_numbers(in, 0, 1);
    ack_numbers(in, 3, 3);
    memory_store_heal(b->store);
}

int main(void) {
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(a_get_sees_every_acked_publish_and_deletion),
        cmocka_unit_test(a_conflict_fails_that_message_alone),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(a_full_store_still_gives_the_latest_values),
        cmocka_unit_test(long_keys_that_begin_alike_are_distinct),
        cmocka_unit_test(values_outlast_trims_restarts_and_new_rules),
        cmocka_unit_test(a_due_message_counts_for_an_expectation_in_the_same_write),
        cmocka_unit_test(an_expectation_waits_while_a_long_log_is_taken_in),
        cmocka_unit_test(a_reader_from_latest_misses_and_repeats_nothing),
    };
    return RUN_IN_EVERY_SETTING(anywhere) + RUN_IN(THROUGH_HUB, simulated);
}
