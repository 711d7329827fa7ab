/* The PostgreSQL engine, libbusker-postgres: an implementation of bsk_store that several nodes can
 * share. It uses only base/ and the public headers. Calls run on the caller's thread, with a
 * connection borrowed from a pool; garbage is collected on a thread of the engine's own. The rules
 * of a commit are SQL functions, in schema.sql. */
#ifndef BSK_POSTGRES_ENGINE_H
#define BSK_POSTGRES_ENGINE_H

#include "base/background.h"
#include "base/memory.h"
#include "store/postgres/group.h"
#include "store/postgres/pool.h"

typedef struct {
    bsk_store store;
    bsk_pg_target target;
    bsk_pg_pool writer, readers, lease_renewal;
    bsk_background garbage_collector;
    bsk_pg_group group;            /* for the commit in progress */
    bool standby_away;             /* the log has said so */
    _Atomic int64_t full_until_ns; /* usage() says `full` until then; orders nothing */
} bsk_pg_engine;

/* schema.c: makes or upgrades the schema, and checks its format. */
bsk_err bsk_pg_install(bsk_pg_target *target);

/* commit.c */
void bsk_pg_commit(bsk_store *self, bsk_write *const *writes, size_t count);

/* reads.c */
bsk_err bsk_pg_extent(bsk_store *self, bsk_bytes log, bsk_log_extent *out);
bsk_err bsk_pg_extents(bsk_store *self, const bsk_bytes *logs, size_t count, bsk_log_extent *out);
bsk_err bsk_pg_seek(bsk_store *self, bsk_bytes log, bsk_seek by, int64_t value, uint64_t *offset);
bsk_err bsk_pg_read(bsk_store *self, bsk_bytes log, uint64_t offset,
                    bool (*visit)(void *user, const bsk_record *record), void *user);
bsk_err bsk_pg_scan(bsk_store *self, bsk_bytes table, bsk_bytes from,
                    bool (*visit)(void *user, bsk_bytes key, bsk_bytes value), void *user);
bsk_err bsk_pg_get(bsk_store *self, bsk_bytes table, const bsk_bytes *keys, size_t count,
                   void (*visit)(void *user, size_t index, bsk_bytes value), void *user);
bsk_err bsk_pg_scan_ranges(bsk_store *self, const bsk_row_range *ranges, size_t count,
                           bool (*visit)(void *user, size_t index, bsk_bytes key, bsk_bytes value),
                           void *user);
bsk_err bsk_pg_next_name(bsk_store *self, bsk_name_kind kind, const bsk_bytes *after,
                         void (*show)(void *user, bsk_bytes name), void *user);

#endif
