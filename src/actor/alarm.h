/* One timer for an actor with many deadlines. It is moved only to an earlier time, so that a
 * deadline which keeps receding costs nothing; the actor may therefore be woken early. */
#ifndef BSK_ACTOR_ALARM_H
#define BSK_ACTOR_ALARM_H

#include <busker/timer.h>

typedef struct {
    bsk_timer timer;
    int64_t at_ms;
} bsk_alarm;

typedef struct {
    char unused;
} bsk_alarm_rang;
BSK_EXTERN_MESSAGE(bsk_alarm_rang);

/* The actor gets bsk_alarm_rang by at_ms, on bsk_now_ms's clock. BSK_NEVER asks nothing. */
bsk_err bsk_alarm_set(bsk_ctx *ctx, bsk_alarm *alarm, int64_t at_ms);

/* The first thing to do when it has rung. */
static inline void bsk_alarm_heard(bsk_alarm *alarm) {
    alarm->timer = 0;
}

#endif
