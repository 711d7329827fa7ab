#include "support/check.h"
#include "support/heap.h"
#include "support/memory_store.h"
#include "support/store_ops.h"
#include <busker/busker.h>
#include <busker/copy.h>
#include <busker/recovery.h>

enum { BIG_RECORDS = 40, BIG_BYTES = 512 << 10 };

static bsk_store *source(bool big) {
    bsk_store *store = memory_store_new();
    assert_ok(commit_ops(store, APPEND(B(""), 0, 2, -5, B("whole")),
                         APPEND(B("cut"), 0, 2, 1, B("a")), APPEND(B("cut"), 2, 3, 2, B("b")),
                         APPEND(B("cut"), 5, 1, 3, B("c")), TRIM(B("cut"), 3),
                         APPEND(B("spent"), 0, 9, 7, B("d")), TRIM(B("spent"), 9),
                         PUT(B("cut"), B(""), B("")), PUT(B("t\0"), B("k\0"), B("v"))));
    for (uint64_t n = 0; big && n < BIG_RECORDS; n++)
        assert_ok(commit_ops(store, APPEND(B("big"), n, 1, 0, filler(n, BIG_BYTES))));
    return store;
}

static void assert_same(bsk_store *from, bsk_store *to) {
    const bsk_bytes names[] = {B(""), B("cut"), B("spent"), B("t\0"), B("big")};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        bsk_log_extent wanted = extent_in(from, names[i]), got = extent_in(to, names[i]);
        assert_memory_equal(&got, &wanted, sizeof got);
        listing both[2] = {0};
        for (int side = 0; side < 2; side++) {
            bsk_store *store = side ? to : from;
            assert_ok(store->read(store, names[i], 0, list_record, &both[side]));
            assert_ok(store->scan(store, names[i], B(""), list_row, &both[side]));
        }
        assert_string_equal(both[1].text, both[0].text);
    }
}

static bsk_err open_bus_on(bsk_store *store) {
    bsk_runtime *rt;
    bsk_bus *bus;
    assert_ok(bsk_start(BSK_OPTIONS(bsk_runtime_options, .workers = 1), &rt));
    bsk_err err = bsk_bus_open(rt, BSK_OPTIONS(bsk_bus_options, .store = store), &bus);
    bsk_bus_close(bus);
    assert_ok(bsk_shutdown(rt, 60000));
    return err;
}

static void keep_counts(void *user, const bsk_copy_counts *so_far) {
    bsk_copy_counts *last = user;
    assert_true(so_far->bytes - last->bytes < 5 << 20);
    *last = *so_far;
}

static void a_copy_keeps_offsets_times_and_rows(void **unused) {
    (void)unused;
    bsk_store *from = source(true), *to = memory_store_new();
    bsk_copy_counts counts = {0}, wanted = {4, 6 + BIG_RECORDS, 2, 2, 10 + BIG_RECORDS * BIG_BYTES};
    assert_ok(bsk_store_copy(
        from, to, BSK_OPTIONS(bsk_copy_options, .progress = keep_counts, .user = &counts)));
    assert_memory_equal(&counts, &wanted, sizeof counts);
    assert_same(from, to);
    assert_ok(open_bus_on(to));
    bsk_store_close(from);
    bsk_store_close(to);
}

static void a_copy_keeps_the_breaks_in_a_logs_time(void **unused) {
    (void)unused;
    bsk_store *from = memory_store_new(), *to = memory_store_new();
    assert_ok(commit_ops(from, APPEND(B("cut"), 0, 2, 900, B("a")), BREAK(B("cut"), 5),
                         APPEND(B("cut"), 2, 1, 7, B("b")), BREAK(B("cut"), 3), TRIM(B("cut"), 1)));
    assert_ok(bsk_store_copy(from, to, NULL));
    assert_same(from, to);
    assert_ok(bsk_store_verify(to, NULL));
    bsk_store_close(from);
    bsk_store_close(to);
}

static bsk_err attend_with_company(bsk_store *self, uint64_t node, bsk_bytes card, int64_t lease_ms,
                                   bool (*visit)(void *, uint64_t, bsk_bytes), void *user) {
    (void)self, (void)lease_ms;
    visit(user, node + 1, card);
    return BSK_OK;
}

static void a_target_with_a_log_a_row_or_a_member_is_refused(void **unused) {
    (void)unused;
    bsk_store *from = source(false);
    for (int i = 0; i < 3; i++) {
        bsk_store *to = memory_store_new();
        if (i == 0) assert_ok(commit_ops(to, APPEND(B("l"), 0, 1, 0, B("")), TRIM(B("l"), 1)));
        if (i == 1) assert_ok(commit_ops(to, PUT(B("t"), B(""), B(""))));
        if (i == 2) to->attend = attend_with_company;
        uint64_t writes = memory_store_counts(to).writes;
        assert_err(bsk_store_copy(from, to, NULL), BSK_EEXISTS);
        assert_int_equal(memory_store_counts(to).writes, writes);
        bsk_store_close(to);
    }
    assert_err(bsk_store_copy(from, from, NULL), BSK_EINVAL);
    bsk_store_close(from);
}

static void a_store_that_cannot_list_its_names_is_neither_copied_nor_checked(void **unused) {
    (void)unused;
    bsk_store *whole = source(false), unlisted = *whole;
    unlisted.next_name = NULL;
    assert_refusal(bsk_store_copy(whole, &unlisted, NULL), BSK_EINVAL, "can list their names");
    assert_refusal(bsk_store_copy(&unlisted, whole, NULL), BSK_EINVAL, "can list their names");
    assert_refusal(bsk_store_verify(&unlisted, NULL), BSK_EINVAL, "can list its names");
    bsk_store_close(whole);
}

static void assert_unfinished(bsk_store *from, bsk_store *to) {
    bsk_store *third = memory_store_new();
    assert_err(open_bus_on(to), BSK_EDAMAGED);
    assert_err(bsk_store_copy(from, to, NULL), BSK_EDAMAGED);
    assert_contains(bsk_detail(), "the target: the store holds an unfinished copy");
    assert_err(bsk_store_copy(to, third, NULL), BSK_EDAMAGED);
    bsk_store_close(third);
}

static void a_copy_that_stops_never_passes_for_whole(void **unused) {
    (void)unused;
    bsk_store *from = source(true);
    uint32_t commits = 0;
    for (bsk_err err = BSK_EUNKNOWN; err;) {
        bsk_store *to = memory_store_new();
        memory_store_fail(to, STORE_DOUBT_LOST, ++commits, 1);
        err = bsk_store_copy(from, to, NULL);
        if (err) assert_unfinished(from, to);
        else assert_same(from, to);
        bsk_store_close(to);
    }
    assert_true(commits > 4);
    bsk_store *to = memory_store_new();
    memory_store_damage_record(from, "cut", 5);
    assert_err(bsk_store_copy(from, to, NULL), BSK_EDAMAGED);
    assert_contains(bsk_detail(), "log cut: " STORE_DAMAGE_REASON);
    assert_unfinished(from, to);
    bsk_store_close(to);
    bsk_store_close(from);
}

static void any_allocation_may_fail(void **unused) {
    (void)unused;
    bsk_store *from = source(false);
    assert_ok(commit_ops(from, PUT(B("cut"), B("large"), filler(0, 100000))));
    bsk_err err = BSK_ENOMEM;
    for (long nth = 1; err; nth++) {
        test_heap heap = {0};
        heap_fail_nth(&heap, nth);
        bsk_store *to = memory_store_new();
        err = bsk_store_copy(from, to,
                             BSK_OPTIONS(bsk_copy_options, .allocator = heap_allocator(&heap)));
        assert_err(err, heap.refused ? BSK_ENOMEM : BSK_OK);
        assert_int_equal(heap.blocks, 0);
        if (!err) assert_same(from, to);
        bsk_store_close(to);
    }
    bsk_store_close(from);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_keeps_offsets_times_and_rows),
        cmocka_unit_test(a_copy_keeps_the_breaks_in_a_logs_time),
        cmocka_unit_test(a_target_with_a_log_a_row_or_a_member_is_refused),
        cmocka_unit_test(a_store_that_cannot_list_its_names_is_neither_copied_nor_checked),
        cmocka_unit_test(a_copy_that_stops_never_passes_for_whole),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
