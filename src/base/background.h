/* A thread that takes one step of background work each time a deadline comes. The store engines
 * collect their garbage on it, since a store can be open with no runtime to give it an actor. */
#ifndef BSK_BASE_BACKGROUND_H
#define BSK_BASE_BACKGROUND_H

#include "base/clock.h"
#include "base/sync.h"

/* Zeroed, it is not running. */
typedef struct {
    void (*step)(void *user); /* NULL unless it is running */
    void *user;
    pthread_t thread;
    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t changed;
    int64_t due_ns;
    bool stopping;
} bsk_background;

/* Times are on the clock of bsk_real_ns, and may be BSK_NEVER. */
bsk_err bsk_background_start(bsk_background *background, const char *name, void (*step)(void *user),
                             void *user, int64_t due_ns);

/* Replaces the time of the next step. A step that wants another calls this too. Any thread may call
 * it, but not while the thread is being started. It does nothing if the thread is not running. */
void bsk_background_schedule(bsk_background *background, int64_t due_ns);

/* Waits for the step in progress, if any. It does nothing if the thread is not running. */
void bsk_background_stop(bsk_background *background);

#endif
