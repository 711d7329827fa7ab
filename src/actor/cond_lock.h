/* Where a blocking call waits: a mutex with a condition variable. A waiter spins briefly before it
 * sleeps, and on the seeded scheduler it runs actors instead. */
#ifndef BSK_ACTOR_COND_LOCK_H
#define BSK_ACTOR_COND_LOCK_H

#include "base/sync.h"
#include <busker/runtime.h>

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    atomic_uint changes; /* what a waiter polls before it parks */
    unsigned parked;
} bsk_cond_lock;

void bsk_cond_lock_init(bsk_cond_lock *lock);

static inline void bsk_cond_acquire(bsk_cond_lock *lock) {
    pthread_mutex_lock(&lock->mutex);
}

static inline void bsk_cond_release(bsk_cond_lock *lock) {
    pthread_mutex_unlock(&lock->mutex);
}

/* With the lock held. */
static inline void bsk_cond_wake(bsk_cond_lock *lock) {
    BSK_POKE(&lock->changes, BSK_PEEK(&lock->changes) + 1);
    if (lock->parked) pthread_cond_broadcast(&lock->changed);
}

/* As waking and then unlocking, but a thread that wakes at once does not find the lock held.
 * The caller must keep the lock alive until this returns. */
static inline void bsk_cond_wake_and_release(bsk_cond_lock *lock) {
    BSK_POKE(&lock->changes, BSK_PEEK(&lock->changes) + 1);
    bool any_parked = lock->parked;
    bsk_cond_release(lock);
    if (any_parked) pthread_cond_broadcast(&lock->changed);
}

/* One call's timeout. The clock is read only if it has to wait. */
typedef struct {
    bsk_runtime *rt;
    int64_t timeout_ms;
    int64_t deadline_ns;
} bsk_wait;

/* With the lock held: waits for a change, or returns false if the time has run out.
 *     while (!ready && bsk_cond_wait(lock, &wait)) {} */
bool bsk_cond_wait(bsk_cond_lock *lock, bsk_wait *wait);

/* On the runtime's clock. */
void bsk_sleep(bsk_runtime *rt, int64_t ms);

/* BSK_EBLOCKING if a call with this timeout would hold up a worker. */
bsk_err bsk_may_block(int64_t timeout_ms);

#endif
