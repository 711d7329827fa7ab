/* The embedded store: a directory of files, kept by SQLite. Link libbusker-sqlite. */
#ifndef BUSKER_SQLITE_H
#define BUSKER_SQLITE_H

#include <busker/bus.h>
#include <busker/recovery.h>

typedef struct {
    size_t size;
    /* A write that would append beyond this size is refused with BSK_EFULL, unless it uses the
     * reserve. Default: no limit. */
    uint64_t max_bytes;
    const char *vfs; /* the name of a registered SQLite VFS; default: SQLite's own */
    /* For the engine's memory. SQLite has one allocator for the process, which is left alone. */
    bsk_allocator allocator;
    bsk_logger logger;
    /* Appends are refused with BSK_EFULL if they would leave the filesystem less than this.
     * Default: the smaller of 1 GiB and 5% of the filesystem. */
    uint64_t min_free_bytes;
} bsk_sqlite_options;

/* Opens the store in `directory`, making either if it is missing. It migrates an older format, and
 * makes the files private to their owner. Refusals, which leave the files
 * as they were: BSK_EEXISTS if it is open already, in any process; BSK_EVERSION if its format is
 * newer than this library; BSK_EDAMAGED if it is damaged, or is no Busker store.
 * Owner: the caller, until bsk_store_close.
 * Blocks: on the disk. */
BSK_API bsk_err bsk_sqlite_open(const char *directory, const bsk_sqlite_options *options,
                                bsk_store **out);

/* Opens a bus in this process, with its streams in `directory`: bsk_sqlite_open, then bsk_embed.
 * Owner: the caller, until bsk_bus_close, which closes the store and the runtime too.
 * Blocks: on the disk. Not for handlers. */
BSK_API bsk_err bsk_sqlite_open_bus(const char *directory, const bsk_bus_options *options,
                                    bsk_bus **out);

typedef struct {
    size_t size;
    /* Told of each damaged place, in one line that it borrows. */
    void (*damage)(void *user, const char *line);
    void *user;
    bool accept_damage;     /* back up or restore all the same, damage included */
    bsk_copy_counts *sound; /* if not NULL, gets how much was found sound */
    const char *vfs;
    bsk_allocator allocator;
} bsk_backup_options;

/* These three block on the disk, and any thread may call them. Each checks all that the store
 * holds, as bsk_store_verify does, and SQLite's own pages too; damage is BSK_EDAMAGED. */

/* Writes the store as it is at one moment, with every commit confirmed before the call, into a new
 * file. The store may be open and busy, in this process or another, and is only read. The file
 * appears once it is whole and synced; BSK_EEXISTS if there is one already. */
BSK_API bsk_err bsk_sqlite_backup(const char *directory, const char *file,
                                  const bsk_backup_options *options);

/* Makes a store in `directory` from a backup, and calls bsk_store_mark_restored on it.
 * BSK_EEXISTS if a store is there, or any part of one. */
BSK_API bsk_err bsk_sqlite_restore(const char *directory, const char *file,
                                   const bsk_backup_options *options);

/* Checks a store's directory, or a backup. A backup, or a store that is open, is first copied to
 * $TMPDIR, or else /var/tmp. */
BSK_API bsk_err bsk_sqlite_verify(const char *path, const bsk_backup_options *options);

#endif
