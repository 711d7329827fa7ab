/* An open read would keep the WAL from being reused. So a read copies out a chunk, gives its
 * connection back, and only then calls the visitor, which may take as long as it likes. */
#include "store/sqlite/reads.h"

#include "store/sqlite/engine.h"
#include "store/sqlite/logs.h"
#include <stdlib.h>

/* The first chunk is one item, on the stack if it fits, so a look-up allocates nothing. Then the
 * chunks grow, so that a visitor who stops early wastes little. */
enum { STACK_BYTES = 2 << 10, SECOND_CHUNK_BYTES = 8 << 10, LARGEST_CHUNK_BYTES = 128 << 10 };
enum { SEARCHES_AT_ONCE = 4096 }; /* a checkpoint may be waiting for the connection */

typedef struct {
    const bsk_allocator *mem;
    uint8_t *stack; /* STACK_BYTES */
    bsk_buffer heap;
    bsk_bytes items; /* in one or the other */
    size_t wanted_bytes;
    bool has_more;
    bsk_err err; /* from adding an item */
} chunk;

static void start_chunk(chunk *c) {
    c->items.size = c->heap.size = 0;
    c->has_more = false;
    if (!c->wanted_bytes) c->wanted_bytes = 1;
    else if (c->wanted_bytes == 1) c->wanted_bytes = SECOND_CHUNK_BYTES;
    else if (c->wanted_bytes < LARGEST_CHUNK_BYTES) c->wanted_bytes *= 2;
}

static bool add_item(chunk *c, const bsk_bytes *parts, size_t count) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++) size += parts[i].size;
    if (c->wanted_bytes == 1 && size <= STACK_BYTES) {
        uint8_t *end = c->stack;
        for (size_t i = 0; i < count; i++) end = bsk_put(end, parts[i]);
        c->items = (bsk_bytes){c->stack, size};
    } else {
        c->err = bsk_buffer_append_all(&c->heap, c->mem, parts, count);
        c->items = bsk_buffer_bytes(&c->heap);
    }
    c->has_more = c->items.size >= c->wanted_bytes;
    return !c->err && !c->has_more;
}

static const void *next_part(const chunk *c, size_t *at, size_t size) {
    *at += size;
    return (const uint8_t *)c->items.data + *at - size;
}

/* On success the connection must be given back. */
static bsk_err start_on_log(bsk_sql_engine *engine, bsk_bytes name, bsk_sql **sql,
                            bsk_sql_log *log) {
    bsk_err err = bsk_sql_start_reading(engine, sql);
    if (err) return err;
    err = bsk_sql_get_log(*sql, name, log);
    if (err) bsk_sql_give_back(&engine->readers, *sql);
    return err;
}

bsk_err bsk_sql_read_extent(bsk_store *self, bsk_bytes name, bsk_log_extent *out) {
    bsk_sql_engine *engine = BSK_CONTAINER(self, bsk_sql_engine, store);
    bsk_sql *sql;
    bsk_sql_log log;
    *out = (bsk_log_extent){0};
    bsk_err err = start_on_log(engine, name, &sql, &log);
    if (err) return err;
    bsk_sql_give_back(&engine->readers, sql);
    *out = (bsk_log_extent){log.start, log.tail.first, log.tail.bytes_before - log.bytes_before,
                            log.tail.time_ns};
    return BSK_OK;
}

bsk_err bsk_sql_read_seek(bsk_store *self, bsk_bytes name, bsk_seek by, int64_t value,
                          uint64_t *offset) {
    bsk_sql_engine *engine = BSK_CONTAINER(self, bsk_sql_engine, store);
    bsk_sql *sql;
    bsk_sql_log log;
    bsk_sql_head head;
    *offset = 0;
    bsk_err err = start_on_log(engine, name, &sql, &log);
    if (err) return err;
    err = bsk_sql_find(sql, &log, by, value, &head);
    bsk_sql_give_back(&engine->readers, sql);
    if (!err) *offset = head.first > log.start ? head.first : log.start;
    return err;
}

static bool add_record(void *user, const bsk_record *record) {
    return add_item(user, (bsk_bytes[]){{record, sizeof *record}, record->data}, 2);
}

/* Where a read has got to. */
typedef struct {
    uint64_t offset;
    uint64_t id, serial; /* of the next record and its log; 0 before the first chunk */
} cursor;

/* A read that a trim or a drop has overtaken ends, so a visitor never sees a gap. */
static bsk_err fetch_records(bsk_sql_engine *engine, bsk_bytes name, cursor *at, chunk *c) {
    bsk_sql *sql;
    bsk_sql_log log;
    start_chunk(c);
    bsk_err err = start_on_log(engine, name, &sql, &log);
    if (err) return err;
    bsk_sql_head head = {.id = log.first_id};
    bool overtaken = at->id && (at->serial != log.serial || at->offset < log.start);
    if (!at->id) {
        if (at->offset > log.start) err = bsk_sql_find_offset(sql, &log, at->offset, &head);
        *at = (cursor){.id = head.id, .serial = log.serial};
    }
    if (!err && !overtaken && at->id < log.tail.id)
        err = bsk_sql_visit_records(sql, at->id, add_record, c);
    bsk_sql_give_back(&engine->readers, sql);
    return err ? err : c->err;
}

static bool show_records(const chunk *c, cursor *next, bsk_sql_record_visitor *visit, void *user) {
    for (size_t at = 0; at < c->items.size; next->id++) {
        bsk_record record;
        memcpy(&record, next_part(c, &at, sizeof record), sizeof record);
        record.data.data = next_part(c, &at, record.data.size);
        next->offset = record.first + record.count;
        if (!visit(user, &record)) return false;
    }
    return true;
}

/* A chunk's error is held back until the visitor reaches it, since the visitor may stop earlier. */
typedef struct {
    bsk_err err;
    char detail[256];
} held_error;

static held_error hold(bsk_err err) {
    held_error held = {.err = err};
    if (err) strncat(held.detail, bsk_detail(), sizeof held.detail - 1);
    return held;
}

static bsk_err release(const held_error *held) {
    return held->err ? bsk_fail(held->err, "%s", held->detail) : BSK_OK;
}

bsk_err bsk_sql_read_log(bsk_store *self, bsk_bytes name, uint64_t offset,
                         bsk_sql_record_visitor *visit, void *user) {
    bsk_sql_engine *engine = BSK_CONTAINER(self, bsk_sql_engine, store);
    uint8_t stack[STACK_BYTES];
    chunk c = {.mem = &engine->mem, .stack = stack, .has_more = true};
    bsk_err err = BSK_OK;
    for (cursor at = {.offset = offset}; !err && c.has_more;) {
        held_error held = hold(fetch_records(engine, name, &at, &c));
        if (!show_records(&c, &at, visit, user)) break;
        err = release(&held);
    }
    bsk_buffer_free(&c.heap, c.mem);
    return err;
}

static bool add_row(void *user, bsk_bytes key, bsk_bytes value) {
    size_t sizes[] = {key.size, value.size};
    return add_item(user, (bsk_bytes[]){{sizes, sizeof sizes}, key, value}, 3);
}

static bsk_err fetch_rows(bsk_sql_engine *engine, bsk_bytes name, bsk_bytes from, chunk *c) {
    bsk_sql *sql;
    start_chunk(c);
    bsk_err err = bsk_sql_start_reading(engine, &sql);
    if (err) return err;
    err = bsk_sql_scan(sql, (bsk_sql_key){ROW_TABLE, name, from}, add_row, c);
    bsk_sql_give_back(&engine->readers, sql);
    return err ? err : c->err;
}

static bool show_rows(const chunk *c, bsk_bytes *key, bsk_sql_row_visitor *visit, void *user) {
    for (size_t at = 0; at < c->items.size;) {
        size_t sizes[2];
        memcpy(sizes, next_part(c, &at, sizeof sizes), sizeof sizes);
        *key = (bsk_bytes){next_part(c, &at, sizes[0]), sizes[0]};
        if (!visit(user, *key, (bsk_bytes){next_part(c, &at, sizes[1]), sizes[1]})) return false;
    }
    return true;
}

bsk_err bsk_sql_read_table(bsk_store *self, bsk_bytes name, bsk_bytes from,
                           bsk_sql_row_visitor *visit, void *user) {
    bsk_sql_engine *engine = BSK_CONTAINER(self, bsk_sql_engine, store);
    uint8_t stack[STACK_BYTES];
    chunk c = {.mem = &engine->mem, .stack = stack};
    bsk_buffer next = {0};
    bsk_err err = BSK_OK;
    while (!err) {
        bsk_bytes last = {0};
        held_error held = hold(fetch_rows(engine, name, from, &c));
        if (!show_rows(&c, &last, visit, user)) break;
        err = release(&held);
        if (err || !c.has_more) break;
        next.size = 0; /* the least key after the last is that key and a NUL */
        err = bsk_buffer_append_all(&next, c.mem, (bsk_bytes[]){last, {"", 1}}, 2);
        from = (bsk_bytes){next.data, next.size};
    }
    bsk_buffer_free(&next, c.mem);
    bsk_buffer_free(&c.heap, c.mem);
    return err;
}

/* Keys are looked up in order. Neighbours then share pages, and a search that ends beyond the next
 * keys has shown that those are absent. */
typedef struct {
    const bsk_bytes *keys;
    const bsk_bytes **next, **end; /* pointers into `keys`, sorted */
    chunk found;
    bool saw_row; /* in the latest search */
} lookup;

static int by_key(const void *a, const void *b) {
    return bsk_sql_compare(**(const bsk_bytes *const *)a, **(const bsk_bytes *const *)b);
}

static bool add_if_wanted(void *user, bsk_bytes key, bsk_bytes value) {
    lookup *l = user;
    l->saw_row = true;
    if (bsk_bytes_equal(key, **l->next)) {
        size_t head[] = {(size_t)(*l->next - l->keys), value.size};
        add_item(&l->found, (bsk_bytes[]){{head, sizeof head}, value}, 2);
    }
    do l->next++;
    while (l->next < l->end && bsk_sql_compare(**l->next, key) < 0);
    return false;
}

static bsk_err fetch_wanted(bsk_sql_engine *engine, bsk_bytes name, lookup *l) {
    bsk_sql *sql;
    chunk *c = &l->found;
    start_chunk(c);
    bsk_err err = bsk_sql_start_reading(engine, &sql);
    if (err) return err;
    for (int left = SEARCHES_AT_ONCE; left && !err && !c->err && !c->has_more && l->next < l->end;
         left--) {
        l->saw_row = false;
        err = bsk_sql_look_up(sql, (bsk_sql_key){ROW_TABLE, name, **l->next}, add_if_wanted, l);
        if (!l->saw_row) l->next = l->end;
    }
    bsk_sql_give_back(&engine->readers, sql);
    return err ? err : c->err;
}

bsk_err bsk_sql_read_rows(bsk_store *self, bsk_bytes name, const bsk_bytes *keys, size_t count,
                          void (*visit)(void *user, size_t index, bsk_bytes value), void *user) {
    bsk_sql_engine *engine = BSK_CONTAINER(self, bsk_sql_engine, store);
    if (!count) return BSK_OK;
    const bsk_bytes **sorted = bsk_alloc(&engine->mem, count * sizeof(bsk_bytes *));
    if (!sorted) return bsk_no_memory();
    for (size_t i = 0; i < count; i++) sorted[i] = &keys[i];
    qsort(sorted, count, sizeof(bsk_bytes *), by_key);
    lookup l = {keys, sorted, sorted + count,
                .found = {.mem = &engine->mem, .wanted_bytes = LARGEST_CHUNK_BYTES}};
    bsk_err err = BSK_OK;
    while (!err && l.next < l.end) {
        err = fetch_wanted(engine, name, &l);
        for (size_t at = 0, head[2]; !err && at < l.found.items.size;) {
            memcpy(head, next_part(&l.found, &at, sizeof head), sizeof head);
            visit(user, head[0], (bsk_bytes){next_part(&l.found, &at, head[1]), head[1]});
        }
    }
    bsk_buffer_free(&l.found.heap, &engine->mem);
    bsk_free(&engine->mem, sorted);
    return err;
}

bsk_err bsk_sql_read_name(bsk_store *self, bsk_name_kind kind, const bsk_bytes *after,
                          void (*show)(void *user, bsk_bytes name), void *user) {
    bsk_sql_engine *engine = BSK_CONTAINER(self, bsk_sql_engine, store);
    bsk_sql *sql;
    bsk_err err = bsk_sql_start_reading(engine, &sql);
    if (err) return err;
    bsk_buffer name = {0};
    bool found;
    err = bsk_sql_next_name(sql, kind == BSK_LOG_NAMES ? ROW_LOG : ROW_TABLE, after, &name, &found);
    bsk_sql_give_back(&engine->readers, sql);
    if (!err && found) show(user, (bsk_bytes){name.data, name.size});
    bsk_buffer_free(&name, &engine->mem);
    return err;
}
