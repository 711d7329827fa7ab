/* Streams and groups as an application sees them, in every setting. */
#include "support/bus_stream.h"

#include <busker/forwarder.h>

#define AT(text) MESSAGE_WITH(.position = bsk_text(text))
#define KEYED(text) MESSAGE_WITH(.key = bsk_text(text))

static const bsk_backoff twice_at_once = {.attempts = 2, .first_ms = BSK_NONE};

static void a_message_outlives_the_bus_with_all_its_parts(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 1);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    bsk_bytes large = noise(b->w, 5 << 20);
    bsk_header header = {bsk_text("h"), bsk_text("v")};
    assert_ok(bsk_publish(
        out, large,
        MESSAGE_WITH(.key = {"\0", 1}, .type = "t", .headers = &header, .header_count = 1),
        PATIENCE_MS));
    assert_ok(bsk_publish(out, (bsk_bytes){0}, NULL, PATIENCE_MS));
    expect_acks(out, 0, 2);
    close_producer(b, out);
    bsk_stream_info before = info_of(b, STREAM);
    bus_restart(b);

    bsk_consumer *in = open_reader(b, .from = BSK_FROM_OFFSET, .from_offset = 1);
    bsk_delivery *got;
    assert_ok(bsk_next(in, PATIENCE_MS, &got));
    assert_bytes_equal(bsk_payload(got), large);
    assert_bytes_equal(bsk_key(got), ((bsk_bytes){"\0", 1}));
    assert_text_equal(bsk_type_name(got), "t");
    assert_text_equal(header_of(got, "h"), "v");
    assert_string_equal(bsk_address(got), STREAM);
    assert_int_equal(bsk_offset(got), 1);
    assert_ok(bsk_ack(got, NULL));
    assert_ok(bsk_next(in, PATIENCE_MS, &got));
    assert_true(bsk_payload(got).size == 0 && bsk_offset(got) == 2);
    bsk_stream_info after = info_of(b, STREAM);
    assert_true(after.identity == before.identity && after.start == 0 && after.end == 3);
    assert_in_range(after.bytes, large.size, large.size + 200);
    assert_int_not_equal(info_of(b, "stream:s2").identity, after.identity);
    assert_int_equal(info_of(b, "stream:s2").end, 0);
}

static void readers_begin_where_they_ask_and_follow_the_tail(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 10);
    world_pass(b->w, 2);
    store_numbers(b, 10, 10);
    bsk_delivery *tenth = take(open_reader(b, .from = BSK_FROM_OFFSET, .from_offset = 10), 10, 1);
    struct {
        bsk_consumer *in;
        int first;
    } readers[] = {
        {open_reader(b), 0},
        {open_reader(b, .from = BSK_FROM_END), 20},
        {open_reader(b, .from = BSK_FROM_OFFSET, .from_offset = 7, .window_bytes = 1), 7},
        {open_reader(b, .from = BSK_FROM_OFFSET, .from_offset = 20), 20},
        {open_reader(b, .from = BSK_FROM_TIME, .from_time_ns = bsk_time_ns(tenth)), 10},
        {open_reader(b, .from = BSK_FROM_TIME, .from_time_ns = -1), 0},
        {open_reader(b, .from = BSK_FROM_TIME, .from_time_ns = INT64_MAX), 20},
        {join_group(b, .from = BSK_FROM_END), 20},
        {open_reader(b, .group = "t", .from = BSK_FROM_TIME, .from_time_ns = bsk_time_ns(tenth)),
         10},
        {open_reader(b, .group = "o", .from = BSK_FROM_OFFSET, .from_offset = 3), 3},
    };
    bsk_consumer *limited = open_reader(b, .limit = 3);
    store_numbers(b, 20, 5);
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        ack_numbers(readers[i].in, readers[i].first, 25 - readers[i].first);
        expect_no_message(b, readers[i].in);
    }
    ack_numbers(limited, 0, 3);
    expect_no_message(b, limited);
}

static void a_stalled_reader_holds_nobody_up_and_catches_up_from_the_store(void **state) {
    enum { MANY = 3000 };
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_reader(b, .window_bytes = 50000);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    bsk_publish_options *heavy = MESSAGE_WITH(.key = noise(b->w, 1500));
    for (int i = 0; i < MANY; i++) assert_ok(publish_number(out, i, heavy, PATIENCE_MS));
    expect_acks(out, 0, MANY);
    ack_numbers(in, 0, MANY);
    info_of(b, STREAM); /* queues behind any read that is still under way */
    uint64_t read = memory_store_counts(b->store).records_read;
    assert_true(read > 0);
    publish_numbers(out, MANY, 5);
    ack_numbers(in, MANY, 5);
    assert_int_equal(memory_store_counts(b->store).records_read, read);
}

static void senseless_requests_are_refused_with_the_cause(void **state) {
    test_bus *b = bus_start(*state, NULL);
    char long_name[250] = {0};
    memset(long_name, 'x', sizeof long_name - 1);
    join_group(b);
    const struct {
        bsk_consumer_options *options;
        const char *cause;
    } cases[] = {
        {CONSUMER_WITH(.from = BSK_FROM_OFFSET, .from_offset = 1), "past the end"},
        {CONSUMER_WITH(.from = BSK_FROM_LATEST + 1), "no such place"},
        {CONSUMER_WITH(.group = "a.b"), "a dot"},
        {CONSUMER_WITH(.group = ""), "group's name"},
        {CONSUMER_WITH(.group = long_name), "dead-letter"},
        {CONSUMER_WITH(.ordered = true), "need a group"},
        {CONSUMER_WITH(.group = "g", .ordered = true), "do not use order"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        bsk_consumer *in;
        assert_err(bsk_consumer_open(b->bus, STREAM, cases[i].options, PATIENCE_MS, &in),
                   BSK_EINVAL);
        assert_contains(bsk_detail(), cases[i].cause);
    }
    bsk_producer *out = open_producer(b, STREAM, NULL);
    assert_err(publish_number(out, 0, AT("p"), 0), BSK_EINVAL);
    assert_err(bsk_call(out, bsk_text("0"), NULL, PATIENCE_MS, NULL), BSK_EINVAL);
    out = open_producer(b, STREAM, PRODUCER_WITH(.name = "n"));
    assert_err(publish_number(out, 0, MESSAGE_WITH(.position = noise(b->w, 4097)), 0), BSK_ETOOBIG);
    assert_err(bsk_retain(b->bus, "queue:q", NULL, PATIENCE_MS), BSK_EINVAL);
    assert_refusal(bsk_consumer_open(b->bus, "queue:q", CONSUMER_WITH(.group = "g"), PATIENCE_MS,
                                     &(bsk_consumer *){0}),
                   BSK_EINVAL, "only a stream has groups");
    assert_refusal(bsk_forwarder_open(b->bus, "queue:q", NULL, PATIENCE_MS, &(bsk_forwarder *){0}),
                   BSK_EINVAL, "only streams are forwarded");
}

static void a_published_error_is_told_and_not_stored(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *reader = open_reader(b), *member = join_group(b);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    publish_numbers(out, 0, 1);
    assert_ok(bsk_publish_error(out, "oops", 0));
    publish_numbers(out, 1, 1);
    expect_acks(out, 0, 3);
    assert_string_equal(expect_error(reader, BSK_PUBLISHED_ERROR)->text, "oops");
    assert_string_equal(expect_error(member, BSK_PUBLISHED_ERROR)->text, "oops");
    expect_stream(b, 0, 1);
}

static void a_name_keeps_its_position_and_has_one_holder(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *first = open_producer(b, STREAM, PRODUCER_WITH(.name = "n"));
    expect_position(first, "");
    assert_ok(publish_number(first, 0, AT("a"), 0));
    assert_ok(publish_number(first, 1, AT("b"), 0));
    publish_numbers(first, 2, 1);
    expect_acks(first, 0, 3);

    bsk_producer *second = open_producer(b, STREAM, PRODUCER_WITH(.name = "n"));
    expect_position(second, "b");
    if (!publish_number(first, 99, AT("late"), 0)) {
        const bsk_outcome *late;
        assert_ok(bsk_next_outcome(first, PATIENCE_MS, &late));
        assert_int_not_equal(late->kind, BSK_ACKED);
    }
    assert_err(publish_number(first, 99, NULL, 0), BSK_EFENCED);
    assert_ok(publish_number(second, 3, AT("c"), 0));
    expect_acks(second, 0, 1);
    close_producer(b, first);
    close_producer(b, second);
    bus_restart(b);
    expect_position(open_producer(b, STREAM, PRODUCER_WITH(.name = "n")), "c");
    expect_position(open_producer(b, STREAM, PRODUCER_WITH(.name = "m")), "");
    expect_stream(b, 0, 1, 2, 3);
}

static void a_full_store_fails_publishes_and_serves_the_rest(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    publish_numbers(out, 0, 2);
    expect_acks(out, 0, 2);
    memory_store_fail(b->store, STORE_CAPPED, 0, BSK_UNBOUNDED);
    publish_numbers(out, 2, 3);
    expect_outcomes(out, BSK_FAILED, 2, 3, STORE_FULL_REASON);
    bsk_consumer *in = join_group(b);
    ack_numbers(in, 0, 2);
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    memory_store_heal(b->store);
    publish_numbers(out, 5, 1);
    expect_acks(out, 5, 1);
    assert_int_equal(bsk_offset(take(in, 5, 1)), 2);
}

static void a_halting_producer_never_passes_a_missing_message(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out =
        open_producer(b, STREAM, PRODUCER_WITH(.name = "n", .halt_on_failure = true));
    assert_ok(publish_number(out, 0, AT("0"), 0));
    expect_acks(out, 0, 1);
    memory_store_fail(b->store, STORE_CAPPED, 0, 1);
    assert_ok(publish_number(out, 1, AT("1"), 0));
    uint64_t taken = 1 + !publish_number(out, 2, AT("2"), 0);
    expect_outcomes(out, BSK_FAILED, 1, taken, STORE_FULL_REASON);
    assert_err(publish_number(out, 3, AT("3"), 0), BSK_EFAILED);
    assert_contains(bsk_detail(), STORE_FULL_REASON);
    expect_position(open_producer(b, STREAM, PRODUCER_WITH(.name = "n")), "0");
    expect_stream(b, 0);
}

static void a_commit_in_doubt_is_stored_once_either_way(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_reader(b);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    for (int round = 0; round < 2; round++) {
        memory_store_fail(b->store, round ? STORE_DOUBT_LOST : STORE_DOUBT_APPLIED, 0, 2);
        publish_numbers(out, 3 * round, 3);
        expect_acks(out, 3 * (uint64_t)round, 3);
        ack_numbers(in, 3 * round, 3);
    }
    assert_int_equal(memory_store_counts(b->store).faults, 4);
    assert_int_equal(info_of(b, STREAM).end, 6);
    expect_no_error(b, in);
}

static void damage_is_named_after_all_that_comes_before_it(void **state) {
    test_bus *b = bus_start(*state, NULL);
    open_producer(b, STREAM, NULL); /* keeps it loaded */
    store_singly(b, 0, 5);
    memory_store_damage_record(b->store, STREAM, 3);
    bsk_consumer *in = open_reader(b);
    assert_contains(expect_error(in, BSK_REFUSED)->text, STORE_DAMAGE_REASON);
    ack_numbers(in, 0, 3);
    assert_err(bsk_next(in, PATIENCE_MS, &(bsk_delivery *){0}), BSK_EDAMAGED);
    ack_numbers(open_reader(b, .from = BSK_FROM_OFFSET, .from_offset = 4), 4, 1);
    in = join_group(b);
    ack_numbers(in, 0, 3);
    assert_err(bsk_next(in, PATIENCE_MS, &(bsk_delivery *){0}), BSK_EDAMAGED);
    assert_non_null(log_find(&b->w->log, BSK_LOG_ERROR, STORE_DAMAGE_REASON));
    memory_store_heal(b->store);
    ack_numbers(join_group(b), 3, 2);
}

static void each_group_gets_every_message_and_its_consumers_share(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *one = join_group(b, .hold = 1), *two = join_group(b, .hold = 1);
    bsk_consumer *other = open_reader(b, .group = "other");
    store_numbers(b, 0, 20);
    for (int pair = 0; pair < 10; pair++) {
        bsk_delivery *x, *y;
        assert_ok(bsk_next(one, PATIENCE_MS, &x));
        assert_ok(bsk_next(two, PATIENCE_MS, &y));
        assert_true(number_of(x) / 2 == pair && number_of(x) + number_of(y) == 4 * pair + 1);
        assert_ok(bsk_ack(x, NULL));
        assert_ok(bsk_ack(y, NULL));
    }
    ack_numbers(other, 0, 20);
    expect_no_message(b, one);
}

static void a_message_that_is_never_acked_holds_up_no_other_and_is_not_skipped(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 100);
    bsk_consumer *in = join_group(b, .hold = 2);
    ack_numbers(in, 0, 5);
    take(in, 5, 1);
    ack_numbers(in, 6, 90);
    leave_group(b, in);
    bus_restart(b);
    assert_int_equal(stats_of(open_producer(b, STREAM, NULL)).backlog, 5);
    in = join_group(b, .from = BSK_FROM_END);
    int new_number = 96;
    for (int i = 0; i < 5; i++) {
        bsk_delivery *got;
        assert_ok(bsk_next(in, PATIENCE_MS, &got));
        if (number_of(got) != 5) assert_int_equal(number_of(got), new_number++);
        assert_ok(bsk_ack(got, NULL));
    }
    assert_int_equal(new_number, 100);
    expect_no_message(b, in);
}

static void a_flush_waits_until_acks_are_stored(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 2);
    bsk_consumer *in = join_group(b);
    memory_store_fail(b->store, STORE_FULL, 0, BSK_UNBOUNDED);
    ack_numbers(in, 0, 1);
    WAIT_UNTIL(b->w, memory_store_counts(b->store).faults > 0);
    assert_err(bsk_consumer_flush(in, 10), BSK_ETIMEOUT);
    memory_store_heal(b->store);
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    memory_store_fail(b->store, STORE_DOUBT_LOST, 0, 1);
    ack_numbers(in, 1, 1);
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS)); /* the stream reloads, and is sent it again */
    leave_group(b, in);
    bus_restart(b);
    expect_no_message(b, join_group(b));
}

static void a_dead_letter_has_its_origin_and_reason(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 1);
    bsk_header own = {bsk_text("h"), bsk_text("v")};
    assert_ok(publish_number(open_producer(b, STREAM, NULL), 1,
                             MESSAGE_WITH(.key = bsk_text("k"), .headers = &own, .header_count = 1),
                             0));
    bsk_consumer *in = join_group(b, .retry = &twice_at_once);
    bsk_consumer *dead = open_consumer(b, DEAD_LETTERS, NULL);
    assert_ok(bsk_give_up(take(in, 0, 1), "hopeless"));
    assert_ok(bsk_nack(take(in, 1, 1), "first"));
    assert_ok(bsk_nack(take(in, 1, 2), "second"));
    bsk_delivery *letter = take(dead, 0, 1);
    assert_text_equal(header_of(letter, "busker-reason"), "hopeless");
    assert_text_equal(header_of(letter, "busker-attempts"), "1");
    letter = take(dead, 1, 1);
    assert_text_equal(bsk_key(letter), "k");
    assert_text_equal(header_of(letter, "h"), "v");
    assert_text_equal(header_of(letter, "busker-origin"), STREAM);
    assert_text_equal(header_of(letter, "busker-offset"), "1");
    assert_text_equal(header_of(letter, "busker-attempts"), "2");
    assert_text_equal(header_of(letter, "busker-reason"), "second");
    expect_no_message(b, in);
    retain(b, .acked = true);
    WAIT_UNTIL(b->w, extent_of(b).start == 2);
}

static void order_by_key_holds_across_retries(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    const char *keys[] = {"a", "a", "b", "", "a", "", "b"};
    for (int i = 0; i < 7; i++) assert_ok(publish_number(out, i, KEYED(keys[i]), 0));
    expect_acks(out, 0, 7);
    bsk_consumer *in = join_group(b, .ordered = true, .retry = &twice_at_once);
    bsk_delivery *a = take(in, 0, 1), *other = take(in, 2, 1);
    take(in, 3, 1);
    take(in, 5, 1);
    expect_no_message(b, in);
    assert_ok(bsk_nack(a, "again"));
    a = take(in, 0, 2);
    assert_ok(bsk_ack(other, NULL));
    ack_numbers(in, 6, 1);
    expect_no_message(b, in);
    assert_ok(bsk_nack(a, "for good"));
    a = take(in, 1, 1);
    assert_int_equal(info_of(b, DEAD_LETTERS).end, 1);
    expect_no_message(b, in);
    assert_ok(bsk_ack(a, NULL));
    ack_numbers(in, 4, 1);
}

static void retention_by_bytes_removes_a_prefix_and_tells_the_overtaken(void **state) {
    test_bus *b = bus_start(*state, NULL);
    leave_group(b, join_group(b, .limit = 1));
    store_singly(b, 10, 10);
    uint64_t limit = extent_of(b).bytes / 2;
    retain(b, .bytes = limit);
    WAIT_UNTIL(b->w, info_of(b, STREAM).start > 0);
    bsk_stream_info info = info_of(b, STREAM);
    assert_true(info.bytes <= limit && info.retain_bytes == limit);
    assert_in_range(info.start, 5, 6);
    bsk_consumer *late[] = {open_reader(b, .from = BSK_FROM_OFFSET), join_group(b), open_reader(b)};
    for (size_t i = 0; i < COUNT_OF(late); i++) {
        ack_numbers(late[i], 10 + (int)info.start, 10 - (int)info.start);
        if (i < 2) assert_int_equal(expect_error(late[i], BSK_MESSAGES_LOST)->count, info.start);
        expect_no_error(b, late[i]);
    }
}

static void a_drain_waits_for_what_a_group_holds_and_stores_its_acks(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 3);
    bsk_consumer *in = join_group(b, .hold = 1);
    bsk_delivery *held = take(in, 0, 1);
    assert_err(bsk_bus_drain(b->server->bus, 10), BSK_ETIMEOUT);
    assert_ok(bsk_ack(held, NULL));
    assert_ok(bsk_bus_drain(b->server->bus, PATIENCE_MS));
    close_consumer(b, in);
    bus_restart(b);
    ack_numbers(join_group(b), 1, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_outlives_the_bus_with_all_its_parts),
        cmocka_unit_test(readers_begin_where_they_ask_and_follow_the_tail),
        cmocka_unit_test(a_stalled_reader_holds_nobody_up_and_catches_up_from_the_store),
        cmocka_unit_test(senseless_requests_are_refused_with_the_cause),
        cmocka_unit_test(a_published_error_is_told_and_not_stored),
        cmocka_unit_test(a_name_keeps_its_position_and_has_one_holder),
        cmocka_unit_test(a_full_store_fails_publishes_and_serves_the_rest),
        cmocka_unit_test(a_halting_producer_never_passes_a_missing_message),
        cmocka_unit_test(a_commit_in_doubt_is_stored_once_either_way),
        cmocka_unit_test(damage_is_named_after_all_that_comes_before_it),
        cmocka_unit_test(each_group_gets_every_message_and_its_consumers_share),
        cmocka_unit_test(a_message_that_is_never_acked_holds_up_no_other_and_is_not_skipped),
        cmocka_unit_test(a_flush_waits_until_acks_are_stored),
        cmocka_unit_test(a_dead_letter_has_its_origin_and_reason),
        cmocka_unit_test(order_by_key_holds_across_retries),
        cmocka_unit_test(retention_by_bytes_removes_a_prefix_and_tells_the_overtaken),
        cmocka_unit_test(a_drain_waits_for_what_a_group_holds_and_stores_its_acks),
    };
    return RUN_IN_EVERY_SETTING(tests);
}
