/* Backups of a store that is being written, restores, and the search for damage. */
#include "support/check.h"
#include "support/folder.h"
#include "support/heap.h"
#include "support/memory_store.h"
#include "support/store_ops.h"
#include <busker/sqlite.h>
#include <sqlite3.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define L B("log")
#define T B("table")
#define S B("stream:s")

enum { MIB = 1 << 20, RECORD_BYTES = 100000 };

static test_folder folder;
static char original[300], file[300], restored[300], found[2048];
static bsk_store *store;
static uint64_t end; /* of the log */

/* A VFS for the backup, which calls `meanwhile` once, when the database is partly copied. */
static sqlite3_vfs interrupting;
static sqlite3_io_methods plain_methods, interrupting_methods;
static void (*meanwhile)(void);

static int read_file(sqlite3_file *from, void *data, int size, sqlite3_int64 at) {
    void (*now)(void) = at ? meanwhile : NULL;
    if (now) meanwhile = NULL, now();
    return plain_methods.xRead(from, data, size, at);
}

static int open_file(sqlite3_vfs *vfs, const char *path, sqlite3_file *out, int flags, int *got) {
    (void)vfs;
    sqlite3_vfs *plain = sqlite3_vfs_find("unix-excl");
    int code = plain->xOpen(plain, path, out, flags, got);
    if (code || !(flags & SQLITE_OPEN_READONLY)) return code;
    interrupting_methods = plain_methods = *out->pMethods;
    interrupting_methods.xRead = read_file;
    out->pMethods = &interrupting_methods;
    return code;
}

static void open_store(const char *directory) {
    bsk_store_close(store);
    assert_ok(bsk_sqlite_open(directory, NULL, &store));
}

static int set_up(void **unused) {
    (void)unused;
    folder = folder_make();
    snprintf(original, sizeof original, "%s/original", folder.path);
    snprintf(file, sizeof file, "%s/backup", folder.path);
    snprintf(restored, sizeof restored, "%s/restored", folder.path);
    end = 0;
    found[0] = '\0';
    open_store(original);
    return 0;
}

static int tear_down(void **unused) {
    (void)unused;
    bsk_store_close(store);
    store = NULL;
    folder_remove(&folder);
    return 0;
}

/* Each commit also notes the log's end in a row. */
static void append_bytes(int bytes) {
    for (; bytes > 0; bytes -= 2 * RECORD_BYTES, end += 2)
        assert_ok(commit_ops(store, APPEND(L, end, 1, 0, filler(end, RECORD_BYTES)),
                             APPEND(L, end + 1, 1, 0, filler(end + 1, RECORD_BYTES)),
                             PUT(T, B("end"), filler(end + 2, 8))));
}

static bool is_next(void *next, const bsk_record *record) {
    return bsk_bytes_equal(record->data, filler(*(uint64_t *)next, RECORD_BYTES)) &&
           ++*(uint64_t *)next;
}

static void expect_restore_to_be_whole(void) {
    assert_ok(bsk_sqlite_restore(restored, file, NULL));
    open_store(restored);
    uint64_t next = extent_in(store, L).start;
    assert_ok(store->read(store, L, 0, is_next, &next));
    assert_int_equal(next, end);
    listing row = {0};
    list_row(&row, B("end"), filler(end, 8));
    assert_string_equal(table_text(store, T, B("")), row.text);
}

static void back_up_while(void (*work)(void)) {
    append_bytes(5 * MIB);
    meanwhile = work;
    assert_ok(
        bsk_sqlite_backup(original, file, BSK_OPTIONS(bsk_backup_options, .vfs = "interrupting")));
    assert_null(meanwhile);
}

static int64_t size_of(const char *name) {
    char path[400];
    struct stat status;
    snprintf(path, sizeof path, "%s/%s", original, name);
    assert_int_equal(stat(path, &status), 0);
    return status.st_size;
}

static void write_several_wals_full(void) {
    assert_ok(commit_ops(store, TRIM(L, end - 1)));
    append_bytes(10 * MIB);
}

static void checkpoints_wait_for_a_backup_and_then_catch_up(void **unused) {
    (void)unused;
    back_up_while(write_several_wals_full);
    uint64_t backed_up = end;
    append_bytes(1);
    assert_true(size_of("store.db-wal") <= 8 * MIB);
    end = backed_up;
    expect_restore_to_be_whole();
}

static void check_that_checkpoints_wait(void) {
    append_bytes(10 * MIB);
    assert_true(size_of("store.db-wal") > 10 * MIB);
}

static void a_backup_beside_a_busy_writer_needs_one_attempt(void **unused) {
    (void)unused;
    back_up_while(check_that_checkpoints_wait);
}

static void restart_the_store(void) {
    assert_ok(commit_ops(store, TRIM(L, end - 1)));
    append_bytes(2 * MIB);
    open_store(original);
    append_bytes(MIB);
}

static void a_backup_begins_again_if_the_store_restarts_under_it(void **unused) {
    (void)unused;
    back_up_while(restart_the_store);
    expect_restore_to_be_whole();
}

static void back_up_to_the_same_file(void) {
    assert_err(bsk_sqlite_backup(original, file, NULL), BSK_EEXISTS);
    assert_contains(bsk_detail(), "another program is at work");
}

static void two_backups_to_one_file_do_not_mix(void **unused) {
    (void)unused;
    back_up_while(back_up_to_the_same_file);
    expect_restore_to_be_whole();
}

static void a_backup_needs_a_path_and_spares_a_strangers_folder(void **unused) {
    (void)unused;
    assert_refusal(bsk_sqlite_backup(original, "", NULL), BSK_EINVAL, "a path is empty");
    char scratch[400];
    snprintf(scratch, sizeof scratch, "%s.partial", file);
    open_store(scratch);
    assert_refusal(bsk_sqlite_backup(original, file, NULL), BSK_EEXISTS, "is in the way");
    assert_ok(bsk_sqlite_verify(scratch, NULL));
}

static void a_path_too_long_for_sqlite_is_refused(void **unused) {
    (void)unused;
    char path[1024];
    snprintf(path, sizeof path, "%s/%0250d", folder.path, 0);
    assert_int_equal(mkdir(path, 0700), 0);
    snprintf(path, sizeof path, "%s/%0250d/%0250d", folder.path, 0, 0);
    assert_refusal(bsk_sqlite_open(path, NULL, &(bsk_store *){0}), BSK_EINVAL,
                   "too long for SQLite");
}

static void a_restore_without_memory_fails_and_leaves_no_store(void **unused) {
    (void)unused;
    assert_ok(commit_ops(store, PUT(B("streams"), S, B("\x08\x01"))));
    append_bytes(1);
    assert_ok(bsk_sqlite_backup(original, file, NULL));
    test_heap heap = {0};
    bsk_backup_options options = {sizeof options, .allocator = heap_allocator(&heap)};
    bsk_err err = BSK_ENOMEM;
    for (long nth = 1; err; nth++) {
        assert_err(err, BSK_ENOMEM);
        heap_fail_from(&heap, nth);
        err = bsk_sqlite_restore(restored, file, &options);
        assert_int_equal(heap.blocks, 0);
        if (err) assert_int_equal(rmdir(restored), 0);
    }
    assert_true(heap.refused > 5);
}

static void note_damage(void *user, const char *line) {
    (void)user;
    snprintf(found + strlen(found), sizeof found - strlen(found), "%s\n", line);
}

static void verifying_names_each_damaged_place_and_goes_on(void **unused) {
    (void)unused;
    bsk_store_close(store);
    store = memory_store_new();
    bsk_bytes one_message = B("\x0a\x06\x0a\x01\x01\x1a\x01x");
    assert_ok(commit_ops(store, APPEND(L, 0, 5, 0, B("a")), APPEND(L, 5, 1000, 0, B("b")),
                         APPEND(L, 1005, 1, 0, B("c")), APPEND(S, 0, 1, 1, one_message),
                         PUT(T, B("k"), B("v")),
                         PUT(B("groups"), B("stream:s\0g"), B("\x0a\x02\0\x01"))));
    bsk_copy_counts sound;
    bsk_verify_options options = {sizeof options, note_damage, .sound = &sound};
    assert_ok(bsk_store_verify(store, &options));
    assert_int_equal(sound.entries, 1007);
    assert_int_equal(sound.rows, 2);

    memory_store_damage_record(store, "log", 77);
    memory_store_damage_table(store, "table");
    assert_ok(commit_ops(store, APPEND(S, 1, 2, 1, one_message), APPEND(S, 3, 1, 1, one_message),
                         PUT(B("groups"), B("stream:s\0far"), B("\x0a\x02\0\x09")),
                         PUT(B("streams"), S, B("\xff"))));
    assert_err(bsk_store_verify(store, &options), BSK_EDAMAGED);
    assert_contains(bsk_detail(), "5 places");
    assert_contains(found, "log, offsets 5 to 1004: " STORE_DAMAGE_REASON);
    assert_contains(found, "stream:s, offsets 1 to 2: ");
    assert_contains(found, "row stream:s far: it has reached offset 9, but the log ends at 4");
    assert_contains(found, "table streams, row stream:s: ");
    assert_contains(found, "table table, after 0 sound rows: ");
    assert_int_equal(sound.entries, 8);
}

static void verifying_finds_a_row_that_its_index_has_lost(void **unused) {
    (void)unused;
    assert_ok(commit_ops(store, PUT(T, B("a"), B("1")), PUT(T, B("z"), B("2"))));
    bsk_store_close(store);
    store = NULL;
    enum { INDEX_PAGE = 3, CELL_COUNT_AT = INDEX_PAGE * 8192 + 4 };
    char path[400];
    snprintf(path, sizeof path, "%s/store.db", original);
    FILE *database = fopen(path, "r+e");
    fseek(database, CELL_COUNT_AT, SEEK_SET);
    int cells = fgetc(database);
    fseek(database, CELL_COUNT_AT, SEEK_SET);
    fputc(cells - 1, database);
    fclose(database);
    assert_err(bsk_sqlite_verify(original, BSK_OPTIONS(bsk_backup_options, .damage = note_damage)),
               BSK_EDAMAGED);
    assert_contains(found, "SQLite's pages: ");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    interrupting = *sqlite3_vfs_find("unix-excl");
    interrupting.zName = "interrupting";
    interrupting.xOpen = open_file;
    sqlite3_vfs_register(&interrupting, false);
    const struct CMUnitTest tests[] = {
        TEST(checkpoints_wait_for_a_backup_and_then_catch_up),
        TEST(a_backup_beside_a_busy_writer_needs_one_attempt),
        TEST(a_backup_begins_again_if_the_store_restarts_under_it),
        TEST(two_backups_to_one_file_do_not_mix),
        TEST(a_backup_needs_a_path_and_spares_a_strangers_folder),
        TEST(a_path_too_long_for_sqlite_is_refused),
        TEST(a_restore_without_memory_fails_and_leaves_no_store),
        TEST(verifying_names_each_damaged_place_and_goes_on),
        TEST(verifying_finds_a_row_that_its_index_has_lost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
