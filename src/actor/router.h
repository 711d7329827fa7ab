/* The keyed router, for the library's own use. */
#ifndef BSK_ACTOR_ROUTER_H
#define BSK_ACTOR_ROUTER_H

#include <busker/router.h>

/* As bsk_spawn_router, but beside the root, as bsk_spawn_service is. */
bsk_err bsk_spawn_service_router(bsk_runtime *rt, bsk_state child,
                                 const bsk_router_options *routing,
                                 const bsk_spawn_options *own_options, bsk_pid *out);

#endif
