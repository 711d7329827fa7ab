#include "support/probe.h"

static void a_pid_survives_printing_and_packing(void **unused) {
    (void)unused;
    dice d = {test_seed()};
    for (int i = 0; i < 1000; i++) {
        bsk_pid pid = {dice_next(&d) >> dice_roll(&d, 64), dice_next(&d) >> dice_roll(&d, 64)};
        if (i == 0) pid = (bsk_pid){UINT64_MAX, UINT64_MAX};
        bsk_pid parsed;
        assert_ok(bsk_pid_parse(bsk_pid_print(pid).text, &parsed));
        assert_pid_equal(parsed, pid);
        bsk_pid_wire wire = bsk_pid_pack(pid);
        bsk_pid unpacked;
        assert_ok(bsk_pid_unpack((bsk_bytes){wire.data, sizeof wire.data}, &unpacked));
        assert_pid_equal(unpacked, pid);
    }
}

static void the_wire_form_is_node_then_id_little_endian(void **unused) {
    (void)unused;
    bsk_pid_wire wire = bsk_pid_pack((bsk_pid){0x0807060504030201, 0x100f0e0d0c0b0a09});
    for (int i = 0; i < 16; i++) assert_int_equal(wire.data[i], i + 1);
    bsk_pid pid;
    assert_err(bsk_pid_unpack((bsk_bytes){wire.data, 15}, &pid), BSK_EINVAL);
    assert_err(bsk_pid_unpack((bsk_bytes){NULL, 0}, &pid), BSK_EINVAL);
}

static void malformed_text_is_no_pid(void **unused) {
    (void)unused;
    const char *texts[] = {"",
                           ".",
                           "12",
                           "12.",
                           ".12",
                           "1.2.3",
                           "1.2 ",
                           " 1.2",
                           "-1.2",
                           "1.-2",
                           "g.1",
                           "1,2",
                           "10000000000000000.1",
                           "1.10000000000000000"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        bsk_pid pid;
        if (bsk_pid_parse(texts[i], &pid) != BSK_EINVAL) fail_at(HERE, "took \"%s\"", texts[i]);
    }
}

static void pids_have_a_total_order(void **unused) {
    (void)unused;
    const bsk_pid rising[] = {{1, 1}, {1, UINT64_MAX}, {2, 0}, {UINT64_MAX, 1}};
    for (size_t i = 0; i < COUNT_OF(rising); i++)
        for (size_t j = 0; j < COUNT_OF(rising); j++) {
            int order = bsk_pid_compare(rising[i], rising[j]);
            assert_int_equal(order < 0, i < j);
            assert_int_equal(order == 0, bsk_pid_equal(rising[i], rising[j]));
        }
}

static void an_old_pid_never_reaches_a_newer_actor(void **state) {
    world *w = *state;
    bsk_pid old[50];
    for (size_t i = 0; i < COUNT_OF(old); i++) old[i] = departed_pid(w, w->rt);
    probe *heir = probe_new(w, w->rt, NULL);
    for (size_t i = 0; i < COUNT_OF(old); i++) {
        assert_false(bsk_pid_equal(old[i], heir->pid));
        for (size_t j = 0; j < i; j++) assert_false(bsk_pid_equal(old[i], old[j]));
        assert_err(bsk_ask(w->rt, old[i], QUERY(1), PATIENCE_MS, BSK_NO_OUT), BSK_ENOACTOR);
    }
    expect_nothing(heir);
}

static void a_made_up_pid_reaches_nobody(void **state) {
    world *w = *state;
    for (int i = 0; i < 200; i++) {
        bsk_pid pid = {bsk_this_node(w->rt), dice_next(&w->dice) | UINT64_C(1) << 40};
        assert_err(bsk_ask(w->rt, pid, QUERY(1), PATIENCE_MS, BSK_NO_OUT), BSK_ENOACTOR);
    }
}

static void each_runtime_draws_its_own_node_id(void **state) {
    world *w = *state;
    bsk_runtime *other = world_add_runtime(w, NULL);
    assert_int_not_equal(bsk_this_node(other), 0);
    assert_int_not_equal(bsk_this_node(other), bsk_this_node(w->rt));
    assert_int_equal(probe_new(w, other, NULL)->pid.node, bsk_this_node(other));
}

int main(void) {
    const struct CMUnitTest plain[] = {
        cmocka_unit_test(a_pid_survives_printing_and_packing),
        cmocka_unit_test(the_wire_form_is_node_then_id_little_endian),
        cmocka_unit_test(malformed_text_is_no_pid),
        cmocka_unit_test(pids_have_a_total_order),
    };
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(an_old_pid_never_reaches_a_newer_actor),
        cmocka_unit_test(a_made_up_pid_reaches_nobody),
        cmocka_unit_test(each_runtime_draws_its_own_node_id),
    };
    return cmocka_run_group_tests(plain, NULL, NULL) + RUN_ON_BOTH(anywhere);
}
