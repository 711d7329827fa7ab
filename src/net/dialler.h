/* The dialler: one actor for each network, which turns a URL, a node's id or a node's name into a
 * link. For an id it dials where it found that node before. Otherwise, and for a name, it tries the
 * fixed peers and the directory together. */
#ifndef BSK_NET_DIALLER_H
#define BSK_NET_DIALLER_H

#include "net/links.h"

/* An ask that dials once, and is answered with bsk_linked. */
BSK_EXTERN_MESSAGE(bsk_destination);

/* An ask, answered with bsk_linked. It is tried again after transient failures. The last try begins
 * BSK_LAST_TRY_MS before the deadline, so that the caller learns why it failed. */
enum { BSK_LAST_TRY_MS = 50 };
typedef struct {
    char name[BSK_NAME_MAX + 1]; /* a node's; if it is empty, any node at `destination` will do */
    bsk_destination destination;
    int64_t deadline_ms;
} bsk_link_wanted;
BSK_EXTERN_MESSAGE(bsk_link_wanted);

/* Tells the dialler where a node is, and which key it has. The sender must be sure of both. */
typedef struct {
    bsk_node node;
    bsk_destination destination;
} bsk_node_address;
BSK_EXTERN_MESSAGE(bsk_node_address);

/* Spawns it held, since the dialler and the transport each need the other's PID before they run. */
bsk_err bsk_dialler_spawn_held(bsk_net *net, bsk_actor **out);

#endif
