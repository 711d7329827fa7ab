/* The work cycle: taking an actor's mail to its handlers. */
#ifndef BSK_ACTOR_CYCLE_H
#define BSK_ACTOR_CYCLE_H

#include "actor/core.h"

/* The row of an actor type that declares a message type, or NULL. */
static inline const bsk_handler *bsk_handler_for(const bsk_actor_type *actor_type,
                                                 const bsk_type *type) {
    for (size_t i = 0; i < actor_type->handler_count; i++)
        if (actor_type->handlers[i].type == type) return &actor_type->handlers[i];
    return NULL;
}

/* The declared type with that name between nodes, or NULL. */
const bsk_type *bsk_declared_type(const bsk_actor_type *actor_type, bsk_bytes wire_name);

/* Gives a message to its handler or the catch-all, or reports it undelivered. Returns the handler's
 * failure, for the cycle to act on. */
bsk_err bsk_handle(bsk_ctx *ctx, bsk_message *message);

/* Calls the hook for msg's type, if the actor has one. */
bsk_err bsk_run_hook(bsk_ctx *ctx, bsk_msg msg);

/* Closes the mailbox, and makes dead letters of all that is in it. */
void bsk_discard_mail(bsk_ctx *ctx);

#endif
