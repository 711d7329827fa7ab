/* What the network's actors share. It is complete before any of them needs it. */
#ifndef BSK_NET_NET_H
#define BSK_NET_NET_H

#include "actor/internal.h"
#include "net/sockets.h"

struct bsk_net {
    bsk_cleanup cleanup;
    bsk_runtime *rt;
    bsk_net_settings settings;
    bsk_sockets sockets;
    bsk_pid transport, node_resolver;
    bsk_pid directory_resolver; /* BSK_NO_PID if there is no directory */
};

/* Asks `actor` again and again, with growing pauses, while it fails in a way that may pass. At the
 * timeout the result is its last failure. Blocks. */
bsk_err bsk_keep_asking(bsk_runtime *rt, bsk_pid actor, bsk_msg msg, int64_t timeout_ms,
                        bsk_out reply);

#endif
