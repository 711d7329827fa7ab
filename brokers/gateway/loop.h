/* The gateway's one thread: tasks that run when a descriptor changes, at a time, or when asked. */
#ifndef GATEWAY_LOOP_H
#define GATEWAY_LOOP_H

#include "base/list.h"

#include <busker/error.h>

/* Set `run` and `owner`, and zero the rest. `run` may cancel and free its task. */
typedef struct task {
    void (*run)(void *owner);
    void *owner;
    bool is_ready, is_timed;
    int64_t due_ms;
    bsk_item ready, timed;
} task;

bsk_err loop_open(void);

/* Waits until a task is ready, a signal comes or the time is reached, and runs the ready tasks. */
void loop_run_once(int64_t until_ms);

/* The time at which this iteration of the loop began. */
int64_t loop_now_ms(void);

/* `ms` after `start_ms`; it may be BSK_FOREVER or BSK_NONE. */
int64_t loop_later(int64_t start_ms, int64_t ms);

/* The task runs at each change, not for as long as the descriptor is ready: it must take all there
 * is, or ask to run again. Closing the descriptor ends the watch. */
bsk_err task_watch(task *self, int fd, bool writable_too);
void task_unwatch(int fd);

void task_wake(task *self);

/* Runs it at that time, unless it is due earlier already. */
void task_wake_by(task *self, int64_t due_ms);

/* Forgets its wake-ups, but not its descriptors. */
void task_cancel(task *self);

#endif
