#include "actor/sched/workers.h"

#include "actor/sched/spin_wait.h"

enum {
    LONGEST_STREAK = 16,      /* before a pair of actors that wake each other must let others run */
    PERIODIC_POLL_EVERY = 61, /* cycles; a prime, so that it falls in step with no workload */
    POLL_EVERY_NS = 200000,
    MOST_UNWATCHED_CYCLES = 16, /* of inline actors in a row, after which links might starve */
    STRANDED_AFTER_NS = 20000,
    PRIORITY_FACTOR = 16, /* a flooded actor runs this many times as long as the last other task */
    LONGEST_PRIORITY_NS = 50000000,
};

void bsk_workers_wake_one(bsk_workers *all) {
    if (atomic_load(&all->searching)) return;
    if (all->sleeping > all->wakeups) {
        all->wakeups++;
        pthread_cond_signal(&all->wakeup);
    } else if (all->poller == BSK_POLLER_TAKEN) {
        all->poller = BSK_POLLER_WOKEN;
        bsk_poll_interrupt(all->rt);
    } else {
        return;
    }
    atomic_fetch_add(&all->searching, 1); /* on its behalf, so that nobody wakes a second */
}

/* A missed call only delays work that this worker will come to anyway, so it needs no fence. */
static void wake_idle_worker(bsk_workers *all) {
    if (!BSK_PEEK(&all->parked) || BSK_PEEK(&all->searching)) return;
    pthread_mutex_lock(&all->lock);
    bsk_workers_wake_one(all);
    pthread_mutex_unlock(&all->lock);
}

static void share(bsk_workers *all, bsk_task_queue tasks) {
    pthread_mutex_lock(&all->lock);
    bsk_task_queue_join(&all->shared, tasks);
    atomic_store(&all->shared_waits, true); /* ordered before the look at who is searching */
    bsk_workers_wake_one(all);
    pthread_mutex_unlock(&all->lock);
}

void bsk_workers_share(bsk_runtime *rt, bsk_task_queue tasks) {
    share(BSK_CONTAINER(rt->own_scheduler, bsk_workers, scheduler), tasks);
}

static bool is_inline(bsk_task *task) {
    return BSK_CONTAINER(task, bsk_actor, task)->traits & BSK_TRAIT_INLINE;
}

static void schedule_from_outside(bsk_workers *all, bsk_task *task) {
    bsk_inline_queue *own = bsk_this_thread.woken;
    if (own && own->rt == all->rt && is_inline(task)) {
        bsk_task_queue_add(&own->tasks, task);
        return;
    }
    if (own) own->woke_worker = true;
    task->next = NULL;
    share(all, (bsk_task_queue){task, task, 1});
}

static void overflow(bsk_worker *worker, bsk_task *task) {
    bsk_task *older[BSK_RING / 2];
    bsk_task_queue tasks = {0};
    uint32_t count = bsk_run_queue_take(&worker->ring, older, BSK_RING / 2);
    for (uint32_t i = 0; i < count; i++) bsk_task_queue_add(&tasks, older[i]);
    bsk_task_queue_add(&tasks, task);
    share(worker->all, tasks);
}

static void run_later(bsk_worker *worker, bsk_task *task) {
    if (!bsk_run_queue_add(&worker->ring, task)) overflow(worker, task);
}

/* Acquire, against the store in schedule: whoever takes the task sees its mail. */
static bsk_task *take_next(bsk_worker *worker) {
    if (!BSK_PEEK(&worker->next)) return NULL;
    return atomic_exchange_explicit(&worker->next, NULL, memory_order_acquire);
}

static void schedule(bsk_scheduler *scheduler, bsk_task *task) {
    bsk_workers *all = BSK_CONTAINER(scheduler, bsk_workers, scheduler);
    bsk_worker *worker = bsk_this_thread.worker;
    if (!worker || worker->all != all) {
        schedule_from_outside(all, task);
        return;
    }
    bsk_task *displaced = take_next(worker);
    atomic_store_explicit(&worker->next, task, memory_order_release);
    if (!displaced) return;
    run_later(worker, displaced);
    /* A few inline actors are done before another worker would be awake. */
    if (worker->watched) wake_idle_worker(all);
}

/* Returns one task, and moves up to `most` - 1 more to the worker's ring. */
static bsk_task *take_shared(bsk_worker *worker, size_t most) {
    bsk_workers *all = worker->all;
    if (!BSK_PEEK(&all->shared_waits)) return NULL;
    pthread_mutex_lock(&all->lock);
    size_t count = BSK_MIN(all->shared.count / all->count + 1, most);
    bsk_task *first = bsk_task_queue_take(&all->shared);
    while (--count > 0 && all->shared.first)
        bsk_run_queue_add(&worker->ring, bsk_task_queue_take(&all->shared));
    BSK_POKE(&all->shared_waits, all->shared.count > 0);
    pthread_mutex_unlock(&all->lock);
    return first;
}

static void poll_now(bsk_worker *worker, int64_t now_ns) {
    bsk_workers *all = worker->all;
    worker->polled_ns = now_ns;
    if (!BSK_PEEK(&all->polled)) BSK_POKE(&all->polled, true);
    if (BSK_PEEK(&all->poll_overdue)) BSK_POKE(&all->poll_overdue, false);
    bsk_poll(all->rt, INT64_MIN);
}

/* A busy worker still attends to timers, descriptors and other threads' tasks. */
static bsk_task *periodic_poll(bsk_worker *worker) {
    int64_t now_ns = bsk_real_ns();
    if (now_ns - worker->polled_ns > POLL_EVERY_NS || BSK_PEEK(&worker->all->poll_overdue)) {
        poll_now(worker, now_ns);
        worker->streak = 0;
    }
    return now_ns < worker->priority_until_ns ? NULL
                                              : take_shared(worker, 1); /* see prioritise_flooded */
}

static bsk_task *own_task(bsk_worker *worker) {
    unsigned cycles = BSK_PEEK(&worker->cycles) + 1;
    BSK_POKE(&worker->cycles, cycles);
    bsk_task *task = NULL;
    if (cycles % PERIODIC_POLL_EVERY == 0 || BSK_PEEK(&worker->all->poll_overdue))
        task = periodic_poll(worker);
    if (task) return task;
    if (worker->streak++ < LONGEST_STREAK && (task = take_next(worker))) return task;
    worker->streak = 0;
    if (bsk_run_queue_take(&worker->ring, &task, 1)) return task;
    task = take_shared(worker, BSK_RING / 2);
    return task ? task : take_next(worker);
}

/* The thief's own ring is empty. */
static bsk_task *steal(bsk_worker *thief, bool take_stranded) {
    bsk_workers *all = thief->all;
    for (uint32_t i = 1; i < all->count; i++) {
        bsk_worker *victim = &all->workers[((size_t)(thief - all->workers) + i) % all->count];
        bsk_task *stolen[BSK_RING / 2];
        uint32_t count = bsk_run_queue_take(&victim->ring, stolen, BSK_RING / 2);
        for (uint32_t k = 1; k < count; k++) bsk_run_queue_add(&thief->ring, stolen[k]);
        if (count) return stolen[0];
        if (!take_stranded) continue;
        unsigned cycles = BSK_PEEK(&victim->cycles);
        bool stuck = cycles == BSK_PEEK(&victim->cycles_at_search);
        BSK_POKE(&victim->cycles_at_search, cycles);
        if (stuck && (stolen[0] = take_next(victim))) return stolen[0];
    }
    return NULL;
}

static bsk_task *find_task(bsk_worker *worker, int64_t now_ns, bool take_stranded) {
    bsk_task *task = take_next(worker);
    if (task || bsk_run_queue_take(&worker->ring, &task, 1)) return task;
    task = take_shared(worker, BSK_RING / 2);
    if (!task) task = steal(worker, take_stranded);
    if (task) return task;
    poll_now(worker, now_ns);
    return take_next(worker);
}

static bsk_task *search(bsk_worker *worker, int64_t began_ns, bool was_woken) {
    bsk_workers *all = worker->all;
    int64_t now_ns = was_woken ? bsk_real_ns() : began_ns;
    int64_t stranded_ns = was_woken ? now_ns : now_ns + STRANDED_AFTER_NS;
    for (;;) {
        bool take_stranded = now_ns >= stranded_ns;
        if (take_stranded) stranded_ns = now_ns + STRANDED_AFTER_NS;
        bsk_task *task = find_task(worker, now_ns, take_stranded);
        /* Half of the workers are enough to keep looking. */
        if (task || 2 * BSK_PEEK(&all->searching) > all->count + 1) return task;
        if (!bsk_spin_wait(all->rt, began_ns + all->rt->spin_ns, &now_ns)) return NULL;
        bsk_watchdog_put_off(worker, now_ns);
    }
}

/* With the lock held. Returns whether whoever woke it has counted it as searching. */
static bool sleep_in_poller(bsk_workers *all) {
    all->poller = BSK_POLLER_TAKEN;
    pthread_mutex_unlock(&all->lock);
    bsk_poll(all->rt, BSK_NEVER);
    pthread_mutex_lock(&all->lock);
    bool counted = all->poller == BSK_POLLER_WOKEN;
    all->poller = BSK_POLLER_FREE;
    return counted;
}

static bool sleep_on_condition(bsk_workers *all) {
    all->sleeping++;
    while (!all->wakeups && !BSK_PEEK(&all->closing)) pthread_cond_wait(&all->wakeup, &all->lock);
    all->sleeping--;
    if (!all->wakeups) return false;
    all->wakeups--;
    return true;
}

/* The worker counts as searching before and after. The lock orders this against `share`, which
 * therefore either sees that nobody searches or has its task seen here. */
static void park(bsk_worker *worker) {
    bsk_workers *all = worker->all;
    pthread_mutex_lock(&all->lock);
    if (!all->shared.first && !BSK_PEEK(&all->closing)) {
        bool others_search = atomic_fetch_sub(&all->searching, 1) > 1;
        atomic_fetch_add(&all->parked, 1);
        bsk_watchdog_unwatch(worker);
        bool counted = all->poller == BSK_POLLER_FREE && !others_search ? sleep_in_poller(all)
                                                                        : sleep_on_condition(all);
        atomic_fetch_sub(&all->parked, 1);
        if (!counted) atomic_fetch_add(&all->searching, 1);
    }
    pthread_mutex_unlock(&all->lock);
}

/* NULL only at the end. */
static bsk_task *await_task(bsk_worker *worker) {
    bsk_workers *all = worker->all;
    atomic_fetch_add(&all->searching, 1);
    int64_t began_ns = bsk_real_ns();
    bsk_task *task = search(worker, began_ns, false);
    while (!task && !BSK_PEEK(&all->closing)) {
        park(worker);
        task = search(worker, began_ns, true);
    }
    atomic_fetch_sub(&all->searching, 1);
    bsk_spin_wait_ended(all->rt, began_ns + all->rt->spin_ns, bsk_real_ns());
    worker->unwatched_cycles = 0;
    /* Nobody was woken while we searched, so we must wake a worker for any work that is left. */
    if (atomic_load(&all->shared_waits) || (worker->watched && !bsk_run_queue_empty(&worker->ring)))
        wake_idle_worker(all);
    return task;
}

static bool others_wait(bsk_worker *worker) {
    return BSK_PEEK(&worker->next) || !bsk_run_queue_empty(&worker->ring) ||
           BSK_PEEK(&worker->all->shared_waits);
}

static void requeue(bsk_worker *worker, bsk_task *task) {
    if (others_wait(worker)) {
        run_later(worker, task);
        wake_idle_worker(worker->all);
    } else { /* out of thieves' reach, as moving it would gain nothing */
        atomic_store_explicit(&worker->next, task, memory_order_release);
    }
}

/* With turns of equal length a flooded actor's senders would fill the memory, since one handler can
 * send any amount. So the flooded actor gets most of this worker's time until it catches up.
 */
static void prioritise_flooded(bsk_worker *worker, bsk_task *flooded) {
    int64_t now_ns = bsk_real_ns();
    bsk_task *other = NULL;
    if (now_ns >= worker->priority_until_ns) {
        bsk_task *shared = take_shared(worker, 1);
        if (shared) run_later(worker, shared);
        bsk_run_queue_take(&worker->ring, &other, 1);
    }

    atomic_store_explicit(&worker->next, flooded, memory_order_release);
    worker->streak = 0;
    if (!bsk_run_queue_empty(&worker->ring)) wake_idle_worker(worker->all);
    if (!other) return;
    bsk_watchdog_watch(worker);
    if (bsk_run_task(other)) run_later(worker, other);
    int64_t then_ns = bsk_real_ns();
    worker->priority_until_ns =
        then_ns + BSK_MIN((then_ns - now_ns) * PRIORITY_FACTOR, LONGEST_PRIORITY_NS);
}

static void watch_if_needed(bsk_worker *worker, bsk_task *task) {
    if (is_inline(task) && ++worker->unwatched_cycles <= MOST_UNWATCHED_CYCLES) return;
    bsk_watchdog_watch(worker);
    if (!bsk_run_queue_empty(&worker->ring)) wake_idle_worker(worker->all);
}

static void *work(void *argument) {
    bsk_worker *worker = argument;
    bsk_this_thread = (bsk_thread){.thread_state = &worker->thread_state, .worker = worker};
    for (bsk_task *task; (task = own_task(worker)) || (task = await_task(worker));) {
        if (!worker->watched) watch_if_needed(worker, task);
        if (!bsk_run_task(task)) continue;
        bool flooded = BSK_CONTAINER(task, bsk_actor, task)->flooded;
        (flooded && !BSK_PEEK(&worker->next) ? prioritise_flooded : requeue)(worker, task);
    }
    return NULL;
}

static void detach(bsk_scheduler *scheduler, bsk_runtime *rt) {
    bsk_workers *all = BSK_CONTAINER(scheduler, bsk_workers, scheduler);
    pthread_mutex_lock(&all->lock);
    BSK_POKE(&all->closing, true);
    pthread_cond_broadcast(&all->wakeup);
    pthread_mutex_unlock(&all->lock);
    bsk_poll_interrupt(rt);
    bsk_watchdog_stop(all);
    for (uint32_t i = 0; i < all->started; i++) pthread_join(all->workers[i].thread, NULL);
}

static bsk_err attach(bsk_scheduler *scheduler, bsk_runtime *rt) {
    bsk_workers *all = BSK_CONTAINER(scheduler, bsk_workers, scheduler);
    bsk_err err = bsk_watchdog_start(all);
    if (err) return err;
    while (!err && all->started < all->count) {
        bsk_worker *worker = &all->workers[all->started];
        err = bsk_thread_start(&worker->thread, "bsk-worker", work, worker);
        if (!err) all->started++;
    }
    if (err) detach(scheduler, rt);
    return err;
}

bsk_err bsk_workers_new(bsk_runtime *rt, bsk_scheduler **out) {
    uint32_t count = rt->options.workers;
    bsk_workers *all = bsk_zalloc(&rt->mem, sizeof *all + count * sizeof(bsk_worker));
    *out = (bsk_scheduler *)all;
    if (!all) return bsk_no_memory();
    all->scheduler = (bsk_scheduler){sizeof(bsk_scheduler), attach, detach, schedule, NULL, true};
    all->rt = rt;
    all->count = count;
    bsk_mutex_init(&all->lock);
    bsk_condition_init(&all->wakeup);
    for (uint32_t i = 0; i < count; i++) {
        all->workers[i].all = all;
        all->workers[i].thread_state.rt = rt;
    }
    return BSK_OK;
}
