/* The keyed router, for the library's own use. */
#ifndef BSK_ACTOR_ROUTER_H
#define BSK_ACTOR_ROUTER_H

#include <busker/router.h>

/* Whether the message in hand may have one of a few children beyond max_children. */
typedef bool bsk_spare_test(bsk_ctx *ctx);

/* As bsk_spawn_router, but beside the root, as bsk_spawn_service is. `may_use_spare` may be NULL.
 */
bsk_err bsk_spawn_service_router(bsk_runtime *rt, bsk_state child,
                                 const bsk_router_options *routing, bsk_spare_test *may_use_spare,
                                 const bsk_spawn_options *own_options, bsk_pid *out);

/* As bsk_retire, for a child that holds `bytes` which may be of use again. Until its next routed
 * message, the router stops it if a new key needs its place, or if idle children hold too much.
 * With 0 it is stopped at once. */
bsk_err bsk_retire_when_needed(bsk_ctx *ctx, size_t bytes);

/* As bsk_drain_router, but the children, which must declare it, get bsk_final_drain. They get it
 * after an earlier drain too. It does nothing to a router that has ended. */
typedef bsk_drain bsk_final_drain;
BSK_EXTERN_MESSAGE(bsk_final_drain);
bsk_err bsk_drain_router_finally(bsk_runtime *rt, bsk_pid router);

#endif
