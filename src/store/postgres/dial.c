/* Asynchronous libpq never gives up on a silent host to try the next, so it gets one at a time. */
#include "store/postgres/dial.h"

#include "base/clock.h"
#include "base/options.h"
#include "store/postgres/errors.h"
#include "store/postgres/lookup.h"
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

enum { MOST_SETTINGS = 96 };

typedef struct {
    bsk_pg_target *target;
    int64_t timeout_ms;
    PQnoticeReceiver receive;
    void *user;
    bsk_err verdict;
    char complaints[BSK_DETAIL_MAX];
} dialler;

/* Of two settings with one keyword, libpq takes the last that is not empty. */
static PGconn *start(const bsk_pg_target *target, const bsk_pg_host *host, const char *address) {
    const char *keywords[MOST_SETTINGS] = {"host", "hostaddr", "port", "fallback_application_name",
                                           "target_session_attrs"};
    const char *values[MOST_SETTINGS] = {host->name, address, host->port, "busker", "read-write"};
    size_t count = 5;
    for (const PQconninfoOption *each = target->settings; each->keyword; each++) {
        bool is_list = false;
        for (size_t i = 0; i < 3; i++) is_list |= strcmp(each->keyword, keywords[i]) == 0;
        if (is_list || !each->val || count == MOST_SETTINGS - 2) continue;
        keywords[count] = each->keyword;
        values[count++] = each->val;
    }
    keywords[count] = "client_encoding";
    values[count] = "UTF8";
    return PQconnectStartParams(keywords, values, false);
}

static bsk_err shake_hands(const dialler *d, PGconn *pg) {
    int64_t deadline_ns = bsk_later(bsk_real_ns(), d->timeout_ms, BSK_MS_NS);
    PostgresPollingStatusType state =
        PQstatus(pg) == CONNECTION_BAD ? PGRES_POLLING_FAILED : PGRES_POLLING_WRITING;
    while (state == PGRES_POLLING_READING || state == PGRES_POLLING_WRITING) {
        short events = state == PGRES_POLLING_READING ? POLLIN : POLLOUT;
        if (!bsk_pg_wait(d->target, PQsocket(pg), events, deadline_ns))
            return bsk_fail(BSK_EUNREACHABLE, "no answer from %s, port %s, in %" PRId64 " ms",
                            PQhost(pg), PQport(pg), d->timeout_ms);
        state = PQconnectPoll(pg);
    }
    if (state != PGRES_POLLING_OK || PQsetnonblocking(pg, true)) return bsk_pg_dial_error(pg);
    /* Whatever the URL asks for: a standby's answers may be stale. */
    if (strcmp(BSK_OR(PQparameterStatus(pg, "in_hot_standby"), ""), "on") == 0)
        return bsk_fail(BSK_EUNREACHABLE, "the server at %s, port %s, is a read-only standby",
                        PQhost(pg), PQport(pg));
    if (PQserverVersion(pg) >= 140000) return BSK_OK;
    return bsk_fail(BSK_EPROTOCOL, "the server is older than PostgreSQL 14");
}

/* Report one host's refusal rather than another's timeout, since a refusal names a cause. */
static void note_failure(dialler *d, bsk_err err) {
    size_t used = strlen(d->complaints);
    snprintf(d->complaints + used, sizeof d->complaints - used, "%s%s", used ? "; " : "",
             bsk_detail());
    if (d->verdict == BSK_EUNREACHABLE) d->verdict = err;
}

static PGconn *try_address(dialler *d, const bsk_pg_host *host, const char *address) {
    PGconn *pg = start(d->target, host, address);
    if (pg) {
        PQsetNoticeReceiver(pg, d->receive, d->user);
        PQsetErrorVerbosity(pg, PQERRORS_VERBOSE);
    }
    bsk_err err = pg ? shake_hands(d, pg) : bsk_no_memory();
    if (!err) return pg;
    note_failure(d, err);
    PQfinish(pg);
    return NULL;
}

static PGconn *try_host(dialler *d, const bsk_pg_host *host) {
    bool is_socket = host->name[0] == '/' || host->name[0] == '@';
    if (host->address[0] || !host->name[0] || is_socket) return try_address(d, host, host->address);
    bsk_pg_addresses found;
    int64_t deadline_ns = bsk_later(bsk_real_ns(), d->timeout_ms, BSK_MS_NS);
    bsk_err err = bsk_pg_look_up(host->name, deadline_ns, &found);
    if (err) note_failure(d, err);
    PGconn *pg = NULL;
    for (size_t i = 0; !err && !pg && i < found.count; i++)
        pg = try_address(d, host, found.items[i]);
    return pg;
}

bsk_err bsk_pg_dial(bsk_pg_target *target, int64_t timeout_ms, PQnoticeReceiver receive, void *user,
                    PGconn **out) {
    dialler d = {target, timeout_ms, receive, user, BSK_EUNREACHABLE, ""};
    size_t first = target->good_host;
    for (size_t i = 0; i < target->host_count; i++) {
        size_t index = (first + i) % target->host_count;
        bsk_pg_host host;
        bsk_pg_host_at(target, index, &host);
        *out = try_host(&d, &host);
        if (!*out) continue;
        target->good_host = index;
        return BSK_OK;
    }
    return bsk_fail(d.verdict, "%s", d.complaints);
}
