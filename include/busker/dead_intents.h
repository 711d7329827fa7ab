/* A projector's dead letters: the external intents that a storage has refused for good.
 * docs/guide/effects.md says which those are. Through a link with rights, these calls need `admin`.
 */
#ifndef BUSKER_DEAD_INTENTS_H
#define BUSKER_DEAD_INTENTS_H

#include <busker/app.h>

/* Later versions may add fields at the end. */
typedef struct {
    /* These three identify it. */
    const char *projector;
    bsk_position event; /* the partition and the offset of the event that caused it */
    const char *stable_key;

    const char *entity; /* that event's, as TYPE/ID; empty in a plain stream */
    const char *storage;
    const char *reason; /* with the server's words */
    int64_t time_ns;    /* of the refusal */
} bsk_dead_intent;

/* Visits an async projector's dead letters, partition by partition and oldest first. `visit`
 * borrows each, and may pass it to the calls below. A failure of `visit` ends the listing, and is
 * its result.
 * Blocks: up to timeout_ms for each page of them. */
BSK_API bsk_err bsk_projection_list_dead(bsk_app *app, const char *projector, int64_t timeout_ms,
                                         bsk_err (*visit)(void *user,
                                                          const bsk_dead_intent *letter),
                                         void *user);

/* Sends the intent once more, under its stable key, and deletes the dead letter if it takes effect.
 * Otherwise the dead letter stays, and the result is BSK_EFAILED with the storage's new words.
 * BSK_ENOTFOUND if it is gone. After BSK_ETIMEOUT the attempt goes on.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_projection_redrive(bsk_app *app, const bsk_dead_intent *letter,
                                       int64_t timeout_ms);

/* Deletes the dead letter without sending it. BSK_ENOTFOUND if it is gone.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_projection_discard_dead(bsk_app *app, const bsk_dead_intent *letter,
                                            int64_t timeout_ms);

#endif
