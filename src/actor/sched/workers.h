/* sched/ holds the threads that run actors: workers, the blocking pools and the poller, and the
 * seeded scheduler that replaces them all in tests. It may use the rest of actor/, and base/.
 *
 * This is the default scheduler: workers that steal from each other, and a watchdog over them.
 *
 * A task that a worker wakes runs next on that worker, whose cache has its mail, and wakes no
 * thread. More go to the worker's ring, and tasks from other threads to a shared queue. A worker
 * with nothing to do searches, polling, and then parks: in the poller if nobody else attends to
 * it, otherwise on a condition. A long handler would strand its worker's next task and keep it from
 * polling, so while a worker may be in one the watchdog looks for both and wakes another. */
#ifndef BSK_ACTOR_SCHED_WORKERS_H
#define BSK_ACTOR_SCHED_WORKERS_H

#include "actor/core.h"
#include "actor/sched/run_queue.h"
#include "actor/sched/task_queue.h"

typedef struct bsk_workers bsk_workers;

typedef struct {
    bsk_workers *all;
    _Atomic(bsk_task *) next;
    atomic_uint cycles;
    unsigned streak;           /* tasks run in a row from `next` */
    bool watched;              /* it counts in the workers' `watched` */
    unsigned unwatched_cycles; /* since it was last idle */
    int64_t polled_ns, priority_until_ns;
    bsk_run_queue ring;
    bsk_thread_state thread_state;
    pthread_t thread;

    /* What others saw when they last looked, on a cache line of its own. */
    uint8_t gap[64];
    atomic_uint cycles_at_search;
    unsigned cycles_at_tick, beats_at_tick;
    int64_t beat_began_ns;
    uint8_t end_gap[64];
} bsk_worker;

struct bsk_workers {
    bsk_scheduler scheduler;
    bsk_runtime *rt;
    uint32_t count, started;
    atomic_bool closing;
    atomic_bool poll_overdue;
    atomic_bool shared_waits;
    atomic_uint searching, parked; /* `parked` changes under the lock */

    uint8_t gap[64];
    atomic_bool polled; /* since the watchdog's last tick */
    pthread_mutex_t lock;
    bsk_task_queue shared;
    pthread_cond_t wakeup;
    unsigned sleeping, wakeups; /* on the condition, and told to leave it */
    enum { BSK_POLLER_FREE, BSK_POLLER_TAKEN, BSK_POLLER_WOKEN } poller;

    pthread_t watchdog;
    int watchdog_timer;
    atomic_uint watched; /* workers that may be in a long handler; changes under the lock */
    _Atomic int64_t tick_put_off_ns; /* when that was last done */
    int64_t resting_since_ns;        /* 0 while the watchdog's timer runs */
    bool rests_are_long;
    uint8_t end_gap[64];
    bsk_worker workers[];
};

/* The runtime frees it with bsk_free, after detaching it. */
bsk_err bsk_workers_new(bsk_runtime *rt, bsk_scheduler **out);

/* Queues tasks for any worker. The runtime must be using this scheduler. */
void bsk_workers_share(bsk_runtime *rt, bsk_task_queue tasks);

/* With the lock held: has a parked worker search, unless one is searching already. */
void bsk_workers_wake_one(bsk_workers *all);

bsk_err bsk_watchdog_start(bsk_workers *all);
/* By a worker, before it runs anything that may take long. */
void bsk_watchdog_watch(bsk_worker *worker);
/* With the lock held, by a worker that is about to sleep. */
void bsk_watchdog_unwatch(bsk_worker *worker);
/* By a worker that is searching, and so needs no tick. */
void bsk_watchdog_put_off(bsk_worker *worker, int64_t now_ns);
/* Once `closing` has been set under the lock. */
void bsk_watchdog_stop(bsk_workers *all);

#endif
