#include "store/sqlite/connection.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#define APPLICATION_ID 0x4255534B /* "BUSK" */
#define TEXT_OF_(x) #x
#define TEXT_OF(x) TEXT_OF_(x)

enum { FINDING_BYTES = 200 };

/* The page size and the vacuum mode are ignored unless they come first. `rows` has a rowid so that
 * its index holds keys alone: SQLite loads a whole entry to compare it, however large. */
// clang-format off
static const char schema[] =
    "PRAGMA page_size = " TEXT_OF(BSK_SQL_PAGE_BYTES) ";"
    "PRAGMA journal_mode = OFF;"
    "PRAGMA synchronous = OFF;"
    "PRAGMA auto_vacuum = INCREMENTAL;"
    "BEGIN;"
    "PRAGMA application_id = " TEXT_OF(APPLICATION_ID) ";"
    "PRAGMA user_version = " TEXT_OF(BSK_SQL_FORMAT) ";"
    "CREATE TABLE rows(key BLOB UNIQUE, key_sum INTEGER, value_sum INTEGER, value BLOB);"
    "CREATE TABLE records(id INTEGER PRIMARY KEY, first INTEGER, count INTEGER, time_ns INTEGER,"
    " bytes_before INTEGER, data_sum INTEGER, head_sum INTEGER, data BLOB);"
    "COMMIT;"
    "PRAGMA journal_mode = WAL;";
// clang-format on

static const char settings[] = "PRAGMA synchronous = FULL;"
                               "PRAGMA secure_delete = FAST;" /* ON needs room: see scrub.h */
                               "PRAGMA temp_store = MEMORY;"
                               "PRAGMA cell_size_check = ON;";

#define HEAD "id, first, count, time_ns, bytes_before, data_sum, head_sum"

static const char *const texts[SQL_STATEMENT_COUNT] = {
    [SQL_BEGIN] = "BEGIN",
    [SQL_BEGIN_WRITE] = "BEGIN IMMEDIATE",
    [SQL_COMMIT] = "COMMIT",
    [SQL_ROLLBACK] = "ROLLBACK",
    [SQL_SAVE] = "SAVEPOINT write",
    [SQL_UNDO] = "ROLLBACK TO write",
    [SQL_RELEASE] = "RELEASE write",
    [SQL_PAGES] = "PRAGMA page_count",
    [SQL_FREE_PAGES] = "PRAGMA freelist_count",
    [SQL_ROWS_FROM] = "SELECT key, key_sum, value_sum, value FROM rows WHERE key >= ? ORDER BY key",
    [SQL_ROW_BEFORE] = "SELECT key, key_sum FROM rows WHERE key < ? ORDER BY key DESC LIMIT 1",
    [SQL_FIRST_ROW] = "SELECT key, key_sum FROM rows ORDER BY key LIMIT 1",
    [SQL_ROW_PUT] = ("INSERT INTO rows VALUES(?3, ?1, ?2, ?4)"
                     " ON CONFLICT(key) DO UPDATE SET value_sum = ?2, value = ?4"),
    [SQL_ROW_ERASE] = "DELETE FROM rows WHERE key = ?",
    [SQL_RECORDS_FROM] = ("SELECT " HEAD ", data FROM records WHERE id >= ? ORDER BY id"),
    [SQL_RECORD_HEADS] = ("SELECT " HEAD ", length(data) FROM records WHERE id >= ? ORDER BY id"),
    [SQL_LAST_HEAD] = ("SELECT " HEAD " FROM records WHERE id <= ? ORDER BY id DESC LIMIT 1"),
    [SQL_RECORD_PUT] = "REPLACE INTO records VALUES(?, ?, ?, ?, ?, ?, ?, ?)",
    [SQL_RECORDS_ERASE] = "DELETE FROM records WHERE id >= ? AND id < ?",
};

bsk_err bsk_sql_damaged(const char *what) {
    return bsk_fail(BSK_EDAMAGED, "the store is damaged: %s", what);
}

bsk_err bsk_sql_disk_full(void) {
    return bsk_fail(BSK_EFULL, "the store's disk is full");
}

static sqlite3_file *file_of(bsk_sql *sql, int which) {
    sqlite3_file *file = NULL;
    sqlite3_file_control(sql->db, "main", which, &file);
    return file;
}

sqlite3_file *bsk_sql_database_file(bsk_sql *sql) {
    return file_of(sql, SQLITE_FCNTL_FILE_POINTER);
}

sqlite3_file *bsk_sql_wal_file(bsk_sql *sql) {
    return file_of(sql, SQLITE_FCNTL_JOURNAL_POINTER);
}

/* SQLite knows only ENOSPC as a full disk. */
static bool reached_a_quota(sqlite3_file *file) {
    int number = 0;
    if (file && file->pMethods)
        file->pMethods->xFileControl(file, SQLITE_FCNTL_LAST_ERRNO, &number);
    return number == EDQUOT || number == EFBIG;
}

bsk_err bsk_sql_check(bsk_sql *sql, int code) {
    if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE) return BSK_OK;
    if (code == SQLITE_IOERR_WRITE &&
        (reached_a_quota(bsk_sql_wal_file(sql)) || reached_a_quota(bsk_sql_database_file(sql))))
        return bsk_sql_disk_full();
    const char *text = sqlite3_errstr(code);
    switch (code & 0xff) {
    case SQLITE_FULL: return bsk_sql_disk_full();
    case SQLITE_NOMEM: return bsk_no_memory();
    case SQLITE_TOOBIG: return bsk_fail(BSK_ETOOBIG, "too big for the store");
    case SQLITE_BUSY: return bsk_fail(BSK_EEXISTS, "the store is in use by another program");
    case SQLITE_ERROR: return bsk_sql_damaged(sqlite3_errmsg(sql->db)); /* in the schema */
    case SQLITE_NOTADB:
    case SQLITE_CORRUPT:
    case SQLITE_CONSTRAINT: return bsk_sql_damaged(text);
    default: return bsk_fail(BSK_ESYSTEM, "the store failed: %s (SQLite code %d)", text, code);
    }
}

sqlite3_stmt *bsk_sql_with(bsk_sql *sql, bsk_sql_statement id, const uint64_t *numbers, int count) {
    sqlite3_stmt *statement = sql->statements[id];
    for (int i = 0; i < count; i++) sqlite3_bind_int64(statement, i + 1, (int64_t)numbers[i]);
    return statement;
}

bsk_err bsk_sql_bind(bsk_sql *sql, sqlite3_stmt *statement, int parameter, bsk_bytes bytes) {
    const void *data = bytes.size ? bytes.data : ""; /* NULL would bind as SQL's NULL */
    return bsk_sql_check(
        sql, sqlite3_bind_blob64(statement, parameter, data, bytes.size, SQLITE_STATIC));
}

bsk_err bsk_sql_step(bsk_sql *sql, sqlite3_stmt *statement, bool *has_row) {
    int code = sqlite3_step(statement);
    *has_row = code == SQLITE_ROW;
    return bsk_sql_check(sql, code);
}

bsk_bytes bsk_sql_column(sqlite3_stmt *statement, int column) {
    const void *data = sqlite3_column_blob(statement, column);
    return (bsk_bytes){data, data ? (size_t)sqlite3_column_bytes(statement, column) : 0};
}

static bsk_err run(bsk_sql *sql, sqlite3_stmt *statement, uint64_t *out) {
    int code;
    *out = 0;
    while ((code = sqlite3_step(statement)) == SQLITE_ROW)
        *out = (uint64_t)sqlite3_column_int64(statement, 0);
    bsk_err err = bsk_sql_check(sql, code);
    sqlite3_reset(statement);
    return err;
}

bsk_err bsk_sql_number(bsk_sql *sql, bsk_sql_statement id, uint64_t *out) {
    return run(sql, sql->statements[id], out);
}

bsk_err bsk_sql_run(bsk_sql *sql, bsk_sql_statement id) {
    uint64_t unused;
    return bsk_sql_number(sql, id, &unused);
}

static bsk_err run_script(bsk_sql *sql, const char *text) {
    return bsk_sql_check(sql, sqlite3_exec(sql->db, text, NULL, NULL, NULL));
}

bsk_err bsk_sql_pragma(bsk_sql *sql, const char *name, int64_t value) {
    char text[80];
    snprintf(text, sizeof text, "PRAGMA %s(%" PRId64 ")", name, value);
    return run_script(sql, text);
}

static int keep_finding(void *line, int columns, char **values, char **names) {
    (void)columns, (void)names;
    const char *last = strrchr(values[0], '\n'); /* after a heading */
    snprintf(line, FINDING_BYTES, "%s", last ? last + 1 : values[0]);
    return 0;
}

bsk_err bsk_sql_check_integrity(bsk_sql *sql, void (*damage)(void *user, const char *line),
                                void *user) {
    char finding[FINDING_BYTES] = "ok";
    bsk_err err = bsk_sql_check(
        sql, sqlite3_exec(sql->db, "PRAGMA integrity_check(1)", keep_finding, finding, NULL));
    if (err && err != BSK_EDAMAGED) return err;
    if (strcmp(finding, "ok") != 0) err = bsk_sql_damaged(finding);
    if (!err) return BSK_OK;
    bsk_wrap(err, "SQLite's pages");
    damage(user, bsk_detail());
    return BSK_OK;
}

void bsk_sql_rollback(bsk_sql *sql) {
    if (sqlite3_get_autocommit(sql->db)) return;
    sqlite3_step(sql->statements[SQL_ROLLBACK]);
    sqlite3_reset(sql->statements[SQL_ROLLBACK]);
}

static bsk_err attach(bsk_sql *sql, const bsk_sql_place *place, int flags) {
    *sql = (bsk_sql){.mem = place->mem};
    flags |= SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
    bsk_err err = bsk_sql_check(sql, sqlite3_open_v2(place->path, &sql->db, flags, place->vfs));
    if (err) return err;
    sqlite3_extended_result_codes(sql->db, 1);
    /* A plain close would copy a damaged WAL's beginning into the database and delete the rest. */
    sqlite3_db_config(sql->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_db_config(sql->db, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_db_config(sql->db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    return BSK_OK;
}

bsk_err bsk_sql_create(const bsk_sql_place *place) {
    bsk_sql sql;
    bsk_err err = attach(&sql, place, SQLITE_OPEN_CREATE);
    if (!err) err = run_script(&sql, schema);
    if (!err) {
        sqlite3_file *file = bsk_sql_database_file(&sql);
        err = bsk_sql_check(&sql, file->pMethods->xSync(file, SQLITE_SYNC_NORMAL));
    }
    bsk_sql_close(&sql);
    return err;
}

static bsk_err ask(bsk_sql *sql, const char *text, uint64_t *out) {
    sqlite3_stmt *statement;
    bsk_err err = bsk_sql_check(sql, sqlite3_prepare_v2(sql->db, text, -1, &statement, NULL));
    if (!err) err = run(sql, statement, out);
    sqlite3_finalize(statement);
    return err;
}

static bsk_err check_format(bsk_sql *sql) {
    uint64_t application = 0, format = 0;
    bsk_err err = ask(sql, "PRAGMA application_id", &application);
    if (!err) err = ask(sql, "PRAGMA user_version", &format);
    if (err && err != BSK_EDAMAGED) return err;
    if (application != APPLICATION_ID || format == 0)
        return bsk_fail(BSK_EDAMAGED, "the database is damaged, or is not a Busker store");
    if (format > BSK_SQL_FORMAT)
        return bsk_fail(BSK_EVERSION,
                        "the store has a newer format, %" PRIu64 ", and Busker %s reads format %d",
                        format, BSK_VERSION, BSK_SQL_FORMAT);
    sql->format = (int)format;
    return BSK_OK;
}

bsk_err bsk_sql_open(bsk_sql *sql, const bsk_sql_place *place) {
    bsk_err err = attach(sql, place, 0);
    if (!err) err = check_format(sql);
    if (!err) err = run_script(sql, settings);
    for (int i = 0; !err && i < SQL_STATEMENT_COUNT; i++)
        err =
            bsk_sql_check(sql, sqlite3_prepare_v3(sql->db, texts[i], -1, SQLITE_PREPARE_PERSISTENT,
                                                  &sql->statements[i], NULL));
    if (err) bsk_sql_close(sql);
    return err;
}

void bsk_sql_close(bsk_sql *sql) {
    if (!sql->db) return;
    for (int i = 0; i < SQL_STATEMENT_COUNT; i++) sqlite3_finalize(sql->statements[i]);
    sqlite3_close(sql->db);
    bsk_buffer_free(&sql->key, sql->mem);
    *sql = (bsk_sql){0};
}
