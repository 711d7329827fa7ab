#include "net/transport.h"

#include "actor/internal.h"
#include "base/clock.h"
#include <busker/dispatcher.h>

BSK_MESSAGE(bsk_dial_address);
BSK_MESSAGE(bsk_no_route);
BSK_MESSAGE(bsk_node_key);
BSK_MESSAGE(bsk_rights_changed);

typedef struct {
    bsk_links links;
    bsk_backend *backends[BSK_BACKENDS];
    bsk_pid dialler;
    bsk_alarm alarm;
    bsk_flush_marker read_more;
} transport;
static BSK_MESSAGE(transport);

static bsk_err send_frame(bsk_links *links, bsk_connection *link, bsk_bytes head, bsk_bytes piece) {
    (void)links;
    bsk_backend_connection *to = BSK_CONTAINER(link, bsk_backend_connection, link);
    return to->backend->ops->send(to, head, piece);
}

static void close_connection(bsk_links *links, bsk_connection *link, bool linger) {
    (void)links;
    bsk_backend_connection *ended = BSK_CONTAINER(link, bsk_backend_connection, link);
    ended->backend->ops->close(ended, linger);
}

static void begin(transport *self, bsk_ctx *ctx) {
    self->links.ctx = ctx;
    self->links.now_ms = bsk_now_ms(ctx);
}

static bool finish_backends(transport *self, bool resumed) {
    /* libzmq's goes first: it reads here, and what it reads may cause a send on the other. */
    bsk_backend *zmq = self->backends[BSK_BACKEND_ZMQ], *native = self->backends[BSK_BACKEND_UNIX];
    bool more = zmq->ops->finish(zmq, resumed);
    return native->ops->finish(native, resumed) || more;
}

/* Every handler ends here. None fails, since that would end every link. */
static bsk_err finish(transport *self, bsk_ctx *ctx) {
    bool more = finish_backends(self, false);
    while (more && bsk_flush_schedule(ctx, &self->read_more)) more = finish_backends(self, true);
    int64_t due_ms = self->links.due_ms;
    for (size_t i = 0; i < BSK_BACKENDS; i++) due_ms = BSK_MIN(due_ms, self->backends[i]->due_ms);
    bsk_alarm_set(ctx, &self->alarm, due_ms); /* else the next handler tries again */
    return BSK_OK;
}

static bsk_err on_ready(bsk_ctx *ctx, transport *self, const bsk_fd_ready *ready) {
    begin(self, ctx);
    for (size_t i = 0; i < BSK_BACKENDS; i++)
        if (self->backends[i]->ops->on_ready(self->backends[i], ready->fd)) break;
    return finish(self, ctx);
}

static bsk_err on_read_more(bsk_ctx *ctx, transport *self, const bsk_flush_due *msg) {
    (void)msg;
    begin(self, ctx);
    bsk_flush_arrived(&self->read_more);
    finish_backends(self, true);
    return finish(self, ctx);
}

static bsk_err on_outgoing(bsk_ctx *ctx, transport *self, const bsk_outgoing *outgoing) {
    begin(self, ctx);
    if (!bsk_links_flush(&self->links, outgoing->node) && bsk_forward(ctx, self->dialler))
        bsk_link_ended(ctx, outgoing->node, bsk_detail());
    return finish(self, ctx);
}

static bsk_err on_no_route(bsk_ctx *ctx, transport *self, const bsk_no_route *failure) {
    begin(self, ctx);
    if (!bsk_links_flush(&self->links, failure->node))
        bsk_link_ended(ctx, failure->node, failure->reason);
    return finish(self, ctx);
}

static bsk_err on_dial(bsk_ctx *ctx, transport *self, const bsk_dial_address *dial) {
    begin(self, ctx);
    bool native = bsk_is_native(self->links.settings, &dial->address);
    bsk_backend *backend = self->backends[native ? BSK_BACKEND_UNIX : BSK_BACKEND_ZMQ];
    bsk_caller caller = bsk_defer(ctx);
    const bsk_curve_key *key = dial->has_key ? &dial->key : NULL;
    bsk_err err = backend->ops->dial(backend, &dial->address, key, caller);
    if (err) bsk_refuse(ctx, caller, err);
    return finish(self, ctx);
}

static bsk_err on_rights(bsk_ctx *ctx, transport *self, const bsk_rights_changed *changed) {
    (void)changed;
    begin(self, ctx);
    bsk_links_review(&self->links);
    return finish(self, ctx);
}

static bsk_err on_node_key(bsk_ctx *ctx, transport *self, const bsk_node_key *pin) {
    begin(self, ctx);
    bsk_links_pin_key(&self->links, pin->node, &pin->key);
    return finish(self, ctx);
}

static bsk_err on_alarm(bsk_ctx *ctx, transport *self, const bsk_alarm_rang *rang) {
    (void)rang;
    begin(self, ctx);
    bsk_alarm_heard(&self->alarm);
    bsk_links_tick(&self->links);
    return finish(self, ctx);
}

static bsk_err on_started(bsk_ctx *ctx, transport *self, const bsk_started *started) {
    (void)started;
    bsk_allow_inline(ctx);
    begin(self, ctx);
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < BSK_BACKENDS; i++) {
        self->backends[i]->links = &self->links;
        err = self->backends[i]->ops->start(self->backends[i]);
    }
    return err ? err : finish(self, ctx);
}

static bsk_err on_stopping(bsk_ctx *ctx, transport *self, const bsk_stopping *stopping) {
    (void)stopping;
    begin(self, ctx);
    bsk_links_end_all(&self->links);
    for (size_t i = 0; i < BSK_BACKENDS; i++) self->backends[i]->ops->stop(self->backends[i]);
    return BSK_OK;
}

BSK_ACTOR(bsk_transport, transport, (bsk_fd_ready, on_ready), (bsk_outgoing, on_outgoing),
          (bsk_flush_due, on_read_more), (bsk_alarm_rang, on_alarm), (bsk_dial_address, on_dial),
          (bsk_no_route, on_no_route), (bsk_rights_changed, on_rights), (bsk_node_key, on_node_key),
          (bsk_started, on_started), (bsk_stopping, on_stopping));

bsk_err bsk_transport_spawn(bsk_net *net, bsk_pid *out) {
    transport self = {
        .links = {&net->settings, send_frame, close_connection, .due_ms = BSK_NEVER},
        .dialler = net->dialler,
    };
    memcpy(self.backends, net->backends, sizeof self.backends);
    return bsk_spawn_dispatcher(net->rt, BSK_STATE(bsk_transport, &self), out);
}
