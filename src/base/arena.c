#include "base/arena.h"

enum { BLOCK = 16 << 10 };

void bsk_arena_init(bsk_arena *arena, const bsk_allocator *mem) {
    arena->mem = mem;
    arena->blocks = NULL;
    arena->unused = arena->first;
    arena->unused_size = sizeof arena->first;
    arena->budget = SIZE_MAX / 2;
    arena->exhausted = false;
}

static uint8_t *add_block(bsk_arena *arena, size_t size) {
    void **block = bsk_alloc(arena->mem, bsk_align_up(sizeof *block) + size);
    arena->exhausted |= !block;
    if (!block) return NULL;
    *block = arena->blocks;
    arena->blocks = block;
    return (uint8_t *)block + bsk_align_up(sizeof *block);
}

void *bsk_arena_alloc(bsk_arena *arena, size_t size) {
    if (size > arena->budget) return NULL;
    arena->budget -= size;
    size = bsk_align_up(size);
    if (size > arena->unused_size) {
        if (size > BLOCK / 4) return add_block(arena, size);
        uint8_t *block = add_block(arena, BLOCK);
        if (!block) return NULL;
        arena->unused = block;
        arena->unused_size = BLOCK;
    }
    arena->unused += size;
    arena->unused_size -= size;
    return arena->unused - size;
}

char *bsk_arena_text(bsk_arena *arena, bsk_bytes bytes) {
    char *copy = bsk_arena_alloc(arena, bytes.size + 1);
    if (copy) *bsk_put(copy, bytes) = 0;
    return copy;
}

void bsk_arena_free(bsk_arena *arena) {
    while (arena->blocks) {
        void **block = arena->blocks;
        arena->blocks = *block;
        bsk_free(arena->mem, block);
    }
}
