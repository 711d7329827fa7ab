#include "app/projection/erasures.h"

#include "app/hosted_app.h"
#include "app/projection/projection.h"
#include <endian.h>
#include <xxhash.h>

#define COUNTS_KEY bsk_text("")

bsk_err bsk_erasure_counts_get(bsk_rows *rows, bsk_erasure_counts *out) {
    bsk_arena arena;
    bsk_arena_init(&arena, rows->schema->mem);
    void *row;
    bsk_err err = bsk_rows_get_message(rows, &rows->schema->erasures, COUNTS_KEY,
                                       &busker__v1__erasure_counts__descriptor, &arena, &row);
    busker__v1__erasure_counts__init(out);
    const bsk_erasure_counts *stored = row;
    if (!err && stored)
        *out = (bsk_erasure_counts){out->base, stored->begun, stored->cleared, stored->finished};
    bsk_arena_free(&arena);
    return err;
}

bsk_err bsk_erasure_counts_set(bsk_rows *rows, const bsk_erasure_counts *counts) {
    return bsk_rows_set_message(rows, &rows->schema->erasures, COUNTS_KEY, &counts->base, 0);
}

bsk_err bsk_erasure_get(bsk_rows *rows, uint64_t number, bsk_arena *arena, bsk_erasure **out) {
    uint64_t key = htobe64(number);
    void *row;
    bsk_err err = bsk_rows_get_message(rows, &rows->schema->erasures, BSK_KEY(key),
                                       &busker__v1__erasure_row__descriptor, arena, &row);
    *out = err ? NULL : row;
    if (!*out || (*out)->entity.len <= BSK_ENTITY_NAME_MAX) return err;
    return bsk_fail(BSK_EDAMAGED, "an ErasureRow is damaged");
}

bsk_err bsk_erasure_set(bsk_rows *rows, uint64_t number, const bsk_erasure *erasure) {
    uint64_t key = htobe64(number);
    const bsk_app_table *table = &rows->schema->erasures;
    return erasure ? bsk_rows_set_message(rows, table, BSK_KEY(key), &erasure->base, 0)
                   : bsk_rows_set(rows, table, BSK_KEY(key), NULL, 0);
}

/* XXH3 mixes a short input reversibly, so the name is padded to a length at which it does not. */
static XXH128_canonical_t hash_of(bsk_bytes entity) {
    uint8_t padded[BSK_ENTITY_NAME_MAX] = {0};
    bsk_put(padded, entity);
    XXH128_canonical_t hash;
    XXH128_canonicalFromHash(&hash, XXH3_128bits(padded, sizeof padded));
    return hash;
}

bsk_err bsk_tombstone_get(bsk_rows *rows, bsk_bytes entity, bool *out) {
    XXH128_canonical_t hash = hash_of(entity);
    const bsk_cached_row *cached;
    bsk_err err = bsk_rows_get(rows, &rows->schema->erased, BSK_KEY(hash), &cached);
    *out = !err && cached->present;
    if (!err) bsk_rows_release(rows, cached);
    return err;
}

bsk_err bsk_tombstone_set(bsk_rows *rows, bsk_bytes entity, int64_t time_ns) {
    XXH128_canonical_t hash = hash_of(entity);
    return bsk_rows_set(rows, &rows->schema->erased, BSK_KEY(hash), &(bsk_bytes){"", 0}, time_ns);
}

bool bsk_entity_of_event_is_erased(const bsk_rows *rows, const bsk_stored_event *event) {
    bsk_event_label label = bsk_event_label_of(event->meta);
    if (label.entity_type.size + 1 + label.id.size > BSK_ENTITY_NAME_MAX) return false;
    uint8_t name[BSK_ENTITY_NAME_MAX];
    uint8_t *end = bsk_put(bsk_put(bsk_put(name, label.entity_type), bsk_text("/")), label.id);
    bsk_rows uncached = {.schema = rows->schema, .partition = rows->partition};
    bool erased;
    bsk_tombstone_get(&uncached, (bsk_bytes){name, (size_t)(end - name)}, &erased);
    return erased;
}

static bool reads_events_of(const bsk_compiled_projector *projector, const bsk_entity_type *type) {
    for (const bsk_rule *rule = type->rules; rule < type->rules + type->rule_count; rule++)
        if (!rule->decides && bsk_projector_wants(projector, rule->type)) return true;
    return false;
}

/* Entities of two types may have one id, and then in one partition they have the same rows. */
static bsk_err is_id_shared(const bsk_rows *rows, const bsk_compiled_projector *projector,
                            bsk_bytes id, bool *out) {
    const bsk_hosted_app *host = bsk_host_of(rows->schema);
    bsk_err err = BSK_OK;
    for (const bsk_entity_type *const *type = host->settings.entities; !err && *type; type++) {
        bsk_entity_name name = bsk_entity_name_of((*type)->name, id);
        bsk_entity_log log = {rows->schema, rows->partition, bsk_text(name.text)};
        bsk_place head = {0};
        if (reads_events_of(projector, *type)) err = bsk_entity_log_head(&log, &head);
        *out |= head.version > 0;
    }
    return err;
}

/* One that only sends things need not be rebuilt. */
static bsk_err may_have_rows(const bsk_rows *rows, const bsk_compiled_projector *projector,
                             bool *out) {
    *out = bsk_schema_next_table(rows->schema, projector, &(size_t){0})->topic;
    if (*out) return BSK_OK;
    return bsk_app_table_has_row(rows->schema, &projector->records,
                                 bsk_rows_partition_in(rows, &projector->records), bsk_text(""),
                                 out);
}

/* An erasure that finished while the projector was out of the schema is NULL. */
static bsk_err apply(bsk_rows *rows, const bsk_compiled_projector *projector,
                     const bsk_erasure *erasure, bool *must_rebuild) {
    const bsk_entity_type *type;
    bsk_bytes entity = erasure ? bsk_from_proto(erasure->entity) : (bsk_bytes){0};
    /* A lazy projector marks each id that is read as built, whatever its events are. */
    if (erasure && !projector->projector.lazy &&
        !bsk_entity_type_of(bsk_host_of(rows->schema), entity, &type) &&
        !reads_events_of(projector, type))
        return BSK_OK;
    if (!erasure || !projector->projector.by_entity)
        return may_have_rows(rows, projector, must_rebuild);
    bsk_bytes id = bsk_entity_id_in(entity);
    bsk_err err =
        projector->projector.lazy ? BSK_OK : is_id_shared(rows, projector, id, must_rebuild);
    const bsk_app_table *table;
    for (size_t next = 0;
         !err && !*must_rebuild && (table = bsk_schema_next_table(rows->schema, projector, &next));)
        err = bsk_rows_set(rows, table, id, NULL, 0);
    return err;
}

bsk_err bsk_erasures_apply(bsk_rows *rows, const bsk_compiled_projector *projector,
                           bsk_progress *progress, bool *must_rebuild) {
    *must_rebuild = false;
    bsk_erasure_counts counts;
    bsk_err err = bsk_erasure_counts_get(rows, &counts);
    while (!err && !*must_rebuild && progress->erasures < counts.cleared) {
        bsk_arena arena;
        bsk_arena_init(&arena, rows->schema->mem);
        bsk_erasure *erasure;
        err = bsk_erasure_get(rows, progress->erasures + 1, &arena, &erasure);
        if (!err) err = apply(rows, projector, erasure, must_rebuild);
        bsk_arena_free(&arena);
        progress->erasures += !err && !*must_rebuild;
    }
    progress->erasures_done = progress->erasures;
    return err;
}
