/* Looks in on workers that may be in a long handler. Its timer stops while there are none, so a
 * runtime that is idle, or runs only inline actors, spends nothing on it. While work comes in short
 * bursts with long rests between, the last worker to park stops the timer, so that the bursts do
 * not wake the watchdog at all. */
#include "actor/sched/workers.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum { TICK_NS = 2000000, LONG_REST_NS = TICK_NS / 4 };

static void report_if_slow(bsk_worker *worker, int64_t now_ns) {
    bsk_runtime *rt = worker->all->rt;
    bsk_activity *activity = &worker->thread_state.activity;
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

/* Returns whether work is held up. */
static bool inspect(bsk_workers *all) {
    bool held_up = false;
    int64_t now_ns = bsk_real_ns();
    for (uint32_t i = 0; i < all->count; i++) {
        bsk_worker *worker = &all->workers[i];
        unsigned cycles = BSK_PEEK(&worker->cycles);
        bool stuck = cycles == worker->cycles_at_tick;
        worker->cycles_at_tick = cycles;
        if (stuck && BSK_PEEK(&worker->next)) {
            BSK_POKE(&worker->cycles_at_search, cycles);
            held_up = true;
        }
        held_up |= !bsk_run_queue_empty(&worker->ring);
        report_if_slow(worker, now_ns);
    }
    return held_up;
}

/* Zero stops it. */
static void set_timer(bsk_workers *all, long first_ns) {
    struct itimerspec when = {.it_interval.tv_nsec = TICK_NS, .it_value.tv_nsec = first_ns};
    timerfd_settime(all->watchdog_timer, 0, &when, NULL);
}

static void rest_if_none_watched(bsk_workers *all) {
    if (BSK_PEEK(&all->watched) || all->resting_since_ns || BSK_PEEK(&all->closing)) return;
    all->resting_since_ns = bsk_real_ns();
    set_timer(all, 0);
}

static void *run_watchdog(void *workers) {
    bsk_workers *all = workers;
    for (uint64_t ticks; !BSK_PEEK(&all->closing);) {
        if (read(all->watchdog_timer, &ticks, sizeof ticks) < 0) continue;
        bool held_up = inspect(all);
        pthread_mutex_lock(&all->lock);
        bool unpolled = !atomic_exchange(&all->polled, false) && all->poller == BSK_POLLER_FREE;
        if (unpolled || all->shared.first) BSK_POKE(&all->poll_overdue, true);
        if (held_up || unpolled || all->shared.first) bsk_workers_wake_one(all);
        rest_if_none_watched(all);
        pthread_mutex_unlock(&all->lock);
    }
    return NULL;
}

void bsk_watchdog_watch(bsk_worker *worker) {
    bsk_workers *all = worker->all;
    if (worker->watched) return;
    worker->watched = true;
    pthread_mutex_lock(&all->lock);
    atomic_fetch_add(&all->watched, 1);
    if (all->resting_since_ns && !BSK_PEEK(&all->closing)) {
        all->rests_are_long = bsk_real_ns() - all->resting_since_ns > LONG_REST_NS;
        all->resting_since_ns = 0;
        set_timer(all, TICK_NS);
    }
    pthread_mutex_unlock(&all->lock);
}

void bsk_watchdog_unwatch(bsk_worker *worker) {
    bsk_workers *all = worker->all;
    if (!worker->watched) return;
    worker->watched = false;
    atomic_fetch_sub(&all->watched, 1);
    if (all->rests_are_long) rest_if_none_watched(all);
}

/* A tick takes a core from whatever runs there, and shows in the slowest round trips. */
void bsk_watchdog_put_off(bsk_worker *worker, int64_t now_ns) {
    bsk_workers *all = worker->all;
    if (!worker->watched || now_ns - BSK_PEEK(&all->tick_put_off_ns) < TICK_NS / 2 ||
        BSK_PEEK(&all->watched) > 1)
        return;
    BSK_POKE(&all->tick_put_off_ns, now_ns);
    set_timer(all, TICK_NS);
}

bsk_err bsk_watchdog_start(bsk_workers *all) {
    all->watchdog_timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    if (all->watchdog_timer < 0) return bsk_system_failure("cannot make a timer", errno);
    set_timer(all, TICK_NS);
    bsk_err err = bsk_thread_start(&all->watchdog, "bsk-watchdog", run_watchdog, all);
    if (err) close(all->watchdog_timer);
    return err;
}

void bsk_watchdog_stop(bsk_workers *all) {
    set_timer(all, 1);
    pthread_join(all->watchdog, NULL);
    close(all->watchdog_timer);
}
