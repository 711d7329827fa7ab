/* Memory that is taken piece by piece, and freed all at once. */
#ifndef BSK_BASE_ARENA_H
#define BSK_BASE_ARENA_H

#include "base/memory.h"

/* It need not be zeroed before bsk_arena_init. */
typedef struct {
    const bsk_allocator *mem;
    void *blocks;
    uint8_t *unused;
    size_t unused_size;
    size_t budget;
    bool exhausted; /* an allocation failed for lack of memory, not of budget */
    _Alignas(16) uint8_t first[1024];
} bsk_arena;

void bsk_arena_init(bsk_arena *arena, const bsk_allocator *mem);
void *bsk_arena_alloc(bsk_arena *arena, size_t size);
/* A copy that ends in a NUL, or NULL. */
char *bsk_arena_text(bsk_arena *arena, bsk_bytes bytes);
void bsk_arena_free(bsk_arena *arena);

#endif
