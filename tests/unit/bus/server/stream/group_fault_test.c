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

/* With `is_stored` false, the later postponement is resent too, in either order. */
static void postpone_twice(world *w, bool is_stored) {
    test_bus *b = bus_start(w, NULL), *first = bus_add_client(b), *second = bus_add_client(b);
    store_numbers(b, 0, 1);
    bsk_consumer *earlier = join_group(first);
    bsk_delivery *job = take(earlier, 0, 1);
    bsk_consumer_drain(earlier);
    bsk_consumer *later = join_group(second);
    assert_ok(bsk_postpone(job, 0));
    job = take(later, 0, 1);
    bus_cut(first);
    if (!is_stored) bus_cut(second);
    assert_ok(bsk_postpone(job, MINUTE_MS));
    if (is_stored) assert_ok(bsk_consumer_flush(later, PATIENCE_MS));
    else bus_restart(b);
    bus_heal(first);
    bus_heal(second);
    world_pass(w, MINUTE_MS - 1000);
    expect_no_message(b, later);
    world_pass(w, 5000);
    ack_numbers(later, 0, 1);
}

static void a_resent_postponement_does_not_shorten_a_later_one(void **state) {
    for (int round = 0; round < 40; round++, world_renew(*state)) postpone_twice(*state, round % 2);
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
    uint32_t attempts[2] = {0};
    for (bsk_delivery *got; !bsk_next(in, 1000, &got);)
        attempts[number_of(got)] += bsk_attempt(got);
    assert_true(attempts[0] == 2 && attempts[1] == 1);
}

/* Nothing but its having been alone can show which was to blame. */
static void a_message_that_kills_its_consumers_dies_alone(void **state) {
    for (uint32_t attempts = 1; attempts <= 3; attempts += 2) {
        world_renew(*state);
        test_bus *b = bus_start(*state, NULL);
        store_numbers(b, 0, 5);
        test_bus *far = bus_add_client(b);
        bsk_consumer *in = join_group(far, .retry = &(bsk_backoff){.attempts = attempts});
        uint32_t deaths = 0, done = 0;
        for (bsk_delivery *got; !bsk_next(in, 5000, &got);) {
            int number = number_of(got);
            done |= (uint32_t)(number != 2) << number;
            if (number != 2) bsk_ack(got, NULL);
            world_settle(b->w);
            if (number != 2) continue;
            deaths++;
            bus_cut(far);
            far = bus_add_client(b);
            in = join_group(far);
        }
        assert_int_equal(done, 0x1b);
        assert_int_equal(deaths, 1 + attempts); /* at the first, it was not alone */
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
    bsk_consumer *in = join_group(b, .deadline_ms = MINUTE_MS * 3 / 4);
    memory_store_fail(b->store, STORE_FULL, 0, BSK_UNBOUNDED);
    ack_numbers(in, 0, 2);
    take(in, 2, 1);
    world_pass(b->w, MINUTE_MS);
    assert_int_equal(expect_error(in, BSK_OVERDUE)->count, 1);
    memory_store_heal(b->store);
    take(in, 2, 2);
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    expect_no_message(b, in);
}

static void a_group_pauses_only_while_the_store_cannot_take_what_it_sets_aside(void **state) {
    enum { COUNT = 100 };
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .max_unsettled_bytes = 2000));
    store_numbers(b, 0, COUNT);
    bsk_consumer *in = join_group(b, .hold = 1);
    memory_store_fail(b->store, STORE_FULL, 0, BSK_UNBOUNDED);
    int failed = 0;
    for (bsk_delivery *got; !bsk_next(in, 500, &got); failed++)
        bsk_nack_after(got, "no", MINUTE_MS);
    assert_in_range(failed, 2, 10);
    memory_store_heal(b->store);
    for (bsk_delivery *got; !bsk_next(in, 500, &got); failed++)
        bsk_nack_after(got, "no", MINUTE_MS);
    assert_int_equal(failed, COUNT);
}

static void a_crash_while_dead_lettering_leaves_it_there_or_pending(void **state) {
    for (uint32_t step = 0, struck = 1; struck; step++) {
        world_renew(*state);
        test_bus *b = bus_start(*state, NULL);
        store_numbers(b, 0, 1);
        bsk_consumer *in = join_group(b);
        bsk_delivery *got = take(in, 0, 1);
        memory_store_fail(b->store, STORE_DOUBT_LOST, step, BSK_UNBOUNDED);
        assert_ok(bsk_give_up(got, "no"));
        world_pass(b->w, 100);
        struck = memory_store_counts(b->store).faults > 0;
        bus_cut(b); /* so that it cannot give its verdict again */
        test_bus *other = bus_add_client(b);
        bus_restart(b);
        memory_store_heal(b->store);
        in = join_group(other);
        if (struck) take(in, 0, 1);
        world_pass(b->w, 5000);
        expect_no_message(b, in);
        assert_true(struck || (step > 2 && info_of(other, DEAD_LETTERS).end == 1));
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
        cmocka_unit_test(a_resent_postponement_does_not_shorten_a_later_one),
        cmocka_unit_test(attempts_are_remembered_while_nobody_consumes),
        cmocka_unit_test(a_message_that_kills_its_consumers_dies_alone),
        cmocka_unit_test(an_overrun_goes_to_another_consumer_and_then_to_the_dead_letters),
        cmocka_unit_test(acks_that_wait_for_the_store_are_not_overdue),
        cmocka_unit_test(a_group_pauses_only_while_the_store_cannot_take_what_it_sets_aside),
        cmocka_unit_test(a_crash_while_dead_lettering_leaves_it_there_or_pending),
        cmocka_unit_test(a_dead_letter_waits_for_room),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
