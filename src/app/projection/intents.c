/* What a projector may call: reading storages, and declaring intents. */
#include "app/projection/entity_log.h"
#include "app/projection/progress.h"
#include "app/projection/projection.h"
#include "app/projection/storage_call.h"
#include "base/options.h"
#include <inttypes.h>

enum { VALUE_MAX = 8 << 20, INTENT_BYTES_MAX = 64 << 20 };

bsk_err bsk_projecting_spoil(bsk_projecting *call, bsk_err err) {
    if (call->err || !err) return err;
    call->err = err;
    bsk_copy_line(call->detail, sizeof call->detail, bsk_text(bsk_detail_of(err)));
    return err;
}

bsk_err bsk_spoil(bsk_intents *intents, bsk_err err) {
    return bsk_projecting_spoil(intents->call, err);
}

/* One of the two is set. */
typedef struct {
    const bsk_app_table *table;
    const bsk_storage *external;
} target;

static bsk_err check_external(const bsk_projection *projection, const char *name) {
    const bsk_compiled_projector *projector = projection->projector;
    if (!projector->intake.sync && !projector->projector.lazy) return BSK_OK;
    return bsk_fail(BSK_EINVAL, "a %s projector cannot use '%s', which is external",
                    projector->intake.sync ? "sync" : "lazy", name);
}

static bsk_err find_storage(const bsk_projection *projection, const char *name, bsk_bytes key,
                            target *out) {
    *out = (target){0};
    if (!name) name = "";
    const bsk_compiled_view *view = bsk_schema_view(projection->rows.schema, bsk_text(name));
    if (view) out->table = &view->table;
    else if (strcmp(name, BSK_RECORDS) == 0) out->table = &projection->projector->records;
    else out->external = bsk_schema_storage(projection->rows.schema, name);
    if (!out->table && !out->external) {
        bsk_fail(BSK_EINVAL,
                 strcmp(name, BSK_BUS) == 0 ? "'%s' takes only bsk_intend_publish"
                                            : "there is no storage named '%s'",
                 name);
        return BSK_EINVAL;
    }
    if (key.size > BSK_ROW_KEY_MAX) return bsk_fail(BSK_ETOOBIG, "a row's key is at most 1 KiB");
    return out->external ? check_external(projection, name) : BSK_OK;
}

bsk_err bsk_projecting_find_table(const bsk_projecting *call, const char *name, bsk_bytes key,
                                  const bsk_app_table **out) {
    target found;
    bsk_err err = find_storage(call->projection, name, key, &found);
    *out = found.table;
    if (err || found.table) return err;
    bsk_fail(BSK_EINVAL, "'%s' is external, so only bsk_get can read it", name);
    return BSK_EINVAL;
}

bsk_err bsk_projecting_rows_for(const bsk_projecting *call, const bsk_app_table *table,
                                bsk_rows *foreign, bsk_rows **out) {
    bsk_projection *projection = call->projection;
    const bsk_compiled_projector *owner = table->owner;
    *foreign =
        (bsk_rows){.schema = projection->rows.schema, .partition = projection->rows.partition};
    bool ours = owner == projection->projector ||
                (owner->intake.sync && projection->projector->intake.sync);
    *out = ours ? &projection->rows : foreign;
    if (ours) return BSK_OK;
    if (owner->projector.lazy)
        return bsk_fail(BSK_EINVAL, "%s is lazy, so no other projector can read its rows",
                        owner->projector.name);
    bsk_progress progress;
    bsk_err err = bsk_progress_get(foreign, owner, &progress);
    if (!err && bsk_progress_best_side(&progress)) foreign->partition |= BSK_SECOND_SIDE;
    return err;
}

static bsk_err copy_to_arena(bsk_projecting *call, bsk_bytes value, bsk_bytes *out) {
    *out = (bsk_bytes){bsk_arena_text(&call->arena, value), value.size};
    return out->data ? BSK_OK : bsk_no_memory();
}

static bsk_err get_external(bsk_projecting *call, const bsk_storage *storage, bsk_bytes key,
                            bsk_bytes *out) {
    if (!storage->get) return bsk_fail(BSK_EINVAL, "'%s' cannot be read", storage->name);
    bsk_buf *value = NULL;
    bsk_storage_call reading = {0};
    bsk_err err = bsk_storage_get(&reading, storage, key, &value);
    if (err && err != BSK_ENOTFOUND) call->projection->retry_after_ms = reading.retry_after_ms;
    if (!err) err = copy_to_arena(call, bsk_buf_bytes(value), out);
    bsk_buf_unref(value);
    return err;
}

static bsk_err get_row(bsk_projecting *call, const bsk_app_table *table, bsk_bytes key,
                       bsk_bytes *out) {
    bsk_rows foreign, *rows;
    const bsk_cached_row *cached;
    bsk_err err = bsk_projecting_rows_for(call, table, &foreign, &rows);
    if (!err) err = bsk_rows_get(rows, table, key, &cached);
    if (!err && !cached->present)
        err = bsk_fail(BSK_ENOTFOUND, "there is no row '%.*s'", BSK_SHOW(key));
    else if (!err) err = copy_to_arena(call, cached->row.value, out);
    bsk_rows_clear(&foreign);
    return err;
}

/* A failed read spoils the event, so that no projector can take it for an absent row. */
bsk_err bsk_get(bsk_storages *state, const char *storage, bsk_bytes key, bsk_bytes *value) {
    bsk_projecting *call = state->call;
    *value = bsk_text("");
    target from;
    bsk_err err = find_storage(call->projection, storage, key, &from);
    if (!err && from.external) err = get_external(call, from.external, key, value);
    else if (!err) err = get_row(call, from.table, key, value);
    return err == BSK_ENOTFOUND ? err : bsk_projecting_spoil(call, err);
}

static bsk_err take_earlier(void *user, const bsk_stored_event *found) {
    bsk_projecting *call = user;
    bsk_stored_event kept = *found;
    bsk_err err = copy_to_arena(call, found->meta, &kept.meta);
    if (!err) err = copy_to_arena(call, found->payload, &kept.payload);
    if (!err)
        err = bsk_event_open(&kept, call->event->partition, true, &call->arena, &call->earlier);
    return err ? err
               : bsk_event_decode(&call->earlier, &call->projection->rows.schema->catalog,
                                  &call->arena);
}

bsk_err bsk_get_event(bsk_storages *state, uint64_t version, const bsk_event **out) {
    bsk_projecting *call = state->call;
    const bsk_event *now = call->event;
    *out = NULL;
    bsk_event_close(&call->earlier);
    if (version == 0 || version > now->version)
        return bsk_fail(BSK_ENOTFOUND, "there is no event %" PRIu64 " before this one", version);
    bsk_entity_name name = bsk_entity_name_of(now->entity_type, now->key);
    bsk_entity_log log = {call->projection->rows.schema, now->partition, bsk_text(name.text)};
    const bsk_stored_event *fresh = call->projection->uncommitted;
    uint64_t first_fresh = fresh ? now->version - (now->offset - fresh->offset) : UINT64_MAX;
    bsk_err err = fresh && version >= first_fresh
                      ? take_earlier(call, &fresh[version - first_fresh])
                      : bsk_entity_log_read(&log, version - 1, version, take_earlier, call);
    if (!err) *out = &call->earlier;
    return bsk_projecting_spoil(call, err);
}

bsk_err bsk_projecting_count_intent(bsk_projecting *call, size_t size) {
    const bsk_projection *projection = call->projection;
    uint32_t limit = projection->projector->projector.max_intents;
    if (++call->intents > limit)
        return bsk_fail(BSK_ETOOBIG, "an event has too many intents: the limit is %u", limit);
    if (size > VALUE_MAX) return bsk_fail(BSK_ETOOBIG, "an intent's value is at most 8 MiB");
    if (projection->rows.weight + projection->effects.weight + size > INTENT_BYTES_MAX)
        return bsk_fail(BSK_ETOOBIG, "an event's intents take at most 64 MiB");
    return BSK_OK;
}

static bsk_err check_key(const bsk_projecting *call, bsk_bytes key) {
    if (!call->projection->projector->projector.by_entity || bsk_bytes_equal(key, call->event->key))
        return BSK_OK;
    return bsk_fail(BSK_EINVAL, "a projector by entity cannot write the row '%.*s'", BSK_SHOW(key));
}

static bsk_err check_row(bsk_projection *projection, const bsk_app_table *table, const char *name,
                         const bsk_intent *intent) {
    if (table->owner != projection->projector)
        return bsk_fail(BSK_EDENIED, "view %s belongs to projector %s", name,
                        table->owner->projector.name);
    bool numeric =
        table->topic && BSK_CONTAINER(table, bsk_compiled_view, table)->view.fold != BSK_LATEST;
    if (numeric && intent->kind != BSK_DELETE && !bsk_read_integer(intent->value, &(int64_t){0}))
        return bsk_fail(BSK_EINVAL, "a row of %s must be a decimal number", name);
    if (intent->kind != BSK_CREATE && intent->kind != BSK_UPDATE) return BSK_OK;
    const bsk_cached_row *cached;
    bsk_err err = bsk_rows_get(&projection->rows, table, intent->key, &cached);
    if (err || cached->present == (intent->kind == BSK_UPDATE)) return err;
    return bsk_fail(cached->present ? BSK_EEXISTS : BSK_ENOTFOUND, "%s %s row '%.*s'", name,
                    cached->present ? "already has a" : "has no", BSK_SHOW(intent->key));
}

static bsk_err add_effect(bsk_projecting *call, const bsk_storage *storage, bsk_intent intent,
                          const bsk_meta *meta) {
    bsk_projection *projection = call->projection;
    bsk_stable_key key = bsk_stable_key_of(projection->rows.schema, projection->projector,
                                           call->event, call->effects++);
    intent.stable_key = key.text;
    bsk_err err = storage && storage->check ? storage->check(storage, &intent) : BSK_OK;
    return err ? err : bsk_effects_add(&projection->effects, storage, &intent, meta, call->event);
}

static bsk_err intend(bsk_projecting *call, const char *storage, const bsk_intent *intent) {
    if ((unsigned)intent->kind > BSK_DELETE)
        return bsk_fail(BSK_EINVAL, "there is no such kind of intent");
    target to;
    bsk_err err = find_storage(call->projection, storage, intent->key, &to);
    if (!err) err = bsk_projecting_count_intent(call, intent->value.size);
    if (err) return err;
    if (to.external) return add_effect(call, to.external, *intent, NULL);
    err = check_key(call, intent->key);
    if (!err) err = check_row(call->projection, to.table, storage, intent);
    return err ? err
               : bsk_rows_set(&call->projection->rows, to.table, intent->key,
                              intent->kind == BSK_DELETE ? NULL : &intent->value,
                              call->event->time_ns);
}

bsk_err bsk_intend(bsk_intents *intents, bsk_intent_kind kind, const char *storage, bsk_bytes key,
                   bsk_bytes value) {
    return bsk_projecting_spoil(
        intents->call, intend(intents->call, storage, &(bsk_intent){kind, key, value, NULL}));
}

static bsk_err add_to_row(bsk_projecting *call, const char *storage, bsk_bytes key,
                          int64_t amount) {
    bsk_projection *projection = call->projection;
    target to;
    bsk_err err = find_storage(projection, storage, key, &to);
    if (err) return err;
    if (to.external || to.table->owner != projection->projector)
        return bsk_fail(BSK_EDENIED, "a projector can add only to its own rows, not to %s",
                        storage);
    const bsk_cached_row *cached;
    int64_t number = 0;
    err = bsk_projecting_count_intent(call, 0);
    if (!err) err = check_key(call, key);
    if (!err) err = bsk_rows_get(&projection->rows, to.table, key, &cached);
    if (err) return err;
    if (cached->present && !bsk_read_integer(cached->row.value, &number))
        return bsk_fail(BSK_EINVAL, "row '%.*s' of %s is not a number", BSK_SHOW(key), storage);
    if (__builtin_add_overflow(number, amount, &number))
        return bsk_fail(BSK_ETOOBIG, "row '%.*s' of %s would overflow", BSK_SHOW(key), storage);
    bsk_digits digits;
    bsk_bytes value = bsk_write_integer(number, &digits);
    return bsk_rows_set(&projection->rows, to.table, key, &value, call->event->time_ns);
}

bsk_err bsk_intend_add(bsk_intents *intents, const char *storage, bsk_bytes key, int64_t amount) {
    return bsk_projecting_spoil(intents->call, add_to_row(intents->call, storage, key, amount));
}

static bsk_err check_publish(const char *address, const bsk_publish_options *given) {
    bsk_channel_kind kind;
    bsk_err err = bsk_address_check(address, false, &kind);
    bool expires = !err && kind == BSK_STREAM && given->expires_ms > 0;
    if (expires || given->id.size || given->delay_ms > 0 || given->at_ns || given->schedule ||
        given->expect || given->deletes)
        return bsk_fail(BSK_EINVAL, "a projector cannot publish with an id, a delay, an expiry, an "
                                    "expectation or a deletion");
    return err;
}

bsk_err bsk_intend_publish(bsk_intents *intents, const char *address, bsk_bytes payload,
                           const bsk_publish_options *options) {
    bsk_projecting *call = intents->call;
    bsk_publish_options given;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (!err) err = check_external(call->projection, BSK_BUS);
    if (!err) err = check_publish(address, &given);
    if (!err) err = bsk_projecting_count_intent(call, payload.size);
    if (err) return bsk_projecting_spoil(call, err);
    bsk_meta meta = {given.key, bsk_text(given.type), given.headers, given.header_count};
    return bsk_projecting_spoil(
        call,
        add_effect(call, NULL, (bsk_intent){BSK_CREATE, bsk_text(address), payload, NULL}, &meta));
}
