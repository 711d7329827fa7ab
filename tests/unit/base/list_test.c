#include "base/list.h"

#include "support/check.h"
#include "support/seed.h"

enum { BEADS = 16, STEPS = 5000 };

typedef struct {
    int number;
    bsk_item item;
} bead;

typedef struct {
    bead *order[BEADS];
    size_t count;
} model;

static size_t place_of(const model *m, const bead *b) {
    size_t at = 0;
    while (at < m->count && m->order[at] != b) at++;
    return at;
}

static void check_both_ways(const bsk_list *list, const model *m) {
    size_t at = 0;
    BSK_FOR_EACH (bead, each, list, item) assert_int_equal(place_of(m, each), at++);
    assert_int_equal(at, m->count);
    for (bsk_item *item = list->last; item; item = item->prev)
        assert_int_equal(place_of(m, BSK_OWNER(item, bead, item)), --at);
    assert_int_equal(at, 0);
}

static void it_agrees_with_an_array(void **unused) {
    (void)unused;
    dice d = {test_seed()};
    bead beads[BEADS] = {0};
    bsk_list list = {0};
    model m = {0};
    for (int step = 0; step < STEPS; step++) {
        bead *b = &beads[dice_roll(&d, BEADS)];
        size_t at = place_of(&m, b);
        assert_int_equal(bsk_list_has(&list, &b->item), at < m.count);
        if (at < m.count) {
            bsk_list_remove(&list, &b->item);
            memmove(&m.order[at], &m.order[at + 1], (--m.count - at) * sizeof *m.order);
        } else {
            at = dice_roll(&d, (uint32_t)m.count + 1);
            bsk_list_insert(&list, at ? &m.order[at - 1]->item : NULL, &b->item);
            memmove(&m.order[at + 1], &m.order[at], (m.count++ - at) * sizeof *m.order);
            m.order[at] = b;
        }
        check_both_ways(&list, &m);
    }
}

static void a_walk_may_remove_the_item_it_is_on(void **unused) {
    (void)unused;
    bead beads[BEADS];
    bsk_list list = {0};
    for (int i = 0; i < BEADS; i++) {
        beads[i].number = i;
        bsk_list_append(&list, &beads[i].item);
    }
    int seen = 0;
    BSK_FOR_EACH (bead, each, &list, item) {
        assert_int_equal(each->number, seen++);
        bsk_list_remove(&list, &each->item);
    }
    assert_int_equal(seen, BEADS);
    assert_null(list.first);
    assert_null(list.last);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_agrees_with_an_array),
        cmocka_unit_test(a_walk_may_remove_the_item_it_is_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
