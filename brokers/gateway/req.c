/* The route `req`: each outside REP socket serves the queue. One DEALER for them all would give
 * jobs to busy workers, and not know which job a dead one had, so each worker has its own. */
#include "route.h"
#include "worker.h"

#include <stdlib.h>

enum { REJOIN_MS = 1000 };

typedef struct server {
    bsk_item link;
    worker worker;
    inner_socket socket;
    task task;
} server;

typedef struct {
    route base;
    bsk_list servers;
} req_route;

static void read_replies(server *self) {
    while (reader_next_message(&self->socket.in)) {
        if (!worker_read_reply(&self->worker, &self->socket.in))
            counters_note(&self->worker.route->counters, MALFORMED, 1,
                          "a reply answers no request");
    }
}

static void send_job(server *self) {
    void *socket = self->socket.zmq;
    if (!send_frame(socket, bsk_text(self->worker.request_id), true) ||
        !send_frame(socket, bsk_text(""), true) ||
        !send_payload(socket, bsk_payload(self->worker.job), NULL))
        worker_leave(&self->worker);
    task_wake(&self->task);
}

/* The socket can be written to once the peer has passed the handshake. */
static void run_server(void *owner) {
    server *self = owner;
    worker *peer = &self->worker;
    route *base = peer->route;
    int events;
    do read_replies(self);
    while ((events = socket_events(&self->socket)) & ZMQ_POLLIN);
    route_fail_if(base, route_read_errors(base, peer->consumer));
    if (base->stopping || !(events & ZMQ_POLLOUT)) return;
    if (!peer->consumer && worker_join(peer, base->address, &self->task)) {
        counters_note(&base->counters, NOTICE, 1, "cannot use a worker: %s", bsk_detail());
        worker_leave(peer);
        task_wake_by(&self->task, loop_now_ms() + REJOIN_MS);
    }
    if (worker_take_job(peer)) send_job(self);
}

static bsk_err join(route *base, const inner_socket **socket, void **peer) {
    server *added = *peer = calloc(1, sizeof *added);
    if (!added) return bsk_fail(BSK_ENOMEM, "out of memory");
    added->worker.route = base;
    added->task = (task){.run = run_server, .owner = added};
    bsk_list_insert(&((req_route *)base)->servers, NULL, &added->link);
    *socket = &added->socket;
    return socket_open(&added->socket, ZMQ_DEALER, base->proxy.endpoint.binds, &added->task);
}

static void close_server(server *self) {
    if (self->socket.zmq) read_replies(self);
    worker_leave(&self->worker);
    socket_close(&self->socket);
    task_cancel(&self->task);
}

static void leave(route *base, void *peer) {
    server *gone = peer;
    if (!gone) return;
    close_server(gone);
    bsk_list_remove(&((req_route *)base)->servers, &gone->link);
    free(gone);
}

static void stop(route *base) {
    BSK_FOR_EACH (server, each, &((req_route *)base)->servers, link) worker_drain(&each->worker);
}

static bool is_done(route *base) {
    BSK_FOR_EACH (server, each, &((req_route *)base)->servers, link)
        if (each->worker.job) return false;
    return true;
}

static void close_req(route *base) {
    BSK_FOR_EACH (server, each, &((req_route *)base)->servers, link) close_server(each);
}

const route_kind req_kind = {
    .name = "req",
    .size = sizeof(req_route),
    .socket_type = SOCKET_PER_PEER,
    .takes = A_QUEUE_OR_STREAM,
    .open = route_try_consuming,
    .join = join,
    .leave = leave,
    .stop = stop,
    .is_done = is_done,
    .close = close_req,
};
