/* src/net carries the actors' mail between nodes, over ZeroMQ. It may use base/ and actor/.
 *
 * The transport (transport.h) owns the sockets and runs the link protocol (links.h) on them. The
 * dialler (dialler.h) makes links on demand. A resolver (resolver.h) turns an actor's name into its
 * PID. The directory (directory.h) lists nodes. All are ordinary actors on the runtime's workers;
 * only host look-ups use a blocking pool, and libzmq, once it is needed, has its own I/O thread.
 *
 * This header has what those actors share. It is filled in before any of them needs it. */
#ifndef BSK_NET_NET_H
#define BSK_NET_NET_H

#include "actor/internal.h"
#include "net/backend.h"

struct bsk_net {
    bsk_cleanup cleanup;
    bsk_runtime *rt;
    bsk_net_settings settings;
    bsk_sockets sockets;
    bsk_listeners listeners;
    bsk_backend *backends[BSK_BACKENDS]; /* they outlive the transport, to linger */
    bsk_pid transport, dialler;
    bsk_pid directory_resolver; /* BSK_NO_PID if there is no directory */
};

#endif
