/* The puts and erases of a group of writes. Nothing in a write reads a table, and no rule refuses
 * them, so they can wait until the group's end, and then only each row's last needs storing. */
#ifndef BSK_SQLITE_CHANGES_H
#define BSK_SQLITE_CHANGES_H

#include "store/sqlite/connection.h"
#include <busker/store.h>

static inline bool bsk_sql_changes_row(const bsk_op *op) {
    return op->kind == BSK_OP_PUT || op->kind == BSK_OP_ERASE;
}

/* Stores the puts and erases of each write whose result is BSK_OK. */
bsk_err bsk_sql_change_rows(bsk_sql *sql, bsk_write *const *writes, size_t count);

#endif
