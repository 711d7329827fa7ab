/* A node's actors and dead letters as the rows of inspect.proto. The system actor sends them to
 * whoever asks, and a survey of the bus carries them too. */
#ifndef BSK_ACTOR_INSPECTION_H
#define BSK_ACTOR_INSPECTION_H

#include "base/arena.h"
#include "busker/v1/inspect.pb-c.h"
#include <busker/inspect.h>

typedef Busker__V1__Inspect bsk_inspect_mail;
typedef Busker__V1__Inspection bsk_inspection_mail;
BSK_EXTERN_MESSAGE(bsk_inspect_mail);
BSK_EXTERN_MESSAGE(bsk_inspection_mail);

/* The rows live in the arena. The actors are counted even if they are not wanted. */
bsk_err bsk_inspection_gather(bsk_ctx *ctx, const bsk_inspect_mail *wanted, bsk_arena *arena,
                              bsk_inspection_mail *out);

void bsk_inspection_visit(const bsk_inspection_mail *found, const bsk_inspect_options *to);

#endif
