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
    bool slow; /* these two are of its last command */
    bsk_error failure;
    uint64_t quiet_below; /* nothing is sent for the events below this offset */
} bsk_projection;

/* It can be closed after a failure too, or if it is zeroed. */
bsk_err bsk_projection_open(bsk_projection *projection, const bsk_compiled_projector *projector,
                            bsk_rows *below);
void bsk_projection_close(bsk_projection *projection);

/* Projects the event, if it is wanted. After a failure its intents must be discarded. Blocks. */
bsk_err bsk_project(bsk_projection *projection, const bsk_stored_event *stored);
void bsk_projection_discard(bsk_projection *projection);

bool bsk_projector_wants(const bsk_compiled_projector *projector, const bsk_type *type);

/* What bsk_storages and bsk_intents point to during one call of the projector. */
typedef struct {
    bsk_projection *projection;
    const bsk_event *event;
    uint32_t intents, effects, commands;
    bsk_msg state; /* the entity's, shared, once it has been asked for */
    bsk_err err;   /* the first failure, which spoils the event */
    char detail[BSK_TEXT_MAX];
    bsk_event earlier;
    bsk_arena arena;
} bsk_projecting;

/* In intents.c, for the other files that define what a projector may call. */

/* Notes a failure, which spoils the event, and returns it. */
bsk_err bsk_projecting_spoil(bsk_projecting *call, bsk_err err);

/* Checks one more intent, of that size, against the limits. */
bsk_err bsk_projecting_count_intent(bsk_projecting *call, size_t size);

/* The view of that name, or the records. */
bsk_err bsk_projecting_find_table(const bsk_projecting *call, const char *name, bsk_bytes key,
                                  const bsk_app_table **out);

/* The rows through which `table` is to be read: the projection's own, or else `foreign`, which the
 * caller clears after a failure too. A row that another actor writes must not stay cached. */
bsk_err bsk_projecting_rows_for(const bsk_projecting *call, const bsk_app_table *table,
                                bsk_rows *foreign, bsk_rows **out);

struct bsk_storages {
    bsk_projecting *call;
};

struct bsk_intents {
    bsk_projecting *call;
};

#endif
