/* The system's clocks and randomness, and sums of times that cannot overflow. */
#ifndef BSK_BASE_CLOCK_H
#define BSK_BASE_CLOCK_H

#include <busker/host.h>

#define BSK_MS_NS INT64_C(1000000)
#define BSK_SECOND_NS INT64_C(1000000000)
#define BSK_NEVER INT64_MAX

/* Real monotonic time: for parking threads, even if the program has set its own clock. */
int64_t bsk_real_ns(void);

/* That clock's monotonic time, up to a few milliseconds late, at a fraction of the cost. */
int64_t bsk_coarse_ns(const bsk_clock *clock);

void bsk_default_clock(bsk_clock *clock);
void bsk_default_random(bsk_random *random);

/* The next of the sequence that *state's first value determines. */
uint64_t bsk_seeded_random(uint64_t *state);

/* `count` units after `now`; BSK_NEVER if that is too large. A negative count is 0. */
static inline int64_t bsk_later(int64_t now, int64_t count, int64_t unit) {
    int64_t span, sum;
    if (count <= 0) return now;
    if (count == BSK_FOREVER || __builtin_mul_overflow(count, unit, &span)) return BSK_NEVER;
    return __builtin_add_overflow(now, span, &sum) ? BSK_NEVER : sum;
}

#endif
