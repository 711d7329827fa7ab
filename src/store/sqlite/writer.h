/* The one connection that writes: its transactions, checkpoints and recovery.
 *
 * Room in the database is set aside before a commit, so a checkpoint never meets a full disk; and
 * after a checkpoint the WAL is written again from its beginning, which needs no new room.
 *
 * Every commit moves the mark: by appending, or else by raising the commit counter, which costs a
 * page. The first and the last commit in each WAL raise the commit counter too. Without that, the
 * beginning of a damaged WAL could hide newer pages that a checkpoint had copied, and yet agree
 * with the mark. */
#ifndef BSK_SQLITE_WRITER_H
#define BSK_SQLITE_WRITER_H

#include "store/sqlite/cache.h"
#include "store/sqlite/directory.h"
#include "store/sqlite/readers.h"
#include "store/sqlite/room.h"
#include <busker/sqlite.h>

typedef struct {
    bsk_sql sql; /* closed after a failure that leaves the files in doubt */
    bsk_sql_directory *directory;
    bsk_sql_readers *readers;
    bsk_sql_room room;
    bool keeps_format; /* it does not migrate a store of format 1 */
    bsk_logger logger;

    bsk_sql_cache cache;
    bsk_sql_mark mark;
    int wal_pages;            /* since the last checkpoint */
    int64_t checkpoint_at_ns; /* if no commit comes first; or BSK_NEVER */
    uint64_t reserved_bytes, wal_reserved_bytes;
    bool must_raise_counter, paused_readers;
    bool puts_messages; /* the open transaction does, so it must leave room as an append must */

    /* See maintenance.h. */
    bool needs_maintenance, vacuuming;
    int64_t erase_at_ns; /* when the next erasure begins, or 0 if none is needed */
    enum { NOT_ERASING, ERASE_SWEEP, ERASE_VACUUM } erasure;
    uint64_t unswept_bytes; /* appended or dropped since the last sweep */
} bsk_sql_writer;

/* Migrates a store of format 1, in one transaction. */
bsk_err bsk_sql_migrate(bsk_sql_writer *writer);

/* Does nothing if it is open. Else it checks the database against the mark, syncs it, and only then
 * lets the readers in. */
bsk_err bsk_sql_writer_open(bsk_sql_writer *writer);
void bsk_sql_writer_close(bsk_sql_writer *writer);

/* Opens the writer, migrates and checkpoints first, if any is due. Follow success with bsk_sql_end.
 */
bsk_err bsk_sql_begin(bsk_sql_writer *writer);

/* Commits and syncs, or rolls back if `err` is an error, which it then returns. `tail_id` is from
 * the transaction's last append, or 0. Only BSK_EUNKNOWN leaves the outcome in doubt. */
bsk_err bsk_sql_end(bsk_sql_writer *writer, bsk_err err, uint64_t tail_id);

bsk_err bsk_sql_checkpoint(bsk_sql_writer *writer);

/* Checkpoints if `checkpoint_at_ns` has come, so that no commit need wait for that. */
void bsk_sql_checkpoint_if_idle(bsk_sql_writer *writer);

/* Cuts both files down to what they need. */
bsk_err bsk_sql_shrink(bsk_sql_writer *writer);

/* Notes that something was removed, which must be erased from the files. */
void bsk_sql_plan_erasure(bsk_sql_writer *writer);

/* Checkpoints, and zeroes the old frames in the WAL. */
bsk_err bsk_sql_wipe_wal(bsk_sql_writer *writer);

/* Logs the text and then the detail. */
void bsk_sql_warn(const bsk_sql_writer *writer, const char *text);

#endif
