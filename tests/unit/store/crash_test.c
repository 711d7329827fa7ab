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
        check_progress();
    }
    assert_true(doubts > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(confirmed_writes_survive_a_power_cut_at_any_write_or_sync,
                                  tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
