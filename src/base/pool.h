/* Small blocks without a lock on the usual path. Each thread keeps a cache of free blocks for each
 * size, and exchanges chains of BSK_CHAIN blocks with a shared free list. Blocks are cut from
 * spans, each of which holds one size, and spans are cut from slabs. */
#ifndef BSK_BASE_POOL_H
#define BSK_BASE_POOL_H

#include "base/buffer.h"
#include "base/sync.h"

enum { BSK_CHAIN = 64, BSK_POOL_STEP = 16, BSK_POOL_CLASSES = 32 };

/* How much free memory a runtime has glibc keep at the end of each arena. */
enum { BSK_KEPT_BY_MALLOC = 64 << 20 };

typedef struct bsk_block {
    struct bsk_block *next;
    struct bsk_block *next_chain; /* in the free list, on a chain's first block */
} bsk_block;

typedef struct {
    bsk_spin lock;
    bsk_block *chains;
} bsk_free_list;

typedef struct {
    bsk_block *loaded; /* `count` blocks */
    bsk_block *spare;  /* a whole chain, or NULL */
    uint32_t count;
} bsk_thread_cache;

bool bsk_thread_cache_refill(bsk_thread_cache *cache, bsk_free_list *free_list);
void bsk_thread_cache_spill(bsk_thread_cache *cache, bsk_free_list *free_list);

/* NULL if the cache and the free list are both empty. */
static inline void *bsk_thread_cache_take(bsk_thread_cache *cache, bsk_free_list *free_list) {
    if (!cache->loaded && !bsk_thread_cache_refill(cache, free_list)) return NULL;
    bsk_block *block = cache->loaded;
    cache->loaded = block->next;
    __builtin_prefetch(cache->loaded, 1);
    cache->count--;
    return block;
}

static inline void bsk_thread_cache_put(bsk_thread_cache *cache, bsk_free_list *free_list,
                                        void *freed) {
    if (cache->count == BSK_CHAIN) bsk_thread_cache_spill(cache, free_list);
    bsk_block *block = freed;
    block->next = cache->loaded;
    cache->loaded = block;
    cache->count++;
}

typedef struct {
    bsk_thread_cache classes[BSK_POOL_CLASSES];
} bsk_thread_caches;

typedef struct bsk_slab {
    struct bsk_slab *next;
    size_t size;
} bsk_slab;

/* Zeroed, it is empty. */
typedef struct {
    bsk_free_list free_lists[BSK_POOL_CLASSES];
    bsk_spin lock;   /* for the next four */
    bsk_slab *slabs; /* newest first */
    uint8_t *unused;
    size_t unused_size;
    bsk_buffer empty_spans; /* their addresses; the system has their pages */

    bsk_spin trim_lock;
    bsk_thread_caches trim_caches; /* for the blocks that a trim has left short of a chain */
} bsk_pool;

/* A program's own allocator must see every block, and AddressSanitizer cannot see into a pool. */
static inline bool bsk_may_pool(const bsk_allocator *mem) {
#ifdef __SANITIZE_ADDRESS__
    return (void)mem, false;
#else
    return !mem->resize;
#endif
}

/* A size's class, which is BSK_POOL_CLASSES or more if it is too large to pool. */
static inline size_t bsk_pool_class(size_t size) {
    return (size - 1) / BSK_POOL_STEP;
}

void *bsk_pool_carve(bsk_pool *pool, bsk_thread_caches *caches, size_t size_class);

static inline void *bsk_pool_take(bsk_pool *pool, bsk_thread_caches *caches, size_t size_class) {
    void *block =
        bsk_thread_cache_take(&caches->classes[size_class], &pool->free_lists[size_class]);
    return block ? block : bsk_pool_carve(pool, caches, size_class);
}

static inline void bsk_pool_put(bsk_pool *pool, bsk_thread_caches *caches, size_t size_class,
                                void *block) {
    bsk_thread_cache_put(&caches->classes[size_class], &pool->free_lists[size_class], block);
}

/* Gives the system the pages of each span whose blocks are all in the free lists. Other threads may
 * use the pool meanwhile. It takes time in proportion to the free blocks. */
void bsk_pool_trim(bsk_pool *pool);

void bsk_pool_free(bsk_pool *pool);

/* Asks for huge pages under a large block that will be filled densely: it saves most page faults.
 */
void bsk_prefer_huge_pages(void *block, size_t size);

#endif
