/* The keyed router, for the library's own use. */
#ifndef BSK_ACTOR_ROUTER_H
#define BSK_ACTOR_ROUTER_H

#include <busker/router.h>

/* As bsk_spawn_router, but beside the root, as bsk_spawn_service is. */
bsk_err bsk_spawn_service_router(bsk_runtime *rt, bsk_state child,
                                 const bsk_router_options *routing,
                                 const bsk_spawn_options *own_options, bsk_pid *out);

/* As bsk_retire, for a child that holds `bytes` which may be of use again. Until its next routed
 * message, the router stops it if a new key needs its place, or if idle children hold too much.
 * With 0 it is stopped at once. */
bsk_err bsk_retire_when_needed(bsk_ctx *ctx, size_t bytes);

#endif
