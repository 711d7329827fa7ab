/* Small blocks without a lock on the usual path. Each thread keeps free blocks on shelves of its
 * own, and trades them with a shared depot a chain at a time. */
#ifndef BSK_BASE_POOL_H
#define BSK_BASE_POOL_H

#include "base/memory.h"
#include "base/sync.h"

enum { BSK_CHAIN = 64, BSK_POOL_STEP = 16, BSK_POOL_CLASSES = 32 };

typedef struct bsk_block {
    struct bsk_block *next;
    struct bsk_block *next_chain; /* in the depot, on a chain's first block */
} bsk_block;

typedef struct {
    bsk_spin lock;
    bsk_block *chains;
} bsk_depot;

typedef struct {
    bsk_block *loaded; /* `count` blocks */
    bsk_block *spare;  /* a whole chain, or NULL */
    uint32_t count;
} bsk_shelf;

bool bsk_shelf_reload(bsk_shelf *shelf, bsk_depot *depot);
void bsk_shelf_unload(bsk_shelf *shelf, bsk_depot *depot);

/* NULL if the shelf and the depot are both empty. */
static inline void *bsk_shelf_take(bsk_shelf *shelf, bsk_depot *depot) {
    if (!shelf->loaded && !bsk_shelf_reload(shelf, depot)) return NULL;
    bsk_block *block = shelf->loaded;
    shelf->loaded = block->next;
    __builtin_prefetch(shelf->loaded, 1);
    shelf->count--;
    return block;
}

static inline void bsk_shelf_put(bsk_shelf *shelf, bsk_depot *depot, void *freed) {
    if (shelf->count == BSK_CHAIN) bsk_shelf_unload(shelf, depot);
    bsk_block *block = freed;
    block->next = shelf->loaded;
    shelf->loaded = block;
    shelf->count++;
}

typedef struct {
    bsk_shelf classes[BSK_POOL_CLASSES];
} bsk_shelves;

/* Zeroed, it is empty. It keeps its memory until bsk_pool_free. */
typedef struct {
    bsk_depot depots[BSK_POOL_CLASSES];
    bsk_spin lock; /* for the slabs */
    bsk_block *slabs;
    uint8_t *unused;
    size_t unused_size;
    size_t slab_size;
} bsk_pool;

/* A size's class, which is BSK_POOL_CLASSES or more if it is too large to pool. */
static inline size_t bsk_pool_class(size_t size) {
    return (size - 1) / BSK_POOL_STEP;
}

void *bsk_pool_carve(bsk_pool *pool, bsk_shelves *shelves, size_t size_class);

static inline void *bsk_pool_take(bsk_pool *pool, bsk_shelves *shelves, size_t size_class) {
    void *block = bsk_shelf_take(&shelves->classes[size_class], &pool->depots[size_class]);
    return block ? block : bsk_pool_carve(pool, shelves, size_class);
}

static inline void bsk_pool_put(bsk_pool *pool, bsk_shelves *shelves, size_t size_class,
                                void *block) {
    bsk_shelf_put(&shelves->classes[size_class], &pool->depots[size_class], block);
}

void bsk_pool_free(bsk_pool *pool);

/* Asks for huge pages under a large block that will be filled densely: it saves most page faults.
 */
void bsk_prefer_huge_pages(void *block, size_t size);

#endif
