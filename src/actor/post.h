/* Getting a message into a mailbox, and what happens when it cannot be delivered. */
#ifndef BSK_ACTOR_POST_H
#define BSK_ACTOR_POST_H

#include "actor/slots.h"

/* By the actor's owner: hands it to the scheduler, or to the blocking pool. */
void bsk_schedule(bsk_actor *actor);

bsk_err bsk_envelope_new(bsk_ctx *ctx, const bsk_message *message, bsk_envelope **out);

/* The message borrows the envelope's payload. */
static inline bsk_message bsk_envelope_open(bsk_envelope *envelope) {
    return (bsk_message){.msg = {envelope->type, bsk_payload_of(envelope)},
                         .sender = envelope->sender,
                         .ask = envelope->ask,
                         .flags = envelope->flags};
}

static inline void bsk_envelope_free(bsk_ctx *ctx, bsk_envelope *envelope) {
    bsk_value_drop(envelope->type, bsk_payload_of(envelope));
    bsk_block_put(ctx, envelope, envelope->size_class);
}

/* Queues an envelope that needs no room. False if the actor is gone or closed. */
bool bsk_post_envelope(bsk_runtime *rt, uint64_t id, bsk_envelope *envelope);

/* Makes the message a dead letter, and tells its sender if it should hear. `why` may be NULL. */
void bsk_undelivered(bsk_ctx *ctx, bsk_pid to, const bsk_message *message, bsk_err reason,
                     const char *why);

/* Sends a bsk_error about `target` to the message's sender, in answer if the message is an ask. */
void bsk_send_error(bsk_ctx *ctx, bsk_pid target, const bsk_message *message, bsk_err code,
                    const char *text);

bsk_err bsk_dead_letters_open(bsk_runtime *rt);
void bsk_dead_letter_add(bsk_ctx *ctx, bsk_pid to, const bsk_message *message, bsk_err reason);

static inline bsk_bytes bsk_message_type(const bsk_message *message) {
    if (!message->msg.type) return message->wire_name;
    const char *wire_name = bsk_wire_name(message->msg.type);
    return bsk_text(wire_name ? wire_name : message->msg.type->name);
}

#endif
