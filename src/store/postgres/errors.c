#include "store/postgres/errors.h"

#include "base/memory.h"
#include "base/options.h"

enum { STATE_LENGTH = 5 };

/* By the beginning of the SQLSTATE. The first match counts. */
static const struct {
    const char *state;
    bsk_err err;
    const char *preface;
} meanings[] = {
    {"BK001", BSK_EINVAL, ""}, /* raised by schema.sql */
    {"BK002", BSK_EVERSION, ""},
    {"BK003", BSK_EPROTOCOL, BSK_PG_SHARED_SESSIONS ": "},
    {"08", BSK_EUNREACHABLE, ""},
    {"22", BSK_EINVAL, ""},
    {"25", BSK_EUNREACHABLE, ""},                          /* read-only, as during a switch-over */
    {"26000", BSK_EPROTOCOL, BSK_PG_SHARED_SESSIONS ": "}, /* no such prepared statement */
    {"28", BSK_EDENIED, ""},
    {"3D000", BSK_ENOTFOUND, ""},
    {"40", BSK_EUNREACHABLE, ""},
    {"42501", BSK_EDENIED, ""},
    {"42939", BSK_EINVAL, ""},                             /* a reserved name */
    {"42P05", BSK_EPROTOCOL, BSK_PG_SHARED_SESSIONS ": "}, /* it is prepared already */
    {"42", BSK_EDAMAGED, "the store is damaged: "},
    {"53100", BSK_EFULL, "the database's disk is full: "},
    {"53200", BSK_ENOMEM, "the database is "},
    {"53", BSK_EUNREACHABLE, ""},
    {"54", BSK_ETOOBIG, ""},
    {"55P03", BSK_EUNREACHABLE, "another session holds a lock in the database: "},
    {"57", BSK_EUNREACHABLE, ""},
    {"XX001", BSK_EDAMAGED, "the store is damaged: "},
    {"XX002", BSK_EDAMAGED, "the store is damaged: "},
    {"", BSK_ESYSTEM, "the database failed: "},
};

static size_t meaning_of(const char *state) {
    size_t i = 0;
    while (strncmp(state, meanings[i].state, strlen(meanings[i].state))) i++;
    return i;
}

/* libpq shows the SQLSTATE of a failed start only in its text: "…FATAL:  28P01: password…". */
static const char *find_state(const char *text) {
    for (const char *at = text; (at = strstr(at, ":  "));) {
        at += 3;
        if (strspn(at, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ") == STATE_LENGTH &&
            strncmp(at + STATE_LENGTH, ": ", 2) == 0)
            return at;
    }
    return NULL;
}

bsk_err bsk_pg_dial_error(const PGconn *pg) {
    const char *text = PQerrorMessage(pg), *state = find_state(text);
    if (!state)
        return bsk_fail(PQconnectionNeedsPassword(pg) ? BSK_EDENIED : BSK_EUNREACHABLE, "%.*s",
                        (int)strcspn(text, "\n"), text);
    const char *message = state + STATE_LENGTH + 2;
    return bsk_fail(meanings[meaning_of(state)].err, "the server at %s, port %s, says: %.*s",
                    PQhost(pg), PQport(pg), (int)strcspn(message, "\n"), message);
}

static const char *field(const PGresult *result, int code) {
    return BSK_OR(PQresultErrorField(result, code), "");
}

bsk_err bsk_pg_result_error(const PGresult *result) {
    size_t i = meaning_of(field(result, PG_DIAG_SQLSTATE));
    return bsk_fail(meanings[i].err, "%s%s", meanings[i].preface,
                    field(result, PG_DIAG_MESSAGE_PRIMARY));
}

bool bsk_pg_is_clean_refusal(const PGresult *result) {
    return strcmp(field(result, PG_DIAG_SEVERITY_NONLOCALIZED), "ERROR") == 0;
}

bsk_err bsk_pg_damaged(const char *what) {
    return bsk_fail(BSK_EDAMAGED, "the store is damaged: %s", what);
}
