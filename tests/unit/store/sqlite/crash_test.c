/* Power cuts, kills, and calls that fail once. */
#include "support/check.h"
#include "support/heap.h"
#include "support/store_model.h"
#include "support/vfs.h"
#include <pthread.h>

#define L B("log")
#define T B("table")

static test_disk *disk;
static bsk_store *store;
static store_model model;

static int tear_down(void **unused) {
    (void)unused;
    if (disk) disk_hold(disk, 0);
    bsk_store_close(store);
    disk_free(disk);
    store = NULL;
    disk = NULL;
    return 0;
}

/* The same writes in every round, and other luck on the disk. */
static void start_round(long round) {
    tear_down(NULL);
    disk = disk_new(test_seed() + (uint64_t)round);
    model = (store_model){.luck = {test_seed()}, .faulty = true};
}

static void close_store(void) {
    bsk_store_close(store);
    store = NULL;
}

static void cut_power(void) {
    disk_cut_power(disk);
    close_store();
    disk_reboot(disk);
}

static void open_store(void) {
    assert_ok(disk_open_store(disk, NULL, &store));
}

static void recover_and_check(void) {
    open_store();
    model_settle(&model, store);
    model_check(&model, store);
}

static void check_progress(void) {
    size_t accepted = model.accepted, failed = model.failed;
    while (model.accepted == accepted) {
        assert_true(model_commit(&model, store));
        assert_int_equal(model.failed, failed);
    }
    cut_power();
    recover_and_check();
}

/* Makes the store, and uses it in two sittings, as far as the disk allows. */
static void small_run(void) {
    for (int sitting = 0; sitting < 2 && !disk_faulted(disk); sitting++) {
        if (disk_open_store(disk, NULL, &store)) return;
        for (int i = 0; i < 3 && !disk_faulted(disk); i++) model_commit(&model, store);
        close_store();
    }
}

static void confirmed_writes_survive_a_power_cut_at_any_write_or_sync(void **unused) {
    (void)unused;
    size_t doubts = 0;
    for (long n = 1;; n++) {
        start_round(n);
        disk_fault_at(disk, DISK_POWER_CUT, DISK_CHANGE, n);
        small_run();
        if (!disk_faulted(disk)) break;
        disk_reboot(disk);
        recover_and_check();
        doubts += model.doubts_kept + model.doubts_lost;
        if (n % 4 == 0) check_progress();
    }
    assert_true(doubts > 0);
}

/* Leaves a commit that was written, and then killed before its sync. */
static void kill_before_a_sync(void) {
    open_store();
    model_commit(&model, store);
    disk_fault_at(disk, DISK_KILL, DISK_SYNC, 1);
    while (model_commit(&model, store) && !disk_faulted(disk)) {
    }
    close_store();
    disk_reboot(disk);
}

static void recovery_survives_a_power_cut_at_any_write_or_sync(void **unused) {
    (void)unused;
    bool cut = true;
    for (long n = 1; cut; n++) {
        start_round(n);
        kill_before_a_sync();
        disk_fault_at(disk, DISK_POWER_CUT, DISK_CHANGE, n);
        disk_open_store(disk, NULL, &store);
        close_store();
        cut = disk_faulted(disk);
        cut_power();
        recover_and_check();
    }
}

static void what_opening_shows_after_a_kill_is_synced(void **unused) {
    (void)unused;
    for (long round = 0; round < 8; round++) {
        start_round(round);
        open_store();
        assert_ok(commit_ops(store, PUT(T, B("k"), B("v"))));
        disk_fault_at(disk, DISK_KILL, DISK_SYNC, 1);
        assert_err(commit_ops(store, APPEND(L, 0, 1, 0, filler(0, 30000))), BSK_EUNKNOWN);
        close_store();
        disk_reboot(disk);
        for (int opening = 0; opening < 2; opening++) {
            open_store();
            assert_int_equal(extent_in(store, L).end, 1);
            cut_power();
        }
    }
}

static void a_failed_sync_is_in_doubt_until_the_store_has_reopened_itself(void **unused) {
    (void)unused;
    for (long round = 0; round < 8; round++) {
        start_round(round);
        open_store();
        assert_ok(commit_ops(store, PUT(T, B("k"), B("v"))));
        disk_fault_at(disk, DISK_ERROR, DISK_SYNC, 1);
        assert_err(commit_ops(store, APPEND(L, 0, 1, 0, filler(0, 30000))), BSK_EUNKNOWN);
        assert_contains(bsk_detail(), "in doubt");
        disk_fault_at(disk, DISK_ERROR, DISK_SYNC, 1); /* it cannot reopen, so it writes nothing */
        assert_err(commit_ops(store, ERASE(T, B("k"))), BSK_ESYSTEM);
        assert_ok(commit_ops(store, APPEND(L, 1, 1, 0, B("x")))); /* the first has reappeared */
        cut_power();
        open_store();
        assert_string_equal(log_text(store, L, 1), "1+1@0:x ");
        assert_string_equal(table_text(store, T, B("")), "k=v ");
    }
}

static void the_store_goes_on_after_any_one_call_fails(void **unused) {
    (void)unused;
    for (long n = 1;; n++) {
        start_round(n);
        disk_fault_at(disk, DISK_ERROR, DISK_ANY, n);
        bsk_err err = disk_open_store(disk, NULL, &store);
        assert_true(err == BSK_OK || err == BSK_ESYSTEM || err == BSK_EFULL);
        if (err) open_store();
        for (int i = 0; i < 3; i++)
            if (!model_commit(&model, store)) model_settle(&model, store);
        close_store();
        if (!disk_faulted(disk)) break;
        cut_power();
        recover_and_check();
    }
}

static bool has_shrunk(void) {
    return disk_size(disk, "store.db") < 700000;
}

/* Sweeping, vacuuming and cutting the files all move what must stay. */
static void maintenance_survives_a_power_cut(void **unused) {
    (void)unused;
    dice d = {test_seed()};
    bool cut = true;
    for (long n = 1; cut; n += 1 + dice_roll(&d, 20)) {
        start_round(n);
        open_store();
        assert_ok(commit_ops(store, APPEND(L, 0, 1, 0, filler(0, 700000))));
        for (int i = 0; i < 3; i++) model_commit(&model, store);
        disk_fault_at(disk, DISK_POWER_CUT, DISK_CHANGE, n);
        bsk_err trimmed = commit_ops(store, TRIM(L, 1));
        AWAIT_DISK(disk_faulted(disk) || has_shrunk());
        cut = disk_faulted(disk);
        cut_power();
        recover_and_check();
        if (!trimmed) assert_int_equal(extent_in(store, L).start, 1);
        if (extent_in(store, L).start) AWAIT_DISK(has_shrunk()); /* maintenance is taken up again */
    }
}

static void *append_one(void *result) {
    *(bsk_err *)result = commit_ops(store, APPEND(L, 0, 1, 0, B("x")), PUT(T, B("k"), B("new")));
    return NULL;
}

static void reads_go_on_during_a_sync_and_do_not_see_its_commit(void **unused) {
    (void)unused;
    start_round(0);
    open_store();
    assert_ok(commit_ops(store, PUT(T, B("k"), B("old"))));
    static bsk_err result;
    pthread_t writer;
    disk_hold(disk, DISK_SYNC);
    assert_int_equal(pthread_create(&writer, NULL, append_one, &result), 0);
    disk_await_held(disk);
    assert_int_equal(extent_in(store, L).end, 0);
    assert_string_equal(table_text(store, T, B("")), "k=old ");
    disk_hold(disk, 0);
    pthread_join(writer, NULL);
    assert_ok(result);
    assert_string_equal(table_text(store, T, B("")), "k=new ");
}

static void any_allocation_may_fail(void **unused) {
    (void)unused;
    static test_heap heap;
    const bsk_sqlite_options *options =
        BSK_OPTIONS(bsk_sqlite_options, .allocator = heap_allocator(&heap));
    for (long n = 1, refused = -1; heap.refused != refused; n++) {
        refused = heap.refused;
        start_round(n);
        heap_fail_nth(&heap, n);
        bsk_err err = disk_open_store(disk, options, &store);
        for (int i = 0; !err && i < 4; i++) assert_true(model_commit(&model, store));
        if (!err) err = model_compare(&model, store);
        assert_true(err == BSK_OK || err == BSK_ENOMEM);
        close_store();
        assert_int_equal(heap.blocks, 0);
        recover_and_check();
    }
    assert_true(heap.refused > 5);
}

#define TEST(name) cmocka_unit_test_teardown(name, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(confirmed_writes_survive_a_power_cut_at_any_write_or_sync),
        TEST(recovery_survives_a_power_cut_at_any_write_or_sync),
        TEST(what_opening_shows_after_a_kill_is_synced),
        TEST(a_failed_sync_is_in_doubt_until_the_store_has_reopened_itself),
        TEST(the_store_goes_on_after_any_one_call_fails),
        TEST(maintenance_survives_a_power_cut),
        TEST(reads_go_on_during_a_sync_and_do_not_see_its_commit),
        TEST(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
