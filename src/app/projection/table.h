/* How an application's rows lie in the store. A value begins with a time. A key begins with its
 * partition; but a view's ends with it, so that one scan meets all the rows that are to
 * be merged. */
#ifndef BSK_APP_PROJECTION_TABLE_H
#define BSK_APP_PROJECTION_TABLE_H

#include "app/schema.h"
#include "store/writer.h"

enum { BSK_ROW_KEY_MAX = 1024 };

typedef struct {
    uint32_t partition;
    bsk_bytes key, value;
    int64_t time_ns;
} bsk_sheet_row;

/* Visits rows from that key of that partition on: the partition's own, or all of a view's. The key
 * may be one byte over the limit, so that a scan can begin just after any row. Blocks. */
bsk_err bsk_sheet_scan(const bsk_plan *plan, const bsk_sheet *sheet, uint32_t partition,
                       bsk_bytes from, bool (*visit)(void *user, const bsk_sheet_row *row),
                       void *user);

void bsk_sheet_put(const bsk_sheet *sheet, bsk_change *change, const bsk_sheet_row *row);
void bsk_sheet_erase(const bsk_sheet *sheet, bsk_change *change, const bsk_sheet_row *row);

#endif
