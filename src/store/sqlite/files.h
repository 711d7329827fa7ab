/* What SQL cannot ask of the database's two files. */
#ifndef BSK_SQLITE_FILES_H
#define BSK_SQLITE_FILES_H

#include "store/sqlite/connection.h"

/* The WAL is never smaller, so that a trim has room to commit on a full disk. */
enum { BSK_SQL_WAL_MIN_BYTES = 1 << 20 };

enum { BSK_SQL_WAL_HEADER_BYTES = 32 };

/* Long writes go in aligned blocks, which Linux can cache whole. SQLite takes none of 128 KiB. */
enum { BSK_SQL_BLOCK_BYTES = 64 << 10 };
extern const uint8_t bsk_sql_zeros[BSK_SQL_BLOCK_BYTES];

static inline int bsk_sql_rest_of_block(sqlite3_int64 at) {
    return BSK_SQL_BLOCK_BYTES - (int)(at % BSK_SQL_BLOCK_BYTES);
}

/* Makes durable whatever SQLite has recovered. */
bsk_err bsk_sql_sync_files(bsk_sql *sql);

/* 0 if it cannot be told. */
uint64_t bsk_sql_file_bytes(sqlite3_file *file);

/* Sets room aside for the file to be that large, by adding zeros to it. */
bsk_err bsk_sql_reserve(sqlite3_file *file, uint64_t bytes);

/* Whether the WAL is new, or was retired. */
bool bsk_sql_wal_is_empty(bsk_sql *sql);

/* Empties and shrinks a WAL that is wholly checkpointed. Only closing may follow. */
void bsk_sql_retire_wal(bsk_sql *sql);

#endif
