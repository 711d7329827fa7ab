/* The back end for tcp:// and for every encrypted link: libzmq's DEALER and ROUTER sockets. */
#include "net/backend.h"

#include "base/clock.h"
#include "net/zmtp.h"
#include <busker/timer.h>
#include <errno.h>
#include <zmq.h>

enum { FRAMES_PER_TURN = 64 };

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
    bsk_backend_connection base;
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
    bsk_backend backend;
    bsk_sockets *sockets;
    open_socket listener;
    bsk_table by_fd;    /* by descriptor */
    bsk_table accepted; /* the listener's, by routing id */
    bsk_list unread, closed;
    bool signalled; /* a descriptor was ready in this handler */
} zmq_backend;

static zmq_backend *backend_of(bsk_backend *backend) {
    return BSK_CONTAINER(backend, zmq_backend, backend);
}

static const bsk_allocator *mem_of(const zmq_backend *self) {
    return self->sockets->settings->mem;
}

static void mark_unread(zmq_backend *self, open_socket *used) {
    if (!bsk_list_has(&self->unread, &used->unread)) bsk_list_append(&self->unread, &used->unread);
}

static void mark_broken(socket_connection *cut, bsk_err cause, const char *text) {
    if (cut->cause || cut->base.link.state == BSK_ENDED) return;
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

static bsk_err send_frame(bsk_backend_connection *connection, bsk_bytes head, bsk_bytes piece) {
    socket_connection *to = BSK_CONTAINER(connection, socket_connection, base);
    void *socket = to->socket->zmq.data;
    zmq_msg_t id, frame;
    if (to->cause) return BSK_OK;
    if (!fill(&frame, head, piece)) return bsk_no_memory();
    mark_unread(backend_of(connection->backend), to->socket);
    bool addressed = connection->link.dialled || (fill(&id, to->entry.key, (bsk_bytes){0}) &&
                                                  send_message(socket, &id, ZMQ_SNDMORE));
    if (!addressed) zmq_msg_close(&frame);
    if (addressed && send_message(socket, &frame, 0)) return BSK_OK;
    /* A dialled socket's monitor says why, and a silent one times out. */
    if (!connection->link.dialled) mark_broken(to, BSK_EUNREACHABLE, BSK_CONNECTION_CLOSED);
    return BSK_OK;
}

static void close_connection(bsk_backend_connection *connection, bool linger) {
    zmq_backend *self = backend_of(connection->backend);
    socket_connection *ended = BSK_CONTAINER(connection, socket_connection, base);
    if (ended->cause) bsk_list_remove(&ended->socket->broken, &ended->item);
    if (!connection->link.dialled) bsk_table_remove(&self->accepted, mem_of(self), &ended->entry);
    ended->linger = linger && !ended->cause;
    bsk_list_append(&self->closed, &ended->item);
}

static bsk_err watch_socket(zmq_backend *self, open_socket *opened) {
    bsk_err err = BSK_OK;
    for (int i = 0; i < 2; i++) {
        struct socket_fd *each = &opened->fds[i];
        each->fd = bsk_socket_fd(i ? opened->zmq.monitor : opened->zmq.data);
        each->socket = opened;
        bsk_table_add(&self->by_fd, mem_of(self), &each->entry, BSK_KEY(each->fd));
        if (!err) err = bsk_watch_fd(self->backend.links->ctx, each->fd, BSK_READABLE);
    }
    return err;
}

static void unwatch_socket(zmq_backend *self, open_socket *closing) {
    for (int i = 0; i < 2 && closing->fds[i].socket; i++) {
        bsk_unwatch_fd(self->backend.links->ctx, closing->fds[i].fd);
        bsk_table_remove(&self->by_fd, mem_of(self), &closing->fds[i].entry);
    }
    if (bsk_list_has(&self->unread, &closing->unread))
        bsk_list_remove(&self->unread, &closing->unread);
}

static void free_closed(zmq_backend *self) {
    BSK_FOR_EACH (socket_connection, each, &self->closed, item) {
        if (each->base.link.dialled) {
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
static socket_connection *accept_connection(zmq_backend *self, bsk_bytes id, zmq_msg_t *frame) {
    socket_connection *accepted = bsk_zalloc(mem_of(self), sizeof *accepted + id.size);
    if (!accepted) return NULL;
    accepted->base.backend = &self->backend;
    accepted->socket = &self->listener;
    accepted->fd = zmq_msg_get(frame, ZMQ_SRCFD);
    if (self->sockets->settings->encrypted)
        bsk_key_parse(zmq_msg_gets(frame, "User-Id"), &accepted->base.link.key);
    bsk_put(accepted->routing_id, id);
    bsk_table_add(&self->accepted, mem_of(self), &accepted->entry,
                  (bsk_bytes){accepted->routing_id, id.size});
    bsk_links_open(self->backend.links, &accepted->base.link);
    return accepted;
}

/* A peer may choose its routing id, so one that has just been vacated could be taken by another. */
static bool is_from(const zmq_backend *self, const socket_connection *from, zmq_msg_t *frame) {
    if (from->base.link.dialled || !self->sockets->settings->encrypted) return true;
    const char *user = zmq_msg_gets(frame, "User-Id");
    return user && strcmp(user, bsk_key_print(&from->base.link.key).text) == 0;
}

/* False if the socket is empty. */
static bool read_frame(zmq_backend *self, open_socket *source, zmq_msg_t *id, zmq_msg_t *frame) {
    void *socket = source->zmq.data;
    if ((!source->dialled && !receive(socket, id)) || !receive(socket, frame)) return false;
    socket_connection *from =
        source->dialled ? source->dialled
                        : BSK_TABLE_FIND(&self->accepted, bytes_of(id), socket_connection);
    if (!from) from = accept_connection(self, bytes_of(id), frame);
    bool whole = !zmq_msg_more(frame) && from && is_from(self, from, frame);
    while (zmq_msg_more(frame) && receive(socket, frame)) continue;
    if (whole) bsk_links_receive(self->backend.links, &from->base.link, bytes_of(frame));
    else if (from)
        bsk_links_end(self->backend.links, &from->base.link,
                      bsk_fail(BSK_EPROTOCOL, BSK_NOT_ONE_PART), true);
    return true;
}

static void read_socket(zmq_backend *self, open_socket *source, unsigned *budget) {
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
        bsk_links_end(self->backend.links, &cut->base.link,
                      bsk_fail(cut->cause, "%s", cut->cause_text), false);
    }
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
        mark_broken(dialled, BSK_EPROTOCOL, BSK_NOT_A_NODE);
    else if (event == ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL)
        mark_broken(dialled, BSK_EUNKNOWN, BSK_BROKEN_OFF);
    else if (event == ZMQ_EVENT_DISCONNECTED)
        mark_broken(dialled, BSK_EUNREACHABLE, BSK_CONNECTION_CLOSED);
    else mark_broken(dialled, BSK_EUNREACHABLE, BSK_NOBODY_LISTENS);
}

/* The listener's reports name only a descriptor, which a newer connection may have by now. So probe
 * the connections that match, and do not end them. */
static void read_monitor(zmq_backend *self, open_socket *source) {
    unsigned event;
    for (uint32_t value; bsk_socket_next_event(source->zmq.monitor, &event, &value);) {
        if (source->dialled)
            explain_dial_failure(source->dialled, self->sockets->settings->encrypted, event, value);
        else
            BSK_FOR_EACH (socket_connection, each, &self->accepted.entries, entry.order)
                if (each->fd == (int)value) bsk_links_probe(self->backend.links, &each->base.link);
    }
}

static bool on_ready(bsk_backend *backend, int fd) {
    zmq_backend *self = backend_of(backend);
    struct socket_fd *found = BSK_TABLE_FIND(&self->by_fd, BSK_KEY(fd), struct socket_fd);
    if (found) {
        if (found != found->socket->fds) read_monitor(self, found->socket);
        mark_unread(self, found->socket);
        self->signalled = true;
        return true;
    }
    if (!self->sockets->zap || fd != bsk_socket_fd(self->sockets->zap)) return false;
    bsk_zap_serve(self->sockets, backend->links->ctx);
    return true;
}

/* Reading an empty socket costs system calls, so sends in a row share the read that must follow. */
static bool finish(bsk_backend *backend, bool resumed) {
    zmq_backend *self = backend_of(backend);
    unsigned budget = resumed || self->signalled ? FRAMES_PER_TURN : 0;
    self->signalled = false;
    while (budget > 0 && self->unread.first)
        read_socket(self, BSK_OWNER(self->unread.first, open_socket, unread), &budget);
    free_closed(self);
    return self->unread.first;
}

static bsk_err dial(bsk_backend *backend, const bsk_socket_address *address,
                    const bsk_curve_key *key, bsk_caller caller) {
    zmq_backend *self = backend_of(backend);
    socket_connection *dialled = bsk_zalloc(mem_of(self), sizeof *dialled);
    open_socket *opened = dialled ? bsk_zalloc(mem_of(self), sizeof *opened) : NULL;
    if (!opened) {
        bsk_free(mem_of(self), dialled);
        return bsk_no_memory();
    }
    opened->dialled = dialled;
    dialled->socket = opened;
    dialled->base = (bsk_backend_connection){{.dialled = true, .caller = caller}, backend};
    if (key) dialled->base.link.key = *key;
    bsk_err err = bsk_socket_dial(self->sockets, address, key, &opened->zmq);
    if (!err) err = watch_socket(self, opened);
    if (err) {
        bsk_list_append(&self->closed, &dialled->item);
        return err;
    }
    bsk_links_open(backend->links, &dialled->base.link);
    read_monitor(self, opened);
    return BSK_OK;
}

static bsk_err start(bsk_backend *backend) {
    zmq_backend *self = backend_of(backend);
    bsk_ctx *ctx = backend->links->ctx;
    self->listener.zmq = self->sockets->listener;
    if (!self->listener.zmq.data) return BSK_OK;
    bsk_err err = watch_socket(self, &self->listener);
    if (!err) err = bsk_watch_fd(ctx, bsk_socket_fd(self->sockets->zap), BSK_READABLE);
    if (err) return err;
    bsk_zap_serve(self->sockets, ctx);
    read_monitor(self, &self->listener);
    mark_unread(self, &self->listener);
    return BSK_OK;
}

static void stop(bsk_backend *backend) {
    zmq_backend *self = backend_of(backend);
    free_closed(self);
    unwatch_socket(self, &self->listener);
}

/* Its connections linger in bsk_sockets_close. */
static void destroy(bsk_backend *backend) {
    zmq_backend *self = backend_of(backend);
    bsk_free(mem_of(self), self);
}

bsk_backend *bsk_zmq_backend_new(bsk_sockets *sockets) {
    static const bsk_backend_ops ops = {start,    dial,   send_frame, close_connection,
                                        on_ready, finish, stop,       destroy};
    zmq_backend *self = bsk_alloc(sockets->settings->mem, sizeof *self);
    if (!self) return NULL;
    *self = (zmq_backend){.backend = {.ops = &ops, .due_ms = BSK_NEVER}, .sockets = sockets};
    return &self->backend;
}
