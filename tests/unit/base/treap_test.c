/* The treap, against an array of flags. */
#include "base/treap.h"
#include "support/check.h"
#include "support/seed.h"

enum { KEYS = 256 };

static void it_finds_each_key_and_the_next_through_any_changes(void **unused) {
    (void)unused;
    dice d = {test_seed()};
    bsk_treap tree = {0};
    bsk_treap_node nodes[KEYS];
    uint8_t keys[KEYS];
    bool present[KEYS] = {0};
    for (int i = 0; i < KEYS; i++) keys[i] = (uint8_t)i;
    for (int step = 0; step < 20000; step++) {
        size_t changed = dice_roll(&d, KEYS), asked = dice_roll(&d, KEYS);
        if (present[changed]) bsk_treap_remove(&tree, &nodes[changed]);
        else bsk_treap_add(&tree, &nodes[changed], (bsk_bytes){&keys[changed], 1});
        present[changed] = !present[changed];
        size_t next = asked + 1;
        while (next < KEYS && !present[next]) next++;
        bsk_bytes key = {&keys[asked], 1};
        assert_ptr_equal(bsk_treap_find(&tree, key), present[asked] ? &nodes[asked] : NULL);
        assert_ptr_equal(bsk_treap_after(&tree, key), next < KEYS ? &nodes[next] : NULL);
    }
}

static void equal_keys_stay_in_the_order_they_came(void **unused) {
    (void)unused;
    bsk_treap tree = {0};
    bsk_treap_node nodes[KEYS];
    for (int i = 0; i < KEYS; i++)
        bsk_treap_add(&tree, &nodes[i], bsk_text(i % 2 ? "odd" : "even"));
    bsk_treap_remove(&tree, &nodes[0]);
    const bsk_treap_node *at = bsk_treap_find(&tree, bsk_text("even"));
    for (int i = 2; i < KEYS; i += 2, at = bsk_treap_next(&tree, at))
        assert_ptr_equal(at, &nodes[i]);
    assert_ptr_equal(at, &nodes[1]);
    assert_ptr_equal(bsk_treap_after(&tree, bsk_text("even")), &nodes[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_finds_each_key_and_the_next_through_any_changes),
        cmocka_unit_test(equal_keys_stay_in_the_order_they_came),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
