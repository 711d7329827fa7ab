#include "request.h"

#include "base/text.h"
#include "program/document.h"
#include "program/report.h"

#include <microhttpd.h>
#include <stdio.h>
#include <sys/epoll.h>

typedef struct {
    const option_group *groups;
    const option *seen[32];
    size_t seen_count;
    bsk_err err;
} query_reader;

static bsk_err refuse_unknown(const option_group *groups, bsk_bytes name) {
    char known[256] = "";
    size_t used = 0;
    for (const option_group *group = groups; group->table; group++)
        for (const option *row = group->table; row->name && used < sizeof known; row++)
            used += (size_t)snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "",
                                     row->name);
    char shown[48];
    bsk_copy_line(shown, sizeof shown, name);
    return bsk_fail(BSK_EINVAL, "unknown parameter '%s'; this request takes %s", shown, known);
}

static bsk_err store_parameter(query_reader *self, const char *name, bsk_bytes whole_name,
                               bsk_bytes value) {
    const option *row = strlen(name) == whole_name.size ? options_find(self->groups, name) : NULL;
    if (!row) return refuse_unknown(self->groups, whole_name);
    for (size_t i = 0; i < self->seen_count; i++)
        if (self->seen[i] == row) return bsk_fail(BSK_EINVAL, "%s is given twice", name);
    if (!row->list) self->seen[self->seen_count++] = row;
    const char *text = value.size ? value.data : row->flag ? "yes" : "";
    if (value.size && strlen(text) != value.size)
        return bsk_fail(BSK_EINVAL, "%s holds a NUL", name);
    return option_set(row, (char *)text) ? bsk_wrap(BSK_EINVAL, "%s", name) : BSK_OK;
}

static enum MHD_Result on_parameter(void *user, enum MHD_ValueKind kind, const char *name,
                                    size_t name_size, const char *value, size_t value_size) {
    (void)kind;
    query_reader *self = user;
    if (name_size || value_size) /* `?&` is harmless */
        self->err = store_parameter(self, name, (bsk_bytes){name, name_size},
                                    (bsk_bytes){value, value_size});
    return self->err ? MHD_NO : MHD_YES;
}

bsk_err api_read_query(api_request *request, const option_group *groups) {
    query_reader reader = {.groups = groups};
    MHD_get_connection_values_n(request->connection, MHD_GET_ARGUMENT_KIND, on_parameter, &reader);
    const option *first = groups->table;
    if (reader.err || bsk_text(*first->text).size) return reader.err;
    return bsk_fail(BSK_EINVAL, "the query needs `%s`", first->name);
}

static bsk_err check_has_token(const api_server *server, const http_caller *caller) {
    if (*caller->name || !tokens_in_use(server->broker.tokens)) return BSK_OK;
    return bsk_fail(BSK_EDENIED, "this broker now needs a token");
}

bsk_err api_check_publish(const api_server *server, const http_caller *caller, const char *address,
                          bsk_bytes key) {
    bsk_err err = check_has_token(server, caller);
    return err ? err : tokens_check_publish(server->broker.tokens, caller, address, key);
}

bsk_err api_check_consume(const api_server *server, const http_caller *caller,
                          const char *address) {
    bsk_err err = check_has_token(server, caller);
    return err ? err : tokens_check_consume(server->broker.tokens, caller, address);
}

static int socket_of(const api_request *request) {
    return MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
        ->connect_fd;
}

/* libmicrohttpd does not watch a suspended connection. */
bsk_err api_wait_for_messages(api_request *request, const char *address) {
    bsk_err err = api_check_consume(request->server, &request->caller, address);
    if (err) return err;
    struct epoll_event hang_up = {.events = EPOLLRDHUP, .data.ptr = request};
    if (epoll_ctl(request->server->hang_up_fd, EPOLL_CTL_ADD, socket_of(request), &hang_up))
        return fail_errno("cannot watch the connection");
    request->consumes = address;
    return BSK_OK;
}

void api_stop_waiting_for_messages(api_request *request) {
    if (request->consumes)
        epoll_ctl(request->server->hang_up_fd, EPOLL_CTL_DEL, socket_of(request), NULL);
    request->consumes = NULL;
}

void api_free_body(api_request *request) {
    request->server->body_bytes -= request->body.size;
    bsk_buffer_free(&request->body, NULL);
}

void api_suspend(api_request *request) {
    if (!request->suspended) MHD_suspend_connection(request->connection);
    request->suspended = true;
}

void api_resume(api_request *request) {
    if (request->suspended) MHD_resume_connection(request->connection);
    request->suspended = false;
}

void api_give_up(api_request *request, bsk_err why) {
    if (request->has_run && (!request->status || request->consumes))
        request->route->give_up(request, why);
}

void api_client_left(api_request *request) {
    request->client_left = true;
    api_give_up(request, bsk_fail(BSK_ECLOSED, "the client has left"));
    api_stop_waiting_for_messages(request);
}

void api_answer_with(api_request *request, unsigned status, const char *type,
                     struct MHD_Response *response) {
    request->status = status;
    request->response = response;
    api_timer_set(request->server, &request->deadline, BSK_FOREVER);
    api_resume(request);
    if (!response) return;
    if (type) MHD_add_response_header(response, "Content-Type", type);
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    if (!request->route || request->route->method[0] == 'G')
        MHD_add_response_header(response, "Cache-Control", "no-store");
}

void api_answer(api_request *request, unsigned status, const char *type, bsk_bytes body) {
    api_answer_with(
        request, status, type,
        MHD_create_response_from_buffer(body.size, (void *)body.data, MHD_RESPMEM_MUST_COPY));
}

void api_answer_json(api_request *request, unsigned status, json_t *value) {
    bsk_buffer text = {0};
    struct MHD_Response *response = NULL;
    if (!json_print(value, &text) && !bsk_buffer_append(&text, NULL, bsk_text("\n")))
        response = MHD_create_response_from_buffer(text.size, text.data, MHD_RESPMEM_MUST_FREE);
    if (!response) bsk_buffer_free(&text, NULL);
    json_decref(value);
    api_answer_with(request, status, "application/json", response);
}

unsigned api_status_of(bsk_err err) {
    switch (err) {
    case BSK_EINVAL:
    case BSK_EBADMSG: return MHD_HTTP_BAD_REQUEST;
    case BSK_EDENIED: return MHD_HTTP_FORBIDDEN;
    case BSK_ENOTFOUND: return MHD_HTTP_NOT_FOUND;
    case BSK_EEXISTS:
    case BSK_ECONFLICT: return MHD_HTTP_CONFLICT;
    case BSK_ETOOBIG: return 413; /* libmicrohttpd has renamed it twice */
    case BSK_EFAILED: return MHD_HTTP_BAD_GATEWAY;
    case BSK_EUNKNOWN: return MHD_HTTP_GATEWAY_TIMEOUT;
    default: return MHD_HTTP_SERVICE_UNAVAILABLE;
    }
}

static const char *name_of_status(unsigned status) {
    static const struct {
        unsigned status;
        const char *name;
    } names[] = {
        {400, "bad_request"},  {401, "unauthorized"}, {403, "forbidden"}, {404, "not_found"},
        {405, "wrong_method"}, {409, "conflict"},     {410, "gone"},      {413, "too_big"},
        {502, "failed"},       {504, "unknown"},
    };
    for (size_t i = 0; i < BSK_COUNT_OF(names); i++)
        if (names[i].status == status) return names[i].name;
    return "unavailable";
}

json_t *api_error_json(unsigned status, const char *message) {
    char line[2048];
    bsk_copy_line(line, sizeof line, bsk_text(message));
    return json_pack("{ssss}", "error", name_of_status(status), "message", line);
}

void api_refuse(api_request *request, unsigned status) {
    api_answer_json(request, status, api_error_json(status, bsk_detail()));
}

void api_fail(api_request *request, bsk_err err) {
    api_refuse(request, api_status_of(err));
}
