/* An allocator that counts, and fails when told to. Any thread may use it. Start it zeroed. */
#ifndef SUPPORT_HEAP_H
#define SUPPORT_HEAP_H

#include <busker/host.h>
#include <stdatomic.h>

typedef struct {
    atomic_long calls; /* that asked for memory */
    atomic_long refused;
    atomic_long blocks; /* not yet freed */
    atomic_long bytes;  /* in those blocks */
    atomic_long first_refused_call;
    atomic_long last_refused_call;
} test_heap;

bsk_allocator heap_allocator(test_heap *heap);

/* Counting from the next call as 1, refuses the nth, or the nth and all after it. */
void heap_fail_nth(test_heap *heap, long nth);
void heap_fail_from(test_heap *heap, long nth);
void heap_heal(test_heap *heap);

#endif
