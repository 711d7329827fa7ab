#include "bus/client/pace.h"

#include "base/options.h"

enum { PERIOD_MS = 100 };

static int64_t busy_until(const bsk_pace *pace, int64_t now_ms) {
    return pace->idle ? pace->idle_since_ms : now_ms;
}

void bsk_pace_update(bsk_pace *pace, int64_t now_ms) {
    int64_t busy_ms = busy_until(pace, now_ms) - pace->since_ms;
    uint64_t wanted = BSK_MIN(2 * (uint64_t)pace->prefetch, pace->most);
    if (busy_ms > 0) wanted = BSK_MIN(wanted, pace->takes * PERIOD_MS / (uint64_t)busy_ms);
    pace->prefetch = (uint32_t)BSK_MAX(wanted, 1);
    pace->takes = 0;
    pace->since_ms += busy_ms;
}

void bsk_pace_update_if_slow(bsk_pace *pace, int64_t now_ms) {
    if (busy_until(pace, now_ms) - pace->since_ms >= PERIOD_MS) bsk_pace_update(pace, now_ms);
}

void bsk_pace_begin_idle(bsk_pace *pace, int64_t now_ms) {
    if (!pace->idle) pace->idle_since_ms = now_ms;
    pace->idle = true;
}

void bsk_pace_end_idle(bsk_pace *pace, int64_t now_ms) {
    if (pace->idle) pace->since_ms += now_ms - pace->idle_since_ms;
    pace->idle = false;
}
