/* Where the database is, and what all of a store's connections share. */
#ifndef BSK_POSTGRES_TARGET_H
#define BSK_POSTGRES_TARGET_H

#include "base/memory.h"
#include <busker/postgres.h>
#include <libpq-fe.h>
#include <stdatomic.h>

enum { BSK_PG_SCHEMA_MAX = 63 };

typedef struct {
    bsk_postgres_options options; /* with defaults filled in */
    char schema[BSK_PG_SCHEMA_MAX + 1];
    PQconninfoOption *settings; /* the URL's; they may hold a password */
    size_t host_count;
    atomic_size_t good_host; /* the last that answered, which is tried first; orders nothing */
    atomic_bool away;        /* an outage has been logged; orders nothing */
    /* The host whose pooler, if any, was found usable; or SIZE_MAX. These too order nothing. */
    atomic_size_t checked_host;
    atomic_bool warned_of_failover;
    _Atomic int64_t next_refusal_log_ns;
    int closing; /* an eventfd that ends every wait */
} bsk_pg_target;

/* One host of the URL's list. What is empty is left to libpq's defaults. */
typedef struct {
    char name[256], address[64], port[8];
} bsk_pg_host;

/* Call bsk_pg_target_free afterwards, whatever the result. */
bsk_err bsk_pg_target_init(bsk_pg_target *target, const char *url,
                           const bsk_postgres_options *options);
void bsk_pg_target_free(bsk_pg_target *target);

/* False if a part is too long. */
bool bsk_pg_host_at(const bsk_pg_target *target, size_t index, bsk_pg_host *out);

/* Waits for those poll events until the deadline, on bsk_real_ns's clock. */
bool bsk_pg_wait(const bsk_pg_target *target, int fd, short events, int64_t deadline_ns);

/* Ends every wait on the database, now and later, so that the store can close. */
void bsk_pg_target_interrupt(const bsk_pg_target *target);
bool bsk_pg_is_closing(const bsk_pg_target *target);

/* Logs the detail text, which is always one clean line. */
void bsk_pg_log_detail(const bsk_pg_target *target, bsk_log_level level);

#endif
