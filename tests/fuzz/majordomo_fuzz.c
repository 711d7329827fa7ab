/* Peers of the gateway's Majordomo route, on in-process sockets, with a bus on the seeded
 * scheduler. Whatever they send, all that they get is valid Majordomo, no client gets more replies
 * than it made requests, and no worker gets a second job before it has spoken again. */
#include "fuzz/driver/fuzz.h"
#include "gateway/descriptors.h"
#include "gateway/majordomo.h"
#include "gateway/size_filter.h"

enum { PEERS = 4, PARTS_MAX = 7, ROUNDS = 3, PAUSE_MAX_MS = 20000, STEPS_MAX = 64 };

#define REQUEST "\2"
#define HEARTBEAT "\4"
#define DISCONNECT "\5"
#define ENDPOINT "inproc://majordomo"

typedef struct {
    reader in;
    size_t requests, replies;
    bool busy;
    bsk_bytes ticket;
} peer;

static void *router;
static peer peers[PEERS];
static bool saw_reply;

/* Once, as libzmq's threads take longer to start than an input takes to run. */
static void open_sockets(void) {
    static void *context;
    if (context) return;
    context = zmq_ctx_new();
    router = zmq_socket(context, ZMQ_ROUTER);
    assert_int_equal(zmq_bind(router, ENDPOINT), 0);
    for (peer *p = peers; p < peers + PEERS; p++) {
        reader_open(&p->in, zmq_socket(context, ZMQ_DEALER));
        assert_int_equal(zmq_connect(p->in.socket, ENDPOINT), 0);
    }
    descriptors_count();
    assert_ok(loop_open());
    assert_ok(size_filters_start());
}

static bool is(bsk_bytes part, const char *text) {
    return bsk_bytes_equal(part, bsk_text(text));
}

static void check_message(peer *p, const bsk_bytes *parts, size_t count) {
    assert_true(count >= 3 && is(parts[0], ""));
    if (is(parts[1], MDP_CLIENT)) {
        assert_true(count >= 4 && ++p->replies <= p->requests);
        saw_reply |= is(parts[3], "done");
        return;
    }
    assert_true(is(parts[1], MDP_WORKER));
    if (!is(parts[2], REQUEST)) {
        assert_true(count == 3 && (is(parts[2], HEARTBEAT) || is(parts[2], DISCONNECT)));
        return;
    }
    assert_true(count >= 6 && is(parts[4], "") && !p->busy);
    p->busy = true;
    p->ticket = parts[3];
}

static void listen_to(peer *p) {
    while (reader_next_message(&p->in)) {
        bsk_bytes parts[PARTS_MAX] = {0};
        size_t count = 0;
        do {
            bsk_bytes frame = reader_frame(&p->in);
            parts[count++] = (bsk_bytes){scratch_text(frame), frame.size};
        } while (count < PARTS_MAX && reader_next_frame(&p->in));
        check_message(p, parts, count);
    }
}

/* A part that reads "ticket" stands for that of the peer's last job. */
static void speak(peer *p, const Fuzz__Step *step) {
    for (size_t i = 0; i < step->n_parts; i++) {
        bsk_bytes part = bsk_from_proto(step->parts[i]);
        if (is(part, "ticket") && !step->verbatim) part = p->ticket;
        p->requests += i == 1 && is(part, MDP_CLIENT);
        assert_true(send_frame(p->in.socket, part, i + 1 < step->n_parts));
    }
    if (step->n_parts) p->busy = false;
}

static void serve(world *w, route *served, int64_t pause_ms) {
    for (int round = 0; round < ROUNDS; round++) {
        task_wake(&served->task);
        loop_run_once(0);
        world_pass(w, round == 1 ? pause_ms : 0);
    }
    for (peer *p = peers; p < peers + PEERS; p++) listen_to(p);
}

static void open_route(majordomo *self, bsk_bus *bus) {
    *self =
        (majordomo){.base = {&majordomo_kind, "queue:mdp.", BSK_QUEUE, bus, .socket.zmq = router,
                             .task = {.run = majordomo_kind.run, .owner = self}}};
    for (int kind = 0; kind < PROBLEM_KINDS; kind++)
        self->base.counters.quiet_until_ms[kind] = BSK_FOREVER;
    reader_open(&self->base.socket.in, router);
    assert_ok(majordomo_kind.open(&self->base));
}

static void run(bsk_bytes input) {
    open_sockets();
    world *w = fuzz_world();
    bsk_bus *bus;
    majordomo broker;
    assert_ok(bsk_bus_open(w->rt, BSK_OPTIONS(bsk_bus_options, .max_payload_bytes = 256), &bus));
    open_route(&broker, bus);
    const Fuzz__Script *script = script_of(input);
    for (size_t i = 0; i < script->n_steps && i < STEPS_MAX; i++) {
        const Fuzz__Step *step = script->steps[i];
        speak(&peers[step->peer % PEERS], step);
        if (step->hang_up) workers_probe(&broker);
        serve(w, &broker.base, step->pause_ms % PAUSE_MAX_MS);
    }
    majordomo_kind.close(&broker.base);
    task_cancel(&broker.base.task);
    reader_close(&broker.base.socket.in);
    for (peer *p = peers; p < peers + PEERS; p++) {
        listen_to(p);
        *p = (peer){.in = p->in};
    }
    bsk_bus_close(bus);
    world_end(w);
}

#define CLIENT(who, ...) STEP(who, PARTS(TEXT(""), TEXT(MDP_CLIENT), __VA_ARGS__))
#define WORKER(who, ...) STEP(who, PARTS(TEXT(""), TEXT(MDP_WORKER), __VA_ARGS__))

static void seed(void (*offer)(bsk_bytes)) {
    ProtobufCBinaryData echo = TEXT("echo"), packed = TEXT("\n\b\377Frames\1\22\1a\22\0");
    Fuzz__Step *steps[] = {
        CLIENT(0, TEXT("mmi.service"), echo),
        WORKER(1, TEXT("\1"), echo),
        CLIENT(0, echo, TEXT("one"), TEXT("two")),
        CLIENT(2, echo, packed),
        CLIENT(2, TEXT("mmi.service"), echo),
        WORKER(1, TEXT("\3"), TEXT("ticket"), TEXT(""), TEXT("done"), packed),
        WORKER(3, TEXT("\1"), echo),
        WORKER(1, TEXT("\4")),
        WORKER(1, TEXT("\5")),
        CLIENT(0, TEXT("absent"), TEXT("")),
        STEP(.pause_ms = 11000),
    };
    offer(SCRIPT(steps));
}

const fuzz_target the_target = {run, seed, &saw_reply, .is_protobuf = true};
