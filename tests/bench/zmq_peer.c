/* Raw libzmq.  Tuning: one I/O thread per process (the default), high-water
 * marks raised from 1000 to HWM, zmq_msg_t receives (no copy), and XPUB_NODROP
 * so that a full pipe blocks the publisher instead of losing messages. */
#include "bench.h"
#include <zmq.h>

enum { HWM = 100000 };

static void *ctx;
static int64_t n;

static void set(void *s, int option, int value) {
    CHECK(zmq_setsockopt(s, option, &value, sizeof value) == 0);
}

/* Both ends have the same pair of keys. */
static void encrypt(void *s, const char *secret, int serves) {
    char key[41];
    CHECK(zmq_curve_public(key, secret) == 0);
    CHECK(zmq_setsockopt(s, ZMQ_CURVE_SECRETKEY, secret, 40) == 0);
    CHECK(zmq_setsockopt(s, ZMQ_CURVE_PUBLICKEY, key, 40) == 0);
    if (serves) set(s, ZMQ_CURVE_SERVER, 1);
    else CHECK(zmq_setsockopt(s, ZMQ_CURVE_SERVERKEY, key, 40) == 0);
}

static void *open_socket(int type, int (*attach)(void *, const char *), const char *port) {
    char address[64];
    void *s = zmq_socket(ctx, type);
    set(s, ZMQ_SNDHWM, HWM);
    set(s, ZMQ_RCVHWM, HWM);
    if (type == ZMQ_XPUB) set(s, ZMQ_XPUB_NODROP, 1);
    if (curve_secret()) encrypt(s, curve_secret(), attach == zmq_bind);
    snprintf(address, sizeof address, "tcp://127.0.0.1:%s", port);
    CHECK(attach(s, address) == 0);
    return s;
}

static const void *expect(void *s, zmq_msg_t *m, int size, int64_t seq) {
    CHECK(zmq_msg_recv(m, s, 0) == size && word(zmq_msg_data(m), 0) == seq);
    return zmq_msg_data(m);
}

static void put(void *s, int size, int64_t seq, int64_t t0) {
    int64_t payload[BROKER_SIZE / 8] = {seq, t0};
    CHECK(zmq_send(s, payload, size, 0) == size);
}

/* Receives messages 0..last; echoes all of them, or only the first and last. */
static void serve(void *router, int64_t last, int echo_all) {
    zmq_msg_t id, m;
    zmq_msg_init(&id);
    zmq_msg_init(&m);
    ready();
    for (int64_t i = 0; i <= last; i++) {
        CHECK(zmq_msg_recv(&id, router, 0) > 0);
        expect(router, &m, REMOTE_SIZE, i);
        if (echo_all || i == 0 || i == last)
            CHECK(zmq_msg_send(&id, router, ZMQ_SNDMORE) > 0 && zmq_msg_send(&m, router, 0) > 0);
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 5); /* ROLE N PORT PORT2 */
    const char *role = argv[1], *port = argv[3], *port2 = argv[4];
    n = parse_number(argv[2]);
    ctx = zmq_ctx_new();
    void *s;
    zmq_msg_t m;
    zmq_msg_init(&m);

    if (!strcmp(role, "sink")) {
        serve(s = open_socket(ZMQ_ROUTER, zmq_bind, port), n, 0);
    } else if (!strcmp(role, "remote_echo")) {
        serve(s = open_socket(ZMQ_ROUTER, zmq_bind, port), WARMUP + n - 1, 1);
    } else if (!strcmp(role, "remote_stream")) {
        s = open_socket(ZMQ_DEALER, zmq_connect, port);
        put(s, REMOTE_SIZE, 0, 0); /* untimed: completes the connection */
        expect(s, &m, REMOTE_SIZE, 0);
        int64_t t0 = now();
        for (int64_t i = 1; i <= n; i++) put(s, REMOTE_SIZE, i, 0);
        expect(s, &m, REMOTE_SIZE, n);
        report_rate(n, t0);
    } else if (!strcmp(role, "remote_rtt")) {
        s = open_socket(ZMQ_DEALER, zmq_connect, port);
        int64_t *ns = calloc(WARMUP + n, sizeof *ns);
        for (int64_t i = 0; i < WARMUP + n; i++) {
            int64_t t0 = now();
            put(s, REMOTE_SIZE, i, 0);
            expect(s, &m, REMOTE_SIZE, i);
            ns[i] = now() - t0;
        }
        report_latency(ns, n);
        free(ns);
    } else if (!strcmp(role, "proxy")) {
        s = open_socket(ZMQ_XSUB, zmq_bind, port);
        void *out = open_socket(ZMQ_XPUB, zmq_bind, port2);
        ready();
        return zmq_proxy(s, out, NULL);
    } else if (!strcmp(role, "subscribe")) {
        s = open_socket(ZMQ_SUB, zmq_connect, port2);
        CHECK(zmq_setsockopt(s, ZMQ_SUBSCRIBE, "b", 1) == 0);
        ready();
        int64_t t0 = 0;
        for (int64_t i = 0; i < n; i++) { /* one frame: topic byte, then payload */
            CHECK(zmq_msg_recv(&m, s, 0) == 1 + BROKER_SIZE);
            const char *payload = (char *)zmq_msg_data(&m) + 1;
            CHECK(word(payload, 0) == i);
            t0 = word(payload, 1);
        }
        report_rate(n, t0);
    } else {
        CHECK(!strcmp(role, "publish"));
        s = open_socket(ZMQ_XPUB, zmq_connect, port);
        CHECK(zmq_msg_recv(&m, s, 0) == 2); /* the subscription has arrived */
        char frame[1 + BROKER_SIZE] = "b";
        int64_t t0 = now();
        memcpy(frame + 9, &t0, 8);
        for (int64_t i = 0; i < n; i++) {
            memcpy(frame + 1, &i, 8);
            CHECK(zmq_send(s, frame, sizeof frame, 0) == sizeof frame);
        }
    }
    zmq_close(s);
    return zmq_ctx_term(ctx); /* waits until queued messages are sent */
}
