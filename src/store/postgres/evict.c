#include "store/postgres/evict.h"

#include "base/clock.h"
#include "base/options.h"
#include <inttypes.h>

enum { TIMEOUT_MS = 1000 }; /* the answer that `waiting` wants may come meanwhile */

#define REFUSAL_INTERVAL_NS (10 * BSK_SECOND_NS)

/* Gives BSK_EDENIED if a session stays in the way that this role may not see or end. */
static bsk_err end_blockers(bsk_pg *second, const bsk_pg *waiting) {
    enum { PID, ROLE, ENDED };
    PGresult *found;
    bsk_err err = bsk_pg_run(second, PG_QUERY(PG_EVICT, PG_NUMBER(waiting->pid)), &found);
    int spared = -1;
    for (int row = 0; row < PQntuples(found); row++) {
        if (!bsk_pg_number_at(found, row, ENDED)) {
            spared = row;
            continue;
        }
        bsk_fail(BSK_EFAILED, "ended database session %" PRIu64 ", which sat on a lock",
                 bsk_pg_number_at(found, row, PID));
        bsk_pg_log_detail(waiting->target, BSK_LOG_WARNING);
    }
    if (spared >= 0)
        err = bsk_fail(BSK_EDENIED, "session %" PRIu64 " belongs to the role %s",
                       bsk_pg_number_at(found, spared, PID), PQgetvalue(found, spared, ROLE));
    PQclear(found);
    return err;
}

static void report_refusal(bsk_pg_target *target) {
    int64_t now = bsk_real_ns();
    if (now < target->next_refusal_log_ns) return;
    target->next_refusal_log_ns = now + REFUSAL_INTERVAL_NS;
    bsk_wrap(BSK_EDENIED, "cannot end a database session that holds a lock");
    bsk_pg_log_detail(target, BSK_LOG_WARNING);
}

void bsk_pg_evict_blockers(bsk_pg *waiting) {
    bsk_pg second = {.target = waiting->target,
                     .timeout_ms = BSK_MIN(waiting->timeout_ms, TIMEOUT_MS)};
    if (!waiting->pid || bsk_pg_connect(&second)) return;
    bsk_err err = end_blockers(&second, waiting);
    /* A session belongs to the role that logged in, whose rights SET ROLE has put aside. */
    if (err == BSK_EDENIED && !bsk_pg_script(&second, "set role none", NULL))
        err = end_blockers(&second, waiting);
    if (err && second.pg) report_refusal(waiting->target);
    bsk_pg_close(&second);
}
