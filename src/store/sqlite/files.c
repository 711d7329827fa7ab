#include "store/sqlite/files.h"

#include "base/options.h"

const uint8_t bsk_sql_zeros[BSK_SQL_BLOCK_BYTES];
static const uint8_t no_header[BSK_SQL_WAL_HEADER_BYTES];

/* After a failed sync Linux may hold pages as clean that never reached the disk, and a later sync
 * passes over them. Writing them again is the only way to be sure. */
static int rewrite_wal(sqlite3_file *wal) {
    uint8_t block[BSK_SQL_BLOCK_BYTES];
    sqlite3_int64 size;
    int code = wal->pMethods->xFileSize(wal, &size);
    for (sqlite3_int64 at = 0; !code && at < size; at += (int)sizeof block) {
        int length = size - at < (int)sizeof block ? (int)(size - at) : (int)sizeof block;
        code = wal->pMethods->xRead(wal, block, length, at);
        if (!code) code = wal->pMethods->xWrite(wal, block, length, at);
        if (at == 0 && length >= (int)sizeof no_header && !code &&
            memcmp(block, no_header, sizeof no_header) == 0)
            break;
    }
    return code;
}

bsk_err bsk_sql_sync_files(bsk_sql *sql) {
    sqlite3_file *wal = bsk_sql_wal_file(sql), *database = bsk_sql_database_file(sql);
    if (!wal->pMethods) return bsk_sql_damaged("the database is not in WAL mode");
    bsk_err err = bsk_sql_check(sql, rewrite_wal(wal));
    if (err && err != BSK_EFULL) return err;
    int code = wal->pMethods->xSync(wal, SQLITE_SYNC_NORMAL);
    if (!code) code = database->pMethods->xSync(database, SQLITE_SYNC_NORMAL);
    return bsk_sql_check(sql, code);
}

uint64_t bsk_sql_file_bytes(sqlite3_file *file) {
    sqlite3_int64 size;
    return file->pMethods->xFileSize(file, &size) == SQLITE_OK ? (uint64_t)size : 0;
}

/* Not by SQLite's size hint: built as on Debian, that makes a system call for every 4 KiB. */
bsk_err bsk_sql_reserve(sqlite3_file *file, uint64_t bytes) {
    sqlite3_int64 at, end = (sqlite3_int64)bytes;
    int code = file->pMethods->xFileSize(file, &at);
    while (!code && at < end) {
        int size = (int)BSK_MIN(end - at, bsk_sql_rest_of_block(at));
        code = file->pMethods->xWrite(file, bsk_sql_zeros, size, at);
        at += size;
    }
    return code ? bsk_sql_disk_full() : BSK_OK;
}

bool bsk_sql_wal_is_empty(bsk_sql *sql) {
    sqlite3_file *wal = bsk_sql_wal_file(sql);
    uint8_t header[sizeof no_header];
    int code = wal->pMethods->xRead(wal, header, sizeof header, 0);
    return code == SQLITE_IOERR_SHORT_READ ||
           (!code && memcmp(header, no_header, sizeof header) == 0);
}

void bsk_sql_retire_wal(bsk_sql *sql) {
    sqlite3_file *wal = bsk_sql_wal_file(sql);
    /* The header goes first: the beginning of a WAL, replayed alone, would undo later commits. */
    int code = wal->pMethods->xWrite(wal, no_header, sizeof no_header, 0);
    if (!code) code = wal->pMethods->xSync(wal, SQLITE_SYNC_NORMAL);
    if (!code && bsk_sql_file_bytes(wal) > BSK_SQL_WAL_MIN_BYTES)
        wal->pMethods->xTruncate(wal, BSK_SQL_WAL_MIN_BYTES);
}
