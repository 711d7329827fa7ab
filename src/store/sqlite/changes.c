#include "store/sqlite/changes.h"

#include "store/sqlite/rows.h"
#include <stdlib.h>

enum { SORTED_FROM = 2048 }; /* rows; with fewer, sorting costs more than it saves */

typedef struct {
    const bsk_op **latest; /* for each row */
    size_t count;
    size_t *slots; /* a hash table of places in `latest`, counted from 1 */
    size_t slot_count;
} row_set;

static void note(row_set *rows, const bsk_op *op) {
    for (uint64_t at = bsk_sql_sum(op->key, bsk_sql_sum(op->name, 0));; at++) {
        size_t *slot = &rows->slots[at & (rows->slot_count - 1)];
        const bsk_op *earlier = *slot ? rows->latest[*slot - 1] : NULL;
        if (!earlier) *slot = ++rows->count;
        else if (!bsk_bytes_equal(earlier->key, op->key) ||
                 !bsk_bytes_equal(earlier->name, op->name))
            continue;
        rows->latest[*slot - 1] = op;
        return;
    }
}

static size_t count_changes(bsk_write *const *writes, size_t count) {
    size_t changes = 0;
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; !writes[i]->result && k < writes[i]->op_count; k++)
            changes += bsk_sql_changes_row(&writes[i]->ops[k]);
    return changes;
}

static int by_row(const void *a, const void *b) {
    const bsk_op *x = *(const bsk_op *const *)a, *y = *(const bsk_op *const *)b;
    bool same_table = x->name.data == y->name.data && x->name.size == y->name.size;
    int order = same_table ? 0 : bsk_sql_compare(x->name, y->name);
    return order ? order : bsk_sql_compare(x->key, y->key);
}

static bsk_err store(bsk_sql *sql, const bsk_op *op) {
    bsk_sql_key row = {ROW_TABLE, op->name, op->key};
    return op->kind == BSK_OP_PUT ? bsk_sql_put(sql, row, op->value) : bsk_sql_erase(sql, row);
}

bsk_err bsk_sql_change_rows(bsk_sql *sql, bsk_write *const *writes, size_t count) {
    size_t changes = count_changes(writes, count);
    if (!changes) return BSK_OK;
    row_set rows = {.slot_count = 2};
    while (rows.slot_count < 2 * changes) rows.slot_count *= 2;
    size_t slot_bytes = rows.slot_count * sizeof *rows.slots;
    rows.slots = bsk_zalloc(sql->mem, slot_bytes + changes * sizeof *rows.latest);
    if (!rows.slots) return bsk_no_memory();
    rows.latest = (void *)(rows.slots + rows.slot_count);
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; !writes[i]->result && k < writes[i]->op_count; k++)
            if (bsk_sql_changes_row(&writes[i]->ops[k])) note(&rows, &writes[i]->ops[k]);
    /* In order, each page of the index is visited once, and new rows that will be read or erased
     * together share pages. */
    if (rows.count >= SORTED_FROM) qsort(rows.latest, rows.count, sizeof(bsk_op *), by_row);
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < rows.count; i++) err = store(sql, rows.latest[i]);
    bsk_free(sql->mem, rows.slots);
    return err;
}
