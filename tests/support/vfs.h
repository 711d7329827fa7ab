/* A disk that fails on demand: a temporary folder behind a SQLite VFS. It keeps its own account of
 * what is synced and never really syncs, so it is also the quickest home for a healthy store.
 *
 *     test_disk *disk = disk_new(test_seed());
 *     assert_ok(disk_open_store(disk, NULL, &store));
 *     disk_fault_at(disk, DISK_POWER_CUT, DISK_CHANGE, n);
 *     ...                                  work until disk_faulted(disk), or to the end
 *     bsk_store_close(store);
 *     disk_reboot(disk);
 *     assert_ok(disk_open_store(disk, NULL, &store));
 *
 * Any thread may call; but new, free, reboot and await assert, so keep those on the test's. */
#ifndef SUPPORT_VFS_H
#define SUPPORT_VFS_H

#include <busker/sqlite.h>

typedef struct test_disk test_disk;

/* Kinds of call, as a set. A change of size counts as a write. */
typedef enum {
    DISK_READ = 1,
    DISK_WRITE = 2,
    DISK_SYNC = 4,
    DISK_OPEN = 8,
    DISK_CHANGE = DISK_WRITE | DISK_SYNC,
    DISK_ANY = 15,
} disk_calls;

typedef enum {
    /* That call alone fails. A write may be half done. As on Linux, what a failed sync left out
     * stays readable, but no later sync stores it. */
    DISK_ERROR,
    /* That call and all others fail until disk_reboot, which then keeps, drops or tears each write
     * that was not synced. */
    DISK_POWER_CUT,
    /* The same, but as after SIGKILL: unsynced writes stay readable, and still unsynced. */
    DISK_KILL,
} disk_fault;

/* The seed decides what is dropped and torn. Close the store before freeing. */
test_disk *disk_new(uint64_t seed);
void disk_free(test_disk *disk);

const char *disk_folder(const test_disk *disk);

/* bsk_sqlite_open on this disk. The options may be NULL. Unless they say otherwise, it keeps no
 * part of the real filesystem free. */
bsk_err disk_open_store(test_disk *disk, const bsk_sqlite_options *options, bsk_store **out);

/* Plans a fault for the nth of those calls, counting the next as 1. It replaces any earlier plan,
 * and an nth of 0 only does that. */
void disk_fault_at(test_disk *disk, disk_fault fault, disk_calls calls, long nth);
bool disk_faulted(test_disk *disk);   /* whether the latest plan has come about */
void disk_cut_power(test_disk *disk); /* now */

/* With the store closed: ends a power cut or a kill, and drops the plan. */
void disk_reboot(test_disk *disk);

/* How many such calls there have been. */
long disk_count(test_disk *disk, disk_calls calls);

/* Of a file in the folder; 0 if there is none. */
int64_t disk_size(const test_disk *disk, const char *name);

/* Lasts until the next call. These three assert, so keep them on the test's thread. */
bsk_bytes disk_content(const test_disk *disk, const char *name);

/* Whether those bytes are anywhere in the database or its WAL. */
bool disk_holds(const test_disk *disk, bsk_bytes bytes);

/* Runs SQL on a closed store, as SQLite's own shell would, and gives the last number selected. */
int64_t disk_sql(const test_disk *disk, const char *statements);

/* Waits for what the store's own thread brings about. */
#define AWAIT_DISK(condition) \
    for (int tries_ = 0; !(condition); tries_++) disk_pause(tries_, #condition)
void disk_pause(int tries, const char *condition);

/* Lets the files grow by only so many more bytes, and by what they give back. */
#define DISK_ENDLESS (INT64_MAX / 2)
void disk_set_room(test_disk *disk, int64_t bytes);

/* Makes each sync take that long. */
void disk_set_sync_delay(test_disk *disk, int microseconds);

/* Such calls wait, before they have any effect, until the set is changed. 0 holds none. */
void disk_hold(test_disk *disk, disk_calls calls);
void disk_await_held(test_disk *disk); /* until one is waiting */

#endif
