/* Looks in on busy workers. It sleeps while they all do, so an idle runtime uses no CPU. */
#include "actor/workers.h"

#include <inttypes.h>

enum { TICK_NS = 2000000, QUIET_TICKS = 3 };

static void report_if_slow(bsk_worker *worker, int64_t now_ns) {
    bsk_runtime *rt = worker->all->rt;
    bsk_activity *activity = &worker->station.activity;
    unsigned beats = BSK_PEEK(&activity->beats);
    if (beats != worker->beats_at_tick) {
        worker->beats_at_tick = beats;
        worker->beat_began_ns = now_ns;
    }
    int64_t limit_ms = rt->options.slow_handler_ms;
    if (!(beats & 1) || limit_ms <= 0 || (now_ns - worker->beat_began_ns) / BSK_MS_NS < limit_ms)
        return;
    worker->beat_began_ns = BSK_NEVER; /* once is enough */
    bsk_pid pid = {rt->node, BSK_PEEK(&activity->id)};
    bsk_log(rt, BSK_LOG_WARNING, "%s %s has held a worker for over %" PRId64 " ms, handling %s",
            BSK_PEEK(&activity->actor_type)->name, bsk_pid_print(pid).text, limit_ms,
            BSK_PEEK(&activity->message_type)->name);
}

/* Returns whether any worker has run since the last tick, and sets whether work is held up. */
static bool inspect(bsk_workers *all, bool *held_up) {
    bool active = false;
    int64_t now_ns = bsk_real_ns();
    for (uint32_t i = 0; i < all->count; i++) {
        bsk_worker *worker = &all->workers[i];
        unsigned cycles = BSK_PEEK(&worker->cycles);
        bool stuck = cycles == worker->cycles_at_tick;
        worker->cycles_at_tick = cycles;
        active |= !stuck;
        if (stuck && BSK_PEEK(&worker->next)) {
            BSK_POKE(&worker->cycles_at_search, cycles);
            *held_up = true;
        }
        *held_up |= !bsk_run_queue_empty(&worker->ring);
        report_if_slow(worker, now_ns);
    }
    return active;
}

void *bsk_watchdog_run(void *workers) {
    bsk_workers *all = workers;
    unsigned quiet_ticks = 0;
    pthread_mutex_lock(&all->lock);
    while (!BSK_PEEK(&all->closing)) {
        all->watchdog_asleep = quiet_ticks >= QUIET_TICKS && BSK_PEEK(&all->parked) == all->count;
        while (all->watchdog_asleep && !BSK_PEEK(&all->closing))
            pthread_cond_wait(&all->watchdog_wakeup, &all->lock);
        if (!BSK_PEEK(&all->closing))
            bsk_condition_wait_ns(&all->watchdog_wakeup, &all->lock, TICK_NS);
        pthread_mutex_unlock(&all->lock);
        bool held_up = false;
        quiet_ticks = inspect(all, &held_up) ? 0 : quiet_ticks + 1;
        pthread_mutex_lock(&all->lock);
        bool unpolled = !atomic_exchange(&all->polled, false) && all->poller == BSK_POLLER_FREE;
        if (unpolled || all->shared.first) BSK_POKE(&all->poll_overdue, true);
        if (held_up || unpolled || all->shared.first) bsk_workers_wake_one(all);
    }
    pthread_mutex_unlock(&all->lock);
    return NULL;
}
