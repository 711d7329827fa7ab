/* Polling for a moment before parking, since waking a thread costs more than a quick answer takes.
 * Polling that ends in parking is wasted, so a thread polls only while its waits are short. */
#ifndef BSK_ACTOR_SCHED_SPIN_WAIT_H
#define BSK_ACTOR_SCHED_SPIN_WAIT_H

#include "actor/core.h"

/* A long wait outweighs three short ones, and it takes two in a row to stop the polling. */
enum { BSK_LONG_WAIT_WEIGHT = 3, BSK_MOST_LONG_WAITS = 8, BSK_POLLS_UP_TO = 4 };

/* A round trip with a sync in it takes a few hundred microseconds, and twice that if the cores fall
 * asleep meanwhile. */
static inline int64_t bsk_cond_spin_ns(const bsk_cond_lock *lock, const bsk_runtime *rt) {
    enum { ROUND_TRIP_FACTOR = 5 };
    return rt->spin_ns * (lock->awaits_round_trips ? ROUND_TRIP_FACTOR : 1);
}

/* Yields, unless it is time to stop polling, and brings *now_ns up to date.
 *
 * A yield that takes long means that the cores are crowded. Then polling only takes them from
 * others, and puts this thread behind them all, so the runtime stops spinning for a while. */
static inline bool bsk_spin_wait(bsk_runtime *rt, int64_t until_ns, int64_t *now_ns) {
    enum { LONG_YIELD_NS = 1000000, BACKOFF = 64, LONGEST_BACKOFF_NS = 1000000000 };
    int64_t before_ns = *now_ns;
    if (bsk_this_thread.long_waits > BSK_POLLS_UP_TO || before_ns >= until_ns ||
        before_ns < BSK_PEEK(&rt->crowded_until_ns))
        return false;
    sched_yield();
    *now_ns = bsk_real_ns();
    int64_t took_ns = *now_ns - before_ns;
    if (took_ns > LONG_YIELD_NS)
        BSK_POKE(&rt->crowded_until_ns, *now_ns + BSK_MIN(took_ns * BACKOFF, LONGEST_BACKOFF_NS));
    return true;
}

/* Notes that a wait, in which polling was allowed up to until_ns, has ended. Parking lengthens a
 * wait, here and in the threads that answer it, so one that was a little longer counts as short. */
static inline void bsk_spin_wait_ended(const bsk_runtime *rt, int64_t until_ns, int64_t now_ns) {
    unsigned *long_waits = &bsk_this_thread.long_waits;
    if (now_ns > until_ns + rt->spin_ns)
        *long_waits = BSK_MIN(*long_waits + BSK_LONG_WAIT_WEIGHT, BSK_MOST_LONG_WAITS);
    else if (*long_waits) --*long_waits;
}

#endif
