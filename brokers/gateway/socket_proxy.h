/* Owns a route's outside connections, and copies their bytes to and from libzmq.
 *
 * Left to itself libzmq 4.3 could hold a sender back only by a full receive queue, which is bounded
 * in messages, not bytes, and which makes it abort if a peer with heartbeats dies meanwhile. It
 * would also stop redialling for good after one bad handshake, and tell nobody of a peer's end.
 * So libzmq's queues are unbounded, and the proxy stops reading instead. The proxy runs on the
 * routes' thread, so no input arrives while a route reads its socket until it is empty. */
#ifndef GATEWAY_SOCKET_PROXY_H
#define GATEWAY_SOCKET_PROXY_H

#include "dialler.h"

typedef struct route route;

typedef struct {
    route *route;
    endpoint endpoint;
    task task;
    int listener; /* or -1 */
    dialler dialler;
    int64_t input_ends_ms;
    bsk_list connections;
    size_t count;
    bool paused, stopped;
} socket_proxy;

/* Listens, or begins to dial. The endpoint must have been set. */
bsk_err socket_proxy_open(socket_proxy *self, route *owner);

/* While the proxy is paused, it reads nothing from peers and makes no connections. */
void socket_proxy_pause(socket_proxy *self, bool paused);

/* Makes no more connections. */
void socket_proxy_stop(socket_proxy *self);

/* Ends each connection once its peer pauses, or else at that time. */
void socket_proxy_end_input(socket_proxy *self, int64_t latest_ms);

/* How many connections have bytes that their peers have not taken. */
size_t socket_proxy_count_stalled(const socket_proxy *self);

/* Accepts a proxy that was never opened. */
void socket_proxy_close(socket_proxy *self);

#endif
