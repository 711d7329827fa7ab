/* A directory in which a copy of a store is worked on, until its database is moved to its place. */
#ifndef BSK_SQLITE_SCRATCH_H
#define BSK_SQLITE_SCRATCH_H

#include "store/sqlite/directory.h"

typedef struct {
    int fd, claim;
    char path[PATH_MAX];
} bsk_sql_scratch;

#define BSK_SQL_NO_SCRATCH ((bsk_sql_scratch){.fd = -1, .claim = -1})

/* Makes the directory whose path is the two parts joined, or takes over one that an interrupted
 * attempt has left. BSK_EEXISTS if another is at work there. */
bsk_err bsk_sql_scratch_open(bsk_sql_scratch *scratch, const char *path, const char *suffix);

/* The same under a new name in $TMPDIR, or else /var/tmp. */
bsk_err bsk_sql_scratch_open_temporary(bsk_sql_scratch *scratch);

/* Deletes a store's files from it. */
void bsk_sql_scratch_clear(const bsk_sql_scratch *scratch);

/* Moves the database to that path, durably. */
bsk_err bsk_sql_scratch_deliver(const bsk_sql_scratch *scratch, const char *path);

/* Deletes it. It may have failed to open. */
void bsk_sql_scratch_close(bsk_sql_scratch *scratch);

#endif
