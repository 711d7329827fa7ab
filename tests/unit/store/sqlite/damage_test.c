/* Files that are damaged, foreign, newer or in use. */
#include "support/check.h"
#include "support/disk_fixture.h"
#include "support/store_model.h"
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define L B("log")
#define T B("table")
#define DATABASE "store.db"
#define WAL "store.db-wal"
#define MARK "store.mark"

enum { PAGE = 8192, WAL_HEADER = 32, FRAME = 24 + PAGE, FORMAT_AT = 63, APPLICATION_AT = 68 };

static void crash(void) {
    disk_cut_power(disk);
    close_store();
    disk_reboot(disk);
}

static const char *path_of(const char *name) {
    static char path[600];
    snprintf(path, sizeof path, "%s/%s", disk_folder(disk), name);
    return path;
}

static void flip(const char *name, size_t at, uint8_t bits) {
    int fd = open(path_of(name), O_RDWR);
    uint8_t byte = 0;
    assert_int_equal(pread(fd, &byte, 1, (off_t)at), 1);
    byte ^= bits;
    assert_int_equal(pwrite(fd, &byte, 1, (off_t)at), 1);
    close(fd);
}

static void flip_each(bsk_bytes text) {
    bsk_bytes all = disk_content(disk, DATABASE);
    const uint8_t *start = all.data, *at = start;
    int flipped = 0;
    for (; (at = memmem(at, all.size - (size_t)(at - start), text.data, text.size));
         at++, flipped++)
        flip(DATABASE, (size_t)(at - start), 1);
    assert_true(flipped > 0);
}

static void list_files(listing *files) {
    struct dirent **entries;
    int count = scandir(disk_folder(disk), &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (name[0] != '.') list_row(files, bsk_text(name), disk_content(disk, name));
        free(entries[i]);
    }
    free(entries);
}

#define assert_refused(code, words) check_refused(HERE, code, words)
static void check_refused(source_line at, bsk_err code, const char *words) {
    listing before = {0}, after = {0};
    list_files(&before);
    check_result(at, "opening", disk_open_store(disk, NULL, &store), code);
    check_contains(at, bsk_detail(), words);
    check_contains(at, bsk_detail(), disk_folder(disk));
    assert_null(store);
    list_files(&after);
    assert_string_equal(before.text, after.text);
}

static void append_records(uint64_t first, uint64_t end) {
    for (uint64_t n = first; n < end; n++)
        assert_ok(commit_ops(store, APPEND(L, n, 1, 0, filler(n, 3000))));
}

/* The frames that are in use have the salts of the WAL's header. */
static size_t count_frames(void) {
    bsk_bytes wal = disk_content(disk, WAL);
    const uint8_t *header = wal.data;
    size_t count = 0;
    for (size_t at = WAL_HEADER; at + FRAME <= wal.size; at += FRAME, count++)
        if (memcmp(header + at + 8, header + 16, 8) != 0) break;
    return count;
}

static void a_flipped_bit_in_any_frame_of_the_wal_is_reported(void **unused) {
    (void)unused;
    dice d = {test_seed()};
    append_records(0, 3);
    for (int ending = 0; ending < 2; ending++) { /* the mark has two halves */
        close_store();
        open_store();
        append_records(3 + 2 * ending, 5 + 2 * ending);
        if (ending) assert_ok(commit_ops(store, PUT(T, B("k"), B("v"))));
        crash();
        size_t frames = count_frames();
        assert_true(frames >= 3);
        for (size_t frame = 0; frame <= frames; frame++) {
            size_t at = frame ? WAL_HEADER + (frame - 1) * FRAME + dice_roll(&d, FRAME) : 16;
            flip(WAL, at, 4);
            assert_refused(BSK_EDAMAGED, "damaged");
            flip(WAL, at, 4);
        }
        open_store();
        assert_int_equal(extent_in(store, L).end, 5 + 2 * ending);
    }
}

static void a_lost_wal_is_reported_until_the_mark_is_removed(void **unused) {
    (void)unused;
    append_records(0, 3);
    close_store();
    open_store();
    append_records(3, 4);
    crash();
    assert_int_equal(unlink(path_of(WAL)), 0);
    assert_refused(BSK_EDAMAGED, "commits that were confirmed are missing");
    assert_int_equal(unlink(path_of(MARK)), 0);
    open_store();
    assert_int_equal(extent_in(store, L).end, 3);
}

static void a_torn_mark_is_ignored(void **unused) {
    (void)unused;
    append_records(0, 3);
    close_store();
    flip(MARK, 6, 1);
    open_store();
    assert_int_equal(extent_in(store, L).end, 3);
}

static void a_cut_or_missing_database_is_refused(void **unused) {
    (void)unused;
    append_records(0, 30);
    close_store();
    static const off_t sizes[] = {8 * PAGE, 3 * PAGE + 100, PAGE, 100, 0};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_int_equal(truncate(path_of(DATABASE), sizes[i]), 0);
        assert_refused(BSK_EDAMAGED, "damaged");
    }
    assert_int_equal(unlink(path_of(DATABASE)), 0);
    assert_refused(BSK_EDAMAGED, "store.db is missing");
}

static void a_newer_or_foreign_database_is_refused(void **unused) {
    (void)unused;
    append_records(0, 3);
    close_store();
    assert_int_equal(unlink(path_of(WAL)), 0); /* none may be left behind, either */
    flip(DATABASE, FORMAT_AT, 1);
    assert_refused(BSK_EVERSION, "newer format, 3");
    flip(DATABASE, APPLICATION_AT, 1);
    assert_refused(BSK_EDAMAGED, "not a Busker store");
    flip(DATABASE, 0, 1);
    assert_refused(BSK_EDAMAGED, "not a Busker store");
}

static void damaged_data_is_named_and_kept_while_the_rest_is_served(void **unused) {
    (void)unused;
    assert_ok(commit_ops(store, APPEND(L, 0, 1, 0, B("a")), APPEND(L, 1, 1, 0, B("Record")),
                         APPEND(L, 2, 1, 0, B("c")), PUT(T, B("a"), B("1")),
                         PUT(T, B("b"), B("Value")), PUT(B("z"), B("Key"), B("3"))));
    close_store();
    flip_each(B("Record"));
    flip_each(B("Value"));
    flip_each(B("Key"));
    open_store();
    listing seen = {0};
    assert_err(store->read(store, L, 0, list_record, &seen), BSK_EDAMAGED);
    assert_contains(bsk_detail(), "a record's data fails its checksum");
    assert_err(store->scan(store, T, B("a"), list_row, &seen), BSK_EDAMAGED);
    assert_contains(bsk_detail(), "a row's value fails its checksum");
    assert_err(store->scan(store, B("z"), B("Key"), list_row, &seen), BSK_EDAMAGED);
    assert_contains(bsk_detail(), "a row's key fails its checksum");
    assert_refusal(try_get(store, T, B("b")), BSK_EDAMAGED, "a row's value fails its checksum");
    assert_refusal(try_get(store, B("z"), B("Key")), BSK_EDAMAGED,
                   "a row's key fails its checksum");
    assert_ok(try_get(store, T, B("ab")));
    assert_string_equal(seen.text, "0+1@0:a a=1 ");
    assert_string_equal(log_text(store, L, 2), "2+1@0:c ");
    close_store();
    flip_each(B("Secord"));
    open_store();
    assert_string_equal(log_text(store, L, 0), "0+1@0:a 1+1@0:Record 2+1@0:c ");
}

static void overwrite(const char *name, size_t at, bsk_bytes bytes) {
    int fd = open(path_of(name), O_WRONLY);
    assert_int_equal(pwrite(fd, bytes.data, bytes.size, (off_t)at), bytes.size);
    close(fd);
}

static void no_ruined_page_gives_a_wrong_answer(void **unused) {
    (void)unused;
    static store_model model;
    static uint8_t sound[4 << 20], zeros[PAGE];
    model = (store_model){.luck = {test_seed()}};
    for (int i = 0; i < 25; i++) model_commit(&model, store);
    close_store();
    bsk_bytes database = disk_content(disk, DATABASE);
    memcpy(sound, database.data, database.size);
    int reported = 0;
    for (size_t at = 0; at < database.size; at += PAGE) {
        overwrite(DATABASE, 0, (bsk_bytes){sound, database.size});
        overwrite(DATABASE, at,
                  dice_roll(&model.luck, 2) ? filler(at, PAGE) : (bsk_bytes){zeros, PAGE});
        bsk_err err = disk_open_store(disk, NULL, &store);
        if (!err) err = model_compare(&model, store);
        if (err) assert_err(err, BSK_EDAMAGED);
        reported += err != BSK_OK;
        crash();
        unlink(path_of(WAL));
        unlink(path_of(MARK));
    }
    assert_true(reported > 3);
}

static void a_key_that_has_become_null_hides_no_row(void **unused) {
    (void)unused;
    assert_ok(commit_ops(store, PUT(T, B("Key"), B("v"))));
    close_store();
    /* In the index, SQLite's types for a blob of 13 bytes and a small rowid, and then the key. */
    bsk_bytes all = disk_content(disk, DATABASE), entry = B("\x26\x01T\0\0\0\5tableKey");
    const char *at = memmem(all.data, all.size, entry.data, entry.size);
    assert_non_null(at);
    flip(DATABASE, (size_t)(at - (const char *)all.data), 0x26);
    open_store();
    assert_err(store->scan(store, T, B("Key"), list_row, &(listing){0}), BSK_EDAMAGED);
    assert_err(try_get(store, T, B("Key")), BSK_EDAMAGED);
}

static void a_second_open_is_refused_and_disturbs_nothing(void **unused) {
    (void)unused;
    bsk_store *second;
    append_records(0, 1);
    assert_err(bsk_sqlite_open(path_of("."), NULL, &second), BSK_EEXISTS);
    assert_contains(bsk_detail(), "already in use");
    append_records(1, 2);
    crash();
    open_store();
    assert_int_equal(extent_in(store, L).end, 2);
}

static void meddle(const char *statements) {
    close_store();
    disk_sql(disk, statements);
}

static void an_edited_record_and_a_dropped_table_are_damage(void **unused) {
    (void)unused;
    append_records(0, 3);
    meddle("UPDATE records SET time_ns = time_ns + 1 WHERE first = 1");
    open_store();
    assert_refusal(store->read(store, L, 0, list_record, &(listing){0}), BSK_EDAMAGED,
                   "a record's head fails its checksum");
    meddle("DROP TABLE records");
    assert_refusal(disk_open_store(disk, NULL, &store), BSK_EDAMAGED, "no such table");
}

static void opening_makes_folders_and_names_bad_arguments(void **unused) {
    (void)unused;
    close_store();
    assert_err(bsk_sqlite_open("", NULL, &store), BSK_EINVAL);
    assert_err(bsk_sqlite_open(path_of("a"), &(bsk_sqlite_options){0}, &store), BSK_EINVAL);
    assert_err(
        bsk_sqlite_open(path_of("a"), BSK_OPTIONS(bsk_sqlite_options, .vfs = "none"), &store),
        BSK_EINVAL);
    assert_err(bsk_sqlite_open(path_of(DATABASE), NULL, &store), BSK_ESYSTEM);
    assert_contains(bsk_detail(), "Not a directory");
    assert_ok(bsk_sqlite_open(path_of("a/file:b?mode=ro//c/"), NULL, &store));
    append_records(0, 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_flipped_bit_in_any_frame_of_the_wal_is_reported),
        TEST(a_lost_wal_is_reported_until_the_mark_is_removed),
        TEST(a_torn_mark_is_ignored),
        TEST(a_cut_or_missing_database_is_refused),
        TEST(a_newer_or_foreign_database_is_refused),
        TEST(damaged_data_is_named_and_kept_while_the_rest_is_served),
        TEST(no_ruined_page_gives_a_wrong_answer),
        TEST(a_key_that_has_become_null_hides_no_row),
        TEST(a_second_open_is_refused_and_disturbs_nothing),
        TEST(an_edited_record_and_a_dropped_table_are_damage),
        TEST(opening_makes_folders_and_names_bad_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
