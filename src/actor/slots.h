/* The memory of actors and their mail. */
#ifndef BSK_ACTOR_SLOTS_H
#define BSK_ACTOR_SLOTS_H

#include "actor/core.h"

/* Chunk k holds BSK_CHAIN << k slots. */
static inline unsigned bsk_chunk_of(uint32_t index) {
    return 31 - (unsigned)__builtin_clz(index / BSK_CHAIN + 1);
}

static inline bsk_actor *bsk_slot_at(const bsk_runtime *rt, uint32_t index) {
    unsigned chunk = bsk_chunk_of(index);
    return &rt->chunks[chunk][index - (((uint32_t)BSK_CHAIN << chunk) - BSK_CHAIN)];
}

/* Acquire: the slots below the count have been set up. */
static inline uint32_t bsk_slot_count(bsk_runtime *rt) {
    return atomic_load_explicit(&rt->slot_count, memory_order_acquire);
}

/* The actor with that id, as of a moment ago, or NULL. Acquire, against the spawn. */
static inline bsk_actor *bsk_find_actor(bsk_runtime *rt, uint64_t id) {
    if (id >> 32 >= bsk_slot_count(rt) || !(id & 1)) return NULL;
    bsk_actor *actor = bsk_slot_at(rt, (uint32_t)(id >> 32));
    return atomic_load_explicit(&actor->generation, memory_order_acquire) == (uint32_t)id ? actor
                                                                                          : NULL;
}

/* The same, locked, so that it stays that actor until the caller unlocks it. */
bsk_actor *bsk_lock_actor(bsk_runtime *rt, uint64_t id);

bsk_actor *bsk_slot_take(bsk_ctx *ctx);
void bsk_slot_put(bsk_ctx *ctx, bsk_actor *actor);
void bsk_slots_free(bsk_runtime *rt);

void *bsk_block_take_shared(bsk_runtime *rt, size_t size_class);
void bsk_block_put_shared(bsk_runtime *rt, size_t size_class, void *block);

/* A block for an envelope or a state. *size_class is what bsk_block_put needs. */
static inline void *bsk_block_take(bsk_ctx *ctx, size_t size, uint8_t *size_class) {
    size_t fitting = bsk_pool_class(size);
    if (fitting >= BSK_POOL_CLASSES || !ctx->rt->pooled) {
        *size_class = BSK_POOL_CLASSES;
        return bsk_alloc(&ctx->rt->mem, size);
    }
    *size_class = (uint8_t)fitting;
    if (!ctx->thread_state) return bsk_block_take_shared(ctx->rt, fitting);
    return bsk_pool_take(&ctx->rt->pool, &ctx->thread_state->cache.blocks, fitting);
}

static inline void bsk_block_put(bsk_ctx *ctx, void *block, uint8_t size_class) {
    if (size_class == BSK_POOL_CLASSES) bsk_free(&ctx->rt->mem, block);
    else if (!ctx->thread_state) bsk_block_put_shared(ctx->rt, size_class, block);
    else bsk_pool_put(&ctx->rt->pool, &ctx->thread_state->cache.blocks, size_class, block);
}

#endif
