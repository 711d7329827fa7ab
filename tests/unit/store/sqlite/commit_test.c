/* What a commit costs, and that what the writer remembers between commits stays true. */
#include "support/check.h"
#include "support/seed.h"
#include "support/store_ops.h"
#include "support/vfs.h"

#define L B("log")
#define LEASE B("lease")

enum { MIB = 1 << 20 };

static test_disk *disk;
static bsk_store *store;
static uint64_t epoch; /* of LEASE */

static int set_up(void **unused) {
    (void)unused;
    disk = disk_new(test_seed());
    assert_ok(disk_open_store(disk, NULL, &store));
    bsk_write claim = {.lease = LEASE};
    assert_ok(commit_one(store, &claim));
    epoch = claim.epoch;
    return 0;
}

static int tear_down(void **unused) {
    (void)unused;
    bsk_store_close(store);
    disk_free(disk);
    return 0;
}

#define commit_leased(...) commit_one(store, &WRITE(LEASE, epoch, __VA_ARGS__))

static void a_small_append_is_one_write_and_one_sync(void **unused) {
    (void)unused;
    assert_ok(commit_leased(APPEND(L, 0, 1, 0, B("a"))));
    long calls = disk_count(disk, DISK_ANY), syncs = disk_count(disk, DISK_SYNC);
    for (uint64_t n = 1; n <= 40; n++) assert_ok(commit_leased(APPEND(L, n, 1, 0, B("a"))));
    assert_int_equal(disk_count(disk, DISK_SYNC) - syncs, 40);
    assert_in_range(disk_count(disk, DISK_ANY) - calls, 80, 86); /* some cross a block's end */
}

static void a_large_append_is_written_in_blocks(void **unused) {
    (void)unused;
    long writes = disk_count(disk, DISK_WRITE);
    assert_ok(commit_leased(APPEND(L, 0, 1, 0, filler(0, MIB / 2))));
    assert_in_range(disk_count(disk, DISK_WRITE) - writes, 16, 20); /* to the WAL, and set aside */
}

static void the_wal_grows_in_a_few_steps(void **unused) {
    (void)unused;
    int steps = 0;
    for (uint64_t n = 0; n < 200; n++) {
        int64_t before = disk_size(disk, "store.db-wal");
        assert_ok(commit_leased(APPEND(L, n, 1, 0, B("a"))));
        steps += disk_size(disk, "store.db-wal") > before;
    }
    assert_in_range(steps, 1, 2);
}

static void a_half_full_wal_is_checkpointed_when_commits_pause(void **unused) {
    (void)unused;
    assert_ok(commit_leased(APPEND(L, 0, 1, 0, filler(0, 3 * MIB))));
    bsk_bytes part = filler(MIB, 16), next = filler(MIB + 16, 16); /* a page may end inside one */
    for (int tries = 0;; disk_pause(tries++, "a checkpoint")) {
        bsk_bytes all = disk_content(disk, "store.db");
        if (memmem(all.data, all.size, part.data, part.size)) break;
        if (memmem(all.data, all.size, next.data, next.size)) break;
    }
}

static void a_bad_record_refuses_the_appends_before_it(void **unused) {
    (void)unused;
    assert_err(commit_leased(APPEND(L, 0, 1, 5, B("x")), APPEND(L, 1, 1, 4, B("y"))), BSK_EINVAL);
    bsk_write *writes[] = {
        &WRITE(LEASE, epoch, APPEND(L, 0, 1, 0, B("a")), APPEND(L, 1, 1, 0, B("b"))),
        &WRITE(LEASE, epoch, APPEND(L, 2, 1, 0, B("x")), APPEND(L, 4, 1, 0, B("y"))),
        &WRITE(LEASE, epoch, APPEND(L, 2, 1, 0, B("x")), APPEND(B("other"), 1, 1, 0, B("y"))),
        &WRITE(LEASE, epoch, APPEND(L, 2, 1, 0, B("c"))),
    };
    store->commit(store, writes, COUNT_OF(writes));
    assert_err(writes[1]->result, BSK_EINVAL);
    assert_err(writes[2]->result, BSK_EINVAL);
    assert_string_equal(log_text(store, L, 0), "0+1@0:a 1+1@0:b 2+1@0:c ");
}

static void a_commit_that_fails_moves_no_log(void **unused) {
    (void)unused;
    assert_ok(commit_leased(APPEND(L, 0, 1, 0, B("a"))));
    disk_set_room(disk, 0);
    assert_err(commit_leased(APPEND(L, 1, 1, 0, filler(0, MIB))), BSK_EFULL);
    disk_set_room(disk, DISK_ENDLESS);
    assert_ok(commit_leased(APPEND(L, 1, 1, 0, B("b"))));
    assert_string_equal(log_text(store, L, 0), "0+1@0:a 1+1@0:b ");
}

static void more_names_than_are_remembered_keep_their_own_epochs_and_ends(void **unused) {
    (void)unused;
    enum { NAMES = 400 };
    static bsk_write writes[NAMES], *group[NAMES];
    static bsk_op ops[NAMES];
    for (uint64_t round = 0; round < 3; round++) {
        for (uint32_t i = 0; i < NAMES; i++) {
            bsk_bytes name = filler(i, i % 4 ? 8 : 120 + i / 4);
            ops[i] = APPEND(name, round * (i + 1), i + 1, 0, B("a"));
            writes[i] = (bsk_write){name, writes[i].epoch, &ops[i], .op_count = 1};
            group[i] = &writes[i];
        }
        store->commit(store, group, NAMES);
        for (size_t i = 0; i < NAMES; i++) assert_ok(writes[i].result);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_small_append_is_one_write_and_one_sync),
        TEST(a_large_append_is_written_in_blocks),
        TEST(the_wal_grows_in_a_few_steps),
        TEST(a_half_full_wal_is_checkpointed_when_commits_pause),
        TEST(a_bad_record_refuses_the_appends_before_it),
        TEST(a_commit_that_fails_moves_no_log),
        TEST(more_names_than_are_remembered_keep_their_own_epochs_and_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
