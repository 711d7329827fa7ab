/* Checking a store, and putting one to use that has come back from a backup. These work on any
 * engine; sqlite.h has backup and restore for the embedded one, which call them.
 * Threads: nothing else may write to the store meanwhile.
 * Blocks: on the store. */
#ifndef BUSKER_RECOVERY_H
#define BUSKER_RECOVERY_H

#include <busker/copy.h>

typedef struct {
    size_t size;
    /* Told of each damaged place, in one line that it borrows. It must not call the store. */
    void (*damage)(void *user, const char *line);
    void *user;
    bsk_copy_counts *sound; /* if not NULL, gets how much was found sound */
    bsk_allocator allocator;
} bsk_verify_options;

/* Reads every record and row, which checks their checksums, and checks that streams' records and
 * rows hold what a bus can load. It goes on past damage, changes nothing, and then gives
 * BSK_EDAMAGED. */
BSK_API bsk_err bsk_store_verify(bsk_store *store, const bsk_verify_options *options);

typedef struct {
    size_t size;
    bsk_allocator allocator;
    bsk_random random;
} bsk_restored_options;

/* Call it after putting a store back to an earlier state, before any bus opens on it. Each stream
 * gets a new identity, and remembers its former one and where it now ends. So a consumer that had
 * read further gets BSK_GAP, however much the stream grows first, and any other just goes on. After
 * a failure, call it again. */
BSK_API bsk_err bsk_store_mark_restored(bsk_store *store, const bsk_restored_options *options);

#endif
