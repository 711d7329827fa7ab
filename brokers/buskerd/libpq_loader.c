/* Defines each libpq function that the engine calls, so that the linker has no need of libpq. The
 * compiler checks them against its header, and one left out only makes it load at the start. */
#include "libpq_loader.h"

#include <dlfcn.h>
#include <libpq-fe.h>

#define EACH_FUNCTION(X)                                                                           \
    X(int, return, PQbackendPID, (const PGconn *conn), (conn))                                     \
    X(void, , PQclear, (PGresult * result), (result))                                              \
    X(PostgresPollingStatusType, return, PQconnectPoll, (PGconn * conn), (conn))                   \
    X(PGconn *, return, PQconnectStartParams,                                                      \
      (const char *const *keywords, const char *const *values, int expand),                        \
      (keywords, values, expand))                                                                  \
    X(int, return, PQconnectionNeedsPassword, (const PGconn *conn), (conn))                        \
    X(void, , PQconninfoFree, (PQconninfoOption * options), (options))                             \
    X(PQconninfoOption *, return, PQconninfoParse, (const char *text, char **error),               \
      (text, error))                                                                               \
    X(int, return, PQconsumeInput, (PGconn * conn), (conn))                                        \
    X(int, return, PQenterPipelineMode, (PGconn * conn), (conn))                                   \
    X(char *, return, PQerrorMessage, (const PGconn *conn), (conn))                                \
    X(int, return, PQexitPipelineMode, (PGconn * conn), (conn))                                    \
    X(void, , PQfinish, (PGconn * conn), (conn))                                                   \
    X(int, return, PQflush, (PGconn * conn), (conn))                                               \
    X(PGresult *, return, PQgetResult, (PGconn * conn), (conn))                                    \
    X(int, return, PQgetlength, (const PGresult *result, int row, int column),                     \
      (result, row, column))                                                                       \
    X(char *, return, PQgetvalue, (const PGresult *result, int row, int column),                   \
      (result, row, column))                                                                       \
    X(char *, return, PQhost, (const PGconn *conn), (conn))                                        \
    X(int, return, PQisBusy, (PGconn * conn), (conn))                                              \
    X(int, return, PQntuples, (const PGresult *result), (result))                                  \
    X(const char *, return, PQparameterStatus, (const PGconn *conn, const char *name),             \
      (conn, name))                                                                                \
    X(PGpipelineStatus, return, PQpipelineStatus, (const PGconn *conn), (conn))                    \
    X(int, return, PQpipelineSync, (PGconn * conn), (conn))                                        \
    X(char *, return, PQport, (const PGconn *conn), (conn))                                        \
    X(char *, return, PQresultErrorField, (const PGresult *result, int field), (result, field))    \
    X(ExecStatusType, return, PQresultStatus, (const PGresult *result), (result))                  \
    X(int, return, PQsendPrepare,                                                                  \
      (PGconn * conn, const char *name, const char *query, int count, const Oid *types),           \
      (conn, name, query, count, types))                                                           \
    X(int, return, PQsendQuery, (PGconn * conn, const char *query), (conn, query))                 \
    X(int, return, PQsendQueryParams,                                                              \
      (PGconn * conn, const char *command, int count, const Oid *types, const char *const *values, \
       const int *sizes, const int *formats, int format),                                          \
      (conn, command, count, types, values, sizes, formats, format))                               \
    X(int, return, PQsendQueryPrepared,                                                            \
      (PGconn * conn, const char *name, int count, const char *const *values, const int *sizes,    \
       const int *formats, int format),                                                            \
      (conn, name, count, values, sizes, formats, format))                                         \
    X(int, return, PQserverVersion, (const PGconn *conn), (conn))                                  \
    X(PGVerbosity, return, PQsetErrorVerbosity, (PGconn * conn, PGVerbosity verbosity),            \
      (conn, verbosity))                                                                           \
    X(PQnoticeReceiver, return, PQsetNoticeReceiver,                                               \
      (PGconn * conn, PQnoticeReceiver proc, void *arg), (conn, proc, arg))                        \
    X(int, return, PQsetnonblocking, (PGconn * conn, int arg), (conn, arg))                        \
    X(int, return, PQsocket, (const PGconn *conn), (conn))                                         \
    X(ConnStatusType, return, PQstatus, (const PGconn *conn), (conn))

/* NOLINTBEGIN(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name) */
#define FORWARD(result_type, give, function, parameters, arguments) \
    static result_type(*real_##function) parameters;                \
    result_type function parameters {                               \
        give real_##function arguments;                             \
    }
EACH_FUNCTION(FORWARD)
/* NOLINTEND(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name) */

#define SLOT(result_type, give, function, ...) {#function, &real_##function},
static const struct {
    const char *name;
    void *pointer;
} slots[] = {EACH_FUNCTION(SLOT)};

static bsk_err load(void) {
    void *library = dlopen("libpq.so.5", RTLD_NOW);
    for (size_t i = 0; i < sizeof slots / sizeof *slots; i++) {
        void *function = library ? dlsym(library, slots[i].name) : NULL;
        if (!function) return bsk_fail(BSK_ESYSTEM, "PostgreSQL needs libpq: %s", dlerror());
        memcpy(slots[i].pointer, &function, sizeof function);
    }
    return BSK_OK;
}

bsk_err open_postgres(const char *url, const bsk_postgres_options *options, bsk_store **out) {
    *out = NULL;
    bsk_err err = load();
    return err ? err : bsk_postgres_open(url, options, out);
}
