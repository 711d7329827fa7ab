/* What the routes `push` and `pub` share: the bus's messages go outside, and are acked once a
 * socket has them. A queue or a stream is consumed only while a peer is connected. Each peer has a
 * socket of its own, as a shared one would not say whose queue a message is in. */
#ifndef GATEWAY_OUTBOUND_H
#define GATEWAY_OUTBOUND_H

#include "route.h"

enum { OUTBOUND_BATCH = 256 };

typedef struct outbound outbound;

/* Each kind's state for a peer begins with this. */
typedef struct recipient {
    bsk_item link;
    outbound *outbound;
    inner_socket socket;
    quota *quota;
    task task; /* a send may swallow the socket's wake-up, so wake this after one */
} recipient;

/* Each kind's own state begins with this. */
struct outbound {
    route base;
    /* False if there is no room; the route's task then runs again when there may be. */
    bool (*send)(outbound *self, const bsk_delivery *delivery);
    bool (*has_room)(outbound *self); /* for another message; if NULL, there always is */
    int64_t patience_ms;              /* of its consumer, on a topic */
    bsk_list recipients;
    bsk_consumer *consumer;
    bsk_delivery *batch[OUTBOUND_BATCH];
    size_t next, count;
    int64_t warn_ms; /* when to warn of a stall; 0 if there is none */
    bool has_warned;
};

/* Set `send`, `has_room` and `patience_ms` first. */
bsk_err outbound_open(outbound *self);

void outbound_run(outbound *self, bool has_peer);
void outbound_stop(route *base);
bool outbound_is_done(route *base);
void outbound_close(route *base);

/* As a kind's `join` and `leave`. *peer is a zeroed struct of `size` bytes, whose task is `run`. */
bsk_err outbound_join(route *base, size_t size, int socket_type, void (*run)(void *peer),
                      const inner_socket **socket, void **peer);
void outbound_leave(recipient *gone);

#endif
