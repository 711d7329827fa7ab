#include "bus/server/stream/tables.h"

#include "base/options.h"
#include "busker/v1/store.pb-c.h"
#include "store/walk.h"
#include <assert.h>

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

bsk_err bsk_scan_stream_tables(bsk_store *store, const bsk_allocator *mem, bsk_bytes address,
                               const bsk_table_scan *scans, size_t count) {
    assert(count <= BSK_MOST_STREAM_TABLES);
    bsk_row_key first = bsk_row_key_of(address, (bsk_bytes){0}), last = first;
    last.bytes[address.size] = 1;
    bsk_bytes prefix = {first.bytes, first.size}, past_prefix = {last.bytes, last.size};
    scanning rows[BSK_MOST_STREAM_TABLES];
    bsk_row_range ranges[BSK_MOST_STREAM_TABLES] = {0};
    for (size_t i = 0; i < count; i++) {
        bsk_bytes table = bsk_text(scans[i].table);
        ranges[i] = scans[i].exact ? (bsk_row_range){table, address, prefix}
                                   : (bsk_row_range){table, prefix, past_prefix};
        rows[i] = (scanning){.scan = scans[i], .mem = mem};
        rows[i].scan.prefix = ranges[i].from;
    }
    bsk_err err = bsk_store_scan_ranges(store, ranges, count, visit_row_of, rows);
    for (size_t i = 0; i < count; i++) err = BSK_OR(err, rows[i].err);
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
