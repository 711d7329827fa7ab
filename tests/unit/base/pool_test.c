#include "base/pool.h"

#include "support/check.h"
#include "support/seed.h"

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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_are_aligned_and_never_overlap),
        cmocka_unit_test(blocks_that_only_flow_one_way_are_used_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
