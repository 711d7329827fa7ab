/* Rights, over encrypted links. Some clients here send mail of their own making. */
#include "net/resolver.h"
#include "support/bank.h"
#include "support/bus_stream.h"
#include "support/net_node.h"

#include "bus/client/handle.h"
#include "bus/client/producer.h"
#include "bus/protocol/address.h"
#include <busker/admin.h>
#include <busker/app.h>
#include <busker/client.h>
#include <busker/loop.h>
#include <busker/node.h>
#include <busker/space.h>

#define ACCESS(...) ((bsk_access){.size = sizeof(bsk_access), __VA_ARGS__})

enum { FIRST, SECOND, KEYS };

typedef struct {
    world *w;
    net_node *node;
    bsk_keypair own, keys[KEYS];
    bsk_bus *bus;
    bsk_spaces *spaces;
    bsk_app *app;
} broker;

typedef struct {
    test_bus b;
    net_node *node;
} client;

static bsk_rights *rights_for(broker *s, bsk_access first, bsk_access second) {
    bsk_rights *rights;
    assert_ok(bsk_rights_new(&rights));
    bsk_access each[] = {first, second};
    for (size_t i = 0; i < KEYS; i++) {
        each[i].keys = &s->keys[i].public_key;
        each[i].key_count = each[i].name || each[i].publish;
        assert_ok(bsk_rights_add(rights, &each[i]));
    }
    return rights;
}

static void close_broker(void *block) {
    broker *s = block;
    bsk_app_close(s->app);
    bsk_spaces_close(s->spaces);
    bsk_bus_close(s->bus);
}

static broker *start_broker(world *w, bsk_access first, bsk_access second) {
    broker *s = world_alloc(w, sizeof *s, close_broker);
    *s = (broker){w, .own = net_keypair(), .keys = {net_keypair(), net_keypair()}};
    bsk_rights *rights = rights_for(s, first, second);
    s->node = net_node_new(
        w, NET(.listen = FREE_PORT, .keypair = &s->own, .rights = rights, .serve_directory = true));
    bsk_rights_free(rights);
    bsk_store *store = world_adopt_store(w, memory_store_new());
    assert_ok(bsk_bus_open(s->node->rt, BSK_OPTIONS(bsk_bus_options, .serve = true, .store = store),
                           &s->bus));
    return s;
}

static void change_rights(broker *s, bsk_access first, bsk_access second) {
    bsk_rights *rights = rights_for(s, first, second);
    assert_ok(bsk_net_set_rights(s->node->net, rights));
    bsk_rights_free(rights);
}

static void close_client(void *block) {
    test_bus *b = block;
    for (size_t i = 0; i < BUS_HANDLES; i++) {
        bsk_producer_close(b->producers[i]);
        bsk_consumer_close(b->consumers[i]);
    }
    bsk_bus_close(b->bus);
}

static client *connect_as(broker *s, int key) {
    client *c = world_alloc(s->w, sizeof *c, close_client);
    c->node = net_node_new(s->w, NET(.keypair = &s->keys[key], .server_key = &s->own.public_key));
    c->b = (test_bus){s->w, THROUGH_BROKER, .rt = c->node->rt, .net = c->node->net};
    assert_ok(bsk_bus_connect(c->b.net, s->node->url, PATIENCE_MS, &c->b.bus));
    return c;
}

#define assert_denied(call, said) \
    (assert_err(call, BSK_EDENIED), assert_contains(bsk_detail(), said))
#define try_consume(b, address) \
    bsk_consumer_open((b)->bus, address, NULL, PATIENCE_MS, &(bsk_consumer *){0})
#define try_publish(b, address) \
    bsk_producer_open((b)->bus, address, NULL, PATIENCE_MS, &(bsk_producer *){0})

static bsk_err send_open(const broker *s, const client *from, const bsk_open_mail *open) {
    bsk_pid router;
    assert_ok(bsk_find(from->b.rt, s->node->id, BSK_BUS_NAME, PATIENCE_MS, &router));
    return bsk_ask(from->b.rt, router, BSK_MSG(bsk_open_mail, open), PATIENCE_MS, BSK_NO_OUT);
}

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

static void the_senders_name_is_stored_and_survives_death(void **state) {
    broker *s = start_broker(*state, ACCESS(.name = "sensors", .publish = STREAM),
                             ACCESS(.name = "ops", .consume = "stream:>", .admin = true));
    store_numbers(&connect_as(s, FIRST)->b, 0, 2);
    test_bus *b = &connect_as(s, SECOND)->b;
    bsk_consumer *in = join_group(b);
    bsk_delivery *got = take(in, 0, 1);
    assert_string_equal(bsk_sender_name(got), "sensors");
    assert_ok(bsk_give_up(got, "no"));
    ack_numbers(in, 1, 1);
    assert_text_equal(header_of(take(open_consumer(b, DEAD_LETTERS, NULL), 0, 1), "busker-sender"),
                      "sensors");
    assert_ok(bsk_redrive(b->bus, STREAM, BSK_OPTIONS(bsk_repair_options, .group = "g"),
                          PATIENCE_MS, NULL));
    assert_string_equal(bsk_sender_name(take(in, 0, 1)), "sensors");
}

static bsk_err note_sender(void *name, const bsk_event *event, bsk_storages *state,
                           bsk_intents *to) {
    (void)name, (void)state;
    return bsk_intend_add(to, "senders", bsk_text(event->sender), 1);
}

static void a_projector_sees_the_senders_name(void **state) {
    broker *s = start_broker(*state, ACCESS(.name = "sensors", .publish = STREAM), ACCESS());
    store_numbers(&connect_as(s, FIRST)->b, 0, 2);
    bsk_projector projector = {sizeof projector, "p", note_sender,
                               .intake = BSK_OPTIONS(bsk_intake, .stream = STREAM)};
    bsk_view view = {sizeof view, "senders", BSK_COUNT, .projector = "p"};
    bsk_schema schema = {sizeof schema, "app", .views = BSK_LIST(bsk_view, &view),
                         .projectors = BSK_LIST(bsk_projector, &projector)};
    bsk_app *app;
    bsk_view_rows *page;
    assert_ok(bsk_app_open(s->bus, &schema, &app));
    bsk_err err = bsk_read_view(app, "senders", NULL, PATIENCE_MS, &page);
    bsk_app_close(app);
    assert_ok(err);
    assert_int_equal(page->count, 1);
    assert_text_equal(page->rows->key, "sensors");
    assert_int_equal(page->rows->number, 2);
    bsk_release(page);
}

static void nobody_passes_for_another_sender(void **state) {
    broker *s = start_broker(*state, ACCESS(.name = "a", .publish = STREAM),
                             ACCESS(.name = "b", .publish = STREAM, .consume = STREAM));
    client *owner = connect_as(s, FIRST), *forger = connect_as(s, SECOND);
    bsk_producer *out = open_producer(&owner->b, STREAM, NULL);
    publish_numbers(out, 0, 1);
    expect_acks(out, 0, 1);
    bsk_open_mail open = BUSKER__V1__OPEN__INIT;
    bsk_handle_lock(&out->core);
    open.producer_id = out->id;
    bsk_pid channel = out->core.channel;
    bsk_handle_unlock(&out->core);
    open.address = bsk_to_proto(bsk_text(STREAM));
    open.sender = bsk_to_proto(bsk_text("a"));
    assert_denied(send_open(s, forger, &open), "another sender");
    assert_err(
        bsk_ask(forger->b.rt, channel, BSK_MSG(bsk_open_mail, &open), PATIENCE_MS, BSK_NO_OUT),
        BSK_EPROTOCOL);
    open.routed = true;
    assert_denied(send_open(s, forger, &open), "'everything'");
    publish_numbers(out, 1, 1);
    expect_acks(out, 1, 1);

    bsk_producer *lying = open_producer(&forger->b, STREAM, NULL);
    bsk_open_batch open_batch = {0};
    bsk_batch *batch;
    assert_non_null(bsk_open_batch_add(&open_batch, NULL, 0, bsk_text("2")));
    assert_ok(bsk_open_batch_seal(&open_batch, NULL, &batch));
    bsk_put(batch->sender, bsk_text("a"));
    bsk_handle_lock(&lying->core);
    bool sent = bsk_handle_send(
        &lying->core, BSK_MSG(bsk_publish_mail, &(bsk_publish_mail){.slice = bsk_whole(batch)}));
    bsk_handle_unlock(&lying->core);
    bsk_batch_unref(batch);
    bsk_open_batch_free(&open_batch, NULL);
    assert_true(sent);
    bsk_consumer *in = open_reader(&forger->b);
    ack_numbers(in, 0, 2);
    assert_string_equal(bsk_sender_name(take(in, 2, 1)), "b");
}

static void a_key_with_no_name_passes_for_nobody(void **state) {
    broker *s = start_broker(*state, ACCESS(.name = "a", .publish = "stream:>"),
                             ACCESS(.publish = "stream:> queue:>"));
    client *named = connect_as(s, FIRST), *nameless = connect_as(s, SECOND);
    bsk_producer *out = open_producer(&named->b, STREAM, NULL);
    bsk_open_mail open = BUSKER__V1__OPEN__INIT;
    bsk_handle_lock(&out->core);
    open.producer_id = out->id;
    bsk_handle_unlock(&out->core);
    open.address = bsk_to_proto(bsk_text(STREAM));
    assert_denied(send_open(s, nameless, &open), "another sender");
    store_numbers(&nameless->b, 0, 1);

    assert_denied(try_publish(&nameless->b, DEAD_LETTERS), "needs a name");
    open_producer(&nameless->b, "queue:s.dead.g", NULL);
    open_producer(&named->b, DEAD_LETTERS, NULL);
}

static void a_name_stands_in_each_kind_of_pattern(void **state) {
    bsk_access device = ACCESS(.name = "a", .publish = "topic:$name.> queue:to-$name.$name",
                               .consume = "stream:commands.$name", .spaces = "of.$name");
    broker *s = start_broker(*state, device, ACCESS(.name = "b"));
    test_bus *b = &connect_as(s, FIRST)->b;
    open_producer(b, "topic:a.x", NULL);
    open_producer(b, "queue:to-a.a", NULL);
    open_consumer(b, "stream:commands.a", NULL);
    assert_denied(try_publish(b, "topic:b.x"), "'publish'");
    assert_denied(try_publish(b, "topic:$name.x"), "'publish'");
    assert_denied(try_consume(b, "stream:commands.ab"), "'consume'");
    assert_ok(bsk_spaces_open(s->bus, NULL, &s->spaces));
    bsk_space_change change = bsk_space_change_put("thing", "name", bsk_text("value"));
    bsk_spaces *spaces;
    assert_ok(bsk_spaces_connect(b->bus, &spaces));
    assert_ok(bsk_space_edit(spaces, "of.a", &change, 1, NULL, PATIENCE_MS, NULL));
    assert_denied(bsk_space_edit(spaces, "of.b", &change, 1, NULL, PATIENCE_MS, NULL), "'spaces'");
    bsk_spaces_close(spaces);
}

static void no_name_widens_a_pattern_or_overlaps_anothers_keys(void **state) {
    (void)state;
    bsk_rights *rights;
    assert_ok(bsk_rights_new(&rights));
    const char *names[] = {"*", ">", "a.b", "a topic:b", "a\ttopic:b", "@shop", "dead", "", NULL};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_refusal(bsk_rights_add(rights, &ACCESS(.name = names[i], .consume = "topic:$name")),
                       BSK_EINVAL, "sender's name");
        assert_refusal(bsk_rights_add(rights, &ACCESS(.name = names[i], .own_keys = STREAM)),
                       BSK_EINVAL, "sender's name");
    }
    assert_ok(
        bsk_rights_add(rights, &ACCESS(.name = "a.b", .consume = "topic:a", .own_keys = " ")));
    assert_refusal(bsk_rights_add(rights, &ACCESS(.name = "queue", .publish = "$name:q")),
                   BSK_EINVAL, "must begin with");
    char name[64] = "";
    assert_refusal(bsk_rights_add(rights, &ACCESS(.name = memset(name, 'n', 63),
                                                  .publish = "topic:$name$name$name$name")),
                   BSK_EINVAL, "the limit is 255");
    assert_refusal(bsk_rights_add(rights, &ACCESS(.name = "a", .own_keys = STREAM " queue:q")),
                   BSK_EINVAL, "only for streams, not 'queue:q'");
    assert_refusal(
        bsk_rights_add(rights, &ACCESS(.name = "a", .own_keys = STREAM, .everything = true)),
        BSK_EINVAL, "'everything'");
    bsk_rights_free(rights);
}

#define publish_to(b, address, ...) \
    bsk_bus_publish((b)->bus, address, bsk_text("0"), MESSAGE_WITH(__VA_ARGS__), PATIENCE_MS)
#define assert_not_own(call) assert_refusal(call, BSK_EFAILED, "only its own name as a key")

static bsk_err find_value(test_bus *b, const char *key) {
    bsk_delivery *value;
    bsk_err err = bsk_get_latest(b->bus, STREAM, bsk_text(key), PATIENCE_MS, &value);
    bsk_latest_free(value);
    return err;
}

static void own_keys_keep_a_sender_from_anothers_values(void **state) {
    broker *s =
        start_broker(*state,
                     ACCESS(.name = "a", .publish = "stream:s stream:s.> stream:t",
                            .own_keys = STREAM " stream:u"),
                     ACCESS(.name = "ab", .publish = STREAM, .consume = STREAM, .admin = true));
    test_bus *a = &connect_as(s, FIRST)->b, *other = &connect_as(s, SECOND)->b;
    assert_ok(bsk_retain_latest(other->bus, STREAM, true, PATIENCE_MS));
    bsk_bytes theirs = bsk_text("ab");
    assert_ok(publish_to(other, STREAM, .key = theirs));
    assert_not_own(publish_to(a, STREAM, .key = theirs));
    assert_not_own(publish_to(a, STREAM, .key = bsk_text("b.a")));
    assert_not_own(publish_to(a, STREAM, .key = theirs, .deletes = true));
    assert_not_own(publish_to(a, STREAM, .key = theirs, .delay_ms = 60000));
    assert_not_own(publish_to(a, STREAM, .key = theirs, .expect = &(uint64_t){0}));
    assert_not_own(publish_to(a, DEAD_LETTERS, .key = theirs));
    assert_true(info_of(a, STREAM).end == 1 && info_of(a, STREAM).delayed == 0);
    assert_ok(find_value(other, "ab"));

    assert_ok(publish_to(a, STREAM, .key = bsk_text("a")));
    assert_ok(publish_to(a, STREAM, .key = bsk_text("a.door"), .delay_ms = 60000));
    assert_ok(publish_to(a, STREAM, .key = bsk_text("a"), .deletes = true));
    assert_ok(publish_to(a, STREAM, .type = "no key"));
    assert_ok(publish_to(a, "stream:t", .key = theirs));
    assert_denied(try_publish(a, "stream:u"), "'publish'");
}

static bool count_listed(void *user, const bsk_scheduled_info *message) {
    (void)message;
    ++*(int *)user;
    return true;
}

static int scheduled_for(test_bus *b) {
    int count = 0;
    assert_ok(bsk_list_scheduled(b->bus, STREAM, PATIENCE_MS, count_listed, &count));
    return count;
}

static bsk_err cancel(test_bus *b, const char *name, const char *sender) {
    return bsk_cancel_scheduled(b->bus, STREAM, name, sender, PATIENCE_MS);
}

static void ids_and_schedules_belong_to_their_sender(void **state) {
    broker *s = start_broker(*state, ACCESS(.name = "a", .publish = STREAM),
                             ACCESS(.name = "ab", .publish = STREAM));
    test_bus *a = &connect_as(s, FIRST)->b, *b = &connect_as(s, SECOND)->b;
    bool duplicate;
    assert_ok(publish_to(a, STREAM, .id = bsk_text("c")));
    assert_ok(publish_to(a, STREAM, .id = bsk_text("bc")));
    for (int again = 0; again < 2; again++) {
        assert_ok(publish_to(b, STREAM, .id = bsk_text("c"), .duplicate = &duplicate));
        assert_int_equal(duplicate, again);
    }
    assert_int_equal(info_of(a, STREAM).end, 3);

    assert_ok(publish_to(a, STREAM, .schedule = "x", .delay_ms = 600000));
    assert_ok(publish_to(a, STREAM, .schedule = "y", .delay_ms = 600000));
    assert_ok(publish_to(b, STREAM, .schedule = "x", .delay_ms = 600000));
    assert_true(scheduled_for(a) == 2 && scheduled_for(b) == 1);
    assert_err(cancel(b, "y", NULL), BSK_ENOTFOUND);
    assert_denied(cancel(b, "y", "a"), "'admin'");
    assert_ok(cancel(b, "x", "ab"));
    assert_true(scheduled_for(a) == 2 && scheduled_for(b) == 0);
}

static void each_query_needs_its_right(void **state) {
    bsk_access writer = ACCESS(.name = "a", .publish = STREAM);
    broker *s = start_broker(*state, writer, ACCESS(.name = "b", .consume = STREAM));
    test_bus *a = &connect_as(s, FIRST)->b, *reader = &connect_as(s, SECOND)->b;
    assert_ok(bsk_retain_latest(s->bus, STREAM, true, PATIENCE_MS));
    assert_ok(publish_to(a, STREAM, .key = bsk_text("k")));
    assert_ok(publish_to(a, STREAM, .schedule = "x", .delay_ms = 600000));
    for (int i = 0; i < 2; i++) {
        bsk_bus *bus = (i ? a : reader)->bus;
        assert_denied(bsk_retain_latest(bus, STREAM, true, PATIENCE_MS), "'admin'");
        assert_denied(bsk_retain_latest(bus, STREAM, false, PATIENCE_MS), "'admin'");
        assert_denied(bsk_retain_ids(bus, STREAM, 1, PATIENCE_MS), "'admin'");
        assert_denied(bsk_list_scheduled(bus, "stream:t", PATIENCE_MS, count_listed, &i),
                      "'publish'");
    }
    assert_denied(find_value(a, "k"), "'consume'");
    assert_ok(find_value(reader, "k"));
    assert_int_equal(scheduled_for(reader), 1);
    assert_denied(cancel(reader, "x", "a"), "'publish'");
    assert_denied(cancel(reader, "x", NULL), "'publish'");
}

static void admin_cancels_any_senders_message_and_reads_no_value(void **state) {
    broker *s = start_broker(*state, ACCESS(.name = "a", .publish = STREAM),
                             ACCESS(.name = "ops", .admin = true));
    test_bus *a = &connect_as(s, FIRST)->b, *ops = &connect_as(s, SECOND)->b;
    assert_ok(bsk_retain_latest(ops->bus, STREAM, true, PATIENCE_MS));
    assert_ok(bsk_retain_ids(ops->bus, STREAM, 1000, PATIENCE_MS));
    assert_ok(publish_to(a, STREAM, .schedule = "x", .delay_ms = 600000));
    assert_ok(publish_to(s, STREAM, .schedule = "x", .delay_ms = 600000));
    assert_int_equal(scheduled_for(ops), 2);
    assert_refusal(cancel(ops, "x", NULL), BSK_EINVAL, "several senders");
    assert_ok(cancel(ops, "x", ""));
    assert_int_equal(scheduled_for(a), 1);
    assert_ok(cancel(ops, "x", NULL));
    assert_int_equal(scheduled_for(ops), 0);
    assert_denied(find_value(ops, "k"), "'consume'");
}

static void an_open_cannot_claim_anothers_schedules(void **state) {
    broker *s = start_broker(*state, ACCESS(.name = "a", .publish = STREAM),
                             ACCESS(.name = "b", .publish = STREAM, .consume = STREAM));
    client *owner = connect_as(s, FIRST), *forger = connect_as(s, SECOND);
    assert_ok(publish_to(&owner->b, STREAM, .schedule = "x", .delay_ms = 600000));
    Busker__V1__Query query = BUSKER__V1__QUERY__INIT;
    query.kind = BSK_QUERY(CANCEL);
    query.name = bsk_to_proto(bsk_text("x"));
    bsk_open_mail open = BUSKER__V1__OPEN__INIT;
    open.address = bsk_to_proto(bsk_text(STREAM));
    open.query = &query;
    open.inspect = open.any_sender = true;
    open.sender = query.sender = bsk_to_proto(bsk_text("a"));
    assert_err(send_open(s, forger, &open), BSK_ENOTFOUND);
    query.has_sender = true;
    assert_denied(send_open(s, forger, &open), "'admin'");
    open.routed = true;
    assert_denied(send_open(s, forger, &open), "'everything'");
    assert_int_equal(scheduled_for(&owner->b), 1);
}

static uint64_t always(void *user) {
    return *(bsk_node *)user;
}

static void a_node_id_stays_with_its_key_between_links(void **state) {
    broker *s = start_broker(*state, ACCESS(.name = "a"), ACCESS(.name = "b"));
    net_node *owner =
        net_node_new(s->w, NET(.keypair = &s->keys[FIRST], .server_key = &s->own.public_key));
    net_connect(owner, s->node);
    assert_ok(probe_watch(s->node->probe, owner->probe->pid));
    world_shut_down(s->w, owner->rt);
    probe_next(s->node->probe);
    bsk_runtime *rt =
        world_add_runtime(s->w, BSK_OPTIONS(bsk_runtime_options, .random = {always, &owner->id}));
    bsk_net *net;
    assert_ok(bsk_net_start(rt, NET(.keypair = &s->keys[SECOND], .server_key = &s->own.public_key),
                            &net));
    assert_denied(bsk_net_connect(net, s->node->url, PATIENCE_MS, NULL), "another key");
}

static void new_rights_apply_at_once_and_disturb_nobody_else(void **state) {
    bsk_access steady = ACCESS(.name = "b", .publish = "topic:>", .consume = "topic:>");
    broker *s = start_broker(*state, ACCESS(.name = "a", .consume = "topic:x topic:y"), steady);
    test_bus *a = &connect_as(s, FIRST)->b, *b = &connect_as(s, SECOND)->b;
    bsk_consumer *x = open_consumer(a, "topic:x", NULL), *y = open_consumer(a, "topic:y", NULL),
                 *undisturbed = open_consumer(b, "topic:y", NULL);
    change_rights(s, ACCESS(.name = "a", .consume = "topic:y"), steady);
    expect_error(x, BSK_GAP);
    assert_contains(expect_error(x, BSK_DENIED)->text, "'consume'");
    expect_error(y, BSK_GAP);
    WAIT_UNTIL(s->w, bsk_consumer_is_connected(y));

    change_rights(s, ACCESS(.name = NULL), steady);
    WAIT_UNTIL(s->w, !bsk_consumer_is_connected(y));
    expect_error(y, BSK_GAP);
    assert_contains(expect_error(y, BSK_DENIED)->text, "our key was refused");
    assert_err(bsk_net_connect(a->net, s->node->url, PATIENCE_MS, NULL), BSK_EDENIED);
    publish_numbers(open_producer(b, "topic:y", NULL), 0, 1);
    take(undisturbed, 0, 1);
    expect_no_error(b, undisturbed);
    assert_false(bsk_consumer_is_connected(y));
}

static void what_is_taken_away_is_logged_once_and_handles_go_on_when_it_returns(void **state) {
    bsk_access whole = ACCESS(.name = "a", .publish = "queue:q", .consume = "queue:q"),
               other = ACCESS(.name = "b");
    broker *s = start_broker(*state, whole, other);
    test_bus *a = &connect_as(s, FIRST)->b;
    bsk_consumer *in = open_consumer(a, "queue:q", NULL);
    bsk_producer *out = open_producer(a, "queue:q", NULL);
    bsk_access taken_away[] = {ACCESS(.name = "a"), ACCESS(.name = NULL)};
    for (int i = 0; i < 2; i++) {
        change_rights(s, taken_away[i], other);
        expect_error(in, BSK_DENIED);
        publish_numbers(out, i, 1);
        world_pass(s->w, 600); /* past the first pause */
        change_rights(s, whole, other);
        ack_numbers(in, i, 1);
        expect_acks(out, (uint64_t)i, 1);
        expect_no_error(a, in);
    }
    assert_int_equal(log_count(&s->w->log, "'consume'"), 1);
    assert_int_equal(log_count(&s->w->log, "our key was refused"), 1);
    assert_int_equal(log_count(&s->w->log, "refused the key"), 1);
}

static void a_topic_whose_right_is_taken_away_stops_no_other(void **state) {
    bsk_access whole = ACCESS(.name = "a", .publish = "topic:>"),
               other = ACCESS(.name = "b", .consume = "topic:>");
    broker *s = start_broker(*state, whole, other);
    test_bus *a = &connect_as(s, FIRST)->b;
    bsk_consumer *in = open_consumer(&connect_as(s, SECOND)->b, "topic:>", NULL);
    bsk_producer *denied = open_producer(a, "topic:x", NULL),
                 *out = open_producer(a, "topic:y", NULL);
    change_rights(s, ACCESS(.name = "a", .publish = "topic:y"), other);
    WAIT_UNTIL(s->w, log_count(&s->w->log, "'publish'"));
    for (int i = 0; i < 10; i++) {
        publish_numbers(denied, 10 + i, 1);
        publish_numbers(out, i, 1);
    }
    ack_numbers(in, 0, 10);
    expect_acks(out, 0, 10);
    change_rights(s, whole, other);
    for (int i = 10; i < 20; i++) {
        bsk_delivery *got = take(in, i, 1);
        assert_string_equal(bsk_sender_name(got), "a");
        assert_ok(bsk_ack(got, NULL));
    }
}

static void an_event_loop_hears_of_a_denial_once_and_of_its_end(void **state) {
    bsk_access whole = ACCESS(.name = "a", .publish = "queue:q"), other = ACCESS(.name = "b");
    broker *s = start_broker(*state, whole, other);
    test_bus *a = &connect_as(s, FIRST)->b;
    assert_ok(bsk_bus_watch_producer(a->bus, open_producer(a, "queue:q", NULL), NULL));
    const bsk_bus_event *event;
    assert_ok(bsk_bus_next_event(a->bus, &event));
    bsk_access taken_away[] = {ACCESS(.name = "a"), ACCESS(.name = NULL)};
    for (int i = 0; i < 2; i++) {
        change_rights(s, taken_away[i], other);
        WAIT_UNTIL(s->w, !bsk_bus_next_event(a->bus, &event));
        assert_int_equal(event->kind, BSK_BUS_DISCONNECTED);
        WAIT_UNTIL(s->w, !bsk_bus_next_event(a->bus, &event));
        assert_int_equal(event->kind, BSK_BUS_REFUSED);
        assert_int_equal(event->code, BSK_EDENIED);
        assert_true(event->retries);
        change_rights(s, whole, other);
        WAIT_UNTIL(s->w, !bsk_bus_next_event(a->bus, &event));
        assert_int_equal(event->kind, BSK_BUS_CONNECTED);
    }
}

static void an_event_loop_hears_that_the_key_of_its_bus_is_refused(void **state) {
    bsk_access known = ACCESS(.name = "a"), other = ACCESS(.name = "b");
    broker *s = start_broker(*state, known, other);
    bsk_bus *bus = connect_as(s, FIRST)->b.bus;
    assert_ok(bsk_bus_watch_connection(bus, NULL));
    bsk_bus_event_kind kinds[] = {BSK_BUS_CONNECTED, BSK_BUS_DISCONNECTED, BSK_BUS_REFUSED,
                                  BSK_BUS_CONNECTED};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (i % 2) change_rights(s, i == 1 ? ACCESS(.name = NULL) : known, other);
        const bsk_bus_event *event;
        WAIT_UNTIL(s->w, !bsk_bus_next_event(bus, &event));
        assert_int_equal(event->kind, kinds[i]);
        assert_int_equal(event->retries, kinds[i] == BSK_BUS_REFUSED);
    }
}

static void pauses_after_a_refusal_grow_and_differ(void **state) {
    world *w = *state;
    bool differ = false;
    for (int i = 0; i < 20; i++) {
        assert_in_range(bsk_refusal_pause_ms(w->rt, 1), 250, 500);
        assert_in_range(bsk_refusal_pause_ms(w->rt, 100), 4000, 8000);
        differ |= bsk_refusal_pause_ms(w->rt, 9) != bsk_refusal_pause_ms(w->rt, 10);
    }
    assert_true(differ);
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
        cmocka_unit_test(the_senders_name_is_stored_and_survives_death),
        cmocka_unit_test(a_projector_sees_the_senders_name),
        cmocka_unit_test(nobody_passes_for_another_sender),
        cmocka_unit_test(a_key_with_no_name_passes_for_nobody),
        cmocka_unit_test(a_name_stands_in_each_kind_of_pattern),
        cmocka_unit_test(no_name_widens_a_pattern_or_overlaps_anothers_keys),
        cmocka_unit_test(own_keys_keep_a_sender_from_anothers_values),
        cmocka_unit_test(ids_and_schedules_belong_to_their_sender),
        cmocka_unit_test(each_query_needs_its_right),
        cmocka_unit_test(admin_cancels_any_senders_message_and_reads_no_value),
        cmocka_unit_test(an_open_cannot_claim_anothers_schedules),
        cmocka_unit_test(a_node_id_stays_with_its_key_between_links),
        cmocka_unit_test(new_rights_apply_at_once_and_disturb_nobody_else),
        cmocka_unit_test(what_is_taken_away_is_logged_once_and_handles_go_on_when_it_returns),
        cmocka_unit_test(a_topic_whose_right_is_taken_away_stops_no_other),
        cmocka_unit_test(an_event_loop_hears_that_the_key_of_its_bus_is_refused),
        cmocka_unit_test(an_event_loop_hears_of_a_denial_once_and_of_its_end),
        cmocka_unit_test(pauses_after_a_refusal_grow_and_differ),
    };
    return RUN_ON_THREADS(tests);
}
