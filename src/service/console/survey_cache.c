#include "survey_cache.h"

#include "base/clock.h"
#include "base/sync.h"
#include "handlers.h"

#include <busker/runtime.h>
#include <stdio.h>
#include <stdlib.h>

enum { WAIT_MS = 1000, QUICK_MS = 250, OVERDUE_MS = 3000, IDLE_MS = 60000 };
enum { LEAST_REST_MS = 200, REST_FACTOR = 4, CHANNELS_PER_REST_MS = 10 };

struct survey_cache {
    bsk_runtime *rt;
    bsk_bus *bus;
    pthread_mutex_t lock; /* guards the rest, and each snapshot's `users` */
    pthread_cond_t changed;
    pthread_t thread;
    bool joinable, running, closing;
    bool surveying; /* set by the request that wants one */
    int64_t began_ms, due_ms;
    int64_t took_ms; /* the last survey that succeeded */
    survey_state state;
};

static void wait_for_change(survey_cache *self, int64_t until_ms) {
    int64_t left_ms = until_ms - bsk_now_ms(self->rt);
    if (left_ms > 0) bsk_condition_wait_ns(&self->changed, &self->lock, left_ms * BSK_MS_NS);
}

static void release(snapshot *used) {
    if (used && --used->users == 0) snapshot_free(used);
}

/* Resting keeps a watched broker from spending its time on surveys. With few channels, a slow
 * survey was only waiting for a silent node, so the rest is short. */
static int64_t rest_ms(const survey_cache *self) {
    const snapshot *latest = self->state.latest;
    int64_t most = latest ? (int64_t)snapshot_count(&latest->channels) / CHANNELS_PER_REST_MS : 0;
    int64_t rest = REST_FACTOR * self->took_ms < most ? REST_FACTOR * self->took_ms : most;
    return rest > LEAST_REST_MS ? rest : LEAST_REST_MS;
}

/* Called with the lock, which it gives up meanwhile. */
static void survey(survey_cache *self) {
    pthread_mutex_unlock(&self->lock);
    snapshot *taken;
    bsk_err err = snapshot_take(self->bus, HANDLER_MS, &taken);
    pthread_mutex_lock(&self->lock);
    self->state.err = err;
    snprintf(self->state.detail, sizeof self->state.detail, "%s", err ? bsk_detail() : "");
    if (taken) {
        release(self->state.latest);
        self->state.latest = taken;
        taken->users = 1;
        self->took_ms = bsk_now_ms(self->rt) - self->began_ms;
    }
    self->due_ms = bsk_now_ms(self->rt) + rest_ms(self);
    self->surveying = false;
    pthread_cond_broadcast(&self->changed);
}

static void *survey_while_wanted(void *user) {
    survey_cache *self = user;
    pthread_mutex_lock(&self->lock);
    while (!self->closing) {
        if (self->surveying) survey(self);
        else if (bsk_now_ms(self->rt) >= self->due_ms + IDLE_MS) break;
        else wait_for_change(self, self->due_ms + IDLE_MS);
    }
    release(self->state.latest);
    self->state = (survey_state){0};
    self->running = false;
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

static void start_survey(survey_cache *self) {
    if (!self->running) {
        if (self->joinable) pthread_join(self->thread, NULL);
        self->running = self->joinable =
            bsk_thread_start(&self->thread, "bsk-survey", survey_while_wanted, self) == BSK_OK;
    }
    if (!self->running)
        self->state = (survey_state){.err = BSK_ESYSTEM, .detail = "cannot start a thread"};
    self->surveying = self->running;
    self->began_ms = bsk_now_ms(self->rt);
    pthread_cond_broadcast(&self->changed);
}

survey_state survey_cache_get(survey_cache *self) {
    pthread_mutex_lock(&self->lock);
    if (!self->surveying && bsk_now_ms(self->rt) >= self->due_ms) start_survey(self);
    int64_t until_ms = self->began_ms + (self->took_ms < QUICK_MS ? WAIT_MS : 0);
    while (self->surveying && bsk_now_ms(self->rt) < until_ms) wait_for_change(self, until_ms);
    survey_state state = self->state;
    state.overdue = self->surveying && state.latest &&
                    bsk_now_ms(self->rt) - self->began_ms > OVERDUE_MS + 2 * self->took_ms;
    if (state.latest) state.latest->users++;
    pthread_mutex_unlock(&self->lock);
    return state;
}

void survey_cache_release(survey_cache *self, snapshot *latest) {
    pthread_mutex_lock(&self->lock);
    release(latest);
    pthread_mutex_unlock(&self->lock);
}

bsk_err survey_cache_open(bsk_runtime *rt, bsk_bus *bus, survey_cache **out) {
    survey_cache *self = *out = malloc(sizeof *self);
    if (!self) return bsk_fail(BSK_ENOMEM, "out of memory");
    *self = (survey_cache){
        .rt = rt, .bus = bus, .lock = PTHREAD_MUTEX_INITIALIZER, .due_ms = bsk_now_ms(rt)};
    bsk_condition_init(&self->changed);
    return BSK_OK;
}

void survey_cache_close(survey_cache *self) {
    if (!self) return;
    pthread_mutex_lock(&self->lock);
    self->closing = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    if (self->joinable) pthread_join(self->thread, NULL);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
