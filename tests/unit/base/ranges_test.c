#include "base/ranges.h"

#include "support/check.h"
#include "support/heap.h"
#include "support/seed.h"

enum { NUMBERS = 300 };

static bsk_range any_range(dice *d, uint32_t longest) {
    uint64_t first = dice_roll(d, NUMBERS - longest);
    return (bsk_range){first, first + dice_roll(d, longest + 1)};
}

static void mark(bool *model, bsk_range range, bool present) {
    for (uint64_t n = range.first; n < range.end; n++) model[n] = present;
}

/* The first run within the range whose numbers are all present, or all absent. */
static bsk_range first_run(const bool *model, bsk_range within, bool present) {
    while (within.first < within.end && model[within.first] != present) within.first++;
    uint64_t end = within.first;
    while (end < within.end && model[end] == present) end++;
    return (bsk_range){within.first, end};
}

static void check_same(bsk_range got, bsk_range wanted) {
    assert_int_equal(got.end - got.first, wanted.end - wanted.first);
    if (wanted.first < wanted.end) assert_int_equal(got.first, wanted.first);
}

static void check_runs(const bsk_ranges *set, const bool *model) {
    bsk_range rest = {0, NUMBERS};
    for (size_t i = 0; i < bsk_ranges_count(set); i++) {
        bsk_range run = first_run(model, rest, true);
        assert_true(run.first < run.end);
        check_same(*bsk_ranges_at(set, i), run);
        rest.first = run.end;
    }
    assert_int_equal(first_run(model, rest, true).first, NUMBERS);
}

static void it_agrees_with_a_bitmap(void **unused) {
    (void)unused;
    dice d = {test_seed()};
    for (int round = 0; round < 100; round++) {
        bool model[NUMBERS] = {0};
        bsk_ranges set = {0};
        for (int step = 0; step < 150; step++) {
            if (dice_roll(&d, 10) == 0 && bsk_ranges_count(&set)) {
                bsk_range lowest = first_run(model, (bsk_range){0, NUMBERS}, true);
                check_same(bsk_ranges_pop(&set), lowest);
                mark(model, lowest, false);
            }
            bsk_range range = any_range(&d, step % 20 ? 4 : 40);
            assert_ok(bsk_ranges_add(&set, NULL, range));
            mark(model, range, true);
            check_runs(&set, model);
            range = any_range(&d, 30);
            check_same(bsk_ranges_first_gap(&set, range), first_run(model, range, false));
        }
        bsk_ranges_free(&set, NULL);
    }
}

static void without_memory_it_stays_whole_and_can_still_merge(void **unused) {
    (void)unused;
    test_heap heap = {0};
    bsk_allocator mem = heap_allocator(&heap);
    bsk_ranges set = {0};
    heap_fail_from(&heap, 2);
    uint64_t added = 0;
    while (bsk_ranges_add(&set, &mem, (bsk_range){added * 2, added * 2 + 1}) == BSK_OK) added++;
    assert_int_equal(bsk_ranges_count(&set), added);
    assert_ok(bsk_ranges_add(&set, &mem, (bsk_range){0, UINT64_MAX}));
    assert_int_equal(bsk_ranges_count(&set), 1);
    bsk_ranges_free(&set, &mem);
    assert_int_equal(heap.blocks, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_agrees_with_a_bitmap),
        cmocka_unit_test(without_memory_it_stays_whole_and_can_still_merge),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
