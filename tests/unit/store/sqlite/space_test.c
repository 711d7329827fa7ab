/* Full disks, the size cap, and what the store spends. */
#include "support/check.h"
#include "support/heap.h"
#include "support/store_model.h"
#include "support/vfs.h"
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define L B("log")
#define T B("table")

enum { MIB = 1 << 20, RECORD_BYTES = 50000 };

static test_disk *disk;
static bsk_store *store;
static uint64_t end; /* of the log */

static int set_up(void **unused) {
    (void)unused;
    disk = disk_new(test_seed());
    end = 0;
    return 0;
}

static int tear_down(void **unused) {
    (void)unused;
    bsk_store_close(store);
    store = NULL;
    disk_free(disk);
    return 0;
}

static void open_store(const bsk_sqlite_options *options) {
    assert_ok(disk_open_store(disk, options, &store));
}

static void crash_and_open(void) {
    disk_cut_power(disk);
    bsk_store_close(store);
    disk_reboot(disk);
    open_store(NULL);
}

static int64_t bytes_on_disk(void) {
    return disk_size(disk, "store.db") + disk_size(disk, "store.db-wal");
}

static bsk_err append(void) {
    bsk_err err = commit_ops(store, APPEND(L, end, 1, 0, filler(end, RECORD_BYTES)));
    end += !err;
    return err;
}

static bsk_err append_bytes(int bytes) {
    bsk_err err = BSK_OK;
    for (; !err && bytes > 0; bytes -= RECORD_BYTES) err = append();
    return err;
}

static bool is_next(void *next, const bsk_record *record) {
    bool right = record->first == *(uint64_t *)next &&
                 bsk_bytes_equal(record->data, filler(record->first, RECORD_BYTES));
    *(uint64_t *)next += right;
    return right;
}

static void check_log(uint64_t start) {
    assert_int_equal(extent_in(store, L).start, start);
    assert_ok(store->read(store, L, 0, is_next, &start));
    assert_int_equal(start, end);
    assert_int_equal(extent_in(store, L).end, end);
}

static void a_full_disk_refuses_appends_but_opens_reads_and_trims(void **unused) {
    (void)unused;
    open_store(NULL);
    disk_set_room(disk, 6 * MIB);
    assert_err(append_bytes(7 * MIB), BSK_EFULL);
    assert_contains(bsk_detail(), "disk is full");
    assert_true(end * RECORD_BYTES > 2 * MIB);
    check_log(0);
    disk_set_room(disk, 0);
    crash_and_open();
    check_log(0);
    assert_err(append_bytes(MIB), BSK_EFULL);

    uint64_t start = end - 2;
    assert_ok(commit_ops(store, TRIM(L, start), PUT(T, B("k"), B("v"))));
    assert_ok(append_bytes(MIB));
    assert_err(append_bytes(7 * MIB), BSK_EFULL);
    disk_set_room(disk, DISK_ENDLESS);
    assert_ok(append_bytes(MIB));
    crash_and_open();
    check_log(start);
}

static void appends_reuse_trimmed_pages_though_the_room_set_aside_was_lost(void **unused) {
    (void)unused;
    open_store(NULL);
    assert_ok(append_bytes(MIB));
    bsk_store_close(store);
    char path[300];
    snprintf(path, sizeof path, "%s/store.db", disk_folder(disk));
    assert_int_equal(truncate(path, disk_size(disk, "store.db") - 8192), 0);
    disk_set_room(disk, 0);
    open_store(NULL);
    assert_err(append(), BSK_EFULL);
    assert_ok(commit_ops(store, TRIM(L, 4))); /* too little for the file to be cut */
    assert_ok(append());
    check_log(4);
}

static void a_write_refused_for_room_never_happens(void **unused) {
    (void)unused;
    static store_model model;
    model = (store_model){.luck = {test_seed()}, .faulty = true};
    open_store(NULL);
    for (int round = 0; round < 6; round++) {
        disk_set_room(disk, dice_roll(&model.luck, 40000));
        while (append() == BSK_OK) {
        }
        for (int i = 0; i < 20; i++) assert_true(model_commit(&model, store));
        model_check(&model, store);
        crash_and_open();
        model_check(&model, store);
        check_log(0);
        disk_set_room(disk, DISK_ENDLESS);
        assert_ok(append());
    }
    assert_true(model.failed > 0 && model.accepted > 0);
}

static void a_write_too_big_for_the_disk_spoils_no_other(void **unused) {
    (void)unused;
    open_store(NULL);
    disk_set_room(disk, 2 * MIB);
    bsk_write *writes[] = {
        &WRITE(B("a"), 0, PUT(T, B("a"), B("1"))),
        &WRITE(B("b"), 0, PUT(T, B("b"), filler(0, 5 * MIB))),
        &WRITE(B("c"), 0, APPEND(L, 0, 1, 0, B("x"))),
    };
    store->commit(store, writes, COUNT_OF(writes));
    assert_ok(writes[0]->result);
    assert_err(writes[1]->result, BSK_EFULL);
    assert_ok(writes[2]->result);
    crash_and_open();
    assert_string_equal(table_text(store, T, B("")), "a=1 ");
    assert_string_equal(log_text(store, L, 0), "0+1@0:x ");
}

/* Through the real VFS, which does not call this error a full disk. */
static void a_limit_on_file_size_is_a_full_disk(void **unused) {
    (void)unused;
    struct rlimit before;
    assert_ok(bsk_sqlite_open(disk_folder(disk), NULL, &store));
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){2 * MIB, before.rlim_max});
    bsk_err err = append_bytes(3 * MIB);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_err(err, BSK_EFULL);
    assert_true(end * RECORD_BYTES > MIB);
    assert_ok(append());
    check_log(0);
}

static void the_cap_refuses_only_appends_and_a_trim_lifts_it_at_once(void **unused) {
    (void)unused;
    open_store(BSK_OPTIONS(bsk_sqlite_options, .max_bytes = 2 * MIB));
    for (int round = 0; round < 3; round++) {
        assert_err(append_bytes(3 * MIB), BSK_EFULL);
        assert_contains(bsk_detail(), "its limit is 2097152 bytes");
        assert_in_range(extent_in(store, L).bytes, 2 * MIB * 8 / 10, 2 * MIB);
        assert_ok(commit_ops(store, PUT(T, B("k"), B("v"))));
        assert_ok(commit_ops(store, TRIM(L, end - 1)));
    }
    check_log(end - 1);
}

static bsk_store_usage usage(void) {
    bsk_store_usage out;
    assert_ok(store->usage(store, &out));
    return out;
}

static bsk_err append_to_reserve(size_t size) {
    static uint8_t data[17 * MIB];
    bsk_write write = WRITE(T, 0, APPEND(T, extent_in(store, T).end, 1, 0, {data, size}));
    write.uses_reserve = true;
    return commit_one(store, &write);
}

static void a_store_at_its_cap_has_a_bounded_reserve_for_the_largest_dead_letter(void **unused) {
    (void)unused;
    open_store(BSK_OPTIONS(bsk_sqlite_options, .max_bytes = 16 * MIB));
    assert_err(commit_ops(store, APPEND(L, 0, 1, 0, filler(0, 6 * MIB)),
                          APPEND(L, 1, 1, 0, filler(0, 6 * MIB)),
                          APPEND(L, 2, 1, 0, filler(0, 6 * MIB))),
               BSK_EFULL);
    assert_false(usage().full);
    assert_err(append_bytes(17 * MIB), BSK_EFULL);
    assert_true(usage().full);
    assert_int_equal(usage().limit, 16 * MIB);
    assert_in_range(usage().bytes, 16 * MIB - RECORD_BYTES, 16 * MIB + RECORD_BYTES);
    assert_ok(append_to_reserve(17 * MIB));
    assert_ok(append_to_reserve(17 * MIB));
    assert_refusal(append_to_reserve(1), BSK_EFULL, "its reserve is used up");
    assert_err(append(), BSK_EFULL);
    assert_ok(commit_ops(store, PUT(T, B("acks"), B("v")), DROP(T), TRIM(L, end / 2)));
    AWAIT_DISK(!usage().full);
    assert_ok(append());
}

static void messages_in_rows_count_against_the_cap_within_one_commit(void **unused) {
    (void)unused;
    open_store(BSK_OPTIONS(bsk_sqlite_options, .max_bytes = 3 * MIB));
    bsk_write *writes[] = {
        &WRITE(B("a"), 0, PUT(T, B("a"), filler(0, 2 * MIB))),
        &WRITE(B("b"), 0, PUT(T, B("b"), filler(0, 2 * MIB))),
        &WRITE(B("c"), 0, APPEND(L, 0, 1, 0, filler(0, 2 * MIB))),
        &WRITE(B("d"), 0, APPEND(L, 0, 1, 0, B("x"))),
    };
    writes[0]->message_bytes = writes[1]->message_bytes = 2 * MIB;
    store->commit(store, writes, COUNT_OF(writes));
    for (size_t i = 0; i < COUNT_OF(writes); i++)
        assert_err(writes[i]->result, i % 3 ? BSK_EFULL : BSK_OK);
    assert_err(commit_one(store, writes[1]), BSK_EFULL);
    assert_true(usage().full);
}

static void messages_in_rows_leave_a_full_disk_room_for_small_puts(void **unused) {
    (void)unused;
    open_store(NULL);
    assert_ok(append());
    disk_set_room(disk, MIB);
    for (size_t n = 0;; n++) {
        bsk_write write = WRITE(T, 0, PUT(T, filler(n, 8), filler(0, 9000)));
        write.message_bytes = 9000;
        if (commit_one(store, &write)) break;
    }
    assert_true(usage().full);
    assert_ok(commit_ops(store, PUT(T, B("acks"), filler(0, 40000))));
}

static void appends_stop_while_the_disk_has_room_for_the_rest(void **unused) {
    (void)unused;
    open_store(NULL);
    assert_ok(append_bytes(MIB));
    bsk_store_close(store);
    open_store(BSK_OPTIONS(bsk_sqlite_options, .min_free_bytes = UINT64_MAX));
    assert_true(usage().full);
    assert_refusal(append(), BSK_EFULL, "bytes that are kept free");
    assert_ok(append_to_reserve(MIB));
    assert_ok(commit_ops(store, PUT(T, B("acks"), B("v")), TRIM(L, 3)));
    check_log(3);
}

static void by_default_a_twentieth_of_the_disk_or_a_gibibyte_stays_free(void **unused) {
    (void)unused;
    assert_ok(bsk_sqlite_open(disk_folder(disk), NULL, &store));
    /* Other programs use the disk too, so this waits for a moment at which they do not. */
    for (int tries = 0;; disk_pause(tries++, "the limit leaves the default free")) {
        struct statvfs real;
        assert_int_equal(statvfs(disk_folder(disk), &real), 0);
        uint64_t share = real.f_blocks * real.f_frsize / 20,
                 kept = share < 1 << 30 ? share : 1 << 30;
        uint64_t reach = usage().bytes + real.f_bavail * real.f_frsize;
        if (usage().limit == (reach > kept ? reach - kept : 1)) break;
    }
}

static void a_refusal_by_the_disk_shows_as_full_until_an_append_fits(void **unused) {
    (void)unused;
    open_store(NULL);
    disk_set_room(disk, 2 * MIB);
    assert_err(append_bytes(3 * MIB), BSK_EFULL);
    assert_true(usage().full);
    disk_set_room(disk, DISK_ENDLESS);
    assert_ok(append());
    assert_false(usage().full);
}

static void a_full_disk_takes_a_trim_whose_rest_it_has_no_room_for(void **unused) {
    (void)unused;
    open_store(NULL);
    assert_ok(commit_ops(store, APPEND(L, 0, 2, 0, filler(0, 3 * MIB))));
    bsk_store_close(store);
    disk_set_room(disk, 0);
    open_store(NULL);
    assert_ok(commit_ops(store, TRIM_INSIDE(L, 1, 1, 0, filler(1, 2 * MIB))));
    assert_int_equal(extent_in(store, L).start, 1);
    assert_int_equal(extent_in(store, L).bytes, 3 * MIB);
}

static void a_full_disk_takes_a_drop_and_the_space_comes_back(void **unused) {
    (void)unused;
    open_store(NULL);
    disk_set_room(disk, 8 * MIB);
    assert_err(append_bytes(9 * MIB), BSK_EFULL);
    disk_set_room(disk, 0);
    assert_ok(commit_ops(store, DROP(L)));
    AWAIT_DISK(bytes_on_disk() < 2 * MIB);
    crash_and_open();
    end = 0;
    assert_ok(append_bytes(MIB));
    check_log(0);
}

static void disk_space_comes_back_after_a_trim(void **unused) {
    (void)unused;
    open_store(NULL);
    assert_ok(append_bytes(12 * MIB));
    assert_true(bytes_on_disk() > 12 * MIB);
    assert_ok(commit_ops(store, TRIM(L, end - 2)));
    AWAIT_DISK(bytes_on_disk() < 2 * MIB);
    crash_and_open();
    check_log(end - 2);
}

typedef struct {
    atomic_bool stuck, done;
    bsk_err result;
    uint64_t next;
} reader;

static bool dawdle(void *user, const bsk_record *record) {
    reader *r = user;
    for (int tries = 0; !r->done; r->stuck = true) disk_pause(tries, "");
    if (record->first != r->next++) r->next = UINT64_MAX;
    return r->next != UINT64_MAX;
}

static void *read_slowly(void *user) {
    ((reader *)user)->result = store->read(store, L, 0, dawdle, user);
    return NULL;
}

static void *read_without_a_pause(void *user) {
    reader *r = user;
    for (uint64_t next = 0; !r->done && !r->result; next = 0)
        r->result = store->read(store, L, 0, is_next, &next);
    return NULL;
}

static void readers_that_never_end_leave_the_wal_bounded(void **unused) {
    (void)unused;
    static reader readers[3];
    pthread_t threads[3];
    open_store(NULL);
    assert_ok(append_bytes(MIB));
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, i ? read_without_a_pause : read_slowly, &readers[i]);
    AWAIT_DISK(readers[0].stuck);
    disk_set_sync_delay(disk, 200);
    bsk_err err = BSK_OK;
    for (size_t n = 0; !err && n < 100; n++) /* 30 MB through the WAL */
        err = commit_ops(store, PUT(T, B("k"), filler(n, 300000)));
    int64_t size = bytes_on_disk();
    if (!err) err = commit_ops(store, TRIM(L, end - 1));
    for (int i = 0; i < 3; i++) readers[i].done = true;
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    assert_ok(err);
    for (int i = 0; i < 3; i++) assert_ok(readers[i].result);
    assert_true(size < 10 * MIB);
    assert_true(readers[0].next < end); /* overtaken by the trim, it ended and saw no gap */
}

static void a_look_up_allocates_nothing_and_a_hot_row_is_stored_once(void **unused) {
    (void)unused;
    static test_heap heap;
    static bsk_op ops[100];
    open_store(BSK_OPTIONS(bsk_sqlite_options, .allocator = heap_allocator(&heap)));
    for (size_t i = 0; i < COUNT_OF(ops); i++) ops[i] = PUT(T, filler(i, 8), filler(i, 1000));
    assert_ok(commit_one(store, &(bsk_write){.ops = ops, .op_count = COUNT_OF(ops)}));
    assert_ok(store->scan(store, T, ops[0].key, list_row, &(listing){.visits_left = 1}));
    long calls = heap.calls;
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        assert_ok(store->scan(store, T, ops[i].key, list_row, &(listing){.visits_left = 1}));
    assert_int_equal(heap.calls, calls);

    disk_set_room(disk, 0);
    assert_ok(commit_ops(store, PUT(T, B("k"), filler(0, 5 * MIB)), PUT(T, B("k"), B("v"))));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_full_disk_refuses_appends_but_opens_reads_and_trims),
        TEST(appends_reuse_trimmed_pages_though_the_room_set_aside_was_lost),
        TEST(a_write_refused_for_room_never_happens),
        TEST(a_write_too_big_for_the_disk_spoils_no_other),
        TEST(a_limit_on_file_size_is_a_full_disk),
        TEST(the_cap_refuses_only_appends_and_a_trim_lifts_it_at_once),
        TEST(a_store_at_its_cap_has_a_bounded_reserve_for_the_largest_dead_letter),
        TEST(messages_in_rows_count_against_the_cap_within_one_commit),
        TEST(messages_in_rows_leave_a_full_disk_room_for_small_puts),
        TEST(appends_stop_while_the_disk_has_room_for_the_rest),
        TEST(by_default_a_twentieth_of_the_disk_or_a_gibibyte_stays_free),
        TEST(a_refusal_by_the_disk_shows_as_full_until_an_append_fits),
        TEST(a_full_disk_takes_a_trim_whose_rest_it_has_no_room_for),
        TEST(disk_space_comes_back_after_a_trim),
        TEST(a_full_disk_takes_a_drop_and_the_space_comes_back),
        TEST(readers_that_never_end_leave_the_wal_bounded),
        TEST(a_look_up_allocates_nothing_and_a_hot_row_is_stored_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
