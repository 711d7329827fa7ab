/* A remote dispatcher with no sockets: it links runtimes of one process, and can cut the links.
 * Mail is encoded and credited just as over a network. */
#ifndef BUSKER_HUB_H
#define BUSKER_HUB_H

#include <busker/runtime.h>

typedef struct bsk_hub bsk_hub;

/* Owner: the caller, who frees it after shutting down its runtimes. */
BSK_API bsk_err bsk_hub_new(bsk_hub **out);
BSK_API void bsk_hub_free(bsk_hub *hub);

/* Makes the hub the runtime's dispatcher. It can then reach every other member by node id. */
BSK_API bsk_err bsk_hub_join(bsk_hub *hub, bsk_runtime *rt);

/* Ends the link between two members, losing what is on its way, and allows no new one until it is
 * healed. Each end learns of it in its own time. */
BSK_API bsk_err bsk_hub_cut(bsk_hub *hub, bsk_node a, bsk_node b);
BSK_API void bsk_hub_heal(bsk_hub *hub, bsk_node a, bsk_node b);

#endif
