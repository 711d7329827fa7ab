/* The transport, which is the runtime's dispatcher: the one actor that owns the sockets, and joins
 * them to the link protocol through its back ends (backend.h). With every connection in one place,
 * rival links are settled with no further messages. */
#ifndef BSK_NET_TRANSPORT_H
#define BSK_NET_TRANSPORT_H

#include "net/net.h"

/* An ask, answered with bsk_linked. It makes one attempt. BSK_EUNKNOWN means that the peer broke
 * the handshake off without giving a reason. */
typedef struct {
    bsk_socket_address address;
    bool has_key;
    bsk_curve_key key;
} bsk_dial_address;
BSK_EXTERN_MESSAGE(bsk_dial_address);

/* The dialler gets a bsk_outgoing for each node that has mail and no link. It makes a link,
 * or sends this back. */
typedef struct {
    bsk_node node;
    char reason[BSK_TEXT_MAX];
} bsk_no_route;
BSK_EXTERN_MESSAGE(bsk_no_route);

/* That node has that key, whoever may have claimed its id. */
typedef struct {
    bsk_node node;
    bsk_curve_key key;
} bsk_node_key;
BSK_EXTERN_MESSAGE(bsk_node_key);

typedef struct {
    char unused;
} bsk_rights_changed;
BSK_EXTERN_MESSAGE(bsk_rights_changed);

bsk_err bsk_transport_spawn(bsk_net *net, bsk_pid *out);

#endif
