/* An entity: the actor that holds one state, and has one proposal with its processor at a time. */
#ifndef BSK_APP_ENTITY_ENTITY_H
#define BSK_APP_ENTITY_ENTITY_H

#include "app/hosted_app.h"

/* Spawns, as a child of the calling processor, the router that loads a partition's entities on
 * demand. It takes the requests COMMAND, READ, ERASE and SNAPSHOT. If an entity fails, the router
 * does. */
bsk_err bsk_entities_spawn(bsk_ctx *ctx, const bsk_hosted_app *host, uint32_t partition,
                           bsk_pid batcher, bsk_pid *out);

#endif
