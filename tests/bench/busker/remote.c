/* The workloads of two nodes. */
#include "peer.h"
#include <zmq.h>

typedef struct {
    int64_t sequence;
    uint8_t rest[REMOTE_SIZE - sizeof(int64_t)];
} packet;

static size_t packet_size(const void *value) {
    (void)value;
    return sizeof(packet);
}

static void packet_encode(const void *value, uint8_t *out) {
    memcpy(out, value, sizeof(packet));
}

static bsk_err packet_decode(bsk_bytes wire, const bsk_allocator *allocator, void *value) {
    (void)allocator;
    CHECK(wire.size == REMOTE_SIZE);
    memcpy(value, wire.data, sizeof(packet));
    return BSK_OK;
}

static const bsk_codec packet_codec = {"packet", packet_size, packet_encode, packet_decode};
static BSK_MESSAGE(packet, .codec = &packet_codec);

typedef struct {
    bsk_pid peer;
    int64_t n, done, t0;
    int64_t *samples_ns;
} progress;
static BSK_MESSAGE(progress);

static bsk_net *start_net(const setting *run, const char *listen) {
    bsk_net_options options = {sizeof options, .listen = listen};
    bsk_keypair pair; /* the same at both ends */
    if (curve_secret()) {
        bsk_key_text public_key;
        CHECK(zmq_curve_public(public_key.text, curve_secret()) == 0);
        OK(bsk_key_parse(public_key.text, &pair.public_key));
        OK(bsk_key_parse(curve_secret(), &pair.secret_key));
        options.keypair = &pair;
        options.server_key = options.allowed = &pair.public_key;
        options.allowed_count = 1;
    }
    bsk_net *net;
    OK(bsk_net_start(run->rt, &options, &net));
    return net;
}

static void serve(const setting *run, bsk_state state) {
    OK(bsk_spawn(run->rt, state, BSK_NO_MSG, BSK_OPTIONS(bsk_spawn_options, .name = "b"), NULL));
    start_net(run, run->url);
}

static bsk_pid find_server(const setting *run) {
    bsk_node node;
    bsk_pid pid;
    OK(bsk_net_connect(start_net(run, NULL), run->url, TIMEOUT_MS, &node));
    OK(bsk_find(run->rt, node, "b", TIMEOUT_MS, &pid));
    return pid;
}

static void run_client(const setting *run, bsk_state state) {
    bsk_pid pid;
    OK(bsk_spawn(run->rt, state, BSK_NO_MSG, NULL, &pid));
    await_success(run->rt, pid);
}

static bsk_err on_streamed(bsk_ctx *ctx, progress *state, const packet *msg) {
    CHECK(msg->sequence == ++state->done);
    if (state->done == state->n) OK(bsk_reply(ctx, BSK_MSG(packet, msg)));
    return BSK_OK;
}
BSK_ACTOR(sink, progress, (packet, on_streamed));

void remote_sink(const setting *run) {
    serve(run, BSK_STATE(sink, &(progress){.n = run->n}));
}

static bsk_err send_while_room(bsk_ctx *ctx, progress *state) {
    for (; state->done < state->n; state->done++) {
        packet next = {.sequence = state->done + 1};
        bsk_err err = bsk_send(ctx, state->peer, BSK_MSG(packet, &next));
        if (err == BSK_EFULL) return bsk_notify_room(ctx, state->peer);
        OK(err);
    }
    return BSK_OK;
}

static bsk_err on_stream_started(bsk_ctx *ctx, progress *state, const bsk_started *started) {
    (void)started;
    state->t0 = now();
    return send_while_room(ctx, state);
}

static bsk_err on_room(bsk_ctx *ctx, progress *state, const bsk_room *room) {
    (void)room;
    return send_while_room(ctx, state);
}

static bsk_err on_receipt(bsk_ctx *ctx, progress *state, const packet *last) {
    CHECK(last->sequence == state->n);
    report_rate(state->n, state->t0);
    return bsk_stop(ctx, bsk_self(ctx));
}
BSK_ACTOR(streamer, progress, (bsk_started, on_stream_started), (bsk_room, on_room),
          (packet, on_receipt));

void remote_stream(const setting *run) {
    progress state = {.peer = find_server(run), .n = run->n};
    run_client(run, BSK_STATE(streamer, &state));
}

static bsk_err on_request(bsk_ctx *ctx, bsk_none *state, const packet *msg) {
    (void)state;
    OK(bsk_reply(ctx, BSK_MSG(packet, msg)));
    return BSK_OK;
}
BSK_ACTOR(echo, bsk_none, (packet, on_request));

void remote_echo(const setting *run) {
    serve(run, BSK_ZERO_STATE(echo));
}

static bsk_err begin_trip(bsk_ctx *ctx, progress *state) {
    state->t0 = now();
    return bsk_send(ctx, state->peer, BSK_MSG(packet, &(packet){.sequence = state->done}));
}

static bsk_err on_trips_started(bsk_ctx *ctx, progress *state, const bsk_started *started) {
    (void)started;
    return begin_trip(ctx, state);
}

static bsk_err on_echo(bsk_ctx *ctx, progress *state, const packet *msg) {
    CHECK(msg->sequence == state->done);
    state->samples_ns[state->done++] = now() - state->t0;
    if (state->done < WARMUP + state->n) return begin_trip(ctx, state);
    report_latency(state->samples_ns, state->n);
    return bsk_stop(ctx, bsk_self(ctx));
}
BSK_ACTOR(traveller, progress, (bsk_started, on_trips_started), (packet, on_echo));

void remote_rtt(const setting *run) {
    progress state = {.peer = find_server(run), .n = run->n};
    state.samples_ns = calloc(WARMUP + run->n, sizeof *state.samples_ns);
    CHECK(state.samples_ns);
    run_client(run, BSK_STATE(traveller, &state));
    free(state.samples_ns);
}
