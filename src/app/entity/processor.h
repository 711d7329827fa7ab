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
#include "app/projection/editions.h"
#include "app/projection/projection.h"
#include "app/projection/view_notifier.h"
#include "bus/protocol/batch.h"
#include "store/fenced_writer.h"

/* As a child of the calling actor. It takes a HISTORY that wants to wait, a WAKE, and bsk_drain. */
bsk_err bsk_processor_spawn(bsk_ctx *ctx, const bsk_hosted_app *host, uint32_t partition,
                            bsk_pid *out);

/* The rest is shared with the files that are named below. */

typedef struct {
    const bsk_hosted_app *host;
    const bsk_compiled_schema *schema;
    bsk_log_extent log; /* `bytes` is not kept up to date */
    bsk_pid entities;   /* their router, once the processor is ready */
    bsk_rows rows;
    bsk_projection *projections;
    size_t projection_count;
    bool *sides;
    bool catching_up;   /* the sync projectors may have work to do before the next command */
    bool rows_replaced; /* by that work, of which watchers hear only once it is done */
    bsk_sweep sweep;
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

    size_t ids_to_sweep; /* how many command ids the next sweep checks for expiry */
    bsk_buffer swept_to; /* the key at which that sweep begins */
    bsk_pid timers;      /* their runner, once there has been one */
    int64_t erasure_ms;  /* when to take the next step of an erasure */
    uint32_t erasure_waits;
    bsk_sweep former_sweep;             /* of a projector that has left the schema */
    bool wrote_erasure;                 /* last, so that it is the commands' turn */
    char erasure_text[BSK_TEXT_MAX];    /* what holds it up */
    bsk_waiting_requests history_waits; /* HISTORY requests that wait for a new event */
    bsk_alarm alarm;
} bsk_processor;

static inline bsk_buf *bsk_processor_log(const bsk_processor *self) {
    return self->schema->logs[self->rows.partition];
}

/* Each function below that is given a context adds to the change and the rows of one write. */

/* In commands.c: takes queued proposals. */
bsk_err bsk_processor_take_proposals(bsk_ctx *ctx, bsk_processor *self);

/* In sync_projectors.c: runs them on one command's events. A failure leaves no trace. */
bsk_err bsk_processor_project(bsk_ctx *ctx, bsk_processor *self, const bsk_stored_event *events,
                              size_t count);

/* In catch_up.c, for when the sync projectors have changed since the last run, or an entity has
 * been erased. The first records where in the log each omitted projector stopped. The second does
 * some of the work that the others are behind with: commit and repeat it until it changes no rows.
 */
bsk_err bsk_processor_mark_omitted(bsk_processor *self);
bsk_err bsk_processor_catch_up(bsk_ctx *ctx, bsk_processor *self);

/* In timers.c. The first marks a timer's command as a duplicate if the timer has gone. The second
 * stores what a command has done to timers, and the third takes a BSK_PROPOSES_DELAY. */
bsk_err bsk_processor_recognise_timer(bsk_processor *self, bsk_proposal *proposal);
bsk_err bsk_processor_change_timers(bsk_processor *self, const bsk_proposal *proposal);
bsk_err bsk_processor_delay_timer(bsk_processor *self, bsk_proposal *proposal);

/* In erasure.c. The first takes a BSK_PROPOSES_ERASURE. The second takes a step of the erasures
 * that have begun, if one can be taken, and sets erasure_ms. After a failure it leaves nothing. */
bsk_err bsk_processor_begin_erasure(bsk_ctx *ctx, bsk_processor *self, bsk_proposal *proposal);
void bsk_processor_erase_some(bsk_ctx *ctx, bsk_processor *self);

/* In former_projectors.c. It takes one step for the erasure with that number, or sets *done. If the
 * write is refused, former_sweep must be reset. */
bsk_err bsk_processor_clear_former_projectors(bsk_processor *self, uint64_t erasure, bool *done);

#endif
