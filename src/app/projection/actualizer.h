/* An async actualizer: the actor that keeps one projector up with one partition, or a stream.
 *
 * It reads as any consumer does, and gathers intents. To flush, it has an effect runner carry out
 * the external ones, and then commits the internal ones with its offset; events wait meanwhile. If
 * a write's disposition is in doubt it ends, and its successor takes a new epoch and reloads. */
#ifndef BSK_APP_PROJECTION_ACTUALIZER_H
#define BSK_APP_PROJECTION_ACTUALIZER_H

#include "actor/internal.h"
#include "app/projection/effect_runner.h"
#include "app/projection/progress.h"
#include "app/projection/projection.h"
#include "app/projection/view_notifier.h"
#include "app/request.h"
#include "store/fenced_writer.h"
#include <busker/consumer.h>

/* As a child of the calling actor. It takes the requests VIEW, STATUS, SKIP and REBUILD. */
bsk_err bsk_actualizer_spawn(bsk_ctx *ctx, const bsk_compiled_schema *schema,
                             const bsk_compiled_projector *projector, uint32_t partition,
                             bsk_pid *out);

/* The rest is shared with orders.c. */

typedef struct {
    const bsk_compiled_schema *schema;
    const bsk_compiled_projector *projector;
    bsk_rows rows;
    bsk_projection projection;
    bsk_view_notifier notifier;
    bsk_fenced_writer writer;
    bool change_is_an_order, effect_batch_is_out;
    bsk_effect_batch *effect_batch;

    bsk_progress progress; /* with all that it has gathered */
    bsk_progress stored;
    bool flushing;
    int64_t flush_ms; /* 0 while it has gathered nothing */
    bsk_alarm alarm;

    bsk_consumer *consumer;
    bsk_buffer backlog; /* deliveries */
    size_t backlog_taken;

    struct {
        enum { BSK_NOT_STUCK, BSK_STUCK_ON_EVENT, BSK_STUCK_ON_EFFECT, BSK_STUCK_ON_STORE } on;
        bsk_error error;
        uint64_t offset;
        uint32_t attempts;
        int64_t retry_ms;
    } stuck;

    size_t cleared_sheets;
    bsk_buffer cleared_to; /* the next key to look at */
    bsk_waiting_requests readers, orders;
} bsk_actualizer;

bsk_bytes bsk_actualizer_log(const bsk_actualizer *self);
bsk_err bsk_actualizer_write(bsk_ctx *ctx, bsk_actualizer *self, const bsk_rows *rows);

/* Gives up on the event that it is stuck on. */
void bsk_actualizer_pass_over(bsk_actualizer *self);

/* In orders.c: what an operator can ask. */
void bsk_actualizer_report(bsk_ctx *ctx, const bsk_actualizer *self);
bsk_err bsk_actualizer_record_order(bsk_ctx *ctx, bsk_actualizer *self);
bsk_err bsk_actualizer_order_recorded(bsk_ctx *ctx, bsk_actualizer *self, bsk_err result);
bsk_err bsk_actualizer_is_excused(bsk_actualizer *self, uint64_t offset, bool *out);

/* Deletes some of its rows; the last call ends the clearing. */
bsk_err bsk_actualizer_clear_some(bsk_actualizer *self);

#endif
