/* Offsets in acks, and ids. */
#include "support/bus_stream.h"
#include <busker/admin.h>
#include <busker/client.h>

#define HOUR_MS INT64_C(3600000)
#define ID(text) .id = bsk_text(text)

static void an_ack_has_the_offset_and_a_duplicate_that_of_the_first(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 2);
    bsk_producer *out = open_producer(b, STREAM, NULL), *other = open_producer(b, STREAM, NULL);
    send_with(out, 2, ID("a"));
    publish_numbers(out, 3, 1);
    send_with(out, 99, ID("a"));
    send_with(out, 4, ID("b"));
    expect_results(out, "2 3 =2 4");
    send_with(other, 99, ID("b"));
    expect_results(other, "=4");
    expect_stream(b, 0, 1, 2, 3, 4);
    bsk_consumer *in = open_reader(b, .from = BSK_FROM_OFFSET, .from_offset = 2);
    assert_text_equal(bsk_id(take(in, 2, 1)), "a");
}

static void the_one_call_gives_the_offset_too(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 3);
    for (int round = 0; round < 2; round++) {
        uint64_t offset;
        bool duplicate;
        assert_ok(bsk_bus_publish(b->bus, STREAM, bsk_text("3"),
                                  MESSAGE_WITH(ID("a"), .offset = &offset, .duplicate = &duplicate),
                                  PATIENCE_MS));
        assert_true(offset == 3 && duplicate == round);
    }
}

static void options_that_cannot_be_honoured_are_refused(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    assert_refusal(publish_number(out, 0, MESSAGE_WITH(.id = noise(b->w, 256)), 0), BSK_ETOOBIG,
                   "an id is at most 255 bytes");
    assert_refusal(publish_number(out, 0, MESSAGE_WITH(.deletes = true), 0), BSK_EINVAL,
                   "needs a key");
    assert_refusal(publish_number(out, 0, MESSAGE_WITH(.delay_ms = 1, .at_ns = 1), 0), BSK_EINVAL,
                   "not both");
    assert_refusal(publish_number(open_producer(b, "queue:q", NULL), 0, MESSAGE_WITH(ID("a")), 0),
                   BSK_EINVAL, "only for streams");
    send_with(out, 0, .id = noise(b->w, 255));
    expect_results(out, "0");
}

static void an_id_outlasts_restarts_and_trims_but_not_its_window(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    send_with(out, 0, ID("a"));
    expect_results(out, "0");
    assert_ok(bsk_trim(b->bus, STREAM, BSK_OPTIONS(bsk_repair_options, .to = BSK_FROM_END),
                       PATIENCE_MS, NULL));
    bus_restart(b);
    bsk_sim_shift_wall_clock(b->w->sim, 23 * HOUR_MS);
    send_with(out, 1, ID("a"));
    expect_results(out, "=0");
    bsk_sim_shift_wall_clock(b->w->sim, 2 * HOUR_MS);
    send_with(out, 1, ID("a"));
    send_with(out, 2, ID("a"));
    expect_results(out, "1 =1");
}

static void ids_past_their_window_are_erased(void **state) {
    enum { COUNT = 5000 };
    test_bus *b = bus_start(*state, NULL);
    assert_ok(bsk_retain_ids(b->bus, STREAM, 8000, PATIENCE_MS));
    retain(b, .acked = true);
    assert_int_equal(info_of(b, STREAM).id_window_ms, 8000);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    for (int i = 0; i < COUNT; i++) send_with(out, i, .id = {&i, sizeof i});
    expect_acks(out, 0, COUNT);
    world_pass(b->w, 7000);
    send_with(out, COUNT, ID("late"));
    expect_results(out, "5000");
    assert_true(rows_in(b, "ids") > COUNT / 64);
    world_pass(b->w, 4000);
    assert_int_equal(rows_in(b, "ids"), 3); /* a block, its filter and the list of runs */
    world_pass(b->w, 8000);
    assert_int_equal(rows_in(b, "ids"), 0);
}

static void a_stream_with_no_clients_erases_its_ids_too(void **state) {
    enum { UNDISTURBED, RESTARTED, WRITE_IN_DOUBT, ROUNDS };
    for (int round = 0; round < ROUNDS; round++, world_renew(*state)) {
        test_bus *b = bus_start(*state, NULL);
        assert_ok(bsk_retain_ids(b->bus, STREAM, 40000, PATIENCE_MS));
        bsk_producer *out = open_producer(b, STREAM, NULL);
        send_with(out, 0, ID("a"));
        expect_results(out, "0");
        close_producer(b, out);
        if (round == RESTARTED) bus_restart(b);
        world_pass(b->w, 35000);
        assert_int_equal(rows_in(b, "ids"), 3);
        if (round == WRITE_IN_DOUBT) memory_store_fail(b->store, STORE_DOUBT_LOST, 0, 1);
        world_pass(b->w, 20000);
        assert_int_equal(rows_in(b, "ids"), 0);
    }
}

/* The longer window covers both of the stored copies of the id. */
static void an_id_that_was_used_again_has_its_later_offset(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    send_with(out, 0, ID("a"));
    expect_results(out, "0");
    bsk_sim_shift_wall_clock(b->w->sim, 25 * HOUR_MS);
    send_with(out, 1, ID("a"));
    expect_results(out, "1");
    assert_ok(bsk_retain_ids(b->bus, STREAM, 100 * HOUR_MS, PATIENCE_MS));
    send_with(out, 99, ID("a"));
    expect_results(out, "=1");
}

static store_fault cut_at_an_append(void *bus, const bsk_write *write) {
    if (write_touches(write, BSK_OP_PUT, "results")) bus_cut(bus);
    return STORE_WORKS;
}

/* The batch ends in messages that leave no record, and the first would pass if it came anew. */
static void a_resend_is_answered_as_the_first_time(void **state) {
    for (int round = 0; round < 3; round++, world_renew(*state)) {
        test_bus *b = bus_start(*state, NULL), *other = bus_add_client(b);
        assert_ok(bsk_retain_latest(b->bus, STREAM, true, PATIENCE_MS));
        bsk_producer *out = open_producer(b, STREAM, NULL);
        bus_cut(b);
        world_settle(b->w);
        send_with(out, 99, .key = bsk_text("k"), .expect = &(uint64_t){0});
        send_with(out, 0, .key = bsk_text("k"), ID("a"));
        send_with(out, 99, ID("a"));
        send_with(out, 1, .delay_ms = HOUR_MS);
        memory_store_judge(b->store, cut_at_an_append, b);
        bus_heal(b);
        WAIT_UNTIL(b->w, extent_of(b).end == 1);
        memory_store_judge(b->store, NULL, NULL);
        if (round == 2) { /* a trim stores the list of producers in place of the other rows */
            assert_ok(bsk_trim(other->bus, STREAM,
                               BSK_OPTIONS(bsk_repair_options, .to = BSK_FROM_END), PATIENCE_MS,
                               NULL));
            assert_int_equal(rows_in(b, "results"), 0);
        }
        if (round > 0) bus_restart(b);
        expect_no_outcome(b, out);
        bus_heal(b);
        expect_results(out, "!- 0 =0 -");
        assert_int_equal(info_of(b, STREAM).delayed, 1);
        assert_int_equal(extent_of(b).end, 1);
    }
}

static void a_refused_write_takes_no_id(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    memory_store_fail(b->store, STORE_CAPPED, 0, 1);
    send_with(out, 99, ID("a"));
    expect_results(out, "x");
    send_with(out, 0, ID("a"));
    expect_results(out, "0");
}

static void unreadable_ids_fail_the_message_and_not_the_stream(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    send_with(out, 0, ID("a"));
    expect_results(out, "0");
    memory_store_damage_table(b->store, "ids");
    send_with(out, 99, ID("a"));
    expect_outcomes(out, BSK_FAILED, 1, 1, STORE_DAMAGE_REASON);
    bsk_sim_shift_wall_clock(b->w->sim, 7 * HOUR_MS); /* so that a sweep is due, and fails */
    publish_numbers(out, 1, 1);
    expect_results(out, "1");
}

static void a_filter_that_could_not_be_read_hides_no_id(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    send_with(out, 0, ID("a"));
    expect_results(out, "0");
    memory_store_damage_table(b->store, "ids");
    send_with(out, 99, ID("a"));
    expect_results(out, "x");
    memory_store_heal(b->store);
    send_with(out, 99, ID("a"));
    expect_results(out, "=0");
}

static void removing_a_stream_takes_all_its_rows(void **state) {
    test_bus *b = bus_start(*state, NULL);
    assert_ok(bsk_retain_latest(b->bus, STREAM, true, PATIENCE_MS));
    bsk_producer *out = open_producer(b, STREAM, NULL);
    send_with(out, 0, ID("a"), .key = bsk_text("k"));
    send_with(out, 1, .schedule = "s", .delay_ms = HOUR_MS);
    expect_results(out, "0 -");
    WAIT_UNTIL(b->w, rows_in(b, "latest") == 1);
    close_producer(b, out);
    assert_ok(bsk_remove(b->bus, STREAM, NULL, PATIENCE_MS, NULL));
    const char *tables[] = {"ids", "delayed", "latest", "results", "producers", "streams"};
    for (size_t i = 0; i < COUNT_OF(tables); i++) assert_int_equal(rows_in(b, tables[i]), 0);
}

static store_fault refuse_to_erase_ids(void *user, const bsk_write *write) {
    (void)user;
    return write_touches(write, BSK_OP_ERASE, "ids") ? STORE_FULL : STORE_WORKS;
}

static void a_removal_that_has_begun_is_finished_with_no_client(void **state) {
    test_bus *b = bus_start(*state, NULL);
    assert_ok(bsk_bus_publish(b->bus, STREAM, bsk_text("0"), MESSAGE_WITH(ID("a")), PATIENCE_MS));
    memory_store_judge(b->store, refuse_to_erase_ids, NULL);
    assert_refusal(bsk_remove(b->bus, STREAM, NULL, PATIENCE_MS, NULL), BSK_EUNKNOWN,
                   STORE_FULL_REASON);
    assert_refusal(bsk_producer_open(b->bus, STREAM, NULL, PATIENCE_MS, &(bsk_producer *){NULL}),
                   BSK_EFULL, STORE_FULL_REASON);
    bus_restart(b);
    memory_store_heal(b->store);
    WAIT_UNTIL(b->w, !rows_in(b, "streams"));
    assert_int_equal(rows_in(b, "ids") + extent_of(b).end, 0);
    store_numbers(b, 5, 1);
    expect_stream(b, 5);
}

static void a_refused_removal_goes_on_once_the_store_has_room(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    send_with(out, 0, ID("a"));
    expect_results(out, "0");
    close_producer(b, out);
    memory_store_judge(b->store, refuse_to_erase_ids, NULL);
    assert_err(bsk_remove(b->bus, STREAM, NULL, PATIENCE_MS, NULL), BSK_EUNKNOWN);
    world_pass(b->w, 1000);
    memory_store_heal(b->store);
    WAIT_UNTIL(b->w, !rows_in(b, "streams"));
    assert_int_equal(rows_in(b, "ids") + extent_of(b).end, 0);
}

int main(void) {
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(an_ack_has_the_offset_and_a_duplicate_that_of_the_first),
        cmocka_unit_test(the_one_call_gives_the_offset_too),
        cmocka_unit_test(options_that_cannot_be_honoured_are_refused),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(an_id_outlasts_restarts_and_trims_but_not_its_window),
        cmocka_unit_test(ids_past_their_window_are_erased),
        cmocka_unit_test(a_stream_with_no_clients_erases_its_ids_too),
        cmocka_unit_test(an_id_that_was_used_again_has_its_later_offset),
        cmocka_unit_test(a_resend_is_answered_as_the_first_time),
        cmocka_unit_test(a_refused_write_takes_no_id),
        cmocka_unit_test(unreadable_ids_fail_the_message_and_not_the_stream),
        cmocka_unit_test(a_filter_that_could_not_be_read_hides_no_id),
        cmocka_unit_test(removing_a_stream_takes_all_its_rows),
        cmocka_unit_test(a_removal_that_has_begun_is_finished_with_no_client),
        cmocka_unit_test(a_refused_removal_goes_on_once_the_store_has_room),
    };
    return RUN_IN_EVERY_SETTING(anywhere) + RUN_IN(THROUGH_HUB, simulated);
}
