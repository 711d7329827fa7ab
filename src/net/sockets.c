#include "net/sockets.h"

#include "base/memory.h"
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <zmq.h>

enum { MAX_SOCKETS = 16384, SPARE_DESCRIPTORS = 16 };

static bsk_err zmq_failure(const char *what, const char *subject) {
    return bsk_fail(BSK_ENET, "%s %s: %s", what, subject, zmq_strerror(zmq_errno()));
}

/* A signal interrupts these, since the transport may run on one of the program's threads. */
static bool attach(int (*connect_or_bind)(void *, const char *), void *socket, const char *to) {
    while (connect_or_bind(socket, to))
        if (zmq_errno() != EINTR) return false;
    return true;
}

static bool start_monitor(void *socket, const char *name, int events) {
    while (zmq_socket_monitor(socket, name, events))
        if (zmq_errno() != EINTR) return false;
    return true;
}

static bool set_int(void *socket, int option, int value) {
    return zmq_setsockopt(socket, option, &value, sizeof value) == 0;
}

static bool set_key(void *socket, int option, const bsk_curve_key *key) {
    return zmq_setsockopt(socket, option, key->bytes, sizeof key->bytes) == 0;
}

/* Credit bounds the queues. A full one could abort libzmq, or freeze its thread on a monitor. */
static void *new_socket(bsk_sockets *sockets, int type) {
    void *socket = zmq_socket(sockets->context, type);
    if (!socket) return NULL;
    set_int(socket, ZMQ_LINGER, 0);
    set_int(socket, ZMQ_SNDHWM, 0);
    set_int(socket, ZMQ_RCVHWM, 0);
    return socket;
}

/* libzmq aborts if descriptors run out while it starts its threads. */
static bsk_err check_headroom(void) {
    int fds[SPARE_DESCRIPTORS], count = 0;
    while (count < SPARE_DESCRIPTORS && (fds[count] = eventfd(0, EFD_CLOEXEC)) >= 0) count++;
    bsk_err err =
        count < SPARE_DESCRIPTORS ? bsk_system_failure("cannot start the network", errno) : BSK_OK;
    while (count > 0) close(fds[--count]);
    return err;
}

static void end_context(bsk_sockets *sockets) {
    while (zmq_ctx_term(sockets->context) && zmq_errno() == EINTR) continue;
    sockets->context = NULL;
}

/* The context has two threads, so it is made only when a socket is wanted. */
static bsk_err start_context(bsk_sockets *sockets) {
    if (sockets->context) return BSK_OK;
    bsk_err err = check_headroom();
    if (err) return err;
    sockets->context = zmq_ctx_new();
    bool made = sockets->context && !zmq_ctx_set(sockets->context, ZMQ_MAX_SOCKETS, MAX_SOCKETS);
    /* The first socket starts the threads, so it is made while there is room. */
    void *first = made ? new_socket(sockets, ZMQ_PAIR) : NULL;
    if (!first) err = zmq_failure("cannot start", "the network");
    if (first) zmq_close(first);
    else if (sockets->context) end_context(sockets);
    return err;
}

static bool open_monitored(bsk_sockets *sockets, int type, int events, bool ipv6, bsk_socket *out) {
    char name[48];
    snprintf(name, sizeof name, "inproc://monitor.%" PRIu64, sockets->monitors_made++);
    int64_t largest_frame = BSK_FRAME_MAX;
    out->data = new_socket(sockets, type);
    out->monitor = out->data ? new_socket(sockets, ZMQ_PAIR) : NULL;
    return out->monitor && start_monitor(out->data, name, events) &&
           attach(zmq_connect, out->monitor, name) && set_int(out->data, ZMQ_IPV6, ipv6) &&
           set_int(out->data, ZMQ_HANDSHAKE_IVL, (int)sockets->settings->link_timeout_ms + 1000) &&
           zmq_setsockopt(out->data, ZMQ_MAXMSGSIZE, &largest_frame, sizeof largest_frame) == 0;
}

void bsk_socket_close(bsk_socket *socket, bool linger) {
    if (socket->data) {
        zmq_socket_monitor(socket->data, NULL, 0);
        set_int(socket->data, ZMQ_LINGER, linger ? BSK_LINGER_MS : 0);
        zmq_close(socket->data);
    }
    if (socket->monitor) zmq_close(socket->monitor);
    *socket = (bsk_socket){0};
}

bsk_err bsk_socket_dial(bsk_sockets *sockets, const bsk_socket_address *address,
                        const bsk_curve_key *server_key, bsk_socket *out) {
    const int events = ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_DISCONNECTED |
                       ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
                       ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;
    const bsk_keypair *own = &sockets->settings->keypair;
    bsk_err err = start_context(sockets);
    if (err) return err;
    /* With the redial put off, not turned off, what arrived before a cut stays readable. */
    bool ready = open_monitored(sockets, ZMQ_DEALER, events, address->ipv6, out) &&
                 set_int(out->data, ZMQ_RECONNECT_IVL, INT_MAX / 4);
    if (ready && server_key)
        ready = set_key(out->data, ZMQ_CURVE_SERVERKEY, server_key) &&
                set_key(out->data, ZMQ_CURVE_PUBLICKEY, &own->public_key) &&
                set_key(out->data, ZMQ_CURVE_SECRETKEY, &own->secret_key);
    if (ready && attach(zmq_connect, out->data, address->endpoint)) return BSK_OK;
    err = zmq_failure("cannot dial", address->endpoint);
    bsk_socket_close(out, false);
    return err;
}

/* The ZAP socket comes first, since without one CURVE admits every key. The domain makes libzmq
 * refuse the oldest versions of ZMTP, in which any garbage is a valid greeting. */
static bool open_listener(bsk_sockets *sockets) {
    const bsk_net_settings *settings = sockets->settings;
    sockets->zap = new_socket(sockets, ZMQ_REP);
    if (!sockets->zap || !attach(zmq_bind, sockets->zap, "inproc://zeromq.zap.01") ||
        !open_monitored(sockets, ZMQ_ROUTER, ZMQ_EVENT_DISCONNECTED, false, &sockets->listener))
        return false;
    void *router = sockets->listener.data;
    return set_int(router, ZMQ_ROUTER_MANDATORY, 1) &&
           set_int(router, ZMQ_BACKLOG, BSK_LISTEN_BACKLOG) &&
           zmq_setsockopt(router, ZMQ_ZAP_DOMAIN, "busker", strlen("busker")) == 0 &&
           (!settings->encrypted ||
            (set_int(router, ZMQ_CURVE_SERVER, 1) &&
             set_key(router, ZMQ_CURVE_SECRETKEY, &settings->keypair.secret_key)));
}

/* Each bind takes a copy of the socket's options as they are at that moment. */
bsk_err bsk_sockets_listen(bsk_sockets *sockets, const bsk_socket_address *address, int fd,
                           char url[static BSK_URL_MAX]) {
    bsk_err err = start_context(sockets);
    if (err) return err;
    bool ready = sockets->listener.data || open_listener(sockets);
    void *router = sockets->listener.data;
    if (ready && set_int(router, ZMQ_IPV6, address->ipv6) && set_int(router, ZMQ_USE_FD, fd) &&
        attach(zmq_bind, router, address->endpoint)) {
        zmq_getsockopt(router, ZMQ_LAST_ENDPOINT, url, &(size_t){BSK_URL_MAX});
        return BSK_OK;
    }
    int cause = zmq_errno();
    return bsk_fail(cause == EADDRINUSE ? BSK_EEXISTS : BSK_ENET, "%s", zmq_strerror(cause));
}

void bsk_sockets_close(bsk_sockets *sockets) {
    if (!sockets->context) return;
    bsk_socket_close(&sockets->listener, true);
    if (sockets->zap) zmq_close(sockets->zap);
    end_context(sockets);
}

int bsk_socket_fd(void *socket) {
    int fd = -1;
    zmq_getsockopt(socket, ZMQ_FD, &fd, &(size_t){sizeof fd});
    return fd;
}

int bsk_receive_part(void *socket, void *out, size_t capacity) {
    int size;
    do size = zmq_recv(socket, out, capacity, ZMQ_DONTWAIT);
    while (size < 0 && zmq_errno() == EINTR);
    return size;
}

bool bsk_more_parts(void *socket) {
    int more = 0;
    zmq_getsockopt(socket, ZMQ_RCVMORE, &more, &(size_t){sizeof more});
    return more;
}

bool bsk_socket_next_event(void *monitor, unsigned *event, uint32_t *value) {
    uint8_t report[sizeof(uint16_t) + sizeof *value] = {0};
    if (bsk_receive_part(monitor, report, sizeof report) < 0) return false;
    while (bsk_more_parts(monitor)) bsk_receive_part(monitor, NULL, 0);
    uint16_t number;
    memcpy(&number, report, sizeof number);
    memcpy(value, report + sizeof number, sizeof *value);
    *event = number;
    return true;
}
