#include "app/projection/table.h"

#include "store/walk.h"
#include <endian.h>

/* In a view's key a NUL is followed by ESCAPED, and the end is two NULs: that keeps the order. */
enum {
    ESCAPED = 0xff,
    PARTITION_SIZE = 2,
    STORED_KEY_MAX = 2 * (BSK_ROW_KEY_MAX + 2) + PARTITION_SIZE
};

static uint8_t *put_partition(uint8_t *out, uint32_t partition) {
    uint16_t stored = htobe16((uint16_t)partition);
    return bsk_put(out, BSK_KEY(stored));
}

static bsk_bytes encode_key(const bsk_app_table *table, uint32_t partition, bsk_bytes key,
                            uint8_t out[static STORED_KEY_MAX]) {
    uint8_t *end = out;
    if (!table->topic) {
        end = bsk_put(put_partition(out, partition), key);
    } else {
        for (size_t i = 0; i < key.size; i++)
            if ((*end++ = ((const uint8_t *)key.data)[i]) == 0) *end++ = ESCAPED;
        end = put_partition(bsk_put(end, (bsk_bytes){"\0", 2}), partition);
    }
    return (bsk_bytes){out, (size_t)(end - out)};
}

static bool decode_key(const bsk_app_table *table, bsk_bytes stored, bsk_app_table_row *row,
                       uint8_t scratch[static BSK_ROW_KEY_MAX]) {
    const uint8_t *in = stored.data;
    if (stored.size < (table->topic ? 2U : 0U) + PARTITION_SIZE) return false;
    size_t size = stored.size - PARTITION_SIZE;
    const uint8_t *partition = table->topic ? in + size : in;
    row->partition = (uint32_t)partition[0] << 8 | partition[1];
    row->key = (bsk_bytes){in + PARTITION_SIZE, size};
    if (!table->topic) return size <= BSK_ROW_KEY_MAX;
    row->key = (bsk_bytes){scratch, 0};
    for (size_t i = 0; i < size - 2; i += in[i] ? 1 : 2) {
        if (row->key.size == BSK_ROW_KEY_MAX) return false;
        scratch[row->key.size++] = in[i];
    }
    return true;
}

typedef struct {
    const bsk_app_table *table;
    uint32_t partition;
    bool (*visit)(void *user, const bsk_app_table_row *row);
    void *user;
    bool damaged;
} scan;

static bsk_err damaged_row(const bsk_app_table *table) {
    return bsk_fail(BSK_EDAMAGED, "a row of %s is damaged", table->table);
}

static bool visit_row(void *user, bsk_bytes key, bsk_bytes value) {
    scan *rows = user;
    uint8_t scratch[BSK_ROW_KEY_MAX];
    bsk_app_table_row row;
    uint64_t time;
    rows->damaged = value.size < sizeof time || !decode_key(rows->table, key, &row, scratch);
    if (rows->damaged || (!rows->table->topic && row.partition != rows->partition)) return false;
    memcpy(&time, value.data, sizeof time);
    row.time_ns = (int64_t)le64toh(time);
    row.value = (bsk_bytes){(const uint8_t *)value.data + sizeof time, value.size - sizeof time};
    return rows->visit(rows->user, &row);
}

bsk_err bsk_app_table_scan(const bsk_compiled_schema *schema, const bsk_app_table *table,
                           uint32_t partition, bsk_bytes from,
                           bool (*visit)(void *user, const bsk_app_table_row *row), void *user) {
    uint8_t key[STORED_KEY_MAX];
    scan rows = {table, partition, visit, user, false};
    bsk_store *store = schema->bus.store;
    bsk_err err = store->scan(store, bsk_text(table->table),
                              encode_key(table, partition, from, key), visit_row, &rows);
    return err || !rows.damaged ? err : damaged_row(table);
}

typedef struct {
    bsk_bytes prefix;
    bool found;
} search;

static bool check_first(void *user, const bsk_app_table_row *row) {
    search *wanted = user;
    wanted->found = bsk_row_has_prefix(row, wanted->prefix);
    return false;
}

bsk_err bsk_app_table_has_row(const bsk_compiled_schema *schema, const bsk_app_table *table,
                              uint32_t partition, bsk_bytes prefix, bool *out) {
    search wanted = {prefix, false};
    bsk_err err = bsk_app_table_scan(schema, table, partition, prefix, check_first, &wanted);
    *out = wanted.found;
    return err;
}

typedef struct {
    scan rows;
    const bsk_bytes *keys;
} lookup;

static void visit_found(void *user, size_t partition, bsk_bytes value) {
    lookup *each = user;
    each->rows.partition = (uint32_t)partition;
    if (!each->rows.damaged) visit_row(&each->rows, each->keys[partition], value);
}

bsk_err bsk_app_table_get_each(const bsk_compiled_schema *schema, const bsk_app_table *table,
                               uint32_t count, bsk_bytes key,
                               bool (*visit)(void *user, const bsk_app_table_row *row),
                               void *user) {
    bsk_arena arena;
    bsk_arena_init(&arena, schema->mem);
    bsk_bytes *keys = bsk_arena_alloc(&arena, count * sizeof *keys);
    for (uint32_t i = 0; keys && i < count; i++) {
        uint8_t space[STORED_KEY_MAX];
        keys[i] = encode_key(table, i, key, space);
        keys[i].data = bsk_arena_text(&arena, keys[i]);
    }
    lookup each = {{table, 0, visit, user, false}, keys};
    bsk_err err = arena.exhausted ? bsk_no_memory()
                                  : bsk_store_get_rows(schema->bus.store, bsk_text(table->table),
                                                       keys, count, visit_found, &each);
    bsk_arena_free(&arena);
    return err || !each.rows.damaged ? err : damaged_row(table);
}

/* The name is copied too, since a change may outlive the compiled schema. */
static bsk_op op_on(const bsk_app_table *table, bsk_change *change, const bsk_app_table_row *row) {
    uint8_t key[STORED_KEY_MAX];
    return (bsk_op){.kind = BSK_OP_ERASE,
                    .name = bsk_change_copy(change, bsk_text(table->table)),
                    .key =
                        bsk_change_copy(change, encode_key(table, row->partition, row->key, key))};
}

void bsk_app_table_put(const bsk_app_table *table, bsk_change *change,
                       const bsk_app_table_row *row) {
    uint64_t time = htole64((uint64_t)row->time_ns);
    uint8_t *value = bsk_change_alloc(change, sizeof time + row->value.size);
    if (!value) return;
    bsk_put(bsk_put(value, BSK_KEY(time)), row->value);
    bsk_op put = op_on(table, change, row);
    put.kind = BSK_OP_PUT;
    put.value = (bsk_bytes){value, sizeof time + row->value.size};
    bsk_change_add(change, put);
}

void bsk_app_table_erase(const bsk_app_table *table, bsk_change *change,
                         const bsk_app_table_row *row) {
    bsk_change_add(change, op_on(table, change, row));
}
