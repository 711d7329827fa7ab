#include "base/pool.h"

#include "base/options.h"
#include <sys/mman.h>

enum { FIRST_SLAB = 64 << 10, LARGEST_SLAB = 32 << 20, HUGE_PAGE = 2 << 20, CACHE_LINE = 64 };

bool bsk_thread_cache_refill(bsk_thread_cache *cache, bsk_free_list *free_list) {
    bsk_block *chain = cache->spare;
    cache->spare = NULL;
    if (!chain) {
        bsk_spin_lock(&free_list->lock);
        chain = free_list->chains;
        if (chain) free_list->chains = chain->next_chain;
        bsk_spin_unlock(&free_list->lock);
    }
    cache->loaded = chain;
    cache->count = chain ? BSK_CHAIN : 0;
    return chain;
}

void bsk_thread_cache_spill(bsk_thread_cache *cache, bsk_free_list *free_list) {
    if (cache->spare) {
        bsk_spin_lock(&free_list->lock);
        cache->spare->next_chain = free_list->chains;
        free_list->chains = cache->spare;
        bsk_spin_unlock(&free_list->lock);
    }
    *cache = (bsk_thread_cache){.spare = cache->loaded};
}

void bsk_prefer_huge_pages(void *block, size_t size) {
    size_t skipped = -(uintptr_t)block % HUGE_PAGE;
    if (size < skipped + HUGE_PAGE) return;
    madvise((uint8_t *)block + skipped, (size - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

static bool add_slab(bsk_pool *pool) {
    size_t size = pool->slab_size ? BSK_MIN(pool->slab_size * 2, LARGEST_SLAB) : FIRST_SLAB;
    bsk_block *slab = bsk_alloc(NULL, size);
    if (!slab) return false;
    bsk_prefer_huge_pages(slab, size);
    slab->next = pool->slabs;
    pool->slabs = slab;
    pool->slab_size = size;
    size_t header = CACHE_LINE + -(uintptr_t)slab % CACHE_LINE;
    pool->unused = (uint8_t *)slab + header;
    pool->unused_size = size - header;
    return true;
}

void *bsk_pool_carve(bsk_pool *pool, bsk_thread_caches *caches, size_t size_class) {
    size_t size = (size_class + 1) * BSK_POOL_STEP, chain_size = size * BSK_CHAIN;
    uint8_t *chain = NULL;
    bsk_spin_lock(&pool->lock);
    if (pool->unused_size >= chain_size || add_slab(pool)) {
        chain = pool->unused;
        pool->unused += chain_size;
        pool->unused_size -= chain_size;
    }
    bsk_spin_unlock(&pool->lock);
    /* Backwards, so that the blocks come off the thread cache in the order of memory. */
    for (size_t i = BSK_CHAIN - 1; chain && i > 0; i--)
        bsk_pool_put(pool, caches, size_class, chain + i * size);
    return chain;
}

void bsk_pool_free(bsk_pool *pool) {
    while (pool->slabs) {
        bsk_block *slab = pool->slabs;
        pool->slabs = slab->next;
        bsk_free(NULL, slab);
    }
}
