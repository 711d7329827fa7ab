/* A projector's reads of more than one row: a range, and a row merged over the partitions. */
#include "app/projection/projection.h"
#include "app/projection/view.h"
#include <stdlib.h>

enum { RANGE_BYTES_MAX = 64 << 20 };

typedef struct {
    bsk_projecting *call;
    const bsk_app_table *table;
    uint32_t partition;
    bsk_bytes from, to;
    size_t limit, bytes;
    bsk_buffer pending; /* the changed rows in the range, by key */
    size_t pending_taken;
    bsk_buffer found;
    bsk_err err;
} range;

static bool is_below_end(const range *read, bsk_bytes key) {
    return !read->to.size || bsk_bytes_compare(key, read->to) < 0;
}

static int by_key(const void *a, const void *b) {
    return bsk_bytes_compare((*(const bsk_cached_row *const *)a)->row.key,
                             (*(const bsk_cached_row *const *)b)->row.key);
}

static bool is_changed_above(const bsk_rows *top, const bsk_rows *layer,
                             const bsk_cached_row *row) {
    for (; top != layer; top = top->below) {
        const bsk_cached_row *above = bsk_rows_peek(top, row->table, row->row.key);
        if (above && bsk_list_has(&top->changed, &above->changed)) return true;
    }
    return false;
}

static bsk_err gather_pending(range *read, const bsk_rows *top) {
    for (const bsk_rows *layer = top; layer; layer = layer->below)
        BSK_FOR_EACH (bsk_cached_row, each, &layer->changed, changed) {
            if (each->table != read->table || bsk_bytes_compare(each->row.key, read->from) < 0 ||
                !is_below_end(read, each->row.key) || is_changed_above(top, layer, each))
                continue;
            if (bsk_buffer_append(&read->pending, top->schema->mem, BSK_KEY(each)))
                return bsk_no_memory();
        }
    if (read->pending.size)
        qsort(read->pending.data, read->pending.size / sizeof(void *), sizeof(void *), by_key);
    return BSK_OK;
}

static bool wants_more(const range *read) {
    return !read->err && read->found.size / sizeof(bsk_row *) < read->limit;
}

static void keep(range *read, const bsk_app_table_row *row) {
    bsk_arena *arena = &read->call->arena;
    read->bytes += sizeof(bsk_row) + row->key.size + row->value.size;
    if (read->bytes > RANGE_BYTES_MAX) {
        read->err = bsk_fail(BSK_ETOOBIG, "a range of rows takes at most 64 MiB");
        return;
    }
    bsk_row *kept = bsk_arena_alloc(arena, sizeof *kept);
    if (kept)
        *kept = (bsk_row){{bsk_arena_text(arena, row->key), row->key.size},
                          {bsk_arena_text(arena, row->value), row->value.size}};
    read->err = arena->exhausted ? bsk_no_memory()
                                 : bsk_buffer_append(&read->found, arena->mem, BSK_KEY(kept));
}

/* Takes the pending rows up to that key, or all of them. Tells whether one had that very key. */
static bool take_pending(range *read, const bsk_bytes *key) {
    const bsk_cached_row **pending = (void *)read->pending.data;
    while (wants_more(read) && read->pending_taken < read->pending.size / sizeof *pending) {
        const bsk_cached_row *next = pending[read->pending_taken];
        int order = key ? bsk_bytes_compare(next->row.key, *key) : -1;
        if (order > 0) break;
        read->pending_taken++;
        if (next->present) keep(read, &next->row);
        if (order == 0) return true;
    }
    return false;
}

static bool take_stored(void *user, const bsk_app_table_row *row) {
    range *read = user;
    if (!is_below_end(read, row->key)) return false;
    if (row->partition == read->partition && !take_pending(read, &row->key) && wants_more(read))
        keep(read, row);
    return wants_more(read);
}

static bsk_err read_range(range *read, const bsk_rows *rows) {
    read->partition = bsk_rows_partition_in(rows, read->table);
    bsk_err err = gather_pending(read, rows);
    if (!err)
        err = bsk_app_table_scan(rows->schema, read->table, read->partition, read->from,
                                 take_stored, read);
    if (!err) take_pending(read, NULL);
    return err ? err : read->err;
}

bsk_err bsk_get_range(bsk_storages *state, const char *storage, bsk_bytes from, bsk_bytes to,
                      size_t limit, const bsk_row *const **rows, size_t *count) {
    bsk_projecting *call = state->call;
    range read = {.call = call, .from = from, .to = to, .limit = limit};
    bsk_rows foreign = {0}, *through;
    bsk_err err = bsk_projecting_find_table(call, storage, from, &read.table);
    if (!err) err = bsk_projecting_rows_for(call, read.table, &foreign, &through);
    if (!err) err = read_range(&read, through);
    void *list = err ? NULL : bsk_arena_alloc(&call->arena, read.found.size + 1);
    if (list) bsk_put(list, bsk_buffer_bytes(&read.found));
    else if (!err) err = bsk_no_memory();
    *rows = list;
    *count = list ? read.found.size / sizeof(bsk_row *) : 0;
    bsk_rows_clear(&foreign);
    bsk_buffer_free(&read.pending, call->arena.mem);
    bsk_buffer_free(&read.found, call->arena.mem);
    return bsk_projecting_spoil(call, err);
}

bsk_err bsk_get_merged(bsk_storages *state, const char *view, bsk_bytes key, bsk_bytes *value) {
    bsk_projecting *call = state->call;
    const bsk_app_table *table;
    const bsk_cached_row *own;
    bsk_rows foreign = {0}, *through;
    *value = bsk_text("");
    bsk_err err = bsk_projecting_find_table(call, view, key, &table);
    if (!err && (!table->topic || call->projection->projector->intake.sync))
        err =
            bsk_fail(BSK_EINVAL, "only an async projector can read merged rows, and only a view's");
    if (!err) err = bsk_projecting_rows_for(call, table, &foreign, &through);
    if (!err) err = bsk_rows_get(through, table, key, &own);
    if (!err)
        err = bsk_view_merge_with(through->schema, BSK_CONTAINER(table, bsk_compiled_view, table),
                                  own, &call->arena, value);
    bsk_rows_clear(&foreign);
    return err == BSK_ENOTFOUND ? err : bsk_projecting_spoil(call, err);
}
