/* Making actors, and the parts of them that restarts make again. */
#ifndef BSK_ACTOR_SPAWN_H
#define BSK_ACTOR_SPAWN_H

#include "actor/core.h"
#include "actor/sched/blocking_pool.h"
#include "base/buffer.h"

typedef struct {
    bsk_actor *parent; /* NULL only for the system actor */
    bsk_state state;
    bsk_msg start;
    const bsk_spawn_options *options;
    unsigned traits; /* besides those that the options give */
    const bsk_actor_type *stands_for;
    bsk_pool_kind pool; /* if the options make it blocking */
} bsk_spawn_args;

/* The new actor does not run until bsk_start_held. Until then the caller owns it, and may act as it
 * through bsk_ctx_of. */
bsk_err bsk_spawn_held(bsk_ctx *ctx, const bsk_spawn_args *args, bsk_actor **out);
void bsk_start_held(bsk_actor *held);

/* Both steps at once. `out` may be NULL. */
bsk_err bsk_spawn_with(bsk_ctx *ctx, const bsk_spawn_args *args, bsk_pid *out);

/* Spawns one of the library's own actors, which outlive the root at shutdown. */
bsk_err bsk_spawn_service(bsk_runtime *rt, bsk_state state, const bsk_spawn_options *options,
                          bsk_pid *out);

/* Spawns a private actor on a blocking pool: as the calling actor's child, or else as a service. */
bsk_err bsk_spawn_blocking(bsk_ctx *ctx, bsk_pool_kind pool, bsk_state state, bsk_pid *out);

#define BSK_PRIVATE_ACTOR \
    BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_NONE, .mailbox = BSK_UNBOUNDED)
#define BSK_PRIVATE_BLOCKING_ACTOR                                                    \
    BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_NONE, .mailbox = BSK_UNBOUNDED, \
                .blocking = true)

/* Made at first use; NULL if there is no memory. */
bsk_extras *bsk_extras_of(bsk_actor *actor);

/* By the owner of an actor that has no state. */
bsk_err bsk_set_state(bsk_ctx *ctx, bsk_actor *actor, const void *value);
void bsk_drop_state(bsk_ctx *ctx, bsk_actor *actor);

/* Queues the start message, if there is one, ahead of all other mail. */
bsk_err bsk_queue_start(bsk_ctx *ctx, bsk_actor *actor, bsk_pid sender, bsk_msg start);

void bsk_drop_name(bsk_actor *actor);
void bsk_drop_extras(bsk_actor *actor);

#endif
