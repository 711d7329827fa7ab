/* What the routes `push` and `pub` share: the bus's messages go outside, and are acked once a
 * socket has them. A queue or a stream is consumed only while somebody is there to get its
 * messages. Each peer has a socket of its own, as a shared one would not say whose queue a message
 * is in. */
#ifndef GATEWAY_OUTLET_H
#define GATEWAY_OUTLET_H

#include "route.h"

enum { OUTLET_BATCH = 256 };

typedef struct outlet outlet;

/* Each kind's state for a peer begins with this. */
typedef struct recipient {
    LIST_ENTRY(recipient) link;
    outlet *outlet;
    inner_socket socket;
    quota *quota;
    task task; /* a send may swallow the socket's wake-up, so wake this after one */
} recipient;

/* Each kind's own state begins with this. */
struct outlet {
    route base;
    /* False if there is no room; the route's task then runs again when there may be. */
    bool (*send)(outlet *self, const bsk_delivery *delivery);
    int64_t patience_ms; /* of its consumer, on a topic */
    LIST_HEAD(, recipient) recipients;
    bsk_consumer *consumer;
    bsk_delivery *batch[OUTLET_BATCH];
    size_t next, count;
    int64_t warn_ms; /* of a stall; 0 if there is none */
    bool has_warned;
};

/* Set `send` and `patience_ms` first. */
bsk_err outlet_open(outlet *self);

void outlet_run(outlet *self, bool has_peer, bool has_room);
bool outlet_is_done(route *base);
void outlet_close(route *base);

/* As a kind's `join` and `leave`. *peer is a zeroed struct of `size` bytes, whose task is `run`. */
bsk_err outlet_join(route *base, size_t size, int socket_type, void (*run)(void *peer),
                    const inner_socket **socket, void **peer);
void outlet_leave(recipient *gone);

#endif
