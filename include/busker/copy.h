/* Moving to another store, such as from the embedded one to a cluster's. */
#ifndef BUSKER_COPY_H
#define BUSKER_COPY_H

#include <busker/store.h>

typedef struct {
    uint64_t logs, entries, tables, rows;
    uint64_t bytes; /* of records, keys and values */
} bsk_copy_counts;

typedef struct {
    size_t size;
    /* Called after each commit, the last included. It must not call either store. */
    void (*progress)(void *user, const bsk_copy_counts *so_far);
    void *user;
    bsk_allocator allocator;
} bsk_copy_options;

/* Copies every log, with its offsets and times, and every table, a few MiB at a time. Leases start
 * afresh. BSK_EEXISTS if `to` is not empty, or has members. Until the copy is whole, `to` bears a
 * mark for which bsk_bus_open refuses it; after a failure, discard it and begin again.
 * Threads: nothing else may write to either store meanwhile.
 * Blocks: on both stores. */
BSK_API bsk_err bsk_store_copy(bsk_store *from, bsk_store *to, const bsk_copy_options *options);

#endif
