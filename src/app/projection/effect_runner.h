/* The actors that carry out a projector's external intents. They are few, so that a slow server
 * cannot take every thread of the blocking pool. */
#ifndef BSK_APP_PROJECTION_EFFECT_RUNNER_H
#define BSK_APP_PROJECTION_EFFECT_RUNNER_H

#include "app/projection/effects.h"
#include <busker/send.h>

/* Shared. Its maker does not touch the rest while an effect runner has it. */
typedef struct {
    atomic_bool recalled; /* its maker has ended */
    bsk_effects effects;  /* those that are done are removed */
    bool singly;          /* publishes have failed together, and the culprit must be found */
    bsk_error failure;    /* of the first that is left */
} bsk_effect_batch;
BSK_EXTERN_MESSAGE(bsk_effect_batch);

/* To an effect runner, and back. If it cannot be sent back, the sender is stopped. */
typedef struct {
    bsk_effect_batch *effect_batch;
} bsk_effect_batch_mail;
BSK_EXTERN_MESSAGE(bsk_effect_batch_mail);

/* As children of the calling actor. */
bsk_err bsk_effect_runners_spawn(bsk_ctx *ctx, const bsk_compiled_schema *schema,
                                 bsk_compiled_projector *projector);

#endif
