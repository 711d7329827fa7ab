#include "support/probe.h"

static void down_comes_once_and_after_the_actors_mail(void **state) {
    world *w = *state;
    probe *subject = probe_new(w, w->rt, NULL);
    probe *watcher = probe_watching(w, subject->pid);
    assert_ok(probe_watch(watcher, subject->pid));
    probe_hold(watcher);
    for (int i = 1; i <= 3; i++) assert_ok(probe_send(subject, watcher->pid, NOTE(i)));
    assert_ok(bsk_stop(w->rt, subject->pid));
    assert_ok(bsk_join(w->rt, subject->pid, PATIENCE_MS, NULL));
    assert_ok(probe_watch(watcher, subject->pid));
    probe_release(watcher);
    assert_int_equal(expect_only(watcher, "1 2 3 down(stopped)").code, BSK_OK);
}

static void watching_the_dead_fires_at_once(void **state) {
    world *w = *state;
    bsk_pid gone = departed_pid(w, w->rt);
    probe *watcher = probe_watching(w, gone);
    assert_pid_equal(expect_only(watcher, "down(absent)").pid, gone);
    assert_ok(probe_watch(watcher, gone));
    expect_only(watcher, "down(absent)");
}

static void watching_an_unknown_node_fires_as_unreachable(void **state) {
    world *w = *state;
    probe *watcher = probe_watching(w, (bsk_pid){bsk_this_node(w->rt) + 1, 1});
    assert_int_equal(expect_only(watcher, "down(unreachable)").code, BSK_EUNREACHABLE);
}

static void unwatching_silences_even_a_queued_down(void **state) {
    world *w = *state;
    probe *early = probe_new(w, w->rt, NULL);
    probe *late = probe_new(w, w->rt, NULL);
    probe *watcher = probe_watching(w, early->pid);
    assert_ok(probe_watch(watcher, late->pid));
    probe_hold(watcher);
    assert_ok(probe_unwatch(watcher, early->pid));
    assert_ok(bsk_stop(w->rt, early->pid));
    assert_ok(bsk_stop(w->rt, late->pid));
    assert_ok(bsk_join(w->rt, late->pid, PATIENCE_MS, NULL));
    world_settle(w);
    assert_ok(probe_unwatch(watcher, late->pid));
    probe_release(watcher);
    expect_nothing(watcher);
    assert_int_equal(dead_letter_count(w->rt), 0);
}

static void a_watch_can_be_taken_up_again(void **state) {
    world *w = *state;
    probe *subject = probe_new(w, w->rt, NULL);
    probe *watcher = probe_watching(w, subject->pid);
    assert_ok(probe_unwatch(watcher, subject->pid));
    assert_ok(probe_watch(watcher, subject->pid));
    assert_ok(bsk_poison(w->rt, subject->pid));
    expect_only(watcher, "down(poisoned)");
}

static void watchers_that_come_and_go_leave_nothing_behind(void **state) {
    world *w = *state;
    probe *subject = probe_new(w, w->rt, NULL);
    long blocks = 0;
    for (int round = 0; round < 100; round++) {
        probe *watcher = probe_watching(w, subject->pid);
        assert_ok(bsk_stop(w->rt, watcher->pid));
        assert_err(bsk_join(w->rt, subject->pid, 1, NULL), BSK_ETIMEOUT);
        world_settle(w);
        if (round == 10) blocks = w->heap.blocks;
    }
    assert_true(w->heap.blocks <= blocks);
    assert_ok(bsk_stop(w->rt, subject->pid));
    world_settle(w);
    assert_int_equal(dead_letter_count(w->rt), 0);
}

static void a_thread_can_join_an_actor(void **state) {
    world *w = *state;
    probe *subject = probe_new(w, w->rt, NULL);
    bsk_down down;
    assert_err(bsk_join(w->rt, subject->pid, 0, &down), BSK_ETIMEOUT);
    assert_err(bsk_join(w->rt, subject->pid, 5, &down), BSK_ETIMEOUT);
    assert_ok(bsk_finish(w->rt, subject->pid));
    assert_ok(bsk_join(w->rt, subject->pid, BSK_FOREVER, &down));
    assert_pid_equal(down.pid, subject->pid);
    assert_true(down.reason == BSK_END_FINISHED || (!w->sim && down.reason == BSK_END_ABSENT));
    assert_ok(bsk_join(w->rt, subject->pid, 0, &down));
    assert_int_equal(down.reason, BSK_END_ABSENT);
}

static bsk_err speak_and_die(bsk_ctx *ctx, bsk_none *none, const query *msg) {
    (void)none;
    bsk_err err = bsk_reply(ctx, NOTE(msg->value));
    return err ? err : bsk_stop(ctx, bsk_self(ctx));
}
BSK_ACTOR(mayfly, bsk_none, (query, speak_and_die));

static bsk_err hatch_and_watch(bsk_ctx *ctx, void *arg) {
    (void)arg;
    bsk_pid pid;
    bsk_err err = bsk_spawn(ctx, BSK_ZERO_STATE(mayfly), QUERY(1),
                            BSK_OPTIONS(bsk_spawn_options, .name = "mayfly"), &pid);
    return err ? err : bsk_watch(ctx, pid);
}

static void a_watch_that_races_the_death_fires_once_with_the_name_free(void **state) {
    world *w = *state;
    probe *watcher = probe_new(w, w->rt, NULL);
    for (int round = 0; round < 300; round++) {
        assert_ok(probe_run(watcher, hatch_and_watch, NULL));
        expect(watcher, "1");
        assert_contains(probe_next(watcher).word, "down(");
    }
    expect_nothing(watcher);
}

static void every_reason_has_its_own_name(void **unused) {
    (void)unused;
    for (bsk_end a = BSK_END_STOPPED; a <= BSK_END_UNREACHABLE; a++)
        for (bsk_end b = BSK_END_STOPPED; b < a; b++)
            assert_string_not_equal(bsk_end_name(a), bsk_end_name(b));
    assert_string_equal(bsk_end_name(BSK_END_UNREACHABLE), "unreachable");
}

int main(void) {
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(down_comes_once_and_after_the_actors_mail),
        cmocka_unit_test(watching_the_dead_fires_at_once),
        cmocka_unit_test(watching_an_unknown_node_fires_as_unreachable),
        cmocka_unit_test(unwatching_silences_even_a_queued_down),
        cmocka_unit_test(a_watch_can_be_taken_up_again),
        cmocka_unit_test(a_thread_can_join_an_actor),
        cmocka_unit_test(a_watch_that_races_the_death_fires_once_with_the_name_free),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(watchers_that_come_and_go_leave_nothing_behind),
    };
    const struct CMUnitTest plain[] = {
        cmocka_unit_test(every_reason_has_its_own_name),
    };
    return RUN_ON_BOTH(anywhere) + RUN_ON_SIM(simulated) +
           cmocka_run_group_tests(plain, NULL, NULL);
}
