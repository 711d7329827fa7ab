/* A group's retries and dead letters against the clock and a failing store. */
#include "support/bus_stream.h"

enum { MINUTE_MS = 60000 };

/* The message comes after that long, and no sooner. */
static bsk_delivery *take_after(test_bus *b, bsk_consumer *in, int64_t ms, int number,
                                uint32_t attempt) {
    world_pass(b->w, ms - 2);
    expect_no_message(b, in);
    world_pass(b->w, 10);
    int64_t before_ms = bsk_now_ms(b->rt);
    bsk_delivery *got = take(in, number, attempt);
    assert_int_equal(bsk_now_ms(b->rt), before_ms);
    return got;
}

static void retries_back_off_unless_the_consumer_names_the_delay(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 2);
    bsk_backoff retry = {.attempts = 6, .first_ms = 100, .max_ms = 300};
    bsk_consumer *in = join_group(b, .retry = &retry, .hold = 1, .deadline_ms = 5000);
    assert_ok(bsk_nack(take(in, 0, 1), "no"));
    ack_numbers(in, 1, 1);
    assert_ok(bsk_nack(take_after(b, in, 100, 0, 2), "no"));
    assert_ok(bsk_nack(take_after(b, in, 200, 0, 3), "no"));
    assert_ok(bsk_nack_after(take_after(b, in, 300, 0, 4), "no", MINUTE_MS));
    assert_ok(bsk_nack_after(take_after(b, in, MINUTE_MS, 0, 5), "no", 0));
    world_settle(b->w);
    bsk_delivery *last;
    assert_ok(bsk_next(in, 1, &last));
    assert_ok(bsk_nack_after(last, "the last", 100));
    take(open_consumer(b, DEAD_LETTERS, NULL), 0, 1);
    world_pass(b->w, MINUTE_MS);
    expect_no_message(b, in);
}

static void attempts_are_remembered_while_nobody_consumes(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 1);
    bsk_consumer *in = join_group(b);
    assert_ok(bsk_nack(take(in, 0, 1), "no"));
    leave_group(b, in);
    world_pass(b->w, MINUTE_MS);
    in = join_group(b);
    store_numbers(b, 1, 1);
    world_settle(b->w);
    close_consumer(b, in);
    world_pass(b->w, MINUTE_MS);
    in = join_group(b);
    take(in, 0, 2);
    take(in, 1, 1);
}

/* With one attempt, nothing but its having been alone can show which was to blame. */
static void a_message_that_kills_its_consumers_dies_alone(void **state) {
    for (uint32_t attempts = 1; attempts <= 3; attempts += 2) {
        world_renew(*state);
        test_bus *b = bus_start(*state, NULL);
        store_numbers(b, 0, 5);
        bsk_consumer *in = join_group(b, .retry = &(bsk_backoff){.attempts = attempts});
        uint32_t deaths = 0, done = 0;
        for (bsk_delivery *got; !bsk_next(in, 5000, &got);) {
            int number = number_of(got);
            done |= (uint32_t)(number != 2) << number;
            if (number != 2) bsk_ack(got, NULL);
            world_settle(b->w);
            if (number != 2) continue;
            deaths++;
            bus_cut(b);
            world_settle(b->w);
            bus_heal(b);
        }
        assert_int_equal(done, 0x1b);
        assert_int_equal(deaths, attempts == 1 ? 2 : attempts);
        assert_int_equal(info_of(b, DEAD_LETTERS).end, 1);
        bsk_delivery *letter = take(open_consumer(b, DEAD_LETTERS, NULL), 2, 1);
        assert_text_equal(header_of(letter, "busker-reason"), "its consumer died");
    }
}

static void an_overrun_goes_to_another_consumer_and_then_to_the_dead_letters(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 1);
    bsk_backoff retry = {.attempts = 2};
    bsk_delivery *held = take(join_group(b, .retry = &retry, .deadline_ms = 500), 0, 1);
    bsk_consumer *second = join_group(b, .retry = &retry, .deadline_ms = 500);
    assert_ok(bsk_extend(held, 2000));
    take_after(b, second, 2000, 0, 2);
    bsk_delivery *letter = take(open_consumer(b, DEAD_LETTERS, NULL), 0, 1);
    assert_text_equal(header_of(letter, "busker-reason"), "its consumer overran the deadline");
}

/* Later acks wait in the consumer until the first has been stored. */
static void acks_that_wait_for_the_store_are_not_overdue(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 3);
    bsk_consumer *in = join_group(b);
    memory_store_fail(b->store, STORE_FULL, 0, BSK_UNBOUNDED);
    ack_numbers(in, 0, 2);
    take(in, 2, 1);
    world_pass(b->w, MINUTE_MS);
    memory_store_heal(b->store);
    world_pass(b->w, MINUTE_MS * 3 / 4);
    take(in, 2, 2);
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    expect_no_message(b, in);
}

static void a_group_pauses_at_its_bound_on_what_it_sets_aside(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .max_unsettled_bytes = 1000));
    bsk_producer *out = open_producer(b, STREAM, NULL);
    for (int i = 0; i < 21; i++)
        assert_ok(publish_number(out, i, MESSAGE_WITH(.key = bsk_text(i < 20 ? "a" : "b")), 0));
    bsk_consumer *failing = join_group(b, .hold = 1);
    bsk_consumer *ordered = open_reader(b, .group = "o", .ordered = true);
    int failed = 0;
    for (bsk_delivery *got; !bsk_next(failing, 10, &got); failed++) bsk_nack(got, "no");
    assert_in_range(failed, 2, 5);
    bsk_delivery *first = take(ordered, 0, 1);
    expect_no_message(b, ordered);
    assert_ok(bsk_ack(first, NULL));
    int acked[2] = {0};
    for (bsk_delivery *got; !bsk_next(failing, 2000, &got); acked[0]++) bsk_ack(got, NULL);
    for (bsk_delivery *got; !bsk_next(ordered, 10, &got); acked[1]++) bsk_ack(got, NULL);
    assert_true(acked[0] == 21 && acked[1] == 20);
}

static void a_crash_while_dead_lettering_leaves_it_there_or_pending(void **state) {
    for (uint32_t step = 0, struck = 1; struck; step++) {
        world_renew(*state);
        test_bus *b = bus_start(*state, NULL);
        store_numbers(b, 0, 1);
        bsk_consumer *in = join_group(b);
        memory_store_fail(b->store, STORE_DOUBT_LOST, step, BSK_UNBOUNDED);
        assert_ok(bsk_give_up(take(in, 0, 1), "no"));
        world_pass(b->w, 100);
        close_consumer(b, in);
        struck = memory_store_counts(b->store).faults > 0;
        bus_restart(b);
        memory_store_heal(b->store);
        in = join_group(b);
        if (struck) take(in, 0, 1);
        expect_no_message(b, in);
        assert_true(struck || (step > 2 && info_of(b, DEAD_LETTERS).end == 1));
    }
}

static void a_dead_letter_waits_for_room(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 1);
    retain(b, .acked = true);
    bsk_consumer *in = join_group(b);
    memory_store_fail(b->store, STORE_FULL, 0, BSK_UNBOUNDED);
    assert_ok(bsk_give_up(take(in, 0, 1), "no"));
    close_consumer(b, in);
    world_pass(b->w, 5000);
    assert_int_equal(extent_of(b).start, 0);
    memory_store_heal(b->store);
    WAIT_UNTIL(b->w, extent_of(b).start == 1);
    assert_int_equal(info_of(b, DEAD_LETTERS).end, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(retries_back_off_unless_the_consumer_names_the_delay),
        cmocka_unit_test(attempts_are_remembered_while_nobody_consumes),
        cmocka_unit_test(a_message_that_kills_its_consumers_dies_alone),
        cmocka_unit_test(an_overrun_goes_to_another_consumer_and_then_to_the_dead_letters),
        cmocka_unit_test(acks_that_wait_for_the_store_are_not_overdue),
        cmocka_unit_test(a_group_pauses_at_its_bound_on_what_it_sets_aside),
        cmocka_unit_test(a_crash_while_dead_lettering_leaves_it_there_or_pending),
        cmocka_unit_test(a_dead_letter_waits_for_room),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
