/* The store's directory: its lock, the making of its database, and the mark. */
#ifndef BSK_SQLITE_DIRECTORY_H
#define BSK_SQLITE_DIRECTORY_H

#include "store/sqlite/connection.h"
#include <limits.h>

#define BSK_SQL_DATABASE "store.db"
#define BSK_SQL_WAL BSK_SQL_DATABASE "-wal"
#define BSK_SQL_MARK "store.mark"
#define BSK_SQL_RESTORING "restore.partial"

/* The mark is a small file that names a recent synced commit, so that the loss of commits can be
 * detected. A database has lost some if its commit counter is lower than the mark's, or if the
 * counters are equal and the log's tail record has a lower id. */
typedef struct {
    uint64_t commit_counter; /* stored as the counter "stamp" */
    uint64_t tail_id;        /* of the log that the commit last appended to, or 0 */
} bsk_sql_mark;

typedef struct {
    int fd, mark_fd;
    bool had_wal;
    bsk_sql_place place;
    char database[PATH_MAX];
} bsk_sql_directory;

/* Makes the directory if need be, locks it, and makes the database if the store is new.
 * Close it even if this fails. */
bsk_err bsk_sql_directory_open(bsk_sql_directory *directory, const char *path, const char *vfs,
                               const bsk_allocator *mem);
void bsk_sql_directory_close(bsk_sql_directory *directory);

/* Makes the directory if need be, and locks it. BSK_EEXISTS if it has any of a store's files.
 * Close *fd, unless it is -1, even if this fails. */
bsk_err bsk_sql_lock_vacant(const char *path, int *fd);

/* Takes group and other users' rights from the store's files, and from the directory unless that
 * holds anything else, is the working directory, or is shared as /tmp is. */
bsk_err bsk_sql_make_private(int directory_fd);

/* Asks the store's writer to put checkpoints off until the descriptor is closed: see snapshot.h. */
void bsk_sql_announce_copy(int directory_fd);
bool bsk_sql_is_being_copied(const bsk_sql_directory *directory);

/* "cannot WHAT", with what errno says. */
bsk_err bsk_sql_failed_to(const char *what);

/* Makes the names of its files durable. */
bsk_err bsk_sql_directory_sync(bsk_sql_directory *directory);

/* Zeros if the mark is missing or torn. */
bsk_sql_mark bsk_sql_read_mark(bsk_sql_directory *directory);

/* Never synced, and allowed to fail: an older mark is still a lower bound. */
void bsk_sql_write_mark(bsk_sql_directory *directory, bsk_sql_mark mark);

#endif
