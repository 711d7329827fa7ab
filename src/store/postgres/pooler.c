#include "store/postgres/pooler.h"

#include "store/postgres/errors.h"
#include <stdlib.h>

static bsk_err ask_pid(bsk_pg *connection, long *pid) {
    PGresult *found;
    bsk_err err = bsk_pg_script(connection, bsk_pg_sql(PG_PID), &found);
    *pid = err ? 0 : strtol(PQgetvalue(found, 0, 0), NULL, 10);
    PQclear(found);
    return err;
}

/* A pooler that reuses the last idle session gives `other` that of `connection`. One that takes
 * them in turn gives `connection` two different ones. */
static bsk_err compare_sessions(bsk_pg *connection, bsk_pg *other, long pid) {
    enum { QUESTIONS = 12 };
    for (int i = 0; i < QUESTIONS; i++) {
        bool is_other = i % 3 == 0;
        long answer;
        bsk_err err = ask_pid(is_other ? other : connection, &answer);
        if (err) return bsk_wrap(err, "the connection pooler gives no second session");
        if ((answer == pid) == is_other) return bsk_fail(BSK_EPROTOCOL, BSK_PG_SHARED_SESSIONS);
    }
    return BSK_OK;
}

bsk_err bsk_pg_check_pooler(bsk_pg *connection) {
    long pid;
    bsk_err err = ask_pid(connection, &pid);
    if (err || pid == PQbackendPID(connection->pg)) return err; /* a pooler makes that one up */
    bsk_pg other = {.target = connection->target, .timeout_ms = connection->timeout_ms};
    err = bsk_pg_connect_bare(&other);
    if (!err) err = compare_sessions(connection, &other, pid);
    bsk_pg_close(&other);
    return err;
}
