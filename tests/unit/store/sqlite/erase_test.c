/* What is removed leaves nothing behind: not its bytes in the files, nor a slot or a lease. */
#include "store/sqlite/records.h"
#include "store/sqlite/rows.h"
#include "support/check.h"
#include "support/disk_fixture.h"
#include "support/seed.h"
#include "support/store_ops.h"
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define L B("log")
#define T B("table")

enum { MIB = 1 << 20, MOST_ITEMS = 20000, TAG_BYTES = 8, LOGS = 4, KEYS = 300 };

/* Each record or row is an item, whose bytes are its own tag over and over. */
static enum { UNWRITTEN, LIVE, REMOVED } items[MOST_ITEMS];

static bsk_bytes tagged(uint32_t item, size_t size) {
    static _Thread_local char data[4 * MIB];
    char tag[16];
    snprintf(tag, sizeof tag, "<#%05u>", item);
    for (size_t i = 0; i < size; i++) data[i] = tag[i % TAG_BYTES];
    return (bsk_bytes){data, size};
}

static bool holds(uint32_t item) {
    return disk_holds(disk, tagged(item, TAG_BYTES));
}

static void assert_no_removed_item_in(const char *name) {
    bsk_bytes all = disk_content(disk, name);
    const char *start = all.data;
    for (size_t at = 0; at + TAG_BYTES <= all.size; at++) {
        const char *tag = start + at;
        if (tag[0] != '<' || tag[1] != '#' || tag[TAG_BYTES - 1] != '>') continue;
        char *end;
        uint32_t item = (uint32_t)strtoul(tag + 2, &end, 10);
        if (end == tag + TAG_BYTES - 1 && item < MOST_ITEMS && items[item] == REMOVED)
            fail_at(HERE, "item %u is at byte %zu of %s", item, at, name);
    }
}

/* Logs and one table of items. An item's number is its record's time. */
typedef struct {
    dice luck;
    uint32_t next_item, in_row[KEYS];
    struct {
        uint32_t start, end, items[MOST_ITEMS];
    } logs[LOGS];
} workload;

static size_t random_size(dice *d) {
    static const uint32_t sizes[] = {40, 300, 300, 2000, 9000, 26000};
    return TAG_BYTES + dice_roll(d, sizes[dice_roll(d, COUNT_OF(sizes))]);
}

static void change_a_log(workload *w) {
    uint32_t n = dice_roll(&w->luck, LOGS), roll = dice_roll(&w->luck, 100);
    bsk_bytes name = filler(n, 4);
    uint32_t *start = &w->logs[n].start, *end = &w->logs[n].end;
    if (roll < 95) {
        uint32_t item = w->logs[n].items[*end] = ++w->next_item;
        items[item] = LIVE;
        assert_ok(
            commit_ops(store, APPEND(name, *end, 1, item, tagged(item, random_size(&w->luck)))));
        ++*end;
        return;
    }
    uint32_t to = roll == 99 ? *end : *start + dice_roll(&w->luck, *end - *start + 1);
    assert_ok(commit_ops(store, roll == 99 ? DROP(name) : TRIM(name, to)));
    while (*start < to) items[w->logs[n].items[(*start)++]] = REMOVED;
    if (roll == 99) *start = *end = 0;
}

/* A tenth of the keys are long enough to overflow in the index. */
static bsk_bytes key_of(uint32_t row, uint32_t item, char *space) {
    bsk_bytes tags = tagged(item, row % 10 ? TAG_BYTES : 2000 + row * 10);
    memcpy(space, filler(row, 2).data, 2);
    memcpy(space + 2, tags.data, tags.size);
    return (bsk_bytes){space, 2 + tags.size};
}

static void change_a_row(workload *w) {
    char space[6000];
    uint32_t row = dice_roll(&w->luck, KEYS), old = w->in_row[row];
    uint32_t item = w->in_row[row] = old ? 0 : ++w->next_item;
    bsk_bytes key = key_of(row, old ? old : item, space);
    assert_ok(
        commit_ops(store, old ? ERASE(T, key) : PUT(T, key, tagged(item, random_size(&w->luck)))));
    items[old ? old : item] = old ? REMOVED : LIVE;
}

static bool count_record(void *count, const bsk_record *record) {
    *(uint32_t *)count += items[record->time_ns] == LIVE;
    return true;
}

static bool count_row(void *count, bsk_bytes key, bsk_bytes value) {
    (void)key, (void)value;
    return ++*(uint32_t *)count;
}

/* The engine's checksums show whether a live byte was zeroed. */
static void assert_every_live_item_is_read(void) {
    uint32_t found = 0, live = 0;
    for (uint32_t n = 0; n < LOGS; n++)
        assert_ok(store->read(store, filler(n, 4), 0, count_record, &found));
    assert_ok(store->scan(store, T, B(""), count_row, &found));
    for (size_t i = 0; i < MOST_ITEMS; i++) live += items[i] == LIVE;
    assert_int_equal(found, live);
}

static void no_byte_of_what_was_removed_is_in_a_closed_store(void **unused) {
    (void)unused;
    static workload w;
    w = (workload){.luck = {test_seed()}};
    for (int round = 0; round < 8; round++) {
        for (int i = 0; i < 600; i++) (dice_roll(&w.luck, 2) ? change_a_log : change_a_row)(&w);
        close_store();
        assert_no_removed_item_in("store.db");
        assert_no_removed_item_in("store.db-wal");
        open_store();
        assert_every_live_item_is_read();
    }
    close_store();
    assert_int_equal(disk_sql(disk, "SELECT integrity_check = 'ok' FROM pragma_integrity_check"),
                     1);
}

static void an_open_store_on_a_full_disk_erases_a_record_larger_than_its_wal(void **unused) {
    (void)unused;
    assert_ok(commit_ops(store, APPEND(L, 0, 1, 0, tagged(1, 4 * MIB))));
    assert_ok(commit_ops(store, APPEND(L, 1, 2, 0, B("<#00002> and the rest")),
                         PUT(T, B("k"), B("<#00003>"))));
    assert_ok(commit_ops(store, APPEND(T, 0, 1, 0, filler(0, 2 * MIB))));
    close_store(); /* which cuts the WAL to its least */
    disk_set_room(disk, 0);
    open_store();
    assert_true(holds(1) && holds(2) && holds(3));
    assert_ok(commit_ops(store, TRIM_INSIDE(L, 2, 1, 0, B("rest")), ERASE(T, B("k"))));
    for (int tries = 0; holds(1) || holds(2) || holds(3); tries += 50) {
        disk_set_room(disk, 0); /* another program takes whatever is given back */
        for (int i = 0; i < 50; i++) disk_pause(tries, "the items are erased");
    }
    assert_string_equal(log_text(store, L, 0), "2+1@0:rest ");
    assert_ok(store->read(store, T, 0, list_record, &(listing){0}));
}

static void *append_and_trim(void *done) {
    for (uint64_t n = 0; !*(atomic_bool *)done; n++)
        if (commit_ops(store, APPEND(T, n, 1, 0, filler(n % 999, 20000)),
                       TRIM(T, n > 9 ? n - 9 : 0)))
            break;
    return NULL;
}

static void steady_trimming_does_not_put_an_erasure_off(void **unused) {
    (void)unused;
    static atomic_bool done;
    pthread_t writer;
    disk_set_sync_delay(disk, 2000);
    assert_ok(commit_ops(store, APPEND(L, 0, 1, 0, tagged(1, 500))));
    assert_ok(
        commit_ops(store, APPEND(L, 1, 1, 0, filler(0, 5 * MIB)))); /* enough for a checkpoint */
    assert_ok(commit_ops(store, PUT(T, B("k"), B("v"))));
    assert_ok(commit_ops(store, TRIM(L, 1)));
    assert_int_equal(pthread_create(&writer, NULL, append_and_trim, &done), 0);
    for (int tries = 0; holds(1); tries += 50)
        for (int i = 0; i < 50; i++) disk_pause(tries, "the item is erased");
    done = true;
    pthread_join(writer, NULL);
}

static void an_erasure_that_a_power_cut_stops_is_taken_up_again(void **unused) {
    (void)unused;
    dice d = {test_seed()};
    bool cut = true;
    for (long n = 1; cut; n += 1 + dice_roll(&d, 3)) {
        tear_down(NULL);
        disk = disk_new(test_seed() + (uint64_t)n);
        open_store();
        assert_ok(commit_ops(store, APPEND(L, 0, 1, 0, tagged(1, 20000)),
                             APPEND(T, 0, 1, 0, filler(0, 8500))));
        assert_ok(commit_ops(store, DROP(L)));
        disk_fault_at(disk, DISK_POWER_CUT, DISK_CHANGE, n);
        close_store();
        cut = disk_faulted(disk);
        disk_reboot(disk);
        open_store();
        assert_ok(store->read(store, T, 0, list_record, &(listing){0}));
        assert_int_equal(extent_in(store, T).end, 1);
        close_store();
        assert_false(holds(1));
    }
}

/* As if the store had made that many logs. */
static void reopen_after_making(uint64_t logs) {
    char path[300];
    snprintf(path, sizeof path, "%s/store.db", disk_folder(disk));
    close_store();
    bsk_sql sql;
    assert_ok(bsk_sql_open(&sql, &(bsk_sql_place){path, NULL, &(bsk_allocator){0}}));
    assert_ok(bsk_sql_put_numbers(&sql, bsk_sql_counter("logs"), &logs, 1));
    bsk_sql_close(&sql);
    open_store();
}

static void making_and_removing_logs_leaves_nothing_and_has_no_limit(void **unused) {
    (void)unused;
    assert_ok(commit_ops(store, APPEND(L, 0, 1, 0, B("stays"))));
    reopen_after_making(BSK_SQL_SLOTS - 100);
    close_store();
    const char *count = "SELECT (SELECT count(*) FROM rows) + (SELECT count(*) FROM records)";
    int64_t before = disk_sql(disk, count);
    open_store();
    for (size_t n = 0; n < 200; n++) {
        bsk_bytes name = filler(n, 12);
        assert_ok(commit_one(
            store, &WRITE(name, 0, n % 2 ? APPEND(name, 0, 1, 0, name) : BEGIN(name, 1, 0))));
        assert_int_equal(extent_in(store, name).end, 1);
        assert_ok(commit_one(store, &WRITE(name, 0, DROP(name), RELEASE)));
    }
    assert_string_equal(log_text(store, L, 0), "0+1@0:stays ");
    close_store();
    assert_int_equal(disk_sql(disk, count), before);
    assert_false(disk_holds(disk, filler(199, 12)));
}

static void a_mark_that_names_a_deleted_stub_is_only_old(void **unused) {
    (void)unused;
    char path[300], mark[24];
    assert_ok(commit_ops(store, APPEND(L, 0, 1, 0, B("a"))));
    memcpy(mark, disk_content(disk, "store.mark").data, sizeof mark);
    assert_ok(commit_ops(store, DROP(L)));
    close_store();
    snprintf(path, sizeof path, "%s/store.mark", disk_folder(disk));
    FILE *file = fopen(path, "w"); /* the mark is never synced, so a power cut may do this */
    assert_int_equal(fwrite(mark, sizeof mark, 1, file), 1);
    fclose(file);
    open_store();
    assert_int_equal(extent_in(store, L).end, 0);
}

static bsk_err make_log(int64_t time_ns) {
    return commit_ops(store, APPEND(L, 0, 1, time_ns, filler(0, 100000)),
                      APPEND(L, 1, 1, time_ns, B("b")));
}

static void *remake_log(void *result) {
    bsk_store_usage usage = {.bytes = UINT64_MAX};
    bsk_err err = commit_ops(store, DROP(L));
    while (!err && usage.bytes > 100000) { /* until it has been swept, which frees its slot */
        disk_pause(0, "");
        err = store->usage(store, &usage);
    }
    *(bsk_err *)result = err ? err : make_log(2);
    return NULL;
}

static bool remake_meanwhile(void *latest_time, const bsk_record *record) {
    pthread_t other;
    bsk_err err = BSK_OK;
    *(int64_t *)latest_time = record->time_ns;
    if (record->first == 0 && !pthread_create(&other, NULL, remake_log, &err))
        pthread_join(other, NULL);
    return !err;
}

static void a_read_shows_nothing_of_a_log_that_takes_its_name_and_slot(void **unused) {
    (void)unused;
    int64_t seen = 0;
    assert_ok(make_log(1));
    reopen_after_making(BSK_SQL_SLOTS);
    assert_ok(store->read(store, L, 0, remake_meanwhile, &seen));
    assert_int_equal(seen, 1);
    assert_int_equal(extent_in(store, L).last_time_ns, 2);
    close_store();
    assert_int_equal(disk_sql(disk, "SELECT max(id) >> 43 FROM records"), 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(no_byte_of_what_was_removed_is_in_a_closed_store),
        TEST(an_open_store_on_a_full_disk_erases_a_record_larger_than_its_wal),
        TEST(steady_trimming_does_not_put_an_erasure_off),
        TEST(an_erasure_that_a_power_cut_stops_is_taken_up_again),
        TEST(making_and_removing_logs_leaves_nothing_and_has_no_limit),
        TEST(a_mark_that_names_a_deleted_stub_is_only_old),
        TEST(a_read_shows_nothing_of_a_log_that_takes_its_name_and_slot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
