#include "base/pool.h"

#include "support/check.h"
#include "support/seed.h"
#include <sys/mman.h>
#include <unistd.h>

enum { HELD = 4000, LARGEST = BSK_POOL_STEP * BSK_POOL_CLASSES };

static void blocks_are_aligned_and_never_overlap(void **unused) {
    (void)unused;
    static struct {
        uint8_t *block;
        size_t size;
    } held[HELD];
    dice d = {test_seed()};
    bsk_pool pool = {0};
    bsk_thread_caches thread_caches[2] = {0};
    uint8_t pattern[LARGEST];
    for (int step = 0; step < 100000; step++) {
        uint32_t i = dice_roll(&d, HELD);
        if (step % 1000 == 0) bsk_pool_trim(&pool);
        memset(pattern, (int)i, sizeof pattern);
        if (held[i].block) {
            assert_true(memcmp(held[i].block, pattern, held[i].size) == 0);
            bsk_pool_put(&pool, &thread_caches[i % 3 == 0], bsk_pool_class(held[i].size),
                         held[i].block);
        }
        held[i].size = 1 + dice_roll(&d, LARGEST);
        held[i].block = bsk_pool_take(&pool, &thread_caches[i % 2], bsk_pool_class(held[i].size));
        assert_int_equal((uintptr_t)held[i].block % 16, 0);
        memcpy(held[i].block, pattern, held[i].size);
    }
    assert_true(bsk_pool_class(LARGEST + 1) >= BSK_POOL_CLASSES);
    bsk_pool_free(&pool);
}

static void blocks_that_only_flow_one_way_are_used_again(void **unused) {
    (void)unused;
    bsk_pool pool = {0};
    bsk_thread_caches producer = {0};
    bsk_thread_caches consumer = {0};
    for (int i = 0; i < 100000; i++)
        bsk_pool_put(&pool, &consumer, 1, bsk_pool_take(&pool, &producer, 1));
    assert_null(pool.slabs->next);
    bsk_pool_free(&pool);
}

enum { BURST = 100000, SIZE = 208 };

static bool is_resident(const uint8_t *block) {
    unsigned char flags;
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    assert_int_equal(mincore((void *)(block - (uintptr_t)block % page), 1, &flags), 0);
    return flags & 1;
}

static void a_trim_returns_free_pages_and_spares_held_blocks(void **unused) {
    (void)unused;
    enum { KEEP_EVERY = 10000 };
    static uint8_t *blocks[BURST];
    uint8_t pattern[SIZE];
    memset(pattern, 7, SIZE);
    bsk_pool pool = {0};
    bsk_thread_caches caches = {0};
    for (size_t i = 0; i < BURST; i++)
        blocks[i] = memcpy(bsk_pool_take(&pool, &caches, bsk_pool_class(SIZE)), pattern, SIZE);
    for (size_t i = 0; i < BURST; i++)
        if (i % KEEP_EVERY) bsk_pool_put(&pool, &caches, bsk_pool_class(SIZE), blocks[i]);
    bsk_pool_trim(&pool);
    size_t resident = 0;
    for (size_t i = 0; i < BURST; i++) resident += is_resident(blocks[i]);
    assert_in_range(resident, BURST / KEEP_EVERY, BURST / 10);

    const bsk_slab *newest = pool.slabs;
    const uint8_t *unused_before = pool.unused;
    for (size_t i = 0; i < BURST; i++) memset(bsk_pool_take(&pool, &caches, 0), 0, BSK_POOL_STEP);
    assert_true(pool.slabs == newest && pool.unused == unused_before); /* in the empty spans */
    for (size_t i = 0; i < BURST; i += KEEP_EVERY) assert_memory_equal(blocks[i], pattern, SIZE);
    bsk_pool_free(&pool);
}

typedef struct {
    bsk_pool pool;
    atomic_bool done, spoilt;
} shared_pool;

static void *use_in_bursts(void *argument) {
    shared_pool *shared = argument;
    bsk_thread_caches caches = {0};
    size_t *held[HELD];
    for (size_t round = 1; round < 100; round++) {
        for (size_t i = 0; i < HELD; i++) {
            held[i] = bsk_pool_take(&shared->pool, &caches, round % 3);
            *held[i] = round + i;
        }
        for (size_t i = 0; i < HELD; i++) {
            if (*held[i] != round + i) shared->spoilt = true;
            bsk_pool_put(&shared->pool, &caches, round % 3, held[i]);
        }
    }
    shared->done = true;
    return NULL;
}

static void another_thread_may_use_the_pool_during_a_trim(void **unused) {
    (void)unused;
    shared_pool shared = {0};
    pthread_t user;
    assert_ok(bsk_thread_start(&user, "user", use_in_bursts, &shared));
    while (!shared.done) bsk_pool_trim(&shared.pool);
    pthread_join(user, NULL);
    assert_false(shared.spoilt);
    bsk_pool_free(&shared.pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_are_aligned_and_never_overlap),
        cmocka_unit_test(blocks_that_only_flow_one_way_are_used_again),
        cmocka_unit_test(a_trim_returns_free_pages_and_spares_held_blocks),
        cmocka_unit_test(another_thread_may_use_the_pool_during_a_trim),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
