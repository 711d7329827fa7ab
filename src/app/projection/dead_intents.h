/* A projector's dead letters: the external intents that a storage has refused for good, as rows of
 * the table
 * @APP.dead_letters. A row commits with the offset that covers its event, and is never rewritten,
 * so nothing can bring it back once it has been deleted. */
#ifndef BSK_APP_PROJECTION_DEAD_INTENTS_H
#define BSK_APP_PROJECTION_DEAD_INTENTS_H

#include "app/projection/effects.h"
#include "app/projection/rows.h"
#include "app/request.h"

/* Turns the refused effects into changed rows, and logs each. */
bsk_err bsk_dead_intents_add(bsk_ctx *ctx, bsk_rows *rows, const bsk_compiled_projector *projector,
                             bsk_effects *refused);

/* The rest block. This one stops counting at 10,000. */
bsk_err bsk_dead_intents_count(const bsk_compiled_schema *schema,
                               const bsk_compiled_projector *projector, uint32_t partition,
                               uint64_t *out);

/* Adds to `change` the deletion of all the stored dead letters of `entity`, which is TYPE/ID,
 * whichever projector made them. */
bsk_err bsk_dead_intents_erase_entity(const bsk_compiled_schema *schema, uint32_t partition,
                                      bsk_bytes entity, bsk_change *change);

static inline bool bsk_is_about_dead_intents(const bsk_request_mail *request) {
    return request->kind == BSK_REQUEST(DEAD_LETTERS) || request->kind == BSK_REQUEST(REDRIVE) ||
           request->kind == BSK_REQUEST(DISCARD);
}

/* Carries out such a request, whose projector and partition exist. It needs no actualizer, so any
 * node can do it, also while the partition is stuck. */
bsk_err bsk_dead_intents_serve(const bsk_compiled_schema *schema, const bsk_request_mail *request,
                               bsk_arena *arena, bsk_reply_mail *reply);

#endif
