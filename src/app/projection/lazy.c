#include "app/projection/lazy.h"

#include "app/hosted_app.h"
#include "app/projection/progress.h"

bsk_err bsk_lazy_is_built(bsk_rows *rows, const bsk_compiled_projector *projector, bsk_bytes id,
                          bool *out) {
    const bsk_cached_row *cached;
    bsk_err err = bsk_rows_get(rows, &projector->built, id, &cached);
    *out = !err && cached->present;
    return err;
}

typedef struct {
    bsk_entity_name name;
    bsk_entity_log log;
    bsk_place head; /* all zeros if there is no such entity */
} entity;

static bsk_err find_entity(const bsk_compiled_schema *schema, const bsk_entity_type *type,
                           bsk_bytes id, entity *out) {
    out->name = bsk_entity_name_of(type->name, id);
    bsk_bytes name = bsk_text(out->name.text);
    out->log = (bsk_entity_log){schema, bsk_partition_of(bsk_host_of(schema), name), name};
    return bsk_entity_log_head(&out->log, &out->head);
}

/* Takes the next event of one entity's log, to merge those of several in the partition's order. */
typedef struct {
    bsk_projection *projection;
    uint64_t end;     /* project the events below this offset */
    uint64_t version; /* of the last one projected */
    uint64_t next;    /* the offset of the first one left, or UINT64_MAX */
    entity of;
} cursor;

static bsk_err project_below(void *user, const bsk_stored_event *event) {
    cursor *at = user;
    if (event->offset >= at->end) {
        at->next = event->offset;
        return BSK_ENOUGH;
    }
    at->version++;
    return bsk_project(at->projection, event);
}

static bsk_err advance(cursor *at, uint64_t end) {
    at->end = end;
    at->next = UINT64_MAX;
    return bsk_entity_log_read(&at->of.log, at->version, at->of.head.version, project_below, at);
}

static bsk_err project_in_order(cursor *all, size_t count, uint64_t end) {
    for (bsk_err err = BSK_OK;;) {
        cursor *first = all;
        uint64_t second = end;
        for (cursor *at = all; at < all + count; at++)
            if (at->next < first->next) first = at;
        for (cursor *at = all; at < all + count; at++)
            if (at != first) second = BSK_MIN(second, at->next);
        if (err || first->next >= end) return err;
        err = advance(first, second);
    }
}

bsk_err bsk_lazy_build(bsk_projection *projection, bsk_bytes id, uint64_t end) {
    bsk_rows *rows = &projection->rows;
    const bsk_entity_type *const *types = bsk_host_of(rows->schema)->settings.entities;
    bool built;
    bsk_err err = bsk_check_name("entity's id", id);
    if (!err) err = bsk_lazy_is_built(rows, projection->projector, id, &built);
    if (err || built) return err;
    size_t type_count, count = 0;
    BSK_LIST_COUNT(type_count, types);
    cursor *all = bsk_zalloc(rows->schema->mem, (type_count + 1) * sizeof *all);
    if (!all) return bsk_no_memory();
    for (size_t i = 0; !err && i < type_count; i++) {
        cursor *at = &all[count];
        at->projection = projection;
        err = find_entity(rows->schema, types[i], id, &at->of);
        if (err || !at->of.head.version || at->of.log.partition != rows->partition) continue;
        err = advance(at, 0);
        count++;
    }
    if (!err && count) err = project_in_order(all, count, end);
    bsk_free(rows->schema->mem, all);
    return err || !count
               ? err
               : bsk_rows_set(rows, &projection->projector->built, id, &(bsk_bytes){"", 0}, 0);
}

static bool reads_one_key(const bsk_request_mail *request) {
    return request->to.len == request->from.len + 1 && request->to.data[request->from.len] == 0 &&
           bsk_bytes_equal(bsk_from_proto(request->from),
                           (bsk_bytes){request->to.data, request->from.len});
}

static bsk_err is_built_in(const bsk_compiled_schema *schema, uint32_t partition,
                           const bsk_compiled_projector *projector, bsk_bytes id, bool *out) {
    bsk_rows rows = {.schema = schema, .partition = partition};
    bsk_progress progress;
    bsk_err err = bsk_progress_get(&rows, projector, &progress);
    if (!err && progress.side) rows.partition |= BSK_SECOND_SIDE;
    if (!err) err = bsk_lazy_is_built(&rows, projector, id, out);
    *out = *out && !progress.clearing;
    bsk_rows_clear(&rows);
    return err;
}

bsk_err bsk_lazy_find_unbuilt(const bsk_compiled_schema *schema, const bsk_compiled_view *view,
                              const bsk_request_mail *request, bool *found, uint32_t *partition) {
    *found = false;
    if (!reads_one_key(request))
        return bsk_fail(BSK_EINVAL, "view %s is lazy, so it can be read only by key",
                        view->view.name);
    bsk_bytes id = bsk_from_proto(request->from);
    if (bsk_check_name("entity's id", id)) return BSK_OK; /* so there is no such row */
    bsk_err err = BSK_OK;
    for (const bsk_entity_type *const *type = bsk_host_of(schema)->settings.entities;
         !err && !*found && *type; type++) {
        entity each;
        bool built = false;
        err = find_entity(schema, *type, id, &each);
        if (err || !each.head.version) continue;
        *partition = each.log.partition;
        err = is_built_in(schema, *partition, view->table.owner, id, &built);
        *found = !err && !built;
    }
    return err;
}
