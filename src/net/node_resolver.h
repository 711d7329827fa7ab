/* Turns a node's id or name into a link. It dials where it found the node before, or else tries the
 * fixed peers and the directory together. It also answers bsk_destination, by dialling. */
#ifndef BSK_NET_NODE_RESOLVER_H
#define BSK_NET_NODE_RESOLVER_H

#include "actor/internal.h"
#include "net/links.h"

/* An ask, answered with bsk_linked. */
typedef struct {
    char name[BSK_NAME_MAX + 1];
} bsk_locate_name;
BSK_EXTERN_MESSAGE(bsk_locate_name);

/* Spawns it held, since it and the transport each need the other's PID before they run. */
bsk_err bsk_node_resolver_hold(bsk_net *net, bsk_actor **out);

#endif
