/* A cmocka fixture: each test begins with an open SQLite store on a new disk from vfs.h. */
#ifndef SUPPORT_DISK_FIXTURE_H
#define SUPPORT_DISK_FIXTURE_H

#include "support/check.h"
#include "support/seed.h"
#include "support/vfs.h"

static test_disk *disk;
static bsk_store *store;

static inline void open_store(void) {
    assert_ok(disk_open_store(disk, NULL, &store));
}

static inline void close_store(void) {
    bsk_store_close(store);
    store = NULL;
}

static inline int set_up(void **unused) {
    (void)unused;
    disk = disk_new(test_seed());
    open_store();
    return 0;
}

static inline int tear_down(void **unused) {
    (void)unused;
    close_store();
    disk_free(disk);
    return 0;
}

#endif
