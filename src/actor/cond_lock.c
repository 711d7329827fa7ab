#include "actor/cond_lock.h"

#include "actor/sched/spin_wait.h"

void bsk_monitor_init(bsk_monitor *monitor) {
    *monitor = (bsk_monitor){0};
    bsk_mutex_init(&monitor->mutex);
    bsk_condition_init(&monitor->changed);
}

static void spin(bsk_monitor *monitor, unsigned seen, bsk_runtime *rt, int64_t most_ns) {
    int64_t began_ns = bsk_real_ns(), now_ns = began_ns;
    while (BSK_PEEK(&monitor->changes) == seen && now_ns - began_ns < most_ns)
        if (!bsk_linger(rt, began_ns, &now_ns)) return;
}

bool bsk_monitor_wait(bsk_monitor *monitor, bsk_wait *wait) {
    if (wait->timeout_ms <= 0) return false;
    bsk_runtime *rt = wait->rt;
    int64_t now = bsk_clock_ns(rt);
    if (!wait->deadline_ns) wait->deadline_ns = bsk_later(now, wait->timeout_ms, BSK_MS_NS);
    if (now >= wait->deadline_ns) return false;

    unsigned seen = BSK_PEEK(&monitor->changes);
    bsk_monitor_unlock(monitor);
    if (rt->scheduler->drive) rt->scheduler->drive(rt->scheduler, wait->deadline_ns);
    else spin(monitor, seen, rt, wait->deadline_ns - now);
    bsk_monitor_lock(monitor);
    if (rt->scheduler->drive || BSK_PEEK(&monitor->changes) != seen) return true;

    monitor->parked++;
    bsk_condition_wait_ns(&monitor->changed, &monitor->mutex, wait->deadline_ns - now);
    monitor->parked--;
    return true;
}

void bsk_sleep(bsk_runtime *rt, int64_t ms) {
    bsk_monitor quiet;
    bsk_monitor_init(&quiet);
    bsk_wait wait = {.rt = rt, .timeout_ms = ms};
    bsk_monitor_lock(&quiet);
    while (bsk_monitor_wait(&quiet, &wait)) continue;
    bsk_monitor_unlock(&quiet);
}

bsk_err bsk_may_block(int64_t timeout_ms) {
    const bsk_actor *running = bsk_this_thread.running;
    if (timeout_ms <= 0 || !running || (running->traits & BSK_TRAIT_BLOCKING)) return BSK_OK;
    return bsk_fail(BSK_EBLOCKING,
                    "a handler of %s would block: use a timeout of 0, or spawn it with .blocking",
                    running->type->name);
}
