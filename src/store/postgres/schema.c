#include "store/postgres/engine.h"

#include "store/postgres/evict.h"
#include "store/postgres/standby.h"
#include <inttypes.h>

enum { FORMAT = 2 }; /* as in schema.sql */

static const unsigned char install_script[] = {
#include "postgres_schema.inc" /* the bytes of schema.sql */
    0};

static bsk_err check_contents(bsk_pg *connection) {
    enum { FORMAT_TABLES, FORBIDDEN_TABLES, FSYNC_IS_OFF };
    PGresult *found;
    bsk_err err = bsk_pg_run(connection, &(bsk_pg_query){.statement = PG_CONTENTS}, &found);
    if (err) return err;
    if (bsk_pg_number_at(found, 0, FSYNC_IS_OFF)) {
        bsk_fail(BSK_EFAILED, "the database has fsync off, so a power cut can lose what is acked");
        bsk_pg_log_detail(connection->target, BSK_LOG_WARNING);
    }
    if (!bsk_pg_number_at(found, 0, FORMAT_TABLES))
        err = bsk_fail(BSK_EDAMAGED, "it holds other tables, and is no Busker store");
    else if (bsk_pg_number_at(found, 0, FORBIDDEN_TABLES))
        err = bsk_fail(BSK_EDENIED, "the role may not use it");
    PQclear(found);
    return err;
}

static bsk_err check_format(bsk_pg *connection) {
    PGresult *found;
    bsk_err err = bsk_pg_run(connection, &(bsk_pg_query){.statement = PG_FORMAT}, &found);
    if (err) return err;
    uint64_t format = bsk_pg_number_at(found, 0, 0);
    PQclear(found);
    if (format == FORMAT) return BSK_OK;
    if (format < FORMAT) return bsk_fail(BSK_EDAMAGED, "its format's number is missing");
    return bsk_fail(BSK_EVERSION, "it has format %" PRIu64 ", and Busker %s knows only format %d",
                    format, BSK_VERSION, FORMAT);
}

bsk_err bsk_pg_install(bsk_pg_target *target) {
    bsk_pg connection = {target, target->options.timeout_ms, .when_slow = bsk_pg_evict_blockers};
    bsk_err err = bsk_pg_connect(&connection);
    if (err) return bsk_wrap(err, "cannot connect to the database");
    err = bsk_pg_script(&connection, (const char *)install_script, NULL);
    if (!err) err = check_contents(&connection);
    if (!err) err = check_format(&connection);
    if (!err) err = bsk_pg_ask_standbys(&connection, &(bsk_pg_standbys){0}); /* for its warning */
    bsk_pg_close(&connection);
    return err ? bsk_wrap(err, "schema %s", target->schema) : BSK_OK;
}
