/* One bus on several nodes: routing, moving channels, and nodes that fall silent or disagree. */
#include "bus/server/placement.h"
#include "support/bus_stream.h"
#include "support/cluster_world.h"

#include <busker/admin.h>
#include <stdio.h>

#define THREE_NODES(c, state)                                              \
    test_cluster *c = cluster_start(*(state), 3);                          \
    test_node *a = &c->nodes[0], *b = &c->nodes[1], *third = &c->nodes[2]; \
    (void)a, (void)b, (void)third

static void store_through(test_node *n, const char *address, int first, int count) {
    bsk_producer *producer = open_producer(&n->bus, address, NULL);
    publish_numbers(producer, first, count);
    expect_acks(producer, 0, (uint64_t)count);
    close_producer(&n->bus, producer);
}

static void expect_calm(world *w) {
    const char *alarm = log_find(&w->log, BSK_LOG_WARNING, "");
    if (alarm) fail_at(HERE, "it logged: %s", alarm);
}

static void any_node_serves_any_stream_and_queue(void **state) {
    THREE_NODES(c, state);
    const char *stream = address_at(a, a, "stream:s"), *queue = address_at(a, a, "queue:q");
    for (int i = 0; i < 3; i++) store_through(&c->nodes[i], stream, 10 * i, 10);
    ack_numbers(open_consumer(&b->bus, stream, CONSUMER_WITH(.group = "g")), 0, 30);
    assert_int_equal(info_of(&third->bus, stream).end, 30);
    bsk_producer *producer = open_producer(&b->bus, queue, NULL);
    publish_numbers(producer, 0, 5);
    ack_numbers(open_consumer(&third->bus, queue, NULL), 0, 5);
    expect_acks(producer, 0, 5);
    expect_calm(c->w);
}

static void bad_options_join_nothing(void **state) {
    test_cluster *c = cluster_start(*state, 0);
    test_node *n = cluster_add_member(c);
    const struct {
        const bsk_cluster_options *options;
        const char *cause;
    } cases[] = {
        {NULL, "a store that nodes can share"},
        {BSK_OPTIONS(bsk_cluster_options, .store = c->store), "a store that nodes can share"},
        {BSK_OPTIONS(bsk_cluster_options, &n->door, .lease_ms = 99), "from 100 ms to an hour"},
        {BSK_OPTIONS(bsk_cluster_options, &n->door, .lease_ms = 3600001), "100 ms to an hour"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refusal(bsk_cluster_join(c->w->rt, cases[i].options, &(bsk_cluster *){0}),
                       BSK_EINVAL, cases[i].cause);
    bsk_bus_options *unserved =
        BSK_OPTIONS(bsk_bus_options, .store = &n->door, .cluster = n->cluster);
    assert_refusal(bsk_bus_open(n->bus.rt, unserved, &n->bus.bus), BSK_EINVAL, "must be served");
}

static void renewal_is_one_write_however_much_a_node_owns(void **state) {
    THREE_NODES(c, state);
    for (int i = 0; i < BUS_HANDLES; i++) {
        char address[32];
        snprintf(address, sizeof address, "stream:s%d", i);
        open_consumer(&a->bus, address, NULL);
    }
    world_pass(c->w, LEASE_MS);
    uint64_t writes = memory_store_counts(c->store).writes, renewals = a->renewals;
    world_pass(c->w, 20 * RENEWAL_MS);
    assert_int_equal(memory_store_counts(c->store).writes, writes);
    assert_in_range(a->renewals - renewals, 19, 21);
}

static void a_leaver_hands_over_within_a_second_though_work_is_held(void **state) {
    THREE_NODES(c, state);
    const char *stream = address_at(a, a, "stream:s");
    bsk_producer *producer = open_producer(&b->bus, stream, NULL);
    bsk_consumer *member = open_consumer(&third->bus, stream, CONSUMER_WITH(.group = "g"));
    publish_numbers(producer, 0, 2);
    expect_acks(producer, 0, 2);
    bsk_delivery *quick = take(member, 0, 1), *slow = take(member, 1, 1);
    int64_t began_ms = bsk_now_ms(c->w->rt);
    assert_err(bsk_bus_drain(a->bus.bus, 100), BSK_ETIMEOUT);
    assert_ok(bsk_ack(quick, NULL));
    publish_numbers(producer, 2, 1);
    expect_acks(producer, 2, 1);
    assert_in_range(bsk_now_ms(c->w->rt) - began_ms, 0, 1000);
    ack_numbers(member, 2, 1);
    assert_ok(bsk_ack(slow, NULL));
    assert_ok(bsk_consumer_flush(member, PATIENCE_MS));
    expect_no_message(&third->bus, member);
    node_leave(a);
    expect_calm(c->w);
}

static void the_last_node_waits_for_its_consumers(void **state) {
    test_node *only = cluster_start(*state, 1)->nodes;
    bsk_producer *producer = open_producer(&only->bus, "queue:q", NULL);
    publish_numbers(producer, 0, 1);
    bsk_delivery *job = take(open_consumer(&only->bus, "queue:q", NULL), 0, 1);
    assert_err(bsk_bus_drain(only->bus.bus, 3000), BSK_ETIMEOUT);
    assert_ok(bsk_ack(job, NULL));
    expect_acks(producer, 0, 1);
}

static void a_joiner_takes_its_share_from_under_the_clients(void **state) {
    enum { STREAMS = 24, ROUNDS = 4 };
    test_cluster *c = cluster_start(*state, 1);
    test_node *a = c->nodes;
    bsk_producer *producers[STREAMS];
    char addresses[STREAMS][32];
    for (int i = 0; i < STREAMS; i++) {
        snprintf(addresses[i], sizeof addresses[i], "stream:s%d", i);
        producers[i] = open_producer(&a->bus, addresses[i], NULL);
    }
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < STREAMS; i++) publish_numbers(producers[i], 5 * round, 5);
        cluster_add_node(c);
    }
    int kept = 0;
    for (int i = 0; i < STREAMS; i++) {
        expect_acks(producers[i], 0, 5 * ROUNDS);
        assert_int_equal(info_of(&a->bus, addresses[i]).end, 5 * ROUNDS);
        ack_numbers(open_consumer(&c->nodes[1].bus, addresses[i], NULL), 0, 5 * ROUNDS);
        kept += bsk_channel_owner(a->cluster, bsk_text(addresses[i])).node == id_of(a);
    }
    assert_true(kept < STREAMS);
    expect_calm(c->w);
}

static void a_silent_owner_is_replaced_once_its_lease_ends(void **state) {
    THREE_NODES(c, state);
    const char *stream = address_at(a, a, "stream:s");
    bsk_producer *producer = open_producer(&b->bus, stream, NULL);
    bsk_consumer *reader = open_consumer(&third->bus, stream, NULL);
    publish_numbers(producer, 0, 5);
    for (uint32_t steps = dice_roll(&c->w->dice, 40); steps > 0; steps--) bsk_sim_step(c->w->sim);
    int64_t began_ms = bsk_now_ms(c->w->rt);
    node_isolate(a);
    publish_numbers(producer, 5, 5);
    expect_acks(producer, 0, 10);
    assert_in_range(bsk_now_ms(c->w->rt) - began_ms, LEASE_MS - RENEWAL_MS, LEASE_MS + 2000);
    node_heal(a);
    store_through(a, stream, 10, 1);
    ack_numbers(reader, 0, 11);
    assert_int_equal(info_of(&b->bus, stream).end, 11);
}

/* As when the store's clock steps: `usurper` takes the stream, and `owner` is told nothing. */
static const char *usurp(test_node *owner, test_node *usurper) {
    usurper->overlooks = id_of(owner);
    world_pass(owner->all->w, 3 * RENEWAL_MS);
    return address_at(owner, owner, "stream:s");
}

static void a_deposed_owner_gives_no_stale_answer(void **state) {
    test_cluster *c = cluster_start(*state, 2);
    test_node *a = &c->nodes[0], *b = &c->nodes[1];
    const char *stream = usurp(a, b);
    bsk_producer *deposed = open_producer(&a->bus, stream, NULL);
    store_through(b, stream, 0, 3);
    assert_int_equal(info_of(&a->bus, stream).end, 3);
    store_through(b, stream, 3, 1);
    bsk_consumer *from_end = open_consumer(&a->bus, stream, CONSUMER_WITH(.from = BSK_FROM_END));
    publish_numbers(deposed, 4, 1);
    ack_numbers(from_end, 4, 1);
    store_through(b, stream, 5, 1);
    publish_numbers(deposed, 6, 1); /* fenced, so sent again and not failed */
    expect_acks(deposed, 0, 2);
    ack_numbers(open_consumer(&b->bus, stream, NULL), 0, 7);
    expect_calm(c->w);
}

static void a_reader_gets_what_a_mistaken_node_stored(void **state) {
    test_cluster *c = cluster_start(*state, 2);
    test_node *a = &c->nodes[0], *b = &c->nodes[1];
    const char *stream = usurp(a, b);
    bsk_consumer *reader = open_consumer(&a->bus, stream, NULL);
    store_through(b, stream, 0, 3);
    node_heal(b);
    ack_numbers(reader, 0, 3);
}

static void nodes_that_each_point_at_the_other_pass_nothing_round(void **state) {
    THREE_NODES(c, state);
    const char *stream = address_at(a, a, "stream:s");
    a->overlooks = id_of(a);
    WAIT_UNTIL(c->w, bsk_channel_owner(a->cluster, bsk_text(stream)).node != id_of(a));
    bsk_producer *producer;
    assert_err(bsk_producer_open(b->bus.bus, stream, NULL, 3000, &producer), BSK_ETIMEOUT);
    assert_contains(bsk_detail(), "the nodes disagree on its owner");
    node_heal(a);
    store_through(b, stream, 0, 1);
}

static void requests_end_while_the_owner_reaches_only_the_store(void **state) {
    THREE_NODES(c, state);
    const char *stream = address_at(a, a, "stream:s");
    bsk_producer *producer =
        open_producer(&b->bus, stream, PRODUCER_WITH(.unknown_after_ms = 8000));
    node_isolate(a);
    a->cut_off = false;
    publish_numbers(producer, 0, 1);
    expect_outcomes(producer, BSK_UNKNOWN, 0, 1, "");
    bsk_stream_info info = {.size = sizeof info};
    assert_err(bsk_stream_get_info(b->bus.bus, stream, 2000, &info), BSK_EUNREACHABLE);
    assert_contains(bsk_detail(), "its owner cannot be reached");
    store_through(a, stream, 1, 1);
    node_heal(a);
    publish_numbers(producer, 2, 1);
    expect_acks(producer, 1, 1);
}

static void a_node_without_its_lease_owns_nothing(void **state) {
    THREE_NODES(c, state);
    const char *queue = address_at(a, a, "queue:q");
    bsk_consumer *stranded = open_consumer(&a->bus, queue, NULL);
    a->cut_off = true;
    world_pass(c->w, LEASE_MS + 1);
    assert_false(bsk_consumer_is_connected(stranded));
    bsk_producer *producer = open_producer(&b->bus, queue, NULL);
    publish_numbers(producer, 0, 1);
    node_heal(a);
    ack_numbers(stranded, 0, 1);
    assert_int_equal(log_count(&c->w->log, "lease has lapsed"), 1);
}

static void retention_goes_on_at_the_next_owner(void **state) {
    THREE_NODES(c, state);
    const char *stream = address_at(a, a, "stream:s");
    assert_ok(bsk_retain(b->bus.bus, stream, BSK_OPTIONS(bsk_retention, .age_ms = 3000), 1000));
    store_through(b, stream, 0, 3);
    node_leave(a);
    bsk_log_extent log;
    WAIT_UNTIL(c->w, !c->store->extent(c->store, bsk_text(stream), &log) && log.start == 3);
}

static void describe_node(void *text, const bsk_node_info *node) {
    strcat(strcat(text, node->name), *node->error ? "? " : " ");
}

static void describe_channel(void *text, const bsk_channel_info *channel) {
    sprintf((char *)text + strlen(text), "%s@%s ", channel->address, channel->owner);
}

static bsk_err describe(test_node *asked, char *text) {
    *text = '\0';
    return bsk_survey(asked->bus.bus,
                      BSK_OPTIONS(bsk_survey_options, .user = text, .node = describe_node,
                                  .channel = describe_channel),
                      PATIENCE_MS);
}

static void a_survey_shows_the_nodes_and_what_each_owns(void **state) {
    THREE_NODES(c, state);
    const char *at_rest = address_at(a, b, "stream:s"), *queue = address_at(a, b, "queue:q");
    char got[256], wanted[256];
    store_through(a, at_rest, 0, 1);
    open_consumer(&a->bus, queue, NULL);
    node_isolate(third);
    world_pass(c->w, 100);
    assert_ok(describe(a, got));
    snprintf(wanted, sizeof wanted, "%s@b %s@b ", queue, at_rest);
    assert_contains(got, wanted);
    assert_true(strncmp(got, "a b c? ", 7) == 0 || strncmp(got, "a c? b ", 7) == 0);
    world_pass(c->w, LEASE_MS);
    assert_err(describe(third, got), BSK_EUNREACHABLE);
}

static void a_removed_stream_is_not_listed_by_its_former_owner(void **state) {
    THREE_NODES(c, state);
    char address[32], got[1024];
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 16; i++) {
            snprintf(address, sizeof address, "stream:s%d", i);
            if (round == 0) store_through(a, address, 0, 1);
            else assert_ok(bsk_remove(a->bus.bus, address, NULL, PATIENCE_MS, NULL));
        }
        if (round == 0) cluster_add_node(c);
        world_pass(c->w, LEASE_MS);
    }
    assert_ok(describe(a, got));
    assert_null(strstr(got, "stream:"));
}

static void a_topic_reaches_every_node_in_each_publishers_order(void **state) {
    THREE_NODES(c, state);
    bsk_consumer *small = open_consumer(&a->bus, "topic:t.*", CONSUMER_WITH(.window_bytes = 256));
    bsk_consumer *limited = open_consumer(&b->bus, "topic:t.x", CONSUMER_WITH(.limit = 150));
    for (int i = 0; i < 3; i++) {
        bsk_producer *producer = open_producer(&c->nodes[i].bus, "topic:t.x", NULL);
        for (int n = 0; n < 100; n++) {
            publish_numbers(producer, 100 * i + n, 1);
            if (n % 10 == 0) world_settle(c->w);
        }
    }
    int next[] = {0, 100, 200};
    for (int i = 0; i < 450; i++) {
        bsk_delivery *got;
        assert_ok(bsk_next(i < 300 ? small : limited, PATIENCE_MS, &got));
        if (i < 300) assert_int_equal(number_of(got), next[number_of(got) / 100]++);
        assert_ok(bsk_ack(got, NULL));
    }
    expect_no_message(&b->bus, limited);
    expect_no_error(&a->bus, small);
    assert_int_equal(stats_of(open_producer(&third->bus, "topic:other", NULL)).consumers, 0);
}

static void publish_errors_on_each_node(test_cluster *c, int count) {
    for (test_node *n = c->nodes; n < c->nodes + c->count; n++) {
        bsk_producer *producer = open_producer(&n->bus, "topic:t.x", NULL);
        for (int i = 0; i < count; i++) assert_ok(bsk_publish_error(producer, "oh", PATIENCE_MS));
        expect_acks(producer, 0, (uint64_t)count);
        close_producer(&n->bus, producer);
    }
    world_pass(c->w, 10);
}

static void errors_published_on_any_node_reach_a_subscriber_that_reads_them(void **state) {
    THREE_NODES(c, state);
    bsk_consumer *subscriber = open_consumer(&a->bus, "topic:t.*", NULL);
    for (int round = 0; round < 10; round++) { /* more than any node would leave unread */
        publish_errors_on_each_node(c, 20);
        for (int i = 0; i < 3 * 20; i++) {
            const bsk_channel_error *error = expect_error(subscriber, BSK_PUBLISHED_ERROR);
            assert_string_equal(error->text, "oh");
            assert_string_equal(error->address, "topic:t.x");
        }
        expect_no_error(&a->bus, subscriber);
    }
}

static void a_burst_of_errors_on_every_node_waits_for_the_subscriber(void **state) {
    THREE_NODES(c, state);
    bsk_consumer *subscriber = open_consumer(&a->bus, "topic:t.*", NULL);
    for (int round = 0; round < 3; round++) {
        publish_errors_on_each_node(c, 100);
        uint64_t heard = 0, lost = 0;
        for (const bsk_channel_error *error; !bsk_next_error(subscriber, 1000, &error);)
            *(error->kind == BSK_ERRORS_LOST ? &lost : &heard) += error->count;
        assert_int_equal(heard, 3 * 100);
        assert_int_equal(lost, 0);
    }
}

static void a_joiners_first_publish_reaches_the_others_subscribers(void **state) {
    for (int round = 0; round < 10; round++, world_renew(*state)) {
        test_cluster *c = cluster_start(*state, 2);
        bsk_consumer *subscriber = open_consumer(&c->nodes[0].bus, "topic:t", NULL);
        test_node *joiner = cluster_add_member(c);
        test_bus *client = &c->nodes[1].bus; /* its runtime is already looking for the new bus */
        bsk_bus *remote;
        bsk_producer *eager;
        assert_ok(bsk_bus_connect_node(client->rt, id_of(joiner), 0, &remote));
        assert_ok(bsk_producer_open(remote, "topic:t", NULL, 0, &eager));
        publish_numbers(eager, 0, 1);
        assert_ok(node_open_bus(joiner));
        ack_numbers(subscriber, 0, 1);
        bsk_producer_close(eager);
        bsk_bus_close(remote);
        node_leave(joiner);
        world_pass(c->w, LEASE_MS);
        expect_no_error(client, subscriber);
    }
}

static void a_subscriber_is_told_again_when_a_lost_node_has_gone_for_good(void **state) {
    THREE_NODES(c, state);
    bsk_consumer *subscriber = open_consumer(&a->bus, "topic:t", NULL);
    bsk_producer *producer = open_producer(&b->bus, "topic:t", NULL);
    assert_ok(bsk_hub_cut(c->w->hub, id_of(a), id_of(b)));
    expect_error(subscriber, BSK_GAP);
    publish_numbers(producer, 0, 1);
    expect_acks(producer, 0, 1);
    node_isolate(b);
    world_pass(c->w, 2 * LEASE_MS);
    expect_error(subscriber, BSK_GAP);
    world_pass(c->w, 2 * LEASE_MS);
    expect_no_error(&a->bus, subscriber);
}

static void a_subscriber_is_told_when_a_node_is_out_of_reach(void **state) {
    THREE_NODES(c, state);
    bsk_consumer *before = open_consumer(&a->bus, "topic:t", NULL);
    bsk_producer *producer = open_producer(&b->bus, "topic:t", NULL);
    assert_ok(bsk_hub_cut(c->w->hub, id_of(a), id_of(b)));
    bsk_consumer *subscribers[] = {before, open_consumer(&a->bus, "topic:t", NULL)};
    for (int i = 0; i < 2; i++) expect_error(subscribers[i], BSK_GAP);
    node_heal(a);
    for (int i = 0; i < 2; i++) expect_error(subscribers[i], BSK_GAP);
    publish_numbers(producer, 0, 1);
    for (int i = 0; i < 2; i++) ack_numbers(subscribers[i], 0, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_node_serves_any_stream_and_queue),
        cmocka_unit_test(bad_options_join_nothing),
        cmocka_unit_test(renewal_is_one_write_however_much_a_node_owns),
        cmocka_unit_test(a_leaver_hands_over_within_a_second_though_work_is_held),
        cmocka_unit_test(the_last_node_waits_for_its_consumers),
        cmocka_unit_test(a_joiner_takes_its_share_from_under_the_clients),
        cmocka_unit_test(a_silent_owner_is_replaced_once_its_lease_ends),
        cmocka_unit_test(a_deposed_owner_gives_no_stale_answer),
        cmocka_unit_test(a_reader_gets_what_a_mistaken_node_stored),
        cmocka_unit_test(nodes_that_each_point_at_the_other_pass_nothing_round),
        cmocka_unit_test(requests_end_while_the_owner_reaches_only_the_store),
        cmocka_unit_test(a_node_without_its_lease_owns_nothing),
        cmocka_unit_test(retention_goes_on_at_the_next_owner),
        cmocka_unit_test(a_survey_shows_the_nodes_and_what_each_owns),
        cmocka_unit_test(a_removed_stream_is_not_listed_by_its_former_owner),
        cmocka_unit_test(a_topic_reaches_every_node_in_each_publishers_order),
        cmocka_unit_test(errors_published_on_any_node_reach_a_subscriber_that_reads_them),
        cmocka_unit_test(a_burst_of_errors_on_every_node_waits_for_the_subscriber),
        cmocka_unit_test(a_joiners_first_publish_reaches_the_others_subscribers),
        cmocka_unit_test(a_subscriber_is_told_again_when_a_lost_node_has_gone_for_good),
        cmocka_unit_test(a_subscriber_is_told_when_a_node_is_out_of_reach),
    };
    return RUN_ON_SIM(tests);
}
