/* Against a frozen server no timeout of libpq, TCP or the server fires, so every wait is ours. */
#include "store/postgres/connection.h"

#include "base/clock.h"
#include "base/options.h"
#include "store/postgres/dial.h"
#include "store/postgres/errors.h"
#include "store/postgres/pooler.h"
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

#define SLOW_NS (600 * BSK_MS_NS)
#define STILL_SLOW_NS (250 * BSK_MS_NS)

enum { BINARY = 1 };

void bsk_pg_close(bsk_pg *self) {
    PQfinish(self->pg);
    self->pg = NULL;
    self->pid = 0;
    self->standby_checked = false;
    memset(self->prepared, 0, sizeof self->prepared);
}

static bsk_err lost(bsk_pg *self, const PGresult *final_result) {
    const char *why = PQresultErrorField(final_result, PG_DIAG_MESSAGE_PRIMARY);
    if (!why) why = PQerrorMessage(self->pg);
    if (self->timed_out)
        bsk_fail(BSK_EUNREACHABLE, "the database was silent for %" PRId64 " ms", self->timeout_ms);
    else
        bsk_fail(BSK_EUNREACHABLE, "the connection to the database ended: %.*s",
                 (int)strcspn(why, "\n"), why);
    bsk_pg_close(self);
    return BSK_EUNREACHABLE;
}

static bool await_socket(bsk_pg *self, short events) {
    int64_t now = bsk_real_ns(), deadline = bsk_later(now, self->timeout_ms, BSK_MS_NS);
    for (int64_t pause = SLOW_NS;; pause = STILL_SLOW_NS) {
        int64_t until = self->when_slow ? BSK_MIN(bsk_real_ns() + pause, deadline) : deadline;
        if (bsk_pg_wait(self->target, PQsocket(self->pg), events, until)) return true;
        if (until == deadline || !self->when_slow) break;
        self->when_slow(self);
    }
    self->timed_out = true;
    return false;
}

/* Until PQgetResult would not block. */
static bool await_result(bsk_pg *self) {
    for (;;) {
        int unsent = PQflush(self->pg);
        if (unsent < 0) return false;
        if (!PQisBusy(self->pg)) return true;
        if (!await_socket(self, unsent ? POLLIN | POLLOUT : POLLIN)) return false;
        if (!PQconsumeInput(self->pg)) return false;
    }
}

static bool is_error(const PGresult *result) {
    return result && PQresultStatus(result) == PGRES_FATAL_ERROR;
}

/* Reads the whole answer, since a commit can fail after its rows have come. Keeps the first error,
 * or else the last result. False if the answer broke off. */
static bool read_answer(bsk_pg *self, PGresult **kept) {
    bool in_pipeline = PQpipelineStatus(self->pg) != PQ_PIPELINE_OFF;
    while (await_result(self) && PQstatus(self->pg) == CONNECTION_OK) {
        PGresult *next = PQgetResult(self->pg);
        if (!next && !in_pipeline) return *kept != NULL;
        if (!next) continue;
        bool is_end = PQresultStatus(next) == PGRES_PIPELINE_SYNC;
        if (is_end || is_error(*kept)) {
            PQclear(next);
        } else {
            PQclear(*kept);
            *kept = next;
        }
        if (is_end) return PQexitPipelineMode(self->pg);
    }
    return false;
}

static bsk_err refused(bsk_pg *self, const PGresult *result) {
    bsk_err err = bsk_pg_result_error(result);
    if (err != BSK_EPROTOCOL) return err;
    self->target->checked_host = SIZE_MAX; /* the pooler's mode has changed, and may change back */
    return BSK_EUNREACHABLE;
}

static bsk_err finish(bsk_pg *self, bool sent, PGresult **out) {
    PGresult *result = NULL;
    bsk_err err = BSK_OK;
    self->warned = false;
    if (!sent || !read_answer(self, &result)) err = lost(self, result);
    else if (is_error(result))
        err = bsk_pg_is_clean_refusal(result) ? refused(self, result) : lost(self, result);
    if (!err && out) *out = result;
    else PQclear(result);
    return err;
}

bsk_err bsk_pg_script(bsk_pg *self, const char *sql, PGresult **out) {
    if (out) *out = NULL;
    return finish(self, PQsendQuery(self->pg, sql), out);
}

typedef struct {
    char text[8];
} statement_name;

static statement_name name_of(bsk_pg_statement statement) {
    statement_name name = {{'b', 's', 'k', '_', (char)('a' + statement)}};
    return name;
}

bsk_err bsk_pg_prepare(bsk_pg *self, bsk_pg_statement statement) {
    if (self->prepared[statement]) return BSK_OK;
    statement_name name = name_of(statement);
    bsk_err err =
        finish(self, PQsendPrepare(self->pg, name.text, bsk_pg_sql(statement), 0, NULL), NULL);
    self->prepared[statement] = !err;
    return err;
}

static bool send_query(bsk_pg *self, const bsk_pg_query *query) {
    const char *values[BSK_PG_PARAMETERS_MAX];
    int lengths[BSK_PG_PARAMETERS_MAX], formats[BSK_PG_PARAMETERS_MAX];
    for (int i = 0; i < query->count; i++) {
        values[i] = BSK_OR(query->parameters[i].data, ""); /* NULL would be SQL's null */
        lengths[i] = (int)query->parameters[i].size;
        formats[i] = BINARY;
    }
    statement_name name = name_of(query->statement);
    return PQsendQueryPrepared(self->pg, name.text, query->count, values, lengths, formats, BINARY);
}

bsk_err bsk_pg_run(bsk_pg *self, const bsk_pg_query *query, PGresult **out) {
    if (out) *out = NULL;
    bsk_err err = bsk_pg_prepare(self, query->statement);
    return err ? err : finish(self, send_query(self, query), out);
}

bsk_err bsk_pg_begin_with(bsk_pg *self, const bsk_pg_query *query, PGresult **out) {
    *out = NULL;
    bsk_err err = bsk_pg_prepare(self, query->statement);
    if (err) return err;
    bool sent = PQenterPipelineMode(self->pg) &&
                PQsendQueryParams(self->pg, "begin", 0, NULL, NULL, NULL, NULL, BINARY) &&
                send_query(self, query) && PQpipelineSync(self->pg);
    err = finish(self, sent, out);
    if (!err || !self->pg) return err;
    char why[BSK_DETAIL_MAX];
    snprintf(why, sizeof why, "%s", bsk_detail());
    if (bsk_pg_script(self, "rollback", NULL)) bsk_pg_close(self);
    return bsk_fail(err, "%s", why);
}

static void on_notice(void *user, const PGresult *notice) {
    bsk_pg *self = user;
    const char *severity = BSK_OR(PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED), "");
    bool is_mild = !strcmp(severity, "NOTICE") || !strcmp(severity, "INFO");
    self->warned |= !is_mild;
    bsk_fail(BSK_EFAILED, "the database says: %s",
             BSK_OR(PQresultErrorField(notice, PG_DIAG_MESSAGE_PRIMARY), ""));
    bsk_pg_log_detail(self->target, is_mild ? BSK_LOG_INFO : BSK_LOG_WARNING);
}

/* Noticing a dead connection before a commit is sent keeps that commit from being in doubt. An
 * unprompted message usually means that the server is ending the session, before its socket has
 * closed. */
static bool has_ended(bsk_pg *self) {
    self->warned = false;
    while (!self->warned && bsk_pg_wait(self->target, PQsocket(self->pg), POLLIN, 0))
        if (!PQconsumeInput(self->pg) || PQisBusy(self->pg)) return true;
    return self->warned;
}

bsk_err bsk_pg_connect_bare(bsk_pg *self) {
    int64_t timeout_ms = BSK_MIN(self->timeout_ms, self->target->options.connect_timeout_ms);
    bsk_err err = bsk_pg_dial(self->target, timeout_ms, on_notice, self, &self->pg);
    if (!err) PQsetErrorVerbosity(self->pg, PQERRORS_TERSE);
    return err;
}

static bsk_err set_up_session(bsk_pg *self) {
    bsk_pg_target *target = self->target;
    size_t host = target->good_host;
    bsk_err err = host == target->checked_host ? BSK_OK : bsk_pg_check_pooler(self);
    if (err) return err;
    target->checked_host = host;
    PGresult *session;
    err = bsk_pg_run(self,
                     PG_QUERY(PG_SETTINGS, bsk_text(target->schema),
                              PG_NUMBER(BSK_MIN(target->options.timeout_ms, INT32_MAX))),
                     &session);
    if (!err) self->pid = bsk_pg_number_at(session, 0, 0);
    PQclear(session);
    return err;
}

bsk_err bsk_pg_connect(bsk_pg *self) {
    self->timed_out = false;
    if (self->pg && !has_ended(self)) return BSK_OK;
    bsk_pg_close(self);
    bsk_err err = bsk_pg_connect_bare(self);
    if (!err) err = set_up_session(self);
    if (err) bsk_pg_close(self);
    return err;
}
