/* Making actors, and the parts of them that restarts make again. */
#ifndef BSK_ACTOR_SPAWN_H
#define BSK_ACTOR_SPAWN_H

#include "actor/core.h"
#include "base/buffer.h"

/* Made at first use; NULL if there is no memory. */
bsk_extras *bsk_extras_of(bsk_actor *actor);

static inline bool bsk_has_remote_parent(const bsk_actor *actor) {
    return actor->extras && actor->extras->remote_parent.node;
}

/* By the actor's owner, or with its lock. */
bsk_pid bsk_parent_of(const bsk_actor *actor);

/* By the owner of an actor that has no state. */
bsk_err bsk_set_state(bsk_ctx *ctx, bsk_actor *actor, const void *value);
void bsk_drop_state(bsk_ctx *ctx, bsk_actor *actor);

/* Queues the start message, if there is one, ahead of all other mail. */
bsk_err bsk_queue_start(bsk_ctx *ctx, bsk_actor *actor, bsk_pid sender, bsk_msg start);

void bsk_drop_name(bsk_actor *actor);
void bsk_drop_extras(bsk_actor *actor);

#endif
