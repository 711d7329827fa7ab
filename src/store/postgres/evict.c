#include "store/postgres/evict.h"

#include "base/options.h"
#include <inttypes.h>

enum { TIMEOUT_MS = 1000 }; /* the answer that `waiting` wants may come meanwhile */

void bsk_pg_evict_blockers(bsk_pg *waiting) {
    bsk_pg aside = {.target = waiting->target,
                    .timeout_ms = BSK_MIN(waiting->timeout_ms, TIMEOUT_MS)};
    PGresult *ended = NULL;
    if (!bsk_pg_connect(&aside))
        bsk_pg_run(&aside, PG_QUERY(PG_EVICT, PG_NUMBER(PQbackendPID(waiting->pg))), &ended);
    for (int row = 0; row < PQntuples(ended); row++) {
        bsk_fail(BSK_EFAILED, "ended database session %" PRIu64 ", which sat on a lock",
                 bsk_pg_number_at(ended, row, 0));
        bsk_pg_log_detail(waiting->target, BSK_LOG_WARNING);
    }
    PQclear(ended);
    bsk_pg_close(&aside);
}
