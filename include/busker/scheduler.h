/* The scheduler interface: which thread runs which actor, and when. */
#ifndef BUSKER_SCHEDULER_H
#define BUSKER_SCHEDULER_H

#include <busker/runtime.h>

/* An actor with work to do. `next` is the scheduler's to use, so that queueing cannot fail. */
typedef struct bsk_task {
    struct bsk_task *next;
} bsk_task;

/* Embed this in a struct of your own. */
struct bsk_scheduler {
    size_t size;
    /* Optional. Called by bsk_start before any task, and by bsk_shutdown after the last. Detach
     * returns only when no thread of the scheduler's is inside a call on that runtime. */
    bsk_err (*attach)(bsk_scheduler *self, bsk_runtime *rt);
    void (*detach)(bsk_scheduler *self, bsk_runtime *rt);
    /* Arranges one later call of bsk_run_task. Called from any thread; must not run the task. */
    void (*schedule)(bsk_scheduler *self, bsk_task *task);
    /* Only for a scheduler with no threads. A call that would block calls this until it is done:
     * run a task, or wait for one until deadline_ns on the runtime's clock. Such a scheduler also
     * gets the tasks of blocking actors. */
    void (*drive)(bsk_scheduler *self, int64_t deadline_ns);
    /* Whether it calls bsk_poll. If not, the runtime starts a thread for timers and descriptors. */
    bool polls;
};

/* Runs one work cycle. True means that the task has more to do, and is still the scheduler's.
 * Blocks: for as long as the actor's handlers take. */
BSK_API bool bsk_run_task(bsk_task *task);

/* Sends the mail of due timers and ready descriptors, waiting for some until deadline_ns on the
 * runtime's clock, or until bsk_poll_interrupt. Returns when the next timer is due, or INT64_MAX.
 * Threads: one at a time may pass a deadline that is still to come.
 * Blocks: until deadline_ns. */
BSK_API int64_t bsk_poll(bsk_runtime *rt, int64_t deadline_ns);

/* Ends the wait of the bsk_poll in progress, or else that of the next. */
BSK_API void bsk_poll_interrupt(bsk_runtime *rt);

#endif
