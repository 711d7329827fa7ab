#include "support/probe.h"

#include <busker/router.h>

/* A child counts the queries for its key, and replies with key * 1000 + count. */
typedef struct {
    int count;
} tally;
static BSK_MESSAGE(tally);

static bsk_err count(bsk_ctx *ctx, tally *self, const query *msg) {
    return bsk_reply(ctx, NOTE(msg->value * 1000 + ++self->count));
}

static bsk_err count_and_retire(bsk_ctx *ctx, tally *self, const riddle *msg) {
    bsk_err err = count(ctx, self, &(query){msg->value});
    return err ? err : bsk_retire(ctx);
}

static bsk_err break_down(bsk_ctx *ctx, tally *self, const fault *msg) {
    (void)ctx;
    (void)self;
    (void)msg;
    return bsk_fail(BSK_EFAILED, FAULT_TEXT);
}
BSK_ACTOR(teller, tally, (query, count), (riddle, count_and_retire), (fault, break_down));

/* The messages here are all one int, which is the key. */
static bsk_err key_of(bsk_ctx *ctx, void *user, bsk_msg msg, bsk_bytes *key) {
    (void)ctx;
    (void)user;
    if (*(const int *)msg.value < 0) return bsk_fail(BSK_EINVAL, "no such key");
    *key = (bsk_bytes){msg.value, sizeof(int)};
    return BSK_OK;
}
#define ROUTING(...) BSK_OPTIONS(bsk_router_options, .key_of = key_of, __VA_ARGS__)
#define BY_VALUE BSK_OPTIONS(bsk_router_options, .key_of = key_of)

static bsk_pid spawn_router(world *w, bsk_state child, const bsk_router_options *routing) {
    bsk_pid pid;
    assert_ok(bsk_spawn_router(w->rt, child, routing, NULL, &pid));
    return pid;
}

/* Returns the child that answered. */
static bsk_pid route(probe *client, bsk_pid router, bsk_msg msg, const char *answer) {
    assert_ok(probe_send(client, router, msg));
    return expect(client, answer).sender;
}

static void each_key_has_one_child_started_on_demand(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    bsk_pid router = spawn_router(w, BSK_STATE(teller, &(tally){10}), BY_VALUE);
    bsk_pid one = route(client, router, QUERY(1), "1011");
    bsk_pid two = route(client, router, QUERY(2), "2011");
    assert_false(bsk_pid_equal(one, two));
    assert_pid_equal(route(client, router, QUERY(1), "1012"), one);
    note answer;
    assert_ok(bsk_ask(w->rt, router, QUERY(2), PATIENCE_MS, BSK_OUT(note, &answer)));
    assert_int_equal(answer.value, 2012);

    assert_ok(probe_watch(client, one));
    assert_ok(bsk_stop(w->rt, router));
    expect_only(client, "down(parent)");
}

static void what_cannot_be_routed_comes_back_as_one_error(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    bsk_pid router = spawn_router(w, BSK_ZERO_STATE(teller), ROUTING(.max_children = 1));
    route(client, router, STRAY, "error(EBADMSG)");
    assert_ok(probe_send(client, router, QUERY(-1)));
    assert_contains(expect(client, "error(EINVAL)").text, "no such key");
    route(client, router, QUERY(1), "1001");
    route(client, router, QUERY(2), "error(EFULL)");
    route(client, router, QUERY(1), "1002");
    expect_nothing(client);
}

static void a_router_needs_a_key_function_and_nameless_children(void **state) {
    world *w = *state;
    bsk_state child = BSK_ZERO_STATE(teller);
    assert_err(bsk_spawn_router(w->rt, child, NULL, NULL, NULL), BSK_EINVAL);
    assert_err(
        bsk_spawn_router(w->rt, child,
                         ROUTING(.child_options = BSK_OPTIONS(bsk_spawn_options, .name = "x")),
                         NULL, NULL),
        BSK_EINVAL);
}

static void a_child_that_has_ended_is_replaced(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    bsk_pid router = spawn_router(w, BSK_ZERO_STATE(teller), ROUTING(.max_children = 1));
    for (int round = 0; round < 50; round++) {
        bsk_pid child = route(client, router, QUERY(1), "1001");
        assert_err(bsk_ask(w->rt, router, FAULT(1), PATIENCE_MS, BSK_NO_OUT), BSK_EFAILED);
        assert_ok(bsk_join(w->rt, child, PATIENCE_MS, NULL));
    }
}

static void children_are_supervised_as_their_options_say(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    bsk_supervision restart = {.size = sizeof restart, .directive = BSK_RESTART};
    bsk_pid router = spawn_router(
        w, BSK_ZERO_STATE(teller),
        ROUTING(.child_options = BSK_OPTIONS(bsk_spawn_options, .supervision = &restart)));
    restart.directive = BSK_STOP; /* the router has its own copy */
    bsk_pid child = route(client, router, QUERY(1), "1001");
    assert_ok(probe_send(client, router, FAULT(1)));
    assert_pid_equal(route(client, router, QUERY(1), "1001"), child);
}

static bsk_err spawn_from_key(bsk_ctx *ctx, void *user, bsk_bytes key, bsk_pid *out) {
    tally first;
    memcpy(&first.count, key.data, sizeof first.count);
    if (first.count == *(int *)user) return bsk_fail(BSK_EDENIED, "unlucky");
    return bsk_spawn(ctx, BSK_STATE(teller, &first), BSK_NO_MSG, NULL, out);
}

static void a_function_can_make_each_child(void **state) {
    world *w = *state;
    static int unlucky = 13;
    probe *client = probe_new(w, w->rt, NULL);
    bsk_pid router = spawn_router(w, BSK_ZERO_STATE(teller),
                                  ROUTING(.spawn_child = spawn_from_key, .user = &unlucky));
    route(client, router, QUERY(13), "error(EDENIED)");
    route(client, router, QUERY(7), "7008");
}

static void a_full_child_gives_the_sender_an_error(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    probe *child = probe_unspawned(w, w->rt);
    bsk_pid router =
        spawn_router(w, probe_state(child),
                     ROUTING(.child_options = BSK_OPTIONS(bsk_spawn_options, .mailbox = 2)));
    child->pid = route(client, router, QUERY(1), "1");
    probe_hold(child);
    probe_fill(child);
    route(client, router, QUERY(1), "error(EFULL)");
    probe_release(child);
    expect_only(child, "started(0) query(1)");
}

static void a_child_can_retire_and_a_new_one_takes_the_key(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    bsk_pid router = spawn_router(w, BSK_ZERO_STATE(teller), BY_VALUE);
    assert_ok(bsk_join(w->rt, route(client, router, RIDDLE(1), "1001"), PATIENCE_MS, NULL));
    route(client, router, QUERY(1), "1001");
}

static bsk_err retire(bsk_ctx *ctx, void *arg) {
    (void)arg;
    return bsk_retire(ctx);
}

static void retiring_does_nothing_while_routed_mail_is_on_its_way(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    probe *child = probe_unspawned(w, w->rt);
    bsk_pid router = spawn_router(w, probe_state(child), BY_VALUE);
    child->pid = route(client, router, QUERY(1), "1");
    probe_hold(child);
    assert_ok(bsk_send(w->rt, router, NOTE(1)));
    assert_ok(probe_run(child, retire, NULL));
    probe_release(child);
    assert_pid_equal(route(client, router, QUERY(1), "1"), child->pid);
    assert_ok(probe_run(child, retire, NULL));
    expect_only(child, "started(0) query(1) 1 query(1) stopping(finished)");
    assert_err(probe_run(client, retire, NULL), BSK_EINVAL);
}

/* The child for key 1 has been stopped, but cannot end until it is released. */
static bsk_pid router_with_ending_child(world *w, probe *client, probe *child) {
    bsk_pid router =
        spawn_router(w, probe_state(child),
                     ROUTING(.child_options = BSK_OPTIONS(bsk_spawn_options, .mailbox = 2)));
    child->pid = route(client, router, QUERY(1), "1");
    expect(child, "started(0) query(1)");
    probe_hold(child);
    assert_ok(bsk_stop(w->rt, child->pid));
    return router;
}

static void a_keys_mail_waits_in_order_until_its_old_child_has_ended(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    probe *child = probe_unspawned(w, w->rt);
    bsk_pid router = router_with_ending_child(w, client, child);
    assert_ok(probe_send(client, router, NOTE(1)));
    assert_ok(probe_request(client, router, QUERY(1), NEVER_MS, 7));
    route(client, router, NOTE(1), "error(EFULL)");
    expect_nothing(child);
    probe_release(child);
    expect_only(child, "stopping(stopped) started(0) 1 query(1)");
    expect_only(client, "1#7");
}

static void mail_that_waits_fails_with_its_router(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    probe *child = probe_unspawned(w, w->rt);
    bsk_pid router = router_with_ending_child(w, client, child);
    assert_ok(probe_request(client, router, QUERY(1), NEVER_MS, 7));
    route(client, router, QUERY(-1), "error(EINVAL)");
    assert_ok(bsk_stop(w->rt, router));
    expect_only(client, "error(ENOACTOR)#7");
    probe_release(child);
    expect_only(child, "stopping(stopped)");
}

static void mail_that_waits_is_handled_before_a_drain_ends(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    probe *child = probe_unspawned(w, w->rt);
    bsk_pid router = router_with_ending_child(w, client, child);
    assert_ok(probe_send(client, router, NOTE(1)));
    assert_ok(bsk_drain_router(w->rt, router));
    probe_release(child);
    expect_only(child, "stopping(stopped) started(0) 1 stopping(finished)");
    assert_ok(bsk_join(w->rt, router, PATIENCE_MS, NULL));
}

static void no_mail_is_lost_to_a_child_that_keeps_retiring(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    bsk_pid router = spawn_router(w, BSK_ZERO_STATE(teller), BY_VALUE);
    for (int round = 0; round < 200; round++) {
        uint32_t burst = 1 + dice_roll(&w->dice, 4);
        for (uint32_t i = 0; i < burst; i++) assert_ok(probe_send(client, router, RIDDLE(1)));
        for (uint32_t i = 0; i < burst; i++) assert_int_equal(probe_next(client).word[0], '1');
    }
    assert_int_equal(dead_letter_count(w->rt), 0);
}

static void draining_finishes_the_children_and_refuses_later_mail(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    probe *child = probe_unspawned(w, w->rt);
    bsk_pid router = spawn_router(w, probe_state(child), BY_VALUE);
    child->pid = route(client, router, QUERY(1), "1");
    probe *watcher = probe_watching(w, router);
    probe_hold(child);
    assert_ok(probe_send(client, router, NOTE(1)));
    assert_ok(bsk_drain_router(w->rt, router));
    route(client, router, QUERY(1), "error(ECLOSED)");
    expect_nothing(watcher);
    probe_release(child);
    expect_only(child, "started(0) query(1) 1 stopping(finished)");
    assert_contains(probe_next(watcher).word, "down(");
}

static bsk_err tell_witness(bsk_ctx *ctx, bsk_pid *witness, const bsk_drain *msg) {
    (void)msg;
    return bsk_send(ctx, *witness, NOTE(0));
}
static BSK_MESSAGE(bsk_pid);
BSK_ACTOR(lingerer, bsk_pid, (note, NULL), (bsk_drain, tell_witness));

static void a_child_that_handles_the_drain_ends_when_it_chooses(void **state) {
    world *w = *state;
    probe *witness = probe_new(w, w->rt, NULL);
    bsk_pid router = spawn_router(w, BSK_STATE(lingerer, &witness->pid), BY_VALUE);
    assert_ok(bsk_send(w->rt, router, NOTE(1)));
    assert_ok(bsk_drain_router(w->rt, router));
    bsk_pid child = expect_only(witness, "0").sender;
    assert_err(bsk_join(w->rt, router, 5, NULL), BSK_ETIMEOUT);
    assert_ok(bsk_stop(w->rt, child));
    assert_ok(bsk_join(w->rt, router, PATIENCE_MS, NULL));
}

static void an_empty_router_drains_at_once(void **state) {
    world *w = *state;
    bsk_pid router = spawn_router(w, BSK_ZERO_STATE(teller), BY_VALUE);
    assert_ok(bsk_drain_router(w->rt, router));
    assert_ok(bsk_join(w->rt, router, PATIENCE_MS, NULL));
}

static void a_router_restarted_by_an_escalation_begins_with_no_children(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    bsk_supervision *escalate = BSK_OPTIONS(bsk_supervision, .directive = BSK_ESCALATE);
    bsk_supervision *restart = BSK_OPTIONS(bsk_supervision, .directive = BSK_RESTART);
    bsk_pid router;
    assert_ok(bsk_spawn_router(
        w->rt, BSK_ZERO_STATE(teller),
        ROUTING(.child_options = BSK_OPTIONS(bsk_spawn_options, .supervision = escalate)),
        BSK_OPTIONS(bsk_spawn_options, .supervision = restart), &router));
    bsk_pid bystander = route(client, router, QUERY(2), "2001");
    assert_ok(bsk_send(w->rt, router, FAULT(1)));
    assert_ok(bsk_join(w->rt, bystander, PATIENCE_MS, NULL));
    route(client, router, QUERY(2), "2001");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_key_has_one_child_started_on_demand),
        cmocka_unit_test(what_cannot_be_routed_comes_back_as_one_error),
        cmocka_unit_test(a_router_needs_a_key_function_and_nameless_children),
        cmocka_unit_test(a_child_that_has_ended_is_replaced),
        cmocka_unit_test(children_are_supervised_as_their_options_say),
        cmocka_unit_test(a_function_can_make_each_child),
        cmocka_unit_test(a_full_child_gives_the_sender_an_error),
        cmocka_unit_test(a_child_can_retire_and_a_new_one_takes_the_key),
        cmocka_unit_test(retiring_does_nothing_while_routed_mail_is_on_its_way),
        cmocka_unit_test(a_keys_mail_waits_in_order_until_its_old_child_has_ended),
        cmocka_unit_test(mail_that_waits_fails_with_its_router),
        cmocka_unit_test(mail_that_waits_is_handled_before_a_drain_ends),
        cmocka_unit_test(no_mail_is_lost_to_a_child_that_keeps_retiring),
        cmocka_unit_test(draining_finishes_the_children_and_refuses_later_mail),
        cmocka_unit_test(a_child_that_handles_the_drain_ends_when_it_chooses),
        cmocka_unit_test(an_empty_router_drains_at_once),
        cmocka_unit_test(a_router_restarted_by_an_escalation_begins_with_no_children),
    };
    return RUN_ON_BOTH(tests);
}
