#include "app/projection/rows.h"

enum { KEPT_BYTES = 1 << 20 };

static size_t weight_of(const bsk_cached_row *cached) {
    return sizeof *cached + cached->row.key.size + cached->row.value.size;
}

static void take_out(bsk_rows *rows, bsk_cached_row *cached) {
    bsk_table_remove(&rows->cached_rows, rows->schema->mem, &cached->entry);
    rows->weight -= weight_of(cached);
    if (!bsk_list_has(&rows->changed, &cached->changed)) return;
    bsk_list_remove(&rows->changed, &cached->changed);
    rows->changed_count--;
    rows->changed_weight -= weight_of(cached);
}

static void discard(bsk_rows *rows, bsk_cached_row *cached) {
    take_out(rows, cached);
    bsk_free(rows->schema->mem, cached);
}

static void put_in(bsk_rows *rows, bsk_cached_row *cached, bool changed) {
    bsk_bytes key = {&cached->table, sizeof cached->table + cached->row.key.size};
    bsk_cached_row *old = BSK_TABLE_FIND(&rows->cached_rows, key, bsk_cached_row);
    if (old) discard(rows, old);
    bsk_table_add(&rows->cached_rows, rows->schema->mem, &cached->entry, key);
    rows->weight += weight_of(cached);
    if (!changed) return;
    bsk_list_append(&rows->changed, &cached->changed);
    rows->changed_count++;
    rows->changed_weight += weight_of(cached);
}

/* The caller writes the value. */
static bsk_cached_row *new_cached_row(const bsk_rows *rows, const bsk_app_table *table,
                                      bsk_bytes key, size_t value_size, int64_t time_ns) {
    bsk_cached_row *cached = bsk_alloc(rows->schema->mem, sizeof *cached + key.size + value_size);
    if (!cached) return NULL;
    *cached = (bsk_cached_row){.present = true, .table = table};
    uint8_t *value = bsk_put(cached->data, key);
    cached->row = (bsk_app_table_row){
        bsk_rows_partition_in(rows, table), {cached->data, key.size}, {value, value_size}, time_ns};
    return cached;
}

static bsk_cached_row *copy_to_cached_row(const bsk_rows *rows, const bsk_app_table *table,
                                          bsk_bytes key, const bsk_bytes *value, int64_t time_ns) {
    bsk_cached_row *cached = new_cached_row(rows, table, key, value ? value->size : 0, time_ns);
    if (cached && value) bsk_put(cached->data + key.size, *value);
    else if (cached) cached->present = false;
    return cached;
}

const bsk_cached_row *bsk_rows_peek(const bsk_rows *rows, const bsk_app_table *table,
                                    bsk_bytes key) {
    if (rows->cached_rows.count == 0) return NULL;
    uint8_t whole[sizeof table + BSK_ROW_KEY_MAX];
    bsk_put(bsk_put(whole, BSK_KEY(table)), key);
    return BSK_TABLE_FIND(&rows->cached_rows, ((bsk_bytes){whole, sizeof table + key.size}),
                          bsk_cached_row);
}

typedef struct {
    const bsk_rows *rows;
    const bsk_app_table *table;
    bsk_bytes key;
    bool found;
    bsk_cached_row *cached;
} fetch;

static bool take_if_wanted(void *user, const bsk_app_table_row *row) {
    fetch *wanted = user;
    wanted->found = row->partition == bsk_rows_partition_in(wanted->rows, wanted->table) &&
                    bsk_bytes_equal(row->key, wanted->key);
    if (wanted->found)
        wanted->cached =
            copy_to_cached_row(wanted->rows, wanted->table, row->key, &row->value, row->time_ns);
    return false;
}

bsk_err bsk_rows_get(bsk_rows *rows, const bsk_app_table *table, bsk_bytes key,
                     const bsk_cached_row **out) {
    bsk_rows *top = rows;
    while (!(*out = bsk_rows_peek(rows, table, key)) && rows->below) rows = rows->below;
    if (*out) return BSK_OK;
    if (rows->frozen) rows = top;
    fetch wanted = {.rows = rows, .table = table, .key = key};
    bsk_err err = bsk_app_table_scan(rows->schema, table, bsk_rows_partition_in(rows, table), key,
                                     take_if_wanted, &wanted);
    if (!err && !wanted.found) wanted.cached = copy_to_cached_row(rows, table, key, NULL, 0);
    if (!wanted.cached) return err ? err : bsk_no_memory();
    if (rows->weight - rows->changed_weight > KEPT_BYTES)
        BSK_FOR_EACH (bsk_cached_row, each, &rows->cached_rows.entries, entry.order)
            if (!bsk_list_has(&rows->changed, &each->changed)) discard(rows, each);
    put_in(rows, wanted.cached, false);
    *out = wanted.cached;
    return BSK_OK;
}

void bsk_rows_release(bsk_rows *rows, const bsk_cached_row *cached) {
    if (!bsk_list_has(&rows->changed, &cached->changed)) discard(rows, (bsk_cached_row *)cached);
}

bsk_err bsk_rows_set(bsk_rows *rows, const bsk_app_table *table, bsk_bytes key,
                     const bsk_bytes *value, int64_t time_ns) {
    bsk_cached_row *cached = copy_to_cached_row(rows, table, key, value, time_ns);
    if (!cached) return bsk_no_memory();
    put_in(rows, cached, true);
    return BSK_OK;
}

bsk_err bsk_rows_set_in(bsk_rows *rows, uint32_t partition, const bsk_app_table *table,
                        bsk_bytes key, const ProtobufCMessage *value, int64_t time_ns) {
    size_t size = value ? protobuf_c_message_get_packed_size(value) : 0;
    bsk_cached_row *cached = new_cached_row(rows, table, key, size, time_ns);
    if (!cached) return bsk_no_memory();
    cached->row.partition = partition;
    if (value) protobuf_c_message_pack(value, cached->data + key.size);
    put_in(rows, cached, true);
    return BSK_OK;
}

bsk_err bsk_rows_set_message(bsk_rows *rows, const bsk_app_table *table, bsk_bytes key,
                             const ProtobufCMessage *value, int64_t time_ns) {
    return bsk_rows_set_in(rows, bsk_rows_partition_in(rows, table), table, key, value, time_ns);
}

bsk_err bsk_rows_get_message(bsk_rows *rows, const bsk_app_table *table, bsk_bytes key,
                             const ProtobufCMessageDescriptor *type, bsk_arena *arena, void **out) {
    *out = NULL;
    const bsk_cached_row *cached;
    bsk_err err = bsk_rows_get(rows, table, key, &cached);
    if (err) return err;
    if (cached->present) err = bsk_row_unpack(cached->row.value, type, arena, out);
    bsk_rows_release(rows, cached);
    return err;
}

bsk_err bsk_row_unpack(bsk_bytes value, const ProtobufCMessageDescriptor *type, bsk_arena *arena,
                       void **out) {
    bsk_err err = bsk_proto_unpack(type, value, arena, out);
    return err == BSK_EBADMSG ? bsk_fail(BSK_EDAMAGED, "a %s is damaged", type->short_name) : err;
}

void bsk_rows_merge(bsk_rows *rows) {
    BSK_FOR_EACH (bsk_cached_row, cached, &rows->changed, changed) {
        take_out(rows, cached);
        put_in(rows->below, cached, true);
    }
}

void bsk_rows_fill(const bsk_rows *rows, bsk_change *change) {
    BSK_FOR_EACH (bsk_cached_row, cached, &rows->changed, changed)
        (cached->present ? bsk_app_table_put : bsk_app_table_erase)(cached->table, change,
                                                                    &cached->row);
}

/* The library's own rows are seldom read back, and would crowd out the projectors'. */
void bsk_rows_stored(bsk_rows *rows) {
    BSK_FOR_EACH (bsk_cached_row, cached, &rows->changed, changed) {
        if (cached->table->owner) bsk_list_remove(&rows->changed, &cached->changed);
        else discard(rows, cached);
    }
    rows->changed_count = rows->changed_weight = 0;
    BSK_FOR_EACH (bsk_cached_row, oldest, &rows->cached_rows.entries, entry.order) {
        if (rows->weight <= KEPT_BYTES) return;
        discard(rows, oldest);
    }
}

void bsk_rows_clear(bsk_rows *rows) {
    BSK_FOR_EACH (bsk_cached_row, cached, &rows->cached_rows.entries, entry.order)
        discard(rows, cached);
}
