/* A broker on a store whose rows and records hold anything. They go in through the store's own
 * interface, so no checksum stands between them and the decoders of streams, groups, entities,
 * views and Spaces. Any call may fail, but each returns, and a queue works beside the damage. */
#include "fuzz/driver/broker.h"
#include "store/walk.h"
#include "support/bus_stream.h"

#include <busker/admin.h>
#include <busker/client.h>
#include <busker/recovery.h>

enum { WAIT_MS = 300, TAKEN_MAX = 12, ITEMS_MAX = 128 };

static bool saw_old_state;

static void commit(bsk_store *store, bsk_op op) {
    bsk_write write = {.lease = bsk_text("filling"), .ops = &op, .op_count = 1};
    store->commit(store, (bsk_write *[]){&write}, 1);
}

static void fill(bsk_store *store, const Fuzz__Contents *contents) {
    for (size_t i = 0; i < contents->n_rows; i++) {
        const Fuzz__Row *row = contents->rows[i];
        commit(store, (bsk_op){BSK_OP_PUT, bsk_from_proto(row->table),
                               .key = bsk_from_proto(row->key), bsk_from_proto(row->value)});
    }
    for (size_t i = 0; i < contents->n_records; i++) {
        const Fuzz__Record *given = contents->records[i];
        bsk_bytes log = bsk_from_proto(given->log);
        bsk_log_extent extent;
        assert_ok(store->extent(store, log, &extent));
        bsk_record record = {extent.end, given->count, given->time_ns, bsk_from_proto(given->data)};
        commit(store, (bsk_op){BSK_OP_APPEND, log, .record = record});
    }
}

/* It gives up on every third message, and leaves the next unsettled. */
static void consume(bsk_bus *bus, const char *address, const bsk_consumer_options *options) {
    bsk_consumer *in;
    if (bsk_consumer_open(bus, address, options, WAIT_MS, &in)) return;
    bsk_delivery *got;
    for (uint64_t taken = 0, next = 0; taken < TAKEN_MAX && !bsk_next(in, 1, &got); taken++) {
        if (!options) assert_true(bsk_offset(got) >= next);
        next = bsk_offset(got) + 1;
        header_of(got, "via");
        if (taken % 3 == 0) bsk_give_up(got, "no");
        else if (taken % 3 == 2) bsk_ack(got, NULL);
    }
    bsk_consumer_flush(in, WAIT_MS);
    bsk_consumer_close(in);
}

static void ignore_group(void *user, const bsk_group_info *group) {
    (void)user, (void)group;
}

static void ignore_app(void *user, const bsk_app_info *app) {
    (void)user, (void)app;
}

static void use_stream(bsk_bus *bus) {
    bsk_producer *out;
    if (!bsk_producer_open(bus, STREAM, PRODUCER_WITH(.name = "n"), WAIT_MS, &out)) {
        for (int i = 0; i < 3; i++)
            publish_number(out, i, MESSAGE_WITH(.key = {"ab", i}, .position = bsk_text("p")), 0);
        bsk_producer_flush(out, WAIT_MS);
        bsk_producer_close(out);
    }
    consume(bus, STREAM, NULL);
    consume(bus, STREAM, CONSUMER_WITH(.group = "g", .ordered = true));
    bsk_redrive(bus, STREAM, BSK_OPTIONS(bsk_repair_options, .group = "g"), WAIT_MS, NULL);
    bsk_survey(bus, BSK_OPTIONS(bsk_survey_options, .group = ignore_group, .app = ignore_app),
               WAIT_MS);
    bsk_retain(bus, STREAM, BSK_OPTIONS(bsk_retention, .bytes = 1000, .acked = true), WAIT_MS);
}

static bool ignore_scheduled(void *user, const bsk_scheduled_info *message) {
    (void)user, (void)message;
    return true;
}

static void use_side_tables(bsk_bus *bus) {
    const char *address = "stream:t";
    bsk_bytes key = bsk_text("k");
    bsk_retain_latest(bus, address, true, WAIT_MS);
    bsk_list_scheduled(bus, address, WAIT_MS, ignore_scheduled, NULL);
    bsk_cancel_scheduled(bus, address, "n", NULL, WAIT_MS);
    const bsk_publish_options *options[] = {
        MESSAGE_WITH(.key = key, .id = key), MESSAGE_WITH(.key = key, .expect = &(uint64_t){0}),
        MESSAGE_WITH(.id = bsk_text("d"), .delay_ms = 1, .expires_ms = 1),
        MESSAGE_WITH(.schedule = "n", .delay_ms = NEVER_MS)};
    for (size_t i = 0; i < COUNT_OF(options); i++)
        bsk_bus_publish(bus, address, key, options[i], WAIT_MS);
    bsk_delivery *value;
    if (!bsk_get_latest(bus, address, key, WAIT_MS, &value)) bsk_latest_free(value);
    consume(bus, address, CONSUMER_WITH(.from = BSK_FROM_LATEST));
    consume(bus, address,
            CONSUMER_WITH(.group = "f", .match_keys = (const char *[]){"k"}, .match_key_count = 1));
}

static void use_bank(bsk_app *bank) {
    const char *ids[] = {"x", NULL, NULL};
    bsk_receipt receipt = {0};
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        if (!bsk_command(bank, "purse", "ada", BSK_MSG(moved, &(moved){5}),
                         COMMAND_WITH(.id = ids[i]), WAIT_MS, &receipt))
            saw_old_state |= receipt.duplicate;
    bsk_entity_state *state;
    bsk_history *history;
    bsk_view_rows *rows;
    bsk_read_entity(bank, "purse", "ada", BSK_TYPE(balance), AT_VERSION(1), WAIT_MS, &state);
    bsk_release(state);
    bsk_read_history(bank, "purse", "ada", NULL, WAIT_MS, &history);
    bsk_release(history);
    bsk_read_view(bank, "soon", QUERY_WITH(.after = &receipt.position), WAIT_MS, &rows);
    bsk_release(rows);
    bsk_read_view(bank, "now", NULL, WAIT_MS, &rows);
    bsk_release(rows);
}

static void use_space(bsk_spaces *spaces) {
    const bsk_space_change changes[] = {bsk_space_change_put("a", "x", bsk_text("1")),
                                        bsk_space_change_delete("a"),
                                        bsk_space_change_put("b", "y", bsk_text("2"))};
    bsk_space_edit(spaces, "s", changes, 3, NULL, WAIT_MS, NULL);
    for (size_t i = 0; i < 2; i++) bsk_space_edit(spaces, "s", changes + 2, 1, NULL, WAIT_MS, NULL);
    const bsk_snapshot *then;
    if (!bsk_read_space(spaces, "s", AS_OF(.time_ns = INT64_MAX / 2), WAIT_MS, &then))
        bsk_snapshot_unref(then);
}

static void use(bsk_store *store) {
    world *w = fuzz_world();
    broker server;
    bsk_store_verify(store, NULL);
    broker_open(&server, w, store);
    if (server.bus) use_stream(server.bus);
    if (server.bus) use_side_tables(server.bus);
    if (server.bank) use_bank(server.bank);
    if (server.spaces) use_space(server.spaces);
    if (server.bus) assert_carries(server.bus, "queue:q");
    broker_close(&server);
    world_end(w);
}

static void run(bsk_bytes input) {
    const Fuzz__Contents *contents = unpack(&fuzz__contents__descriptor, input);
    if (!contents) return;
    bsk_store *store = memory_store_new();
    fill(store, contents);
    use(store);
    bsk_store_close(store);
}

typedef struct {
    bsk_store *store;
    ProtobufCBinaryData name;
    Fuzz__Contents contents;
} listing;

static ProtobufCBinaryData kept(bsk_bytes bytes) {
    return (ProtobufCBinaryData){bytes.size, (uint8_t *)scratch_text(bytes)};
}

static bool list_row(void *user, bsk_bytes key, bsk_bytes value) {
    listing *list = user;
    Fuzz__Row *row = list->contents.rows[list->contents.n_rows++] = scratch(sizeof *row);
    *row = *MESSAGE_OF(Fuzz__Row, fuzz__row__descriptor, list->name, kept(key), kept(value));
    return true;
}

static bool list_record(void *user, const bsk_record *found) {
    listing *list = user;
    Fuzz__Record *record = list->contents.records[list->contents.n_records++] =
        scratch(sizeof *record);
    *record = *MESSAGE_OF(Fuzz__Record, fuzz__record__descriptor, list->name, found->count,
                          found->time_ns, kept(found->data));
    return true;
}

static bsk_err list_table(void *user, bsk_bytes name) {
    listing *list = user;
    list->name = kept(name);
    return list->store->scan(list->store, name, bsk_text(""), list_row, list);
}

static bsk_err list_log(void *user, bsk_bytes name) {
    listing *list = user;
    list->name = kept(name);
    return list->store->read(list->store, name, 0, list_record, list);
}

/* What the same use leaves in an empty store, and then again after a restore. */
static void seed(void (*offer)(bsk_bytes)) {
    Fuzz__Row *rows[ITEMS_MAX];
    Fuzz__Record *records[ITEMS_MAX];
    bsk_store *store = memory_store_new();
    for (int round = 0; round < 2; round++) {
        listing list = {store, .contents = *MESSAGE_OF(Fuzz__Contents, fuzz__contents__descriptor,
                                                       .rows = rows, .records = records)};
        assert_ok(bsk_store_mark_restored(store, NULL));
        use(store);
        saw_old_state = false;
        assert_ok(bsk_store_each_name(store, BSK_TABLE_NAMES, NULL, list_table, &list));
        assert_ok(bsk_store_each_name(store, BSK_LOG_NAMES, NULL, list_log, &list));
        offer(bsk_from_proto(pack(&list.contents)));
    }
    bsk_store_close(store);
}

const fuzz_target the_target = {run, seed, &saw_old_state, .is_protobuf = true};
