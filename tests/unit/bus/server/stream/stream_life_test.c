/* When a stream is made, loaded, unloaded and removed, and what that leaves in the store. */
#include "support/bus_stream.h"
#include "support/store_ops.h"

#include <busker/admin.h>
#include <stdio.h>

enum { MINUTE_MS = 60000 };

static void note_name(void *found, bsk_bytes name) {
    (void)name;
    *(bool *)found = true;
}

static void expect_empty_store(test_bus *b) {
    bool found = false;
    assert_ok(b->store->next_name(b->store, BSK_LOG_NAMES, NULL, note_name, &found));
    assert_ok(b->store->next_name(b->store, BSK_TABLE_NAMES, NULL, note_name, &found));
    assert_false(found);
    assert_int_equal(memory_store_leases(b->store), 0);
}

static bsk_err remove_stream(test_bus *b, const char *address) {
    return bsk_remove(b->bus, address, NULL, PATIENCE_MS, NULL);
}

static uint64_t records_read(test_bus *b) {
    return memory_store_counts(b->store).records_read;
}

static void store_one_in(test_bus *b, const char *address) {
    bsk_producer *out = open_producer(b, address, NULL);
    publish_numbers(out, 0, 1);
    expect_acks(out, 0, 1);
    close_producer(b, out);
    world_settle(b->w);
}

static void a_stream_stays_loaded_for_a_while_after_its_last_client(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_singly(b, 0, 10);
    for (int i = 0; i < 10; i++) {
        world_pass(b->w, 5000);
        store_numbers(b, 10 + i, 1);
    }
    assert_int_equal(records_read(b), 0);
    world_pass(b->w, MINUTE_MS);
    store_numbers(b, 20, 1);
    assert_int_equal(records_read(b), 20);
}

static void a_rare_publisher_does_not_load_much_each_time(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    for (int i = 0; i < 8; i++) assert_ok(bsk_publish(out, filler(0, 200000), NULL, PATIENCE_MS));
    expect_acks(out, 0, 8);
    close_producer(b, out);
    world_pass(b->w, MINUTE_MS);
    store_numbers(b, 8, 1);
    assert_int_equal(records_read(b), 0);
}

static void idle_streams_give_way_at_the_limit_of_channels(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .max_channels = 2));
    bsk_producer *busy = open_producer(b, STREAM, NULL), *refused;
    store_one_in(b, "stream:a");
    store_one_in(b, "stream:b");
    store_one_in(b, "stream:a");
    open_producer(b, "queue:q", NULL);
    assert_refusal(bsk_producer_open(b->bus, "stream:b", NULL, PATIENCE_MS, &refused), BSK_EFULL,
                   "limit of 2");
    publish_numbers(busy, 0, 1);
    expect_acks(busy, 0, 1);
}

static void idle_streams_hold_bounded_memory(void **state) {
    enum { STREAMS = 4200 }; /* a few more than the bus keeps */
    test_bus *b = bus_start(*state, NULL);
    char address[32];
    for (int i = 0; i < STREAMS; i++) {
        snprintf(address, sizeof address, "stream:s%d", i);
        store_one_in(b, address);
    }
    store_one_in(b, "stream:s1000");
    assert_int_equal(records_read(b), 0);
    store_one_in(b, "stream:s0");
    assert_int_equal(records_read(b), 1);
}

static void an_idle_stream_holds_up_no_drain(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 1);
    world_settle(b->w);
    assert_ok(bsk_bus_drain(b->server->bus, 10));
}

static void looking_at_a_stream_that_does_not_exist_stores_nothing(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *refused;
    expect_no_message(b, open_reader(b));
    expect_no_message(b, open_reader(b, .from = BSK_FROM_TIME, .from_time_ns = 1));
    expect_no_message(b, open_consumer(b, "stream:@typo.0", NULL));
    assert_int_equal(info_of(b, STREAM).identity, 0);
    assert_err(remove_stream(b, STREAM), BSK_ENOTFOUND);
    assert_err(bsk_pause(b->bus, "stream:other", NULL, PATIENCE_MS, NULL), BSK_ENOTFOUND);
    const bsk_consumer_options *bad[] = {
        CONSUMER_WITH(.group = "two.parts"),
        CONSUMER_WITH(.group = "g", .from = BSK_FROM_OFFSET, .from_offset = 1),
        CONSUMER_WITH(.from = BSK_FROM_OFFSET, .from_offset = 1),
    };
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_err(bsk_consumer_open(b->bus, STREAM, bad[i], PATIENCE_MS, &refused), BSK_EINVAL);
    world_pass(b->w, MINUTE_MS);
    assert_int_equal(memory_store_counts(b->store).writes, 0);
}

static void a_lease_that_was_taken_for_nothing_is_given_back(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_one_in(b, "stream:t");
    memory_store_damage_table(b->store, "streams"); /* so the probe cannot tell */
    bsk_consumer *in;
    assert_ok(bsk_consumer_open(b->bus, STREAM, NULL, 0, &in));
    adopt_consumer(b, in);
    while (memory_store_leases(b->store) < 2) assert_true(bsk_sim_step(b->w->sim));
    memory_store_heal(b->store);
    WAIT_UNTIL(b->w, bsk_consumer_is_connected(in));
    assert_int_equal(memory_store_leases(b->store), 1);
    store_numbers(b, 0, 1);
    ack_numbers(in, 0, 1);
}

static void a_group_or_retention_makes_the_stream(void **state) {
    test_bus *b = bus_start(*state, NULL);
    leave_group(b, join_group(b));
    assert_ok(bsk_retain(b->bus, "stream:t", NULL, PATIENCE_MS));
    bus_restart(b);
    assert_true(info_of(b, STREAM).identity && info_of(b, "stream:t").identity);
}

static void a_reader_that_waits_for_a_stream_gets_it_all_with_no_gap(void **state) {
    for (int trouble = 0; trouble < 8; trouble++) {
        world_renew(*state);
        test_bus *b = bus_start(*state, NULL), *far = bus_add_client(b);
        bsk_consumer *in = open_reader(far, .from = BSK_FROM_END);
        if (trouble & 1) bus_restart(b);
        if (trouble & 2) bus_cut(far);
        store_numbers(b, 0, 2);
        if (trouble & 4) bus_restart(b);
        if (trouble & 2) bus_heal(far);
        ack_numbers(in, 0, 2);
        bus_restart(b);
        store_numbers(b, 2, 1);
        ack_numbers(in, 2, 1);
        expect_no_error(far, in);
    }
}

static void a_reader_that_waited_still_learns_that_the_stream_was_replaced(void **state) {
    test_bus *b = bus_start(*state, NULL), *far = bus_add_client(b);
    bsk_consumer *in = open_reader(far);
    store_numbers(b, 0, 1);
    ack_numbers(in, 0, 1);
    bus_cut(far);
    assert_ok(remove_stream(b, STREAM));
    store_numbers(b, 10, 2);
    bus_heal(far);
    expect_error(in, BSK_GAP);
    ack_numbers(in, 10, 2);
}

static void a_removed_stream_leaves_nothing_though_it_has_a_reader(void **state) {
    test_bus *b = bus_start(*state, NULL);
    close_producer(b, open_producer(b, STREAM, PRODUCER_WITH(.name = "importer")));
    store_numbers(b, 0, 3);
    retain(b, .acked = true);
    bsk_consumer *reader = open_reader(b), *member = join_group(b);
    ack_numbers(reader, 0, 3);
    assert_ok(bsk_give_up(take(member, 0, 1), "no"));
    WAIT_UNTIL(b->w, extent_of(b).start == 1);
    assert_ok(remove_stream(b, DEAD_LETTERS)); /* the group must not make it again */
    world_pass(b->w, MINUTE_MS);
    leave_group(b, member);
    assert_ok(remove_stream(b, STREAM));
    expect_error(reader, BSK_GAP);
    world_pass(b->w, MINUTE_MS);
    expect_empty_store(b);
    store_numbers(b, 10, 1);
    ack_numbers(reader, 10, 1);
    expect_no_error(b, reader);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stream_stays_loaded_for_a_while_after_its_last_client),
        cmocka_unit_test(a_rare_publisher_does_not_load_much_each_time),
        cmocka_unit_test(idle_streams_give_way_at_the_limit_of_channels),
        cmocka_unit_test(idle_streams_hold_bounded_memory),
        cmocka_unit_test(an_idle_stream_holds_up_no_drain),
        cmocka_unit_test(looking_at_a_stream_that_does_not_exist_stores_nothing),
        cmocka_unit_test(a_lease_that_was_taken_for_nothing_is_given_back),
        cmocka_unit_test(a_group_or_retention_makes_the_stream),
        cmocka_unit_test(a_reader_that_waits_for_a_stream_gets_it_all_with_no_gap),
        cmocka_unit_test(a_reader_that_waited_still_learns_that_the_stream_was_replaced),
        cmocka_unit_test(a_removed_stream_leaves_nothing_though_it_has_a_reader),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
