/* Tasks in order, linked through themselves. Zeroed, it is empty. Its user locks it. */
#ifndef BSK_ACTOR_SCHED_TASK_QUEUE_H
#define BSK_ACTOR_SCHED_TASK_QUEUE_H

#include <busker/scheduler.h>

typedef struct {
    bsk_task *first, *last;
    size_t count;
} bsk_task_queue;

static inline void bsk_task_queue_join(bsk_task_queue *queue, bsk_task_queue more) {
    *(queue->first ? &queue->last->next : &queue->first) = more.first;
    queue->last = more.last;
    queue->count += more.count;
}

static inline void bsk_task_queue_add(bsk_task_queue *queue, bsk_task *task) {
    task->next = NULL;
    bsk_task_queue_join(queue, (bsk_task_queue){task, task, 1});
}

static inline bsk_task *bsk_task_queue_take(bsk_task_queue *queue) {
    bsk_task *task = queue->first;
    if (!task) return NULL;
    queue->first = task->next;
    queue->count--;
    return task;
}

#endif
