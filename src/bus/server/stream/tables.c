#include "bus/server/stream/tables.h"

#include "base/options.h"
#include "base/table.h"
#include "busker/v1/store.pb-c.h"
#include "store/walk.h"

bsk_row_key bsk_row_key_of(bsk_bytes address, bsk_bytes name) {
    bsk_row_key key = {.size = address.size + 1 + name.size};
    bsk_put(bsk_put(key.bytes, address) + 1, name);
    return key;
}

typedef struct {
    bsk_table_scan scan;
    const bsk_allocator *mem;
    size_t count;
    bsk_err err;
} scanning;

static bool visit_row(void *user, bsk_bytes key, bsk_bytes value) {
    scanning *rows = user;
    const bsk_table_scan *scan = &rows->scan;
    size_t length = scan->prefix.size;
    if (key.size < length || !bsk_bytes_equal((bsk_bytes){key.data, length}, scan->prefix))
        return false;
    if (scan->exact && key.size > length) return false;
    bsk_arena arena;
    bsk_arena_init(&arena, rows->mem);
    void *row;
    bsk_bytes name = {(const char *)key.data + length, key.size - length};
    rows->err =
        name.size > BSK_NAME_MAX ? BSK_EBADMSG : bsk_proto_unpack(scan->type, value, &arena, &row);
    if (!rows->err) rows->err = scan->read(scan->user, name, row);
    if (rows->err == BSK_EBADMSG)
        rows->err = bsk_fail(BSK_EDAMAGED, "a %s is damaged", scan->type->short_name);
    bsk_arena_free(&arena);
    return !rows->err && ++rows->count != scan->limit && !(scan->stop && *scan->stop);
}

bsk_err bsk_scan_table(bsk_store *store, const bsk_allocator *mem, bsk_table_scan scan) {
    scanning rows = {.scan = scan, .mem = mem};
    bsk_bytes from = scan.from.size ? scan.from : scan.prefix;
    bsk_err err = store->scan(store, bsk_text(scan.table), from, visit_row, &rows);
    return BSK_OR(err, rows.err);
}

static bool visit_row_of(void *user, size_t index, bsk_bytes key, bsk_bytes value) {
    return visit_row((scanning *)user + index, key, value);
}

void bsk_scan_batch_init(bsk_scan_batch *batch, const bsk_allocator *mem) {
    *batch = (bsk_scan_batch){0};
    bsk_arena_init(&batch->keys, mem);
}

void bsk_scan_batch_add(bsk_scan_batch *batch, bsk_table_scan scan) {
    const bsk_allocator *mem = batch->keys.mem;
    size_t size = scan.prefix.size;
    char *from = bsk_arena_text(&batch->keys, scan.prefix);
    char *to = bsk_arena_text(&batch->keys, scan.prefix);
    if (!from || !to) batch->err = bsk_no_memory();
    if (batch->err) return;
    /* The least key after another is that key and a NUL, with which the copy ends. */
    if (!scan.exact) to[size - 1] = 1;
    scan.prefix.data = from;
    bsk_row_range range = {bsk_text(scan.table), scan.prefix, {to, size + scan.exact}};
    scanning rows = {.scan = scan, .mem = mem};
    batch->err = bsk_buffer_append(&batch->ranges, mem, BSK_KEY(range));
    if (!batch->err) batch->err = bsk_buffer_append(&batch->scans, mem, BSK_KEY(rows));
}

bsk_err bsk_scan_batch_finish(bsk_scan_batch *batch, bsk_store *store) {
    scanning *rows = (void *)batch->scans.data;
    size_t count = batch->scans.size / sizeof *rows;
    bsk_err err = batch->err;
    if (!err)
        err = bsk_store_scan_ranges(store, (void *)batch->ranges.data, count, visit_row_of, rows);
    for (size_t i = 0; i < count; i++) err = BSK_OR(err, rows[i].err);
    bsk_buffer_free(&batch->ranges, batch->keys.mem);
    bsk_buffer_free(&batch->scans, batch->keys.mem);
    bsk_arena_free(&batch->keys);
    return err;
}

static bsk_err read_identity(void *user, bsk_bytes name, const void *row) {
    (void)name;
    *(uint64_t *)user = ((const Busker__V1__StreamRow *)row)->identity;
    return BSK_OK;
}

bsk_err bsk_stored_identity(bsk_store *store, const bsk_allocator *mem, bsk_bytes address,
                            uint64_t *out) {
    *out = 0;
    return bsk_scan_table(store, mem,
                          (bsk_table_scan){"streams", &busker__v1__stream_row__descriptor, address,
                                           true, .read = read_identity, .user = out});
}

bsk_err bsk_stored_stream_read(bsk_store *store, const bsk_allocator *mem, bsk_bytes address,
                               bsk_stored_stream *out) {
    *out = (bsk_stored_stream){0};
    bsk_err err = store->extent(store, address, &out->extent);
    return err ? err : bsk_stored_identity(store, mem, address, &out->identity);
}
