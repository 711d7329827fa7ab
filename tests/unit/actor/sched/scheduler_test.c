/* The scheduler interface, proved by the least that an application could write. */
#include "support/byte_reader.h"

#include <busker/scheduler.h>
#include <busker/timer.h>
#include <pthread.h>
#include <unistd.h>

/* One thread and one queue. It knows nothing of timers or descriptors. */
typedef struct {
    bsk_scheduler base;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bsk_task *first;
    bsk_task **end;
    bool leaving;
    int detached;
} fifo;

static void fifo_schedule(bsk_scheduler *self, bsk_task *task) {
    fifo *f = (fifo *)self;
    pthread_mutex_lock(&f->lock);
    task->next = NULL;
    *f->end = task;
    f->end = &task->next;
    pthread_cond_signal(&f->changed);
    pthread_mutex_unlock(&f->lock);
}

static bsk_task *fifo_take(fifo *f) {
    pthread_mutex_lock(&f->lock);
    while (!f->first && !f->leaving) pthread_cond_wait(&f->changed, &f->lock);
    bsk_task *task = f->first;
    if (task) f->first = task->next;
    if (!f->first) f->end = &f->first;
    pthread_mutex_unlock(&f->lock);
    return task;
}

static void *fifo_work(void *self) {
    for (bsk_task *task; (task = fifo_take(self));)
        if (bsk_run_task(task)) fifo_schedule(self, task);
    return NULL;
}

static bsk_err fifo_attach(bsk_scheduler *self, bsk_runtime *rt) {
    (void)rt;
    return pthread_create(&((fifo *)self)->thread, NULL, fifo_work, self) ? BSK_ESYSTEM : BSK_OK;
}

static void fifo_detach(bsk_scheduler *self, bsk_runtime *rt) {
    (void)rt;
    fifo *f = (fifo *)self;
    pthread_mutex_lock(&f->lock);
    f->leaving = true;
    pthread_cond_signal(&f->changed);
    pthread_mutex_unlock(&f->lock);
    pthread_join(f->thread, NULL);
    f->detached++;
}

static fifo *fifo_new(world *w) {
    fifo *f = world_alloc(w, sizeof *f, NULL);
    *f = (fifo){.base = {sizeof f->base, fifo_attach, fifo_detach, fifo_schedule, NULL, false},
                .lock = PTHREAD_MUTEX_INITIALIZER,
                .changed = PTHREAD_COND_INITIALIZER,
                .end = &f->first};
    return f;
}

static bsk_runtime *start_on(world *w, fifo *f) {
    return world_add_runtime(w, BSK_OPTIONS(bsk_runtime_options, .scheduler = &f->base));
}

static bsk_err runs_on(bsk_ctx *ctx, void *thread) {
    (void)ctx;
    return pthread_equal(pthread_self(), *(pthread_t *)thread) ? BSK_OK : BSK_EFAILED;
}

static void actors_run_on_the_applications_thread_but_blocking_ones_do_not(void **state) {
    world *w = *state;
    fifo *f = fifo_new(w);
    bsk_runtime *rt = start_on(w, f);
    probe *ordinary = with_hooks(probe_new(w, rt, NULL));
    probe *pooled = probe_new(w, rt, BSK_OPTIONS(bsk_spawn_options, .blocking = true));
    assert_ok(probe_run(ordinary, runs_on, &f->thread));
    assert_err(probe_run(pooled, runs_on, &f->thread), BSK_EFAILED);
    assert_ok(bsk_ask(rt, ordinary->pid, QUERY(1), PATIENCE_MS, BSK_NO_OUT));
    world_shut_down(w, rt);
    expect_only(ordinary, "query(1) stopping(parent)");
    assert_int_equal(f->detached, 1);
}

static bsk_err remind(bsk_ctx *ctx, void *arg) {
    (void)arg;
    return bsk_after(ctx, 2, NOTE(1), NULL);
}

static void timers_and_descriptors_work_under_a_scheduler_that_never_polls(void **state) {
    world *w = *state;
    bsk_runtime *rt = start_on(w, fifo_new(w));
    probe *p = probe_new(w, rt, NULL);
    assert_ok(probe_run(p, remind, NULL));
    expect(p, "1");
    assert_ok(probe_request(p, p->pid, RIDDLE(1), 2, 1));
    expect(p, "riddle(1) error(ETIMEOUT)#1");
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    byte_reader_spawn(rt, ends[0], p->pid);
    assert_int_equal(write(ends[1], "\2\3", 2), 2);
    close(ends[1]);
    expect_only(p, "2 3 -1");
}

static bsk_err refuse_to_attach(bsk_scheduler *self, bsk_runtime *rt) {
    (void)self;
    (void)rt;
    return bsk_fail(BSK_EDENIED, "not today");
}

static void a_scheduler_that_cannot_serve_fails_the_start(void **state) {
    world *w = *state;
    fifo *f = fifo_new(w);
    bsk_runtime_options *options = BSK_OPTIONS(bsk_runtime_options, .scheduler = &f->base);
    bsk_runtime *rt;
    f->base.attach = refuse_to_attach;
    assert_err(bsk_start(options, &rt), BSK_EDENIED);
    assert_contains(bsk_detail(), "not today");
    assert_null(rt);
    assert_int_equal(f->detached, 0);
    f->base.schedule = NULL;
    assert_err(bsk_start(options, &rt), BSK_EINVAL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(actors_run_on_the_applications_thread_but_blocking_ones_do_not),
        cmocka_unit_test(timers_and_descriptors_work_under_a_scheduler_that_never_polls),
        cmocka_unit_test(a_scheduler_that_cannot_serve_fails_the_start),
    };
    return RUN_ON_THREADS(tests);
}
