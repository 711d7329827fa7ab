/* A partition's command processor: it owns the log, and runs the sync projectors.
 *
 * It has one write with the store's writer at a time. Proposals wait meanwhile, and are projected
 * only once that write is back, so the rows that they read are durable or share their disposition.
 * If a write is in doubt it ends, with all its entities, and its successor takes a new epoch. */
#ifndef BSK_APP_ENTITY_PROCESSOR_H
#define BSK_APP_ENTITY_PROCESSOR_H

#include "actor/internal.h"
#include "app/entity/proposal.h"
#include "app/projection/projection.h"
#include "app/projection/view_notifier.h"
#include "bus/protocol/batch.h"
#include "store/fenced_writer.h"

/* As a child of the calling actor. It takes a HISTORY that wants to wait, and bsk_drain. */
bsk_err bsk_processor_spawn(bsk_ctx *ctx, const bsk_hosted_app *host, uint32_t partition,
                            bsk_pid *out);

/* The rest is shared with commands.c and catch_up.c. */

typedef struct {
    const bsk_hosted_app *host;
    const bsk_compiled_schema *schema;
    bsk_log_extent log; /* its bytes are not kept up */
    bsk_pid entities;   /* once it serves */
    bsk_rows rows;
    bsk_projection *projections;
    size_t projection_count;
    bsk_view_notifier notifier;

    bsk_list queued, writing; /* proposals */
    bsk_pid batcher;
    bool has_beckoned;
    bool must_write; /* even nothing, to learn that it is still the owner */
    bsk_fenced_writer writer;
    /* What that change appends. */
    uint64_t next_offset;
    int64_t time_ns;
    bsk_open_batch open_batch;
    bsk_buffer batches;

    size_t ids_to_sweep;
    bsk_buffer swept_to;
    bsk_waiting_requests followers;
    bsk_alarm alarm;
} bsk_processor;

static inline bsk_buf *bsk_processor_log(const bsk_processor *self) {
    return self->schema->logs[self->rows.partition];
}

/* In commands.c: moves queued proposals into the change and the rows. */
bsk_err bsk_processor_take_proposals(bsk_processor *self);

/* In catch_up.c: a sync projector that is new, or back, must first see the events that it missed,
 * and one that has been left out must be marked as missing some. The first call changes the rows
 * for that; the second is repeated, with a commit each time, until it changes none. */
bsk_err bsk_processor_note_absentees(bsk_processor *self);
bsk_err bsk_processor_catch_up(bsk_processor *self);

#endif
