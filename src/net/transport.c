#include "net/transport.h"

#include "actor/internal.h"
#include "base/clock.h"
#include "net/zmtp_probe.h"
#include <busker/dispatcher.h>
#include <errno.h>
#include <zmq.h>

enum { FRAMES_PER_TURN = 64 };

BSK_MESSAGE(bsk_dial_address);
BSK_MESSAGE(bsk_no_route);
BSK_MESSAGE(bsk_node_key);
BSK_MESSAGE(bsk_rights_changed);

/* A socket in use: the listener, or one that was dialled. */
typedef struct open_socket {
    bsk_socket zmq;
    struct socket_fd {
        bsk_entry entry;
        int fd;
        struct open_socket *socket;
    } fds[2];
    /* libzmq's descriptor is edge-triggered, and any call on the socket may consume the edge. So
     * after each use the socket goes on the `unread` list, and is read until it is empty. */
    bsk_item unread;
    bsk_list broken; /* its broken connections, which end once their last frames have been read */
    struct socket_connection *dialled; /* NULL for the listener */
} open_socket;

typedef struct socket_connection {
    bsk_connection link;
    open_socket *socket;
    bsk_item item; /* in its socket's `broken` list, or in `closed` */
    bsk_err cause;
    const char *cause_text;
    bool linger;
    /* Only for the listener's: */
    bsk_entry entry;
    int fd;
    uint8_t routing_id[];
} socket_connection;

typedef struct {
    bsk_links links;
    bsk_sockets *sockets;
    bsk_pid dialler;
    open_socket listener;
    bsk_table by_fd;    /* by descriptor */
    bsk_table accepted; /* the listener's, by routing id */
    bsk_list unread, closed;
    bsk_alarm alarm;
    bsk_flush_marker read_more;
} transport;
static BSK_MESSAGE(transport);

static const bsk_allocator *mem_of(const transport *self) {
    return self->links.settings->mem;
}

static void mark_unread(transport *self, open_socket *used) {
    if (!bsk_list_has(&self->unread, &used->unread)) bsk_list_append(&self->unread, &used->unread);
}

static void mark_broken(socket_connection *cut, bsk_err cause, const char *text) {
    if (cut->cause || cut->link.state == BSK_ENDED) return;
    cut->cause = cause;
    cut->cause_text = text;
    bsk_list_append(&cut->socket->broken, &cut->item);
}

static bool send_message(void *socket, zmq_msg_t *message, int flags) {
    while (zmq_msg_send(message, socket, flags | ZMQ_DONTWAIT) < 0) {
        if (zmq_errno() == EINTR) continue;
        zmq_msg_close(message);
        return false;
    }
    return true;
}

static bool fill(zmq_msg_t *message, bsk_bytes head, bsk_bytes rest) {
    if (zmq_msg_init_size(message, head.size + rest.size)) return false;
    bsk_put(bsk_put(zmq_msg_data(message), head), rest);
    return true;
}

static bsk_err send_frame(bsk_links *links, bsk_connection *connection, bsk_bytes head,
                          bsk_bytes piece) {
    socket_connection *to = BSK_CONTAINER(connection, socket_connection, link);
    void *socket = to->socket->zmq.data;
    zmq_msg_t id, frame;
    if (to->cause) return BSK_OK;
    if (!fill(&frame, head, piece)) return bsk_no_memory();
    mark_unread(BSK_CONTAINER(links, transport, links), to->socket);
    bool addressed = connection->dialled || (fill(&id, to->entry.key, (bsk_bytes){0}) &&
                                             send_message(socket, &id, ZMQ_SNDMORE));
    if (!addressed) zmq_msg_close(&frame);
    if (addressed && send_message(socket, &frame, 0)) return BSK_OK;
    /* A dialled socket's monitor says why, and a silent one times out. */
    if (!connection->dialled) mark_broken(to, BSK_EUNREACHABLE, "the connection was closed");
    return BSK_OK;
}

static void close_connection(bsk_links *links, bsk_connection *connection, bool linger) {
    transport *self = BSK_CONTAINER(links, transport, links);
    socket_connection *ended = BSK_CONTAINER(connection, socket_connection, link);
    if (ended->cause) bsk_list_remove(&ended->socket->broken, &ended->item);
    if (!connection->dialled) bsk_table_remove(&self->accepted, mem_of(self), &ended->entry);
    ended->linger = linger && !ended->cause;
    bsk_list_append(&self->closed, &ended->item);
}

static bsk_err watch_socket(transport *self, open_socket *opened) {
    bsk_err err = BSK_OK;
    for (int i = 0; i < 2; i++) {
        struct socket_fd *each = &opened->fds[i];
        each->fd = bsk_socket_fd(i ? opened->zmq.monitor : opened->zmq.data);
        each->socket = opened;
        bsk_table_add(&self->by_fd, mem_of(self), &each->entry, BSK_KEY(each->fd));
        if (!err) err = bsk_watch_fd(self->links.ctx, each->fd, BSK_READABLE);
    }
    return err;
}

static void unwatch_socket(transport *self, open_socket *closing) {
    for (int i = 0; i < 2 && closing->fds[i].socket; i++) {
        bsk_unwatch_fd(self->links.ctx, closing->fds[i].fd);
        bsk_table_remove(&self->by_fd, mem_of(self), &closing->fds[i].entry);
    }
    if (bsk_list_has(&self->unread, &closing->unread))
        bsk_list_remove(&self->unread, &closing->unread);
}

static void free_closed(transport *self) {
    BSK_FOR_EACH (socket_connection, each, &self->closed, item) {
        if (each->link.dialled) {
            unwatch_socket(self, each->socket);
            bsk_socket_close(&each->socket->zmq, each->linger);
            bsk_free(mem_of(self), each->socket);
        }
        bsk_free(mem_of(self), each);
    }
    self->closed = (bsk_list){0};
}

static bsk_bytes bytes_of(zmq_msg_t *message) {
    return (bsk_bytes){zmq_msg_data(message), zmq_msg_size(message)};
}

static bool receive(void *socket, zmq_msg_t *message) {
    while (zmq_msg_recv(message, socket, ZMQ_DONTWAIT) < 0)
        if (zmq_errno() != EINTR) return false;
    return true;
}

/* The ZAP handler has put the peer's key on `frame` as User-Id; the routing id's part lacks it. */
static socket_connection *accept_connection(transport *self, bsk_bytes id, zmq_msg_t *frame) {
    socket_connection *accepted = bsk_zalloc(mem_of(self), sizeof *accepted + id.size);
    if (!accepted) return NULL;
    accepted->socket = &self->listener;
    accepted->fd = zmq_msg_get(frame, ZMQ_SRCFD);
    if (self->links.settings->encrypted)
        bsk_key_parse(zmq_msg_gets(frame, "User-Id"), &accepted->link.key);
    bsk_put(accepted->routing_id, id);
    bsk_table_add(&self->accepted, mem_of(self), &accepted->entry,
                  (bsk_bytes){accepted->routing_id, id.size});
    bsk_links_open(&self->links, &accepted->link);
    return accepted;
}

/* A peer may choose its routing id, so one that has just been vacated could be taken by another. */
static bool is_from(const transport *self, const socket_connection *from, zmq_msg_t *frame) {
    if (from->link.dialled || !self->links.settings->encrypted) return true;
    const char *user = zmq_msg_gets(frame, "User-Id");
    return user && strcmp(user, bsk_key_print(&from->link.key).text) == 0;
}

/* False if the socket is empty. */
static bool read_frame(transport *self, open_socket *source, zmq_msg_t *id, zmq_msg_t *frame) {
    void *socket = source->zmq.data;
    if ((!source->dialled && !receive(socket, id)) || !receive(socket, frame)) return false;
    socket_connection *from =
        source->dialled ? source->dialled
                        : BSK_TABLE_FIND(&self->accepted, bytes_of(id), socket_connection);
    if (!from) from = accept_connection(self, bytes_of(id), frame);
    bool whole = !zmq_msg_more(frame) && from && is_from(self, from, frame);
    while (zmq_msg_more(frame) && receive(socket, frame)) continue;
    if (whole) bsk_links_receive(&self->links, &from->link, bytes_of(frame));
    else if (from)
        bsk_links_end(&self->links, &from->link,
                      bsk_fail(BSK_EPROTOCOL, "a frame must be one part, from one peer"), true);
    return true;
}

static void read_socket(transport *self, open_socket *source, unsigned *budget) {
    zmq_msg_t id, frame;
    zmq_msg_init(&id);
    zmq_msg_init(&frame);
    while (*budget > 0 && read_frame(self, source, &id, &frame)) --*budget;
    zmq_msg_close(&id);
    zmq_msg_close(&frame);
    bsk_list_remove(&self->unread, &source->unread);
    if (*budget == 0) mark_unread(self, source);
    while (*budget > 0 && source->broken.first) {
        socket_connection *cut = BSK_OWNER(source->broken.first, socket_connection, item);
        bsk_links_end(&self->links, &cut->link, bsk_fail(cut->cause, "%s", cut->cause_text), false);
    }
}

static void begin(transport *self, bsk_ctx *ctx) {
    self->links.ctx = ctx;
    self->links.now_ms = bsk_now_ms(ctx);
}

/* Every handler ends here. None fails, since that would end every link. */
static bsk_err finish(transport *self, bsk_ctx *ctx) {
    for (unsigned budget = FRAMES_PER_TURN; self->unread.first;) {
        read_socket(self, BSK_OWNER(self->unread.first, open_socket, unread), &budget);
        if (budget > 0) continue;
        /* Leave the remaining frames until other mail has had a turn. */
        if (!bsk_flush_schedule(ctx, &self->read_more)) break;
        budget = FRAMES_PER_TURN;
    }
    free_closed(self);
    bsk_alarm_set(ctx, &self->alarm, self->links.due_ms); /* else the next handler tries again */
    return BSK_OK;
}

static void explain_dial_failure(socket_connection *dialled, bool encrypted, unsigned event,
                                 uint32_t value) {
    bool mismatch = event == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL &&
                    value == ZMQ_PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH;
    if (event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH)
        mark_broken(dialled, BSK_EDENIED,
                    "our key was refused: it is not among the allowed keys there");
    else if (mismatch) mark_broken(dialled, BSK_EDENIED, bsk_mismatch_text(encrypted));
    else if (event == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL)
        mark_broken(dialled, BSK_EPROTOCOL, "what answered is not a Busker node");
    else if (event == ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL)
        mark_broken(dialled, BSK_EUNKNOWN, "the handshake was broken off");
    else if (event == ZMQ_EVENT_DISCONNECTED)
        mark_broken(dialled, BSK_EUNREACHABLE, "the connection was closed");
    else mark_broken(dialled, BSK_EUNREACHABLE, "nobody is listening, or there is no route");
}

/* The listener's reports name only a descriptor, which a newer connection may have by now. So probe
 * the connections that match, and do not end them. */
static void read_monitor(transport *self, open_socket *source) {
    unsigned event;
    for (uint32_t value; bsk_socket_next_event(source->zmq.monitor, &event, &value);) {
        if (source->dialled)
            explain_dial_failure(source->dialled, self->links.settings->encrypted, event, value);
        else
            BSK_FOR_EACH (socket_connection, each, &self->accepted.entries, entry.order)
                if (each->fd == (int)value) bsk_links_probe(&self->links, &each->link);
    }
}

static bsk_err on_ready(bsk_ctx *ctx, transport *self, const bsk_fd_ready *ready) {
    begin(self, ctx);
    struct socket_fd *found = BSK_TABLE_FIND(&self->by_fd, BSK_KEY(ready->fd), struct socket_fd);
    if (!found) bsk_zap_serve(self->sockets, ctx);
    if (found && found != found->socket->fds) read_monitor(self, found->socket);
    if (found) mark_unread(self, found->socket);
    return finish(self, ctx);
}

static bsk_err on_read_more(bsk_ctx *ctx, transport *self, const bsk_flush_due *msg) {
    (void)msg;
    begin(self, ctx);
    bsk_flush_arrived(&self->read_more);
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
    socket_connection *dialled = bsk_zalloc(mem_of(self), sizeof *dialled);
    open_socket *opened = dialled ? bsk_zalloc(mem_of(self), sizeof *opened) : NULL;
    if (!opened) {
        bsk_free(mem_of(self), dialled);
        bsk_refuse(ctx, bsk_defer(ctx), bsk_no_memory());
        return BSK_OK;
    }
    opened->dialled = dialled;
    dialled->socket = opened;
    dialled->link = (bsk_connection){.dialled = true, .key = dial->key, .caller = bsk_defer(ctx)};
    const bsk_curve_key *key = dial->has_key ? &dial->key : NULL;
    bsk_err err = bsk_socket_dial(self->sockets, &dial->address, key, &opened->zmq);
    if (!err) err = watch_socket(self, opened);
    if (err) {
        bsk_refuse(ctx, dialled->link.caller, err);
        bsk_list_append(&self->closed, &dialled->item);
    } else {
        bsk_links_open(&self->links, &dialled->link);
        read_monitor(self, opened);
    }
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
    begin(self, ctx);
    self->listener.zmq = self->sockets->listener;
    if (!self->listener.zmq.data) return BSK_OK;
    bsk_err err = watch_socket(self, &self->listener);
    if (!err) err = bsk_watch_fd(ctx, bsk_socket_fd(self->sockets->zap), BSK_READABLE);
    if (err) return err;
    bsk_zap_serve(self->sockets, ctx);
    read_monitor(self, &self->listener);
    mark_unread(self, &self->listener);
    return finish(self, ctx);
}

static bsk_err on_stopping(bsk_ctx *ctx, transport *self, const bsk_stopping *stopping) {
    (void)stopping;
    begin(self, ctx);
    bsk_links_end_all(&self->links);
    free_closed(self);
    unwatch_socket(self, &self->listener);
    return BSK_OK;
}

BSK_ACTOR(bsk_transport, transport, (bsk_fd_ready, on_ready), (bsk_outgoing, on_outgoing),
          (bsk_flush_due, on_read_more), (bsk_alarm_rang, on_alarm), (bsk_dial_address, on_dial),
          (bsk_no_route, on_no_route), (bsk_rights_changed, on_rights), (bsk_node_key, on_node_key),
          (bsk_started, on_started), (bsk_stopping, on_stopping));

bsk_err bsk_transport_spawn(bsk_runtime *rt, bsk_sockets *sockets, bsk_pid dialler, bsk_pid *out) {
    transport self = {
        .links = {sockets->settings, send_frame, close_connection, .due_ms = BSK_NEVER},
        .sockets = sockets,
        .dialler = dialler,
    };
    return bsk_spawn_dispatcher(rt, BSK_STATE(bsk_transport, &self), out);
}
