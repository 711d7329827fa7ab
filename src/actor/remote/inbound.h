/* Mail from other nodes. Each Mail goes to its actor's mailbox as it came, as one envelope, and is
 * decoded there a message at a time. So the link does little work for each message, and only the
 * types that an actor declares are ever decoded. */
#ifndef BSK_ACTOR_REMOTE_INBOUND_H
#define BSK_ACTOR_REMOTE_INBOUND_H

#include "actor/event.h"

/* Handles one message of the encoded envelope at the front of the actor's mailbox. */
bsk_err bsk_inbound_handle_next(bsk_ctx *ctx);

/* Reports the envelope's remaining messages undelivered, and frees it. */
void bsk_inbound_discard(bsk_ctx *ctx, bsk_pid to, bsk_envelope *envelope, bsk_err reason);

/* Sends DOWN for a claimed event whose owner is another node. */
void bsk_tell_remote_watcher(bsk_ctx *ctx, bsk_actor_event *claimed);

/* False if there is no such actor. */
bool bsk_traits_of(bsk_runtime *rt, uint64_t id, unsigned *out);

/* Why another node may not mail such an actor: BSK_ENOACTOR, with no detail, or BSK_EDENIED. */
bsk_err bsk_check_reach(unsigned traits, const bsk_grant *grant);

#endif
