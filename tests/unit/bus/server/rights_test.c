/* What each right allows, and how a refusal names it. */
#include "support/bank.h"
#include "support/bus_stream.h"
#include "support/rights_broker.h"

#include "bus/protocol/address.h"
#include <busker/admin.h>
#include <busker/client.h>
#include <busker/node.h>

static void a_grant_must_cover_the_whole_of_a_pattern(void **state) {
    (void)state;
    static const struct {
        const char *list, *subject;
        bool covered;
    } cases[] = {
        {"topic:a.>", "topic:a.b.c", true},
        {"topic:a.>", "topic:a.*.>", true},
        {"topic:a.>", "topic:a", false},
        {"topic:a.>", "topic:*.b", false},
        {"topic:a.*", "topic:a.*", true},
        {"topic:a.*", "topic:a.>", false},
        {"topic:a.b", "topic:a.*", false},
        {"topic:>", "queue:a", false},
        {" queue:a\tstream:>", "stream:b", true},
        {"stream:a", "stream:a.dead.g", false},
        {"stream:>", "stream:@spaces.0", false},
        {"stream:@spaces.*", "stream:@spaces.0", true},
        {"", "topic:a", false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (bsk_patterns_cover(cases[i].list, true, bsk_text(cases[i].subject)) != cases[i].covered)
            fail_msg("'%s' and '%s'", cases[i].list, cases[i].subject);
}

static void malformed_access_is_named(void **state) {
    (void)state;
    bsk_rights *rights;
    bsk_curve_key key = net_keypair().public_key;
    assert_ok(bsk_rights_new(&rights));
    assert_err(bsk_rights_add(rights, &ACCESS(.consume = "queue:a plant.>")), BSK_EINVAL);
    assert_contains(bsk_detail(), "consume: bad pattern 'plant.>'");
    char name[65] = "";
    assert_refusal(bsk_rights_add(rights, &ACCESS(.name = memset(name, 'n', 64))), BSK_EINVAL,
                   "a sender's name is at most 63 bytes");
    assert_ok(bsk_rights_add(rights, &ACCESS(.name = "a", .keys = &key, .key_count = 1)));
    assert_err(bsk_rights_add(rights, &ACCESS(.name = "b", .keys = &key, .key_count = 1)),
               BSK_EEXISTS);
    bsk_rights_free(rights);
}

static void refuse_pending(void *user, const bsk_pending_info *message) {
    (void)user;
    fail_msg("offset %d was listed", (int)message->offset);
}

static void a_key_does_what_it_may_and_a_refusal_names_the_right(void **state) {
    broker *s = start_broker(
        *state,
        ACCESS(.name = "sensors", .publish = "topic:plant.> stream:s", .consume = "topic:plant.*"),
        ACCESS(.name = "ops", .admin = true));
    test_bus *b = &connect_as(s, FIRST)->b, *ops = &connect_as(s, SECOND)->b;
    bsk_consumer *in = open_consumer(b, "topic:plant.*", NULL);
    publish_numbers(open_producer(b, "topic:plant.a", NULL), 0, 1);
    assert_string_equal(bsk_sender_name(take(in, 0, 1)), "sensors");
    store_numbers(b, 0, 1);
    assert_int_equal(info_of(b, STREAM).end, 1);
    assert_denied(try_publish(b, "queue:q"), "sensors lacks the right 'publish' for queue:q");
    assert_denied(try_consume(b, "topic:plant.>"), "'consume'");
    assert_denied(try_consume(b, STREAM), "'consume'");
    assert_denied(
        bsk_stream_get_info(b->bus, "stream:t", PATIENCE_MS, BSK_OPTIONS(bsk_stream_info)),
        "'consume'");
    assert_denied(bsk_retain(b->bus, STREAM, NULL, PATIENCE_MS), "'admin'");
    assert_denied(bsk_remove(b->bus, STREAM, NULL, PATIENCE_MS, NULL), "'admin'");
    assert_denied(bsk_survey(b->bus, NULL, PATIENCE_MS), "'admin'");
    bsk_pending_options pending = {sizeof pending, .group = "g", .visit = refuse_pending};
    assert_denied(bsk_list_pending(b->bus, STREAM, &pending, PATIENCE_MS), "'admin'");
    assert_err(bsk_list_pending(ops->bus, STREAM, &pending, PATIENCE_MS), BSK_ENOTFOUND);
    assert_denied(try_consume(ops, STREAM), "'consume'");
    assert_ok(bsk_survey(ops->bus, NULL, PATIENCE_MS));
    assert_ok(bsk_remove(ops->bus, STREAM, NULL, PATIENCE_MS, NULL));
}

static void spaces_need_their_own_right(void **state) {
    broker *s = start_broker(*state, ACCESS(.name = "a", .spaces = "plant.*"),
                             ACCESS(.name = "b", .consume = "stream:>", .apps = ">"));
    assert_ok(bsk_spaces_open(s->bus, NULL, &s->spaces));
    bsk_space_change change = bsk_space_change_put("thing", "name", bsk_text("value"));
    bsk_spaces *spaces;
    assert_ok(bsk_spaces_connect(connect_as(s, FIRST)->b.bus, &spaces));
    assert_ok(bsk_space_edit(spaces, "plant.a", &change, 1, NULL, PATIENCE_MS, NULL));
    assert_denied(bsk_space_edit(spaces, "office", &change, 1, NULL, PATIENCE_MS, NULL),
                  "'spaces' for office");
    bsk_spaces_close(spaces);
    test_bus *other = &connect_as(s, SECOND)->b;
    assert_ok(bsk_spaces_connect(other->bus, &spaces));
    assert_denied(bsk_space_edit(spaces, "plant.a", &change, 1, NULL, PATIENCE_MS, NULL),
                  "'spaces'");
    bsk_spaces_close(spaces);
    assert_denied(try_consume(other, "stream:@spaces.0"), "'consume'");
}

static void a_reader_of_spaces_reads_and_follows_but_cannot_edit(void **state) {
    broker *s = start_broker(*state, ACCESS(.name = "a", .read_spaces = "of.$name"),
                             ACCESS(.name = "b", .read_apps = ">"));
    assert_ok(bsk_spaces_open(s->bus, NULL, &s->spaces));
    bsk_space_change change = bsk_space_change_put("thing", "name", bsk_text("value"));
    bsk_spaces *spaces;
    bsk_proxy *proxy;
    assert_ok(bsk_spaces_connect(connect_as(s, FIRST)->b.bus, &spaces));
    assert_ok(bsk_proxy_open(spaces, "of.a", NULL, PATIENCE_MS, &proxy));
    assert_ok(bsk_proxy_wait(proxy, PATIENCE_MS));
    assert_denied(bsk_space_edit(spaces, "of.a", &change, 1, NULL, PATIENCE_MS, NULL),
                  "a lacks the right 'spaces' for of.a");
    assert_ok(bsk_space_edit(s->spaces, "of.a", &change, 1, NULL, PATIENCE_MS, NULL));
    const bsk_snapshot *seen = bsk_proxy_snapshot(proxy);
    while (!bsk_snapshot_version(seen)) {
        bsk_snapshot_unref(seen);
        assert_ok(bsk_proxy_wait(proxy, PATIENCE_MS));
        seen = bsk_proxy_snapshot(proxy);
    }
    bsk_snapshot_unref(seen);
    bsk_proxy_close(proxy);
    bsk_history *history;
    assert_ok(bsk_read_space_history(spaces, "of.a", NULL, PATIENCE_MS, &history));
    assert_int_equal(history->version, 1);
    bsk_release(history);
    assert_denied(bsk_read_space(spaces, "of.b", NULL, PATIENCE_MS, &seen),
                  "'spaces' for of.b, and 'read_spaces' too");
    bsk_spaces_close(spaces);

    assert_ok(bsk_spaces_connect(connect_as(s, SECOND)->b.bus, &spaces));
    assert_denied(bsk_read_space(spaces, "of.a", NULL, PATIENCE_MS, &seen), "'read_spaces'");
    bsk_spaces_close(spaces);
}

static void a_reader_of_an_application_reads_and_watches_but_cannot_command(void **state) {
    broker *s = start_broker(*state, ACCESS(.name = "a", .read_apps = "bank"),
                             ACCESS(.name = "b", .read_apps = "shop", .read_spaces = ">"));
    assert_ok(bsk_app_open(s->bus,
                           BSK_OPTIONS(bsk_schema, "bank", BSK_ENTITIES(account), .partitions = 1,
                                       .views = VIEWS(BALANCES("sums", .intake = SYNC))),
                           &s->app));
    test_bus *b = &connect_as(s, FIRST)->b;
    test_bank host = {s->w, .app = s->app}, reader = {.w = s->w}, stranger = {.w = s->w};
    assert_ok(bsk_app_connect(b->bus, "bank", &reader.app));
    bsk_consumer *watcher = open_consumer(b, "topic:@bank.sums", NULL);
    assert_denied(try_transfer(&reader, "ada", (transfer){.cents = 1}, NULL, NULL),
                  "a lacks the right 'apps' for bank");
    assert_denied(bsk_projection_rebuild(reader.app, "sums", PATIENCE_MS), "'admin'");
    deposit(&host, "ada", 5);
    bsk_delivery *change;
    assert_ok(bsk_next(watcher, PATIENCE_MS, &change));
    assert_true(bsk_bytes_equal(bsk_payload(change), bsk_text("5")));
    assert_ok(bsk_ack(change, NULL));
    expect_balance(&reader, "ada", 5, 1);
    expect_rows(&reader, "sums", "ada=5");
    bsk_history *history;
    assert_ok(bsk_read_history(reader.app, "account", "ada", NULL, PATIENCE_MS, &history));
    assert_int_equal(history->count, 1);
    bsk_release(history);
    bsk_app_close(reader.app);

    assert_ok(bsk_app_connect(connect_as(s, SECOND)->b.bus, "bank", &stranger.app));
    assert_denied(bsk_read_history(stranger.app, "account", "ada", NULL, PATIENCE_MS, &history),
                  "'apps' for bank, and 'read_apps' too");
    bsk_app_close(stranger.app);
}

static void reading_an_application_opens_only_its_own_views(void **state) {
    broker *s = start_broker(*state, ACCESS(.name = "a", .read_apps = "bank"),
                             ACCESS(.name = "b", .apps = ">"));
    test_bus *b = &connect_as(s, FIRST)->b, *any = &connect_as(s, SECOND)->b;
    open_consumer(b, "topic:@bank.>", NULL);
    open_consumer(any, "topic:@shop.*", NULL);
    static const char *const others[] = {"topic:@banks.sums", "topic:@shop.bank", "topic:@bank",
                                         "topic:xbank.sums",  "topic:*.sums",     "stream:@bank.0"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_denied(try_consume(b, others[i]), "'consume'");
    assert_denied(try_publish(b, "topic:@bank.sums"), "'publish'");
    assert_denied(try_consume(any, "topic:@spaces.>"), "'consume'");
    assert_denied(try_consume(any, "topic:@.a"), "'consume'");
}

static void actors_need_their_own_right(void **state) {
    broker *s = start_broker(*state, ACCESS(.name = "a", .publish = "topic:>"),
                             ACCESS(.name = "b", .actors = true));
    net_node *guest = connect_as(s, FIRST)->node;
    bsk_pid target = s->node->probe->pid, directory;
    assert_denied(bsk_ask(guest->rt, target, QUERY(1), PATIENCE_MS, BSK_NO_OUT), "'actors'");
    assert_denied(bsk_find(guest->rt, s->node->id, "probe", PATIENCE_MS, NULL), "'actors'");
    assert_ok(bsk_lookup(s->node->rt, "busker.directory", &directory));
    assert_denied(bsk_ask(guest->rt, directory, QUERY(1), PATIENCE_MS, BSK_NO_OUT), "'actors'");
    assert_denied(bsk_spawn_on(guest->rt, s->node->id,
                               (bsk_state){probe_state(guest->probe).type, NULL}, BSK_NO_MSG, NULL,
                               PATIENCE_MS, NULL),
                  "'actors'");
    assert_denied(bsk_spawn_child_on(guest->rt, s->node->id,
                                     (bsk_state){probe_state(guest->probe).type, NULL}, BSK_NO_MSG,
                                     NULL, PATIENCE_MS, NULL),
                  "'actors'");
    assert_denied(bsk_inspect_node(guest->rt, s->node->id, NULL, PATIENCE_MS), "'admin'");
    assert_ok(probe_call(guest->probe, (bsk_stop), target));
    assert_contains(expect(guest->probe, "error(EDENIED)").text, "'actors'");
    assert_ok(probe_watch(guest->probe, target));
    expect(guest->probe, "down(absent)");
    net_assert_talks(connect_as(s, SECOND)->node, s->node);
    probe *open_to_all =
        probe_new(s->w, s->node->rt, BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_GUESTS));
    assert_ok(bsk_ask(guest->rt, open_to_all->pid, QUERY(1), PATIENCE_MS, BSK_NO_OUT));
}

static bsk_err fail_as_told(bsk_ctx *ctx, bsk_none *none, const fault *msg) {
    (void)ctx;
    (void)none;
    return (bsk_err)msg->value;
}
BSK_ACTOR(fragile, bsk_none, (fault, fail_as_told));

static void a_childs_node_needs_no_right_on_its_parents(void **state) {
    broker *s = start_broker(*state, ACCESS(.name = "a", .publish = "topic:>"),
                             ACCESS(.name = "b", .actors = true));
    net_node *guest = connect_as(s, FIRST)->node;
    assert_ok(bsk_export(guest->rt, BSK_ACTOR_TYPE(fragile), NULL));
    bsk_supervision *resume = BSK_OPTIONS(bsk_supervision, .directive = BSK_RESUME);
    bsk_pid child;
    assert_ok(bsk_spawn_child_on(s->node->rt, guest->id, BSK_ZERO_STATE(fragile), BSK_NO_MSG,
                                 BSK_OPTIONS(bsk_child_options, .supervision = resume), PATIENCE_MS,
                                 &child));
    for (int i = 0; i < 2; i++)
        assert_err(bsk_ask(guest->rt, child, FAULT(BSK_EDAMAGED), PATIENCE_MS, BSK_NO_OUT),
                   BSK_EDAMAGED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_grant_must_cover_the_whole_of_a_pattern),
        cmocka_unit_test(malformed_access_is_named),
        cmocka_unit_test(a_key_does_what_it_may_and_a_refusal_names_the_right),
        cmocka_unit_test(spaces_need_their_own_right),
        cmocka_unit_test(a_reader_of_spaces_reads_and_follows_but_cannot_edit),
        cmocka_unit_test(a_reader_of_an_application_reads_and_watches_but_cannot_command),
        cmocka_unit_test(reading_an_application_opens_only_its_own_views),
        cmocka_unit_test(actors_need_their_own_right),
        cmocka_unit_test(a_childs_node_needs_no_right_on_its_parents),
    };
    return RUN_ON_THREADS(tests);
}
