/* The route `pub`: each message goes to all outside SUB sockets whose prefix matches. */
#include "outbound.h"
#include "prefixes.h"
#include "settings.h"

typedef struct {
    recipient base;
    uint64_t done_with; /* the number of the last message that it got or missed */
    bool lags;          /* it has used up --patience, so nobody waits for it until it catches up */
} subscriber;

typedef struct {
    outbound outbound;
    prefixes prefixes;
    /* The message that is being sent. */
    uint64_t number;
    bsk_bytes name; /* its first frame, unless empty */
    outgoing message;
    bool is_held_up;
    int64_t give_up_ms; /* on the subscribers that have no room; 0 if all have */
} pub_route;

static pub_route *route_of(const subscriber *self) {
    return (pub_route *)self->base.outbound;
}

/* The socket tells when its peer gains a prefix, and when it loses one. */
static void run_subscriber(void *owner) {
    subscriber *self = owner;
    prefixes *table = &route_of(self)->prefixes;
    route *base = &self->base.outbound->base;
    for (reader *in = &self->base.socket.in; reader_next_message(in);) {
        bsk_bytes frame = reader_frame(in);
        const uint8_t *verb = frame.data;
        if (!frame.size || *verb > 1) {
            counters_note(&base->counters, MALFORMED, 1, "a subscriber sent a message");
            continue;
        }
        bsk_bytes prefix = {verb + 1, frame.size - 1};
        if (*verb == 0) prefixes_remove(table, prefix, self);
        else if (prefixes_add(table, prefix, self))
            counters_note(&base->counters, LOST, 1, "a subscription is lost: %s", bsk_detail());
    }
    task_wake(&base->task);
}

static bool try_to_send(subscriber *self) {
    pub_route *from = route_of(self);
    recipient *to = &self->base;
    bool caught_up = quota_is_unused(to->quota);
    if (!quota_has_room(to->quota) ||
        (from->name.size && !send_frame(to->socket.zmq, from->name, true)) ||
        !outgoing_send(&from->message, to->socket.zmq, to->quota))
        return false;
    self->lags &= !caught_up;
    task_wake(&to->task);
    return true;
}

static bool is_out_of_patience(pub_route *self) {
    if (!self->give_up_ms) self->give_up_ms = loop_later(loop_now_ms(), settings.patience_ms);
    return loop_now_ms() >= self->give_up_ms;
}

static void offer(void *to) {
    subscriber *self = to;
    pub_route *from = route_of(self);
    if (self->done_with == from->number) return;
    if (!try_to_send(self)) {
        task_wake_by(&self->base.task, loop_now_ms() + QUOTA_POLL_MS);
        if (!self->lags && !is_out_of_patience(from)) {
            from->is_held_up = true;
            return;
        }
        self->lags = true;
        counters_note(&from->outbound.base.counters, LOST, 1,
                      "a subscriber fell behind, and misses messages");
    }
    self->done_with = from->number;
}

static void begin_next_message(pub_route *self) {
    outgoing_end(&self->message);
    self->number++;
    self->give_up_ms = 0;
}

static bool send_to_all(outbound *base, const bsk_delivery *delivery) {
    pub_route *self = (pub_route *)base;
    self->name =
        bsk_text(came_through_gateway(delivery) ? "" : strchr(bsk_address(delivery), ':') + 1);
    if (!self->is_held_up) self->message = outgoing_of(bsk_payload(delivery));
    self->is_held_up = false;
    prefixes_match(&self->prefixes,
                   self->name.size ? self->name : outgoing_first_frame(&self->message), offer);
    if (self->is_held_up) return false;
    begin_next_message(self);
    return true;
}

/* The consumer's patience is endless, because the route applies --patience to each subscriber. */
static bsk_err open_pub(route *base) {
    pub_route *self = (pub_route *)base;
    begin_next_message(self);
    self->outbound.send = send_to_all;
    self->outbound.patience_ms = BSK_FOREVER;
    return outbound_open(&self->outbound);
}

static void run_pub(void *owner) {
    pub_route *self = owner;
    outbound_run(&self->outbound, prefixes_any(&self->prefixes));
    if (!self->is_held_up || self->outbound.consumer) return;
    self->is_held_up = false; /* the message has gone back to the bus */
    begin_next_message(self);
}

static bsk_err join(route *base, const inner_socket **socket, void **peer) {
    bsk_err err = outbound_join(base, sizeof(subscriber), ZMQ_XPUB, run_subscriber, socket, peer);
    if (!err) socket_set(&((recipient *)*peer)->socket, ZMQ_XPUB_NODROP, 1);
    return err;
}

static void leave(route *base, void *peer) {
    prefixes_remove_all(&((pub_route *)base)->prefixes, peer);
    outbound_leave(peer);
}

static void close_pub(route *base) {
    outgoing_end(&((pub_route *)base)->message);
    outbound_close(base);
}

const route_kind pub_kind = {
    .name = "pub",
    .size = sizeof(pub_route),
    .socket_type = SOCKET_PER_PEER,
    .takes = A_TOPIC_UNLESS_LOSSY,
    .open = open_pub,
    .run = run_pub,
    .join = join,
    .leave = leave,
    .stop = outbound_stop,
    .is_done = outbound_is_done,
    .close = close_pub,
};
