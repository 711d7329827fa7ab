/* What a group stores of its unsettled messages and its policy, on the fake clock. */
#include "support/bus_stream.h"

#include <busker/admin.h>

enum { MINUTE_MS = 60000, HOUR_MS = 60 * MINUTE_MS, GRACE_MS = 2000 };

#define REPAIR(function, b, ...)                                                       \
    assert_ok(function((b)->bus, STREAM, BSK_OPTIONS(bsk_repair_options, __VA_ARGS__), \
                       PATIENCE_MS, NULL))

static bool count_row(void *user, bsk_bytes key, bsk_bytes value) {
    (void)key, (void)value;
    ++*(size_t *)user;
    return true;
}

static size_t pending_rows(test_bus *b) {
    size_t count = 0;
    assert_ok(b->store->scan(b->store, bsk_text("pending"), bsk_text(""), count_row, &count));
    return count;
}

/* Message n has the key keys[n % strlen(keys)]. */
static void store_with_keys(test_bus *b, int first, int count, const char *keys) {
    bsk_producer *out = open_producer(b, STREAM, PRODUCER_WITH(.counts_only = true));
    for (int n = first; n < first + count; n++)
        assert_ok(publish_number(out, n, MESSAGE_WITH(.key = {keys + (size_t)n % strlen(keys), 1}),
                                 PATIENCE_MS));
    assert_ok(bsk_producer_flush(out, PATIENCE_MS));
    close_producer(b, out);
}

static bsk_consumer *restart_and_join(test_bus *b, bsk_consumer *in) {
    leave_group(b, in);
    bus_restart(b);
    return join_group(b);
}

static void a_delay_and_its_attempts_outlast_a_restart(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 2);
    bsk_consumer *in = join_group(b);
    assert_ok(bsk_nack_after(take(in, 0, 1), "not yet", HOUR_MS));
    ack_numbers(in, 1, 1);
    in = restart_and_join(b, in);
    world_pass(b->w, HOUR_MS - 1000);
    expect_no_message(b, in);
    assert_ok(bsk_ack(take(in, 0, 2), NULL));
    leave_group(b, in);
    WAIT_UNTIL(b->w, pending_rows(b) == 0);
}

static void by_default_a_group_tries_for_about_half_a_day(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 1);
    bsk_consumer *in = join_group(b);
    int64_t began_ms = bsk_now_ms(b->rt), last_ms = 0;
    uint32_t attempts = 0;
    for (bsk_delivery *got; !bsk_next(in, 2 * HOUR_MS, &got); last_ms = bsk_now_ms(b->rt)) {
        assert_int_equal(bsk_attempt(got), ++attempts);
        assert_ok(bsk_nack(got, "down"));
    }
    assert_int_equal(attempts, 25);
    assert_in_range(last_ms - began_ms, 10 * HOUR_MS, 14 * HOUR_MS);
    assert_int_equal(info_of(b, DEAD_LETTERS).end, 1);
}

static void an_outage_of_an_hour_makes_no_dead_letter(void **state) {
    enum { COUNT = 600 };
    for (int ordered = 0; ordered <= 1; ordered++) {
        world_renew(*state);
        test_bus *b = bus_start(*state, NULL);
        store_with_keys(b, 0, COUNT, "abcdefg");
        bsk_consumer *in = join_group(b, .ordered = ordered);
        int64_t mended_ms = bsk_now_ms(b->rt) + HOUR_MS;
        int next[7] = {0, 1, 2, 3, 4, 5, 6};
        for (int done = 0; done < COUNT;) {
            bsk_delivery *got;
            assert_ok(bsk_next(in, 2 * HOUR_MS, &got));
            int number = number_of(got);
            if (ordered) assert_int_equal(number, next[number % 7]);
            bool works = bsk_now_ms(b->rt) >= mended_ms;
            assert_ok(works ? bsk_ack(got, NULL) : bsk_nack(got, "down"));
            done += works;
            next[number % 7] += works ? 7 : 0;
        }
        leave_group(b, in);
        assert_int_equal(info_of(b, DEAD_LETTERS).end, 0);
        WAIT_UNTIL(b->w, pending_rows(b) == 0);
    }
}

static void what_waits_behind_one_key_stops_no_other(void **state) {
    enum { COUNT = 1000 };
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .max_unsettled_bytes = 8000));
    store_with_keys(b, 0, COUNT, "a");
    store_with_keys(b, COUNT, 1, "b");
    bsk_consumer *in = join_group(b, .ordered = true);
    bsk_delivery *first = take(in, 0, 1);
    ack_numbers(in, COUNT, 1);
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    uint64_t read_before = memory_store_counts(b->store).records_read;
    bus_restart(b);
    store_with_keys(b, COUNT + 1, 2, "ba");
    ack_numbers(in, COUNT + 2, 1);
    assert_in_range(memory_store_counts(b->store).records_read - read_before, 0, 10);
    expect_no_message(b, in);
    assert_ok(bsk_ack(first, NULL));
    ack_numbers(in, 1, COUNT / 2 - 1);
    in = restart_and_join(b, in);
    ack_numbers(in, COUNT / 2, COUNT / 2);
    ack_numbers(in, COUNT + 1, 1);
    leave_group(b, in);
    WAIT_UNTIL(b->w, pending_rows(b) == 0);
}

static store_fault weigh_write(void *user, const bsk_write *write) {
    for (size_t i = 0; i < write->op_count; i++)
        *(size_t *)user += write->ops[i].key.size + write->ops[i].value.size;
    return STORE_WORKS;
}

static void an_ack_among_many_gaps_writes_little(void **state) {
    enum { GAPS = 2000 };
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 2 * GAPS);
    bsk_consumer *in = join_group(b);
    static bsk_delivery *held[GAPS];
    for (int i = 0; i < GAPS; i++) {
        held[i] = take(in, 2 * i, 1);
        ack_numbers(in, 2 * i + 1, 1);
    }
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    size_t bytes = 0;
    memory_store_judge(b->store, weigh_write, &bytes);
    assert_ok(bsk_ack(held[GAPS / 2], NULL));
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    memory_store_heal(b->store);
    assert_in_range(bytes, 1, 200);

    bus_cut(b);
    test_bus *other = bus_add_client(b);
    bus_restart(b);
    in = join_group(other);
    for (int i = 0; i < GAPS; i++)
        if (i != GAPS / 2) ack_numbers(in, 2 * i, 1);
    leave_group(other, in);
    WAIT_UNTIL(b->w, pending_rows(b) == 0);
}

static void a_consumer_that_gives_no_policy_leaves_it_alone(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_with_keys(b, 0, 2, "a");
    bsk_backoff twice = {.attempts = 2, .first_ms = MINUTE_MS};
    bsk_consumer *in = restart_and_join(b, join_group(b, .ordered = true, .retry = &twice));
    assert_ok(bsk_nack(take(in, 0, 1), "no"));
    world_pass(b->w, MINUTE_MS - 1000);
    expect_no_message(b, in);
    assert_ok(bsk_nack(take(in, 0, 2), "no"));
    ack_numbers(in, 1, 1);
    assert_int_equal(info_of(b, DEAD_LETTERS).end, 1);
}

/* The bus ends with its consumer, and nothing more is stored. */
static void crash(test_bus *b, bsk_consumer *in) {
    memory_store_fail(b->store, STORE_DOUBT_LOST, 0, BSK_UNBOUNDED);
    bus_cut(b);
    world_settle(b->w);
    close_consumer(b, in);
    bus_restart(b);
    world_pass(b->w, MINUTE_MS); /* the closed consumer gives up on its acks */
    memory_store_heal(b->store);
    bus_heal(b);
}

/* Message 3 crashes the process. Returns how often it did. */
static int work_through_crashes(test_bus *b, const bsk_consumer_options *options, int *acked) {
    int crashes = 0;
    bsk_consumer *in = open_consumer(b, STREAM, options);
    for (bsk_delivery *got; !bsk_next(in, MINUTE_MS, &got);) {
        if (number_of(got) != 3) {
            *acked |= 1 << number_of(got);
            assert_ok(bsk_ack(got, NULL));
            continue;
        }
        assert_in_range(++crashes, 1, 20);
        crash(b, in);
        in = open_consumer(b, STREAM, options);
    }
    return crashes;
}

static void a_message_that_crashes_the_bus_itself_runs_out_of_attempts(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 8);
    int acked = 0;
    bsk_backoff thrice = {.attempts = 3};
    int crashes = work_through_crashes(b, CONSUMER_WITH(.group = "g", .retry = &thrice), &acked);
    assert_int_equal(crashes, 1 + 3);
    assert_int_equal(acked, 0xf7);
    assert_int_equal(info_of(b, DEAD_LETTERS).end, 1);
}

static void after_ten_deaths_an_ordered_group_blocks_that_key(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_with_keys(b, 0, 8, "ab");
    int acked = 0;
    int crashes = work_through_crashes(b, CONSUMER_WITH(.group = "g", .ordered = true), &acked);
    assert_int_equal(crashes, 1 + 10);
    assert_int_equal(acked, 0x57);
    assert_int_equal(info_of(b, DEAD_LETTERS).end, 0);
}

static void closing_with_a_message_in_hand_counts_as_a_death(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_with_keys(b, 0, 2, "a");
    for (uint32_t attempt = 1; attempt <= 10; attempt++) {
        bsk_consumer *in = join_group(b, .ordered = true);
        take(in, 0, attempt);
        close_consumer(b, in);
    }
    bsk_consumer *in = join_group(b);
    world_pass(b->w, HOUR_MS);
    expect_no_message(b, in);
    REPAIR(bsk_retry_now, b, .group = "g");
    assert_ok(bsk_ack(take(in, 0, 11), NULL));
    ack_numbers(in, 1, 1);
}

static void after_a_clean_stop_a_group_neither_waits_nor_suspects(void **state) {
    test_bus *b = bus_start(*state, NULL), *far = bus_add_client(b);
    store_numbers(b, 0, 3);
    bsk_delivery *last = take(join_group(far, .limit = 1), 0, 1);
    assert_err(bsk_bus_drain(b->server->bus, 1), BSK_ETIMEOUT);
    assert_ok(bsk_ack(last, NULL));
    world_settle(b->w);
    bus_cut(far);
    bus_restart(b);
    bsk_consumer *in = join_group(b);
    int64_t began_ms = bsk_now_ms(b->rt);
    take(in, 1, 1);
    take(in, 2, 1);
    assert_in_range(bsk_now_ms(b->rt) - began_ms, 0, GRACE_MS / 2);
}

static void order_by_key_cannot_begin_past_a_retry(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_with_keys(b, 0, 2, "a");
    bsk_consumer *in = join_group(b, .limit = 1);
    assert_ok(bsk_nack_after(take(in, 0, 1), "no", MINUTE_MS));
    leave_group(b, in);
    assert_refusal(bsk_consumer_open(b->bus, STREAM, CONSUMER_WITH(.group = "g", .ordered = true),
                                     PATIENCE_MS, &in),
                   BSK_EINVAL, "wait for a retry");
}

static void retention_by_acks_stops_at_a_message_that_waits(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_singly(b, 0, 4);
    retain(b, .acked = true);
    bsk_consumer *in = join_group(b);
    ack_numbers(in, 0, 1);
    assert_ok(bsk_nack_after(take(in, 1, 1), "no", MINUTE_MS));
    assert_ok(bsk_nack_after(take(in, 2, 1), "no", 2 * MINUTE_MS));
    ack_numbers(in, 3, 1);
    for (int number = 1; number <= 2; number++) {
        world_pass(b->w, MINUTE_MS - 1000);
        assert_int_equal(extent_of(b).start, number);
        assert_ok(bsk_ack(take(in, number, 2), NULL));
    }
    WAIT_UNTIL(b->w, extent_of(b).start == 4);
}

static void retention_by_age_first_makes_a_dead_letter_of_a_retry(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_with_keys(b, 0, 3, "a");
    retain(b, .age_ms = MINUTE_MS);
    bsk_consumer *in = join_group(b, .ordered = true);
    assert_ok(bsk_nack_after(take(in, 0, 1), "no room", HOUR_MS));
    leave_group(b, in);
    world_pass(b->w, 2 * MINUTE_MS);
    assert_int_equal(extent_of(b).start, 3);
    bsk_consumer *letters = open_consumer(b, DEAD_LETTERS, NULL);
    assert_text_equal(header_of(take(letters, 0, 1), "busker-reason"),
                      "retention was about to remove it; its last error: no room");
    ack_numbers(letters, 1, 2);
    assert_int_equal(pending_rows(b), 0);
}

static void a_damaged_record_holds_up_no_other_retry(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_singly(b, 0, 2);
    bsk_consumer *in = join_group(b);
    for (int i = 0; i < 2; i++) assert_ok(bsk_nack_after(take(in, i, 1), "no", 1000));
    memory_store_damage_record(b->store, STREAM, 0);
    assert_ok(bsk_ack(take(in, 1, 2), NULL));
    memory_store_heal(b->store);
    world_pass(b->w, MINUTE_MS);
    take(in, 0, 2);
}

static void a_late_ack_settles_a_message_that_waits_for_a_retry(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 1);
    bsk_consumer *first = join_group(b, .deadline_ms = 1000);
    bsk_delivery *late = take(first, 0, 1);
    bsk_consumer *second = join_group(b);
    assert_ok(bsk_nack_after(take(second, 0, 2), "no", MINUTE_MS));
    leave_group(b, second);
    assert_ok(bsk_ack(late, NULL));
    assert_ok(bsk_consumer_flush(first, PATIENCE_MS));
    assert_int_equal(pending_rows(b), 1); /* the list of consumers */
}

static void a_key_stays_blocked_until_the_newer_holder_is_done(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_with_keys(b, 0, 2, "a");
    bsk_consumer *first = join_group(b, .ordered = true, .deadline_ms = 1000);
    bsk_delivery *late = take(first, 0, 1);
    bsk_consumer *second = join_group(b, .limit = 1);
    bsk_delivery *copy = take(second, 0, 2);
    assert_ok(bsk_ack(late, NULL));
    world_pass(b->w, MINUTE_MS);
    expect_no_message(b, first);
    assert_ok(bsk_nack(copy, "it has been acked already"));
    ack_numbers(first, 1, 1);
}

static void after_a_seek_an_old_ack_settles_nothing_and_says_so(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 3);
    bsk_consumer *in = join_group(b);
    assert_ok(bsk_nack_after(take(in, 0, 1), "no", HOUR_MS));
    bsk_delivery *held = take(in, 1, 1), *unsent = take(in, 2, 1);
    test_bus *admin = bus_add_client(b);
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    bus_cut(b);
    assert_ok(bsk_ack(unsent, NULL));
    REPAIR(bsk_seek_group, admin, .group = "g");
    bus_heal(b);
    assert_err(bsk_consumer_flush(in, PATIENCE_MS), BSK_EUNKNOWN);
    assert_refusal(bsk_ack(held, NULL), BSK_EUNREACHABLE, "moved");
    ack_numbers(in, 0, 3);
    leave_group(b, in);
    WAIT_UNTIL(b->w, pending_rows(b) == 0);
}

static void a_removal_leaves_no_rows(void **state) {
    enum { COUNT = 2500 };
    for (int whole_stream = 0; whole_stream <= 1; whole_stream++) {
        world_renew(*state);
        test_bus *b = bus_start(*state, NULL);
        store_numbers(b, 0, COUNT);
        bsk_consumer *in = join_group(b);
        for (int i = 0; i < COUNT; i++) assert_ok(bsk_nack_after(take(in, i, 1), "no", HOUR_MS));
        leave_group(b, in);
        assert_in_range(pending_rows(b), 2 * COUNT, 2 * COUNT + 1);
        bsk_repair_result result = {.size = sizeof result};
        assert_ok(bsk_remove(b->bus, STREAM,
                             BSK_OPTIONS(bsk_repair_options, .group = whole_stream ? NULL : "g"),
                             PATIENCE_MS, &result));
        assert_int_equal(result.lost, COUNT);
        WAIT_UNTIL(b->w, pending_rows(b) == 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_delay_and_its_attempts_outlast_a_restart),
        cmocka_unit_test(by_default_a_group_tries_for_about_half_a_day),
        cmocka_unit_test(an_outage_of_an_hour_makes_no_dead_letter),
        cmocka_unit_test(what_waits_behind_one_key_stops_no_other),
        cmocka_unit_test(an_ack_among_many_gaps_writes_little),
        cmocka_unit_test(a_consumer_that_gives_no_policy_leaves_it_alone),
        cmocka_unit_test(a_message_that_crashes_the_bus_itself_runs_out_of_attempts),
        cmocka_unit_test(after_ten_deaths_an_ordered_group_blocks_that_key),
        cmocka_unit_test(closing_with_a_message_in_hand_counts_as_a_death),
        cmocka_unit_test(after_a_clean_stop_a_group_neither_waits_nor_suspects),
        cmocka_unit_test(order_by_key_cannot_begin_past_a_retry),
        cmocka_unit_test(retention_by_acks_stops_at_a_message_that_waits),
        cmocka_unit_test(retention_by_age_first_makes_a_dead_letter_of_a_retry),
        cmocka_unit_test(a_damaged_record_holds_up_no_other_retry),
        cmocka_unit_test(a_late_ack_settles_a_message_that_waits_for_a_retry),
        cmocka_unit_test(a_key_stays_blocked_until_the_newer_holder_is_done),
        cmocka_unit_test(after_a_seek_an_old_ack_settles_nothing_and_says_so),
        cmocka_unit_test(a_removal_leaves_no_rows),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
