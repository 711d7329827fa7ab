#include "http.h"

#include "routes.h"
#include "service/http/guard.h"

#include <microhttpd.h>

/* Handlers block, so each connection has a thread. A browser opens up to six. */
enum { MOST_CONNECTIONS = 128, IDLE_SECONDS = 15 };

static const char *const fixed_headers[][2] = {
    /* With Trusted Types required and none allowed, a browser refuses to parse text as markup. */
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
     "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
     "require-trusted-types-for 'script'; trusted-types 'none'"},
    {"X-Content-Type-Options", "nosniff"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Referrer-Policy", "no-referrer"},
    {"Cache-Control", "no-store"},
    {"Allow", "GET, HEAD"},
};

/* Takes the body. */
static enum MHD_Result respond(struct MHD_Connection *to, unsigned status, const char *type,
                               bsk_buffer body) {
    struct MHD_Response *response =
        MHD_create_response_from_buffer(body.size, body.data, MHD_RESPMEM_MUST_FREE);
    if (!response) {
        bsk_buffer_free(&body, NULL);
        return MHD_NO;
    }
    enum MHD_Result ok = MHD_add_response_header(response, "Content-Type", type);
    for (size_t i = 0; ok && i < sizeof fixed_headers / sizeof *fixed_headers; i++)
        ok = MHD_add_response_header(response, fixed_headers[i][0], fixed_headers[i][1]);
    if (ok) ok = MHD_queue_response(to, status, response);
    MHD_destroy_response(response);
    return ok;
}

static enum MHD_Result refuse(struct MHD_Connection *to, unsigned status, const char *why) {
    bsk_buffer body = {0};
    if (!bsk_buffer_append(&body, NULL, bsk_text(why)))
        (void)bsk_buffer_append(&body, NULL, bsk_text("\n"));
    return respond(to, status, PLAIN_TEXT, body);
}

static bsk_err admit(const http_server *self, struct MHD_Connection *from, const char *path) {
    bsk_err err = guard_check_host(from, self->given->address, &self->given->hosts);
    return err ? err : guard_check_origin(from, strcmp(path, "/") == 0);
}

static bsk_err read_parameter(struct MHD_Connection *from, const char *name, const char **out) {
    size_t size = 0;
    MHD_lookup_connection_value_n(from, MHD_GET_ARGUMENT_KIND, name, strlen(name), out, &size);
    if (!size) *out = NULL;
    return !size || strlen(*out) == size ? BSK_OK : bsk_fail(BSK_EINVAL, "%s holds a NUL", name);
}

static bsk_err read_query(struct MHD_Connection *from, http_request *into) {
    const struct {
        const char *name, **value;
    } parameters[] = {
        {"address", &into->address}, {"match", &into->match}, {"from", &into->from},
        {"at", &into->at},           {"key", &into->key},     {"internal", &into->internal},
        {"sort", &into->sort},       {"order", &into->order}, {"skip", &into->skip},
        {"limit", &into->limit},
    };
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < sizeof parameters / sizeof *parameters; i++)
        err = read_parameter(from, parameters[i].name, parameters[i].value);
    return err;
}

static enum MHD_Result reply(const http_server *self, struct MHD_Connection *to, const char *path) {
    http_request request = self->common;
    if (strncmp(path, "/api/", strlen("/api/")) == 0 &&
        tokens_identify(request.broker.tokens, http_header(to, "Authorization"), &request.caller))
        return refuse(to, MHD_HTTP_UNAUTHORIZED, bsk_detail());
    bsk_buffer body = {0};
    const char *type = PLAIN_TEXT;
    bsk_err err = read_query(to, &request);
    if (!err) err = route(path, &request, &body, &type);
    if (!err) return respond(to, MHD_HTTP_OK, type, body);
    bsk_buffer_free(&body, NULL);
    if (err == BSK_EINVAL) return refuse(to, MHD_HTTP_BAD_REQUEST, bsk_detail());
    if (err == BSK_EDENIED) return refuse(to, MHD_HTTP_FORBIDDEN, bsk_detail());
    if (err == BSK_ENOTFOUND) return refuse(to, MHD_HTTP_NOT_FOUND, bsk_detail());
    return refuse(to, MHD_HTTP_SERVICE_UNAVAILABLE, bsk_detail());
}

/* libmicrohttpd calls this for the headers, for each piece of a body, and at the end. A response
 * before the end closes the connection. */
static enum MHD_Result on_request(void *user, struct MHD_Connection *from, const char *path,
                                  const char *method, const char *version, const char *upload,
                                  size_t *upload_size, void **admitted) {
    (void)version, (void)upload;
    if (*admitted) return *upload_size ? MHD_NO : reply(user, from, path);
    if (admit(user, from, path)) return refuse(from, MHD_HTTP_FORBIDDEN, bsk_detail());
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return refuse(from, MHD_HTTP_METHOD_NOT_ALLOWED, "the console is read-only");
    *admitted = user;
    return MHD_YES;
}

bsk_err http_start(http_server *self, int listener) {
    self->daemon =
        MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC,
                         0, NULL, NULL, on_request, self, MHD_OPTION_LISTEN_SOCKET, listener,
                         MHD_OPTION_CONNECTION_LIMIT, (unsigned)MOST_CONNECTIONS,
                         MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS, MHD_OPTION_END);
    return self->daemon ? BSK_OK : bsk_fail(BSK_ESYSTEM, "cannot start the console's server");
}

void http_stop(http_server *self) {
    if (self->daemon) MHD_stop_daemon(self->daemon);
    self->daemon = NULL;
}
