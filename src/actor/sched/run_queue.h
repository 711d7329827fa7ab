/* A worker's ring of ready tasks. Only the worker adds; it and thieves take from the other end. */
#ifndef BSK_ACTOR_SCHED_RUN_QUEUE_H
#define BSK_ACTOR_SCHED_RUN_QUEUE_H

#include "base/sync.h"
#include <busker/scheduler.h>

enum { BSK_RING = 256 };

typedef struct {
    _Atomic uint32_t head, tail;
    _Atomic(bsk_task *) slots[BSK_RING];
} bsk_run_queue;

static inline bool bsk_run_queue_empty(bsk_run_queue *ring) {
    return BSK_PEEK(&ring->head) == BSK_PEEK(&ring->tail);
}

/* False if it is full. Acquire on the head: a taker has read the slot that we reuse. Release on
 * the tail: a taker sees the slot, and the task behind it. */
static inline bool bsk_run_queue_add(bsk_run_queue *ring, bsk_task *task) {
    uint32_t tail = BSK_PEEK(&ring->tail);
    if (tail - atomic_load_explicit(&ring->head, memory_order_acquire) == BSK_RING) return false;
    BSK_POKE(&ring->slots[tail % BSK_RING], task);
    atomic_store_explicit(&ring->tail, tail + 1, memory_order_release);
    return true;
}

/* Takes the older half, rounded up, but no more than `most`. Returns how many. */
static inline uint32_t bsk_run_queue_take(bsk_run_queue *ring, bsk_task **out, uint32_t most) {
    for (;;) {
        uint32_t head = atomic_load_explicit(&ring->head, memory_order_acquire);
        uint32_t waiting = atomic_load_explicit(&ring->tail, memory_order_acquire) - head;
        uint32_t count = waiting - waiting / 2 < most ? waiting - waiting / 2 : most;
        if (count == 0) return 0;
        for (uint32_t i = 0; i < count; i++) out[i] = BSK_PEEK(&ring->slots[(head + i) % BSK_RING]);
        if (atomic_compare_exchange_weak_explicit(&ring->head, &head, head + count,
                                                  memory_order_release, memory_order_relaxed))
            return count;
    }
}

#endif
