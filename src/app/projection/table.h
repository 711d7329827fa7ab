/* How an application's rows lie in the store. A value begins with a time. A key begins with its
 * partition; but a view's ends with it, so that one scan meets all the rows that are to
 * be merged. */
#ifndef BSK_APP_PROJECTION_TABLE_H
#define BSK_APP_PROJECTION_TABLE_H

#include "app/schema.h"
#include "store/writer.h"

enum { BSK_ROW_KEY_MAX = 1024 };

/* Added to the partition of each row on a projector's second side: see ProgressRow. */
enum { BSK_SECOND_SIDE = 0x8000 };

typedef struct {
    uint32_t partition;
    bsk_bytes key, value;
    int64_t time_ns;
} bsk_app_table_row;

/* Visits rows from that key of that partition on: the partition's own, or all of a view's. The key
 * may be one byte over the limit, so that a scan can begin just after any row. Blocks. */
bsk_err bsk_app_table_scan(const bsk_compiled_schema *schema, const bsk_app_table *table,
                           uint32_t partition, bsk_bytes from,
                           bool (*visit)(void *user, const bsk_app_table_row *row), void *user);

/* Whether the partition has a row whose key begins so, in a table that is no view. Blocks. */
bsk_err bsk_app_table_has_row(const bsk_compiled_schema *schema, const bsk_app_table *table,
                              uint32_t partition, bsk_bytes prefix, bool *out);

/* Visits the row with that key in each of the first `count` partitions that has one. Blocks. */
bsk_err bsk_app_table_get_each(const bsk_compiled_schema *schema, const bsk_app_table *table,
                               uint32_t count, bsk_bytes key,
                               bool (*visit)(void *user, const bsk_app_table_row *row), void *user);

static inline bool bsk_row_has_prefix(const bsk_app_table_row *row, bsk_bytes prefix) {
    return row->key.size >= prefix.size &&
           bsk_bytes_equal((bsk_bytes){row->key.data, prefix.size}, prefix);
}

void bsk_app_table_put(const bsk_app_table *table, bsk_change *change,
                       const bsk_app_table_row *row);
void bsk_app_table_erase(const bsk_app_table *table, bsk_change *change,
                         const bsk_app_table_row *row);

#endif
