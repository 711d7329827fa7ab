/* The route `rep`: the requests of outside REQ and DEALER sockets become calls. */
#include "service.h"
#include "settings.h"

enum { ENVELOPE_BYTES_MAX = 4096 };

typedef struct {
    route base;
    service_context context;
    service *service;
    bsk_buffer envelope;
} rep_route;

/* The service opens its producer only for a request, so check at the start that the bus allows one.
 */
static bsk_err try_publishing(route *base) {
    bsk_producer *producer;
    bsk_err err = bsk_producer_open(base->bus, base->address, NULL, BROKER_WAIT_MS, &producer);
    if (!err) route_learn_limit(base, producer);
    bsk_producer_abandon(producer);
    return err;
}

static bsk_err open_rep(route *base) {
    rep_route *self = (rep_route *)base;
    self->context.style = AS_CALLS;
    self->context.wait_ms = settings.wait_ms ? settings.wait_ms : BSK_FOREVER; /* as a REQ would */
    replies_open(&self->context.replies, base);
    bsk_err err = service_open(&self->context, base->address, &self->service);
    return err ? err : try_publishing(base);
}

/* As a REP socket has it: all frames up to the first empty one, which must not be the last. */
static bool read_envelope(rep_route *self, reader *in) {
    self->envelope.size = 0;
    for (bool ended = false; !ended;) {
        bsk_bytes frame = reader_frame(in);
        ended = frame.size == 0;
        if (self->envelope.size + frame.size > ENVELOPE_BYTES_MAX ||
            list_append(&self->envelope, frame) || !reader_next_frame(in))
            return false;
    }
    return true;
}

static void run_rep(void *owner) {
    rep_route *self = owner;
    reader *in = &self->base.socket.in;
    while (service_has_room(self->service) && reader_next_message(in)) {
        if (read_envelope(self, in))
            service_take(self->service, bsk_buffer_bytes(&self->envelope), in);
        else
            counters_note(&self->base.counters, MALFORMED, 1,
                          "a request lacks its envelope or body");
    }
    socket_proxy_pause(&self->base.proxy, !service_has_room(self->service));
}

static bool is_done(route *base) {
    rep_route *self = (rep_route *)base;
    return !self->context.footprint && !self->context.replies.footprint && !base->task.is_ready;
}

static void give_up(route *base) {
    service_give_up(((rep_route *)base)->service);
}

static void close_rep(route *base) {
    rep_route *self = (rep_route *)base;
    service_close(self->service);
    replies_close(&self->context.replies);
    bsk_buffer_free(&self->envelope, NULL);
}

const route_kind rep_kind = {
    .name = "rep",
    .size = sizeof(rep_route),
    .socket_type = ZMQ_ROUTER,
    .takes = A_QUEUE,
    .open = open_rep,
    .run = run_rep,
    .is_done = is_done,
    .give_up = give_up,
    .close = close_rep,
};
