/* One attempt to link to a URL: look its host up, and try each of its addresses in turn. This is
 * the dialler's code, and runs in that actor's handlers. */
#ifndef BSK_NET_DIAL_H
#define BSK_NET_DIAL_H

#include "net/net.h"
#include "net/zmtp_probe.h"

typedef struct {
    const bsk_net *net;
    uint64_t tag; /* of its requests and its timer */
    bsk_destination destination;

    bsk_socket_addresses addresses;
    size_t tried;
    unsigned broken_handshakes;
    bsk_zmtp_probe probe;
    bsk_timer probe_timer;
} bsk_dial;

/* A timer's message, which says whose timer it is. */
typedef struct {
    uint64_t tag;
} bsk_dial_timer;
BSK_EXTERN_MESSAGE(bsk_dial_timer);
BSK_EXTERN_MESSAGE(bsk_socket_addresses);

/* The dial has succeeded when the actor gets bsk_linked under its tag. Give bsk_dial_continue all
 * other mail with that tag, its timer, and the readiness of its probe's descriptor. An error from
 * either function means that the dial has failed. */
bsk_err bsk_dial_start(bsk_ctx *ctx, bsk_dial *dial);
bsk_err bsk_dial_continue(bsk_ctx *ctx, bsk_dial *dial, bsk_msg mail);

#endif
