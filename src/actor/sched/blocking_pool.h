/* Threads for actors whose handlers wait. Each kind of work has a pool of its own, which starts
 * threads as it needs them, up to a limit. Work waits only for pools further down the list, so a
 * pool that is full holds up nothing that it depends on. */
#ifndef BSK_ACTOR_SCHED_BLOCKING_POOL_H
#define BSK_ACTOR_SCHED_BLOCKING_POOL_H

#include <busker/scheduler.h>

typedef enum {
    /* These run the program's code. */
    BSK_POOL_USERS,      /* its blocking actors and its sources */
    BSK_POOL_EFFECTS,    /* external intents */
    BSK_POOL_PROJECTORS, /* async projectors */
    BSK_POOL_PARTITIONS, /* command processors, with their sync projectors */
    BSK_POOL_APP_READS,  /* loading entities, and reading views */
    /* These run only the library's. */
    BSK_POOL_STORE_READS,
    BSK_POOL_SURVEYS,
    BSK_POOL_NAME_LOOKUPS,
    BSK_POOL_STORE_WRITES, /* each store's writer, and a cluster's lease renewals */
    BSK_POOL_KINDS,
} bsk_pool_kind;

typedef struct bsk_blocking_pool bsk_blocking_pool;

bsk_err bsk_blocking_pools_open(bsk_runtime *rt);
void bsk_blocking_pools_close(bsk_runtime *rt);

/* Makes sure of one thread, so that adding cannot fail. */
bsk_err bsk_blocking_pool_prepare(bsk_runtime *rt, bsk_pool_kind kind);
void bsk_blocking_pool_add(bsk_runtime *rt, bsk_pool_kind kind, bsk_task *task);

#endif
