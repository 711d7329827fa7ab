/* The store that a cluster shares: a schema in a PostgreSQL database. Link libbusker-postgres. */
#ifndef BUSKER_POSTGRES_H
#define BUSKER_POSTGRES_H

#include <busker/store.h>

typedef struct {
    size_t size;
    const char *schema; /* which holds nothing else; default "busker" */
    /* How long the database may be silent during a call. Default 10 s. */
    int64_t timeout_ms;
    /* For each address of each host. Default: the URL's connect_timeout, or else 3 s. */
    int64_t connect_timeout_ms;
    uint32_t readers; /* connections for reads, opened as they are needed; default 4 */
    /* For the engine's memory. libpq uses malloc. */
    bsk_allocator allocator;
    bsk_logger logger;
} bsk_postgres_options;

/* Opens the store, making its schema if that is missing and upgrading one of format 1. `url` is a
 * libpq connection string, as a URL or as keywords, and may list several hosts. No error or log
 * line holds its password.
 * Refusals: BSK_EUNREACHABLE if no host answers as a primary; BSK_EDENIED for a wrong password or
 * a missing right; BSK_ENOTFOUND if there is no such database; BSK_EVERSION if the format is newer
 * than this library, or a node of format 1 holds a live lease; BSK_EPROTOCOL behind a pooler that
 * is not in session mode; BSK_EDAMAGED if the schema is no Busker store.
 * Once open, it reconnects by itself.
 * Owner: the caller, until bsk_store_close.
 * Blocks: on the database, within the timeouts. */
BSK_API bsk_err bsk_postgres_open(const char *url, const bsk_postgres_options *options,
                                  bsk_store **out);

#endif
