/* On plain libzmq, as czmq's sockets abort when descriptors run out. */
#include "sockets.h"

#include "counters.h"
#include "program/keyfile.h"
#include "program/report.h"
#include "settings.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { MAX_SOCKETS = 16384 };

/* The frames of a ZAP request, by ZeroMQ RFC 27. */
enum { ZAP_VERSION, ZAP_ID, ZAP_DOMAIN, ZAP_ADDRESS, ZAP_PEER, ZAP_MECHANISM, ZAP_KEY };

static void *context;
static bsk_keypair own;
static bsk_curve_key peer_key;
static key_list allowed;
static inner_socket zap;

static bsk_err zmq_failure(void) {
    return bsk_fail(BSK_ENET, "cannot make a socket: %s", zmq_strerror(errno));
}

bsk_err sockets_read_keys(void) {
    bsk_err err = settings.key ? bsk_keypair_read(settings.key, &own) : BSK_OK;
    if (!err && settings.peer_key) err = bsk_key_read(settings.peer_key, &peer_key);
    for (size_t i = 0; !err && i < settings.allow.count; i++)
        err = keyfile_collect(settings.allow.items[i], &allowed);
    return err;
}

static bool is_allowed(bsk_bytes key) {
    static int64_t quiet_until_ms;
    for (size_t i = 0; i < allowed.count; i++)
        if (bsk_bytes_equal(key, (bsk_bytes){&allowed.keys[i], sizeof *allowed.keys})) return true;
    if (key.size == sizeof(bsk_curve_key) && may_complain(&quiet_until_ms))
        complain("refused the key %s: it is not allowed", bsk_key_print(key.data).text);
    return false;
}

/* The NULL mechanism is admitted, because only a socket without CURVE ever asks about it. */
static void answer_zap(void *unused) {
    (void)unused;
    while (reader_next_message(&zap.in)) {
        char id[16];
        size_t id_size = 0;
        bool admitted = false;
        for (int part = ZAP_ID; reader_next_frame(&zap.in); part++) {
            bsk_bytes frame = reader_frame(&zap.in);
            if (part == ZAP_ID && frame.size <= sizeof id)
                memcpy(id, frame.data, id_size = frame.size);
            if (part == ZAP_MECHANISM) admitted = reader_at(&zap.in, "NULL");
            if (part == ZAP_KEY) admitted = is_allowed(frame);
        }
        const bsk_bytes answer[6] = {bsk_text("1.0"), {id, id_size}, {admitted ? "200" : "400", 3}};
        for (size_t i = 0; i < 6; i++) send_frame(zap.zmq, answer[i], i < 5);
    }
}

static int get_int(inner_socket *self, int option) {
    int value = 0;
    while (zmq_getsockopt(self->zmq, option, &value, &(size_t){sizeof value}) && errno == EINTR)
        continue;
    return value;
}

static bsk_err make(inner_socket *self, int type, task *watcher) {
    *self = (inner_socket){.zmq = zmq_socket(context, type)};
    if (!self->zmq) return zmq_failure();
    reader_open(&self->in, self->zmq);
    return task_watch(watcher, get_int(self, ZMQ_FD), false);
}

bsk_err sockets_open(void) {
    static task zap_task = {.run = answer_zap};
    context = zmq_ctx_new();
    if (!context || zmq_ctx_set(context, ZMQ_MAX_SOCKETS, MAX_SOCKETS)) return zmq_failure();
    zmq_ctx_set(context, ZMQ_BLOCKY, 0);
    bsk_err err = make(&zap, ZMQ_REP, &zap_task);
    if (err) return err;
    return zmq_bind(zap.zmq, "inproc://zeromq.zap.01") ? zmq_failure() : BSK_OK;
}

/* The context ends with the process. zmq_ctx_term would wait for ever on a message whose connection
 * broke just as its socket closed, and with the proxies gone nothing more can leave. */
void sockets_close(void) {
    socket_close(&zap);
    free(allowed.keys);
}

static bool set_bytes(inner_socket *self, int option, const void *value, size_t size) {
    return zmq_setsockopt(self->zmq, option, value, size) == 0;
}

void socket_set(inner_socket *self, int option, int value) {
    set_bytes(self, option, &value, sizeof value);
}

bool sockets_use_curve(bool faces_clients) {
    return faces_clients ? settings.allow.count > 0 : settings.peer_key != NULL;
}

/* Setting a ZAP domain makes libzmq refuse ZMTP 1 and 2. Otherwise it would take HTTP, or any other
 * garbage, for one of them. */
static bool secure(inner_socket *self, bool faces_clients) {
    const size_t key = sizeof(bsk_curve_key);
    if (!set_bytes(self, ZMQ_ZAP_DOMAIN, "gateway", strlen("gateway")) ||
        !set_bytes(self, ZMQ_IPC_FILTER_PID, &(pid_t){getpid()}, sizeof(pid_t)))
        return false;
    if (!sockets_use_curve(faces_clients)) return true;
    return set_bytes(self, ZMQ_CURVE_SECRETKEY, &own.secret_key, key) &&
           set_bytes(self, ZMQ_CURVE_PUBLICKEY, &own.public_key, key) &&
           (faces_clients ? set_bytes(self, ZMQ_CURVE_SERVER, &(int){1}, sizeof(int))
                          : set_bytes(self, ZMQ_CURVE_SERVERKEY, &peer_key, key));
}

bsk_err socket_open(inner_socket *self, int type, bool faces_clients, task *watcher) {
    uint64_t unique;
    if (getrandom(&unique, sizeof unique, 0) < 0) return fail_errno("cannot name a socket");
    bsk_err err = make(self, type, watcher);
    if (err) return err;
    snprintf(self->name, sizeof self->name, "busker-gateway-%016" PRIx64, unique);
    char url[sizeof "ipc://@" + sizeof self->name];
    snprintf(url, sizeof url, "ipc://@%s", self->name);
    socket_set(self, ZMQ_RCVHWM, 0);
    socket_set(self, ZMQ_SNDHWM, (int)settings.hwm);
    socket_set(self, ZMQ_LINGER, 0);
    if (type == ZMQ_ROUTER) socket_set(self, ZMQ_ROUTER_MANDATORY, 1);
    bool ready = set_bytes(self, ZMQ_MAXMSGSIZE, &settings.max_frame, sizeof(int64_t)) &&
                 secure(self, faces_clients) && zmq_bind(self->zmq, url) == 0;
    return ready ? BSK_OK : zmq_failure();
}

void socket_close(inner_socket *self) {
    if (!self->zmq) return;
    task_unwatch(get_int(self, ZMQ_FD));
    reader_close(&self->in);
    zmq_close(self->zmq);
    self->zmq = NULL;
}

void socket_flush_and_close(inner_socket *self) {
    if (self->zmq) socket_set(self, ZMQ_LINGER, -1); /* until the proxy ends its connections */
    socket_close(self);
}

int socket_connect(const inner_socket *self) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(self->name);
    memcpy(address.sun_path + 1, self->name, length);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0) return fd;
    if (connect(fd, (struct sockaddr *)&address, size) == 0 && fcntl(fd, F_SETFL, O_NONBLOCK) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

int socket_events(inner_socket *self) {
    return get_int(self, ZMQ_EVENTS);
}
