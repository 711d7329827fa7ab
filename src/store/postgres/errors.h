/* Turns PostgreSQL's errors into ours, each with one line of detail. */
#ifndef BSK_POSTGRES_ERRORS_H
#define BSK_POSTGRES_ERRORS_H

#include <busker/error.h>
#include <libpq-fe.h>

/* Why connecting failed. The connection's errors must be verbose. */
bsk_err bsk_pg_dial_error(const PGconn *pg);

/* Why the server refused a statement. */
bsk_err bsk_pg_result_error(const PGresult *result);

/* Whether the server undid the transaction and can go on with the next. */
bool bsk_pg_is_clean_refusal(const PGresult *result);

bsk_err bsk_pg_damaged(const char *what);

#endif
