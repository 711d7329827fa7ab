/* A read fetches a chunk with one statement, and gives its connection back before it calls the
 * visitor, which may take as long as it likes. */
#include "store/postgres/engine.h"

#include "base/options.h"
#include "base/row_range.h"
#include "store/postgres/errors.h"
#include "store/postgres/sums.h"

/* Chunks grow, so that a visitor who stops early wastes little. */
typedef struct {
    int64_t items, bytes;
} chunk_size;

static const chunk_size first_chunk = {4, 4 << 10}, largest_chunk = {4096, 1 << 20};

enum { HEAD_BYTES = 1024 }; /* of a key; see the table `rows` in schema.sql */
enum { KEYS_AT_ONCE = 8192, FOUND_BYTES = 4 << 20 }; /* in one chunk of a `get` */

static chunk_size grown(chunk_size last, int items_got) {
    int64_t bytes = BSK_MIN(last.bytes * 8, largest_chunk.bytes);
    int64_t factor = items_got == last.items ? 8 : bytes / last.bytes;
    return (chunk_size){BSK_MIN(items_got * factor + 1, largest_chunk.items), bytes};
}

static const bsk_allocator *allocator_of(bsk_store *self) {
    return &BSK_CONTAINER(self, bsk_pg_engine, store)->target.options.allocator;
}

static bsk_err ask(bsk_store *self, const bsk_pg_query *query, PGresult **out) {
    bsk_pg_engine *engine = BSK_CONTAINER(self, bsk_pg_engine, store);
    return bsk_pg_ask(&engine->readers, engine->target.options.timeout_ms, query, out);
}

/* Each item is `stride` bytes after the one before. */
static bsk_err encode_array(const bsk_bytes *first, size_t stride, size_t count,
                            const bsk_allocator *mem, bsk_buffer *out) {
    bsk_pg_array_head head = bsk_pg_array_of(BSK_PG_BYTEA, (uint32_t)count, false);
    out->size = 0;
    bsk_err err = bsk_buffer_append(out, mem, (bsk_bytes){&head, sizeof head});
    for (size_t i = 0; !err && i < count; i++) {
        const bsk_bytes *item = (const void *)((const uint8_t *)first + i * stride);
        uint32_t length = htobe32((uint32_t)item->size);
        err = bsk_buffer_append_all(out, mem, (bsk_bytes[]){{&length, sizeof length}, *item}, 2);
    }
    return err;
}

static bsk_log_extent extent_at(const PGresult *found, int row) {
    return (bsk_log_extent){bsk_pg_number_at(found, row, 0), bsk_pg_number_at(found, row, 1),
                            bsk_pg_number_at(found, row, 2),
                            (int64_t)bsk_pg_number_at(found, row, 3)};
}

bsk_err bsk_pg_extent(bsk_store *self, bsk_bytes log, bsk_log_extent *out) {
    PGresult *found;
    bsk_err err = ask(self, PG_QUERY(PG_EXTENT, log), &found);
    *out = PQntuples(found) ? extent_at(found, 0) : (bsk_log_extent){0};
    PQclear(found);
    return err;
}

bsk_err bsk_pg_extents(bsk_store *self, const bsk_bytes *logs, size_t count, bsk_log_extent *out) {
    enum { PLACE = 4 };
    if (!count) return BSK_OK;
    const bsk_allocator *mem = allocator_of(self);
    bsk_buffer array = {0};
    PGresult *found = NULL;
    memset(out, 0, count * sizeof *out);
    bsk_err err = encode_array(logs, sizeof *logs, count, mem, &array);
    if (!err) err = ask(self, PG_QUERY(PG_EXTENTS, bsk_buffer_bytes(&array)), &found);
    for (int row = 0; row < PQntuples(found); row++) {
        uint64_t index = bsk_pg_number_at(found, row, PLACE) - 1;
        if (index < count) out[index] = extent_at(found, row);
    }
    PQclear(found);
    bsk_buffer_free(&array, mem);
    return err;
}

bsk_err bsk_pg_seek(bsk_store *self, bsk_bytes log, bsk_seek by, int64_t value, uint64_t *offset) {
    *offset = 0;
    if (by != BSK_SEEK_TIME && by != BSK_SEEK_BYTES)
        return bsk_fail(BSK_EINVAL, "there is no seek of kind %d", by);
    PGresult *found;
    bsk_err err =
        ask(self, PG_QUERY(PG_SEEK, log, PG_FLAG(by == BSK_SEEK_TIME), PG_NUMBER(value)), &found);
    if (!err) *offset = bsk_pg_number_at(found, 0, 0);
    PQclear(found);
    return err;
}

typedef struct {
    bsk_bytes log;
    uint64_t offset;
    bool (*visit)(void *user, const bsk_record *record);
    void *user;
    uint64_t number; /* of the log, or 0 before the first chunk */
    bool has_more;
} log_reading;

static bsk_err show_records(log_reading *r, const PGresult *chunk) {
    enum { LOG_NUMBER, LOG_START, LOG_END, END, COUNT, TIME_NS, SUM, DATA };
    r->has_more = false;
    if (!PQntuples(chunk)) return BSK_OK;
    uint64_t start = bsk_pg_number_at(chunk, 0, LOG_START);
    uint64_t end = bsk_pg_number_at(chunk, 0, LOG_END);
    uint64_t number = bsk_pg_number_at(chunk, 0, LOG_NUMBER);
    /* Overtaken by a trim or a drop: show no gap, and nothing of another log. */
    if (r->number && (start > r->offset || number != r->number)) return BSK_OK;
    r->number = number;
    r->offset = BSK_MAX(r->offset, start);
    for (int row = 0; row < PQntuples(chunk) && r->offset < end; row++) {
        uint64_t after = bsk_pg_number_at(chunk, row, END);
        uint64_t count = bsk_pg_number_at(chunk, row, COUNT);
        bsk_record record = {after - count, (uint32_t)count,
                             (int64_t)bsk_pg_number_at(chunk, row, TIME_NS),
                             bsk_pg_bytes_at(chunk, row, DATA)};
        if (after <= r->offset || record.first > r->offset)
            return bsk_pg_damaged("records are missing from a log");
        if (bsk_pg_record_sum(r->log, &record) != bsk_pg_number_at(chunk, row, SUM))
            return bsk_pg_damaged("a record fails its checksum");
        if (!r->visit(r->user, &record)) return BSK_OK;
        r->offset = after;
    }
    r->has_more = r->offset < end;
    return BSK_OK;
}

bsk_err bsk_pg_read(bsk_store *self, bsk_bytes log, uint64_t offset,
                    bool (*visit)(void *user, const bsk_record *record), void *user) {
    log_reading r = {log, BSK_MIN(offset, INT64_MAX), visit, user, .has_more = true};
    bsk_err err = BSK_OK;
    for (chunk_size size = first_chunk; !err && r.has_more;) {
        PGresult *chunk;
        err = ask(self,
                  PG_QUERY(PG_RECORDS, log, PG_NUMBER(r.offset), PG_NUMBER(size.items),
                           PG_NUMBER(size.bytes)),
                  &chunk);
        if (!err) err = show_records(&r, chunk);
        size = grown(size, PQntuples(chunk));
        PQclear(chunk);
    }
    return err;
}

/* Where to go on from: the least key after another is that key and a NUL. */
typedef struct {
    const bsk_allocator *mem;
    bsk_buffer space;
    bsk_bytes from;
    bool has_more;
} cursor;

static bsk_err move_past(cursor *at, bsk_bytes key) {
    uint8_t *next = bsk_buffer_reserve(&at->space, at->mem, key.size + 1);
    if (!next) return bsk_no_memory();
    *bsk_put(next, key) = 0;
    at->from = (bsk_bytes){next, key.size + 1};
    at->has_more = true;
    return BSK_OK;
}

typedef bool row_visitor(void *user, bsk_bytes key, bsk_bytes value);

static bsk_err show_rows(bsk_bytes table, const PGresult *chunk, chunk_size asked, cursor *at,
                         row_visitor *visit, void *user) {
    enum { KEY, VALUE, SUM };
    bsk_bytes key = {0};
    size_t bytes = 0;
    at->has_more = false;
    for (int row = 0; row < PQntuples(chunk); row++) {
        key = bsk_pg_bytes_at(chunk, row, KEY);
        bsk_bytes value = bsk_pg_bytes_at(chunk, row, VALUE);
        if (bsk_pg_row_sum(table, key, value) != bsk_pg_number_at(chunk, row, SUM))
            return bsk_pg_damaged("a row fails its checksum");
        if (!visit(user, key, value)) return BSK_OK;
        bytes += key.size + value.size;
    }
    bool is_full = PQntuples(chunk) == asked.items || bytes >= (size_t)asked.bytes;
    return is_full ? move_past(at, key) : BSK_OK;
}

bsk_err bsk_pg_scan(bsk_store *self, bsk_bytes table, bsk_bytes from, row_visitor *visit,
                    void *user) {
    cursor at = {allocator_of(self), {0}, from, true};
    bsk_err err = BSK_OK;
    for (chunk_size size = first_chunk; !err && at.has_more;) {
        PGresult *chunk;
        err = ask(self,
                  PG_QUERY(PG_ROWS, table, at.from, PG_NUMBER(size.items), PG_NUMBER(size.bytes)),
                  &chunk);
        if (!err) err = show_rows(table, chunk, size, &at, visit, user);
        size = grown(size, PQntuples(chunk));
        PQclear(chunk);
    }
    bsk_buffer_free(&at.space, at.mem);
    return err;
}

typedef struct {
    bsk_bytes table;
    const bsk_bytes *keys;
    size_t next, end; /* of the keys that are being asked for */
    void (*visit)(void *user, size_t index, bsk_bytes value);
    void *user;
} lookup;

static bsk_err show_found(lookup *l, const PGresult *chunk) {
    enum { PLACE, KEY, VALUE, SUM };
    size_t index = 0, bytes = 0;
    for (int row = 0; row < PQntuples(chunk); row++) {
        index = l->next + (size_t)bsk_pg_number_at(chunk, row, PLACE) - 1;
        bsk_bytes value = bsk_pg_bytes_at(chunk, row, VALUE);
        if (index >= l->end || !bsk_bytes_equal(bsk_pg_bytes_at(chunk, row, KEY), l->keys[index]) ||
            bsk_pg_row_sum(l->table, l->keys[index], value) != bsk_pg_number_at(chunk, row, SUM))
            return bsk_pg_damaged("a row fails its checksum");
        l->visit(l->user, index, value);
        bytes += value.size;
    }
    l->next = bytes >= FOUND_BYTES ? index + 1 : l->end;
    return BSK_OK;
}

bsk_err bsk_pg_get(bsk_store *self, bsk_bytes table, const bsk_bytes *keys, size_t count,
                   void (*visit)(void *user, size_t index, bsk_bytes value), void *user) {
    const bsk_allocator *mem = allocator_of(self);
    bsk_buffer array = {0};
    bsk_err err = BSK_OK;
    for (lookup l = {table, keys, .visit = visit, user}; !err && l.next < count;) {
        PGresult *chunk = NULL;
        l.end = BSK_MIN(count, l.next + KEYS_AT_ONCE);
        err = encode_array(keys + l.next, sizeof *keys, l.end - l.next, mem, &array);
        if (!err)
            err =
                ask(self, PG_QUERY(PG_GET, table, bsk_buffer_bytes(&array), PG_NUMBER(FOUND_BYTES)),
                    &chunk);
        if (!err) err = show_found(&l, chunk);
        PQclear(chunk);
    }
    bsk_buffer_free(&array, mem);
    return err;
}

static bsk_err ask_for_ranges(bsk_store *self, const bsk_row_range *ranges, size_t count,
                              const bsk_allocator *mem, PGresult **out) {
    bsk_buffer tables = {0}, froms = {0}, tos = {0};
    bsk_err err = encode_array(&ranges->table, sizeof *ranges, count, mem, &tables);
    if (!err) err = encode_array(&ranges->from, sizeof *ranges, count, mem, &froms);
    if (!err) err = encode_array(&ranges->to, sizeof *ranges, count, mem, &tos);
    if (!err)
        err = ask(self,
                  PG_QUERY(PG_RANGES, bsk_buffer_bytes(&tables), bsk_buffer_bytes(&froms),
                           bsk_buffer_bytes(&tos), PG_NUMBER(first_chunk.items)),
                  out);
    bsk_buffer_free(&tables, mem);
    bsk_buffer_free(&froms, mem);
    bsk_buffer_free(&tos, mem);
    return err;
}

/* Shows a range's rows from *row on, and then scans for the rest if the chunk had no room for all.
 * The chunk is not sorted past the keys' heads, so a longer key also leaves the rest to a scan. */
static bsk_err show_range(bsk_store *self, const bsk_row_range *range, bsk_range_scan *scan,
                          const PGresult *chunk, int *row, cursor *at) {
    enum { KEY, VALUE, SUM, PLACE };
    int first = *row, shown = first;
    while (*row < PQntuples(chunk) && bsk_pg_number_at(chunk, *row, PLACE) == scan->index + 1)
        ++*row;
    bsk_bytes key = {0};
    for (; shown < *row && bsk_pg_bytes_at(chunk, shown, KEY).size <= HEAD_BYTES; shown++) {
        key = bsk_pg_bytes_at(chunk, shown, KEY);
        bsk_bytes value = bsk_pg_bytes_at(chunk, shown, VALUE);
        if (bsk_pg_row_sum(range->table, key, value) != bsk_pg_number_at(chunk, shown, SUM))
            return bsk_pg_damaged("a row fails its checksum");
        if (!bsk_range_scan_visit(scan, key, value)) return BSK_OK;
    }
    if (shown == *row && shown - first < first_chunk.items) return BSK_OK;
    at->from = range->from;
    bsk_err err = shown > first ? move_past(at, key) : BSK_OK;
    return err ? err : bsk_pg_scan(self, range->table, at->from, bsk_range_scan_visit, scan);
}

bsk_err bsk_pg_scan_ranges(bsk_store *self, const bsk_row_range *ranges, size_t count,
                           bool (*visit)(void *user, size_t index, bsk_bytes key, bsk_bytes value),
                           void *user) {
    if (!count) return BSK_OK;
    cursor at = {.mem = allocator_of(self)};
    PGresult *chunk = NULL;
    bsk_err err = ask_for_ranges(self, ranges, count, at.mem, &chunk);
    bsk_range_scan scan = {.visit = visit, .user = user};
    for (int row = 0; !err && !scan.stopped && scan.index < count; scan.index++) {
        scan.to = ranges[scan.index].to;
        err = show_range(self, &ranges[scan.index], &scan, chunk, &row, &at);
    }
    PQclear(chunk);
    bsk_buffer_free(&at.space, at.mem);
    return err;
}

bsk_err bsk_pg_next_name(bsk_store *self, bsk_name_kind kind, const bsk_bytes *after,
                         void (*show)(void *user, bsk_bytes name), void *user) {
    bsk_bytes name = after ? *after : (bsk_bytes){0}, nudge = {"", after != NULL};
    PGresult *found;
    bsk_err err = ask(
        self, PG_QUERY(kind == BSK_LOG_NAMES ? PG_LOG_NAME : PG_TABLE_NAME, name, nudge), &found);
    if (PQntuples(found)) show(user, bsk_pg_bytes_at(found, 0, 0));
    PQclear(found);
    return err;
}
