/* A read that begins during an erasure's checkpoint, and locks the WAL just after it. The order is
 * forced through SQLite's locks, which https://www.sqlite.org/walformat.html numbers. */
#include "support/check.h"
#include "support/seed.h"
#include "support/store_ops.h"
#include "support/vfs.h"
#include <sqlite3.h>
#include <stdatomic.h>
#include <unistd.h>

enum { CHECKPOINT_LOCK = 1, DATABASE_READ_LOCK = 3, FIRST_WAL_READ_LOCK = 4 };
enum { CHECKPOINTING = 1, READ_BEGUN, CHECKPOINTED, READ_LOCKED, RESTART_TRIED };
enum { DEADLINE_MS = 20000, SLOW_READ_MS = 200 };

static atomic_int stage;
static sqlite3_vfs *real_vfs;
static const sqlite3_io_methods *real_methods;
static sqlite3_io_methods methods;

static bool advance_to(int next) {
    return atomic_compare_exchange_strong(&stage, &(int){next - 1}, next);
}

static void await_stage(int wanted, int ms) {
    while (stage < wanted && ms--) usleep(1000);
}

static int lock_in_order(sqlite3_file *file, int first, int count, int flags) {
    bool reads = first >= FIRST_WAL_READ_LOCK && flags == (SQLITE_SHM_LOCK | SQLITE_SHM_SHARED);
    bool excludes = flags == (SQLITE_SHM_LOCK | SQLITE_SHM_EXCLUSIVE);
    if (reads && advance_to(READ_BEGUN)) await_stage(CHECKPOINTED, DEADLINE_MS);
    int code = real_methods->xShmLock(file, first, count, flags);
    if (first == DATABASE_READ_LOCK && excludes && advance_to(CHECKPOINTING))
        await_stage(READ_BEGUN, DEADLINE_MS);
    if (first == CHECKPOINT_LOCK && (flags & SQLITE_SHM_UNLOCK) && advance_to(CHECKPOINTED))
        await_stage(READ_LOCKED, DEADLINE_MS);
    if (reads && advance_to(READ_LOCKED)) await_stage(RESTART_TRIED, SLOW_READ_MS);
    if (first == FIRST_WAL_READ_LOCK && count > 1 && excludes) advance_to(RESTART_TRIED);
    return code;
}

static int open_file(sqlite3_vfs *vfs, const char *name, sqlite3_file *file, int flags, int *out) {
    (void)vfs;
    int code = real_vfs->xOpen(real_vfs, name, file, flags, out);
    if (code || !(flags & SQLITE_OPEN_MAIN_DB)) return code;
    if (!real_methods) {
        real_methods = file->pMethods;
        methods = *real_methods;
        methods.xShmLock = lock_in_order;
    }
    file->pMethods = &methods;
    return code;
}

static void a_read_that_locks_the_wal_late_does_not_keep_it_from_being_erased(void **unused) {
    (void)unused;
    static sqlite3_vfs vfs;
    real_vfs = sqlite3_vfs_find("unix-excl");
    vfs = *real_vfs;
    vfs.zName = "ordered";
    vfs.xOpen = open_file;
    assert_int_equal(sqlite3_vfs_register(&vfs, 0), SQLITE_OK);
    test_disk *disk = disk_new(test_seed());
    bsk_store *store;
    assert_ok(bsk_sqlite_open(
        disk_folder(disk), BSK_OPTIONS(bsk_sqlite_options, .vfs = vfs.zName, .min_free_bytes = 1),
        &store));
    assert_ok(commit_ops(store, APPEND(B("log"), 0, 1, 0, B("a secret"))));
    assert_true(disk_holds(disk, B("a secret")));
    assert_ok(commit_ops(store, DROP(B("log"))));
    AWAIT_DISK(stage == CHECKPOINTING);
    assert_int_equal(extent_in(store, B("log")).end, 0);
    assert_true(stage >= READ_LOCKED);
    AWAIT_DISK(stage == RESTART_TRIED);
    bsk_store_close(store);
    assert_false(disk_holds(disk, B("a secret")));
    disk_free(disk);
    sqlite3_vfs_unregister(&vfs);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_read_that_locks_the_wal_late_does_not_keep_it_from_being_erased),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
