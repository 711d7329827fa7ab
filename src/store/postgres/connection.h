/* One connection, which never waits past its timeout. One thread at a time.
 *
 * A call that fails and leaves it open was refused, and changed nothing. After any other failure
 * the connection is closed, and what was sent may still take effect. */
#ifndef BSK_POSTGRES_CONNECTION_H
#define BSK_POSTGRES_CONNECTION_H

#include "store/postgres/statements.h"
#include "store/postgres/target.h"

typedef struct bsk_pg bsk_pg;
struct bsk_pg {
    bsk_pg_target *target;
    int64_t timeout_ms;
    void (*when_slow)(bsk_pg *self); /* called now and then while an answer is overdue */

    PGconn *pg;   /* NULL while closed */
    uint64_t pid; /* of its session in the server, which a pooler hides from PQbackendPID */
    bool prepared[PG_STATEMENT_COUNT];
    bool standby_checked; /* since it was opened, it has seen that no commit is stuck */
    bool timed_out;       /* that is why it was closed */
    bool warned;          /* the server sent a warning with its last answer */
};

/* Connects if need be, also in place of a connection that the server has ended. */
bsk_err bsk_pg_connect(bsk_pg *self);
void bsk_pg_close(bsk_pg *self);

/* Opens a closed connection, and sends nothing. */
bsk_err bsk_pg_connect_bare(bsk_pg *self);

/* The rest need an open connection. */
bsk_err bsk_pg_prepare(bsk_pg *self, bsk_pg_statement statement);

/* Runs a query as a transaction. The caller clears *out, which is NULL on failure; out may be. */
bsk_err bsk_pg_run(bsk_pg *self, const bsk_pg_query *query, PGresult **out);

/* As bsk_pg_run, but on success the transaction stays open. */
bsk_err bsk_pg_begin_with(bsk_pg *self, const bsk_pg_query *query, PGresult **out);

/* Any number of statements, with no parameters. *out is as above, and holds the last one's result
 * as text. */
bsk_err bsk_pg_script(bsk_pg *self, const char *sql, PGresult **out);

#endif
