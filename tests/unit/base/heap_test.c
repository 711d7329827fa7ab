#include "base/heap.h"

#include "support/check.h"
#include "support/seed.h"

enum { SLOTS = 200, STEPS = 20000 };

typedef struct {
    bsk_due due;
    bool queued;
    int64_t at;
    int added_in_step;
} slot;

static slot *earliest(slot *slots) {
    slot *best = NULL;
    for (slot *s = slots; s < slots + SLOTS; s++) {
        if (!s->queued) continue;
        if (!best || s->at < best->at ||
            (s->at == best->at && s->added_in_step < best->added_in_step))
            best = s;
    }
    return best;
}

static void it_agrees_with_a_linear_search(void **unused) {
    (void)unused;
    dice d = {test_seed()};
    slot slots[SLOTS] = {0};
    bsk_heap heap = {0};
    for (int step = 0; step < STEPS; step++) {
        slot *s = &slots[dice_roll(&d, SLOTS)];
        int64_t time = dice_roll(&d, 50); /* few values, so that many tie */
        uint32_t action = dice_roll(&d, 4);
        if (action == 0) {
            slot *first = earliest(slots);
            if (first && first->at > time) first = NULL;
            assert_ptr_equal(bsk_heap_pop(&heap, time), first ? &first->due : NULL);
            if (first) first->queued = false;
        } else if (action == 1 || s->queued) {
            bsk_heap_remove(&heap, &s->due);
            s->queued = false;
        } else {
            *s = (slot){.queued = true, .at = time, .added_in_step = step};
            bsk_heap_add(&heap, &s->due, time);
        }
        slot *first = earliest(slots);
        assert_int_equal(bsk_heap_next(&heap), first ? first->at : BSK_NEVER);
    }
}

static void a_long_run_of_entries_needs_no_deep_recursion(void **unused) {
    (void)unused;
    static bsk_due dues[300000];
    bsk_heap heap = {0};
    for (size_t i = 0; i < COUNT_OF(dues); i++) bsk_heap_add(&heap, &dues[i], 7);
    for (size_t i = 0; i < COUNT_OF(dues); i++) assert_ptr_equal(bsk_heap_pop(&heap, 7), &dues[i]);
    assert_null(bsk_heap_pop(&heap, BSK_NEVER));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_agrees_with_a_linear_search),
        cmocka_unit_test(a_long_run_of_entries_needs_no_deep_recursion),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
