/* How a link relates the other node's monotonic clock to ours, so that mail can say when it was
 * sent. Frames carry the sender's clock, and an echo of the receiver's. A frame was sent no later
 * than it is read, and no earlier than its echo says. The estimate moves only as far as those two
 * bounds force it: so a frame that has waited in a socket does not disturb it, and it still follows
 * a clock that drifts or has been suspended. */
#ifndef BSK_NET_PEER_CLOCK_H
#define BSK_NET_PEER_CLOCK_H

#include <stdbool.h>
#include <stdint.h>

/* Zeroed, it knows nothing. */
typedef struct {
    bool known;
    int64_t offset_ms;        /* our clock less the peer's */
    int64_t latest_offset_ms; /* the same by the latest frame alone, however long that waited */
    int64_t tell_ms;          /* frames that are sent from then on should carry our clock */
} bsk_peer_clock;

/* Takes the two fields of a frame, which are 0 if absent. Returns whether `offset_ms` changed. */
bool bsk_peer_clock_hear(bsk_peer_clock *clock, uint64_t clock_ms, uint64_t echo_ms,
                         int64_t now_ms);

/* The echo for a frame that is sent now. */
uint64_t bsk_peer_clock_echo(const bsk_peer_clock *clock, int64_t now_ms);

#endif
