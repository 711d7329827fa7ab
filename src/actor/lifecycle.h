/* Ending and restarting, as docs/guide/lifecycle.md draws them. */
#ifndef BSK_ACTOR_LIFECYCLE_H
#define BSK_ACTOR_LIFECYCLE_H

#include "actor/core.h"

/* Signals an actor that cannot vanish meanwhile: the caller holds its lock or its parent's. */
void bsk_raise(bsk_actor *actor, unsigned signals);

/* Signals the local actor with that id, if it lives. */
void bsk_raise_by_id(bsk_runtime *rt, uint64_t id, unsigned signals);

typedef enum {
    BSK_READY,    /* it may handle mail */
    BSK_YIELDING, /* it has restarted, and lets others run first */
    BSK_WAITING,  /* it may not handle mail until it is signalled */
    BSK_GONE,     /* its slot is no longer ours */
} bsk_run_state;

/* Acts on the actor's signals, and takes its phase as far as it can go now. */
bsk_run_state bsk_run_lifecycle(bsk_ctx *ctx);

void bsk_begin_ending(bsk_ctx *ctx, bsk_end reason);
void bsk_begin_restart(bsk_ctx *ctx, int64_t pause_ms);

/* Records the failure for the Down that the actor's watchers get if it ends. */
void bsk_note_failure(bsk_ctx *ctx, bsk_err code);

/* Applies the actor's supervision to a handler's failure. */
void bsk_actor_failed(bsk_ctx *ctx, bsk_err failure);

/* For the proxy of a child on another node: supervises the child's failure, and does all that this
 * leads to on this node. `type` is the name of the child's. */
bsk_decision bsk_supervise_remote_child(bsk_ctx *ctx, const char *type, const bsk_error *failure);

/* An actor's children may read this too, since it changes only while it has no children. */
static inline uint32_t bsk_restart_count(const bsk_actor *actor) {
    return actor->traits & BSK_TRAIT_RESTARTABLE ? actor->extras->restarts : 0;
}

/* Handles bsk_poison and escalated failures, which queue like mail. An escalation's `ask` is the
 * parent's restart count at the time: a restart has dealt with the failures of all the children
 * before it. */
bsk_err bsk_handle_system_mail(bsk_ctx *ctx, const bsk_message *message);

#endif
