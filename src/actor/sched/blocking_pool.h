/* Threads for actors whose handlers wait. Each pool starts them as it needs them, up to a limit. */
#ifndef BSK_ACTOR_SCHED_BLOCKING_POOL_H
#define BSK_ACTOR_SCHED_BLOCKING_POOL_H

#include "actor/internal.h"
#include <busker/scheduler.h>

typedef struct bsk_blocking_pool bsk_blocking_pool;

bsk_err bsk_blocking_pools_open(bsk_runtime *rt);
void bsk_blocking_pools_close(bsk_runtime *rt);

/* Makes sure of one thread, so that adding cannot fail. */
bsk_err bsk_blocking_pool_prepare(bsk_runtime *rt, bsk_pool_kind kind);
void bsk_blocking_pool_add(bsk_runtime *rt, bsk_pool_kind kind, bsk_task *task);

#endif
