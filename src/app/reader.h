/* Actors on the blocking pool that load entities, and answer what the store alone can. What they
 * read is synced, so they need no lease, and any node's will do. */
#ifndef BSK_APP_READER_H
#define BSK_APP_READER_H

#include "app/entity/state.h"

/* Both ways. If it cannot be sent back, the sender is stopped. */
typedef struct {
    bsk_loaded_state loaded_state; /* first, as it holds a box */
    char entity[BSK_ENTITY_NAME_MAX + 1];
    bsk_error error;
} bsk_load;
BSK_EXTERN_MESSAGE(bsk_load);

/* As a child of the calling actor. It takes the requests READ, HISTORY and VIEW. */
bsk_err bsk_reader_spawn(bsk_ctx *ctx, const bsk_hosted_app *host, bsk_pid *out);

#endif
