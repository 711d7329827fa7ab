/* Logs by name. Call each of these inside a transaction. */
#ifndef BSK_SQLITE_LOGS_H
#define BSK_SQLITE_LOGS_H

#include "store/sqlite/records.h"

/* All zeros for a log that was never written. */
typedef struct {
    uint64_t start;
    uint64_t first_id,
        bytes_before; /* of the record that holds the start, or else the tail record */
    uint64_t serial;  /* tells it from earlier logs of the same name and slot; 0 from format 1 */
    bsk_sql_head tail;
} bsk_sql_log;

bsk_err bsk_sql_get_log(bsk_sql *sql, bsk_bytes name, bsk_sql_log *out);

/* Each gives the tail record if there is no such record. */
bsk_err bsk_sql_find_offset(bsk_sql *sql, const bsk_sql_log *log, uint64_t offset,
                            bsk_sql_head *out);
bsk_err bsk_sql_find(bsk_sql *sql, const bsk_sql_log *log, bsk_seek by, int64_t value,
                     bsk_sql_head *out);

/* Appends the records of `count` operations on one log, and says BSK_EINVAL before it has changed
 * anything. *tail is that log's tail record, or has an id of 0; success brings it up to date. */
bsk_err bsk_sql_append(bsk_sql *sql, const bsk_op *ops, size_t count, bsk_sql_head *tail);
bsk_err bsk_sql_begin_log(bsk_sql *sql, bsk_bytes name, uint64_t offset, int64_t time_ns,
                          uint64_t *tail_id);

bsk_err bsk_sql_break(bsk_sql *sql, bsk_bytes name, int64_t time_ns);
bsk_err bsk_sql_rewrite(bsk_sql *sql, bsk_bytes name, const bsk_record *record);

/* Moves the start at once, and lists the records below it as garbage. Then it stores `rest` in
 * place of the first record, if it fits: see BSK_OP_TRIM. */
bsk_err bsk_sql_trim(bsk_sql *sql, bsk_bytes name, uint64_t offset, const bsk_record *rest);

/* Forgets the name at once, and lists its records and tail record as garbage. Once they are
 * deleted, another log may take the slot. */
bsk_err bsk_sql_drop(bsk_sql *sql, bsk_bytes name);

/* The id below which the records of `id`'s slot are garbage, or 0 if none are. */
bsk_err bsk_sql_get_garbage(bsk_sql *sql, uint64_t id, uint64_t *end);

bsk_err bsk_sql_has_garbage(bsk_sql *sql, bool *out);

/* Deletes some garbage, writing roughly `budget` bytes. */
bsk_err bsk_sql_sweep(bsk_sql *sql, int64_t budget);

#endif
