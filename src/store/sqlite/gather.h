/* SQLite writes each frame of the WAL with two system calls. This joins them into a few large ones.
 */
#ifndef BSK_SQLITE_GATHER_H
#define BSK_SQLITE_GATHER_H

#include "store/sqlite/connection.h"

/* Runs COMMIT, with the results that it would have had without gathering. */
bsk_err bsk_sql_commit_gathered(bsk_sql *sql);

#endif
