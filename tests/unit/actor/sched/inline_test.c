/* Whoever waits does the work: which thread runs an actor, and who reads the descriptors. */
#include "actor/sched/inline.h"
#include "actor/sched/poller.h"
#include "actor/sched/spin_wait.h"
#include "actor/sched/workers.h"
#include "store/writer.h"
#include "support/probe.h"

#include <busker/timer.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* What an actor shares with the threads that wait for it. */
typedef struct {
    bsk_cond_lock lock;
    bsk_runtime *rt;
    bsk_pid pid;
    bool allows_inline;
    int fd;
    int handled;
    pthread_t handled_by;
} shared;

typedef struct {
    shared *with;
} recorder_state;
static BSK_MESSAGE(recorder_state);

static bsk_err count_one(shared *with) {
    bsk_fail(BSK_EFAILED, "the actor's own trouble");
    bsk_cond_acquire(&with->lock);
    with->handled++;
    with->handled_by = pthread_self();
    bsk_cond_wake_and_release(&with->lock);
    return BSK_OK;
}

static bsk_err on_started(bsk_ctx *ctx, recorder_state *self, const bsk_started *started) {
    (void)started;
    if (self->with->allows_inline) bsk_allow_inline(ctx);
    bsk_err err = bsk_watch_fd(ctx, self->with->fd, BSK_READABLE);
    return err ? err : count_one(self->with);
}

static bsk_err on_note(bsk_ctx *ctx, recorder_state *self, const note *msg) {
    (void)ctx;
    (void)msg;
    return count_one(self->with);
}

static bsk_err on_ready(bsk_ctx *ctx, recorder_state *self, const bsk_fd_ready *ready) {
    (void)ctx;
    eventfd_read(ready->fd, &(eventfd_t){0});
    return count_one(self->with);
}
BSK_ACTOR(recorder, recorder_state, (bsk_started, on_started), (note, on_note),
          (bsk_fd_ready, on_ready));

static bsk_workers *workers_of(bsk_runtime *rt) {
    return BSK_CONTAINER(rt->scheduler, bsk_workers, scheduler);
}

static int handled(shared *with) {
    bsk_cond_acquire(&with->lock);
    int count = with->handled;
    bsk_cond_release(&with->lock);
    return count;
}

static bool all_parked(shared *with) {
    bsk_workers *all = workers_of(with->rt);
    return BSK_PEEK(&all->parked) == all->count && !BSK_PEEK(&all->searching);
}

static void end_recorder(void *block) {
    shared *with = block;
    bsk_stop_and_join(with->rt, with->pid);
    close(with->fd);
}

static shared *start_recorder(world *w, bool allows_inline) {
    shared *with = world_alloc(w, sizeof *with, end_recorder);
    bsk_cond_lock_init(&with->lock);
    with->lock.awaits_links = true;
    with->rt = w->rt;
    with->allows_inline = allows_inline;
    with->fd = eventfd(0, EFD_NONBLOCK);
    assert_ok(bsk_spawn(w->rt, BSK_STATE(recorder, &(recorder_state){with}), BSK_NO_MSG, NULL,
                        &with->pid));
    WAIT_UNTIL(w, handled(with) == 1 && all_parked(with));
    return with;
}

/* With the lock held. Returns whether the calling thread handled the message. */
static bool await_handled(shared *with, int count) {
    bsk_wait wait = {.rt = with->rt, .timeout_ms = PATIENCE_MS};
    while (with->handled < count && bsk_cond_wait(&with->lock, &wait)) continue;
    bool here = with->handled == count && pthread_equal(with->handled_by, pthread_self());
    bsk_cond_release(&with->lock);
    return here;
}

static void lock_and_send(shared *with) {
    bsk_cond_acquire(&with->lock);
    assert_ok(bsk_cond_send(&with->lock, with->rt, BSK_NO_PID, with->pid, NOTE(0)));
}

static void a_waiter_runs_the_actor_that_it_woke_and_keeps_its_own_error(void **state) {
    shared *with = start_recorder(*state, true);
    bsk_fail(BSK_EINVAL, "the caller's trouble");
    lock_and_send(with);
    assert_true(await_handled(with, 2));
    assert_string_equal(bsk_detail_of(BSK_EINVAL), "the caller's trouble");
}

static void a_waiter_never_runs_an_ordinary_actor(void **state) {
    shared *with = start_recorder(*state, false);
    lock_and_send(with);
    assert_false(await_handled(with, 2));
    bsk_cond_acquire(&with->lock);
    eventfd_write(with->fd, 1);
    assert_false(await_handled(with, 3));
    assert_int_equal(handled(with), 3);
}

static void a_lone_send_is_run_at_the_unlock_and_a_burst_is_not(void **state) {
    world *w = *state;
    shared *with = start_recorder(w, true);
    bsk_this_thread.burst_until_ns = 0;
    lock_and_send(with);
    bsk_cond_release(&with->lock);
    assert_true(with->handled == 2 && pthread_equal(with->handled_by, pthread_self()));
    assert_true(bsk_this_thread.burst_until_ns > 0);

    bsk_this_thread.burst_until_ns = BSK_NEVER;
    lock_and_send(with);
    bsk_cond_release(&with->lock);
    WAIT_UNTIL(w, handled(with) == 3);
    assert_false(pthread_equal(with->handled_by, pthread_self()));
}

static void workers_finish_an_actor_with_more_than_one_cycle_of_mail(void **state) {
    world *w = *state;
    shared *with = start_recorder(w, true);
    int notes = 2 * (int)w->rt->options.cycle;
    bsk_this_thread.burst_until_ns = 0;
    lock_and_send(with);
    for (int i = 1; i < notes; i++) assert_ok(bsk_send(w->rt, with->pid, NOTE(0)));
    bsk_cond_release(&with->lock);
    WAIT_UNTIL(w, handled(with) == 1 + notes);
    assert_false(pthread_equal(with->handled_by, pthread_self()));
}

static void a_delay_gives_the_woken_actors_to_the_workers(void **state) {
    world *w = *state;
    shared *with = start_recorder(w, true);
    bsk_inline_queue queue = {0};
    assert_true(bsk_inline_collect(&queue, w->rt));
    assert_ok(bsk_send(w->rt, with->pid, NOTE(0)));
    bsk_inline_queue *paused = bsk_begin_delay();
    WAIT_UNTIL(w, handled(with) == 2);
    bsk_end_delay(paused);
    bool collects_again = bsk_this_thread.woken == &queue;
    bsk_inline_stop_collecting();
    assert_true(collects_again);
}

static void *wait_for_the_second(void *argument) {
    shared *with = argument;
    bsk_cond_acquire(&with->lock);
    return await_handled(with, 2) ? with : NULL;
}

static bool sleeps_on_descriptors(shared *with) {
    bsk_cond_acquire(&with->lock);
    bool sleeps = with->lock.sleeps_in;
    bsk_cond_release(&with->lock);
    return sleeps;
}

static pthread_t start_waiter(world *w, shared *with) {
    pthread_t waiter;
    assert_int_equal(pthread_create(&waiter, NULL, wait_for_the_second, with), 0);
    WAIT_UNTIL(w, sleeps_on_descriptors(with));
    return waiter;
}

static bool waiter_did_the_work(pthread_t waiter) {
    void *result;
    pthread_join(waiter, &result);
    return result;
}

static void a_waiter_reads_the_descriptors_and_then_gives_them_back(void **state) {
    world *w = *state;
    shared *with = start_recorder(w, true);
    pthread_t waiter = start_waiter(w, with);
    eventfd_write(with->fd, 1);
    assert_true(waiter_did_the_work(waiter));
    eventfd_write(with->fd, 1);
    WAIT_UNTIL(w, handled(with) == 3);
}

static void a_change_by_another_thread_wakes_a_waiter_from_the_descriptors(void **state) {
    world *w = *state;
    shared *with = start_recorder(w, true);
    pthread_t waiter = start_waiter(w, with);
    int64_t began_ms = real_ms();
    assert_ok(bsk_send(w->rt, with->pid, NOTE(0)));
    assert_false(waiter_did_the_work(waiter));
    assert_true(real_ms() - began_ms < PATIENCE_MS / 2);

    began_ms = real_ms(); /* the next waiter must be able to sleep */
    bsk_descriptors_poll(w->rt, 20 * BSK_MS_NS);
    assert_true(real_ms() - began_ms >= 20);
}

static atomic_bool in_handler, may_leave_handler;

static void hold_in_handler(int number) {
    (void)number;
    in_handler = true;
    while (!may_leave_handler) continue;
}

static bsk_err set_timer(bsk_ctx *ctx, void *unused) {
    (void)unused;
    return bsk_every(ctx, 5, NOTE(1), NULL);
}

static void descriptors_are_read_at_a_timer_while_their_waiter_is_held_up(void **state) {
    world *w = *state;
    probe *heartbeat = probe_new(w, w->rt, NULL);
    shared *with = start_recorder(w, true);
    pthread_t waiter = start_waiter(w, with);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = hold_in_handler}, NULL);
    pthread_kill(waiter, SIGUSR1);
    WAIT_UNTIL(w, in_handler);
    eventfd_write(with->fd, 1);
    assert_ok(probe_run(heartbeat, set_timer, NULL));
    WAIT_UNTIL(w, handled(with) == 2);
    may_leave_handler = true;
    assert_false(waiter_did_the_work(waiter));
}

/* A store of the program's, which sends its writes elsewhere and waits for that. */
typedef struct {
    bsk_store store;
    shared *with;
} sending_store;

static void send_and_wait(bsk_store *store, bsk_write *const *writes, size_t count) {
    (void)count;
    shared *with = BSK_CONTAINER(store, sending_store, store)->with;
    bsk_err err = bsk_send(with->rt, with->pid, NOTE(0));
    bsk_cond_acquire(&with->lock);
    await_handled(with, 2);
    writes[0]->result = !err && handled(with) == 2 ? BSK_OK : BSK_ETIMEOUT;
}

static void a_commit_may_wait_for_an_actor_that_it_woke(void **state) {
    world *w = *state;
    sending_store store = {{.size = sizeof(bsk_store), .commit = send_and_wait},
                           start_recorder(w, true)};
    bsk_pid writer;
    assert_ok(bsk_writer_of(w->rt, &store.store, &writer));
    bsk_change *change = bsk_change_new(bsk_allocator_of(w->rt), bsk_text("lease"), 0);
    bsk_err err = bsk_change_commit(w->rt, writer, change);
    bsk_change_unref(change);
    bsk_stop_and_join(w->rt, writer);
    assert_ok(err);
}

static void write_to_pipe(void *fd, bsk_log_level level, const char *line) {
    (void)level;
    assert_int_equal(write(*(int *)fd, line, strlen(line)), -1);
}

static atomic_int broken_pipes;

static void count_broken_pipe(int number) {
    (void)number;
    broken_pipes++;
}

static void logging_raises_no_sigpipe_on_a_thread_of_the_program(void **state) {
    (void)state;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    close(ends[0]);
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = count_broken_pipe}, NULL);
    bsk_runtime *rt;
    assert_ok(
        bsk_start(BSK_OPTIONS(bsk_runtime_options, .logger = {write_to_pipe, ends + 1}), &rt));
    bsk_log(rt, BSK_LOG_WARNING, "nobody reads this");
    assert_ok(bsk_shutdown(rt, PATIENCE_MS));
    assert_int_equal(broken_pipes, 0);
    write_to_pipe(ends + 1, BSK_LOG_WARNING, "the program's own write");
    assert_int_equal(broken_pipes, 1);
    close(ends[1]);
}

static bool watchdog_rests(bsk_workers *all) {
    pthread_mutex_lock(&all->lock);
    bool rests = all->resting_since_ns;
    pthread_mutex_unlock(&all->lock);
    return rests;
}

static void an_inline_actor_does_not_start_the_watchdog(void **state) {
    world *w = *state;
    shared *with = start_recorder(w, true);
    bsk_workers *all = workers_of(w->rt);
    WAIT_UNTIL(w, watchdog_rests(all));
    int64_t since_ns = all->resting_since_ns;
    eventfd_write(with->fd, 1);
    WAIT_UNTIL(w, handled(with) == 2 && all_parked(with) && watchdog_rests(all));
    assert_true(all->resting_since_ns == since_ns);
}

static bool would_poll(bsk_runtime *rt) {
    int64_t now_ns = bsk_real_ns();
    BSK_POKE(&rt->crowded_until_ns, 0);
    return bsk_spin_wait(rt, BSK_NEVER, &now_ns);
}

static void a_thread_polls_only_while_its_waits_are_short(void **state) {
    world *w = *state;
    WAIT_UNTIL(w, BSK_PEEK(&workers_of(w->rt)->parked) == WORLD_WORKERS);
    bsk_this_thread.long_waits = 0;
    bsk_spin_wait_ended(w->rt, 0, BSK_MS_NS);
    assert_true(would_poll(w->rt));
    for (int i = 0; i < 100; i++) { /* a request, and then nothing for a while */
        bsk_spin_wait_ended(w->rt, 0, 1000);
        bsk_spin_wait_ended(w->rt, 0, BSK_MS_NS);
    }
    assert_false(would_poll(w->rt));
    for (int i = 0; i < 4; i++) bsk_spin_wait_ended(w->rt, 0, 1000);
    assert_true(would_poll(w->rt));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_waiter_runs_the_actor_that_it_woke_and_keeps_its_own_error),
        cmocka_unit_test(a_waiter_never_runs_an_ordinary_actor),
        cmocka_unit_test(a_lone_send_is_run_at_the_unlock_and_a_burst_is_not),
        cmocka_unit_test(workers_finish_an_actor_with_more_than_one_cycle_of_mail),
        cmocka_unit_test(a_delay_gives_the_woken_actors_to_the_workers),
        cmocka_unit_test(a_waiter_reads_the_descriptors_and_then_gives_them_back),
        cmocka_unit_test(a_change_by_another_thread_wakes_a_waiter_from_the_descriptors),
        cmocka_unit_test(descriptors_are_read_at_a_timer_while_their_waiter_is_held_up),
        cmocka_unit_test(a_commit_may_wait_for_an_actor_that_it_woke),
        cmocka_unit_test(logging_raises_no_sigpipe_on_a_thread_of_the_program),
        cmocka_unit_test(an_inline_actor_does_not_start_the_watchdog),
        cmocka_unit_test(a_thread_polls_only_while_its_waits_are_short),
    };
    return RUN_ON_THREADS(tests);
}
