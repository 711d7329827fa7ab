/* The store as a whole. Commits, chores and recovery take turns at the writer, in order. */
#ifndef BSK_SQLITE_ENGINE_H
#define BSK_SQLITE_ENGINE_H

#include "store/sqlite/writer.h"

typedef struct {
    bsk_store store;
    bsk_allocator mem;
    bsk_sql_directory directory;
    bsk_sql_readers readers;
    bsk_sql_writer writer; /* for whoever has the turn */

    pthread_t janitor; /* does the chores */
    bool has_janitor;
    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t turn_ended, janitor_wanted;
    uint64_t next_ticket, serving;
    bool has_chores, closing;
} bsk_sql_engine;

/* As bsk_sql_borrow, but first recovers from a failure, if there was one. */
bsk_err bsk_sql_start_reading(bsk_sql_engine *engine, bsk_sql **out);

#endif
