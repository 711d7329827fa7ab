#include "support/probe.h"

#include <glob.h>
#include <stdio.h>
#include <unistd.h>

#define BLOCKING BSK_OPTIONS(bsk_spawn_options, .blocking = true)

static void blocked_actors_take_no_worker_and_the_pool_is_bounded(void **state) {
    world *w = *state;
    bsk_runtime *rt =
        world_add_runtime(w, BSK_OPTIONS(bsk_runtime_options, .workers = 1, .blocking_threads = 4));
    probe *pooled[5];
    for (size_t i = 0; i < COUNT_OF(pooled); i++) pooled[i] = probe_new(w, rt, BLOCKING);
    for (size_t i = 0; i < 4; i++) probe_hold(pooled[i]);
    assert_ok(bsk_send(rt, pooled[4]->pid, NOTE(1)));
    assert_ok(bsk_ask(rt, probe_new(w, rt, NULL)->pid, QUERY(1), PATIENCE_MS, BSK_NO_OUT));
    expect_nothing(pooled[4]);
    probe_release(pooled[0]);
    expect(pooled[4], "1");
}

static atomic_int guests, arrived, met;

static bsk_err wait_for_the_others(bsk_ctx *ctx, bsk_none *none, const bsk_started *started) {
    (void)ctx, (void)none, (void)started;
    arrived++;
    for (int ms = 0; arrived < guests && ms < PATIENCE_MS; ms++) usleep(1000);
    met += arrived == guests;
    return BSK_OK;
}
BSK_ACTOR(guest, bsk_none, (bsk_started, wait_for_the_others));

static void block_all_at_once(world *w, int count) {
    bsk_pid pid;
    arrived = met = 0;
    guests = count;
    for (int i = 0; i < count; i++)
        assert_ok(bsk_spawn(w->rt, BSK_ZERO_STATE(guest), BSK_NO_MSG, BLOCKING, &pid));
    WAIT_UNTIL(w, met == count);
}

static int count_pool_threads(void) {
    glob_t paths;
    assert_int_equal(glob("/proc/self/task/*/comm", 0, NULL, &paths), 0);
    int count = 0;
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        char name[32];
        FILE *file = fopen(paths.gl_pathv[i], "r");
        if (!file) continue; /* the thread has just ended */
        count += fgets(name, sizeof name, file) && strcmp(name, "bsk-blocking\n") == 0;
        fclose(file);
    }
    globfree(&paths);
    return count;
}

static bool has_only_lasting_threads(void) {
    usleep(50000);
    return count_pool_threads() == 3;
}

static void actors_that_block_at_once_each_get_a_thread_that_later_ends(void **state) {
    world *w = *state;
    block_all_at_once(w, 8);
    assert_true(count_pool_threads() >= 8);
    WAIT_UNTIL(w, has_only_lasting_threads());
    block_all_at_once(w, 8);
}

static int count_threads_after_using_six(world *w) {
    block_all_at_once(w, 6);
    usleep(250000);
    int count = count_pool_threads();
    assert_in_range(count, 6, 16);
    return count;
}

static void a_pool_in_steady_use_keeps_the_threads_that_it_needs(void **state) {
    world *w = *state;
    block_all_at_once(w, 8);
    WAIT_UNTIL(w, count_threads_after_using_six(w) == 6);
    for (int i = 0; i < 4; i++) count_threads_after_using_six(w);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocked_actors_take_no_worker_and_the_pool_is_bounded),
        cmocka_unit_test(actors_that_block_at_once_each_get_a_thread_that_later_ends),
        cmocka_unit_test(a_pool_in_steady_use_keeps_the_threads_that_it_needs),
    };
    return RUN_ON_THREADS(tests);
}
