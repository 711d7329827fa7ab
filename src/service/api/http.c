/* From libmicrohttpd's callbacks to a route: who may ask, and how large a body may be. */
#include "base/options.h"
#include "program/units.h"
#include "request.h"
#include "service/http/guard.h"

#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/resource.h>

enum { MOST_CONNECTIONS = 16384, IDLE_SECONDS = 60, UPLOAD_MS = 300000 };

/* Bodies hold this much in all, or two of the largest. Small ones are let in regardless, so that a
 * few slow uploads cannot shut out every other request. */
enum { ALL_BODIES_BYTES = 128 << 20, SMALL_BODY_BYTES = 16 << 10 };

/* A refused body up to this size is read and dropped. Closing the connection instead can make a
 * client that is still sending miss the answer. */
enum { DROPPED_BODY_BYTES = 1 << 20 };

static const api_route *const routes[] = {&publish_route, &call_route, &read_route, &latest_route,
                                          &take_route,    &ack_route,  &nack_route, &extend_route};

static const api_route *find_route(const char *path) {
    for (size_t i = 0; i < BSK_COUNT_OF(routes); i++)
        if (strcmp(path, routes[i]->path) == 0) return routes[i];
    return NULL;
}

static void refuse_with_header(api_request *request, unsigned status, const char *name,
                               const char *value) {
    api_refuse(request, status);
    if (request->response) MHD_add_response_header(request->response, name, value);
}

/* A page that has made its own name point here has no token, so with one any Host will do. */
static bool admit_caller(api_request *request) {
    const api_server *server = request->server;
    struct MHD_Connection *from = request->connection;
    token_store *tokens = server->broker.tokens;
    if (guard_check_origin(from, false)) return api_fail(request, BSK_EDENIED), false;
    bsk_err err = tokens_identify(tokens, http_header(from, "Authorization"), &request->caller);
    if (!err && *request->caller.name) return true;
    if (!err && (server->broker.guarded || tokens_in_use(tokens)))
        err = bsk_fail(BSK_EDENIED, "this broker needs a token, in the header `Authorization: "
                                    "Bearer TOKEN`; `busker token` makes one");
    if (err) refuse_with_header(request, MHD_HTTP_UNAUTHORIZED, "WWW-Authenticate", "Bearer");
    else if ((err = guard_check_host(from, server->given->address, server->given->hosts)))
        api_fail(request, err);
    return !err;
}

/* Requests that take no body may still be sent a little, such as `{}`. */
static bsk_err check_size(const api_request *request, uint64_t size) {
    size_t most = request->route->takes_body ? request->server->broker.max_payload : KIB;
    if (size <= most) return BSK_OK;
    if (!request->route->takes_body) return bsk_fail(BSK_ETOOBIG, "this request takes no body");
    return bsk_fail(BSK_ETOOBIG, "the body is past the limit of %s", print_size(most).text);
}

/* A compressed body would be stored as it is, and its readers could not tell. */
static bsk_err check_encoding(const api_request *request, const char *header, const char *plain) {
    const char *encoding = http_header(request->connection, header);
    if (!encoding || strcasecmp(encoding, plain) == 0) return BSK_OK;
    return bsk_fail(BSK_EINVAL, "the only %s that the API takes is %s", header, plain);
}

static bsk_err check_serving(const api_request *request) {
    api_phase phase = request->server->phase;
    bool serves =
        phase == API_SERVING || (phase == API_DRAINING && request->route->works_while_draining);
    return serves ? BSK_OK : bsk_fail(BSK_ECLOSED, API_STOPPING);
}

static void begin(api_request *request, const api_route *route, const char *method,
                  uint64_t body_size) {
    if (!admit_caller(request)) return;
    if (!route) {
        api_fail(request, bsk_fail(BSK_ENOTFOUND, "there is no such path; the API has publish, "
                                                  "call, read, latest, take, ack, nack and extend, "
                                                  "each after /v1/"));
    } else if (strcmp(method, route->method) != 0) {
        bsk_fail(BSK_EINVAL, "%s takes only %s", route->path, route->method);
        refuse_with_header(request, MHD_HTTP_METHOD_NOT_ALLOWED, "Allow", route->method);
    } else {
        request->route = route;
        bsk_err err = route->begin(request);
        if (!err) err = check_size(request, body_size);
        if (!err) err = check_encoding(request, "Content-Encoding", "identity");
        if (!err) err = check_serving(request);
        if (err) api_fail(request, err);
    }
}

static bsk_err keep_piece(api_request *request, bsk_bytes piece) {
    api_server *server = request->server;
    size_t all_bodies = BSK_MAX(ALL_BODIES_BYTES, 2 * server->broker.max_payload);
    bsk_err err = check_size(request, request->received_bytes);
    if (err) return err;
    if (request->received_bytes > SMALL_BODY_BYTES && server->body_bytes + piece.size > all_bodies)
        return bsk_fail(BSK_EFULL, "too many large bodies are under way; try again");
    err = bsk_buffer_append(&request->body, NULL, piece);
    if (!err) server->body_bytes += piece.size;
    return err;
}

/* libmicrohttpd cannot answer in the middle of a body, so the rest of a refused one is dropped.
 * False ends the connection. */
static bool receive_piece(api_request *request, bsk_bytes piece) {
    const api_server *server = request->server;
    request->received_bytes += piece.size;
    bsk_err err = request->status ? BSK_OK : keep_piece(request, piece);
    if (err) {
        api_free_body(request);
        api_fail(request, err);
    }
    return request->received_bytes <=
               2 * (uint64_t)server->broker.max_payload + DROPPED_BODY_BYTES &&
           server->now_ms - request->began_ms < UPLOAD_MS;
}

static enum MHD_Result send_answer(api_request *request) {
    struct MHD_Response *response = request->response;
    request->response = NULL;
    if (!response) return MHD_NO;
    enum MHD_Result queued =
        request->client_left ? MHD_NO
                             : MHD_queue_response(request->connection, request->status, response);
    MHD_destroy_response(response);
    return queued;
}

static void on_deadline(api_timer *timer) {
    api_give_up(BSK_CONTAINER(timer, api_request, deadline), BSK_ETIMEOUT);
}

static enum MHD_Result on_headers(api_server *server, struct MHD_Connection *from, const char *path,
                                  const char *method, void **out) {
    const api_route *route = find_route(path);
    api_request *request = *out = calloc(1, sizeof *request + (route ? route->state_size : 0));
    if (!request) return MHD_NO;
    request->server = server;
    request->connection = from;
    request->began_ms = server->now_ms;
    request->deadline.fire = on_deadline;
    bsk_list_append(&server->requests, &request->item);
    const char *length = http_header(from, "Content-Length");
    uint64_t size = length ? strtoull(length, NULL, 10) : 0;
    if (check_encoding(request, "Transfer-Encoding", "chunked")) { /* its end cannot be found */
        api_fail(request, BSK_EINVAL);
        return send_answer(request);
    }
    begin(request, route, method, size);
    bool answers_now =
        request->status && (size > DROPPED_BODY_BYTES || http_header(from, "Expect"));
    return answers_now ? send_answer(request) : MHD_YES;
}

/* libmicrohttpd calls this for the headers, for each piece of a body, at the body's end, and after
 * each resumption. */
static enum MHD_Result on_request(void *server, struct MHD_Connection *from, const char *path,
                                  const char *method, const char *version, const char *upload,
                                  size_t *upload_size, void **context) {
    (void)version;
    api_request *request = *context;
    if (!request) return on_headers(server, from, path, method, context);
    if (*upload_size) {
        bsk_bytes piece = {upload, *upload_size};
        *upload_size = 0;
        return receive_piece(request, piece) ? MHD_YES : MHD_NO;
    }
    if (!request->status && !request->has_run) {
        request->has_run = true;
        bsk_err err = check_serving(request);
        if (!err) err = request->route->run(request);
        if (err) {
            api_stop_waiting_for_messages(request);
            api_fail(request, err);
        }
    }
    if (request->status) return send_answer(request);
    api_suspend(request);
    return MHD_YES;
}

static void on_completed(void *user, struct MHD_Connection *from, void **context,
                         enum MHD_RequestTerminationCode how) {
    (void)from;
    api_server *server = user;
    api_request *request = *context;
    if (!request) return;
    *context = NULL;
    api_stop_waiting_for_messages(request);
    if (request->route) request->route->end(request, how == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    api_timer_set(server, &request->deadline, BSK_FOREVER);
    api_free_body(request);
    if (request->response) MHD_destroy_response(request->response);
    bsk_list_remove(&server->requests, &request->item);
    free(request);
}

/* Nearly all are about one client's connection, so they are kept only to explain a failed start. */
BSK_PRINTF(2, 0) static void on_complaint(void *user, const char *format, va_list arguments) {
    api_server *server = user;
    if (server->daemon || *server->last_complaint) return;
    vsnprintf(server->last_complaint, sizeof server->last_complaint, format, arguments);
    server->last_complaint[strcspn(server->last_complaint, "\n")] = '\0';
}

/* Half of the descriptors stay for the bus's links and the store. */
static unsigned connection_limit(void) {
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors)) return MOST_CONNECTIONS;
    return (unsigned)BSK_MIN(descriptors.rlim_cur / 2, MOST_CONNECTIONS);
}

bsk_err api_http_start(api_server *self) {
    bool tls = self->given->cert;
    const struct MHD_OptionItem certificate[] = {
        {MHD_OPTION_HTTPS_MEM_CERT, 0, self->cert.data},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, self->key.data},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END, 0, NULL}};
    self->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_ERROR_LOG | (tls ? MHD_USE_TLS : 0), 0,
        NULL, NULL, on_request, self, MHD_OPTION_EXTERNAL_LOGGER, on_complaint, self,
        MHD_OPTION_LISTEN_SOCKET, self->listener, MHD_OPTION_NOTIFY_COMPLETED, on_completed, self,
        MHD_OPTION_CONNECTION_LIMIT, connection_limit(), MHD_OPTION_CONNECTION_TIMEOUT,
        (unsigned)IDLE_SECONDS, MHD_OPTION_ARRAY, tls ? certificate : &certificate[3],
        MHD_OPTION_END);
    self->listener = -1; /* some versions close it even when they fail */
    if (self->daemon) return BSK_OK;
    return bsk_fail(BSK_ESYSTEM, "cannot start the API%s: %s",
                    tls ? " with that certificate and key" : "", self->last_complaint);
}
