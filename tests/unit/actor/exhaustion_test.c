/* Fails each allocation of a busy scene in turn. Whatever fails, nothing may leak or crash, every
 * ask must end, every watch must fire, and the runtime must work again once there is memory. */
#include "support/probe.h"
#include "support/trees.h"

#include <busker/node.h>
#include <busker/router.h>
#include <busker/timer.h>

enum { ASK_MS = 200 };

static bsk_err answer(bsk_ctx *ctx, bsk_none *none, const query *msg) {
    (void)none;
    return bsk_reply(ctx, NOTE(msg->value));
}
static bsk_err return_tree(bsk_ctx *ctx, bsk_none *none, const Sample__Tree *tree) {
    (void)none;
    return bsk_reply(ctx, BSK_MSG(Sample__Tree, tree));
}
static bsk_err break_down(bsk_ctx *ctx, bsk_none *none, const fault *msg) {
    (void)ctx;
    (void)none;
    return (bsk_err)msg->value;
}
BSK_ACTOR(server, bsk_none, (query, answer), (Sample__Tree, return_tree), (fault, break_down));

/* What the client has been promised and has not yet got. */
typedef struct {
    atomic_int answers;
    atomic_int downs;
    atomic_int ticks;
    atomic_bool begun;
} debts;

typedef struct {
    debts *owed;
    bsk_pid server;
} client_state;
static BSK_MESSAGE(client_state);

static bsk_err use_everything(bsk_ctx *ctx, client_state *self, const riddle *msg) {
    (void)msg;
    debts *owed = self->owed;
    bsk_subscribe_dead_letters(ctx);
    owed->downs += !bsk_watch(ctx, self->server);
    owed->ticks += !bsk_after(ctx, 1, BSK_MSG(stray, &(stray){0}), NULL);
    bsk_every(ctx, 50, NOTE(0), NULL);
    bsk_send(ctx, self->server, STRAY);
    bsk_notify_room(ctx, self->server);
    owed->answers += !bsk_request(ctx, self->server, QUERY(1), ASK_MS, 1);
    owed->answers += !bsk_request(ctx, self->server, FAULT(BSK_EFAILED), ASK_MS, 1);
    owed->answers += !bsk_request_find(ctx, self->server.node, "server", ASK_MS, 1);
    owed->begun = true;
    return BSK_OK;
}

static bsk_err settle_debt(bsk_ctx *ctx, client_state *self, const bsk_any *msg) {
    self->owed->answers -= bsk_tag(ctx) != 0;
    self->owed->downs -= BSK_AS(bsk_down, *msg) != NULL;
    self->owed->ticks -= BSK_AS(stray, *msg) != NULL;
    return BSK_OK;
}
BSK_ACTOR(client, client_state, (riddle, use_everything), (note, NULL), (stray, NULL),
          (bsk_any, settle_debt));

static bsk_err by_value(bsk_ctx *ctx, void *user, bsk_msg msg, bsk_bytes *key) {
    (void)ctx;
    (void)user;
    *key = (bsk_bytes){msg.value, sizeof(int)};
    return BSK_OK;
}

static void ask_around(bsk_runtime *rt, bsk_pid pid) {
    Sample__Tree *tree = tree_new();
    Sample__Tree *back = NULL;
    if (!bsk_ask(rt, pid, BSK_MSG(Sample__Tree, tree), ASK_MS, BSK_OUT_NEW(Sample__Tree, &back)))
        assert_true(tree_is_like_new(back));
    bsk_release(back);
    tree_free(tree);
    bsk_pid router;
    if (bsk_spawn_router(rt, BSK_ZERO_STATE(server),
                         BSK_OPTIONS(bsk_router_options, .key_of = by_value), NULL, &router))
        return;
    note echo;
    if (!bsk_ask(rt, router, QUERY(7), ASK_MS, BSK_OUT(note, &echo)))
        assert_int_equal(echo.value, 7);
    if (!bsk_drain_router(rt, router)) bsk_join(rt, router, ASK_MS, NULL);
}

static void play(world *w, bsk_runtime *there, bool lasting) {
    bsk_supervision *restart =
        BSK_OPTIONS(bsk_supervision, .directive = BSK_RESTART, .backoff_ms = 1);
    client_state first = {world_alloc(w, sizeof(debts), NULL), BSK_NO_PID};
    if (bsk_export(there, BSK_ACTOR_TYPE(server),
                   BSK_OPTIONS(bsk_spawn_options, .supervision = restart)) ||
        bsk_spawn_on(w->rt, bsk_this_node(there), BSK_ZERO_STATE(server), QUERY(0), "server",
                     ASK_MS, &first.server) ||
        bsk_spawn(w->rt, BSK_STATE(client, &first), RIDDLE(0), NULL, NULL))
        return;
    debts *owed = first.owed;
    WAIT_UNTIL(w, owed->begun);
    ask_around(w->rt, first.server);
    bsk_poison(w->rt, first.server);
    WAIT_UNTIL(w, owed->answers == 0 && owed->ticks == 0);
    /* A local watch owes its Down even with no memory; a link may need some to say anything. */
    if (lasting && there != w->rt) heap_heal(&w->heap);
    assert_ok(bsk_stop(there, first.server));
    WAIT_UNTIL(w, owed->downs == 0);
    world_settle(w);
    assert_true(owed->answers == 0 && owed->ticks == 0 && owed->downs == 0);
}

static void fail_each_allocation(world *w, bool remote, bool lasting) {
    long nth = 0;
    for (bool reached = true; reached; world_renew(w)) {
        bsk_runtime *there = remote ? world_add_node(w, NULL) : w->rt;
        (lasting ? heap_fail_from : heap_fail_nth)(&w->heap, ++nth);
        play(w, there, lasting);
        reached = w->heap.refused > 0;
        if (lasting && nth % 2) {
            world_shut_down(w, w->rt); /* this too must do without memory */
            continue;
        }
        heap_heal(&w->heap);
        bsk_pid pid = probe_new(w, there, NULL)->pid;
        WAIT_UNTIL(w, bsk_ask(w->rt, pid, QUERY(1), ASK_MS, BSK_NO_OUT) == BSK_OK);
    }
    assert_true(nth > 20);
}

static void one_allocation_fails(void **state) {
    world *w = *state;
    fail_each_allocation(w, false, false);
}

static void memory_runs_out(void **state) {
    world *w = *state;
    fail_each_allocation(w, false, true);
}

static void one_allocation_fails_across_a_hub(void **state) {
    world *w = *state;
    for (int order = 0; order < 3; order++) fail_each_allocation(w, true, false);
}

static void memory_runs_out_across_a_hub(void **state) {
    world *w = *state;
    for (int order = 0; order < 3; order++) fail_each_allocation(w, true, true);
}

typedef struct {
    test_heap *heap;
    long failures;
    bsk_pid server;
    bsk_error *ending;
} shortage;
static BSK_MESSAGE(shortage);

/* Like most that answer late, it has nobody to tell that the answer failed. */
static bsk_err answer_in_vain(bsk_ctx *ctx, shortage *self, const query *msg) {
    heap_fail_nth(self->heap, 1);
    self->heap->last_refused_call += self->failures - 1;
    if (msg->value) return bsk_fail(BSK_EFAILED, "out of stock");
    bsk_answer(ctx, bsk_defer(ctx), NOTE(0));
    return BSK_OK;
}
BSK_ACTOR(starved, shortage, (query, answer_in_vain));

static bsk_err ask_for_ever(bsk_ctx *ctx, shortage *self, const riddle *msg) {
    for (int i = 0; i < 5; i++) bsk_after(ctx, NEVER_MS + i, STRAY, NULL); /* to be searched past */
    return bsk_request(ctx, self->server, QUERY(msg->value), BSK_FOREVER, 1);
}

static bsk_err keep_ending(bsk_ctx *ctx, shortage *self, const bsk_error *error) {
    if (bsk_tag(ctx)) *self->ending = *error;
    return BSK_OK;
}
BSK_ACTOR(patient, shortage, (riddle, ask_for_ever), (bsk_error, keep_ending));

static bsk_error end_of_starved_ask(world *w, bsk_runtime *there, long failures, bool refused) {
    shortage both = {&w->heap, failures, .ending = world_alloc(w, sizeof(bsk_error), NULL)};
    assert_ok(bsk_spawn(there, BSK_STATE(starved, &both), BSK_NO_MSG, NULL, &both.server));
    assert_ok(bsk_spawn(w->rt, BSK_STATE(patient, &both), RIDDLE(refused), NULL, NULL));
    WAIT_UNTIL(w, both.ending->code);
    heap_heal(&w->heap);
    return *both.ending;
}

static void an_ask_ends_though_there_is_no_memory_for_its_answer(void **state) {
    world *w = *state;
    bsk_error lost = end_of_starved_ask(w, w->rt, 1000, false);
    assert_int_equal(lost.code, BSK_EUNKNOWN);
    assert_contains(lost.text, "memory");
    assert_string_equal(end_of_starved_ask(w, w->rt, 1000, true).text, "out of stock");
    for (int refused = 0; refused < 2; refused++)
        assert_int_equal(end_of_starved_ask(w, world_add_node(w, NULL), 1, refused).code,
                         BSK_EUNREACHABLE);
}

static void a_start_that_lacks_memory_leaves_nothing(void **unused) {
    (void)unused;
    for (long nth = 1;; nth++) {
        test_heap heap = {0};
        heap_fail_nth(&heap, nth);
        bsk_runtime *rt;
        bsk_hub *hub;
        assert_ok(bsk_hub_new(&hub));
        bsk_err err =
            bsk_start(BSK_OPTIONS(bsk_runtime_options, .allocator = heap_allocator(&heap)), &rt);
        assert_int_equal(rt == NULL, err != BSK_OK);
        if (!err) err = bsk_hub_join(hub, rt);
        if (err) assert_err(err, BSK_ENOMEM);
        assert_ok(bsk_shutdown(rt, PATIENCE_MS));
        bsk_hub_free(hub);
        assert_int_equal(heap.blocks, 0);
        if (!heap.refused) break;
    }
}

int main(void) {
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(one_allocation_fails),
        cmocka_unit_test(memory_runs_out),
        cmocka_unit_test(one_allocation_fails_across_a_hub),
        cmocka_unit_test(memory_runs_out_across_a_hub),
        cmocka_unit_test(an_ask_ends_though_there_is_no_memory_for_its_answer),
    };
    const struct CMUnitTest plain[] = {
        cmocka_unit_test(a_start_that_lacks_memory_leaves_nothing),
    };
    return RUN_ON_SIM(simulated) + cmocka_run_group_tests(plain, NULL, NULL);
}
