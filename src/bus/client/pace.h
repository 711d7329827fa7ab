/* How many messages a consumer prefetches: one at first, and then about what its application takes
 * in a tenth of a second. Time in which the application had nothing to do is left out. */
#ifndef BSK_BUS_CLIENT_PACE_H
#define BSK_BUS_CLIENT_PACE_H

#include <busker/common.h>

typedef struct {
    uint32_t prefetch, most;
    uint64_t takes;   /* since `since_ms` */
    int64_t since_ms; /* moved on by the time spent idle */
    int64_t idle_since_ms;
    bool idle;
} bsk_pace;

static inline bsk_pace bsk_pace_new(uint32_t most) {
    return (bsk_pace){.prefetch = 1, .most = most, .idle = true};
}

/* Whether enough has been taken to judge by. Ask before counting a take, since the work on that
 * message has yet to be timed. */
static inline bool bsk_pace_has_sample(const bsk_pace *pace) {
    return 2 * pace->takes >= pace->prefetch;
}

/* Sets `prefetch` from the takes so far. It at most doubles. */
void bsk_pace_update(bsk_pace *pace, int64_t now_ms);

/* The same, but only if the takes so far have been slow. */
void bsk_pace_update_if_slow(bsk_pace *pace, int64_t now_ms);

void bsk_pace_begin_idle(bsk_pace *pace, int64_t now_ms);
void bsk_pace_end_idle(bsk_pace *pace, int64_t now_ms);

#endif
