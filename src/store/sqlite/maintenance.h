/* Work between commits. Each step is short, so that commits can come between and the WAL stays
 * small.
 *
 * - Garbage is deleted at once, and the files are cut when much of the database is free and idle.
 * - An erasure begins shortly after anything is removed. It deletes the garbage, moves pages down
 *   until none is free, and wipes the WAL. Its checkpoint cuts the file and scrubs the pages that
 *   have changed (scrub.h), so nothing of what was removed before it began is then in the files.
 * - A WAL that is half full is checkpointed once commits pause.
 * - What format 1 left behind is cleared: see migration.h. */
#ifndef BSK_STORE_SQLITE_MAINTENANCE_H
#define BSK_STORE_SQLITE_MAINTENANCE_H

#include "store/sqlite/writer.h"

/* When the next step is due, on the clock of bsk_real_ns; BSK_NEVER if there is none. */
int64_t bsk_sql_maintenance_due_ns(const bsk_sql_writer *writer);

/* Takes one step, or clears the writer's `needs_maintenance` if none is due. */
bsk_err bsk_sql_maintain(bsk_sql_writer *writer);

/* For a store that has just been opened. Clears the writer's `needs_maintenance` if there is
 * nothing to do. */
bsk_err bsk_sql_plan_maintenance(bsk_sql_writer *writer);

/* Takes steps, with no delay before an erasure, until the deadline or until none is needed. */
bsk_err bsk_sql_finish_erasing(bsk_sql_writer *writer, int64_t deadline_ns);

/* Erases all that was ever removed, in a store of either format, however long that takes. */
bsk_err bsk_sql_erase_everything_removed(bsk_sql_writer *writer);

/* For writes that found no room: empties the WAL, and deletes garbage until that many bytes of the
 * database are free to use, or there is none left. */
void bsk_sql_make_room(bsk_sql_writer *writer, uint64_t bytes);

#endif
