#include "support/heap.h"

#include <limits.h>
#include <malloc.h>
#include <stdlib.h>

static bool refuses(test_heap *heap) {
    long call = ++heap->calls;
    if (call < heap->first_refused_call || call > heap->last_refused_call) return false;
    heap->refused++;
    return true;
}

static void *resize(void *user, void *block, size_t size) {
    test_heap *heap = user;
    long had = (long)malloc_usable_size(block);
    if (size == 0) {
        heap->blocks -= block != NULL;
        heap->bytes -= had;
        free(block);
        return NULL;
    }
    if (refuses(heap)) return NULL;
    bool fresh = !block;
    void *moved = realloc(block, size);
    if (!moved) return NULL;
    heap->blocks += fresh;
    heap->bytes += (long)malloc_usable_size(moved) - had;
    return moved;
}

bsk_allocator heap_allocator(test_heap *heap) {
    return (bsk_allocator){resize, heap};
}

void heap_fail_nth(test_heap *heap, long nth) {
    heap->first_refused_call = heap->calls + nth;
    heap->last_refused_call = heap->first_refused_call;
}

void heap_fail_from(test_heap *heap, long nth) {
    heap->first_refused_call = heap->calls + nth;
    heap->last_refused_call = LONG_MAX;
}

void heap_heal(test_heap *heap) {
    heap->last_refused_call = 0;
}
