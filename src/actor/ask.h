/* A request is an event in the asker's table. Whichever comes to the asker first, the answer or the
 * event, takes it out, so a request ends exactly once without a lock. */
#ifndef BSK_ACTOR_ASK_H
#define BSK_ACTOR_ASK_H

#include "actor/core.h"
#include <busker/ask.h>

/* Ends the request that the message answers and sets its tag, or returns false if it is late. */
bool bsk_end_request(bsk_ctx *ctx, bsk_message *answer);

/* As bsk_post. If there is no memory for an answer, the request's event ends it instead. */
bsk_err bsk_post_answer(bsk_ctx *ctx, bsk_pid to, const bsk_message *message);

/* Whether `node` may answer the request: it must be the node that was asked, unless a local actor
 * was asked, since that may forward the request anywhere. */
bool bsk_may_answer(bsk_ctx *ctx, uint64_t ask, bsk_node node);

#endif
