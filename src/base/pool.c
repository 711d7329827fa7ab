#include "base/pool.h"

#include "base/options.h"
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FIRST_SLAB = 256 << 10, LARGEST_SLAB = 32 << 20, HUGE_PAGE = 2 << 20 };
enum { SPAN = 16 << 10, SPAN_HEADER = 64 }; /* a span's address is a multiple of its size */

typedef struct {
    uint32_t free_blocks; /* 0, except while a trim counts them */
    bool is_empty;        /* that trim has listed the span */
} span_header;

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

/* Applies the advice to the whole pages of that size within the block. */
static void advise(void *block, size_t size, size_t page, int advice) {
    size_t skipped = -(uintptr_t)block % page;
    if (size >= skipped + page)
        madvise((uint8_t *)block + skipped, (size - skipped) / page * page, advice);
}

void bsk_prefer_huge_pages(void *block, size_t size) {
    advise(block, size, HUGE_PAGE, MADV_HUGEPAGE);
}

static bool add_slab(bsk_pool *pool) {
    size_t size = pool->slabs ? BSK_MIN(pool->slabs->size * 2, LARGEST_SLAB) : FIRST_SLAB;
    bsk_slab *slab = bsk_alloc(NULL, size);
    if (!slab) return false;
    /* A small pool would grow by a whole huge page for one more span. */
    if (size >= (size_t)4 * HUGE_PAGE) bsk_prefer_huge_pages(slab, size);
    *slab = (bsk_slab){pool->slabs, size};
    pool->slabs = slab;
    size_t header = sizeof *slab + -(uintptr_t)(slab + 1) % SPAN;
    pool->unused = (uint8_t *)slab + header;
    pool->unused_size = size - header;
    return true;
}

static uint8_t *take_span(bsk_pool *pool) {
    uint8_t *span = NULL;
    bsk_spin_lock(&pool->lock);
    if (pool->empty_spans.size) {
        pool->empty_spans.size -= sizeof span;
        memcpy((void *)&span, pool->empty_spans.data + pool->empty_spans.size, sizeof span);
    } else if (pool->unused_size >= SPAN || add_slab(pool)) {
        span = pool->unused;
        pool->unused += SPAN;
        pool->unused_size -= SPAN;
    }
    bsk_spin_unlock(&pool->lock);
    return span;
}

static size_t block_size(size_t size_class) {
    return (size_class + 1) * BSK_POOL_STEP;
}

static size_t blocks_in_span(size_t size_class) {
    return (SPAN - SPAN_HEADER) / block_size(size_class);
}

static span_header *span_of(void *block) {
    return (void *)((uint8_t *)block - (uintptr_t)block % SPAN);
}

void *bsk_pool_carve(bsk_pool *pool, bsk_thread_caches *caches, size_t size_class) {
    uint8_t *span = take_span(pool);
    if (!span) return NULL;
    *span_of(span) = (span_header){0};
    uint8_t *first = span + SPAN_HEADER;
    /* Backwards, so that the blocks come off the thread cache in the order of memory. */
    for (size_t i = blocks_in_span(size_class) - 1; i > 0; i--)
        bsk_pool_put(pool, caches, size_class, first + i * block_size(size_class));
    return first;
}

/* Takes all of a size's free blocks as one list, and counts them in their spans. */
static bsk_block *take_free_blocks(bsk_pool *pool, size_t size_class) {
    bsk_free_list *shared = &pool->free_lists[size_class];
    bsk_spin_lock(&shared->lock);
    bsk_free_list own = {.chains = shared->chains};
    shared->chains = NULL;
    bsk_spin_unlock(&shared->lock);
    bsk_thread_cache *cache = &pool->trim_caches.classes[size_class];
    bsk_block *all = NULL;
    for (bsk_block *block; (block = bsk_thread_cache_take(cache, &own)); all = block) {
        span_of(block)->free_blocks++;
        block->next = all;
    }
    return all;
}

/* Adds the spans that are wholly free to `empty`, and returns the other blocks to the pool. */
static void find_empty_spans(bsk_pool *pool, size_t size_class, bsk_buffer *empty) {
    size_t whole = blocks_in_span(size_class);
    for (bsk_block *block = take_free_blocks(pool, size_class), *next; block; block = next) {
        next = block->next;
        span_header *span = span_of(block);
        if (span->free_blocks == whole)
            span->is_empty =
                !bsk_buffer_append(empty, NULL, (bsk_bytes){(void *)&span, sizeof(void *)});
        span->free_blocks = 0;
        if (!span->is_empty) bsk_pool_put(pool, &pool->trim_caches, size_class, block);
    }
}

static int by_address(const void *a, const void *b) {
    uintptr_t first = (uintptr_t) * (uint8_t *const *)a, second = (uintptr_t) * (uint8_t *const *)b;
    return (first > second) - (first < second);
}

/* Neighbours go together, which saves calls, and is needed where a page is larger than a span. */
static void release_pages(uint8_t **spans, size_t count) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    qsort((void *)spans, count, sizeof *spans, by_address);
    for (size_t first = 0, end = 1; first < count; first = end++) {
        while (end < count && spans[end] == spans[end - 1] + SPAN) end++;
        advise(spans[first], (end - first) * SPAN, page, MADV_DONTNEED);
    }
}

/* Or the kernel would fill the holes again, to make huge pages of what is left. */
static void stop_huge_pages(bsk_pool *pool) {
    bsk_spin_lock(&pool->lock);
    bsk_slab *newest = pool->slabs;
    bsk_spin_unlock(&pool->lock);
    for (bsk_slab *slab = newest; slab; slab = slab->next)
        advise(slab, slab->size, HUGE_PAGE, MADV_NOHUGEPAGE);
}

void bsk_pool_trim(bsk_pool *pool) {
    bsk_buffer empty = {0};
    bsk_spin_lock(&pool->trim_lock);
    for (size_t i = 0; i < BSK_POOL_CLASSES; i++) find_empty_spans(pool, i, &empty);
    bsk_spin_unlock(&pool->trim_lock);
    if (!empty.size) return;
    stop_huge_pages(pool);
    release_pages((uint8_t **)(void *)empty.data, empty.size / sizeof(uint8_t *));
    bsk_spin_lock(&pool->lock);
    /* If this fails the spans are never used again, which costs only their addresses. */
    bsk_buffer_append(&pool->empty_spans, NULL, bsk_buffer_bytes(&empty));
    bsk_spin_unlock(&pool->lock);
    bsk_buffer_free(&empty, NULL);
}

void bsk_pool_free(bsk_pool *pool) {
    bsk_buffer_free(&pool->empty_spans, NULL);
    while (pool->slabs) {
        bsk_slab *slab = pool->slabs;
        pool->slabs = slab->next;
        bsk_free(NULL, slab);
    }
}
