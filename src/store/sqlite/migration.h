/* From format 1 to 2. One small transaction changes the format. What format 1 left behind, the
 * tail records of dropped logs and removed data within live pages, is then cleared in steps beside
 * ordinary use. */
#ifndef BSK_SQLITE_MIGRATION_H
#define BSK_SQLITE_MIGRATION_H

#include "store/sqlite/connection.h"

/* Call each of these inside a transaction. */
bsk_err bsk_sql_start_migration(bsk_sql *sql);

/* What is still to be cleared: all zeros once nothing is. */
typedef struct {
    uint64_t next_slot; /* to look for a dropped log's tail record in; 0 after the last */
    uint64_t pages;     /* the first so many of the database need scrubbing */
} bsk_sql_leftovers;

bsk_err bsk_sql_get_leftovers(bsk_sql *sql, bsk_sql_leftovers *out);
bsk_err bsk_sql_put_leftovers(bsk_sql *sql, bsk_sql_leftovers left);

/* Deletes some tail records of dropped logs, writing roughly `budget` bytes, and moves next_slot
 * on. */
bsk_err bsk_sql_delete_old_tails(bsk_sql *sql, int64_t budget);

#endif
