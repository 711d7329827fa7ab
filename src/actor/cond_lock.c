#include "actor/cond_lock.h"

#include "actor/sched/spin_wait.h"

void bsk_cond_lock_init(bsk_cond_lock *lock) {
    *lock = (bsk_cond_lock){0};
    bsk_mutex_init(&lock->mutex);
    bsk_condition_init(&lock->changed);
}

static void spin(bsk_cond_lock *lock, unsigned seen, bsk_runtime *rt, int64_t most_ns) {
    int64_t began_ns = bsk_real_ns(), now_ns = began_ns;
    while (BSK_PEEK(&lock->changes) == seen && now_ns - began_ns < most_ns)
        if (!bsk_spin_wait(rt, began_ns, &now_ns)) return;
}

bool bsk_cond_wait(bsk_cond_lock *lock, bsk_wait *wait) {
    if (wait->timeout_ms <= 0) return false;
    bsk_runtime *rt = wait->rt;
    int64_t now = bsk_clock_ns(rt);
    if (!wait->deadline_ns) wait->deadline_ns = bsk_later(now, wait->timeout_ms, BSK_MS_NS);
    if (now >= wait->deadline_ns) return false;

    unsigned seen = BSK_PEEK(&lock->changes);
    bsk_cond_release(lock);
    if (rt->scheduler->drive) rt->scheduler->drive(rt->scheduler, wait->deadline_ns);
    else spin(lock, seen, rt, wait->deadline_ns - now);
    bsk_cond_acquire(lock);
    if (rt->scheduler->drive || BSK_PEEK(&lock->changes) != seen) return true;

    lock->parked++;
    bsk_condition_wait_ns(&lock->changed, &lock->mutex, wait->deadline_ns - now);
    lock->parked--;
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
