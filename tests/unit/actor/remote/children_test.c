/* Children on other nodes. */
#include "support/probe.h"

#include <busker/node.h>

/* A probe's state is one pointer, which stays valid across a hub. */
typedef struct {
    void *journal;
} crossing_state;
BSK_FLAT_MESSAGE(crossing_state);

static bsk_actor_type crossing_probe;

#define RULES(...) BSK_OPTIONS(bsk_supervision, __VA_ARGS__)
#define CHILD(...) BSK_OPTIONS(bsk_child_options, __VA_ARGS__)

static bsk_runtime *export_probes(world *w, bsk_runtime *rt) {
    if (!crossing_probe.name) {
        crossing_probe = *probe_state(probe_unspawned(w, rt)).type;
        assert_int_equal(crossing_probe.state->value_size, sizeof(crossing_state));
        crossing_probe.state = BSK_TYPE(crossing_state);
    }
    /* A child's rules are its parent's to give, so this must have no effect. */
    bsk_supervision *resume = RULES(.directive = BSK_RESUME);
    assert_ok(
        bsk_export(rt, &crossing_probe, BSK_OPTIONS(bsk_spawn_options, .supervision = resume)));
    return rt;
}

static bsk_runtime *add_host(world *w) {
    return export_probes(w, world_add_node(w, NULL));
}

static bsk_state state_of(probe *child) {
    return (bsk_state){&crossing_probe, probe_state(child).value};
}

typedef struct {
    probe *child;
    const bsk_child_options *options;
    bsk_msg start;
    int64_t timeout_ms;
} spawn_request;

static bsk_err request_child(bsk_ctx *ctx, void *arg) {
    const spawn_request *wanted = arg;
    return bsk_request_spawn_child(ctx, bsk_this_node(wanted->child->rt), state_of(wanted->child),
                                   wanted->start, wanted->options, wanted->timeout_ms, 1);
}

static probe *ask_for_child(probe *parent, bsk_runtime *host, spawn_request wanted) {
    wanted.child = probe_unspawned(parent->world, host);
    if (!wanted.timeout_ms) wanted.timeout_ms = PATIENCE_MS;
    assert_ok(probe_run(parent, request_child, &wanted));
    return wanted.child;
}

static probe *child_on(probe *parent, bsk_runtime *host, const bsk_child_options *options) {
    probe *child = ask_for_child(parent, host, (spawn_request){.options = options});
    child->pid = expect(parent, "found#1").pid;
    expect(child, "started(0)");
    return child;
}

static void count_proxy(void *count, const bsk_actor_info *actor) {
    *(int *)count += strstr(actor->type, "_proxy") != NULL;
}

static int proxies_on(bsk_runtime *rt) {
    int count = 0;
    bsk_list_actors(rt, count_proxy, &count);
    return count;
}

static void make_fail(probe *p, bsk_err code) {
    assert_ok(bsk_send(p->rt, p->pid, FAULT(code)));
}

static bsk_err note_parent(bsk_ctx *ctx, void *parent) {
    *(bsk_pid *)parent = bsk_parent(ctx);
    return BSK_OK;
}

static void find_parent(void *pid, const bsk_actor_info *actor) {
    if (actor->name && strcmp(actor->name, "kid") == 0) *(bsk_pid *)pid = actor->parent;
}

static void a_child_knows_its_parent_and_is_announced_before_its_mail(void **state) {
    world *w = *state;
    bsk_runtime *hosts[] = {add_host(w), export_probes(w, w->rt)};
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        probe *parent = probe_new(w, w->rt, NULL);
        probe *child = ask_for_child(
            parent, hosts[i], (spawn_request){.options = CHILD(.name = "kid"), .start = QUERY(7)});
        child->pid = expect(parent, "found#1").pid;
        assert_pid_equal(expect(parent, "7").sender, child->pid);
        assert_int_equal(child->pid.node, bsk_this_node(hosts[i]));
        bsk_pid seen = BSK_NO_PID, listed = BSK_NO_PID;
        assert_ok(probe_run(child, note_parent, &seen));
        assert_pid_equal(seen, parent->pid);
        assert_ok(bsk_inspect_node(
            w->rt, child->pid.node,
            BSK_OPTIONS(bsk_inspect_options, .user = &listed, .actor = find_parent), PATIENCE_MS));
        assert_pid_equal(listed, parent->pid);
    }
}

static void a_parent_that_ends_stops_its_child_and_waits_for_it(void **state) {
    world *w = *state;
    bsk_runtime *host = add_host(w);
    probe *parent = probe_new(w, w->rt, NULL);
    probe *child = child_on(parent, host, NULL);
    probe *grandchild = with_hooks(probe_child(child, NULL));
    probe *watcher = probe_watching(w, parent->pid);
    probe_hold(grandchild);
    assert_ok(bsk_stop(w->rt, parent->pid));
    expect(child, "stopping(parent)");
    expect_nothing(watcher);
    probe_release(grandchild);
    expect(grandchild, "stopping(parent)");
    expect(watcher, "down(stopped)");
    assert_int_equal(proxies_on(w->rt) + proxies_on(host), 0);
    assert_null(log_find(&w->log, BSK_LOG_WARNING, ""));
}

static void a_restarted_parent_finds_its_childs_name_free(void **state) {
    world *w = *state;
    bsk_runtime *host = add_host(w);
    bsk_supervision *restart = RULES(.directive = BSK_RESTART);
    probe *parent =
        with_hooks(probe_new(w, w->rt, BSK_OPTIONS(bsk_spawn_options, .supervision = restart)));
    probe *child = child_on(parent, host, CHILD(.name = "kid"));
    make_fail(parent, BSK_EFAILED);
    expect(parent, "fault restarting(failed) started(1)");
    assert_int_equal(probe_unread(child), 1);

    probe_hold(parent); /* so that it fails with the spawn under way */
    make_fail(parent, BSK_EFAILED);
    ask_for_child(parent, host, (spawn_request){.options = CHILD(.name = "kid")});
    probe_release(parent);
    expect(parent, "fault restarting(failed) started(2)");
    child_on(parent, host, CHILD(.name = "kid"));
}

static void by_default_a_child_that_fails_stops_and_its_parent_goes_on(void **state) {
    world *w = *state;
    probe *parent = with_hooks(probe_new(w, w->rt, NULL));
    probe *child = child_on(parent, add_host(w), NULL);
    assert_ok(probe_watch(parent, child->pid));
    assert_ok(probe_send(parent, child->pid, FAULT(BSK_EDAMAGED)));
    expect(child, "fault stopping(failed)");
    record down = expect_only(parent, "down(failed)");
    assert_int_equal(down.code, BSK_EDAMAGED);
    assert_string_equal(down.text, FAULT_TEXT);
    WAIT_UNTIL(w, proxies_on(w->rt) + proxies_on(child->rt) == 0);
    assert_null(log_find(&w->log, BSK_LOG_WARNING, "out of reach"));
}

static bsk_directive by_code(bsk_err failure) {
    return failure == BSK_EFULL ? BSK_RESUME : failure == BSK_ENET ? BSK_RESTART : BSK_ESCALATE;
}

static void the_parents_function_decides_and_the_child_keeps_its_mail(void **state) {
    world *w = *state;
    probe *parent = probe_new(w, w->rt, NULL);
    probe *watcher = probe_watching(w, parent->pid);
    probe *child =
        ask_for_child(parent, add_host(w),
                      (spawn_request){.options = CHILD(.supervision = RULES(.decide = by_code)),
                                      .start = NOTE(0)});
    child->pid = expect(parent, "found#1").pid;
    make_fail(child, BSK_EFULL);
    assert_ok(bsk_send(child->rt, child->pid, NOTE(1)));
    make_fail(child, BSK_ENET);
    assert_ok(bsk_send(child->rt, child->pid, NOTE(2)));
    record start = expect(child, "started(0) 0 fault 1 fault restarting(failed) started(1) 0");
    assert_pid_equal(start.sender, parent->pid);
    expect(child, "2");
    make_fail(child, BSK_EDAMAGED);
    record down = expect(watcher, "down(failed)");
    assert_int_equal(down.code, BSK_EDAMAGED);
    assert_string_equal(down.text, FAULT_TEXT);
    expect(child, "fault stopping(failed)");
}

static void restarts_back_off_and_escalate_at_the_limit(void **state) {
    world *w = *state;
    probe *parent = probe_new(w, w->rt, NULL);
    probe *watcher = probe_watching(w, parent->pid);
    bsk_supervision *rules = RULES(.directive = BSK_RESTART, .max_restarts = 1, .backoff_ms = 5000,
                                   .calm_ms = 1000, .escalate_at_limit = true);
    probe *child = child_on(parent, add_host(w), CHILD(.supervision = rules));
    make_fail(child, BSK_EFAILED);
    int64_t failed_ms = expect(child, "fault restarting(failed)").at_ms;
    assert_in_range(expect(child, "started(1)").at_ms - failed_ms, 5000, 5010);
    world_pass(w, 1100); /* which clears the count */
    make_fail(child, BSK_EFAILED);
    make_fail(child, BSK_EFAILED);
    expect(child, "fault restarting(failed) started(2) fault stopping(failed)");
    expect(watcher, "down(failed)");
}

static void a_strategy_covers_children_on_every_node(void **state) {
    world *w = *state;
    bsk_supervision *restart = RULES(.directive = BSK_RESTART);
    probe *parent =
        probe_new(w, w->rt, BSK_OPTIONS(bsk_spawn_options, .strategy = BSK_REST_FOR_ONE));
    probe *first = child_on(parent, add_host(w), CHILD(.supervision = restart));
    probe *second =
        with_hooks(probe_child(parent, BSK_OPTIONS(bsk_spawn_options, .supervision = restart)));
    probe *third = child_on(parent, add_host(w), NULL);
    make_fail(second, BSK_EFAILED);
    expect(second, "fault restarting(failed) started(1)");
    expect(third, "restarting(failed) started(1)");
    expect_nothing(first);
    make_fail(first, BSK_EFAILED);
    expect(first, "fault restarting(failed) started(1)");
    expect(second, "restarting(failed) started(2)");
    expect(third, "restarting(failed) started(2)");
}

static void a_child_that_resumes_misses_no_restart_of_its_siblings(void **state) {
    world *w = *state;
    bsk_runtime *host = add_host(w);
    for (int round = 0; round < 30; round++) {
        probe *parent =
            probe_new(w, w->rt, BSK_OPTIONS(bsk_spawn_options, .strategy = BSK_ONE_FOR_ALL));
        probe *far = child_on(parent, host, CHILD(.supervision = RULES(.directive = BSK_RESUME)));
        bsk_supervision *restart = RULES(.directive = BSK_RESTART);
        probe *near = probe_child(parent, BSK_OPTIONS(bsk_spawn_options, .supervision = restart));
        make_fail(far, BSK_EFAILED);
        expect(far, "fault");
        make_fail(near, BSK_EFAILED);
        expect(far, "restarting(failed) started(1)");
    }
}

static void a_child_stops_when_its_parent_is_out_of_reach(void **state) {
    world *w = *state;
    bsk_runtime *host = add_host(w);
    probe *parent = with_hooks(probe_new(w, w->rt, NULL));
    probe *child = child_on(parent, host, CHILD(.supervision = RULES(.directive = BSK_RESTART)));
    probe *failing = child_on(parent, host, CHILD(.supervision = RULES(.directive = BSK_RESUME)));
    assert_ok(probe_watch(parent, child->pid));
    probe_hold(failing);
    make_fail(failing, BSK_EFAILED);
    assert_ok(bsk_hub_cut(w->hub, parent->pid.node, child->pid.node));
    probe_release(failing);
    expect(child, "stopping(parent)");
    WAIT_UNTIL(w, proxies_on(w->rt) + proxies_on(host) == 0);
    expect_only(parent, "down(unreachable)");
    assert_non_null(log_find(&w->log, BSK_LOG_WARNING, "its parent is out of reach"));
    assert_non_null(log_find(&w->log, BSK_LOG_WARNING, "failed and stops: the child probe_actor"));
}

static void a_lost_child_escalates_if_its_rules_say_so(void **state) {
    world *w = *state;
    const bsk_supervision *rules[] = {RULES(.directive = BSK_ESCALATE),
                                      RULES(.directive = BSK_RESTART, .escalate_at_limit = true)};
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        probe *parent = probe_new(w, w->rt, NULL);
        probe *watcher = probe_watching(w, parent->pid);
        probe *child = child_on(parent, add_host(w), CHILD(.supervision = rules[i]));
        if (i) world_shut_down(w, child->rt);
        else assert_ok(bsk_hub_cut(w->hub, parent->pid.node, child->pid.node));
        record down = expect(watcher, "down(failed)");
        assert_int_equal(down.code, BSK_EUNREACHABLE);
        assert_contains(down.text, bsk_pid_print(child->pid).text);
    }
}

static void a_plain_threads_child_ends_with_its_runtime(void **state) {
    world *w = *state;
    bsk_runtime *spawner = world_add_node(w, NULL);
    probe *child = probe_unspawned(w, export_probes(w, w->rt));
    assert_ok(bsk_spawn_child_on(spawner, bsk_this_node(w->rt), state_of(child), BSK_NO_MSG, NULL,
                                 PATIENCE_MS, &child->pid));
    world_shut_down(w, spawner);
    assert_int_equal(probe_unread(child), 2);
    expect(child, "started(0) stopping(parent)");
}

static void a_refused_spawn_leaves_nothing(void **state) {
    world *w = *state;
    bsk_runtime *host = add_host(w);
    probe *parent = probe_new(w, w->rt, NULL);
    probe_new(w, host, BSK_OPTIONS(bsk_spawn_options, .name = "taken"));
    ask_for_child(parent, host, (spawn_request){.options = CHILD(.name = "taken")});
    expect(parent, "error(EEXISTS)#1");
    ask_for_child(parent, world_add_node(w, NULL), (spawn_request){0});
    assert_contains(expect(parent, "error(EDENIED)#1").text, "not exported");
    assert_err(bsk_request_spawn_child(bsk_outside(w->rt), bsk_this_node(host), state_of(parent),
                                       BSK_NO_MSG, NULL, PATIENCE_MS, 1),
               BSK_EINVAL);
    WAIT_UNTIL(w, proxies_on(w->rt) + proxies_on(host) == 0);
}

static bool step(world *w, int count) {
    while (count > 0 && bsk_sim_step(w->sim)) count--;
    return count == 0;
}

/* The child runs exactly if its parent was told of it, and the link lasted until it was started. */
static void a_cut_or_an_end_at_any_step_of_a_spawn_leaves_no_orphan(void **state) {
    world *w = *state;
    bool reached = true;
    for (int steps = 0; reached; steps++, world_renew(w)) {
        bsk_runtime *host = add_host(w);
        probe *parent = probe_new(w, w->rt, NULL);
        probe *child =
            ask_for_child(parent, host, (spawn_request){.options = CHILD(.name = "kid")});
        reached = step(w, steps / 2);
        if (steps % 2) {
            assert_ok(bsk_stop(w->rt, parent->pid));
        } else {
            assert_ok(bsk_hub_cut(w->hub, parent->pid.node, bsk_this_node(host)));
            bsk_hub_heal(w->hub, parent->pid.node, bsk_this_node(host));
        }
        world_settle(w);
        bool announced = probe_unread(parent) && strcmp(probe_next(parent).word, "found#1") == 0;
        if (!announced && steps % 2 == 0) expect_nothing(child);
        bool lives = !bsk_lookup(host, "kid", &child->pid);
        assert_int_equal(proxies_on(w->rt), lives);
        assert_int_equal(proxies_on(host), lives);
        if (lives) assert_true(announced && steps % 2 == 0);
        if (lives) expect_only(child, "started(0)");
        else if (probe_unread(child)) expect_only(child, "started(0) stopping(parent)");
    }
}

static void a_parent_that_ends_waits_for_a_spawn_under_way(void **state) {
    world *w = *state;
    bsk_runtime *host = add_host(w);
    for (int round = 0; round < 20; round++) {
        probe *parent = probe_new(w, w->rt, NULL);
        ask_for_child(parent, host, (spawn_request){.options = CHILD(.name = "kid")});
        bsk_pid child;
        WAIT_UNTIL(w, !bsk_lookup(host, "kid", &child));
        assert_ok(bsk_stop(w->rt, parent->pid));
        assert_ok(bsk_join(w->rt, parent->pid, PATIENCE_MS, NULL));
        assert_err(bsk_lookup(host, "kid", &child), BSK_ENOTFOUND);
    }
}

static void a_child_whose_spawn_timed_out_never_runs(void **state) {
    world *w = *state;
    bsk_runtime *host = add_host(w);
    int timeouts = 0;
    for (int round = 0; round < 20; round++) {
        probe *parent = probe_new(w, w->rt, NULL);
        spawn_request wanted = {.child = probe_unspawned(w, host), .timeout_ms = 0};
        assert_ok(probe_run(parent, request_child, &wanted));
        if (probe_next(parent).code == BSK_ETIMEOUT) {
            timeouts++;
            expect_nothing(wanted.child);
            assert_int_equal(proxies_on(w->rt) + proxies_on(host), 0);
        }
        assert_ok(bsk_stop(w->rt, parent->pid));
        world_settle(w);
    }
    assert_true(timeouts > 0);
}

static void whichever_allocation_fails_the_child_ends_with_its_parent(void **state) {
    world *w = *state;
    long nth = 0;
    for (bool reached = true; reached; world_renew(w)) {
        bsk_runtime *host = add_host(w);
        probe *parent = probe_new(w, w->rt, NULL);
        spawn_request wanted = {probe_unspawned(w, host),
                                CHILD(.name = "kid", .supervision = RULES(.directive = BSK_RESUME)),
                                FAULT(BSK_EFAILED), 100};
        probe_hold(parent);
        heap_fail_nth(&w->heap, ++nth);
        bsk_err err = probe_run(parent, request_child, &wanted);
        probe_release(parent);
        if (!err) probe_next(parent);
        world_settle(w);
        assert_ok(bsk_stop(w->rt, parent->pid));
        WAIT_UNTIL(w, proxies_on(w->rt) + proxies_on(host) == 0);
        reached = w->heap.refused > 0;
        heap_heal(&w->heap);
        assert_err(bsk_lookup(host, "kid", &wanted.child->pid), BSK_ENOTFOUND);
    }
    assert_true(nth > 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_knows_its_parent_and_is_announced_before_its_mail),
        cmocka_unit_test(a_parent_that_ends_stops_its_child_and_waits_for_it),
        cmocka_unit_test(a_restarted_parent_finds_its_childs_name_free),
        cmocka_unit_test(by_default_a_child_that_fails_stops_and_its_parent_goes_on),
        cmocka_unit_test(the_parents_function_decides_and_the_child_keeps_its_mail),
        cmocka_unit_test(a_strategy_covers_children_on_every_node),
        cmocka_unit_test(a_child_that_resumes_misses_no_restart_of_its_siblings),
        cmocka_unit_test(a_child_stops_when_its_parent_is_out_of_reach),
        cmocka_unit_test(a_lost_child_escalates_if_its_rules_say_so),
        cmocka_unit_test(a_plain_threads_child_ends_with_its_runtime),
        cmocka_unit_test(a_refused_spawn_leaves_nothing),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(restarts_back_off_and_escalate_at_the_limit),
        cmocka_unit_test(a_cut_or_an_end_at_any_step_of_a_spawn_leaves_no_orphan),
        cmocka_unit_test(a_parent_that_ends_waits_for_a_spawn_under_way),
        cmocka_unit_test(a_child_whose_spawn_timed_out_never_runs),
        cmocka_unit_test(whichever_allocation_fails_the_child_ends_with_its_parent),
    };
    return RUN_ON_BOTH(tests) + RUN_ON_SIM(simulated);
}
