/* Applying a group of writes. */
#ifndef BSK_SQLITE_COMMIT_H
#define BSK_SQLITE_COMMIT_H

#include "store/sqlite/writer.h"

void bsk_sql_commit(bsk_sql_writer *writer, bsk_write *const *writes, size_t count);

#endif
