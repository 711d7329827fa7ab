/* The workloads of one process. */
#include "peer.h"

typedef struct {
    int64_t value;
} number;
static BSK_MESSAGE(number);

static bsk_err send_number(bsk_ctx *ctx, bsk_pid to, int64_t value) {
    OK(bsk_send(ctx, to, BSK_MSG(number, &(number){value})));
    return BSK_OK;
}

/* The main actor. It checks the results, and stops when it has them all. */
typedef struct {
    int64_t left, expected;
} results;
static BSK_MESSAGE(results);

static bsk_err on_result(bsk_ctx *ctx, results *state, const number *result) {
    CHECK(result->value == state->expected);
    if (--state->left == 0) OK(bsk_stop(ctx, bsk_self(ctx)));
    return BSK_OK;
}
BSK_ACTOR(judge, results, (number, on_result));

static bsk_pid expect_results(bsk_runtime *rt, int64_t count, int64_t expected) {
    bsk_pid pid;
    OK(bsk_spawn(rt, BSK_STATE(judge, &(results){count, expected}), BSK_NO_MSG, NULL, &pid));
    return pid;
}

typedef struct {
    bsk_pid next, judge;
    int64_t id, last;
} relay_state;
static BSK_MESSAGE(relay_state);

typedef struct {
    bsk_pid pid;
} successor;
static BSK_MESSAGE(successor);

static bsk_err on_successor(bsk_ctx *ctx, relay_state *state, const successor *next) {
    state->next = next->pid;
    return bsk_reply(ctx, BSK_MSG(number, &(number){0}));
}

static bsk_err on_token(bsk_ctx *ctx, relay_state *state, const number *token) {
    if (token->value == state->last)
        return send_number(ctx, state->judge, state->id + token->value);
    return send_number(ctx, state->next, token->value + 1);
}
BSK_ACTOR(relay, relay_state, (number, on_token), (successor, on_successor));

/* `count` rings of `size` actors, with N hops in all. */
static void rings(const setting *run, int64_t count, int64_t size) {
    int64_t hops = run->n / count;
    bsk_pid judge = expect_results(run->rt, count, hops % size + hops);
    bsk_pid *all = calloc(count * size, sizeof *all);
    CHECK(all);
    for (int64_t i = 0; i < count * size; i++) {
        relay_state state = {.judge = judge, .id = i % size, .last = hops};
        OK(bsk_spawn(run->rt, BSK_STATE(relay, &state), BSK_NO_MSG, NULL, &all[i]));
    }
    for (int64_t i = 0; i < count * size; i++) {
        successor next = {all[i - i % size + (i + 1) % size]};
        OK(bsk_ask(run->rt, all[i], BSK_MSG(successor, &next), TIMEOUT_MS, BSK_NO_OUT));
    }
    int64_t t0 = now();
    for (int64_t i = 0; i < count; i++) send_number(bsk_outside(run->rt), all[i * size], 0);
    await_success(run->rt, judge);
    report_rate(run->n, t0);
    free(all);
}

void pingpong(const setting *run) {
    rings(run, 1, 2);
}

void ring(const setting *run) {
    rings(run, 1, 503);
}

void pairs(const setting *run) {
    rings(run, 1000, 2);
}

/* Adds up `left` numbers, sends the sum to `boss` and stops. */
typedef struct {
    bsk_pid boss;
    int64_t left, sum;
} tally;
static BSK_MESSAGE(tally);

static bsk_err on_term(bsk_ctx *ctx, tally *state, const number *term) {
    state->sum += term->value;
    if (--state->left > 0) return BSK_OK;
    send_number(ctx, state->boss, state->sum);
    return bsk_stop(ctx, bsk_self(ctx));
}
BSK_ACTOR(adder, tally, (number, on_term));

static bsk_err on_count_to(bsk_ctx *ctx, successor *sink, const number *last) {
    for (int64_t x = 1; x <= last->value; x++) send_number(ctx, sink->pid, x);
    return BSK_OK;
}
BSK_ACTOR(counter, successor, (number, on_count_to));

void fanin(const setting *run) {
    enum { SENDERS = 100 };
    int64_t each = run->n / SENDERS;
    bsk_pid judge = expect_results(run->rt, 1, SENDERS * (each * (each + 1) / 2));
    successor sink;
    /* Unbounded, because the workload has no flow control. */
    OK(bsk_spawn(run->rt, BSK_STATE(adder, &(tally){judge, run->n, 0}), BSK_NO_MSG,
                 BSK_OPTIONS(bsk_spawn_options, .mailbox = BSK_UNBOUNDED), &sink.pid));
    bsk_pid senders[SENDERS];
    for (int i = 0; i < SENDERS; i++)
        OK(bsk_spawn(run->rt, BSK_STATE(counter, &sink), BSK_NO_MSG, NULL, &senders[i]));
    int64_t t0 = now();
    for (int i = 0; i < SENDERS; i++) send_number(bsk_outside(run->rt), senders[i], each);
    await_success(run->rt, judge);
    report_rate(run->n, t0);
}

typedef struct {
    int64_t first, count;
} leaves;
static BSK_MESSAGE(leaves);

static bsk_err on_leaves(bsk_ctx *ctx, tally *state, const leaves *mine);
BSK_ACTOR(branch, tally, (number, on_term), (leaves, on_leaves));

static void spawn_branch(bsk_ctx *ctx, bsk_pid boss, leaves part) {
    OK(bsk_spawn(ctx, BSK_STATE(branch, &(tally){boss, 10, 0}), BSK_MSG(leaves, &part), NULL,
                 NULL));
}

static bsk_err on_leaves(bsk_ctx *ctx, tally *state, const leaves *mine) {
    bsk_pid self = bsk_self(ctx);
    if (mine->count == 1) {
        send_number(ctx, state->boss, mine->first);
        return bsk_stop(ctx, self);
    }
    int64_t part = mine->count / 10;
    for (int i = 0; i < 10; i++) spawn_branch(ctx, self, (leaves){mine->first + i * part, part});
    return BSK_OK;
}

void skynet(const setting *run) {
    bsk_pid judge = expect_results(run->rt, 1, run->n * (run->n - 1) / 2);
    int64_t t0 = now();
    spawn_branch(bsk_outside(run->rt), judge, (leaves){0, run->n});
    await_success(run->rt, judge);
    report_rate((10 * run->n - 1) / 9, t0);
}

static bsk_err on_ping(bsk_ctx *ctx, bsk_none *state, const number *ping) {
    (void)state;
    return bsk_reply(ctx, BSK_MSG(number, ping));
}
BSK_ACTOR(sleeper, bsk_none, (number, on_ping));

/* Goes twice over n sleepers, a batch at a time: first it spawns and pings, then it only pings. */
typedef struct {
    bsk_pid *all;
    int64_t n, answered, bytes_before, bytes_after;
} roll_call;
static BSK_MESSAGE(roll_call);

enum { IDLE_BATCH = 1000 };

static void ping_batch(bsk_ctx *ctx, roll_call *state) {
    bsk_pid *batch = state->all + state->answered % state->n;
    if (state->answered < state->n)
        for (int i = 0; i < IDLE_BATCH; i++)
            OK(bsk_spawn(ctx, BSK_ZERO_STATE(sleeper), BSK_NO_MSG, NULL, &batch[i]));
    for (int i = 0; i < IDLE_BATCH; i++) send_number(ctx, batch[i], 1);
}

static bsk_err on_roll_started(bsk_ctx *ctx, roll_call *state, const bsk_started *started) {
    (void)started;
    state->bytes_before = resident();
    state->all = calloc(state->n, sizeof *state->all);
    CHECK(state->all);
    ping_batch(ctx, state);
    return BSK_OK;
}

static bsk_err on_answer(bsk_ctx *ctx, roll_call *state, const number *answer) {
    CHECK(answer->value == 1);
    if (++state->answered == state->n) state->bytes_after = resident();
    if (state->answered == 2 * state->n) {
        report((double)(state->bytes_after - state->bytes_before) / state->n);
        return bsk_stop(ctx, bsk_self(ctx));
    }
    if (state->answered % IDLE_BATCH == 0) ping_batch(ctx, state);
    return BSK_OK;
}
BSK_ACTOR(roll_caller, roll_call, (number, on_answer), (bsk_started, on_roll_started));

void idle(const setting *run) {
    CHECK(run->n % IDLE_BATCH == 0);
    bsk_pid pid;
    roll_call state = {.n = run->n};
    OK(bsk_spawn(run->rt, BSK_STATE(roll_caller, &state), BSK_NO_MSG, NULL, &pid));
    await_success(run->rt, pid);
}
