/* The embedded store: a directory of files, kept by SQLite. Link libbusker-sqlite. */
#ifndef BUSKER_SQLITE_H
#define BUSKER_SQLITE_H

#include <busker/store.h>

typedef struct {
    size_t size;
    /* A write that would append beyond this size is refused with BSK_EFULL. Default: no limit. */
    uint64_t max_bytes;
    const char *vfs; /* the name of a registered SQLite VFS; default: SQLite's own */
    /* For the engine's memory. SQLite has one allocator for the process, which is left alone. */
    bsk_allocator allocator;
    bsk_logger logger;
} bsk_sqlite_options;

/* Opens the store in `directory`, making either if it is missing. Refusals, which leave the files
 * as they were: BSK_EEXISTS if it is open already, in any process; BSK_EVERSION if its format is
 * newer than this library; BSK_EDAMAGED if it is damaged, or is no Busker store.
 * Owner: the caller, until bsk_store_close.
 * Blocks: on the disk. */
BSK_API bsk_err bsk_sqlite_open(const char *directory, const bsk_sqlite_options *options,
                                bsk_store **out);

#endif
