/* Turns PostgreSQL's errors into ours, each with one line of detail. */
#ifndef BSK_POSTGRES_ERRORS_H
#define BSK_POSTGRES_ERRORS_H

#include <busker/error.h>
#include <libpq-fe.h>

#define BSK_PG_SHARED_SESSIONS                                                               \
    "a connection pooler shares sessions between clients, as PgBouncer does in transaction " \
    "mode: use pool_mode = session, or connect directly"

/* Why connecting failed. The connection's errors must be verbose. */
bsk_err bsk_pg_dial_error(const PGconn *pg);

/* Why the server refused a statement. BSK_EPROTOCOL if it ran in another client's session. */
bsk_err bsk_pg_result_error(const PGresult *result);

/* Whether the server undid the transaction and can go on with the next. */
bool bsk_pg_is_clean_refusal(const PGresult *result);

bsk_err bsk_pg_damaged(const char *what);

#endif
