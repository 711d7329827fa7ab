#include "actor/sched/inline.h"

#include "actor/sched/poller.h"
#include "actor/sched/spin_wait.h"
#include "actor/sched/workers.h"

enum {
    MOST_CYCLES = 32,      /* after these, the work is clearly not all for this thread */
    BURST_GAP_NS = 100000, /* sends that are closer than this, with no wait between, are a burst */
};

void bsk_allow_inline(bsk_ctx *ctx) {
    atomic_fetch_or_explicit(&ctx->actor->traits, BSK_TRAIT_INLINE, memory_order_relaxed);
}

void bsk_inline_hand_over(bsk_inline_queue *queue) {
    if (queue->tasks.first) bsk_workers_share(queue->rt, queue->tasks);
    queue->tasks = (bsk_task_queue){0};
}

bsk_inline_queue *bsk_begin_delay(void) {
    bsk_thread *thread = &bsk_this_thread;
    bsk_inline_queue *paused = thread->woken;
    if (thread->worker) bsk_watchdog_watch(thread->worker);
    if (paused) bsk_inline_hand_over(paused);
    bsk_inline_stop_collecting();
    return paused;
}

void bsk_end_delay(bsk_inline_queue *paused) {
    bsk_this_thread.woken = paused;
}

/* An actor with more than one cycle of work goes to the workers. */
static void run_first(bsk_inline_queue *queue) {
    bsk_saved_detail callers = bsk_save_detail();
    bsk_task *task = bsk_task_queue_take(&queue->tasks);
    queue->cycles++;
    if (bsk_run_task(task)) {
        task->next = NULL;
        bsk_workers_share(queue->rt, (bsk_task_queue){task, task, 1});
        queue->woke_worker = true;
    }
    bsk_restore_detail(&callers);
}

void bsk_inline_finish(bsk_inline_queue queue) {
    bsk_thread *thread = &bsk_this_thread;
    int64_t now_ns = bsk_real_ns();
    bool in_burst = now_ns < thread->burst_until_ns;
    thread->burst_until_ns = now_ns + BURST_GAP_NS;
    if (!in_burst && bsk_inline_collect(&queue, queue.rt)) {
        while (queue.tasks.first && queue.cycles < MOST_CYCLES) run_first(&queue);
        bsk_inline_stop_collecting();
    }
    bsk_inline_hand_over(&queue);
}

static void sleep_on_descriptors(bsk_cond_lock *lock, unsigned seen, bsk_runtime *rt, int64_t ns) {
    pthread_mutex_lock(&lock->mutex);
    bool unchanged = BSK_PEEK(&lock->changes) == seen;
    if (unchanged) lock->sleeps_in = rt;
    pthread_mutex_unlock(&lock->mutex);
    if (!unchanged) return;
    bsk_descriptors_poll(rt, ns);
    pthread_mutex_lock(&lock->mutex);
    if (!lock->sleeps_in) bsk_descriptors_clear_interrupt(rt);
    lock->sleeps_in = NULL;
    pthread_mutex_unlock(&lock->mutex);
}

void bsk_inline_wait(bsk_cond_lock *lock, unsigned seen, bsk_inline_queue queue, int64_t began_ns,
                     int64_t deadline_ns) {
    bsk_runtime *rt = queue.rt;
    bool collects = rt->own_scheduler && bsk_inline_collect(&queue, rt);
    /* Before anything is sent, so that the answer cannot wake a worker. */
    bool attends = collects && lock->awaits_links && bsk_descriptors_claim(rt);
    bsk_this_thread.burst_until_ns = 0;
    queue.woke_worker = false;
    for (int64_t now_ns = began_ns; BSK_PEEK(&lock->changes) == seen && now_ns < deadline_ns;) {
        if (queue.cycles >= MOST_CYCLES) break;
        if (collects && queue.tasks.first) {
            run_first(&queue);
            continue;
        }
        /* What arrives is for other actors, which a worker reaches with one hand-off fewer. */
        if (attends && queue.woke_worker) break;
        if (bsk_spin_wait(rt, began_ns + bsk_cond_spin_ns(lock, rt), &now_ns)) {
            if (attends) bsk_descriptors_poll(rt, 0);
        } else if (attends) {
            sleep_on_descriptors(lock, seen, rt, deadline_ns - now_ns);
            now_ns = bsk_real_ns();
        } else {
            break;
        }
    }
    if (attends) bsk_descriptors_release(rt);
    if (collects) bsk_inline_stop_collecting();
    bsk_inline_hand_over(&queue);
}
