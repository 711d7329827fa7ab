/* Threads for actors whose handlers wait. They are started as needed, up to a limit. */
#ifndef BSK_ACTOR_BLOCKING_POOL_H
#define BSK_ACTOR_BLOCKING_POOL_H

#include <busker/scheduler.h>

typedef struct bsk_blocking_pool bsk_blocking_pool;

bsk_err bsk_blocking_pool_open(bsk_runtime *rt, bsk_blocking_pool **out);
void bsk_blocking_pool_close(bsk_blocking_pool *pool);

/* Makes sure of one thread, so that adding cannot fail. */
bsk_err bsk_blocking_pool_prepare(bsk_blocking_pool *pool);
void bsk_blocking_pool_add(bsk_blocking_pool *pool, bsk_task *task);

#endif
