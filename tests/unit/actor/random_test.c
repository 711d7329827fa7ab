/* Agents spawn, send, ask, watch, fail and end one another at random. Afterwards the books must
 * balance: every accepted token was handled once or became a dead letter, in order for each pair;
 * every start had its stop hook; and every agent's end was reported once. */
#include "support/probe.h"

enum { AGENTS = 200, TOKENS = 6000, NODES = 2 };

typedef struct {
    _Atomic uint64_t node; /* set last: the agent exists */
    uint64_t id;
    atomic_int starts;
    atomic_int stop_hooks;
    atomic_int downs; /* as the auditor saw them */
    int last_token_from[AGENTS];
} file;

typedef struct {
    uint64_t seed;
    bsk_pid auditors[NODES];
    atomic_int agents;
    atomic_int tokens;
    atomic_int accepted;
    atomic_int handled;
    atomic_int dead;
    atomic_int spawned;
    atomic_int downs;
    _Atomic(const char *) violation;
    file files[AGENTS];
    atomic_int sender_of[TOKENS];
    atomic_int fates[TOKENS];
    atomic_int answers[TOKENS];
} books;

typedef struct {
    books *books;
    int number;
} agent_state;
static BSK_MESSAGE(agent_state);
BSK_EXTERN_ACTOR(agent, agent_state);

static void require(books *b, bool holds, const char *rule) {
    if (!holds) b->violation = rule;
}

static bsk_pid any_agent(books *b, dice *d) {
    int count = b->agents < AGENTS ? b->agents : AGENTS;
    for (;;) {
        /* Mostly the young, who are likelier to be alive. */
        int back = (int)dice_roll(d, dice_roll(d, 4) && count > 8 ? 8 : (uint32_t)count);
        file *f = &b->files[count - 1 - back];
        uint64_t node = f->node;
        if (node) return (bsk_pid){node, f->id};
    }
}

static void spawn_agent(bsk_ctx *ctx, books *b, dice *d) {
    int number = b->agents++;
    if (number >= AGENTS) return;
    bsk_supervision *supervision = BSK_OPTIONS(bsk_supervision, .directive = dice_roll(d, 4),
                                               .max_restarts = 3, .backoff_ms = dice_roll(d, 2));
    bsk_spawn_options *options =
        BSK_OPTIONS(bsk_spawn_options, .supervision = supervision, .strategy = dice_roll(d, 3),
                    .cycle = 1 + dice_roll(d, 4), .mailbox = 2 + dice_roll(d, 20),
                    .blocking = dice_roll(d, 10) == 0);
    bsk_pid pid;
    if (bsk_spawn(ctx, BSK_STATE(agent, &(agent_state){b, number}), BSK_NO_MSG, options, &pid))
        return;
    b->spawned++;
    b->files[number].id = pid.id;
    b->files[number].node = pid.node;
    bsk_pid auditor = b->auditors[dice_roll(d, NODES)];
    require(b, !bsk_send(ctx, auditor, RIDDLE(number)), "the auditor takes all mail");
}

/* A token is a query, and its reply is a note. */
static void send_token(bsk_ctx *ctx, books *b, int sender, dice *d) {
    int token = b->tokens++;
    if (token >= TOKENS) return;
    b->sender_of[token] = sender;
    bsk_pid to = any_agent(b, d);
    bool asks = sender >= 0 && dice_roll(d, 4) == 0;
    bsk_err err = asks
                      ? bsk_request(ctx, to, QUERY(token), 1 + dice_roll(d, 3), (uint64_t)token + 1)
                      : bsk_send(ctx, to, QUERY(token));
    require(b, err == BSK_OK || err == BSK_EFULL, "a send is accepted or the mailbox is full");
    if (err) require(b, b->fates[token]++ == 0, "a refused token goes nowhere");
    else b->accepted++;
}

static bsk_err act(bsk_ctx *ctx, agent_state *self, dice *d) {
    books *b = self->books;
    uint32_t roll = dice_roll(d, 200);
    if (roll < 130) send_token(ctx, b, self->number, d);
    else if (roll < 134) spawn_agent(ctx, b, d);
    else if (roll < 150) bsk_watch(ctx, any_agent(b, d));
    else if (roll < 155) bsk_unwatch(ctx, any_agent(b, d));
    else if (roll < 160) bsk_notify_room(ctx, any_agent(b, d));
    else if (roll < 163) return BSK_EFAILED;
    else if (roll == 163) bsk_stop(ctx, any_agent(b, d));
    else if (roll == 164) bsk_poison(ctx, any_agent(b, d));
    else if (roll == 165) bsk_finish(ctx, any_agent(b, d));
    return BSK_OK;
}

static bsk_err on_token(bsk_ctx *ctx, agent_state *self, const query *msg) {
    books *b = self->books;
    file *f = &b->files[self->number];
    int token = msg->value;
    int sender = b->sender_of[token];
    require(b, b->fates[token]++ == 0, "a token has one fate");
    require(b, f->starts == f->stop_hooks + 1, "mail is handled between the hooks");
    if (sender >= 0) {
        require(b, token > f->last_token_from[sender], "mail keeps its order");
        f->last_token_from[sender] = token;
    }
    dice d = {b->seed + (uint64_t)token * 1000};
    if (dice_roll(&d, 2)) bsk_reply(ctx, NOTE(token));
    bsk_err err = BSK_OK;
    for (int i = 0; i < 2 && !err; i++) err = act(ctx, self, &d);
    b->handled++;
    return err;
}

static bsk_err on_other(bsk_ctx *ctx, agent_state *self, const bsk_any *msg) {
    uint64_t tag = bsk_tag(ctx);
    if (!tag) return BSK_OK;
    const note *reply = BSK_AS(note, *msg);
    require(self->books, self->books->answers[tag - 1]++ == 0, "an ask ends once");
    require(self->books, !reply || reply->value == (int)tag - 1, "a reply meets its own ask");
    return BSK_OK;
}

static bsk_err on_started(bsk_ctx *ctx, agent_state *self, const bsk_started *msg) {
    (void)ctx;
    (void)msg;
    file *f = &self->books->files[self->number];
    require(self->books, f->starts++ == f->stop_hooks, "starts and stops take turns");
    return BSK_OK;
}

static bsk_err on_stopping(bsk_ctx *ctx, agent_state *self, const bsk_stopping *msg) {
    (void)ctx;
    (void)msg;
    file *f = &self->books->files[self->number];
    require(self->books, ++f->stop_hooks == f->starts, "starts and stops take turns");
    return BSK_OK;
}
BSK_ACTOR(agent, agent_state, (query, on_token), (note, NULL), (bsk_any, on_other),
          (bsk_started, on_started), (bsk_stopping, on_stopping));

static bsk_err open_the_books(bsk_ctx *ctx, agent_state *self, const bsk_started *msg) {
    (void)self;
    (void)msg;
    return bsk_subscribe_dead_letters(ctx);
}

static bsk_err watch_agent(bsk_ctx *ctx, agent_state *self, const riddle *number) {
    file *f = &self->books->files[number->value];
    uint64_t node = f->node;
    return bsk_watch(ctx, (bsk_pid){node, f->id});
}

static bsk_err count_down(bsk_ctx *ctx, agent_state *self, const bsk_down *down) {
    (void)ctx;
    books *b = self->books;
    for (file *f = b->files; f < b->files + AGENTS; f++) {
        if (f->node != down->pid.node || f->id != down->pid.id) continue;
        require(b, f->downs++ == 0, "an end is reported once");
        require(b, f->starts == f->stop_hooks, "Down comes after the stop hook");
        b->downs++;
    }
    return BSK_OK;
}

static bsk_err count_dead(bsk_ctx *ctx, agent_state *self, const bsk_dead_letter *letter) {
    (void)ctx;
    const query *token = BSK_AS(query, letter->msg);
    if (token)
        require(self->books, self->books->fates[token->value]++ == 0, "a token has one fate");
    self->books->dead += strstr(letter->type, "query") != NULL;
    return BSK_OK;
}

static bsk_err confirm(bsk_ctx *ctx, agent_state *self, const note *msg) {
    (void)self;
    return bsk_reply(ctx, BSK_MSG(note, msg));
}
BSK_ACTOR(auditor, agent_state, (bsk_started, open_the_books), (riddle, watch_agent),
          (bsk_down, count_down), (bsk_dead_letter, count_dead), (note, confirm));

static bool all_have_ended(books *b, bsk_runtime *rt) {
    for (file *f = b->files; f < b->files + AGENTS; f++) {
        uint64_t node = f->node;
        if (node && !f->downs) bsk_stop(rt, (bsk_pid){node, f->id});
    }
    return b->downs == b->spawned;
}

static void run_and_audit(world *w, bsk_runtime *second) {
    bsk_runtime *nodes[NODES] = {w->rt, second};
    books *b = world_alloc(w, sizeof *b, NULL);
    b->seed = dice_next(&w->dice);
    bsk_spawn_options *unbounded = BSK_OPTIONS(bsk_spawn_options, .mailbox = BSK_UNBOUNDED);
    for (int i = 0; i < NODES; i++) {
        b->auditors[i] = b->auditors[0];
        if (i > 0 && second == w->rt) continue;
        assert_ok(bsk_spawn(nodes[i], BSK_STATE(auditor, &(agent_state){b, -1}), BSK_NO_MSG,
                            unbounded, &b->auditors[i]));
        assert_ok(bsk_ask(nodes[i], b->auditors[i], NOTE(0), PATIENCE_MS, BSK_NO_OUT));
    }
    for (int turn = 0; b->tokens < TOKENS; turn++) {
        bsk_ctx *outside = bsk_outside(nodes[dice_roll(&w->dice, NODES)]);
        if (turn < 8 || turn % 16 == 0) spawn_agent(outside, b, &w->dice);
        send_token(outside, b, -1, &w->dice);
        world_advance(w, world_deadline_from_now(w));
    }
    WAIT_UNTIL(w, b->violation || all_have_ended(b, w->rt));
    WAIT_UNTIL(w, b->violation || b->handled + b->dead >= b->accepted);
    world_settle(w);
    if (b->violation) fail_at(HERE, "a rule was broken: %s", b->violation);
    assert_int_equal(b->handled + b->dead, b->accepted);
    assert_true(b->handled > 0 && b->dead > 0);
}

static void the_books_balance_on_one_node(void **state) {
    world *w = *state;
    for (int round = 0; round < (w->sim ? 20 : 4); round++, world_renew(w)) run_and_audit(w, w->rt);
}

static void the_books_balance_across_two_nodes(void **state) {
    world *w = *state;
    for (int round = 0; round < (w->sim ? 20 : 4); round++, world_renew(w))
        run_and_audit(w, world_add_node(w, NULL));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_books_balance_on_one_node),
        cmocka_unit_test(the_books_balance_across_two_nodes),
    };
    return RUN_ON_BOTH(tests);
}
