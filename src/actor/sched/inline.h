/* Running actors on the thread that woke them, which saves waking a worker.
 *
 * Only actors that have called bsk_allow_inline run this way, and only with the default scheduler.
 * While a thread collects, such actors join its queue instead of the workers'. The thread must then
 * run them, or hand them over, before it does anything that may take long. */
#ifndef BSK_ACTOR_SCHED_INLINE_H
#define BSK_ACTOR_SCHED_INLINE_H

#include "actor/core.h"

/* Has this thread collect into `queue`. Returns false, and does nothing, if the thread is a worker
 * or collects already. */
static inline bool bsk_inline_collect(bsk_inline_queue *queue, bsk_runtime *rt) {
    bsk_thread *thread = &bsk_this_thread;
    if (thread->worker || thread->woken) return false;
    queue->rt = rt;
    thread->woken = queue;
    return true;
}

static inline void bsk_inline_stop_collecting(void) {
    bsk_this_thread.woken = NULL;
}

/* Gives the queue's tasks to the workers. */
void bsk_inline_hand_over(bsk_inline_queue *queue);

/* For a thread that goes on with other work: runs the tasks if it is sending one message at a
 * time, and otherwise hands them over, so that a burst is sent in batches. */
void bsk_inline_finish(bsk_inline_queue queue);

/* For a thread that waits for `lock` to change from `seen`, and does not hold it: runs the tasks,
 * and attends to descriptors if the lock asks for that. Returns once the lock has changed, or the
 * time has come, or the thread is of no more use and should park. Times are real. */
void bsk_inline_wait(bsk_cond_lock *lock, unsigned seen, bsk_inline_queue queue, int64_t began_ns,
                     int64_t deadline_ns);

#endif
