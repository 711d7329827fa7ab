/* A request is an event in the asker's table. Whichever comes to the asker first, the answer or the
 * event, takes it out, so it ends once with no lock. */
#ifndef BSK_ACTOR_ASK_H
#define BSK_ACTOR_ASK_H

#include "actor/core.h"
#include <busker/ask.h>

/* Ends the request that the message answers and sets its tag, or returns false if it is late. */
bool bsk_end_request(bsk_ctx *ctx, bsk_message *answer);

/* As bsk_post. If there is no memory for an answer, the request's event ends it instead. */
bsk_err bsk_post_answer(bsk_ctx *ctx, bsk_pid to, const bsk_message *message);

/* False if the request went to a node other than that. A local actor may forward it anywhere. */
bool bsk_may_answer(bsk_ctx *ctx, uint64_t ask, bsk_node node);

#endif
