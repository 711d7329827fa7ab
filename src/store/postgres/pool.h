/* Connections of one kind, each opened when it is first needed and again after it has failed. */
#ifndef BSK_POSTGRES_POOL_H
#define BSK_POSTGRES_POOL_H

#include "store/postgres/connection.h"
#include <pthread.h>

typedef struct bsk_pg_slot bsk_pg_slot;

typedef struct {
    bsk_pg_target *target;
    bsk_pg_slot *slots;
    size_t count;
    pthread_mutex_t lock;
    pthread_cond_t returned;
} bsk_pg_pool;

/* `model` is a closed connection, which is copied. A zeroed pool can be freed too. */
bsk_err bsk_pg_pool_init(bsk_pg_pool *pool, size_t count, bsk_pg model);
void bsk_pg_pool_free(bsk_pg_pool *pool);

/* Lends an open connection with that timeout, or gives BSK_EUNREACHABLE. */
bsk_err bsk_pg_borrow(bsk_pg_pool *pool, int64_t timeout_ms, bsk_pg **out);

/* `err` is how its use ended. */
void bsk_pg_give_back(bsk_pg_pool *pool, bsk_pg *connection, bsk_err err);

/* Runs a query that is harmless to repeat, and repeats it if its connection breaks. */
bsk_err bsk_pg_ask(bsk_pg_pool *pool, int64_t timeout_ms, const bsk_pg_query *query,
                   PGresult **out);

#endif
