/* From format 1 to 2. tests/system/test_format.py has stores that the first release wrote. */
#include "support/check.h"
#include "support/disk_fixture.h"
#include "support/store_model.h"

#define GONE B("gone")
#define KEPT B("kept")
#define SECRET_TEXT "a secret, removed under format 1"
#define SECRET B(SECRET_TEXT)

static store_model model;
static uint64_t old_epoch;

/* Takes a store back to format 1, and drops the log in slot 1 as that did: its stub stays, and so
 * do its bytes in the pages. */
static void make_old_store(void) {
    static char secrets[30000];
    for (size_t i = 0; i < sizeof secrets; i++)
        secrets[i] = ((const char *)SECRET.data)[i % SECRET.size];
    bsk_write write =
        WRITE(GONE, 0, APPEND(GONE, 0, 1, 0, SECRET),
              APPEND(GONE, 1, 1, 0, {secrets, sizeof secrets}), APPEND(GONE, 2, 1, 0, SECRET));
    assert_ok(commit_one(store, &write));
    old_epoch = write.epoch;
    bsk_op kept[8];
    for (size_t n = 0; n < COUNT_OF(kept); n++) kept[n] = APPEND(KEPT, n, 1, 0, filler(n, 5000));
    assert_ok(commit_one(store, &(bsk_write){KEPT, .ops = kept, .op_count = COUNT_OF(kept)}));
    model = (store_model){.luck = {test_seed()}, .faulty = true};
    for (int i = 0; i < 3; i++) model_commit(&model, store);
    close_store();
    disk_cut_power(disk); /* so that the disk takes the edit below as synced */
    disk_reboot(disk);
    disk_sql(disk,
             "PRAGMA secure_delete = OFF; PRAGMA user_version = 1;"
             "DELETE FROM rows WHERE key IN (x'430000000665706f636873', x'4c00000004676f6e65');"
             "DELETE FROM records WHERE id >> 43 = 1 AND count > 0;"
             /* And in a page that nothing will write again. */
             "UPDATE records SET data = CAST('" SECRET_TEXT
             "' || zeroblob(99) || data AS BLOB) WHERE id = (2 << 43) + 5;"
             "UPDATE records SET data = substr(data, -5000) WHERE id = (2 << 43) + 5");
    bsk_bytes database = disk_content(disk, "store.db");
    assert_non_null(memmem(database.data, database.size, SECRET.data, SECRET.size));
}

static void check_migrated(void) {
    open_store();
    model_check(&model, store);
    assert_ok(store->read(store, KEPT, 0, list_record, &(listing){0}));
    assert_ok(commit_one(store, &(bsk_write){.lease = GONE, .epoch = old_epoch}));
    bsk_write fresh = {.lease = B("new")};
    assert_ok(commit_one(store, &fresh));
    for (size_t i = 0; i < MODEL_NAMES; i++)
        assert_true(fresh.epoch > model.state.leases[i].latest);
    assert_true(fresh.epoch > old_epoch);
    close_store();
    assert_false(disk_holds(disk, SECRET));
    assert_int_equal(disk_sql(disk, "PRAGMA user_version"), 2);
    assert_int_equal(disk_sql(disk, "SELECT count(*) FROM records WHERE id >> 43 = 1"), 0);
}

/* Returns whether the opening lasted until the nth write or sync. */
static bool cut_an_opening(long nth) {
    disk_fault_at(disk, DISK_POWER_CUT, DISK_CHANGE, nth);
    disk_open_store(disk, NULL, &store);
    close_store();
    bool reached = disk_faulted(disk);
    disk_cut_power(disk);
    disk_reboot(disk);
    return reached;
}

static void a_migration_survives_a_power_cut_at_any_write_or_sync(void **unused) {
    (void)unused;
    dice luck = {test_seed()};
    bool cut = true;
    for (long n = 1; cut; n++) {
        tear_down(NULL);
        disk = disk_new(test_seed() + (uint64_t)n);
        open_store();
        make_old_store();
        cut = cut_an_opening(n);
        cut_an_opening(1 + dice_roll(&luck, (uint32_t)n)); /* the recovery too */
        check_migrated();
    }
}

static void a_store_with_no_room_to_migrate_is_read_and_migrates_later(void **unused) {
    (void)unused;
    make_old_store(); /* which leaves no WAL, and so no room set aside */
    disk_set_room(disk, 0);
    open_store();
    model_check(&model, store);
    assert_err(commit_one(store, &(bsk_write){.lease = B("new")}), BSK_EFULL);
    disk_set_room(disk, DISK_ENDLESS);
    bsk_write write = {.lease = B("new")};
    assert_ok(commit_one(store, &write));
    assert_true(write.epoch > old_epoch);
    close_store();
    check_migrated();
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_migration_survives_a_power_cut_at_any_write_or_sync),
        TEST(a_store_with_no_room_to_migrate_is_read_and_migrates_later),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
