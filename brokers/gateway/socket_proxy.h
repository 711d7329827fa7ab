/* Owns a route's outside connections, and copies their bytes to and from libzmq.
 *
 * Left to itself libzmq 4.3 could hold a sender back only by a full receive queue, which is bounded
 * in messages, not bytes, and which makes it abort if a peer with heartbeats dies meanwhile. It
 * would also stop redialling for good after one bad handshake, and tell nobody of a peer's end.
 * So its queues are unbounded, and this stops reading instead. As the relay shares the routes'
 * thread, a route that reads its socket until it is empty always comes to an end. */
#ifndef GATEWAY_RELAY_H
#define GATEWAY_RELAY_H

#include "dialler.h"

typedef struct route route;

typedef struct {
    route *route;
    endpoint endpoint;
    task task;
    int listener; /* or -1 */
    dialler dialler;
    int64_t input_ends_ms;
    LIST_HEAD(, connection) connections;
    size_t count;
    bool held, shut;
} relay;

/* Listens, or begins to dial. The endpoint must have been set. */
bsk_err relay_open(relay *self, route *owner);

/* While it is held, nothing more comes in from outside. */
void relay_hold(relay *self, bool held);

/* Makes no more connections. */
void relay_shut(relay *self);

/* Ends each connection once its peer pauses, or else at that time. */
void relay_end_input(relay *self, int64_t latest_ms);

/* How many connections have bytes that their peers have not taken. */
size_t relay_count_stalled(const relay *self);

/* Accepts a relay that was never opened. */
void relay_close(relay *self);

#endif
