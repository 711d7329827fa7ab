/* Streams that are made, removed or full while their owners change. */
#include "bus/server/placement.h"
#include "store/walk.h"
#include "support/bus_stream.h"
#include "support/cluster_world.h"
#include "support/store_ops.h"

#include <busker/admin.h>
#include <stdio.h>

static void store_through(test_node *n, const char *address, int first, int count) {
    bsk_producer *producer = open_producer(&n->bus, address, NULL);
    publish_numbers(producer, first, count);
    expect_acks(producer, 0, (uint64_t)count);
    close_producer(&n->bus, producer);
}

/* Both nodes then take the stream for their own, and `owner` is told nothing, as if frozen. */
static const char *usurp(test_node *owner, test_node *usurper) {
    usurper->overlooks = id_of(owner);
    world_pass(owner->all->w, 3 * RENEWAL_MS);
    return address_at(owner, owner, "stream:s");
}

static void replace_through(test_node *n, const char *address, int first, int count) {
    assert_ok(bsk_remove(n->bus.bus, address, NULL, PATIENCE_MS, NULL));
    assert_int_equal(memory_store_leases(n->all->store), 0);
    store_through(n, address, first, count);
}

static void an_owner_frozen_across_a_removal_cannot_write_into_the_new_stream(void **state) {
    test_cluster *c = cluster_start(*state, 2);
    test_node *frozen = &c->nodes[0], *other = &c->nodes[1];
    const char *stream = usurp(frozen, other);
    store_through(frozen, stream, 0, 2);
    bsk_consumer *member = open_consumer(&frozen->bus, stream, CONSUMER_WITH(.group = "g"));
    bsk_delivery *old = take(member, 0, 1);
    replace_through(other, stream, 10, 2);
    uint64_t identity = info_of(&other->bus, stream).identity;
    assert_ok(bsk_ack(old, NULL));
    assert_err(bsk_consumer_flush(member, PATIENCE_MS), BSK_EUNKNOWN);
    expect_error(member, BSK_GAP);
    ack_numbers(member, 10, 2);
    assert_int_equal(info_of(&frozen->bus, stream).identity, identity);
}

static void a_frozen_owner_gives_no_acked_job_to_a_consumer_that_ends_its_drain(void **state) {
    test_cluster *c = cluster_start(*state, 2);
    test_node *frozen = &c->nodes[0], *other = &c->nodes[1];
    const char *stream = usurp(frozen, other);
    bsk_consumer *resting = open_consumer(&frozen->bus, stream, CONSUMER_WITH(.group = "g"));
    bsk_consumer_drain(resting);
    store_through(frozen, stream, 0, 2);
    bsk_consumer *worker = open_consumer(&other->bus, stream, CONSUMER_WITH(.group = "g"));
    ack_numbers(worker, 0, 2);
    leave_group(&other->bus, worker);
    bsk_consumer_end_drain(resting);
    expect_no_message(&frozen->bus, resting);
    store_through(frozen, stream, 2, 1);
    ack_numbers(resting, 2, 1);
}

static void a_frozen_owner_does_not_answer_for_the_old_stream(void **state) {
    test_cluster *c = cluster_start(*state, 2);
    test_node *frozen = &c->nodes[0], *other = &c->nodes[1];
    const char *stream = usurp(frozen, other);
    store_through(frozen, stream, 0, 2);
    replace_through(other, stream, 10, 5);
    assert_int_equal(info_of(&frozen->bus, stream).end, 5);
    assert_ok(bsk_remove(other->bus.bus, stream, NULL, PATIENCE_MS, NULL));
    assert_int_equal(info_of(&frozen->bus, stream).identity, 0);
    assert_int_equal(memory_store_leases(c->store), 0);
}

static void a_frozen_owner_does_not_pass_off_new_messages_as_the_old_streams(void **state) {
    enum { COUNT = 8, SIZE = 400000 }; /* more than it reads ahead */
    test_cluster *c = cluster_start(*state, 2);
    test_node *frozen = &c->nodes[0], *other = &c->nodes[1];
    const char *stream = usurp(frozen, other);
    bsk_producer *out = open_producer(&frozen->bus, stream, NULL);
    for (int i = 0; i < COUNT; i++) assert_ok(bsk_publish(out, filler(0, SIZE), NULL, PATIENCE_MS));
    expect_acks(out, 0, COUNT);
    close_producer(&frozen->bus, out);
    bsk_consumer *reader = open_consumer(&frozen->bus, stream, CONSUMER_WITH(.window_bytes = 1));
    world_settle(c->w);
    replace_through(other, stream, 10, COUNT);
    bsk_delivery *got;
    do {
        assert_ok(bsk_next(reader, PATIENCE_MS, &got));
    } while (bsk_payload(got).size == SIZE && !bsk_ack(got, NULL));
    assert_int_equal(number_of(got), 10);
    expect_error(reader, BSK_GAP);
}

static void trim_through(test_node *n, const char *address, uint64_t end) {
    assert_ok(
        bsk_retain(n->bus.bus, address, BSK_OPTIONS(bsk_retention, .age_ms = 1), PATIENCE_MS));
    WAIT_UNTIL(n->all->w, extent_in(n->all->store, bsk_text(address)).start == end);
}

static void a_frozen_owner_does_not_take_a_trim_for_damage(void **state) {
    enum { COUNT = 8, SIZE = 400000 }; /* more than it reads ahead */
    test_cluster *c = cluster_start(*state, 2);
    test_node *frozen = &c->nodes[0], *other = &c->nodes[1];
    const char *stream = usurp(frozen, other);
    bsk_producer *out = open_producer(&frozen->bus, stream, NULL);
    for (int i = 0; i < COUNT; i++) assert_ok(bsk_publish(out, filler(0, SIZE), NULL, PATIENCE_MS));
    expect_acks(out, 0, COUNT);
    bsk_consumer *reader = open_consumer(&frozen->bus, stream, CONSUMER_WITH(.window_bytes = 1));
    world_settle(c->w);
    trim_through(other, stream, COUNT);
    for (bsk_delivery *got; !bsk_next(reader, 1000, &got);) bsk_ack(got, NULL);
    expect_error(reader, BSK_MESSAGES_LOST);
}

static void a_frozen_owner_refuses_no_expectation_after_a_trim(void **state) {
    test_cluster *c = cluster_start(*state, 2);
    test_node *frozen = &c->nodes[0], *other = &c->nodes[1];
    const char *stream = usurp(frozen, other);
    assert_ok(bsk_retain_latest(frozen->bus.bus, stream, true, PATIENCE_MS));
    bsk_producer *out = open_producer(&frozen->bus, stream, NULL);
    send_with(out, 0, .key = bsk_text("k"));
    expect_results(out, "0");
    trim_through(other, stream, 1);
    send_with(out, 1, .key = bsk_text("k"), .expect = &(uint64_t){0});
    expect_results(out, "1");
}

static void a_reader_waits_for_a_stream_across_a_hand_over(void **state) {
    test_cluster *c = cluster_start(*state, 3);
    test_node *a = &c->nodes[0], *b = &c->nodes[1];
    const char *stream = address_at(a, a, "stream:s");
    bsk_consumer *reader = open_consumer(&b->bus, stream, CONSUMER_WITH(.from = BSK_FROM_END));
    node_leave(a);
    assert_int_equal(memory_store_leases(c->store), 0);
    store_through(&c->nodes[2], stream, 0, 2);
    ack_numbers(reader, 0, 2);
    expect_no_error(&b->bus, reader);
}

static void a_new_owner_reads_no_record(void **state) {
    test_cluster *c = cluster_start(*state, 2);
    test_node *old = &c->nodes[0], *next = &c->nodes[1];
    const char *stream = address_at(old, old, "stream:s");
    bsk_producer *out = open_producer(&next->bus, stream, NULL);
    publish_numbers(out, 0, 2);
    expect_results(out, "0 1");
    uint64_t records_read = memory_store_counts(c->store).records_read;
    node_leave(old);
    publish_numbers(out, 2, 1);
    expect_results(out, "2");
    assert_int_equal(memory_store_counts(c->store).records_read, records_read);
}

static void an_owner_with_only_producers_finds_out_that_it_was_fenced(void **state) {
    test_cluster *c = cluster_start(*state, 2);
    test_node *owner = &c->nodes[0], *mistaken = &c->nodes[1];
    const char *stream = usurp(owner, mistaken);
    bsk_producer *idle = open_producer(&owner->bus, stream, NULL);
    world_pass(c->w, LEASE_MS);
    store_through(mistaken, stream, 0, 2);
    mistaken->overlooks = 0;
    world_pass(c->w, LEASE_MS);
    assert_int_equal(stats_of(idle).backlog, 2);
}

static bsk_err hang_past_the_lease(bsk_store *door, const bsk_bytes *logs, size_t count,
                                   bsk_log_extent *out) {
    test_node *n = (test_node *)door;
    n->hung_ms = bsk_now_ms(n->bus.rt) + 2 * LEASE_MS;
    door->extents = NULL;
    return bsk_store_extents(door, logs, count, out);
}

static void a_stream_may_end_while_the_loader_reads_it(void **state) {
    test_cluster *c = cluster_start(*state, 2);
    test_node *old = &c->nodes[0], *next = &c->nodes[1];
    const char *stream = address_at(old, old, "stream:s");
    bsk_consumer *member = open_consumer(&next->bus, stream, CONSUMER_WITH(.group = "g"));
    store_through(old, stream, 0, 1);
    next->door.extents = hang_past_the_lease;
    node_leave(old);
    WAIT_UNTIL(c->w, next->hung_ms && bsk_now_ms(c->w->rt) > next->hung_ms);
    store_through(next, stream, 1, 1);
    assert_int_equal(info_of(&next->bus, stream).end, 2);
    close_consumer(&next->bus, member);
}

static void a_stream_that_another_node_made_is_found_and_not_made_again(void **state) {
    for (int first = 0; first < 3; first++) {
        world_renew(*state);
        test_cluster *c = cluster_start(*state, 2);
        test_node *a = &c->nodes[0], *b = &c->nodes[1];
        const char *stream = usurp(a, b);
        bsk_consumer *reader = open_consumer(&a->bus, stream, NULL);
        store_through(b, stream, 0, 2);
        uint64_t identity = info_of(&b->bus, stream).identity;
        if (first == 0) store_through(a, stream, 2, 1);
        if (first == 1) assert_int_equal(info_of(&a->bus, stream).end, 2);
        ack_numbers(reader, 0, 2);
        expect_no_error(&a->bus, reader);
        assert_int_equal(info_of(&a->bus, stream).identity, identity);
    }
}

static void a_full_store_takes_a_dead_letter_for_another_node(void **state) {
    test_cluster *c = cluster_start(*state, 2);
    test_node *a = c->nodes;
    const char *stream = address_at(a, a, "stream:s");
    char dead[64];
    for (int i = 0; i == 0 || bsk_channel_owner(a->cluster, bsk_text(dead)).node == id_of(a); i++)
        snprintf(dead, sizeof dead, "%s.dead.g%d", stream, i);
    store_through(a, stream, 0, 1);
    memory_store_fail(c->store, STORE_CAPPED, 0, BSK_UNBOUNDED);
    const char *group = strrchr(dead, '.') + 1;
    bsk_consumer *member = open_consumer(&a->bus, stream, CONSUMER_WITH(.group = group));
    assert_ok(bsk_give_up(take(member, 0, 1), "no"));
    WAIT_UNTIL(c->w, extent_in(c->store, bsk_text(dead)).end == 1);
}

static void a_delayed_message_fires_on_a_new_owner_that_has_no_client(void **state) {
    for (int leaves = 0; leaves < 2; leaves++, world_renew(*state)) {
        test_cluster *c = cluster_start(*state, 2);
        test_node *old = c->nodes;
        const char *stream = address_at(old, old, "stream:s");
        bsk_producer *out = open_producer(&old->bus, stream, NULL);
        send_with(out, 0, .delay_ms = 1000); /* perhaps while it has no owner */
        send_with(out, 1, .delay_ms = 60000);
        expect_results(out, "- -");
        close_producer(&old->bus, out);
        if (leaves) node_leave(old);
        else node_isolate(old);
        world_pass(c->w, 59000);
        assert_int_equal(extent_in(c->store, bsk_text(stream)).end, 1);
        world_pass(c->w, 1100);
        assert_int_equal(extent_in(c->store, bsk_text(stream)).end, 2);
        if (!leaves) node_heal(old);
        world_pass(c->w, 20000);
        assert_int_equal(info_of(&c->nodes[1].bus, stream).end, 2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_owner_frozen_across_a_removal_cannot_write_into_the_new_stream),
        cmocka_unit_test(a_frozen_owner_gives_no_acked_job_to_a_consumer_that_ends_its_drain),
        cmocka_unit_test(a_frozen_owner_does_not_answer_for_the_old_stream),
        cmocka_unit_test(a_frozen_owner_does_not_pass_off_new_messages_as_the_old_streams),
        cmocka_unit_test(a_frozen_owner_does_not_take_a_trim_for_damage),
        cmocka_unit_test(a_frozen_owner_refuses_no_expectation_after_a_trim),
        cmocka_unit_test(a_reader_waits_for_a_stream_across_a_hand_over),
        cmocka_unit_test(a_new_owner_reads_no_record),
        cmocka_unit_test(an_owner_with_only_producers_finds_out_that_it_was_fenced),
        cmocka_unit_test(a_stream_may_end_while_the_loader_reads_it),
        cmocka_unit_test(a_stream_that_another_node_made_is_found_and_not_made_again),
        cmocka_unit_test(a_full_store_takes_a_dead_letter_for_another_node),
        cmocka_unit_test(a_delayed_message_fires_on_a_new_owner_that_has_no_client),
    };
    return RUN_ON_SIM(tests);
}
