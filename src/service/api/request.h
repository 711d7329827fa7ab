/* One HTTP request, and what a route may do with it. Between its `run` and its answer a request's
 * connection is suspended, and costs nothing but its memory. */
#ifndef SERVICE_API_REQUEST_H
#define SERVICE_API_REQUEST_H

#include "server.h"

#include <jansson.h>

#define API_STOPPING "the broker is stopping"

enum { LONGEST_WAIT_MS = 24 * 3600 * 1000 };
enum { OPEN_MS = 10000 }; /* for a consumer to subscribe, or a stream or a node to answer */

typedef struct api_request api_request;

/* Where one of these fails, the failure is the answer. */
typedef struct {
    const char *method, *path;
    size_t state_size;
    bool takes_body;
    bool works_while_draining;
    /* Once the headers have come: reads the query, and checks the caller's rights. */
    bsk_err (*begin)(api_request *request);
    /* Once the body has come. It answers now or later. */
    bsk_err (*run)(api_request *request);
    /* It has run, and must finish at once: because of its deadline if `why` is BSK_ETIMEOUT, and
     * else for the reason in bsk_detail. */
    void (*give_up)(api_request *request, bsk_err why);
    /* Frees its state, even if `begin` failed. `delivered`: the whole answer was sent. */
    void (*end)(api_request *request, bool delivered);
} api_route;

extern const api_route publish_route, call_route, read_route, latest_route, take_route, ack_route,
    nack_route, extend_route;

struct api_request {
    bsk_item item;
    api_server *server;
    struct MHD_Connection *connection;
    const api_route *route; /* NULL if it was refused before it had one */
    http_caller caller;
    bsk_buffer body;
    uint64_t received_bytes;
    int64_t began_ms;
    api_timer deadline;
    const char *consumes; /* the address from which it waits for messages, or NULL */
    struct MHD_Response *response;
    unsigned status; /* 0 until it has been answered */
    bool has_run, suspended, client_left;
    max_align_t state[]; /* the route's, zeroed */
};

static inline void *api_state(api_request *request) {
    return request->state;
}

static inline api_request *api_request_of(void *state) {
    return BSK_CONTAINER(state, api_request, state);
}

/* Stores the query's parameters, each of which must be in one of the groups' tables. The first row
 * is a text that must be given. The texts are valid until the request ends. The route frees its
 * lists, whatever the result. */
bsk_err api_read_query(api_request *request, const option_group *groups);

/* BSK_EDENIED unless the caller has the right at this moment. The tokens may be reloaded while a
 * body comes, so a route's `run` must check too. */
bsk_err api_check_publish(const api_server *server, const http_caller *caller, const char *address,
                          bsk_bytes key);
bsk_err api_check_consume(const api_server *server, const http_caller *caller, const char *address);

/* Checks the caller's right to consume the address. Then has give_up called if the client leaves,
 * the caller loses that right, or the API drains. The address must outlive the request. */
bsk_err api_wait_for_messages(api_request *request, const char *address);
void api_stop_waiting_for_messages(api_request *request);

void api_free_body(api_request *request);

/* Each of these gives the one answer. */

/* Takes the response, which may be NULL for lack of memory. `type` may be NULL. */
void api_answer_with(api_request *request, unsigned status, const char *type,
                     struct MHD_Response *response);
void api_answer(api_request *request, unsigned status, const char *type, bsk_bytes body);
/* Takes the value, which may be NULL for lack of memory. */
void api_answer_json(api_request *request, unsigned status, json_t *value);
/* An error, with bsk_detail as its message. */
void api_refuse(api_request *request, unsigned status);
void api_fail(api_request *request, bsk_err err);

unsigned api_status_of(bsk_err err);

/* {"error": …, "message": …}, or NULL. */
json_t *api_error_json(unsigned status, const char *message);

void api_suspend(api_request *request);
void api_resume(api_request *request);

/* For the loop. Unless the request is finished, makes it finish at once. */
void api_give_up(api_request *request, bsk_err why);
void api_client_left(api_request *request);

#endif
