#include "socket_proxy.h"

#include "descriptors.h"
#include "program/report.h"
#include "route.h"
#include "size_filter.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    CHUNK_BYTES = 128 << 10,
    HANDSHAKE_BYTES = 1024, /* these pass during a pause, or libzmq would time the peer out */
    CONNECTIONS_MAX = 8192,
    RETRY_MS = 100,
    CLOSE_WAIT_MS = 2000,
    IDLE_MS = 200,
};

/* One direction of a connection. */
typedef struct {
    int from, to;
    bsk_buffer pending; /* read, and not yet written from `written` on */
    size_t written;
    uint64_t total;
    size_filter *filter; /* of the input */
    bool ended, discards, has_discarded;
} flow;

typedef struct connection {
    bsk_item link;
    socket_proxy *proxy;
    task task;
    flow in, out;
    size_filter filter;
    void *peer; /* the route's */
    int64_t active_ms, give_up_ms;
} connection;

static bool would_block(void) {
    return errno == EAGAIN || errno == EINTR;
}

/* Returns how many bytes were written or discarded. */
static size_t write_some(flow *self, const void *data, size_t size) {
    ssize_t written = self->discards ? (ssize_t)size : send(self->to, data, size, MSG_NOSIGNAL);
    if (written < 0) self->discards = !would_block();
    self->has_discarded |= self->discards;
    return self->discards ? size : written < 0 ? 0 : (size_t)written;
}

static bool write_pending(flow *self) {
    if (!self->pending.size) return true;
    self->written +=
        write_some(self, self->pending.data + self->written, self->pending.size - self->written);
    if (self->written < self->pending.size) return false;
    bsk_buffer_free(&self->pending, NULL);
    self->written = 0;
    return true;
}

static void end_flow(flow *self) {
    self->ended = true;
    shutdown(self->to, SHUT_WR);
}

/* False if the flow cannot go on. */
static bool pass_on(flow *self, bsk_bytes bytes) {
    static bsk_buffer filtered;
    if (self->filter) {
        filtered.size = 0;
        if (size_filter_run(self->filter, bytes, &filtered)) return false;
        bytes = bsk_buffer_bytes(&filtered);
    }
    size_t written = bytes.size ? write_some(self, bytes.data, bytes.size) : 0;
    return written == bytes.size ||
           !bsk_buffer_append(
               &self->pending, NULL,
               (bsk_bytes){(const char *)bytes.data + written, bytes.size - written});
}

/* Copies one chunk, up to `until` bytes in all. True if there may be another. */
static bool copy(flow *self, uint64_t until) {
    static char chunk[CHUNK_BYTES];
    if (self->ended || !write_pending(self) || self->total >= until) return false;
    uint64_t wanted = until - self->total;
    if (wanted > sizeof chunk) wanted = sizeof chunk;
    ssize_t size = self->filter && self->filter->fatal ? 0 : recv(self->from, chunk, wanted, 0);
    if (size < 0 && would_block()) return false;
    if (size > 0) {
        self->total += (size_t)size;
        if (pass_on(self, (bsk_bytes){chunk, (size_t)size})) return true;
    }
    end_flow(self);
    return false;
}

static void note_losses(const connection *self) {
    route *base = self->proxy->route;
    if (self->filter.fatal) {
        counters_note(&base->counters, CUT, 1, "a peer sent too large a frame");
        counters_note(&base->counters, LOST, 1, "that frame's message is lost, with any behind it");
    }
    if (base->kind->loses_unsent && self->out.has_discarded && self->out.total > HANDSHAKE_BYTES)
        counters_note(&base->counters, LOST, 1, "a peer left while messages were queued for it");
}

static void end_connection(connection *self) {
    socket_proxy *owner = self->proxy;
    note_losses(self);
    bsk_list_remove(&owner->connections, &self->link);
    owner->count--;
    descriptors_release(DESCRIPTORS_PER_CONNECTION);
    task_cancel(&self->task);
    close(self->in.from);
    if (self->in.to >= 0) close(self->in.to);
    bsk_buffer_free(&self->in.pending, NULL);
    bsk_buffer_free(&self->out.pending, NULL);
    route_leave(owner->route, self->peer);
    free(self);
    dialler_reset(&owner->dialler);
    task_wake(&owner->task);
}

/* Once libzmq has closed its side, the peer gets a while to read the rest and close too. */
static void begin_close_wait(connection *self) {
    self->give_up_ms = loop_now_ms() + CLOSE_WAIT_MS;
    self->in.discards = true;
    if (!self->proxy->stopped)
        counters_note(&self->proxy->route->counters, CUT, 1,
                      "a peer has the wrong key, socket type or protocol");
}

static void end_input_when_idle(connection *self) {
    int64_t now_ms = loop_now_ms();
    bool idle =
        !self->proxy->paused && !self->in.pending.size && now_ms >= self->active_ms + IDLE_MS;
    if (!idle && now_ms < self->proxy->input_ends_ms) {
        task_wake_by(&self->task, now_ms + IDLE_MS / 4);
        return;
    }
    int unread = 0;
    if (self->in.pending.size || (!ioctl(self->in.from, FIONREAD, &unread) && unread))
        counters_note(&self->proxy->route->counters, LOST, 1,
                      "stopping with a sender's messages unread");
    end_flow(&self->in);
}

static void run_connection(void *owner) {
    connection *self = owner;
    bool paused = self->proxy->paused && !self->in.discards;
    bool more = copy(&self->in, paused ? HANDSHAKE_BYTES : UINT64_MAX);
    if (more || paused) self->active_ms = loop_now_ms();
    if (self->proxy->input_ends_ms && !self->in.ended) end_input_when_idle(self);
    self->out.discards |= self->in.ended;
    more |= copy(&self->out, UINT64_MAX);
    if (self->out.ended && !self->in.ended && !self->give_up_ms) begin_close_wait(self);
    if (self->out.ended && (self->in.ended || loop_now_ms() >= self->give_up_ms)) {
        end_connection(self);
        return;
    }
    if (more) task_wake(&self->task);
    if (self->give_up_ms) task_wake_by(&self->task, self->give_up_ms);
}

static bsk_err attach(connection *self) {
    const inner_socket *socket;
    bsk_err err = route_join(self->proxy->route, &socket, &self->peer);
    if (err) return err;
    self->in.to = self->out.from = socket_connect(socket);
    if (self->in.to < 0) return fail_errno("cannot reach its socket");
    err = task_watch(&self->task, self->in.from, true);
    return err ? err : task_watch(&self->task, self->in.to, true);
}

static bsk_err allocate_connection(const socket_proxy *self, connection **out) {
    if (self->count == CONNECTIONS_MAX) return bsk_fail(BSK_EFULL, "there are too many");
    bsk_err err = descriptors_claim(DESCRIPTORS_PER_CONNECTION);
    if (err || (*out = malloc(sizeof **out))) return err;
    descriptors_release(DESCRIPTORS_PER_CONNECTION);
    return bsk_fail(BSK_ENOMEM, "out of memory");
}

static void note_refusal(const socket_proxy *self) {
    counters_note(&self->route->counters, CUT, 1, "cannot take a connection: %s", bsk_detail());
}

static void add_connection(socket_proxy *self, int fd) {
    connection *added = NULL;
    if (allocate_connection(self, &added) || !added) {
        note_refusal(self);
        close(fd);
        return;
    }
    *added = (connection){.proxy = self,
                          .task = {.run = run_connection, .owner = added},
                          .in = {.from = fd, .to = -1, .filter = &added->filter},
                          .out = {.to = fd},
                          .filter = size_filter_new(sockets_use_curve(self->endpoint.binds))};
    bsk_list_insert(&self->connections, NULL, &added->link);
    self->count++;
    if (!attach(added)) return;
    note_refusal(self);
    end_connection(added);
}

static void accept_one(socket_proxy *self) {
    int fd = endpoint_accept(self->listener);
    if (fd >= 0) {
        add_connection(self, fd);
        task_wake(&self->task);
    } else if (errno != EAGAIN) {
        counters_note(&self->route->counters, NOTICE, 1, "cannot accept: %s", strerror(errno));
        task_wake_by(&self->task, loop_now_ms() + RETRY_MS);
    }
}

static void keep_dialling(socket_proxy *self) {
    int fd = self->count ? -1 : dialler_poll(&self->dialler);
    if (fd >= 0) add_connection(self, fd);
}

static void run_proxy(void *owner) {
    socket_proxy *self = owner;
    if (self->stopped || self->paused) return;
    if (self->endpoint.binds) accept_one(self);
    else keep_dialling(self);
}

bsk_err socket_proxy_open(socket_proxy *self, route *owner) {
    self->route = owner;
    self->listener = -1;
    self->task = (task){.run = run_proxy, .owner = self};
    self->dialler = (dialler){&self->endpoint, &self->task, .counters = &owner->counters};
    task_wake(&self->task);
    if (!self->endpoint.binds) return BSK_OK;
    bsk_err err = endpoint_listen(&self->endpoint, &self->listener);
    return err ? err : task_watch(&self->task, self->listener, false);
}

static void wake_connections(socket_proxy *self) {
    BSK_FOR_EACH (connection, each, &self->connections, link) task_wake(&each->task);
}

void socket_proxy_pause(socket_proxy *self, bool paused) {
    bool resumed = self->paused && !paused;
    self->paused = paused;
    if (!resumed) return;
    task_wake(&self->task);
    wake_connections(self);
}

void socket_proxy_stop(socket_proxy *self) {
    if (self->listener >= 0) endpoint_stop_listening(&self->endpoint, self->listener);
    dialler_reset(&self->dialler);
    self->listener = -1;
    self->stopped = true;
}

void socket_proxy_end_input(socket_proxy *self, int64_t latest_ms) {
    self->input_ends_ms = latest_ms;
    wake_connections(self);
}

size_t socket_proxy_count_stalled(const socket_proxy *self) {
    size_t count = 0;
    BSK_FOR_EACH (connection, each, &self->connections, link) count += each->out.pending.size > 0;
    return count;
}

void socket_proxy_close(socket_proxy *self) {
    if (!self->route) return;
    socket_proxy_stop(self);
    BSK_FOR_EACH (connection, each, &self->connections, link) {
        end_connection(each);
    }
    task_cancel(&self->task);
}
