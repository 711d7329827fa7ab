/* app/entity is the write side. Each loaded entity is an actor on the workers (entity.c), which
 * turns a command into a proposal of events (proposal.c). A partition's proposals are gathered by
 * its commit batcher and stored by its command processor. This folder may use projection/.
 *
 * The processor, declared here, runs on the blocking pool. It owns the partition's log and runs the
 * sync projectors. Proposals wait while a write is in progress, so every row that a projector reads
 * is either stored or part of the same write as its events. If a write is in doubt, the processor
 * restarts and its entities load again. */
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
    bsk_log_extent log; /* `bytes` is not kept up to date */
    bsk_pid entities;   /* their router, once the processor is ready */
    bsk_rows rows;
    bsk_projection *projections;
    size_t projection_count;
    bsk_view_notifier notifier;

    bsk_list queued, writing; /* proposals */
    bsk_pid batcher;
    bool batch_requested;
    bool must_write; /* write even an empty change, to check that the lease still holds */
    bsk_fenced_writer writer;
    /* What the write in progress appends. */
    uint64_t next_offset;
    int64_t time_ns;
    bsk_open_batch open_batch;
    bsk_buffer batches;

    size_t ids_to_sweep;                /* how many command ids the next sweep checks for expiry */
    bsk_buffer swept_to;                /* the key at which that sweep begins */
    bsk_waiting_requests history_waits; /* HISTORY requests that wait for a new event */
    bsk_alarm alarm;
} bsk_processor;

static inline bsk_buf *bsk_processor_log(const bsk_processor *self) {
    return self->schema->logs[self->rows.partition];
}

/* In commands.c: moves queued proposals into the change and the rows. */
bsk_err bsk_processor_take_proposals(bsk_processor *self);

/* In catch_up.c, for when the schema's sync projectors have changed since the last run. The first
 * records where in the log each omitted projector stopped. The second gives new and returning ones
 * some of the events that they missed: commit and repeat it until it changes no rows. */
bsk_err bsk_processor_mark_omitted(bsk_processor *self);
bsk_err bsk_processor_catch_up(bsk_processor *self);

#endif
