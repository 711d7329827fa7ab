/* Giving space back: deleting trimmed records, then moving pages down and cutting the file. Each
 * step is a short transaction, so that commits can come between and the WAL stays small. */
#ifndef BSK_SQLITE_CHORES_H
#define BSK_SQLITE_CHORES_H

#include "store/sqlite/writer.h"

/* Takes one step, or clears the writer's `untidy` if none is left. */
bsk_err bsk_sql_tidy(bsk_sql_writer *writer);

/* Clears the writer's `untidy` if there is nothing to do. */
bsk_err bsk_sql_look_for_chores(bsk_sql_writer *writer);

/* For writes that found no room: empties the WAL, and deletes garbage until that many bytes of the
 * database are free to use, or there is none left. */
void bsk_sql_make_room(bsk_sql_writer *writer, uint64_t bytes);

/* Whether the writer's max_bytes allows that much more. */
bsk_err bsk_sql_check_limit(bsk_sql_writer *writer, uint64_t bytes);

#endif
