/* app/projection is the read side: running projectors, and the rows, views and effects that they
 * produce. It does not use entity/. Sync projectors run in a command processor and async ones in an
 * actualizer, both on the blocking pool.
 *
 * A bsk_projection is one projector on one partition: its state, and the intents it has declared.
 */
#ifndef BSK_APP_PROJECTION_PROJECTION_H
#define BSK_APP_PROJECTION_PROJECTION_H

#include "app/projection/effects.h"
#include "app/projection/rows.h"
#include <busker/send.h>

typedef struct {
    const bsk_compiled_projector *projector;
    void *user;
    bool opened;
    /* Declared, and neither accepted nor discarded yet. */
    bsk_rows rows;
    bsk_effects effects;
    int64_t retry_after_ms; /* what a storage asked for as it failed; the actualizer clears it */
    /* For a sync projector: the events of the command in hand, which the store lacks. */
    const bsk_stored_event *uncommitted;
} bsk_projection;

/* It can be closed after a failure too, or if it is zeroed. */
bsk_err bsk_projection_open(bsk_projection *projection, const bsk_compiled_projector *projector,
                            bsk_rows *below);
void bsk_projection_close(bsk_projection *projection);

/* Projects the event, if it is wanted. After a failure its intents must be discarded. Blocks. */
bsk_err bsk_project(bsk_projection *projection, const bsk_stored_event *stored);
void bsk_projection_discard(bsk_projection *projection);

/* What bsk_storages and bsk_intents point to during one call of the projector. */
typedef struct {
    bsk_projection *projection;
    const bsk_event *event;
    uint32_t intents, effects;
    bsk_err err; /* the first failure, which spoils the event */
    char detail[BSK_TEXT_MAX];
    bsk_event earlier;
    bsk_arena arena;
} bsk_projecting;

struct bsk_storages {
    bsk_projecting *call;
};

struct bsk_intents {
    bsk_projecting *call;
};

#endif
