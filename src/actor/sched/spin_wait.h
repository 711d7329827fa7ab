/* Polling for a moment before parking, since waking a thread costs more than most answers take. */
#ifndef BSK_ACTOR_SCHED_SPIN_WAIT_H
#define BSK_ACTOR_SCHED_SPIN_WAIT_H

#include "actor/core.h"

/* Yields, unless polling that began at began_ns should end, and brings *now_ns up to date.
 *
 * A yield that takes long means that the cores are crowded. Then polling only takes them from
 * others, and puts this thread behind them all, so the runtime stops spinning for a while. */
static inline bool bsk_spin_wait(bsk_runtime *rt, int64_t began_ns, int64_t *now_ns) {
    enum { LONG_YIELD_NS = 1000000, BACKOFF = 64, LONGEST_BACKOFF_NS = 1000000000 };
    int64_t before_ns = *now_ns;
    if (before_ns >= began_ns + rt->spin_ns || before_ns < BSK_PEEK(&rt->crowded_until_ns))
        return false;
    sched_yield();
    *now_ns = bsk_real_ns();
    int64_t took_ns = *now_ns - before_ns;
    if (took_ns > LONG_YIELD_NS)
        BSK_POKE(&rt->crowded_until_ns, *now_ns + BSK_MIN(took_ns * BACKOFF, LONGEST_BACKOFF_NS));
    return true;
}

#endif
