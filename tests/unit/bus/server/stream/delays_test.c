/* Delayed messages, and messages that expire. */
#include "actor/internal.h"
#include "support/bus_stream.h"
#include <busker/admin.h>

#define HOUR_MS INT64_C(3600000)

static bsk_err cancel(test_bus *b, const char *name) {
    return bsk_cancel_scheduled(b->bus, STREAM, name, NULL, PATIENCE_MS);
}

static void a_delayed_message_is_appended_when_due_and_not_before(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    bsk_consumer *in = open_reader(b);
    int64_t began_ns = bsk_wall_ns(b->rt);
    send_with(out, 2, .delay_ms = 60);
    send_with(out, 1, .at_ns = began_ns + 30 * BSK_MS_NS);
    send_with(out, 0, .at_ns = 1);
    expect_results(out, "- - -");
    for (int taken = 0; taken < 3; taken++) { /* a slow first commit may change their order */
        bsk_delivery *message;
        assert_ok(bsk_next(in, PATIENCE_MS, &message));
        assert_int_equal(bsk_offset(message), taken);
        assert_true(bsk_time_ns(message) >= began_ns + 30 * BSK_MS_NS * number_of(message));
    }
}

static void what_waits_outlasts_retention_and_restarts_with_no_client(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    for (int i = 0; i < 3; i++) send_with(out, 2 - i, .delay_ms = (3 - i) * HOUR_MS);
    expect_results(out, "- - -");
    close_producer(b, out);
    retain(b, .age_ms = 1000);
    world_pass(b->w, 5000);
    retain(b);
    bus_restart(b);
    world_pass(b->w, HOUR_MS - 10000);
    assert_int_equal(extent_of(b).end, 0);
    world_pass(b->w, 10000);
    assert_int_equal(extent_of(b).end, 1);
    bsk_sim_shift_wall_clock(b->w->sim, 3 * HOUR_MS); /* as if the broker had been down */
    bus_restart(b);
    WAIT_UNTIL(b->w, extent_of(b).end == 3);
    expect_stream(b, 0, 1, 2);
    assert_int_equal(rows_in(b, "delayed"), 0);
}

static void a_due_message_is_appended_once_whatever_becomes_of_the_write(void **state) {
    const store_fault faults[] = {STORE_FULL, STORE_DOUBT_APPLIED, STORE_DOUBT_LOST};
    for (size_t i = 0; i < COUNT_OF(faults); i++, world_renew(*state)) {
        test_bus *b = bus_start(*state, NULL);
        bsk_producer *out = open_producer(b, STREAM, NULL);
        send_with(out, 0, .delay_ms = 1000);
        expect_results(out, "-");
        close_producer(b, out);
        world_pass(b->w, 500);
        memory_store_fail(b->store, faults[i], 0, 1);
        world_pass(b->w, 20000);
        assert_int_equal(memory_store_counts(b->store).faults, 1);
        assert_int_equal(extent_of(b).end, 1);
        assert_int_equal(info_of(b, STREAM).delayed, 0);
    }
}

static void a_first_delayed_message_whose_write_was_in_doubt_needs_no_client(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    memory_store_fail(b->store, STORE_DOUBT_APPLIED, 0, 1);
    send_with(out, 0, .delay_ms = 1000);
    WAIT_UNTIL(b->w, memory_store_counts(b->store).faults);
    bus_cut(b);
    WAIT_UNTIL(b->w, extent_of(b).end == 1);
}

/* The first message fills the store, and another comes while it is written. */
static store_fault refuse_a_publish_beside(void *user, const bsk_write *write) {
    test_bus *b = user;
    if (!write_touches(write, BSK_OP_APPEND, NULL)) return STORE_WORKS;
    if (local_stats_of(b->producers[1]).published) return STORE_CAPPED;
    publish_number(b->producers[1], 1, NULL, 0);
    for (int i = 0; i < 50; i++) bsk_sim_step(b->w->sim);
    return STORE_WORKS;
}

static void a_full_store_holds_up_no_cancellation_that_shares_a_write(void **state) {
    for (int round = 0; round < 10; round++, world_renew(*state)) {
        test_bus *b = bus_start(*state, NULL);
        bsk_producer *out = open_producer(b, STREAM, NULL);
        send_with(out, 0, .schedule = "a", .delay_ms = HOUR_MS);
        expect_results(out, "-");
        open_producer(b, STREAM, NULL);
        memory_store_judge(b->store, refuse_a_publish_beside, b);
        publish_numbers(out, 1, 1);
        bsk_err err = cancel(b, "a");
        memory_store_heal(b->store);
        assert_ok(err);
    }
}

static void a_damaged_record_holds_up_no_delayed_message(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    assert_ok(bsk_retain_latest(b->bus, STREAM, true, PATIENCE_MS));
    send_with(out, 0, .key = bsk_text("k"));
    send_with(out, 1, .delay_ms = 5000);
    send_with(out, 2, .delay_ms = HOUR_MS, .schedule = "a");
    expect_results(out, "0 - -");
    memory_store_damage_record(b->store, STREAM, 0);
    world_pass(b->w, 5100);
    assert_int_equal(extent_of(b).end, 2);
    assert_ok(cancel(b, "a"));
}

static void a_damaged_delayed_message_holds_up_no_latest_value(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    assert_ok(bsk_retain_latest(b->bus, STREAM, true, PATIENCE_MS));
    send_with(out, 1, .delay_ms = 1000);
    expect_results(out, "-");
    memory_store_damage_table(b->store, "delayed");
    world_pass(b->w, 1500);
    send_with(out, 0, .key = bsk_text("k"));
    expect_results(out, "0");
    bsk_delivery *value;
    assert_ok(bsk_get_latest(b->bus, STREAM, bsk_text("k"), PATIENCE_MS, &value));
    bsk_latest_free(value);
    memory_store_heal(b->store);
    WAIT_UNTIL(b->w, extent_of(b).end == 2);
}

static void a_name_replaces_and_cancels_until_it_is_too_late(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    send_with(out, 97, .schedule = "a", .delay_ms = 1000);
    expect_results(out, "-");
    send_with(out, 98, .schedule = "a", .delay_ms = 1000);
    send_with(out, 0, .schedule = "a", .delay_ms = 5000);
    send_with(out, 99, .schedule = "b", .delay_ms = 1000);
    expect_results(out, "- - -");
    assert_int_equal(info_of(b, STREAM).delayed, 2);
    assert_ok(cancel(b, "b"));
    assert_err(cancel(b, "b"), BSK_ENOTFOUND);
    world_pass(b->w, 4000);
    assert_int_equal(extent_of(b).end, 0);
    world_pass(b->w, 2000);
    assert_refusal(cancel(b, "a"), BSK_ENOTFOUND, "too late");
    expect_stream(b, 0);
    assert_int_equal(rows_in(b, "delayed"), 0);
}

static void a_delayed_id_has_its_window_from_the_due_time(void **state) {
    test_bus *b = bus_start(*state, NULL);
    assert_ok(bsk_retain_ids(b->bus, STREAM, 2000, PATIENCE_MS));
    bsk_producer *out = open_producer(b, STREAM, NULL);
    const char *wanted[] = {"-", "=-", "=0", "-"};
    const int64_t pauses_ms[] = {9000, 2000, 2000, 0};
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        send_with(out, 0, .id = bsk_text("a"), .delay_ms = 10000);
        expect_results(out, wanted[i]);
        world_pass(b->w, pauses_ms[i]);
    }
}

typedef struct {
    int count;
    int64_t due_ns;
    bool in_order;
} listing;

static bool note_listed(void *user, const bsk_scheduled_info *message) {
    listing *all = user;
    all->in_order &= message->due_ns >= all->due_ns && message->size > 0;
    all->due_ns = message->due_ns;
    all->count++;
    return true;
}

static void many_are_listed_and_appended_in_order_of_time(void **state) {
    enum { COUNT = 3000 };
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    int64_t first_ns = bsk_wall_ns(b->rt) + 10000 * BSK_MS_NS;
    for (int i = 0; i < COUNT; i++) {
        int number = i * 7 % COUNT;
        send_with(out, number, .at_ns = first_ns + number * BSK_MS_NS);
    }
    expect_acks(out, 0, COUNT);
    listing all = {.in_order = true};
    assert_ok(bsk_list_scheduled(b->bus, STREAM, PATIENCE_MS, note_listed, &all));
    assert_true(all.count == COUNT && all.in_order);
    ack_numbers(open_reader(b), 0, COUNT);
}

static void a_group_skips_what_has_expired_and_a_reader_is_told(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    send_with(out, 0, .expires_ms = 1000);
    send_with(out, 1, .expires_ms = HOUR_MS);
    publish_numbers(out, 2, 1);
    send_with(out, 3, .delay_ms = 4000, .expires_ms = 3000);
    expect_results(out, "0 1 2 -");
    world_pass(b->w, 5000);
    bus_restart(b);
    bsk_consumer *worker = join_group(b);
    ack_numbers(worker, 1, 3);
    leave_group(b, worker);
    retain(b, .acked = true);
    WAIT_UNTIL(b->w, extent_of(b).start == 4);

    retain(b);
    send_with(out, 4, .expires_ms = 1000);
    publish_numbers(out, 5, 1);
    world_pass(b->w, 2000);
    bsk_consumer *in = open_reader(b);
    assert_int_equal(bsk_expires_in_ms(take(in, 4, 1)), 0);
    assert_int_equal(bsk_expires_in_ms(take(in, 5, 1)), BSK_FOREVER);
}

static void expiry_also_ends_retries_prefetched_messages_and_redeliveries(void **state) {
    for (int ordered = 0; ordered < 2; ordered++, world_renew(*state)) {
        test_bus *b = bus_start(*state, NULL);
        bsk_producer *out = open_producer(b, STREAM, NULL);
        bsk_consumer *worker = join_group(b, .ordered = ordered);
        for (int i = 0; i < 3; i++) send_with(out, i, .key = {&i, sizeof i}, .expires_ms = 2000);
        send_with(out, 3, .key = {&(int){0}, sizeof(int)});
        assert_ok(bsk_nack_after(take(worker, 0, 1), "later", 3000));
        take(worker, 1, 1);
        world_pass(b->w, 2500);
        close_consumer(b, worker);
        worker = join_group(b, .ordered = ordered);
        ack_numbers(worker, 3, 1);
        world_pass(b->w, 5000);
        expect_no_message(b, worker);
        retain(b, .acked = true);
        WAIT_UNTIL(b->w, extent_of(b).start == 4);
    }
}

static void expiry_counts_from_the_publish_while_there_is_no_broker(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    bus_cut(b);
    send_with(out, 0, .expires_ms = 1000);
    publish_numbers(out, 1, 1);
    world_pass(b->w, 5000);
    bus_heal(b);
    expect_results(out, "0 1");
    ack_numbers(join_group(b), 1, 1);
}

static void a_redrive_does_not_revive_what_has_expired(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    bsk_consumer *worker = join_group(b);
    send_with(out, 0, .expires_ms = 2000);
    send_with(out, 1, .expires_ms = 20000);
    publish_numbers(out, 2, 1);
    for (int i = 0; i < 3; i++) assert_ok(bsk_give_up(take(worker, i, 1), "no"));
    world_pass(b->w, 5000);
    ack_numbers(open_consumer(b, DEAD_LETTERS, CONSUMER_WITH(.group = "watcher")), 0, 3);
    assert_ok(bsk_redrive(b->bus, STREAM, BSK_OPTIONS(bsk_repair_options, .group = "g"),
                          PATIENCE_MS, NULL));
    bsk_delivery *in_time = take(worker, 1, 1);
    assert_in_range(bsk_expires_in_ms(in_time), 1, 15000);
    assert_ok(bsk_nack_after(in_time, "later", 30000));
    ack_numbers(worker, 2, 1);
    leave_group(b, worker);
    bus_restart(b); /* so that the retry is read from the store */
    worker = join_group(b);
    world_pass(b->w, 60000);
    expect_no_message(b, worker);
}

int main(void) {
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(a_delayed_message_is_appended_when_due_and_not_before),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(what_waits_outlasts_retention_and_restarts_with_no_client),
        cmocka_unit_test(a_due_message_is_appended_once_whatever_becomes_of_the_write),
        cmocka_unit_test(a_first_delayed_message_whose_write_was_in_doubt_needs_no_client),
        cmocka_unit_test(a_full_store_holds_up_no_cancellation_that_shares_a_write),
        cmocka_unit_test(a_damaged_record_holds_up_no_delayed_message),
        cmocka_unit_test(a_damaged_delayed_message_holds_up_no_latest_value),
        cmocka_unit_test(a_name_replaces_and_cancels_until_it_is_too_late),
        cmocka_unit_test(a_delayed_id_has_its_window_from_the_due_time),
        cmocka_unit_test(many_are_listed_and_appended_in_order_of_time),
        cmocka_unit_test(a_group_skips_what_has_expired_and_a_reader_is_told),
        cmocka_unit_test(expiry_also_ends_retries_prefetched_messages_and_redeliveries),
        cmocka_unit_test(a_redrive_does_not_revive_what_has_expired),
        cmocka_unit_test(expiry_counts_from_the_publish_while_there_is_no_broker),
    };
    return RUN_IN_EVERY_SETTING(anywhere) + RUN_IN(THROUGH_HUB, simulated);
}
