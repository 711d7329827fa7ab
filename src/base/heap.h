/* Times in order of urgency, living inside their owners. Zeroed, it is empty. It is a pairing heap,
 * so adding cannot fail. */
#ifndef BSK_BASE_HEAP_H
#define BSK_BASE_HEAP_H

#include "base/clock.h"

typedef struct bsk_due {
    int64_t at;
    uint64_t serial; /* equal times come out in the order they went in */
    struct bsk_due *child, *next;
    struct bsk_due *before; /* the previous sibling, or else the parent */
} bsk_due;

typedef struct {
    bsk_due *top;
    uint64_t added;
} bsk_heap;

void bsk_heap_add(bsk_heap *heap, bsk_due *due, int64_t at);

/* Does nothing for a zeroed or removed `due`. */
void bsk_heap_remove(bsk_heap *heap, bsk_due *due);

static inline int64_t bsk_heap_next(const bsk_heap *heap) {
    return heap->top ? heap->top->at : BSK_NEVER;
}

/* Removes and returns the earliest, if its time has come. */
bsk_due *bsk_heap_pop(bsk_heap *heap, int64_t now);

#endif
