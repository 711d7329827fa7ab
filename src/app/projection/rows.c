#include "app/projection/rows.h"

enum { KEPT_BYTES = 1 << 20 };

static size_t weight_of(const bsk_cell *cell) {
    return sizeof *cell + cell->row.key.size + cell->row.value.size;
}

static void take_out(bsk_rows *rows, bsk_cell *cell) {
    bsk_table_remove(&rows->cells, rows->plan->mem, &cell->entry);
    rows->weight -= weight_of(cell);
    if (!bsk_list_has(&rows->changed, &cell->changed)) return;
    bsk_list_remove(&rows->changed, &cell->changed);
    rows->changed_count--;
    rows->changed_weight -= weight_of(cell);
}

static void discard(bsk_rows *rows, bsk_cell *cell) {
    take_out(rows, cell);
    bsk_free(rows->plan->mem, cell);
}

static void put_in(bsk_rows *rows, bsk_cell *cell, bool changed) {
    bsk_bytes key = {&cell->sheet, sizeof cell->sheet + cell->row.key.size};
    bsk_cell *old = BSK_TABLE_FIND(&rows->cells, key, bsk_cell);
    if (old) discard(rows, old);
    bsk_table_add(&rows->cells, rows->plan->mem, &cell->entry, key);
    rows->weight += weight_of(cell);
    if (!changed) return;
    bsk_list_append(&rows->changed, &cell->changed);
    rows->changed_count++;
    rows->changed_weight += weight_of(cell);
}

/* The caller writes the value. */
static bsk_cell *new_cell(const bsk_rows *rows, const bsk_sheet *sheet, bsk_bytes key,
                          size_t value_size, int64_t time_ns) {
    bsk_cell *cell = bsk_alloc(rows->plan->mem, sizeof *cell + key.size + value_size);
    if (!cell) return NULL;
    *cell = (bsk_cell){.present = true, .sheet = sheet};
    uint8_t *value = bsk_put(cell->data, key);
    cell->row =
        (bsk_sheet_row){rows->partition, {cell->data, key.size}, {value, value_size}, time_ns};
    return cell;
}

static bsk_cell *copy_to_cell(const bsk_rows *rows, const bsk_sheet *sheet, bsk_bytes key,
                              const bsk_bytes *value, int64_t time_ns) {
    bsk_cell *cell = new_cell(rows, sheet, key, value ? value->size : 0, time_ns);
    if (cell && value) bsk_put(cell->data + key.size, *value);
    else if (cell) cell->present = false;
    return cell;
}

const bsk_cell *bsk_rows_peek(const bsk_rows *rows, const bsk_sheet *sheet, bsk_bytes key) {
    if (rows->cells.count == 0) return NULL;
    uint8_t whole[sizeof sheet + BSK_ROW_KEY_MAX];
    bsk_put(bsk_put(whole, BSK_KEY(sheet)), key);
    return BSK_TABLE_FIND(&rows->cells, ((bsk_bytes){whole, sizeof sheet + key.size}), bsk_cell);
}

typedef struct {
    const bsk_rows *rows;
    const bsk_sheet *sheet;
    bsk_bytes key;
    bool found;
    bsk_cell *cell;
} fetch;

static bool take_if_wanted(void *user, const bsk_sheet_row *row) {
    fetch *wanted = user;
    wanted->found =
        row->partition == wanted->rows->partition && bsk_bytes_equal(row->key, wanted->key);
    if (wanted->found)
        wanted->cell =
            copy_to_cell(wanted->rows, wanted->sheet, row->key, &row->value, row->time_ns);
    return false;
}

bsk_err bsk_rows_get(bsk_rows *rows, const bsk_sheet *sheet, bsk_bytes key, const bsk_cell **out) {
    while (!(*out = bsk_rows_peek(rows, sheet, key)) && rows->below) rows = rows->below;
    if (*out) return BSK_OK;
    fetch wanted = {.rows = rows, .sheet = sheet, .key = key};
    bsk_err err = bsk_sheet_scan(rows->plan, sheet, rows->partition, key, take_if_wanted, &wanted);
    if (!err && !wanted.found) wanted.cell = copy_to_cell(rows, sheet, key, NULL, 0);
    if (!wanted.cell) return err ? err : bsk_no_memory();
    if (rows->weight - rows->changed_weight > KEPT_BYTES)
        BSK_FOR_EACH (bsk_cell, each, &rows->cells.entries, entry.order)
            if (!bsk_list_has(&rows->changed, &each->changed)) discard(rows, each);
    put_in(rows, wanted.cell, false);
    *out = wanted.cell;
    return BSK_OK;
}

void bsk_rows_let_go(bsk_rows *rows, const bsk_cell *cell) {
    if (!bsk_list_has(&rows->changed, &cell->changed)) discard(rows, (bsk_cell *)cell);
}

bsk_err bsk_rows_set(bsk_rows *rows, const bsk_sheet *sheet, bsk_bytes key, const bsk_bytes *value,
                     int64_t time_ns) {
    bsk_cell *cell = copy_to_cell(rows, sheet, key, value, time_ns);
    if (!cell) return bsk_no_memory();
    put_in(rows, cell, true);
    return BSK_OK;
}

bsk_err bsk_rows_set_message(bsk_rows *rows, const bsk_sheet *sheet, bsk_bytes key,
                             const ProtobufCMessage *value, int64_t time_ns) {
    bsk_cell *cell = new_cell(rows, sheet, key, protobuf_c_message_get_packed_size(value), time_ns);
    if (!cell) return bsk_no_memory();
    protobuf_c_message_pack(value, cell->data + key.size);
    put_in(rows, cell, true);
    return BSK_OK;
}

bsk_err bsk_row_unpack(bsk_bytes value, const ProtobufCMessageDescriptor *type, bsk_arena *arena,
                       void **out) {
    bsk_err err = bsk_proto_unpack(type, value, arena, out);
    return err == BSK_EBADMSG ? bsk_fail(BSK_EDAMAGED, "a %s is damaged", type->short_name) : err;
}

void bsk_rows_merge(bsk_rows *rows) {
    BSK_FOR_EACH (bsk_cell, cell, &rows->changed, changed) {
        take_out(rows, cell);
        put_in(rows->below, cell, true);
    }
}

void bsk_rows_fill(const bsk_rows *rows, bsk_change *change) {
    BSK_FOR_EACH (bsk_cell, cell, &rows->changed, changed)
        (cell->present ? bsk_sheet_put : bsk_sheet_erase)(cell->sheet, change, &cell->row);
}

/* The library's own rows are seldom read back, and would crowd out the projectors'. */
void bsk_rows_stored(bsk_rows *rows) {
    BSK_FOR_EACH (bsk_cell, cell, &rows->changed, changed) {
        if (cell->sheet->owner) bsk_list_remove(&rows->changed, &cell->changed);
        else discard(rows, cell);
    }
    rows->changed_count = rows->changed_weight = 0;
    BSK_FOR_EACH (bsk_cell, oldest, &rows->cells.entries, entry.order) {
        if (rows->weight <= KEPT_BYTES) return;
        discard(rows, oldest);
    }
}

void bsk_rows_clear(bsk_rows *rows) {
    BSK_FOR_EACH (bsk_cell, cell, &rows->cells.entries, entry.order) discard(rows, cell);
}
