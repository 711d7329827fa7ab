/* A thread that deletes trimmed records in small steps, so that no commit waits for that. */
#ifndef BSK_STORE_POSTGRES_GARBAGE_COLLECTOR_H
#define BSK_STORE_POSTGRES_GARBAGE_COLLECTOR_H

#include "store/postgres/pool.h"

typedef struct {
    bsk_pg_pool *pool; /* NULL unless it has started */
    pthread_t thread;
    int wake; /* an eventfd */
} bsk_pg_garbage_collector;

bsk_err bsk_pg_garbage_collector_start(bsk_pg_garbage_collector *collector, bsk_pg_pool *pool);
void bsk_pg_garbage_collector_wake(bsk_pg_garbage_collector *collector);

/* Ends every wait on the pool's target, for good. */
void bsk_pg_garbage_collector_stop(bsk_pg_garbage_collector *collector);

#endif
