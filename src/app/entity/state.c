#include "app/entity/state.h"

#include "actor/internal.h"
#include "app/projection/erasures.h"
#include "app/request.h"
#include <endian.h>
#include <inttypes.h>

/* A large state is stored less often, so that snapshots cost each event this much at most. */
enum { SNAPSHOT_BYTES_PER_EVENT = 1024, SNAPSHOT_MAX = 256 << 20 };

/* The same for those that are kept for ever, and the fewest events between two of them. */
enum { HISTORIC_BYTES_PER_EVENT = 64, HISTORIC_EVERY = 256 };

static bsk_err replace_state(bsk_loaded_state *loaded, const bsk_allocator *mem,
                             const void *value) {
    void *copy;
    bsk_err err = bsk_shared_new(mem, (bsk_msg){loaded->type->state, value}, &copy);
    if (err) return err;
    bsk_release(loaded->state);
    loaded->state = copy;
    return BSK_OK;
}

static bsk_err run_apply(bsk_loaded_state *loaded, const bsk_allocator *mem, bsk_event *event) {
    const bsk_entity_type *type = loaded->type;
    for (const bsk_rule *rule = type->rules; rule < type->rules + type->rule_count; rule++) {
        if (rule->decides || rule->type != event->msg.type) continue;
        bsk_disown_detail();
        bsk_err err = rule->run(event, loaded->state, event->msg.value);
        return err || !type->state->proto ? err : replace_state(loaded, mem, loaded->state);
    }
    return bsk_fail(BSK_EBADMSG, "there is no rule or converter for %.*s", BSK_SHOW(event->type));
}

bsk_err bsk_loaded_state_apply(bsk_loaded_state *loaded, const bsk_compiled_schema *schema,
                               uint32_t partition, const bsk_stored_event *stored) {
    bsk_arena arena;
    bsk_arena_init(&arena, schema->mem);
    bsk_event event;
    bsk_err err = bsk_event_open(stored, partition, true, &arena, &event);
    if (!err) err = bsk_event_decode(&event, &schema->catalog, &arena);
    if (!err) err = run_apply(loaded, schema->mem, &event);
    if (err)
        err = bsk_fail(err == BSK_ENOMEM ? err : BSK_EFAILED,
                       "%s/%.*s cannot apply its event %" PRIu64 ": %s", loaded->type->name,
                       BSK_SHOW(event.key), event.version, bsk_detail_of(err));
    else loaded->head = (bsk_place){event.version, stored->offset + 1, stored->time_ns};
    bsk_event_close(&event);
    bsk_arena_free(&arena);
    return err;
}

bool bsk_snapshot_is_due(const bsk_loaded_state *loaded, const bsk_hosted_app *host) {
    uint64_t since = loaded->head.version - loaded->snapshot_version;
    uint32_t every = host->settings.snapshot_every;
    return every != BSK_UNBOUNDED && since >= every &&
           since >= loaded->snapshot_size / SNAPSHOT_BYTES_PER_EVENT &&
           bsk_wire_name(loaded->type->state);
}

bsk_err bsk_snapshot_take(bsk_loaded_state *loaded, const bsk_hosted_app *host, bsk_buffer *out) {
    bsk_msg state = {loaded->type->state, loaded->state};
    /* Set even if this fails, so that the next command does not try again. */
    loaded->snapshot_version = loaded->head.version;
    bsk_err err = bsk_value_encoded_size(state, &loaded->snapshot_size);
    if (err) return err;
    size_t size = loaded->snapshot_size;
    if (size > SNAPSHOT_MAX) return bsk_fail(BSK_ETOOBIG, "a snapshot is at most 256 MiB");
    uint8_t *encoded = bsk_alloc(host->schema.mem, size + 1);
    if (!encoded) return bsk_no_memory();
    bsk_value_encode(state, encoded);
    Busker__V1__SnapshotRow row = BUSKER__V1__SNAPSHOT_ROW__INIT;
    row.version = loaded->head.version;
    row.format = host->settings.snapshot_format;
    row.type = bsk_to_proto(bsk_text(bsk_wire_name(state.type)));
    row.state = bsk_to_proto((bsk_bytes){encoded, size});
    uint8_t *at =
        bsk_buffer_reserve(out, host->schema.mem, protobuf_c_message_get_packed_size(&row.base));
    if (at) out->size += protobuf_c_message_pack(&row.base, at);
    bsk_free(host->schema.mem, encoded);
    return at ? BSK_OK : bsk_no_memory();
}

static uint64_t historic_interval(size_t snapshot_size) {
    uint64_t every = HISTORIC_EVERY;
    while (every * HISTORIC_BYTES_PER_EVENT < snapshot_size) every *= 2;
    return every;
}

bool bsk_snapshot_is_historic(const bsk_loaded_state *loaded, uint64_t previous_version) {
    uint64_t every = historic_interval(loaded->snapshot_size);
    return loaded->head.version / every > previous_version / every;
}

/* UINT64_MAX for a state that can have no snapshot. */
static uint64_t interval_for(const bsk_loaded_state *loaded) {
    size_t size;
    bool fits = bsk_wire_name(loaded->type->state) &&
                !bsk_value_encoded_size((bsk_msg){loaded->type->state, loaded->state}, &size) &&
                size <= SNAPSHOT_MAX;
    return fits ? historic_interval(size) : UINT64_MAX;
}

bool bsk_loaded_state_lacked_snapshots(const bsk_loaded_state *loaded, const bsk_hosted_app *host) {
    uint64_t share = (loaded->head.version - loaded->snapshot_version) / 4;
    return share > BSK_MAX(host->settings.snapshot_every, HISTORIC_EVERY) &&
           share > interval_for(loaded);
}

bsk_bytes bsk_history_key(bsk_entity_row_key *space, bsk_bytes entity, uint64_t version) {
    uint64_t ordered = htobe64(~version);
    return bsk_entity_row_key_of(space, entity, BSK_KEY(ordered));
}

typedef struct {
    const bsk_hosted_app *host;
    bsk_entity_log log;
    bsk_load_limit limit;
    bsk_loaded_state *loaded;
} loading;

static void restore(const loading *load, const Busker__V1__SnapshotRow *snapshot, int64_t time_ns,
                    bsk_arena *arena) {
    bsk_loaded_state *loaded = load->loaded;
    const bsk_type *type = loaded->type->state;
    void *value;
    if (snapshot->version > load->limit.version ||
        snapshot->format != load->host->settings.snapshot_format ||
        !bsk_bytes_equal(bsk_from_proto(snapshot->type), bsk_text(bsk_wire_name(type))) ||
        bsk_value_decode(type, bsk_from_proto(snapshot->state), arena, &value))
        return;
    if (replace_state(loaded, arena->mem, value) == BSK_OK) {
        loaded->head = (bsk_place){snapshot->version, 0, time_ns};
        loaded->snapshot_version = snapshot->version;
        loaded->snapshot_size = snapshot->state.len;
    }
    bsk_value_drop(type, value);
}

/* A snapshot that cannot be used, for any reason, is ignored: the events are replayed instead. */
static void try_snapshot(const loading *load, const bsk_app_table_row *row) {
    bsk_arena arena;
    bsk_arena_init(&arena, load->log.schema->mem);
    void *snapshot;
    if (!bsk_proto_unpack(&busker__v1__snapshot_row__descriptor, row->value, &arena, &snapshot))
        restore(load, snapshot, row->time_ns, &arena);
    bsk_arena_free(&arena);
}

static bool try_latest(void *user, const bsk_app_table_row *row) {
    const loading *load = user;
    if (bsk_bytes_equal(row->key, load->log.entity) && row->time_ns <= load->limit.time_ns)
        try_snapshot(load, row);
    return false;
}

static bool try_historic(void *user, const bsk_app_table_row *row) {
    const loading *load = user;
    bsk_entity_row_key space;
    if (!bsk_row_has_prefix(row, bsk_entity_row_key_of(&space, load->log.entity, bsk_text(""))))
        return false;
    if (row->time_ns > load->limit.time_ns) return true;
    try_snapshot(load, row);
    return false;
}

static bsk_err load_snapshot(loading *load) {
    const bsk_entity_log *log = &load->log;
    bsk_entity_row_key space;
    bsk_err err = bsk_app_table_scan(log->schema, &log->schema->snapshots, log->partition,
                                     log->entity, try_latest, load);
    if ((!err || err == BSK_EDAMAGED) && !load->loaded->head.version)
        err = bsk_app_table_scan(log->schema, &log->schema->history, log->partition,
                                 bsk_history_key(&space, log->entity, load->limit.version),
                                 try_historic, load);
    return err == BSK_EDAMAGED ? BSK_OK : err;
}

static bsk_err replay(void *user, const bsk_stored_event *event) {
    const loading *load = user;
    if (event->time_ns > load->limit.time_ns) return BSK_ENOUGH;
    bsk_loaded_state *loaded = load->loaded;
    bsk_err err = bsk_loaded_state_apply(loaded, load->log.schema, load->log.partition, event);
    if (!err && load->limit.keep && loaded->head.version % HISTORIC_EVERY == 0 &&
        loaded->head.version % interval_for(loaded) == 0)
        load->limit.keep(load->limit.user, loaded);
    return err;
}

/* It starts afresh if an earlier try has applied some events. */
static bsk_err fold(loading *load, bool from_snapshot) {
    bsk_err err = BSK_OK;
    if (load->loaded->head.version) err = replace_state(load->loaded, load->log.schema->mem, NULL);
    load->loaded->head = (bsk_place){0};
    if (!err && from_snapshot) err = load_snapshot(load);
    return err ? err
               : bsk_entity_log_read(&load->log, load->loaded->head.version, load->limit.version,
                                     replay, load);
}

bsk_err bsk_entity_find(const bsk_entity_log *log, bsk_place *head, bool *erased) {
    bsk_rows rows = {.schema = log->schema, .partition = log->partition};
    *erased = false;
    bsk_err err = bsk_entity_log_head(log, head);
    if (!err && !head->version) err = bsk_tombstone_get(&rows, log->entity, erased);
    bsk_rows_clear(&rows);
    return err;
}

bsk_err bsk_was_erased(bsk_bytes entity) {
    return bsk_fail(BSK_ENOTFOUND, "%.*s has been erased", BSK_SHOW(entity));
}

bsk_err bsk_loaded_state_load(const bsk_hosted_app *host, bsk_bytes entity, bsk_load_limit limit,
                              bsk_loaded_state *out) {
    *out = (bsk_loaded_state){0};
    const bsk_compiled_schema *schema = &host->schema;
    loading load = {host, {schema, bsk_partition_of(host, entity), entity}, limit, out};
    bsk_place head;
    bsk_err err = bsk_entity_type_of(host, entity, &out->type);
    if (!err) err = replace_state(out, schema->mem, NULL);
    if (!err) err = bsk_entity_find(&load.log, &head, &out->erased);
    if (err || out->erased) return err;
    if (limit.version != UINT64_MAX && limit.version > head.version)
        return bsk_fail(BSK_ENOTFOUND, "%.*s is only at version %" PRIu64, BSK_SHOW(entity),
                        head.version);
    load.limit.version = BSK_MIN(limit.version, head.version);
    if (limit.time_ns < head.time_ns)
        err = bsk_entity_log_bound_by_time(&load.log, limit.time_ns, &load.limit.version);
    bool can_have_snapshot = bsk_wire_name(out->type->state);
    bool is_young = head.version < host->settings.snapshot_every;
    if (!err) err = fold(&load, can_have_snapshot && !is_young);
    /* Even a young entity has a snapshot where its history was dropped. */
    if (err == BSK_ENOTFOUND && can_have_snapshot && is_young) err = fold(&load, true);
    if (err == BSK_ENOTFOUND && limit.version == UINT64_MAX && limit.time_ns == INT64_MAX)
        err = bsk_fail(BSK_EDAMAGED, "%s, and the snapshot that replaced it cannot be used",
                       bsk_error_of(err).text);
    if (out->head.version == head.version) out->head = head;
    return err;
}

static void answer_encoded(bsk_ctx *ctx, bsk_caller caller, const bsk_loaded_state *loaded) {
    bsk_msg state = {loaded->type->state, loaded->state};
    bsk_reply_mail reply = BUSKER__V1__REPLY__INIT;
    size_t size;
    bsk_err err = bsk_value_encoded_size(state, &size);
    uint8_t *encoded = err ? NULL : bsk_alloc(bsk_allocator_of(ctx->rt), size + 1);
    if (encoded) {
        bsk_value_encode(state, encoded);
        reply.version = loaded->head.version;
        reply.time_ns = loaded->head.time_ns;
        reply.type = bsk_to_proto(bsk_text(bsk_wire_name(state.type)));
        reply.payload = bsk_to_proto((bsk_bytes){encoded, size});
    }
    bsk_request_end(ctx, caller, err || encoded ? err : bsk_no_memory(), &reply);
    bsk_free(bsk_allocator_of(ctx->rt), encoded);
}

void bsk_loaded_state_answer(bsk_ctx *ctx, bsk_caller caller, const bsk_loaded_state *loaded) {
    if (caller.pid.node != bsk_this_node(ctx)) {
        answer_encoded(ctx, caller, loaded);
        return;
    }
    void *copy;
    bsk_err err = bsk_shared_new(bsk_allocator_of(ctx->rt),
                                 (bsk_msg){loaded->type->state, loaded->state}, &copy);
    bsk_entity_state state = {
        {loaded->type->state, copy}, loaded->head.version, loaded->head.time_ns};
    if (!err) err = bsk_answer(ctx, caller, BSK_MSG(bsk_entity_state, &state));
    if (err) bsk_request_end(ctx, caller, err, NULL);
    bsk_release(copy);
}
