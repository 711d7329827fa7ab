#include "actor/slots.h"

enum { CACHE_LINE = 64 };

static bsk_cache *open_cache(bsk_ctx *ctx) {
    if (ctx->thread_state) return &ctx->thread_state->cache;
    bsk_spin_lock(&ctx->rt->shared_lock);
    return &ctx->rt->shared_cache;
}

static void close_cache(bsk_ctx *ctx) {
    if (!ctx->thread_state) bsk_spin_unlock(&ctx->rt->shared_lock);
}

void *bsk_block_take_shared(bsk_runtime *rt, size_t size_class) {
    void *block = bsk_pool_take(&rt->pool, &open_cache(&rt->outside)->blocks, size_class);
    close_cache(&rt->outside);
    return block;
}

void bsk_block_put_shared(bsk_runtime *rt, size_t size_class, void *block) {
    bsk_pool_put(&rt->pool, &open_cache(&rt->outside)->blocks, size_class, block);
    close_cache(&rt->outside);
}

static bool add_chunk(bsk_runtime *rt, unsigned chunk) {
    if (chunk >= BSK_SLOT_CHUNKS || (SIZE_MAX / 2 / sizeof(bsk_actor) >> chunk) < BSK_CHAIN)
        return false;
    size_t size = sizeof(bsk_actor) * BSK_CHAIN << chunk;
    uint8_t *block = bsk_alloc(&rt->mem, size + CACHE_LINE);
    if (!block) return false;
    if (rt->pooled) bsk_prefer_huge_pages(block, size);
    rt->chunk_blocks[chunk] = block;
    rt->chunks[chunk] = (void *)(block + -(uintptr_t)block % CACHE_LINE);
    return true;
}

/* Sets up the next chain of slots. A chunk's pages are touched only as its slots are needed. */
static bsk_actor *add_slots(bsk_runtime *rt) {
    bsk_actor *slots = NULL;
    bsk_spin_lock(&rt->slots_lock);
    uint32_t first = BSK_PEEK(&rt->slot_count);
    unsigned chunk = bsk_chunk_of(first);
    if ((chunk < BSK_SLOT_CHUNKS && rt->chunks[chunk]) || add_chunk(rt, chunk)) {
        slots = bsk_slot_at(rt, first);
        for (uint32_t i = 0; i < BSK_CHAIN; i++)
            slots[i] =
                (bsk_actor){.mailbox.top = BSK_BUSY | BSK_CLOSED, .rt = rt, .index = first + i};
        atomic_store_explicit(&rt->slot_count, first + BSK_CHAIN, memory_order_release);
    }
    bsk_spin_unlock(&rt->slots_lock);
    return slots;
}

bsk_actor *bsk_slot_take(bsk_ctx *ctx) {
    bsk_runtime *rt = ctx->rt;
    bsk_thread_cache *thread_cache = &open_cache(ctx)->slots;
    bsk_actor *actor = bsk_thread_cache_take(thread_cache, &rt->free_slots);
    if (!actor) {
        actor = add_slots(rt);
        for (size_t i = BSK_CHAIN - 1; actor && i > 0; i--)
            bsk_thread_cache_put(thread_cache, &rt->free_slots, &actor[i]);
    }
    close_cache(ctx);
    return actor;
}

void bsk_slot_put(bsk_ctx *ctx, bsk_actor *actor) {
    /* A slot that has used all its generations retires, so that no id comes twice. */
    if (BSK_PEEK(&actor->generation) == UINT32_MAX - 1) return;
    bsk_thread_cache_put(&open_cache(ctx)->slots, &ctx->rt->free_slots, actor);
    close_cache(ctx);
}

bsk_actor *bsk_lock_actor(bsk_runtime *rt, uint64_t id) {
    bsk_actor *actor = bsk_find_actor(rt, id);
    if (!actor) return NULL;
    bsk_spin_lock(&actor->lock);
    if (BSK_PEEK(&actor->generation) == (uint32_t)id) return actor;
    bsk_spin_unlock(&actor->lock);
    return NULL;
}

void bsk_slots_free(bsk_runtime *rt) {
    for (size_t i = 0; i < BSK_SLOT_CHUNKS; i++) bsk_free(&rt->mem, rt->chunk_blocks[i]);
    bsk_pool_free(&rt->pool);
}
