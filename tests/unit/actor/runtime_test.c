#include "support/probe.h"

#include <busker/node.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define BLOCKING BSK_OPTIONS(bsk_spawn_options, .blocking = true)

static void shutdown_ends_every_actor_from_the_top(void **state) {
    world *w = *state;
    probe *parent = with_hooks(probe_new(w, w->rt, NULL));
    probe *child = with_hooks(probe_child(parent, BLOCKING));
    world_shut_down(w, w->rt);
    long parent_hook = expect_only(parent, "stopping(parent)").order;
    assert_true(parent_hook < expect_only(child, "stopping(parent)").order);
    assert_ok(bsk_shutdown(NULL, 0));
}

static void shutdown_names_stragglers_and_can_be_tried_again(void **state) {
    world *w = *state;
    probe *stuck = with_hooks(probe_new(w, w->rt, BSK_OPTIONS(bsk_spawn_options, .name = "sloth")));
    probe_hold(stuck);
    assert_err(bsk_shutdown(w->rt, 20), BSK_ETIMEOUT);
    assert_contains(bsk_detail(), "sloth");
    probe_release(stuck);
    world_shut_down(w, w->rt);
    expect_only(stuck, "stopping(parent)");
}

static void stopping_the_root_stops_everything(void **state) {
    world *w = *state;
    probe *p = with_hooks(probe_new(w, w->rt, NULL));
    assert_ok(probe_call(p, bsk_stop, bsk_root(w->rt)));
    assert_ok(bsk_join(w->rt, bsk_root(w->rt), PATIENCE_MS, NULL));
    expect_only(p, "stopping(parent)");
    assert_err(bsk_spawn(w->rt, probe_state(p), BSK_NO_MSG, NULL, NULL), BSK_ECLOSED);
}

static void runtimes_in_one_process_share_nothing(void **state) {
    world *w = *state;
    bsk_runtime *other = world_add_runtime(w, NULL);
    bsk_spawn_options *named = BSK_OPTIONS(bsk_spawn_options, .name = "same");
    probe *here = probe_new(w, w->rt, named);
    probe *there = probe_new(w, other, named);
    assert_ok(probe_send(here, there->pid, NOTE(1)));
    expect_only(here, "error(EUNREACHABLE)");
    assert_int_equal(dead_letter_count(other), 0);
    world_shut_down(w, w->rt);
    assert_ok(bsk_ask(other, there->pid, QUERY(2), PATIENCE_MS, BSK_NO_OUT));
    expect_only(there, "query(2)");
}

static bsk_err send_through_its_runtime(bsk_ctx *ctx, void *arg) {
    (void)ctx;
    probe *target = arg;
    return bsk_send(target->rt, target->pid, NOTE(1));
}

static void a_handler_can_act_as_a_plain_thread_of_another_runtime(void **state) {
    world *w = *state;
    probe *there = probe_new(w, world_add_runtime(w, NULL), NULL);
    assert_ok(probe_run(probe_new(w, w->rt, NULL), send_through_its_runtime, there));
    assert_pid_equal(expect_only(there, "1").sender, BSK_NO_PID);
}

static bsk_err wait_in_ask(bsk_ctx *ctx, void *pid) {
    return bsk_ask(ctx, *(bsk_pid *)pid, QUERY(1), PATIENCE_MS, BSK_NO_OUT);
}

static bsk_err wait_in_ask_as_a_thread(bsk_ctx *ctx, void *pid) {
    return wait_in_ask(bsk_outside(bsk_runtime_of(ctx)), pid);
}

static bsk_err wait_in_find(bsk_ctx *ctx, void *pid) {
    return bsk_find(ctx, bsk_this_node(ctx), "server", PATIENCE_MS, pid);
}

static bsk_err wait_in_join(bsk_ctx *ctx, void *pid) {
    bsk_err err = bsk_join(ctx, *(bsk_pid *)pid, 1, NULL);
    return err == BSK_ETIMEOUT ? BSK_OK : err;
}

static bsk_err wait_in_shutdown(bsk_ctx *ctx, void *arg) {
    (void)arg;
    return bsk_shutdown(bsk_runtime_of(ctx), PATIENCE_MS);
}

static void handlers_may_wait_only_on_the_blocking_pool(void **state) {
    world *w = *state;
    bsk_err (*const waits[])(bsk_ctx *, void *) = {wait_in_ask, wait_in_ask_as_a_thread,
                                                   wait_in_find, wait_in_join};
    probe *server = probe_new(w, w->rt, BSK_OPTIONS(bsk_spawn_options, .name = "server"));
    probe *ordinary = probe_new(w, w->rt, NULL);
    probe *pooled = probe_new(w, w->rt, BLOCKING);
    bsk_pid pid = server->pid;
    for (size_t i = 0; i < COUNT_OF(waits); i++) {
        assert_err(probe_run(ordinary, waits[i], &pid), BSK_EBLOCKING);
        assert_ok(probe_run(pooled, waits[i], &pid));
    }
    assert_err(probe_run(ordinary, wait_in_shutdown, NULL), BSK_EBLOCKING);
    expect_only(server, "query(1) query(1)");
}

static bsk_err dawdle(bsk_ctx *ctx, bsk_none *none, const query *msg) {
    (void)none;
    usleep((useconds_t)msg->value * 1000);
    return bsk_reply(ctx, NOTE(0));
}
BSK_ACTOR(dawdler, bsk_none, (query, dawdle));

static void dawdle_for_60_ms(bsk_runtime *rt, const bsk_spawn_options *options) {
    bsk_pid pid;
    assert_ok(bsk_spawn(rt, BSK_ZERO_STATE(dawdler), BSK_NO_MSG, options, &pid));
    assert_ok(bsk_ask(rt, pid, QUERY(60), PATIENCE_MS, BSK_NO_OUT));
}

static void a_handler_that_holds_a_worker_is_named_in_the_log(void **state) {
    world *w = *state;
    bsk_runtime *strict =
        world_add_runtime(w, BSK_OPTIONS(bsk_runtime_options, .slow_handler_ms = 10));
    bsk_runtime *lax =
        world_add_runtime(w, BSK_OPTIONS(bsk_runtime_options, .slow_handler_ms = BSK_NONE));
    dawdle_for_60_ms(lax, NULL);
    dawdle_for_60_ms(strict, BLOCKING);
    probe *culprit = probe_new(w, strict, NULL);
    probe_hold(culprit);
    char line[128];
    snprintf(line, sizeof line, "probe_actor %s has held a worker for over 10 ms, handling tug",
             bsk_pid_print(culprit->pid).text);
    WAIT_UNTIL(w, log_find(&w->log, BSK_LOG_WARNING, line));
    world_pass(w, 30);
    assert_int_equal(log_count(&w->log, line), 1);
    assert_int_equal(log_count(&w->log, "dawdler"), 0);
}

static bsk_err blocks_sigterm(bsk_ctx *ctx, void *arg) {
    (void)ctx;
    (void)arg;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    return sigismember(&blocked, SIGTERM) ? BSK_OK : BSK_EFAILED;
}

static void signals_are_left_to_the_programs_own_threads(void **state) {
    world *w = *state;
    assert_ok(probe_run(probe_new(w, w->rt, NULL), blocks_sigterm, NULL));
    assert_ok(probe_run(probe_new(w, w->rt, BLOCKING), blocks_sigterm, NULL));
    assert_err(blocks_sigterm(NULL, NULL), BSK_EFAILED);
}

static void a_log_line_has_no_control_characters(void **state) {
    world *w = *state;
    bsk_log(w->rt, BSK_LOG_ERROR, "one\n%s", "two\033[0m");
    assert_non_null(log_find(&w->log, BSK_LOG_ERROR, "one two [0m"));
}

static int64_t stopped_clock(void *user) {
    (void)user;
    return INT64_C(42000000);
}

static uint64_t zero_then_seven(void *draws) {
    return (*(atomic_int *)draws)++ ? 7 : 0;
}

static void the_host_lends_the_clock_the_dice_and_the_memory(void **state) {
    world *w = *state;
    atomic_int *draws = world_alloc(w, sizeof *draws, NULL);
    bsk_runtime *rt = world_add_runtime(
        w, BSK_OPTIONS(bsk_runtime_options, .clock.monotonic_ns = stopped_clock,
                       .random = {zero_then_seven, draws}, .allocator = heap_allocator(&w->heap)));
    assert_int_equal(bsk_now_ms(rt), 42);
    assert_int_not_equal(bsk_this_node(rt), 0);
    assert_true(*draws > 0);
    probe *p = probe_new(w, rt, NULL);
    long calls = w->heap.calls;
    for (int i = 0; i < 100; i++) assert_ok(bsk_send(rt, p->pid, NOTE(i)));
    assert_true(w->heap.calls >= calls + 100);
}

static void bad_options_start_nothing(void **unused) {
    (void)unused;
    bsk_runtime *rt;
    assert_err(bsk_start(&(bsk_runtime_options){.workers = 1}, &rt), BSK_EINVAL);
    assert_null(rt);
    assert_err(bsk_start(BSK_OPTIONS(bsk_runtime_options, .max_message_bytes = SIZE_MAX), &rt),
               BSK_EINVAL);
    assert_contains(bsk_detail(), "max_message_bytes");
    assert_refusal(bsk_start(BSK_OPTIONS(bsk_runtime_options, .workers = 4097), &rt), BSK_EINVAL,
                   "at most 4096 threads");
    assert_refusal(bsk_start(BSK_OPTIONS(bsk_runtime_options, .spin_us = 1000001), &rt), BSK_EINVAL,
                   "spin for a second at most");
}

int main(void) {
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(shutdown_ends_every_actor_from_the_top),
        cmocka_unit_test(shutdown_names_stragglers_and_can_be_tried_again),
        cmocka_unit_test(stopping_the_root_stops_everything),
        cmocka_unit_test(runtimes_in_one_process_share_nothing),
        cmocka_unit_test(a_handler_can_act_as_a_plain_thread_of_another_runtime),
        cmocka_unit_test(handlers_may_wait_only_on_the_blocking_pool),
        cmocka_unit_test(a_log_line_has_no_control_characters),
    };
    const struct CMUnitTest threaded[] = {
        cmocka_unit_test(a_handler_that_holds_a_worker_is_named_in_the_log),
        cmocka_unit_test(signals_are_left_to_the_programs_own_threads),
        cmocka_unit_test(the_host_lends_the_clock_the_dice_and_the_memory),
    };
    const struct CMUnitTest plain[] = {
        cmocka_unit_test(bad_options_start_nothing),
    };
    return RUN_ON_BOTH(anywhere) + RUN_ON_THREADS(threaded) +
           cmocka_run_group_tests(plain, NULL, NULL);
}
