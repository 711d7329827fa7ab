/* Making a probe act for the test. */
#include "support/probe_parts.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>

struct probe_leash {
    world *world;
    bsk_err (*act)(bsk_ctx *ctx, void *arg); /* NULL ends a hold */
    void *arg;
    bsk_err result;
    char detail[512];
    atomic_bool done;

    bool holding;
    atomic_bool entered;
    sem_t to_probe;
    sem_t to_test;
    pthread_t stepper;
};

static void take(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0) {
    }
}

static void carry_out(struct probe_leash *leash, bsk_ctx *ctx) {
    leash->result = leash->act(ctx, leash->arg);
    (void)snprintf(leash->detail, sizeof leash->detail, "%s", bsk_detail());
}

void leash_obey(struct probe_leash *leash, bsk_ctx *ctx) {
    if (!leash->holding) {
        carry_out(leash, ctx);
        leash->done = true;
        return;
    }
    leash->entered = true;
    for (;;) {
        sem_post(&leash->to_test);
        take(&leash->to_probe);
        if (!leash->act) break;
        carry_out(leash, ctx);
    }
    leash->done = true;
}

/* The simulation has no thread to leave in a handler, so a hold lends it one. That thread and the
 * test's take turns, which keeps the run as repeatable as before. */
static void *step_into_hold(void *arg) {
    struct probe_leash *leash = arg;
    while (!leash->entered && bsk_sim_step(leash->world->sim)) {
    }
    if (!leash->entered) sem_post(&leash->to_test);
    return NULL;
}

void probe_hold(probe *p) {
    struct probe_leash *leash = p->leash;
    leash->holding = true;
    leash->entered = false;
    leash->done = false;
    assert_ok(bsk_send(p->rt, p->pid, BSK_MSG(tug, &(tug){leash})));
    if (p->world->sim)
        assert_int_equal(pthread_create(&leash->stepper, NULL, step_into_hold, leash), 0);
    else WAIT_UNTIL(p->world, leash->entered);
    take(&leash->to_test);
    assert_true(leash->entered);
}

static void let_go(void *arg) {
    struct probe_leash *leash = arg;
    if (!leash->holding || !leash->entered) return;
    leash->act = NULL;
    sem_post(&leash->to_probe);
    if (leash->world->sim) pthread_join(leash->stepper, NULL);
    WAIT_UNTIL(leash->world, leash->done);
    leash->holding = false;
}

void probe_release(probe *p) {
    let_go(p->leash);
}

int probe_fill(probe *p) {
    for (int fitted = 0;; fitted++) {
        bsk_err err = bsk_send(p->rt, p->pid, BSK_MSG(tug, &(tug){NULL}));
        if (err == BSK_EFULL) return fitted;
        assert_ok(err);
        assert_true(fitted < 100000);
    }
}

struct probe_leash *leash_new(world *w) {
    struct probe_leash *leash = world_alloc(w, sizeof *leash, let_go);
    leash->world = w;
    sem_init(&leash->to_probe, 0, 0);
    sem_init(&leash->to_test, 0, 0);
    return leash;
}

bsk_err probe_run(probe *p, bsk_err (*act)(bsk_ctx *ctx, void *arg), void *arg) {
    struct probe_leash *leash = p->leash;
    leash->act = act;
    leash->arg = arg;
    if (leash->holding) {
        sem_post(&leash->to_probe);
        take(&leash->to_test);
    } else {
        leash->done = false;
        assert_ok(bsk_send(p->rt, p->pid, BSK_MSG(tug, &(tug){leash})));
        WAIT_UNTIL(p->world, leash->done);
    }
    return leash->result ? bsk_fail(leash->result, "%s", leash->detail) : BSK_OK;
}

typedef struct {
    bsk_pid pid;
    bsk_msg msg;
    int64_t timeout_ms;
    uint64_t tag;
    bsk_caller caller;
    bsk_err (*call)(bsk_ctx *ctx, bsk_pid pid);
} errand;

static bsk_err send_it(bsk_ctx *ctx, void *arg) {
    errand *e = arg;
    return bsk_send(ctx, e->pid, e->msg);
}

bsk_err probe_send(probe *p, bsk_pid to, bsk_msg msg) {
    return probe_run(p, send_it, &(errand){.pid = to, .msg = msg});
}

static bsk_err request_it(bsk_ctx *ctx, void *arg) {
    errand *e = arg;
    return bsk_request(ctx, e->pid, e->msg, e->timeout_ms, e->tag);
}

bsk_err probe_request(probe *p, bsk_pid to, bsk_msg msg, int64_t timeout_ms, uint64_t tag) {
    return probe_run(p, request_it,
                     &(errand){.pid = to, .msg = msg, .timeout_ms = timeout_ms, .tag = tag});
}

static bsk_err answer_it(bsk_ctx *ctx, void *arg) {
    errand *e = arg;
    return bsk_answer(ctx, e->caller, e->msg);
}

bsk_err probe_answer(probe *p, bsk_caller caller, bsk_msg msg) {
    return probe_run(p, answer_it, &(errand){.caller = caller, .msg = msg});
}

static bsk_err call_it(bsk_ctx *ctx, void *arg) {
    errand *e = arg;
    return e->call(ctx, e->pid);
}

bsk_err probe_call(probe *p, bsk_err (*call)(bsk_ctx *ctx, bsk_pid pid), bsk_pid pid) {
    return probe_run(p, call_it, &(errand){.call = call, .pid = pid});
}

bsk_err probe_notify_room(probe *p, bsk_pid pid) {
    return probe_call(p, bsk_notify_room, pid);
}

bsk_err probe_watch(probe *p, bsk_pid pid) {
    return probe_call(p, bsk_watch, pid);
}

static bsk_err unwatch(bsk_ctx *ctx, bsk_pid pid) {
    bsk_unwatch(ctx, pid);
    return BSK_OK;
}

bsk_err probe_unwatch(probe *p, bsk_pid pid) {
    return probe_call(p, unwatch, pid);
}

probe *probe_watching(world *w, bsk_pid pid) {
    probe *p = probe_new(w, w->rt, NULL);
    assert_ok(probe_watch(p, pid));
    return p;
}

static bsk_err subscribe(bsk_ctx *ctx, void *arg) {
    (void)arg;
    return bsk_subscribe_dead_letters(ctx);
}

probe *probe_dead_letters(world *w, bsk_runtime *rt) {
    probe *p = probe_new(w, rt, NULL);
    assert_ok(probe_run(p, subscribe, NULL));
    return p;
}

bsk_pid departed_pid(world *w, bsk_runtime *rt) {
    bsk_pid pid = probe_new(w, rt, NULL)->pid;
    assert_ok(bsk_stop(rt, pid));
    assert_ok(bsk_join(rt, pid, PATIENCE_MS, NULL));
    return pid;
}

uint64_t dead_letter_count(bsk_runtime *rt) {
    bsk_runtime_stats stats = {.size = sizeof stats};
    assert_ok(bsk_runtime_get_stats(rt, &stats));
    return stats.dead_letters;
}
