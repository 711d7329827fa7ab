/* Zeroing the bytes of the database and the WAL that hold nothing live, by writing to the files.
 *
 * SQLite's secure_delete=ON would write every freed page through the WAL: that doubles the writing
 * under retention, and cannot delete a large record on a full disk. It also misses the old copies
 * of cells that rebalancing leaves in a page. So free pages are vacuumed away (maintenance.h), and
 * what is unused within live pages is zeroed here. No live byte is written, so a torn write harms
 * nothing, and neither readers nor a copy need be held off. A page that looks damaged is left as it
 * is. The layout is that of https://www.sqlite.org/fileformat2.html. */
#ifndef BSK_SQLITE_SCRUB_H
#define BSK_SQLITE_SCRUB_H

#include "store/sqlite/connection.h"

/* These two need a WAL that is wholly checkpointed, and no transaction. They sync what they write.
 * One takes the pages that are in the WAL's frames, the other those from `first` to `last`. */
bsk_err bsk_sql_scrub_checkpointed(bsk_sql *sql, int frames);
bsk_err bsk_sql_scrub_pages(bsk_sql *sql, uint32_t first, uint32_t last);

/* Zeroes what earlier WALs have left in the file beyond the current one's frames, and syncs. */
bsk_err bsk_sql_scrub_wal(bsk_sql *sql, int frames);

#endif
