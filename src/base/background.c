#include "base/background.h"

static void *run(void *argument) {
    bsk_background *background = argument;
    pthread_mutex_lock(&background->lock);
    while (!background->stopping) {
        int64_t left_ns = background->due_ns - bsk_real_ns();
        if (left_ns > 0) {
            bsk_condition_wait_ns(&background->changed, &background->lock, left_ns);
            continue;
        }
        background->due_ns = BSK_NEVER;
        pthread_mutex_unlock(&background->lock);
        background->step(background->user);
        pthread_mutex_lock(&background->lock);
    }
    pthread_mutex_unlock(&background->lock);
    return NULL;
}

bsk_err bsk_background_start(bsk_background *background, const char *name, void (*step)(void *user),
                             void *user, int64_t due_ns) {
    *background = (bsk_background){.step = step, .user = user, .due_ns = due_ns};
    bsk_mutex_init(&background->lock);
    bsk_condition_init(&background->changed);
    bsk_err err = bsk_thread_start(&background->thread, name, run, background);
    if (err) background->step = NULL;
    return err;
}

void bsk_background_schedule(bsk_background *background, int64_t due_ns) {
    if (!background->step) return;
    pthread_mutex_lock(&background->lock);
    if (due_ns < background->due_ns) pthread_cond_signal(&background->changed);
    background->due_ns = due_ns;
    pthread_mutex_unlock(&background->lock);
}

void bsk_background_stop(bsk_background *background) {
    if (!background->step) return;
    pthread_mutex_lock(&background->lock);
    background->stopping = true;
    pthread_cond_signal(&background->changed);
    pthread_mutex_unlock(&background->lock);
    pthread_join(background->thread, NULL);
    background->step = NULL;
}
