/* One ordered, checksummed map, which holds the users' tables and the engine's own numbers. */
#ifndef BSK_SQLITE_ROWS_H
#define BSK_SQLITE_ROWS_H

#include "store/sqlite/connection.h"

/* The first byte of a stored key. */
typedef enum {
    ROW_COUNTER = 'C',
    ROW_LEASE = 'E',
    ROW_GARBAGE = 'G',
    ROW_LOG = 'L',
    ROW_TABLE = 'T',
} bsk_sql_row_kind;

typedef struct {
    bsk_sql_row_kind kind;
    bsk_bytes name, key;
} bsk_sql_key;

static inline bsk_sql_key bsk_sql_counter(const char *name) {
    return (bsk_sql_key){.kind = ROW_COUNTER, .name = bsk_text(name)};
}

typedef bool bsk_sql_row_visitor(void *user, bsk_bytes key, bsk_bytes value);

bsk_err bsk_sql_put(bsk_sql *sql, bsk_sql_key key, bsk_bytes value);
bsk_err bsk_sql_erase(bsk_sql *sql, bsk_sql_key key);

/* Visits the rows of that kind and name, from that key on. */
bsk_err bsk_sql_scan(bsk_sql *sql, bsk_sql_key from, bsk_sql_row_visitor *visit, void *user);

/* As a scan, but only the row with exactly that key is shown with its value. */
bsk_err bsk_sql_look_up(bsk_sql *sql, bsk_sql_key key, bsk_sql_row_visitor *visit, void *user);

/* Adds to `out` the first name of that kind, or the one that follows `after`, if there is one. */
bsk_err bsk_sql_next_name(bsk_sql *sql, bsk_sql_row_kind kind, const bsk_bytes *after,
                          bsk_buffer *out, bool *found);

enum { BSK_SQL_NUMBERS_MAX = 4 };

/* A value that is a few numbers. This reads the first row that a scan would visit, or zeros. */
bsk_err bsk_sql_get_numbers(bsk_sql *sql, bsk_sql_key from, uint64_t *numbers, size_t count);
bsk_err bsk_sql_put_numbers(bsk_sql *sql, bsk_sql_key key, const uint64_t *numbers, size_t count);

/* Reads a value that may end after `least` numbers. The rest are then zeros. */
bsk_err bsk_sql_get_some_numbers(bsk_sql *sql, bsk_sql_key from, uint64_t *numbers, size_t least,
                                 size_t count);

#endif
