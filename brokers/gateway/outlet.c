/* The routes `push` and `pub`: the bus's messages go outside, and are acked once the socket has
 * them. A queue or a stream is consumed only while somebody is there to get its messages. */
#include "route.h"
#include "settings.h"

enum { BATCH = 256, CONFIRM_MS = 2000 };

typedef struct {
    route base;
    bsk_consumer *consumer;
    bsk_delivery *batch[BATCH];
    size_t next, count;
    size_t prefixes;    /* pub: those that have a subscriber */
    int64_t give_up_ms; /* pub: on the subscribers that have no room; 0 if all have */
} outlet;

static bool fans_out(const outlet *self) {
    return self->base.kind == &pub_kind;
}

/* A `pub` route runs out of patience by itself, and only with the subscribers that are slow. */
static bsk_err subscribe(outlet *self, int64_t timeout_ms) {
    route *base = &self->base;
    bsk_consumer_options options = {.patience_ms =
                                        fans_out(self) ? BSK_FOREVER : settings.patience_ms};
    return route_consume(base, base->address, options, timeout_ms, &base->task, &self->consumer);
}

static void unsubscribe(outlet *self) {
    bsk_consumer_close(self->consumer);
    self->consumer = NULL;
    self->next = self->count = 0;
}

static bsk_err open_outlet(route *base) {
    outlet *self = (outlet *)base;
    if (fans_out(self)) socket_set(&base->socket, ZMQ_XPUB_NODROP, 1);
    return base->channel == BSK_TOPIC ? subscribe(self, BROKER_WAIT_MS) : route_try_consuming(base);
}

/* The socket tells of a prefix's first subscriber, and of its last one's leaving. */
static void count_prefixes(outlet *self) {
    reader *in = &self->base.socket.in;
    while (reader_next_message(in)) {
        bsk_bytes news = reader_frame(in);
        int verb = news.size ? *(const uint8_t *)news.data : -1;
        if (verb == 1) self->prefixes++;
        else if (verb == 0) self->prefixes -= self->prefixes > 0;
        else tally_note(&self->base.tally, MALFORMED, 1, "a subscriber sent a message");
    }
}

static bool send_delivery(outlet *self, const bsk_delivery *delivery) {
    void *socket = self->base.socket.zmq;
    if (fans_out(self) && !came_through_gateway(delivery) &&
        !send_frame(socket, bsk_text(strchr(bsk_address(delivery), ':') + 1), true))
        return false;
    return send_payload(socket, bsk_payload(delivery));
}

/* libzmq then passes over the subscribers that are full, until they have room again. */
static bool send_past_the_slow(outlet *self, const bsk_delivery *delivery) {
    route *base = &self->base;
    if (!self->give_up_ms) self->give_up_ms = loop_later(loop_now_ms(), settings.patience_ms);
    if (loop_now_ms() < self->give_up_ms) {
        task_wake_by(&base->task, self->give_up_ms);
        return false;
    }
    tally_note(&base->tally, LOST, 1, "a subscriber fell behind, and misses messages");
    socket_set(&base->socket, ZMQ_XPUB_NODROP, 0);
    bool sent = send_delivery(self, delivery);
    socket_set(&base->socket, ZMQ_XPUB_NODROP, 1);
    return sent;
}

static void send_batch(outlet *self) {
    for (; self->next < self->count; self->next++) {
        bsk_delivery *delivery = self->batch[self->next];
        if (!send_delivery(self, delivery) &&
            !(fans_out(self) && send_past_the_slow(self, delivery)))
            return;
        self->give_up_ms = 0;
        self->base.tally.out++;
        bsk_ack(delivery, NULL);
    }
    if (self->count) task_wake(&self->base.task);
}

static void run_outlet(void *owner) {
    outlet *self = owner;
    route *base = &self->base;
    if (fans_out(self)) count_prefixes(self);
    bool has_room = socket_events(&base->socket) & ZMQ_POLLOUT;
    if (base->channel != BSK_TOPIC) {
        bool has_peer = fans_out(self) ? self->prefixes : base->relay.count;
        if (!has_peer) unsubscribe(self);
        else if (!self->consumer && has_room) route_fail_if(base, subscribe(self, 0));
    }
    route_fail_if(base, route_hear_errors(base, self->consumer));
    /* What has been sent of a topic goes to nobody else, so it is flushed too. */
    bool takes_more = self->consumer && (!base->stopping || base->channel == BSK_TOPIC);
    if (takes_more && has_room && self->next == self->count) {
        self->next = 0;
        bsk_next_batch(self->consumer, 0, self->batch, BATCH, &self->count);
    }
    if (self->next < self->count) send_batch(self);
}

/* A busy topic never runs dry, and then --drain ends it. */
static bool is_done(route *base) {
    outlet *self = (outlet *)base;
    return !base->relay.count || (self->next == self->count && !base->task.is_ready);
}

static void close_outlet(route *base) {
    outlet *self = (outlet *)base;
    if (self->consumer && base->channel == BSK_TOPIC) {
        uint64_t left = self->count - self->next;
        while (!bsk_next_batch(self->consumer, 0, self->batch, BATCH, &self->count))
            left += self->count;
        if (left) tally_note(&base->tally, LOST, left, "stopping with messages unsent");
    } else if (self->consumer && bsk_consumer_flush(self->consumer, CONFIRM_MS)) {
        tally_note(&base->tally, NOTICE, 1, "messages may be sent again: %s", bsk_detail());
    }
    unsubscribe(self);
}

#define OUTLET                                                                            \
    .size = sizeof(outlet), .takes = ANY_PATTERN, .open = open_outlet, .run = run_outlet, \
    .is_done = is_done, .close = close_outlet

const route_kind push_kind = {.name = "push", .socket_type = ZMQ_PUSH, OUTLET};
const route_kind pub_kind = {.name = "pub", .socket_type = ZMQ_XPUB, OUTLET};
