/* Where a blocking call waits: a mutex, and news that what it guards has changed. */
#ifndef BSK_ACTOR_COND_LOCK_H
#define BSK_ACTOR_COND_LOCK_H

#include "base/sync.h"
#include <busker/runtime.h>

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    atomic_uint changes; /* what a waiter polls before it parks */
    unsigned parked;
} bsk_monitor;

void bsk_monitor_init(bsk_monitor *monitor);

static inline void bsk_monitor_lock(bsk_monitor *monitor) {
    pthread_mutex_lock(&monitor->mutex);
}

static inline void bsk_monitor_unlock(bsk_monitor *monitor) {
    pthread_mutex_unlock(&monitor->mutex);
}

/* With the lock held. */
static inline void bsk_monitor_wake(bsk_monitor *monitor) {
    BSK_POKE(&monitor->changes, BSK_PEEK(&monitor->changes) + 1);
    if (monitor->parked) pthread_cond_broadcast(&monitor->changed);
}

/* As waking and then unlocking, but a thread that wakes at once does not find the lock held.
 * The caller must keep the monitor alive until this returns. */
static inline void bsk_monitor_wake_and_unlock(bsk_monitor *monitor) {
    BSK_POKE(&monitor->changes, BSK_PEEK(&monitor->changes) + 1);
    bool any_parked = monitor->parked;
    bsk_monitor_unlock(monitor);
    if (any_parked) pthread_cond_broadcast(&monitor->changed);
}

/* One call's patience. The clock is read only if it has to wait. */
typedef struct {
    bsk_runtime *rt;
    int64_t timeout_ms;
    int64_t deadline_ns;
} bsk_wait;

/* With the lock held: waits for a change, or returns false if the time has run out.
 *     while (!ready && bsk_monitor_wait(monitor, &wait)) {} */
bool bsk_monitor_wait(bsk_monitor *monitor, bsk_wait *wait);

/* On the runtime's clock. */
void bsk_sleep(bsk_runtime *rt, int64_t ms);

/* BSK_EBLOCKING if a call with this timeout would hold up a worker. */
bsk_err bsk_may_block(int64_t timeout_ms);

#endif
