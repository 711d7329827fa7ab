/* The back end for ipc:// without keys: non-blocking Unix sockets, on which it speaks ZMTP itself.
 *
 * A dialled socket carries one link. An accepted one outlives its link, as a ROUTER's connection
 * does: a DEALER may drop unread frames when it is hung up on, and may begin another link. */
#include "net/backend.h"

#include "base/clock.h"
#include "base/options.h"
#include "base/wire.h"
#include "net/send_queue.h"
#include "net/zmtp.h"
#include <busker/timer.h>
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

enum {
    READ_BYTES = 256 << 10,
    READS_PER_TURN = 2,
    ACCEPTS_PER_TURN = 32,
    KERNEL_BUFFER_BYTES = 1 << 20, /* the kernel grants no more than net.core.wmem_max */
    /* An accepted socket is not read while this much waits to be sent on it, so its peer cannot ask
     * for more. A dialled one is always read, so the two ends cannot wait for each other. */
    BACKLOG_BYTES = 8 << 20,
    ACCEPT_RETRY_MS = 50,
    WARNING_GAP_MS = 60000,
    LINGER_POLL_MS = 10,
};

typedef struct {
    bsk_backend_connection connection; /* BSK_ENDED while the socket carries no link */
    bsk_entry entry;
    int fd;
    unsigned watched; /* the events */
    bsk_zmtp zmtp;
    bsk_send_queue out;
    int64_t progress_ms; /* when `out` was last empty, or the socket took some of it */
    bool closing;        /* input is dropped, and it closes once `out` is empty */
    int64_t close_by_ms; /* BSK_NEVER while it carries a link */
    bsk_item changed;
} unix_socket;

typedef struct {
    bsk_backend backend;
    const bsk_net_settings *settings;
    const bsk_listeners *listeners;
    bsk_table sockets; /* by descriptor */
    bsk_list changed;  /* to be flushed, watched anew or closed as the handler ends */
    uint8_t *input;    /* READ_BYTES, shared by all sockets */
    int64_t accept_again_ms, quiet_until_ms;
} unix_backend;

static unix_backend *backend_of(bsk_backend *backend) {
    return BSK_CONTAINER(backend, unix_backend, backend);
}

static bool has_link(const unix_socket *s) {
    return s->connection.link.state != BSK_ENDED;
}

static bool is_paused(const unix_socket *s) {
    return !s->zmtp.dialled && !s->closing && bsk_send_queue_size(&s->out) > BACKLOG_BYTES;
}

static void mark_changed(unix_backend *self, unix_socket *s) {
    if (!bsk_list_has(&self->changed, &s->changed)) bsk_list_append(&self->changed, &s->changed);
}

static void close_within(unix_backend *self, unix_socket *s, int64_t delay_ms) {
    s->close_by_ms = self->backend.links->now_ms + delay_ms;
    self->backend.due_ms = BSK_MIN(self->backend.due_ms, s->close_by_ms);
}

/* Ends its link, for the reason in bsk_detail, and closes it. `tell` says Bye first. */
static void fail_socket(unix_backend *self, unix_socket *s, bsk_err why, bool tell) {
    bsk_links_end(self->backend.links, &s->connection.link, why, tell);
    if (!tell) bsk_send_queue_abandon(&s->out, self->settings->mem);
    s->closing = true;
    close_within(self, s, BSK_LINGER_MS);
    mark_changed(self, s);
}

static void free_socket(unix_backend *self, unix_socket *s) {
    const bsk_allocator *mem = self->settings->mem;
    if (s->watched) bsk_unwatch_fd(self->backend.links->ctx, s->fd);
    close(s->fd);
    if (bsk_list_has(&self->changed, &s->changed)) bsk_list_remove(&self->changed, &s->changed);
    bsk_table_remove(&self->sockets, mem, &s->entry);
    bsk_zmtp_free(&s->zmtp, mem);
    bsk_send_queue_abandon(&s->out, mem);
    bsk_free(mem, s);
}

/* Sending. */

/* The handshake goes ahead of any frames that wait for it, and always fits in a new socket. */
static void send_handshake(unix_backend *self, unix_socket *s, bsk_bytes bytes) {
    if (bytes.size && send(s->fd, bytes.data, bytes.size, MSG_NOSIGNAL) != (ssize_t)bytes.size)
        bsk_send_queue_abandon(&s->out, self->settings->mem);
    mark_changed(self, s);
}

static void flush(unix_backend *self, unix_socket *s) {
    bsk_links *links = self->backend.links;
    bool was_paused = is_paused(s);
    if (!bsk_send_queue_flush(&s->out, self->settings->mem, s->fd)) return;
    s->progress_ms = links->now_ms;
    if (was_paused) bsk_links_note_life(links, &s->connection.link);
}

static bsk_err enqueue(unix_backend *self, unix_socket *s, bsk_bytes head, bsk_bytes rest) {
    int64_t now_ms = self->backend.links->now_ms, timeout_ms = self->settings->link_timeout_ms;
    mark_changed(self, s);
    /* A socket polls as writable only when it is mostly empty. Trying to send shows in good time
     * that a slow reader is alive. */
    if (s->out.blocked && now_ms - s->progress_ms >= timeout_ms / 4) flush(self, s);
    if (!s->out.blocked) s->progress_ms = now_ms;
    if (now_ms - s->progress_ms >= timeout_ms) {
        bsk_send_queue_abandon(&s->out, self->settings->mem);
        return bsk_fail(BSK_EUNREACHABLE, "the peer has read nothing for %" PRId64 " ms",
                        timeout_ms);
    }
    int fd = s->zmtp.state == BSK_ZMTP_OPEN ? s->fd : -1;
    return bsk_send_queue_add(&s->out, self->settings->mem, fd, head, rest);
}

static bsk_err send_frame(bsk_backend_connection *to, bsk_bytes head, bsk_bytes piece) {
    uint8_t start[BSK_ZMTP_HEADER_MAX + BSK_FRAME_HEAD_MAX];
    uint8_t *end = bsk_put(bsk_zmtp_put_header(start, head.size + piece.size), head);
    return enqueue(backend_of(to->backend), BSK_CONTAINER(to, unix_socket, connection),
                   (bsk_bytes){start, (size_t)(end - start)}, piece);
}

static void close_connection(bsk_backend_connection *connection, bool linger) {
    unix_backend *self = backend_of(connection->backend);
    unix_socket *s = BSK_CONTAINER(connection, unix_socket, connection);
    s->closing = s->zmtp.dialled;
    if (s->closing && !linger) bsk_send_queue_abandon(&s->out, self->settings->mem);
    close_within(self, s, s->closing ? BSK_LINGER_MS : self->settings->link_timeout_ms);
    mark_changed(self, s);
}

/* Receiving. */

static void begin_link(unix_backend *self, unix_socket *s, bsk_caller caller) {
    s->connection.link = (bsk_connection){.dialled = s->zmtp.dialled, .caller = caller};
    s->close_by_ms = BSK_NEVER;
    bsk_links_open(self->backend.links, &s->connection.link);
}

static bsk_err on_event(unix_backend *self, unix_socket *s, const bsk_zmtp_event *event) {
    bsk_links *links = self->backend.links;
    bsk_connection *link = &s->connection.link;
    if (event->kind == BSK_ZMTP_HANDSHAKE) {
        send_handshake(self, s, event->bytes);
    } else if (event->kind == BSK_ZMTP_PONG) {
        /* Any traffic answers a PING, so a flood of them queues one PONG at most. */
        if (!bsk_send_queue_size(&s->out)) return enqueue(self, s, event->bytes, (bsk_bytes){0});
    } else {
        if (!has_link(s)) begin_link(self, s, (bsk_caller){0});
        if (event->kind == BSK_ZMTP_FRAME) bsk_links_receive(links, link, event->bytes);
        else bsk_links_end(links, link, bsk_fail(BSK_EPROTOCOL, BSK_NOT_ONE_PART), true);
    }
    return BSK_OK;
}

static void on_input(unix_backend *self, unix_socket *s, bsk_bytes input) {
    for (bsk_zmtp_event event; !s->closing;) {
        bsk_err err = bsk_zmtp_read(&s->zmtp, self->settings->mem, &input, &event);
        if (err) send_handshake(self, s, event.bytes);
        else if (event.kind == BSK_ZMTP_NOTHING) return;
        else err = on_event(self, s, &event);
        if (err) fail_socket(self, s, err, s->zmtp.state == BSK_ZMTP_OPEN);
    }
}

/* Gives 0 if nothing waits, and -1 at the end of the input. */
static ssize_t receive(unix_backend *self, const unix_socket *s) {
    ssize_t size = recv(s->fd, self->input, READ_BYTES, 0);
    if (size > 0) return size;
    return size < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
}

/* A short read has emptied the socket. If input is left, the watch reports it again. */
static void read_socket(unix_backend *self, unix_socket *s) {
    ssize_t size = READ_BYTES;
    for (int i = 0; i < READS_PER_TURN && size == READ_BYTES && !is_paused(s); i++) {
        size = receive(self, s);
        if (size > 0) on_input(self, s, (bsk_bytes){self->input, (size_t)size});
    }
    if (size >= 0) return;
    const char *text = s->zmtp.state == BSK_ZMTP_OPEN ? BSK_CONNECTION_CLOSED : BSK_BROKEN_OFF;
    fail_socket(self, s, bsk_fail(BSK_EUNREACHABLE, "%s", text), false);
}

/* Making connections. */

/* Takes the descriptor. Gives NULL if there is no memory. */
static unix_socket *add_socket(unix_backend *self, int fd, bool dialled) {
    const bsk_allocator *mem = self->settings->mem;
    if (!self->input) self->input = bsk_alloc(mem, READ_BYTES);
    unix_socket *s = self->input ? bsk_alloc(mem, sizeof *s) : NULL;
    if (!s) {
        close(fd);
        return NULL;
    }
    *s = (unix_socket){
        .connection = {{.state = BSK_ENDED}, &self->backend}, .fd = fd, .zmtp.dialled = dialled};
    bsk_table_add(&self->sockets, mem, &s->entry, BSK_KEY(s->fd));
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){KERNEL_BUFFER_BYTES}, sizeof(int));
    send_handshake(self, s, bsk_zmtp_opening(dialled));
    return s;
}

static bsk_err explain_dial_failure(const bsk_socket_address *address, int cause) {
    if (cause == EACCES || cause == EPERM) return bsk_fail(BSK_EDENIED, BSK_SOCKET_FORBIDDEN);
    if (cause == EAGAIN)
        return bsk_fail(BSK_EUNREACHABLE, "the listener's backlog is full: it is not accepting");
    if (cause == ENOENT || cause == ECONNREFUSED)
        return bsk_fail(BSK_EUNREACHABLE, BSK_NOBODY_LISTENS);
    bsk_set_system_detail(address->endpoint + strlen("ipc://"), cause);
    return bsk_fail(BSK_EUNREACHABLE, "%s", bsk_detail());
}

/* Connecting to a Unix socket succeeds or fails at once. */
static bsk_err dial(bsk_backend *backend, const bsk_socket_address *address,
                    const bsk_curve_key *key, bsk_caller caller) {
    (void)key;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) return bsk_system_failure("cannot make a socket", errno);
    if (connect(fd, (const struct sockaddr *)&address->raw, address->raw_size)) {
        bsk_err err = explain_dial_failure(address, errno);
        close(fd);
        return err;
    }
    unix_socket *s = add_socket(backend_of(backend), fd, true);
    if (!s) return bsk_no_memory();
    begin_link(backend_of(backend), s, caller);
    return BSK_OK;
}

static bsk_err watch_listeners(bsk_backend *backend) {
    const bsk_listeners *listeners = backend_of(backend)->listeners;
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < listeners->count; i++)
        if (listeners->each[i].fd >= 0)
            err = bsk_watch_fd(backend->links->ctx, listeners->each[i].fd, BSK_READABLE);
    return err;
}

/* A listener stays readable while it cannot accept, so watching it would spin. */
static void pause_accepting(unix_backend *self) {
    bsk_links *links = self->backend.links;
    if (links->now_ms >= self->quiet_until_ms)
        bsk_log(links->ctx, BSK_LOG_WARNING, "new ipc:// connections must wait: %s", bsk_detail());
    self->quiet_until_ms = links->now_ms + WARNING_GAP_MS;
    for (size_t i = 0; i < self->listeners->count; i++)
        if (self->listeners->each[i].fd >= 0)
            bsk_unwatch_fd(links->ctx, self->listeners->each[i].fd);
    self->accept_again_ms = links->now_ms + ACCEPT_RETRY_MS;
    self->backend.due_ms = BSK_MIN(self->backend.due_ms, self->accept_again_ms);
}

static bsk_err accept_some(unix_backend *self, int listener) {
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)) break;
        if (fd < 0) return bsk_system_failure("cannot accept", errno);
        unix_socket *s = add_socket(self, fd, false);
        if (!s) return bsk_no_memory();
        close_within(self, s, self->settings->link_timeout_ms);
    }
    return BSK_OK;
}

/* The transport's turns. */

static bool on_ready(bsk_backend *backend, int fd) {
    unix_backend *self = backend_of(backend);
    unix_socket *s = BSK_TABLE_FIND(&self->sockets, BSK_KEY(fd), unix_socket);
    if (s) {
        if (s->out.blocked) {
            flush(self, s);
            mark_changed(self, s);
        }
        read_socket(self, s);
        return true;
    }
    for (size_t i = 0; i < self->listeners->count; i++) {
        if (self->listeners->each[i].fd != fd) continue;
        if (accept_some(self, fd)) pause_accepting(self);
        return true;
    }
    return false;
}

static void on_due(unix_backend *self) {
    bsk_backend *backend = &self->backend;
    int64_t now_ms = backend->links->now_ms;
    if (now_ms >= self->accept_again_ms) {
        self->accept_again_ms = BSK_NEVER;
        if (watch_listeners(backend)) pause_accepting(self);
    }
    backend->due_ms = self->accept_again_ms;
    BSK_FOR_EACH (unix_socket, s, &self->sockets.entries, entry.order) {
        if (now_ms >= s->close_by_ms) free_socket(self, s);
        else backend->due_ms = BSK_MIN(backend->due_ms, s->close_by_ms);
    }
}

static bsk_err apply_changes(unix_backend *self, unix_socket *s) {
    bool open = s->zmtp.state == BSK_ZMTP_OPEN;
    if (open && !s->out.blocked) flush(self, s);
    if (s->closing && !s->out.blocked) {
        free_socket(self, s);
        return BSK_OK;
    }
    /* What has arrived stays readable, and the end of the input then ends the link. */
    if (s->out.failed) shutdown(s->fd, SHUT_RDWR);
    unsigned events = (is_paused(s) ? 0 : BSK_READABLE) | (s->out.blocked ? BSK_WRITABLE : 0);
    if (events == s->watched) return BSK_OK;
    s->watched = events;
    return bsk_watch_fd(self->backend.links->ctx, s->fd, events);
}

static bool finish(bsk_backend *backend, bool resumed) {
    (void)resumed;
    unix_backend *self = backend_of(backend);
    if (backend->links->now_ms >= backend->due_ms) on_due(self);
    bool ended_link = false; /* which may start a rival link on the other back end */
    while (self->changed.first) {
        unix_socket *s = BSK_OWNER(self->changed.first, unix_socket, changed);
        bsk_list_remove(&self->changed, &s->changed);
        bsk_err err = apply_changes(self, s);
        if (err) fail_socket(self, s, err, false);
        ended_link |= err != BSK_OK;
    }
    return ended_link;
}

/* Sockets with frames still to send are left for `destroy`, which may block. */
static void stop(bsk_backend *backend) {
    unix_backend *self = backend_of(backend);
    BSK_FOR_EACH (unix_socket, s, &self->sockets.entries, entry.order) {
        if (s->watched) bsk_unwatch_fd(backend->links->ctx, s->fd);
        s->watched = 0;
        if (s->zmtp.state == BSK_ZMTP_OPEN) flush(self, s);
        if (!s->out.blocked) free_socket(self, s);
    }
}

/* It waits on one socket at a time, briefly, and so needs no memory. Input is dropped, since a peer
 * that is lingering too would otherwise wait for us. */
static void destroy(bsk_backend *backend) {
    unix_backend *self = backend_of(backend);
    int64_t until_ns = bsk_real_ns() + BSK_LINGER_MS * BSK_MS_NS;
    while (self->sockets.count) {
        bool late = bsk_real_ns() >= until_ns, moved = false;
        BSK_FOR_EACH (unix_socket, s, &self->sockets.entries, entry.order) {
            moved |= bsk_send_queue_flush(&s->out, self->settings->mem, s->fd);
            if (late || !s->out.blocked || receive(self, s) < 0) free_socket(self, s);
        }
        const unix_socket *first = BSK_OWNER(self->sockets.entries.first, unix_socket, entry.order);
        if (first && !moved)
            poll(&(struct pollfd){first->fd, POLLIN | POLLOUT, 0}, 1, LINGER_POLL_MS);
    }
    bsk_free(self->settings->mem, self->input);
    bsk_free(self->settings->mem, self);
}

bsk_backend *bsk_unix_backend_new(const bsk_net_settings *settings,
                                  const bsk_listeners *listeners) {
    static const bsk_backend_ops ops = {watch_listeners, dial,   send_frame, close_connection,
                                        on_ready,        finish, stop,       destroy};
    unix_backend *self = bsk_alloc(settings->mem, sizeof *self);
    if (!self) return NULL;
    *self = (unix_backend){.backend = {.ops = &ops, .due_ms = BSK_NEVER},
                           .settings = settings,
                           .listeners = listeners,
                           .accept_again_ms = BSK_NEVER};
    return &self->backend;
}
