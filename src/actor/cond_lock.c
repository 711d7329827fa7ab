#include "actor/cond_lock.h"

#include "actor/sched/inline.h"
#include "actor/sched/poller.h"
#include "actor/sched/spin_wait.h"

void bsk_cond_lock_init(bsk_cond_lock *lock) {
    *lock = (bsk_cond_lock){0};
    bsk_mutex_init(&lock->mutex);
    bsk_condition_init(&lock->changed);
}

static bsk_inline_queue release_and_take_woken(bsk_cond_lock *lock) {
    bsk_inline_queue woken = lock->woken;
    lock->woken = (bsk_inline_queue){0};
    pthread_mutex_unlock(&lock->mutex);
    return woken;
}

void bsk_cond_release_and_run(bsk_cond_lock *lock) {
    bsk_inline_finish(release_and_take_woken(lock));
}

bsk_err bsk_cond_send(bsk_cond_lock *lock, bsk_runtime *rt, bsk_pid sender, bsk_pid to,
                      bsk_msg msg) {
    bool collects = bsk_inline_collect(&lock->woken, rt);
    bsk_err err = bsk_send_exempt(&rt->outside, sender, to, msg);
    if (collects) bsk_inline_stop_collecting();
    return err;
}

void bsk_cond_hand_over(bsk_cond_lock *lock) {
    bsk_inline_hand_over(&lock->woken);
}

void bsk_cond_note_change(bsk_cond_lock *lock) {
    BSK_POKE(&lock->changes, BSK_PEEK(&lock->changes) + 1);
    if (lock->sleeps_in) bsk_descriptors_interrupt(lock->sleeps_in);
    lock->sleeps_in = NULL;
}

static void wait_for_change(bsk_cond_lock *lock, bsk_runtime *rt, int64_t most_ns) {
    unsigned seen = BSK_PEEK(&lock->changes);
    int64_t began_ns = bsk_real_ns(), deadline_ns = bsk_later(began_ns, most_ns, 1);
    lock->woken.rt = rt;
    bsk_inline_wait(lock, seen, release_and_take_woken(lock), began_ns, deadline_ns);
    bsk_cond_acquire(lock);
    int64_t now_ns = bsk_real_ns();
    if (BSK_PEEK(&lock->changes) == seen && now_ns < deadline_ns) {
        lock->parked++;
        bsk_condition_wait_ns(&lock->changed, &lock->mutex, deadline_ns - now_ns);
        lock->parked--;
        now_ns = bsk_real_ns();
    }
    bsk_spin_wait_ended(rt, began_ns + bsk_cond_spin_ns(lock, rt), now_ns);
}

bool bsk_cond_wait(bsk_cond_lock *lock, bsk_wait *wait) {
    if (wait->timeout_ms <= 0) return false;
    bsk_runtime *rt = wait->rt;
    int64_t now = bsk_clock_ns(rt);
    if (!wait->deadline_ns) wait->deadline_ns = bsk_later(now, wait->timeout_ms, BSK_MS_NS);
    if (now >= wait->deadline_ns) return false;
    if (rt->scheduler->drive) {
        bsk_cond_release(lock);
        rt->scheduler->drive(rt->scheduler, wait->deadline_ns);
        bsk_cond_acquire(lock);
    } else {
        wait_for_change(lock, rt, wait->deadline_ns - now);
    }
    return true;
}

void bsk_sleep(bsk_runtime *rt, int64_t ms) {
    bsk_cond_lock quiet;
    bsk_cond_lock_init(&quiet);
    bsk_wait wait = {.rt = rt, .timeout_ms = ms};
    bsk_cond_acquire(&quiet);
    while (bsk_cond_wait(&quiet, &wait)) continue;
    bsk_cond_release(&quiet);
}

bsk_err bsk_may_block(int64_t timeout_ms) {
    const bsk_actor *running = bsk_this_thread.running;
    if (timeout_ms <= 0 || !running || (running->traits & BSK_TRAIT_BLOCKING)) return BSK_OK;
    return bsk_fail(BSK_EBLOCKING,
                    "a handler of %s would block: use a timeout of 0, or spawn it with .blocking",
                    running->type->name);
}
