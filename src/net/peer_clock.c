#include "net/peer_clock.h"

#include "base/options.h"

enum { JUMP_MS = 20 };
#define LARGEST_MS (INT64_MAX / 4) /* so that no sum overflows */

bool bsk_peer_clock_hear(bsk_peer_clock *clock, uint64_t clock_ms, uint64_t echo_ms,
                         int64_t now_ms) {
    if (!clock_ms || clock_ms > LARGEST_MS || echo_ms > LARGEST_MS) return false;
    int64_t most_ms = now_ms - (int64_t)clock_ms, least_ms = (int64_t)echo_ms - (int64_t)clock_ms;
    int64_t offset_ms = clock->known ? clock->offset_ms : most_ms;
    if (echo_ms) offset_ms = BSK_MAX(offset_ms, least_ms);
    offset_ms = BSK_MIN(offset_ms, most_ms);
    bool changed = !clock->known || offset_ms != clock->offset_ms;
    /* Our clock may have stood still. The peer takes our mail for older than it is until told. */
    if (!clock->known || offset_ms < clock->offset_ms - JUMP_MS) clock->tell_ms = 0;
    clock->known = true;
    clock->offset_ms = offset_ms;
    clock->latest_offset_ms = most_ms;
    return changed;
}

uint64_t bsk_peer_clock_echo(const bsk_peer_clock *clock, int64_t now_ms) {
    return clock->known ? (uint64_t)(now_ms - clock->latest_offset_ms) : 0;
}
