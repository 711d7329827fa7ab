#include "store/postgres/standby.h"

static bool is_true(const PGresult *found, int column) {
    return *PQgetvalue(found, 0, column) == 't';
}

bsk_err bsk_pg_ask_standbys(bsk_pg *connection, bsk_pg_standbys *out) {
    enum { STUCK, MISSING, NONE_NAMED };
    bsk_pg_target *target = connection->target;
    *out = (bsk_pg_standbys){0};
    PGresult *found;
    bsk_err err = bsk_pg_script(connection, bsk_pg_sql(PG_STANDBYS), &found);
    if (err) return err;
    *out = (bsk_pg_standbys){is_true(found, STUCK), is_true(found, MISSING)};
    bool at_risk = target->host_count > 1 && is_true(found, NONE_NAMED);
    PQclear(found);
    if (!atomic_exchange(&target->warned_of_failover, at_risk) && at_risk) {
        bsk_fail(BSK_EFAILED, "the URL has several hosts, but the primary has no synchronous "
                              "standby, so a failover can lose what is acked: set "
                              "synchronous_standby_names");
        bsk_pg_log_detail(target, BSK_LOG_WARNING);
    }
    return BSK_OK;
}

bsk_err bsk_pg_standby_away(void) {
    return bsk_fail(BSK_EUNREACHABLE, "commits wait for a synchronous standby that is away");
}
