/* One connection to the database, with the schema and every statement. One thread at a time. */
#ifndef BSK_SQLITE_CONNECTION_H
#define BSK_SQLITE_CONNECTION_H

#include "base/buffer.h"
#include "store/sqlite/bytes.h"
#include <sqlite3.h>

#define BSK_SQL_PAGE_BYTES 8192
#define BSK_SQL_FORMAT 2

typedef enum {
    SQL_BEGIN,
    SQL_BEGIN_WRITE,
    SQL_COMMIT,
    SQL_ROLLBACK,
    SQL_SAVE,
    SQL_UNDO,
    SQL_RELEASE,
    SQL_PAGES,
    SQL_FREE_PAGES,
    SQL_ROWS_FROM,
    SQL_ROW_BEFORE,
    SQL_FIRST_ROW,
    SQL_ROW_PUT,
    SQL_ROW_ERASE,
    SQL_RECORDS_FROM,
    SQL_RECORD_HEADS,
    SQL_LAST_HEAD,
    SQL_RECORD_PUT,
    SQL_RECORDS_ERASE,
    SQL_STATEMENT_COUNT
} bsk_sql_statement;

typedef struct {
    const char *path, *vfs;
    const bsk_allocator *mem;
} bsk_sql_place;

typedef struct {
    sqlite3 *db; /* NULL while closed */
    int format;  /* of the database, when it was opened or migrated */
    sqlite3_stmt *statements[SQL_STATEMENT_COUNT];
    const bsk_allocator *mem;
    bsk_buffer key; /* of the row in hand */
} bsk_sql;

/* Makes a synced database with the schema, and no other file. */
bsk_err bsk_sql_create(const bsk_sql_place *place);

/* Checks the format. Neither this nor closing writes to the database or its WAL. */
bsk_err bsk_sql_open(bsk_sql *sql, const bsk_sql_place *place);
void bsk_sql_close(bsk_sql *sql);

/* Turns SQLite's result into ours. */
bsk_err bsk_sql_check(bsk_sql *sql, int code);
bsk_err bsk_sql_damaged(const char *what);
bsk_err bsk_sql_disk_full(void);

/* The statement, with numbers bound to its first parameters. Whoever steps it resets it. */
sqlite3_stmt *bsk_sql_with(bsk_sql *sql, bsk_sql_statement id, const uint64_t *numbers, int count);
bsk_err bsk_sql_bind(bsk_sql *sql, sqlite3_stmt *statement, int parameter, bsk_bytes bytes);
bsk_err bsk_sql_step(bsk_sql *sql, sqlite3_stmt *statement, bool *has_row);
bsk_bytes bsk_sql_column(sqlite3_stmt *statement, int column);

/* Each runs a statement to its end. */
bsk_err bsk_sql_run(bsk_sql *sql, bsk_sql_statement id);
bsk_err bsk_sql_number(bsk_sql *sql, bsk_sql_statement id, uint64_t *out);
bsk_err bsk_sql_pragma(bsk_sql *sql, const char *name, int64_t value);

/* Reports damage to SQLite's own pages and indexes, which no checksum covers. It is no error. */
bsk_err bsk_sql_check_integrity(bsk_sql *sql, void (*damage)(void *user, const char *line),
                                void *user);

/* Ends the transaction, if an error has not ended it already. Leaves the detail text alone. */
void bsk_sql_rollback(bsk_sql *sql);

/* SQLite's own handles. Opening and closing the database a second time would drop its lock. */
sqlite3_file *bsk_sql_database_file(bsk_sql *sql);
sqlite3_file *bsk_sql_wal_file(bsk_sql *sql);

#endif
