/* The route `push`: each message goes to one outside PULL socket, in turn. */
#include "outbound.h"
#include "settings.h"

typedef struct receiver {
    recipient base;
    bsk_item turn;
    bool is_ready; /* it has room, and is in the route's `ready` */
} receiver;

typedef struct {
    outbound outbound;
    bsk_list ready; /* of receivers */
} push_route;

/* A receiver that stays ready moves to the back of the list, for a round robin. */
static void set_ready(receiver *self, bool ready) {
    push_route *owner = (push_route *)self->base.outbound;
    if (self->is_ready) bsk_list_remove(&owner->ready, &self->turn);
    if (ready) bsk_list_append(&owner->ready, &self->turn);
    self->is_ready = ready;
}

/* The socket can be written to once the peer has passed the handshake. */
static void run_receiver(void *owner) {
    receiver *self = owner;
    recipient *base = &self->base;
    if (!(socket_events(&base->socket) & ZMQ_POLLOUT) || self->is_ready) return;
    if (quota_has_room(base->quota)) {
        set_ready(self, true);
        task_wake(&base->outbound->base.task);
    } else {
        task_wake_by(&base->task, loop_now_ms() + QUOTA_POLL_MS);
    }
}

static bool send_to_next(outbound *base, const bsk_delivery *delivery) {
    push_route *self = (push_route *)base;
    for (receiver *next; (next = BSK_OWNER(self->ready.first, receiver, turn));) {
        recipient *to = &next->base;
        bool sent = send_payload(to->socket.zmq, bsk_payload(delivery), to->quota);
        set_ready(next, sent && quota_has_room(to->quota));
        task_wake(&to->task);
        if (sent) return true;
    }
    return false;
}

/* A receiver stays in `ready` until a send fails, though its socket may be full by now. */
static bool has_room(outbound *base) {
    BSK_FOR_EACH (receiver, next, &((push_route *)base)->ready, turn) {
        if (socket_events(&next->base.socket) & ZMQ_POLLOUT) return true;
        set_ready(next, false);
    }
    return false;
}

static bsk_err open_push(route *base) {
    push_route *self = (push_route *)base;
    self->outbound.send = send_to_next;
    self->outbound.has_room = has_room;
    self->outbound.patience_ms = settings.patience_ms;
    return outbound_open(&self->outbound);
}

static void run_push(void *owner) {
    push_route *self = owner;
    outbound_run(&self->outbound, self->outbound.base.proxy.count);
}

static bsk_err join(route *base, const inner_socket **socket, void **peer) {
    return outbound_join(base, sizeof(receiver), ZMQ_PUSH, run_receiver, socket, peer);
}

static void leave(route *base, void *peer) {
    (void)base;
    if (peer) set_ready(peer, false);
    outbound_leave(peer);
}

const route_kind push_kind = {
    .name = "push",
    .size = sizeof(push_route),
    .socket_type = SOCKET_PER_PEER,
    .takes = A_TOPIC_UNLESS_LOSSY,
    .loses_unsent = true,
    .open = open_push,
    .run = run_push,
    .join = join,
    .leave = leave,
    .stop = outbound_stop,
    .is_done = outbound_is_done,
    .close = outbound_close,
};
