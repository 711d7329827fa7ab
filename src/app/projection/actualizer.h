/* An actualizer: the actor that runs one async projector over one partition's log, or a stream.
 *
 * It reads as any consumer does, and buffers the projector's intents. To flush, it has an effect
 * runner carry out the external ones, and then commits the internal ones with its offset; events
 * wait meanwhile. If a write is in doubt, it restarts from the stored offset. */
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

/* The rest is shared with admin_commands.c. */

typedef struct {
    const bsk_compiled_schema *schema;
    const bsk_compiled_projector *projector;
    bsk_rows rows;
    bsk_projection projection;
    bsk_view_notifier notifier;
    bsk_fenced_writer writer;
    bool writes_admin_command, awaits_effects;
    bsk_effect_batch *effect_batch;

    bsk_progress progress; /* counting the events that are not flushed yet */
    bsk_progress stored;
    bool flushing;
    int64_t flush_ms; /* when to flush; 0 while nothing is buffered */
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

    size_t cleared_tables;
    bsk_buffer cleared_to; /* the next key to look at */
    bsk_waiting_requests readers, admin_commands;
} bsk_actualizer;

bsk_bytes bsk_actualizer_log(const bsk_actualizer *self);
bsk_err bsk_actualizer_write(bsk_ctx *ctx, bsk_actualizer *self, const bsk_rows *rows);

/* Skips the event that the actualizer is stuck on. */
void bsk_actualizer_skip(bsk_actualizer *self);

/* In admin_commands.c. */
void bsk_actualizer_report(bsk_ctx *ctx, const bsk_actualizer *self);
bsk_err bsk_actualizer_store_admin_command(bsk_ctx *ctx, bsk_actualizer *self);
bsk_err bsk_actualizer_admin_command_stored(bsk_ctx *ctx, bsk_actualizer *self, bsk_err result);
bsk_err bsk_actualizer_is_skipped(bsk_actualizer *self, uint64_t offset, bool *out);

/* Deletes some of the projector's rows, for a rebuild. The last call resets progress.clearing. */
bsk_err bsk_actualizer_clear_some(bsk_actualizer *self);

#endif
