/* A key's name, and what belongs to it. Some clients here send mail of their own making. */
#include "support/bank.h"
#include "support/bus_stream.h"
#include "support/rights_broker.h"

#include "bus/client/handle.h"
#include "bus/client/producer.h"
#include "bus/protocol/address.h"
#include <busker/admin.h>
#include <busker/client.h>
#include <busker/node.h>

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

int main(void) {
    const struct CMUnitTest tests[] = {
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
    };
    return RUN_ON_THREADS(tests);
}
