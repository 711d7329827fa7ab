#include "store/walk.h"

#include "base/memory.h"
#include "base/row_range.h"

typedef struct {
    const bsk_allocator *mem;
    bool found;
    char *copy;
    size_t size;
} kept_bytes;

static void keep(void *user, bsk_bytes name) {
    kept_bytes *kept = user;
    *kept = (kept_bytes){kept->mem, true, bsk_duplicate(kept->mem, name), name.size};
}

bsk_err bsk_store_each_name(bsk_store *store, bsk_name_kind kind, const bsk_allocator *mem,
                            bsk_err (*visit)(void *user, bsk_bytes name), void *user) {
    char *last = NULL;
    for (bsk_bytes name = {0};;) {
        kept_bytes next = {.mem = mem};
        bsk_err err = store->next_name(store, kind, last ? &name : NULL, keep, &next);
        bsk_free(mem, last);
        if (err || !next.found) return err;
        if (!next.copy) return bsk_no_memory();
        last = next.copy;
        name = (bsk_bytes){last, next.size};
        err = visit(user, name);
        if (!err) continue;
        bsk_wrap(err, "%s %s", kind == BSK_LOG_NAMES ? "log" : "table", last);
        bsk_free(mem, last);
        return err;
    }
}

typedef struct {
    kept_bytes key, value;
} kept_row;

static bool keep_row(void *user, bsk_bytes key, bsk_bytes value) {
    kept_row *row = user;
    keep(&row->key, key);
    keep(&row->value, value);
    return false;
}

bsk_err bsk_store_each_row(bsk_store *store, bsk_bytes table, const bsk_allocator *mem,
                           bsk_err (*visit)(void *user, bsk_bytes key, bsk_bytes value),
                           void *user) {
    for (kept_bytes last = {0};;) {
        kept_row row = {{.mem = mem}, {.mem = mem}};
        /* A copy ends in a NUL, and with it is the least key after the original. */
        bsk_bytes from = {last.copy, last.size + last.found};
        bsk_err err = store->scan(store, table, from, keep_row, &row);
        bsk_free(mem, last.copy);
        last = row.key;
        if (!err && last.found)
            err = last.copy && row.value.copy ? visit(user, (bsk_bytes){last.copy, last.size},
                                                      (bsk_bytes){row.value.copy, row.value.size})
                                              : bsk_no_memory();
        bsk_free(mem, row.value.copy);
        if (!err && last.found) continue;
        bsk_free(mem, last.copy);
        return err;
    }
}

typedef struct {
    bsk_bytes key;
    size_t index;
    void (*visit)(void *user, size_t index, bsk_bytes value);
    void *user;
} wanted_row;

static bool show_if_wanted(void *user, bsk_bytes key, bsk_bytes value) {
    const wanted_row *wanted = user;
    if (bsk_bytes_equal(key, wanted->key)) wanted->visit(wanted->user, wanted->index, value);
    return false;
}

bsk_err bsk_store_get_rows(bsk_store *store, bsk_bytes table, const bsk_bytes *keys, size_t count,
                           void (*visit)(void *user, size_t index, bsk_bytes value), void *user) {
    if (count && store->size >= offsetof(bsk_store, get) + sizeof store->get && store->get)
        return store->get(store, table, keys, count, visit, user);
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < count; i++)
        err = store->scan(store, table, keys[i], show_if_wanted,
                          &(wanted_row){keys[i], i, visit, user});
    return err;
}

bsk_err bsk_store_scan_ranges(bsk_store *store, const bsk_row_range *ranges, size_t count,
                              bool (*visit)(void *user, size_t index, bsk_bytes key,
                                            bsk_bytes value),
                              void *user) {
    if (store->size >= offsetof(bsk_store, scan_ranges) + sizeof store->scan_ranges &&
        store->scan_ranges)
        return store->scan_ranges(store, ranges, count, visit, user);
    bsk_err err = BSK_OK;
    bsk_range_scan scan = {.visit = visit, .user = user};
    for (; !err && !scan.stopped && scan.index < count; scan.index++) {
        const bsk_row_range *range = &ranges[scan.index];
        scan.to = range->to;
        err = store->scan(store, range->table, range->from, bsk_range_scan_visit, &scan);
    }
    return err;
}

bsk_err bsk_store_extents(bsk_store *store, const bsk_bytes *logs, size_t count,
                          bsk_log_extent *out) {
    if (store->size >= offsetof(bsk_store, extents) + sizeof store->extents && store->extents)
        return store->extents(store, logs, count, out);
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < count; i++) err = store->extent(store, logs[i], &out[i]);
    return err;
}
