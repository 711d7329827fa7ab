#include "support/probe.h"

#include <busker/timer.h>

#define SUPERVISED(...) \
    BSK_OPTIONS(bsk_spawn_options, .supervision = BSK_OPTIONS(bsk_supervision, __VA_ARGS__))
#define RESTARTED SUPERVISED(.directive = BSK_RESTART)

static void trip(probe *p) {
    assert_ok(bsk_send(p->rt, p->pid, FAULT(BSK_EFAILED)));
}

static void by_default_a_failure_stops_the_actor_and_is_logged(void **state) {
    world *w = *state;
    probe *parent = with_hooks(probe_new(w, w->rt, NULL));
    probe *p = with_hooks(probe_child(parent, NULL));
    probe *watcher = probe_watching(w, p->pid);
    assert_ok(bsk_send(w->rt, p->pid, FAULT(BSK_EDENIED)));
    expect_only(p, "fault stopping(failed)");
    record down = expect_only(watcher, "down(failed)");
    assert_int_equal(down.code, BSK_EDENIED);
    assert_contains(down.text, FAULT_TEXT);
    assert_non_null(log_find(&w->log, BSK_LOG_WARNING, FAULT_TEXT));
    expect_nothing(parent);
}

static bsk_err add(bsk_ctx *ctx, note *sum, const note *msg) {
    (void)ctx;
    sum->value += msg->value;
    return msg->value < 0 ? bsk_fail(BSK_EINVAL, "negative") : BSK_OK;
}
static bsk_err tell_sum(bsk_ctx *ctx, note *sum, const query *msg) {
    bsk_err err = bsk_reply(ctx, BSK_MSG(note, sum));
    return err ? err : (bsk_err)msg->value;
}
BSK_ACTOR(adder, note, (note, add), (query, tell_sum));

/* Starts at 1000, with 100 as its start message; then adds 10, fails on -1, and adds 5. */
static int sum_after_a_failure(world *w, const bsk_spawn_options *options) {
    bsk_pid pid;
    assert_ok(bsk_spawn(w->rt, BSK_STATE(adder, &(note){1000}), NOTE(100), options, &pid));
    assert_ok(bsk_send(w->rt, pid, NOTE(10)));
    assert_err(bsk_ask(w->rt, pid, NOTE(-1), PATIENCE_MS, BSK_NO_OUT), BSK_EINVAL);
    assert_ok(bsk_send(w->rt, pid, NOTE(5)));
    note sum;
    assert_ok(bsk_ask(w->rt, pid, QUERY(BSK_OK), PATIENCE_MS, BSK_OUT(note, &sum)));
    return sum.value;
}

static void resuming_keeps_the_state_and_restarting_begins_as_spawned(void **state) {
    world *w = *state;
    assert_int_equal(sum_after_a_failure(w, SUPERVISED(.directive = BSK_RESUME)), 1114);
    assert_int_equal(sum_after_a_failure(w, RESTARTED), 1105);
}

static void a_failure_after_the_reply_is_not_a_second_answer(void **state) {
    world *w = *state;
    probe *client = probe_new(w, w->rt, NULL);
    bsk_pid pid;
    assert_ok(bsk_spawn(w->rt, BSK_ZERO_STATE(adder), BSK_NO_MSG, NULL, &pid));
    assert_ok(probe_request(client, pid, QUERY(BSK_EFAILED), NEVER_MS, 1));
    assert_ok(bsk_join(w->rt, pid, PATIENCE_MS, NULL));
    expect_only(client, "0#1");
    assert_int_equal(dead_letter_count(w->rt), 0);
}

static void a_restart_keeps_the_pid_name_mailbox_and_watchers(void **state) {
    world *w = *state;
    probe *p = probe_unspawned(w, w->rt);
    bsk_spawn_options *options = RESTARTED;
    options->name = "phoenix";
    assert_ok(bsk_spawn(w->rt, probe_state(p), NOTE(0), options, &p->pid));
    probe *watcher = probe_watching(w, p->pid);
    probe_hold(p);
    trip(p);
    assert_ok(bsk_send(w->rt, p->pid, NOTE(1)));
    trip(p);
    assert_ok(bsk_send(w->rt, p->pid, NOTE(2)));
    probe_release(p);
    expect_only(p, "started(0) 0 fault restarting(failed) started(1) 0 1 "
                   "fault restarting(failed) started(2) 0 2");
    bsk_pid found;
    assert_ok(bsk_lookup(w->rt, "phoenix", &found));
    assert_pid_equal(found, p->pid);
    expect_nothing(watcher);
    assert_ok(bsk_stop(w->rt, p->pid));
    expect_only(watcher, "down(stopped)");
}

static void a_restart_waits_for_a_busy_child_to_stop(void **state) {
    world *w = *state;
    probe *parent = with_hooks(probe_new(w, w->rt, RESTARTED));
    probe *child = with_hooks(probe_child(parent, NULL));
    probe_hold(child);
    trip(parent);
    assert_ok(bsk_send(w->rt, parent->pid, NOTE(1)));
    expect_only(parent, "fault restarting(failed)");
    probe_release(child);
    expect_only(child, "stopping(parent)");
    expect_only(parent, "started(1) 1");
}

static void a_stop_in_mid_restart_runs_no_second_hook(void **state) {
    world *w = *state;
    probe *p = with_hooks(probe_new(
        w, w->rt,
        SUPERVISED(.directive = BSK_RESTART, .backoff_ms = NEVER_MS, .max_backoff_ms = NEVER_MS)));
    probe *watcher = probe_watching(w, p->pid);
    trip(p);
    expect(p, "fault restarting(failed)");
    assert_ok(bsk_stop(w->rt, p->pid));
    expect_only(watcher, "down(stopped)");
    expect_nothing(p);
}

static void a_finishing_actor_restarts_to_handle_the_rest(void **state) {
    world *w = *state;
    probe *p = with_hooks(probe_new(w, w->rt, RESTARTED));
    probe_hold(p);
    trip(p);
    assert_ok(bsk_send(w->rt, p->pid, NOTE(1)));
    assert_ok(bsk_finish(w->rt, p->pid));
    probe_release(p);
    expect_only(p, "fault restarting(failed) started(1) 1 stopping(finished)");
}

static bsk_err set_timer(bsk_ctx *ctx, void *arg) {
    (void)arg;
    return bsk_every(ctx, 1, NOTE(9), NULL);
}

static void a_restart_cancels_the_timers_of_the_life_before(void **state) {
    world *w = *state;
    probe *p = with_hooks(probe_new(w, w->rt, RESTARTED));
    probe_hold(p);
    trip(p);
    assert_ok(probe_run(p, set_timer, NULL));
    world_pass(w, 5);
    probe_release(p);
    expect(p, "fault restarting(failed) started(1)");
    world_pass(w, 5);
    expect_nothing(p);
}

static void an_actor_that_always_fails_stops_at_the_limit(void **state) {
    world *w = *state;
    probe *p = probe_unspawned(w, w->rt);
    assert_ok(bsk_spawn(w->rt, probe_state(p), FAULT(BSK_EFAILED),
                        SUPERVISED(.directive = BSK_RESTART, .max_restarts = 2), &p->pid));
    expect_only(p, "started(0) fault restarting(failed) started(1) fault restarting(failed) "
                   "started(2) fault stopping(failed)");
    assert_ok(bsk_join(w->rt, p->pid, PATIENCE_MS, NULL));
}

static void the_limit_is_ten_unless_lifted(void **state) {
    world *w = *state;
    probe *usual = probe_new(w, w->rt, RESTARTED);
    probe *tireless =
        probe_new(w, w->rt, SUPERVISED(.directive = BSK_RESTART, .max_restarts = BSK_UNBOUNDED));
    for (int i = 0; i < 10; i++) trip(usual);
    assert_ok(bsk_ask(w->rt, usual->pid, QUERY(1), PATIENCE_MS, BSK_NO_OUT));
    trip(usual);
    assert_err(bsk_ask(w->rt, usual->pid, QUERY(1), PATIENCE_MS, BSK_NO_OUT), BSK_ENOACTOR);
    for (int i = 0; i < 100; i++) trip(tireless);
    assert_ok(bsk_ask(w->rt, tireless->pid, QUERY(1), PATIENCE_MS, BSK_NO_OUT));
}

static void a_calm_spell_clears_the_count(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt,
                         SUPERVISED(.directive = BSK_RESTART, .max_restarts = 1, .calm_ms = 1000));
    probe *watcher = probe_watching(w, p->pid);
    for (int i = 0; i < 5; i++) {
        world_pass(w, 1010);
        trip(p);
    }
    world_pass(w, 990);
    expect_nothing(watcher);
    trip(p);
    expect_only(watcher, "down(failed)");
}

static void the_backoff_doubles_up_to_its_limit_while_mail_waits(void **state) {
    world *w = *state;
    probe *p = probe_new(
        w, w->rt, SUPERVISED(.directive = BSK_RESTART, .backoff_ms = 100, .max_backoff_ms = 500));
    const int64_t pauses_ms[] = {100, 200, 400, 500, 500};
    for (size_t i = 0; i < COUNT_OF(pauses_ms); i++) {
        trip(p);
        assert_ok(bsk_send(w->rt, p->pid, NOTE(1)));
        int64_t failed_ms = expect(p, "fault").at_ms;
        assert_in_range(expect(p, "1").at_ms - failed_ms, pauses_ms[i], pauses_ms[i] + 1);
    }
}

static bsk_directive by_code(bsk_err failure) {
    if (failure == BSK_EINVAL) return BSK_RESUME;
    return failure == BSK_ENET ? BSK_RESTART : BSK_STOP;
}

static void a_function_can_choose_the_directive(void **state) {
    world *w = *state;
    probe *p = with_hooks(probe_new(w, w->rt, SUPERVISED(.decide = by_code)));
    assert_ok(bsk_send(w->rt, p->pid, FAULT(BSK_EINVAL)));
    assert_ok(bsk_send(w->rt, p->pid, FAULT(BSK_ENET)));
    assert_ok(bsk_send(w->rt, p->pid, FAULT(BSK_EDAMAGED)));
    expect_only(p, "fault fault restarting(failed) started(1) fault stopping(failed)");
}

static void escalation_climbs_until_someone_deals_with_it(void **state) {
    world *w = *state;
    probe *top = with_hooks(probe_new(w, w->rt, RESTARTED));
    probe *middle = with_hooks(probe_child(top, SUPERVISED(.directive = BSK_ESCALATE)));
    probe *bottom = with_hooks(probe_child(middle, SUPERVISED(.directive = BSK_ESCALATE)));
    probe *watcher = probe_watching(w, middle->pid);
    assert_ok(bsk_send(w->rt, bottom->pid, FAULT(BSK_EDAMAGED)));
    expect_only(bottom, "fault stopping(failed)");
    expect_only(middle, "stopping(failed)");
    expect_only(top, "restarting(failed) started(1)");
    record down = expect(watcher, "down(failed)");
    assert_int_equal(down.code, BSK_EDAMAGED);
    assert_contains(down.text, FAULT_TEXT);
}

static void children_that_escalate_together_restart_their_parent_once(void **state) {
    world *w = *state;
    probe *parent = with_hooks(probe_new(w, w->rt, RESTARTED));
    probe *children[3];
    for (size_t i = 0; i < COUNT_OF(children); i++)
        children[i] = probe_child(parent, SUPERVISED(.directive = BSK_ESCALATE));
    probe_hold(parent);
    for (size_t i = 0; i < COUNT_OF(children); i++) {
        trip(children[i]);
        assert_ok(bsk_join(w->rt, children[i]->pid, PATIENCE_MS, NULL));
    }
    assert_ok(bsk_send(w->rt, parent->pid, NOTE(1)));
    probe_release(parent);
    expect_only(parent, "restarting(failed) started(1) 1");
    trip(probe_child(parent, SUPERVISED(.directive = BSK_ESCALATE)));
    expect_only(parent, "restarting(failed) started(2)");
}

static void the_root_only_logs_an_escalation(void **state) {
    world *w = *state;
    probe *bystander = with_hooks(probe_new(w, w->rt, NULL));
    probe *p = probe_new(w, w->rt, SUPERVISED(.directive = BSK_ESCALATE));
    trip(p);
    assert_ok(bsk_join(w->rt, p->pid, PATIENCE_MS, NULL));
    WAIT_UNTIL(w, log_find(&w->log, BSK_LOG_WARNING, FAULT_TEXT));
    expect_nothing(bystander);
}

static void the_limit_can_escalate(void **state) {
    world *w = *state;
    probe *parent = with_hooks(probe_new(w, w->rt, NULL));
    probe *child = probe_child(
        parent, SUPERVISED(.directive = BSK_RESTART, .max_restarts = 1, .escalate_at_limit = true));
    trip(child);
    expect(child, "fault");
    expect_nothing(parent);
    trip(child);
    expect_only(parent, "stopping(failed)");
}

static bool restarted(probe *p) {
    assert_ok(bsk_ask(p->rt, p->pid, QUERY(1), PATIENCE_MS, BSK_NO_OUT));
    record first = probe_next(p);
    if (strcmp(first.word, "query(1)") == 0) return false;
    assert_contains(first.word, "restarting(");
    expect(p, "started(1) query(1)");
    return true;
}

static void check_strategy(world *w, bsk_strategy strategy, bool elder_too, bool younger_too) {
    probe *parent =
        with_hooks(probe_new(w, w->rt, BSK_OPTIONS(bsk_spawn_options, .strategy = strategy)));
    probe *elder = with_hooks(probe_child(parent, RESTARTED));
    probe *culprit = with_hooks(probe_child(parent, RESTARTED));
    probe *younger = with_hooks(probe_child(parent, RESTARTED));
    trip(culprit);
    expect(culprit, "fault restarting(failed) started(1)");
    WAIT_UNTIL(w, (!elder_too || probe_unread(elder)) && (!younger_too || probe_unread(younger)));
    world_settle(w);
    assert_int_equal(restarted(elder), elder_too);
    assert_int_equal(restarted(younger), younger_too);
    expect_nothing(culprit);
    expect_nothing(parent);
}

static void the_strategy_says_which_siblings_restart(void **state) {
    world *w = *state;
    check_strategy(w, BSK_ONE_FOR_ONE, false, false);
    check_strategy(w, BSK_ONE_FOR_ALL, true, true);
    check_strategy(w, BSK_REST_FOR_ONE, false, true);
}

static void a_sibling_restarts_from_its_first_state_whatever_its_own_directive(void **state) {
    world *w = *state;
    probe *parent =
        probe_new(w, w->rt, BSK_OPTIONS(bsk_spawn_options, .strategy = BSK_ONE_FOR_ALL));
    probe *plain = with_hooks(probe_child(parent, NULL));
    trip(probe_child(parent, RESTARTED));
    WAIT_UNTIL(w, probe_unread(plain));
    assert_true(restarted(plain));
}

int main(void) {
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(by_default_a_failure_stops_the_actor_and_is_logged),
        cmocka_unit_test(resuming_keeps_the_state_and_restarting_begins_as_spawned),
        cmocka_unit_test(a_failure_after_the_reply_is_not_a_second_answer),
        cmocka_unit_test(a_restart_keeps_the_pid_name_mailbox_and_watchers),
        cmocka_unit_test(a_restart_waits_for_a_busy_child_to_stop),
        cmocka_unit_test(a_stop_in_mid_restart_runs_no_second_hook),
        cmocka_unit_test(a_finishing_actor_restarts_to_handle_the_rest),
        cmocka_unit_test(a_restart_cancels_the_timers_of_the_life_before),
        cmocka_unit_test(an_actor_that_always_fails_stops_at_the_limit),
        cmocka_unit_test(the_limit_is_ten_unless_lifted),
        cmocka_unit_test(a_function_can_choose_the_directive),
        cmocka_unit_test(escalation_climbs_until_someone_deals_with_it),
        cmocka_unit_test(children_that_escalate_together_restart_their_parent_once),
        cmocka_unit_test(the_root_only_logs_an_escalation),
        cmocka_unit_test(the_limit_can_escalate),
        cmocka_unit_test(the_strategy_says_which_siblings_restart),
        cmocka_unit_test(a_sibling_restarts_from_its_first_state_whatever_its_own_directive),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(a_calm_spell_clears_the_count),
        cmocka_unit_test(the_backoff_doubles_up_to_its_limit_while_mail_waits),
    };
    return RUN_ON_BOTH(anywhere) + RUN_ON_SIM(simulated);
}
