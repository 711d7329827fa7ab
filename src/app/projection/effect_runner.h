/* The actors that carry out a projector's external intents. Each partition has its own, so that a
 * server that hangs holds up no other, unless `effect_threads` has them share a few. */
#ifndef BSK_APP_PROJECTION_EFFECT_RUNNER_H
#define BSK_APP_PROJECTION_EFFECT_RUNNER_H

#include "app/projection/effects.h"
#include <busker/send.h>

/* Shared. While an effect runner has the batch, the actualizer touches only `cancelled`. */
typedef struct {
    atomic_bool cancelled;  /* the actualizer has ended or restarted */
    bsk_effects effects;    /* those that are done are removed */
    bool one_by_one;        /* publishes failed together, and the failing one must be found */
    bsk_error failure;      /* of the first effect that is left */
    int64_t retry_after_ms; /* what its storage asked for */
    bsk_effects refused;    /* for good; the actualizer makes dead letters of them */
    bsk_pid runner;         /* the actualizer's own, once it has needed one */
} bsk_effect_batch;
BSK_EXTERN_MESSAGE(bsk_effect_batch);

/* To an effect runner, and back. If it cannot be sent back, the sender is stopped. */
typedef struct {
    bsk_effect_batch *batch;
} bsk_effect_batch_mail;
BSK_EXTERN_MESSAGE(bsk_effect_batch_mail);

/* For an actualizer. */
bsk_err bsk_effect_batch_send(bsk_ctx *ctx, const bsk_compiled_schema *schema,
                              const bsk_compiled_projector *projector, uint32_t partition,
                              bsk_effect_batch *batch);

/* The shared ones, if any, as children of the calling actor. */
bsk_err bsk_effect_runners_spawn(bsk_ctx *ctx, const bsk_compiled_schema *schema,
                                 bsk_compiled_projector *projector);

#endif
