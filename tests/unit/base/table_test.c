#include "base/table.h"

#include "support/check.h"
#include "support/heap.h"
#include "support/seed.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { KEYS = 500, STEPS = 20000 };

typedef struct {
    uint64_t key;
    int added_in_step; /* 0 while it is out of the table */
    bsk_entry entry;
} row;

static void toggle_at_random(test_heap *heap) {
    bsk_allocator mem = heap_allocator(heap);
    dice d = {test_seed()};
    row rows[KEYS] = {0};
    for (size_t i = 0; i < KEYS; i++) rows[i].key = (uint64_t)i << 32;
    bsk_table table = {0};
    size_t count = 0;
    for (int step = 1; step <= STEPS; step++) {
        /* It begins with a few keys, so that the table often empties and starts anew. */
        row *r = &rows[dice_roll(&d, step < STEPS / 4 ? 7 : KEYS)];
        uint64_t key = r->key;
        assert_ptr_equal(BSK_TABLE_FIND(&table, BSK_KEY(key), row), r->added_in_step ? r : NULL);
        if (r->added_in_step) bsk_table_remove(&table, &mem, &r->entry);
        else bsk_table_add(&table, &mem, &r->entry, BSK_KEY(r->key));
        count = r->added_in_step ? count - 1 : count + 1;
        r->added_in_step = r->added_in_step ? 0 : step;
        assert_int_equal(table.count, count);
    }
    int previous = 0;
    BSK_FOR_EACH (row, each, &table.entries, entry.order) {
        assert_true(each->added_in_step > previous);
        previous = each->added_in_step;
        bsk_table_remove(&table, &mem, &each->entry);
    }
    assert_int_equal(table.count, 0);
    assert_int_equal(heap->blocks, 0);
}

static void it_agrees_with_an_array_and_keeps_the_order_of_adding(void **unused) {
    (void)unused;
    toggle_at_random(&(test_heap){0});
}

static void it_works_whenever_memory_runs_out(void **unused) {
    (void)unused;
    for (long nth = 1; nth < 200; nth *= 4) {
        test_heap heap = {0};
        heap_fail_from(&heap, nth);
        toggle_at_random(&heap);
    }
}

static void keys_differ_by_length_and_may_be_empty(void **unused) {
    (void)unused;
    static const char zeros[20];
    bsk_entry entries[sizeof zeros];
    bsk_table table = {0};
    for (size_t i = 0; i < sizeof zeros; i++) {
        assert_null(bsk_table_find(&table, (bsk_bytes){zeros, i}));
        bsk_table_add(&table, NULL, &entries[i], (bsk_bytes){zeros, i});
        assert_ptr_equal(bsk_table_find(&table, (bsk_bytes){NULL, 0}), &entries[0]);
    }
    for (size_t i = 0; i < sizeof zeros; i++) {
        assert_ptr_equal(bsk_table_find(&table, (bsk_bytes){zeros, i}), &entries[i]);
        bsk_table_remove(&table, NULL, &entries[i]);
    }
}

static void keys_chosen_to_collide_under_the_plain_hash_are_spread(void **unused) {
    (void)unused;
    enum { CHOSEN = 128 };
    row rows[CHOSEN];
    bsk_table table = {0};
    for (uint64_t key = 0; table.count < CHOSEN; key++) {
        if (XXH3_64bits(&key, sizeof key) % CHOSEN) continue;
        row *r = &rows[table.count];
        r->key = key;
        bsk_table_add(&table, NULL, &r->entry, BSK_KEY(r->key));
    }
    size_t used = 0;
    for (size_t i = 0; i < table.bucket_count; i++) used += table.buckets[i] != NULL;
    for (size_t i = 0; i < CHOSEN; i++) bsk_table_remove(&table, NULL, &rows[i].entry);
    assert_in_range(used, CHOSEN / 8, CHOSEN);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_agrees_with_an_array_and_keeps_the_order_of_adding),
        cmocka_unit_test(it_works_whenever_memory_runs_out),
        cmocka_unit_test(keys_differ_by_length_and_may_be_empty),
        cmocka_unit_test(keys_chosen_to_collide_under_the_plain_hash_are_spread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
