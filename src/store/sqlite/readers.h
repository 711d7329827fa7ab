/* A few connections to read with, opened as they are needed. A borrower runs no user's code, so
 * each comes back soon, and the writer can wait for them all. */
#ifndef BSK_SQLITE_READERS_H
#define BSK_SQLITE_READERS_H

#include "store/sqlite/connection.h"
#include <pthread.h>

enum { BSK_SQL_READERS = 4 };

typedef struct {
    const bsk_sql_place *place;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool paused, shut;
    bool lent[BSK_SQL_READERS];
    bsk_sql connections[BSK_SQL_READERS];
} bsk_sql_readers;

/* The readers start out shut. */
void bsk_sql_readers_init(bsk_sql_readers *readers, const bsk_sql_place *place);
void bsk_sql_readers_destroy(bsk_sql_readers *readers);

/* Lends a connection inside a transaction, or gives BSK_ECLOSED while they are shut. */
bsk_err bsk_sql_borrow(bsk_sql_readers *readers, bsk_sql **out);
void bsk_sql_give_back(bsk_sql_readers *readers, bsk_sql *sql);

/* For the writer. Pausing waits for the borrowers and holds off new ones. Shutting also closes the
 * connections, and refuses borrowers. Resuming ends both. */
void bsk_sql_readers_pause(bsk_sql_readers *readers);
void bsk_sql_readers_shut(bsk_sql_readers *readers);
void bsk_sql_readers_resume(bsk_sql_readers *readers);

#endif
