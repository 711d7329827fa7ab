/* The reading half of bsk_store. */
#ifndef BSK_SQLITE_READS_H
#define BSK_SQLITE_READS_H

#include "store/sqlite/records.h"
#include "store/sqlite/rows.h"

bsk_err bsk_sql_read_extent(bsk_store *self, bsk_bytes name, bsk_log_extent *out);
bsk_err bsk_sql_read_seek(bsk_store *self, bsk_bytes name, bsk_seek by, int64_t value,
                          uint64_t *offset);
bsk_err bsk_sql_read_log(bsk_store *self, bsk_bytes name, uint64_t offset,
                         bsk_sql_record_visitor *visit, void *user);
bsk_err bsk_sql_read_table(bsk_store *self, bsk_bytes name, bsk_bytes from,
                           bsk_sql_row_visitor *visit, void *user);
bsk_err bsk_sql_read_rows(bsk_store *self, bsk_bytes name, const bsk_bytes *keys, size_t count,
                          void (*visit)(void *user, size_t index, bsk_bytes value), void *user);
bsk_err bsk_sql_read_name(bsk_store *self, bsk_name_kind kind, const bsk_bytes *after,
                          void (*show)(void *user, bsk_bytes name), void *user);

#endif
