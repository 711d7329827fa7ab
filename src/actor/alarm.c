#include "actor/alarm.h"

#include "base/clock.h"
#include "base/options.h"

BSK_MESSAGE(bsk_alarm_rang);

bsk_err bsk_alarm_set(bsk_ctx *ctx, bsk_alarm *alarm, int64_t at_ms) {
    if (at_ms == BSK_NEVER || (alarm->timer && alarm->at_ms <= at_ms)) return BSK_OK;
    bsk_cancel(ctx, alarm->timer);
    alarm->at_ms = at_ms;
    int64_t delay_ms = at_ms - bsk_now_ms(ctx);
    bsk_msg rang = BSK_MSG(bsk_alarm_rang, &(bsk_alarm_rang){0});
    return bsk_after(ctx, BSK_MAX(delay_ms, 0), rang, &alarm->timer);
}
