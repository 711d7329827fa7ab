/* The table of records. An id is a log's slot and then a sequence number, so a log's records lie
 * together, in order, with no index. Each log ends in a tail record: a record of no entries, which
 * the next append overwrites. It holds the log's end on the page that the append dirties anyway,
 * and shows when the last records have gone missing. */
#ifndef BSK_SQLITE_RECORDS_H
#define BSK_SQLITE_RECORDS_H

#include "store/sqlite/connection.h"
#include <busker/store.h>

#define BSK_SQL_SLOT_IDS (UINT64_C(1) << 43)
#define BSK_SQL_SLOTS (UINT64_C(1) << 20)

/* All of a record but its data. */
typedef struct {
    uint64_t id, first, count;
    int64_t time_ns;
    uint64_t bytes_before; /* in all the log's earlier records, trimmed or not */
} bsk_sql_head;

typedef bool bsk_sql_record_visitor(void *user, const bsk_record *record);

bsk_err bsk_sql_put_record(bsk_sql *sql, const bsk_sql_head *head, bsk_bytes data);

/* It is damage if the record is not there. */
bsk_err bsk_sql_get_head(bsk_sql *sql, uint64_t id, bsk_sql_head *out);

/* The tail record of the log that `id` belongs to. It is damage if that comes before `id`. */
bsk_err bsk_sql_get_tail(bsk_sql *sql, uint64_t id, bsk_sql_head *out);

/* The lowest id in use that is at least `from`, or 0 if there is none. */
bsk_err bsk_sql_next_id(bsk_sql *sql, uint64_t from, uint64_t *out);

/* Visits records from `id` up to the tail record. */
bsk_err bsk_sql_visit_records(bsk_sql *sql, uint64_t id, bsk_sql_record_visitor *visit, void *user);

bsk_err bsk_sql_erase_record(bsk_sql *sql, uint64_t id);

/* Deletes records from *id up to `end`, while *budget lasts, and moves both on. The budget is
 * roughly in bytes written. */
bsk_err bsk_sql_erase_records(bsk_sql *sql, uint64_t *id, uint64_t end, int64_t *budget);

#endif
