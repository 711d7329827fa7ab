/* Speed must not starve anyone. Each test here would hang, not merely slow down, if it did. */
#include "actor/sched/workers.h"
#include "support/byte_reader.h"

#include <busker/timer.h>
#include <sched.h>
#include <time.h>
#include <unistd.h>

static bsk_runtime *with_workers(world *w, uint32_t workers) {
    return world_add_runtime(w, BSK_OPTIONS(bsk_runtime_options, .workers = workers));
}

typedef struct {
    atomic_int arrived;
    atomic_int met;
} meeting_place;

typedef struct {
    meeting_place *place;
} guest_state;
static BSK_MESSAGE(guest_state);

static bsk_err wait_for_the_other(bsk_ctx *ctx, guest_state *self, const note *msg) {
    (void)ctx;
    (void)msg;
    self->place->arrived++;
    for (int64_t end = real_ms() + PATIENCE_MS; self->place->arrived < 2 && real_ms() < end;)
        sched_yield();
    self->place->met += self->place->arrived == 2;
    return BSK_OK;
}
BSK_ACTOR(guest, guest_state, (note, wait_for_the_other));

static bsk_err invite_two(bsk_ctx *ctx, void *place) {
    bsk_state state = BSK_STATE(guest, &(guest_state){place});
    bsk_err err = bsk_spawn(ctx, state, NOTE(0), NULL, NULL);
    return err ? err : bsk_spawn(ctx, state, NOTE(0), NULL, NULL);
}

static void work_spawned_by_one_actor_uses_both_workers(void **state) {
    world *w = *state;
    probe *host = probe_new(w, with_workers(w, 2), NULL);
    for (int round = 0; round < 20; round++) {
        meeting_place *place = world_alloc(w, sizeof *place, NULL);
        assert_ok(probe_run(host, invite_two, place));
        WAIT_UNTIL(w, place->met == 2);
    }
}

static void an_actor_woken_by_a_busy_handler_is_run_by_the_other_worker(void **state) {
    world *w = *state;
    bsk_runtime *rt = with_workers(w, 2);
    probe *busy = probe_new(w, rt, NULL);
    probe *woken = probe_new(w, rt, NULL);
    for (int round = 0; round < 20; round++) {
        probe_hold(busy);
        world_pass(w, round % 4); /* the other worker may be spinning, or parked */
        assert_ok(probe_send(busy, woken->pid, NOTE(1)));
        expect(woken, "1");
        probe_release(busy);
    }
}

static bsk_err remind(bsk_ctx *ctx, void *arg) {
    (void)arg;
    return bsk_after(ctx, 5, NOTE(1), NULL);
}

static void a_timer_fires_while_one_worker_is_stuck(void **state) {
    world *w = *state;
    bsk_runtime *rt = with_workers(w, 2);
    probe *stuck = probe_new(w, rt, NULL);
    probe *sleeper = probe_new(w, rt, NULL);
    for (int round = 0; round < 10; round++) {
        assert_ok(probe_run(sleeper, remind, NULL));
        probe_hold(stuck);
        expect(sleeper, "1");
        probe_release(stuck);
    }
}

static bsk_workers *workers_of(bsk_runtime *rt) {
    return BSK_CONTAINER(rt->scheduler, bsk_workers, scheduler);
}

static bool watchdog_sleeps(bsk_workers *all) {
    pthread_mutex_lock(&all->lock);
    bool asleep = all->resting_since_ns;
    pthread_mutex_unlock(&all->lock);
    return asleep;
}

static void the_watchdog_wakes_to_rescue_work_after_an_idle_spell(void **state) {
    world *w = *state;
    bsk_runtime *rt = with_workers(w, 2);
    probe *busy = probe_new(w, rt, NULL);
    probe *stranded = probe_new(w, rt, NULL);
    for (int round = 0; round < 5; round++) {
        WAIT_UNTIL(w, watchdog_sleeps(workers_of(rt)));
        probe_hold(busy);
        WAIT_UNTIL(w, BSK_PEEK(&workers_of(rt)->parked) == 1);
        assert_ok(probe_send(busy, stranded->pid, NOTE(1)));
        expect(stranded, "1");
        probe_release(busy);
    }
}

/* With a note it mails itself for ever. With a query it starts a partner, and they rally; or it
 * floods itself with that many notes. */
static bsk_err go_again(bsk_ctx *ctx, bsk_none *none, const note *msg) {
    (void)none;
    return bsk_send(ctx, msg->value ? bsk_sender(ctx) : bsk_self(ctx), BSK_MSG(note, msg));
}
static bsk_err find_partner(bsk_ctx *ctx, bsk_none *none, const query *msg);
BSK_ACTOR(restless, bsk_none, (note, go_again), (query, find_partner));

static bsk_err find_partner(bsk_ctx *ctx, bsk_none *none, const query *msg) {
    (void)none;
    if (!msg->value) return bsk_spawn(ctx, BSK_ZERO_STATE(restless), NOTE(1), NULL, NULL);
    bsk_err err = BSK_OK;
    for (int i = 0; !err && i < msg->value; i++) err = bsk_send(ctx, bsk_self(ctx), NOTE(0));
    return err;
}

static void check_service_beside(world *w, uint32_t workers, bsk_msg unrest) {
    bsk_runtime *rt = with_workers(w, workers);
    for (uint32_t i = 0; i < workers; i++)
        assert_ok(bsk_spawn(rt, BSK_ZERO_STATE(restless), unrest, NULL, NULL));
    probe *p = probe_new(w, rt, NULL);
    assert_ok(probe_run(p, remind, NULL));
    expect(p, "1");

    int ends[2];
    assert_int_equal(pipe(ends), 0);
    byte_reader_spawn(rt, ends[0], p->pid);
    assert_int_equal(write(ends[1], "\2", 1), 1);
    close(ends[1]);
    expect(p, "2 -1");
    world_shut_down(w, rt);
}

static void
timers_descriptors_and_outside_mail_are_served_beside_actors_that_never_rest(void **state) {
    world *w = *state;
    for (uint32_t workers = 1; workers <= 2; workers++) {
        check_service_beside(w, workers, NOTE(0));
        check_service_beside(w, workers, QUERY(0));
        check_service_beside(w, workers, QUERY(10000));
    }
}

static void a_long_queue_gives_way_after_each_cycle(void **state) {
    world *w = *state;
    bsk_runtime *rt = with_workers(w, 1);
    probe *sender = probe_new(w, rt, NULL);
    probe *swamped = probe_new(w, rt, BSK_OPTIONS(bsk_spawn_options, .cycle = 4));
    probe *other = probe_new(w, rt, NULL);
    probe_hold(sender);
    assert_ok(probe_send(sender, other->pid, NOTE(2)));
    for (int i = 0; i < 60; i++) assert_ok(probe_send(sender, swamped->pid, NOTE(1)));
    probe_release(sender);
    for (int i = 0; i < 59; i++) expect(swamped, "1");
    long last = expect(swamped, "1").order;
    assert_true(expect(other, "2").order < last);
}

static int64_t cpu_ns(void) {
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return used.tv_sec * 1000000000 + used.tv_nsec;
}

static void an_idle_runtime_parks_its_threads(void **state) {
    world *w = *state;
    enum { IDLE_MS = 200 };
    probe *p = probe_new(w, w->rt, NULL);
    assert_ok(probe_run(p, remind, NULL));
    expect_only(p, "1");
    int64_t before_ns = cpu_ns();
    world_pass(w, IDLE_MS);
    assert_in_range((cpu_ns() - before_ns) / 1000000, 0, IDLE_MS / 10);
}

int main(void) {
    const struct CMUnitTest threaded[] = {
        cmocka_unit_test(work_spawned_by_one_actor_uses_both_workers),
        cmocka_unit_test(an_actor_woken_by_a_busy_handler_is_run_by_the_other_worker),
        cmocka_unit_test(a_timer_fires_while_one_worker_is_stuck),
        cmocka_unit_test(the_watchdog_wakes_to_rescue_work_after_an_idle_spell),
        cmocka_unit_test(a_long_queue_gives_way_after_each_cycle),
        cmocka_unit_test(an_idle_runtime_parks_its_threads),
    };
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(
            timers_descriptors_and_outside_mail_are_served_beside_actors_that_never_rest),
    };
    return RUN_ON_THREADS(threaded) + RUN_ON_BOTH(anywhere);
}
