/* The SQLite engine, libbusker-sqlite: an implementation of bsk_store in one directory. It uses
 * only base/ and the public headers. Calls run on the caller's thread, and maintenance on a thread
 * of the engine's own.
 *
 * Commits, maintenance and recovery take turns at the one writing connection, in order of arrival.
 * Reads borrow other connections (readers.h). commit.c and reads.c are built on logs.h, records.h
 * and rows.h, which are built on connection.h. */
#ifndef BSK_SQLITE_ENGINE_H
#define BSK_SQLITE_ENGINE_H

#include "base/background.h"
#include "store/sqlite/writer.h"

typedef struct {
    bsk_store store;
    bsk_allocator mem;
    bsk_sql_directory directory;
    bsk_sql_readers readers;
    bsk_background garbage_collector;

    /* For the thread that has the turn. */
    bsk_sql_writer writer;
    int64_t retry_at_ns; /* after maintenance has failed or been put off; else 0 */

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t turn_ended;
    uint64_t next_ticket, serving;
    bsk_sql_room room; /* the writer's, as of the last turn */
} bsk_sql_engine;

/* As bsk_sql_borrow, but first recovers from a failure, if there was one. */
bsk_err bsk_sql_start_reading(bsk_sql_engine *engine, bsk_sql **out);

/* A store that is only inspected keeps its format and its files' modes, and does no maintenance. */
typedef enum { BSK_SQL_USE, BSK_SQL_INSPECT } bsk_sql_purpose;

/* As bsk_sqlite_open, with options that have been read, and errors that name no directory. */
bsk_err bsk_sql_open_engine(const char *directory, const bsk_sqlite_options *options,
                            bsk_sql_purpose purpose, bsk_store **out);

/* As bsk_sql_check_integrity. */
bsk_err bsk_sql_check_pages(bsk_sql_engine *engine, void (*damage)(void *user, const char *line),
                            void *user);

/* Erases from the files all that was ever removed, as far as damage allows. Maintenance stops. */
bsk_err bsk_sql_erase_removed(bsk_sql_engine *engine);

/* Leaves every commit in the database itself. Only closing may follow. */
bsk_err bsk_sql_empty_wal(bsk_sql_engine *engine);

#endif
