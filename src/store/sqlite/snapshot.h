/* Copying a store's files while another process may be writing them.
 *
 * The database's live bytes change only in a checkpoint, which writes nothing that is not also in
 * the WAL, and the WAL only grows until it is given a new header. So the database, and then the
 * WAL, copied under one header, are what a crash would have left. The copier asks the writer to put
 * checkpoints off, and begins again if the header changes all the same. */
#ifndef BSK_SQLITE_SNAPSHOT_H
#define BSK_SQLITE_SNAPSHOT_H

#include "store/sqlite/scratch.h"

/* Copies the store in `directory`, which it only reads. */
bsk_err bsk_sql_snapshot(const char *directory, const char *vfs, const bsk_sql_scratch *to);

/* Copies a backup, as the database. */
bsk_err bsk_sql_copy_backup(const char *file, const bsk_sql_scratch *to);

#endif
