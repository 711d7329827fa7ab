/* For the length of one COMMIT, the WAL's handle has the methods below in place of its own. A
 * commit ends in a sync, and readers are shown its frames only after that, so holding writes back
 * until the sync hides nothing from anybody. */
#include "store/sqlite/gather.h"

#include "base/options.h"
#include "store/sqlite/files.h"

typedef struct {
    sqlite3_io_methods methods; /* first, so that the handle leads here */
    const sqlite3_io_methods *real;
    sqlite3_int64 at; /* where the gathered bytes belong */
    int size;
    uint8_t bytes[BSK_SQL_BLOCK_BYTES];
} gatherer;

static gatherer *gatherer_of(sqlite3_file *wal) {
    return (gatherer *)(uintptr_t)wal->pMethods;
}

static int flush(sqlite3_file *wal) {
    gatherer *g = gatherer_of(wal);
    int size = g->size;
    g->size = 0;
    return size ? g->real->xWrite(wal, g->bytes, size, g->at) : SQLITE_OK;
}

static int gather(sqlite3_file *wal, const void *data, int size, sqlite3_int64 at) {
    gatherer *g = gatherer_of(wal);
    int code = at == g->at + g->size ? SQLITE_OK : flush(wal);
    for (int done = 0; !code && done < size;) {
        if (!g->size) g->at = at + done;
        int part = BSK_MIN(size - done, bsk_sql_rest_of_block(at + done));
        memcpy(g->bytes + g->size, (const uint8_t *)data + done, (size_t)part);
        g->size += part;
        done += part;
        if ((at + done) % BSK_SQL_BLOCK_BYTES == 0) code = flush(wal);
    }
    return code;
}

static int flush_and_sync(sqlite3_file *wal, int flags) {
    int code = flush(wal);
    return code ? code : gatherer_of(wal)->real->xSync(wal, flags);
}

static int flush_and_read(sqlite3_file *wal, void *data, int size, sqlite3_int64 at) {
    int code = flush(wal);
    return code ? code : gatherer_of(wal)->real->xRead(wal, data, size, at);
}

/* On any other disk SQLite pads a commit, and writes the end of the padding after the sync. */
static bool sync_comes_last(bsk_sql *sql) {
    sqlite3_file *file = bsk_sql_database_file(sql);
    return file->pMethods->xDeviceCharacteristics(file) & SQLITE_IOCAP_POWERSAFE_OVERWRITE;
}

/* SQLite asks for the WAL's size, and cuts it, only after the sync. */
bsk_err bsk_sql_commit_gathered(bsk_sql *sql) {
    if (!sync_comes_last(sql)) return bsk_sql_run(sql, SQL_COMMIT);
    sqlite3_file *wal = bsk_sql_wal_file(sql);
    gatherer g; /* its bytes are too many to clear for each commit */
    g.real = wal->pMethods;
    g.at = g.size = 0;
    /* An older VFS has a shorter table, and a WAL needs none of the later methods. */
    memcpy(&g.methods, g.real, offsetof(sqlite3_io_methods, xShmMap));
    g.methods.iVersion = 1;
    g.methods.xWrite = gather;
    g.methods.xSync = flush_and_sync;
    g.methods.xRead = flush_and_read;
    wal->pMethods = &g.methods;
    bsk_err err = bsk_sql_run(sql, SQL_COMMIT);
    wal->pMethods = g.real;
    return err;
}
