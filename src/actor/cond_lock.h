/* Where a blocking call waits: a mutex with a condition variable. A waiter first does the work that
 * it waits for (see sched/inline.h), and spins briefly before it sleeps. On the seeded scheduler it
 * runs all actors instead. */
#ifndef BSK_ACTOR_COND_LOCK_H
#define BSK_ACTOR_COND_LOCK_H

#include "actor/sched/task_queue.h"
#include "base/sync.h"
#include <busker/message.h>

/* Actors that one thread has woken, and may run itself. */
typedef struct {
    bsk_task_queue tasks;
    bsk_runtime *rt;
    unsigned cycles;  /* run so far */
    bool woke_worker; /* the thread also woke an actor that it left to the workers */
} bsk_inline_queue;

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    atomic_uint changes; /* what a waiter polls before it parks */
    unsigned parked;
    bool awaits_links;       /* changes come from other nodes, so a waiter reads the sockets */
    bool awaits_round_trips; /* they follow from what the waiter has sent, so it polls longer */
    bsk_runtime *sleeps_in;  /* set while a waiter sleeps on that runtime's descriptors */
    bsk_inline_queue woken;  /* by the holder, which deals with them when it unlocks */
} bsk_cond_lock;

void bsk_cond_lock_init(bsk_cond_lock *lock);

static inline void bsk_cond_acquire(bsk_cond_lock *lock) {
    pthread_mutex_lock(&lock->mutex);
}

void bsk_cond_release_and_run(bsk_cond_lock *lock);

static inline void bsk_cond_release(bsk_cond_lock *lock) {
    if (lock->woken.tasks.first) bsk_cond_release_and_run(lock);
    else pthread_mutex_unlock(&lock->mutex);
}

/* As bsk_send_exempt, with the lock held. This thread may run the receiver, or the transport, when
 * it unlocks or waits. By then it must hold no other lock that an inline actor takes. */
bsk_err bsk_cond_send(bsk_cond_lock *lock, bsk_runtime *rt, bsk_pid sender, bsk_pid to,
                      bsk_msg msg);

/* Gives the workers what those sends woke, before the lock's holder does something slow. */
void bsk_cond_hand_over(bsk_cond_lock *lock);

/* With the lock held: tells the waiters that are not parked on the condition. */
void bsk_cond_note_change(bsk_cond_lock *lock);

/* With the lock held. */
static inline void bsk_cond_wake(bsk_cond_lock *lock) {
    bsk_cond_note_change(lock);
    if (lock->parked) pthread_cond_broadcast(&lock->changed);
}

/* As waking and then unlocking, but a thread that wakes at once does not find the lock held.
 * The caller must keep the lock alive until this returns. */
static inline void bsk_cond_wake_and_release(bsk_cond_lock *lock) {
    bsk_cond_note_change(lock);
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
