/* Consumers that ask for only some of a stream's messages. */
#include "bus/protocol/address.h"
#include "support/bus_stream.h"

#define PATTERNS(...) ((const char *[]){__VA_ARGS__})
#define KEYS(...) \
    .match_keys = PATTERNS(__VA_ARGS__), .match_key_count = COUNT_OF(PATTERNS(__VA_ARGS__))
#define TYPES(...) \
    .match_types = PATTERNS(__VA_ARGS__), .match_type_count = COUNT_OF(PATTERNS(__VA_ARGS__))

static void patterns_match_whole_parts(void **unused) {
    (void)unused;
    static const struct {
        const char *pattern, *text;
        bool matches;
    } cases[] = {{"a.b", "a.b", true},   {"a.b", "a.bc", false}, {"a.bc", "a.b", false},
                 {"*", "a b", true},     {"*", "a.b", false},    {"a.*.c", "a.x.c", true},
                 {"a.*", "a", false},    {"a.>", "a", false},    {"a.>", "a.b.c", true},
                 {"a.>", "ab.c", false}, {"*.b", ">.b", true},   {">", "@a", true}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (bsk_wildcards_match(bsk_text(cases[i].pattern), bsk_text(cases[i].text), false) !=
            cases[i].matches)
            fail_msg("'%s' and '%s'", cases[i].pattern, cases[i].text);
}

static void publish_samples(bsk_producer *out, int first) {
    const char *keys[] = {"eu.1", "eu.2", "us.1", "", "eu.1", "asia"};
    const char *types[] = {"order.paid", "order.paid", "order.paid",
                           "order.paid", "ping",       "order.x"};
    for (int i = 0; i < 6; i++)
        send_with(out, first + i, .key = bsk_text(keys[i]), .type = types[i]);
    assert_ok(bsk_producer_flush(out, PATIENCE_MS));
}

static void readers_and_groups_get_what_passes_both_lists(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    publish_samples(out, 0);
    bsk_consumer *both[] = {open_reader(b, KEYS("eu.*", "asia"), TYPES("order.>")),
                            join_group(b, KEYS("eu.*", "asia"), TYPES("order.>"))};
    for (int first = 0; first < 12;
         first += 6) { /* from the store, and then as they are committed */
        if (first) publish_samples(out, first);
        for (size_t i = 0; i < COUNT_OF(both); i++) {
            ack_numbers(both[i], first, 2);
            bsk_delivery *last = take(both[i], first + 5, 1);
            assert_int_equal(bsk_offset(last), first + 5);
            assert_ok(bsk_ack(last, NULL));
        }
    }
}

/* Its records hold no match, one, or many, and there are more than one read takes. */
static void scattered_matches_come_once_and_the_rest_counts_as_settled(void **state) {
    enum { COUNT = 8000, DENSE_FROM = 7000, STEP = 170 };
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    bsk_bytes padding = noise(b->w, 1000);
    for (int i = 0; i < COUNT; i++)
        send_with(out, i, .key = i % (i < DENSE_FROM ? STEP : 10) ? padding : bsk_text("k"));
    assert_ok(bsk_producer_flush(out, PATIENCE_MS));
    bsk_consumer *both[] = {open_reader(b, KEYS("k")), join_group(b, KEYS("k"))};
    for (size_t k = 0; k < COUNT_OF(both); k++)
        for (int i = 0; i < COUNT; i++)
            if (i % (i < DENSE_FROM ? STEP : 10) == 0) ack_numbers(both[k], i, 1);
    retain(b, .acked = true);
    WAIT_UNTIL(b->w, extent_of(b).start == COUNT);
}

static bsk_err try_to_open(test_bus *b, const char *address, const bsk_consumer_options *options) {
    bsk_consumer *in;
    bsk_err err = bsk_consumer_open(b->bus, address, options, PATIENCE_MS, &in);
    bsk_consumer_close(in);
    return err;
}

static void bad_filters_are_refused(void **state) {
    test_bus *b = bus_start(*state, NULL);
    assert_refusal(try_to_open(b, STREAM, CONSUMER_WITH(KEYS("eu*"))), BSK_EINVAL, "whole parts");
    assert_refusal(try_to_open(b, STREAM, CONSUMER_WITH(TYPES(">.a"))), BSK_EINVAL,
                   "the last part");
    assert_refusal(try_to_open(b, "topic:t", CONSUMER_WITH(KEYS("a"))), BSK_EINVAL,
                   "only a stream");
    const char *many[65];
    for (size_t i = 0; i < COUNT_OF(many); i++) many[i] = "a";
    assert_refusal(try_to_open(b, STREAM, CONSUMER_WITH(.match_keys = many, .match_key_count = 65)),
                   BSK_ETOOBIG, "at most 64");
    assert_ok(try_to_open(b, STREAM, CONSUMER_WITH(.match_keys = many, .match_key_count = 64)));
}

static void a_group_keeps_its_filter_and_refuses_another(void **state) {
    test_bus *b = bus_start(*state, NULL);
    leave_group(b, join_group(b, KEYS("a", "b")));
    bus_restart(b);
    assert_ok(try_to_open(b, STREAM, CONSUMER_WITH(.group = "g", KEYS("b", "a"))));
    assert_refusal(try_to_open(b, STREAM, CONSUMER_WITH(.group = "g", KEYS("a"))), BSK_EINVAL,
                   "another filter: key 'a', key 'b'");
    assert_err(try_to_open(b, STREAM, CONSUMER_WITH(.group = "g", TYPES("a", "b"))), BSK_EINVAL);
    assert_err(try_to_open(b, STREAM, CONSUMER_WITH(.group = "g")), BSK_EINVAL);
}

static void a_filter_that_matches_nothing_lets_retention_go_on(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *worker = join_group(b, KEYS("none"));
    retain(b, .acked = true);
    store_numbers(b, 0, 100);
    WAIT_UNTIL(b->w, extent_of(b).start == 100);
    leave_group(b, worker);
    world_pass(b->w, 1000);
    store_numbers(b, 100, 100); /* with no consumer too */
    WAIT_UNTIL(b->w, extent_of(b).start == 200);
}

static void a_reader_comes_back_beyond_what_was_left_out(void **state) {
    test_bus *b = bus_start(*state, NULL), *other = bus_add_client(b);
    store_numbers(other, 0, 1);
    bsk_consumer *in = open_reader(b, KEYS("k"));
    world_settle(b->w);
    store_numbers(other, 1, 99);
    world_pass(b->w, 1500);
    bus_cut(b);
    retain(other, .bytes = 1);
    WAIT_UNTIL(b->w, extent_of(b).start == 100);
    retain(other);
    bus_heal(b);
    send_with(open_producer(other, STREAM, NULL), 100, .key = bsk_text("k"));
    ack_numbers(in, 100, 1);
    expect_no_error(b, in);
}

int main(void) {
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(readers_and_groups_get_what_passes_both_lists),
        cmocka_unit_test(bad_filters_are_refused),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(patterns_match_whole_parts),
        cmocka_unit_test(scattered_matches_come_once_and_the_rest_counts_as_settled),
        cmocka_unit_test(a_group_keeps_its_filter_and_refuses_another),
        cmocka_unit_test(a_filter_that_matches_nothing_lets_retention_go_on),
        cmocka_unit_test(a_reader_comes_back_beyond_what_was_left_out),
    };
    return RUN_IN_EVERY_SETTING(anywhere) + RUN_IN(THROUGH_HUB, simulated);
}
