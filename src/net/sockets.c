#include "net/sockets.h"

#include "base/memory.h"
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zmq.h>

enum { LINGER_MS = 1000, MAX_SOCKETS = 16384, BACKLOG = 4096, SPARE_DESCRIPTORS = 16 };

static bsk_err zmq_failure(const char *what, const char *subject) {
    return bsk_fail(BSK_ENET, "%s %s: %s", what, subject, zmq_strerror(zmq_errno()));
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

static bool open_monitored(bsk_sockets *sockets, int type, int events, bool ipv6, bsk_socket *out) {
    char name[48];
    snprintf(name, sizeof name, "inproc://monitor.%" PRIu64, sockets->monitors_made++);
    int64_t largest_frame = BSK_PIECE_MAX + 1024;
    out->data = new_socket(sockets, type);
    out->monitor = out->data ? new_socket(sockets, ZMQ_PAIR) : NULL;
    return out->monitor && zmq_socket_monitor(out->data, name, events) == 0 &&
           zmq_connect(out->monitor, name) == 0 && set_int(out->data, ZMQ_IPV6, ipv6) &&
           set_int(out->data, ZMQ_HANDSHAKE_IVL, (int)sockets->settings->link_timeout_ms + 1000) &&
           zmq_setsockopt(out->data, ZMQ_MAXMSGSIZE, &largest_frame, sizeof largest_frame) == 0;
}

void bsk_socket_close(bsk_socket *socket, bool linger) {
    if (socket->data) {
        zmq_socket_monitor(socket->data, NULL, 0);
        set_int(socket->data, ZMQ_LINGER, linger ? LINGER_MS : 0);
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
    /* With the redial put off, not turned off, what arrived before a cut stays readable. */
    bool ready = open_monitored(sockets, ZMQ_DEALER, events, address->ipv6, out) &&
                 set_int(out->data, ZMQ_RECONNECT_IVL, INT_MAX / 4);
    if (ready && server_key)
        ready = set_key(out->data, ZMQ_CURVE_SERVERKEY, server_key) &&
                set_key(out->data, ZMQ_CURVE_PUBLICKEY, &own->public_key) &&
                set_key(out->data, ZMQ_CURVE_SECRETKEY, &own->secret_key);
    if (ready && zmq_connect(out->data, address->endpoint) == 0) return BSK_OK;
    bsk_err err = zmq_failure("cannot dial", address->endpoint);
    bsk_socket_close(out, false);
    return err;
}

static bool someone_listens_at(const bsk_socket_address *address) {
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool listens = connect(fd, (const struct sockaddr *)&address->raw, address->raw_size) == 0 ||
                   errno == EAGAIN;
    close(fd);
    return listens;
}

/* libzmq would delete whatever is at the path, be it a document or a live socket. */
static bsk_err claim_path(const char *path, const bsk_socket_address *address, int *path_lock) {
    struct stat found;
    bool exists = lstat(path, &found) == 0;
    if (exists && !S_ISSOCK(found.st_mode))
        return bsk_fail(BSK_EEXISTS, "%s exists and is not a socket", path);
    char lock_path[BSK_URL_MAX];
    snprintf(lock_path, sizeof lock_path, "%s.lock", path);
    int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock < 0) return bsk_system_failure(lock_path, errno);
    if (flock(lock, LOCK_EX | LOCK_NB) == 0 && !(exists && someone_listens_at(address))) {
        *path_lock = lock;
        return BSK_OK;
    }
    close(lock);
    return bsk_fail(BSK_EEXISTS, "address already in use");
}

static void release_path(const char *path, int path_lock) {
    char lock_path[BSK_URL_MAX + sizeof ".lock"];
    snprintf(lock_path, sizeof lock_path, "%s.lock", path);
    unlink(path);
    unlink(lock_path);
    close(path_lock);
}

/* The ZAP socket comes first, since without one CURVE admits every key. The domain makes libzmq
 * refuse the oldest versions of ZMTP, in which any garbage is a valid greeting. */
static bool open_listener(bsk_sockets *sockets) {
    const bsk_net_settings *settings = sockets->settings;
    sockets->zap = new_socket(sockets, ZMQ_REP);
    if (!sockets->zap || zmq_bind(sockets->zap, "inproc://zeromq.zap.01") ||
        !open_monitored(sockets, ZMQ_ROUTER, ZMQ_EVENT_DISCONNECTED, false, &sockets->listener))
        return false;
    void *router = sockets->listener.data;
    return set_int(router, ZMQ_ROUTER_MANDATORY, 1) && set_int(router, ZMQ_BACKLOG, BACKLOG) &&
           zmq_setsockopt(router, ZMQ_ZAP_DOMAIN, "busker", strlen("busker")) == 0 &&
           (!settings->encrypted ||
            (set_int(router, ZMQ_CURVE_SERVER, 1) &&
             set_key(router, ZMQ_CURVE_SECRETKEY, &settings->keypair.secret_key)));
}

static bsk_err find_place(const bsk_net_settings *settings, const char *text,
                          bsk_socket_address *out) {
    bsk_url url;
    bsk_socket_addresses addresses;
    bsk_err err = bsk_url_parse(bsk_text(text), &url);
    if (!err) err = bsk_url_resolve(&url, true, &addresses);
    if (err) return err;
    *out = addresses.each[0];
    if (out->loopback || settings->encrypted || settings->insecure) return BSK_OK;
    return bsk_fail(BSK_EDENIED, "it is not loopback, so it needs keys, or else `insecure`");
}

/* Finds every address before any is bound, so that a node that is refused one has opened none. */
static bsk_err find_places(const bsk_net_settings *settings,
                           bsk_socket_address out[static BSK_LISTEN_MAX]) {
    for (size_t i = 0; i < settings->listen_count; i++) {
        bsk_err err = find_place(settings, settings->listen[i], &out[i]);
        if (err) return bsk_wrap(err, "cannot listen on %s", settings->listen[i]);
    }
    return BSK_OK;
}

bsk_err bsk_net_check(const bsk_net_options *options) {
    bsk_net_settings settings;
    bsk_socket_address addresses[BSK_LISTEN_MAX];
    bsk_err err = bsk_settings_read(&settings, NULL, options);
    if (!err) err = find_places(&settings, addresses);
    bsk_settings_free(&settings);
    return err;
}

/* libzmq binds and listens in one step, so anyone whom the umask lets in could connect before the
 * mode was set. It is given a socket that is ready instead. */
static bsk_err listen_with_mode(const char *path, const bsk_socket_address *address, mode_t mode,
                                int *out) {
    unlink(path); /* a dead socket, if anything: the path has been claimed */
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && bind(fd, (const struct sockaddr *)&address->raw, address->raw_size) == 0 &&
        chmod(path, mode) == 0 && listen(fd, BACKLOG) == 0) {
        *out = fd;
        return BSK_OK;
    }
    bsk_err err = bsk_system_failure(path, errno);
    if (fd >= 0) close(fd);
    return err;
}

static const char *path_at(const bsk_sockets *sockets, size_t index) {
    return sockets->settings->listen[index] + strlen("ipc://");
}

/* Each bind takes a copy of the socket's options as they are at that moment. */
static bsk_err bind_next(bsk_sockets *sockets, const bsk_socket_address *address) {
    const char *path = path_at(sockets, sockets->binding_count);
    bsk_binding *binding = &sockets->bindings[sockets->binding_count++];
    *binding = (bsk_binding){.ipc = address->raw.ss_family == AF_UNIX,
                             .loopback = address->loopback,
                             .wildcard = address->wildcard,
                             .path_lock = -1};
    mode_t mode = sockets->settings->socket_mode;
    int fd = -1;
    bsk_err err = binding->ipc ? claim_path(path, address, &binding->path_lock) : BSK_OK;
    if (!err && binding->ipc && mode) err = listen_with_mode(path, address, mode, &fd);
    if (err) return err;
    void *router = sockets->listener.data;
    if (set_int(router, ZMQ_IPV6, address->ipv6) && set_int(router, ZMQ_USE_FD, fd) &&
        zmq_bind(router, address->endpoint) == 0) {
        zmq_getsockopt(router, ZMQ_LAST_ENDPOINT, binding->url, &(size_t){sizeof binding->url});
        return BSK_OK;
    }
    int cause = zmq_errno();
    if (fd >= 0) close(fd);
    return bsk_fail(cause == EADDRINUSE ? BSK_EEXISTS : BSK_ENET, "%s", zmq_strerror(cause));
}

static bsk_err listen_on_all(bsk_sockets *sockets) {
    const bsk_net_settings *settings = sockets->settings;
    bsk_socket_address addresses[BSK_LISTEN_MAX] = {0};
    bsk_err err = find_places(settings, addresses);
    if (err) return err;
    if (!open_listener(sockets)) return zmq_failure("cannot listen on", settings->listen[0]);
    for (size_t i = 0; i < settings->listen_count; i++) {
        err = bind_next(sockets, &addresses[i]);
        if (err) return bsk_wrap(err, "cannot listen on %s", settings->listen[i]);
    }
    return BSK_OK;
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

bsk_err bsk_sockets_open(bsk_sockets *sockets, const bsk_net_settings *settings) {
    *sockets = (bsk_sockets){.settings = settings};
    bsk_err err = check_headroom();
    if (err) return err;
    sockets->context = zmq_ctx_new();
    if (!sockets->context || zmq_ctx_set(sockets->context, ZMQ_MAX_SOCKETS, MAX_SOCKETS))
        return zmq_failure("cannot start", "the network");
    /* The first socket starts the threads, so it is made while there is room. */
    void *first = new_socket(sockets, ZMQ_PAIR);
    if (!first) return zmq_failure("cannot start", "the network");
    zmq_close(first);
    return settings->listen_count ? listen_on_all(sockets) : BSK_OK;
}

void bsk_sockets_close(bsk_sockets *sockets) {
    if (!sockets->context) return;
    bsk_socket_close(&sockets->listener, true);
    if (sockets->zap) zmq_close(sockets->zap);
    while (zmq_ctx_term(sockets->context) && zmq_errno() == EINTR) continue;
    for (size_t i = 0; i < sockets->binding_count; i++)
        if (sockets->bindings[i].path_lock >= 0)
            release_path(path_at(sockets, i), sockets->bindings[i].path_lock);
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
