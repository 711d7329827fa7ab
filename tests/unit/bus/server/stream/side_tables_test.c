/* Ids, delayed messages and latest values in the store: checked, copied and erased. */
#include "bus/server/stream/side_tables.h"
#include "support/bus_stream.h"
#include "support/postgres_server.h"
#include "support/seed.h"
#include "support/store_ops.h"
#include "support/vfs.h"
#include <busker/admin.h>
#include <busker/recovery.h>
#include <stdio.h>

#define HOUR_MS INT64_C(3600000)
#define KEY(text) .key = bsk_text(text)
#define FILTER(pattern) .match_keys = (const char *[]){pattern}, .match_key_count = 1

static void trim_to(test_bus *b, uint64_t offset) {
    assert_ok(bsk_trim(b->bus, STREAM,
                       BSK_OPTIONS(bsk_repair_options, .to = BSK_FROM_OFFSET, .to_offset = offset),
                       PATIENCE_MS, NULL));
}

static int latest_of(test_bus *b, bsk_bytes key) {
    bsk_delivery *value;
    bsk_err err = bsk_get_latest(b->bus, STREAM, key, PATIENCE_MS, &value);
    if (err == BSK_ENOTFOUND) return -1;
    assert_ok(err);
    int number = number_of(value);
    bsk_latest_free(value);
    return number;
}

/* The log ends at 7, and has lost its first message. */
static test_bus *fill_stream(world *w) {
    test_bus *b = bus_start(w, NULL);
    assert_ok(bsk_retain_latest(b->bus, STREAM, true, PATIENCE_MS));
    bsk_producer *out = open_producer(b, STREAM, NULL);
    send_with(out, 0, KEY("trimmed"), .id = filler(0, BSK_ID_MAX));
    send_with(out, 1, KEY("a"));
    send_with(out, 2, KEY("gone"));
    send_with(out, 3, KEY("a"));
    send_with(out, 4, KEY("gone"), .deletes = true);
    send_with(out, 5, .key = filler(0, 600));
    publish_numbers(out, 6, 1);
    send_with(out, 7, .delay_ms = HOUR_MS);
    send_with(out, 99, .delay_ms = 2 * HOUR_MS, .schedule = "s");
    expect_results(out, "0 1 2 3 4 5 6 - -");
    trim_to(b, 1);
    bsk_consumer *in = join_group(b, FILTER("a"));
    ack_numbers(in, 1, 1);
    leave_group(b, in);
    send_with(out, 99, .id = filler(0, BSK_ID_MAX));
    expect_results(out, "=0");
    close_producer(b, out);
    assert_int_equal(latest_of(b, B("a")), 3);
    return b;
}

static void expect_all_of_it(world *w, bsk_store *store) {
    assert_ok(bsk_store_verify(store, NULL));
    test_bus *b = bus_start(w, BSK_OPTIONS(bsk_bus_options, .store = store));
    assert_int_equal(latest_of(b, B("trimmed")), 0);
    assert_int_equal(latest_of(b, B("a")), 3);
    assert_int_equal(latest_of(b, B("gone")), -1);
    assert_int_equal(latest_of(b, filler(0, 600)), 5);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    send_with(out, 99, .id = filler(0, BSK_ID_MAX));
    expect_results(out, "=0");
    bsk_consumer *in;
    assert_refusal(bsk_consumer_open(b->bus, STREAM, CONSUMER_WITH(.group = "g"), PATIENCE_MS, &in),
                   BSK_EINVAL, "key 'a'");
    take(join_group(b, FILTER("a")), 3, 1);
    assert_int_equal(info_of(b, STREAM).delayed, 2);
    assert_ok(bsk_cancel_scheduled(b->bus, STREAM, "s", NULL, PATIENCE_MS));
    bsk_sim_shift_wall_clock(w->sim, 3 * HOUR_MS);
    take(open_reader(b, .from = BSK_FROM_OFFSET, .from_offset = 7), 7, 1);
    assert_int_equal(info_of(b, STREAM).delayed, 0);
}

static const char *path_in(const test_folder *folder, const char *name, char out[static 300]) {
    snprintf(out, 300, "%s/%s", folder->path, name);
    return out;
}

static bsk_store *open_folder(const test_folder *folder, const char *name) {
    bsk_store *store;
    assert_ok(bsk_sqlite_open(path_in(folder, name, (char[300]){0}), NULL, &store));
    return store;
}

static void backups_and_copies_carry_all_of_it(void **state) {
    test_folder folder = folder_make();
    bsk_store *store = open_folder(&folder, "first"), *database;
    assert_ok(bsk_store_copy(fill_stream(*state)->store, store, NULL));
    bsk_store_close(store);
    char file[300], directory[300];
    assert_ok(bsk_sqlite_backup(path_in(&folder, "first", directory),
                                path_in(&folder, "backup", file), NULL));
    assert_ok(bsk_sqlite_restore(path_in(&folder, "restored", directory), file, NULL));

    postgres_server server;
    postgres_create(&server);
    assert_ok(bsk_postgres_open(server.url, NULL, &database));
    bsk_store *copies[] = {open_folder(&folder, "restored"), database,
                           open_folder(&folder, "back")};
    for (size_t i = 1; i < COUNT_OF(copies); i++)
        assert_ok(bsk_store_copy(copies[i - 1], copies[i], NULL));
    for (size_t i = 0; i < COUNT_OF(copies); i++) {
        world_renew(*state);
        expect_all_of_it(*state, world_adopt_store(*state, copies[i]));
    }
    world_renew(*state);
    postgres_destroy(&server);
    folder_remove(&folder);
}

typedef struct {
    uint8_t key[1000], value[1000];
    bsk_op put;
} copied_row;

static bool copy_row(void *user, bsk_bytes key, bsk_bytes value) {
    copied_row *row = user;
    row->put.key = (bsk_bytes){memcpy(row->key, key.data, key.size), key.size};
    row->put.value = (bsk_bytes){memcpy(row->value, value.data, value.size), value.size};
    return false;
}

/* The first row of the table whose key goes on with `rest`. */
static void find_row(test_bus *b, const char *table, const char *rest, copied_row *out) {
    *out = (copied_row){.put = {BSK_OP_PUT, .name = bsk_text(table)}};
    assert_ok(b->store->scan(b->store, bsk_text(table), B(""), copy_row, out));
    uint8_t from[100];
    size_t prefix = sizeof STREAM + sizeof(uint64_t);
    bsk_put(bsk_put(from, (bsk_bytes){out->key, prefix}), bsk_text(rest));
    assert_ok(b->store->scan(b->store, bsk_text(table), (bsk_bytes){from, prefix + strlen(rest)},
                             copy_row, out));
}

static void keep_line(void *user, const char *line) {
    snprintf(user, 512, "%s", line);
}

/* Applies `harm`, expects that finding, and mends the store with the other. */
static void expect_finding(test_bus *b, bsk_op harm, bsk_op mend, const char *finding) {
    char line[512] = "";
    assert_ok(commit_ops(b->store, harm));
    assert_refusal(bsk_store_verify(b->store, BSK_OPTIONS(bsk_verify_options, .damage = keep_line,
                                                          .user = line)),
                   BSK_EDAMAGED, "in 1 place");
    assert_contains(line, finding);
    assert_ok(commit_ops(b->store, mend));
    assert_ok(bsk_store_verify(b->store, NULL));
}

static void expect_of_value(test_bus *b, bsk_op row, bsk_bytes value, const char *finding) {
    expect_finding(b, PUT(row.name, row.key, value), row, finding);
}

static void expect_of_absence(test_bus *b, bsk_op row, const char *finding) {
    expect_finding(b, ERASE(row.name, row.key), row, finding);
}

static void verify_finds_ids_that_do_not_add_up(void **state) {
    test_bus *b = fill_stream(*state);
    copied_row row, other;
    find_row(b, "ids", "b", &row);
    expect_of_value(b, row.put, B("\x08"), "table ids, stream:s: a block of ids is malformed");
    expect_of_absence(b, row.put, "a run has 0 ids, but counts 1");
    find_row(b, "ids", "b", &other);
    other.value[2 + 1 + BSK_ID_MAX] = 8;
    expect_of_value(b, row.put, other.put.value, "offset 7, but the log ends at 7");
    other.key[other.put.key.size - 1] = 1;
    expect_finding(b, other.put, ERASE(other.put.name, other.put.key), "outside its run");
    find_row(b, "ids", "f", &row);
    expect_of_absence(b, row.put, "an id is missing from its filter");
    expect_of_value(b, row.put, B("\xff"), "a filter is malformed");
    find_row(b, "ids", "r", &row);
    expect_of_absence(b, row.put, "a row belongs to no run");
    expect_of_value(b, row.put, B("\x08\x01"), "IdRunsRow is damaged");
}

static void verify_finds_delayed_messages_that_do_not_add_up(void **state) {
    test_bus *b = fill_stream(*state);
    copied_row row;
    find_row(b, "delayed", "d", &row);
    expect_of_value(b, row.put, B("\x0a"), "a stored message is malformed");
    expect_of_absence(b, row.put, "1 messages wait, but the stream counts 2");
    find_row(b, "delayed", "n", &row);
    expect_of_absence(b, row.put, "names do not match");
    expect_of_value(b, row.put, B("\x08\x01"), "names do not match");
    find_row(b, "results", "", &row);
    expect_of_value(b, row.put, B("\x08\x09"), "the log ends at 7");
    expect_of_value(b, row.put, B("\x08\x01\x10\x01"), "incomplete");
}

static void verify_finds_latest_values_that_differ_from_the_log(void **state) {
    test_bus *b = fill_stream(*state);
    copied_row row, other;
    find_row(b, "latest", "a", &row);
    find_row(b, "latest", "trimmed", &other);
    expect_of_absence(b, row.put, "table latest, stream:s: the key of offset 1 has no value");
    expect_of_value(b, row.put, other.put.value, "no value of its row's key");
    find_row(b, "latest", "a", &other);
    other.value[other.put.value.size - 1] ^= 1;
    expect_of_value(b, row.put, other.put.value, "differs from its message");

    bsk_producer *out = open_producer(b, STREAM, NULL);
    send_with(out, 7, KEY("a"));
    expect_results(out, "7");
    assert_int_equal(latest_of(b, B("a")), 7);
    find_row(b, "latest", "a", &other);
    expect_of_value(b, other.put, row.put.value, "the key of offset 7 has an older value");
}

static void verify_finds_rows_that_belong_to_no_stream(void **state) {
    test_bus *b = fill_stream(*state);
    const bsk_bytes tables[] = {B("ids"), B("delayed"), B("latest")};
    const bsk_bytes keys[] = {B(STREAM "\0\xff\xff\xff\xff\xff\xff\xff\xff"),
                              B("stream:t\0numbers.k"), B(STREAM), B("")};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (size_t k = 0; k < COUNT_OF(keys); k++)
            expect_finding(b, PUT(tables[i], keys[k], B("")), ERASE(tables[i], keys[k]),
                           k < 2 ? "unknown generation" : "malformed");
}

static store_fault spare_latest_values(void *user, const bsk_write *write) {
    (void)user;
    return write_touches(write, BSK_OP_ERASE, "latest") ? STORE_LATE : STORE_WORKS;
}

static void verify_accepts_rows_that_are_yet_to_be_erased(void **state) {
    test_bus *b = fill_stream(*state);
    memory_store_judge(b->store, spare_latest_values, NULL);
    assert_ok(bsk_retain_latest(b->bus, STREAM, false, PATIENCE_MS));
    assert_int_equal(rows_in(b, "latest"), 3);
    assert_ok(bsk_store_verify(b->store, NULL));
    memory_store_heal(b->store);
}

static void old_ids_cancelled_messages_and_deleted_values_leave_the_files(void **state) {
    const bsk_bytes id = B("an id of someone"), message = B("a cancelled message"),
                    value = B("a deleted value");
    test_disk *disk = disk_new(test_seed());
    bsk_store *store;
    assert_ok(disk_open_store(disk, NULL, &store));
    test_bus *b =
        bus_start(*state, BSK_OPTIONS(bsk_bus_options, .store = world_adopt_store(*state, store)));
    assert_ok(bsk_retain_latest(b->bus, STREAM, true, PATIENCE_MS));
    bsk_producer *out = open_producer(b, STREAM, NULL);
    assert_ok(bsk_publish(out, value, MESSAGE_WITH(KEY("k"), .id = id), PATIENCE_MS));
    assert_ok(
        bsk_publish(out, message, MESSAGE_WITH(.delay_ms = HOUR_MS, .schedule = "s"), PATIENCE_MS));
    expect_results(out, "0 -");
    trim_to(b, 1);
    assert_true(disk_holds(disk, id) && disk_holds(disk, message) && disk_holds(disk, value));

    send_with(out, 1, KEY("k"), .deletes = true);
    expect_results(out, "1");
    assert_ok(bsk_cancel_scheduled(b->bus, STREAM, "s", NULL, PATIENCE_MS));
    assert_ok(bsk_retain_ids(b->bus, STREAM, 1000, PATIENCE_MS));
    WAIT_UNTIL(b->w, !rows_in(b, "ids") && !rows_in(b, "latest"));
    AWAIT_DISK(!disk_holds(disk, id) && !disk_holds(disk, message) && !disk_holds(disk, value));
    world_renew(*state);
    disk_free(disk);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(backups_and_copies_carry_all_of_it),
        cmocka_unit_test(verify_finds_ids_that_do_not_add_up),
        cmocka_unit_test(verify_finds_delayed_messages_that_do_not_add_up),
        cmocka_unit_test(verify_finds_latest_values_that_differ_from_the_log),
        cmocka_unit_test(verify_finds_rows_that_belong_to_no_stream),
        cmocka_unit_test(verify_accepts_rows_that_are_yet_to_be_erased),
        cmocka_unit_test(old_ids_cancelled_messages_and_deleted_values_leave_the_files),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
