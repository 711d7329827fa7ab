/* What an operator can ask of an actualizer: its status, a skip or a rebuild. A skip or a rebuild
 * is first stored, in a write of its own, and then acted on as it would be after a restart. */
#include "actor/internal.h"
#include "app/projection/actualizer.h"
#include "app/projection/dead_intents.h"
#include "app/projection/entity_log.h"
#include <endian.h>
#include <inttypes.h>

void bsk_actualizer_report(bsk_ctx *ctx, const bsk_actualizer *self) {
    if (!self->writer.epoch) {
        bsk_request_retry_later(ctx, bsk_defer(ctx), "the projector is starting");
        return;
    }
    bsk_store *store = self->schema->bus.store;
    bsk_log_extent log = {0};
    bsk_err err = store->extent(store, bsk_actualizer_log(self), &log);
    uint64_t offset = self->stored.offset ? self->stored.offset : log.start;
    Busker__V1__ProjectionStatus status = BUSKER__V1__PROJECTION_STATUS__INIT;
    if (!err)
        err = bsk_dead_intents_count(self->schema, self->projector, self->rows.partition,
                                     &status.dead_letters);
    status.partitions = self->projector->partitions;
    status.offset = offset;
    status.lag = log.end > offset ? log.end - offset : 0;
    status.skipped = self->progress.skipped;
    status.rebuilding = !bsk_progress_is_settled(&self->stored) || !self->served;
    /* An error from the stream is cleared only by the next event, so hide it once the consumer is
     * back. */
    bool recovered = !status.lag && self->consumer && bsk_consumer_is_connected(self->consumer);
    if (self->stuck.on && !recovered) {
        status.error = self->stuck.error.code;
        status.error_offset = self->stuck.offset;
        status.attempts = self->stuck.attempts;
        status.error_text = bsk_to_proto(bsk_text(self->stuck.error.text));
    }
    bsk_reply_mail reply = BUSKER__V1__REPLY__INIT;
    reply.status = &status;
    bsk_request_end(ctx, bsk_defer(ctx), err, &reply);
}

static bsk_bytes skip_key(const bsk_actualizer *self, uint64_t offset, bsk_entity_row_key *space) {
    uint64_t ordered = htobe64(offset);
    return bsk_entity_row_key_of(space, bsk_text(self->projector->projector.name),
                                 BSK_KEY(ordered));
}

bsk_err bsk_actualizer_is_skipped(bsk_actualizer *self, uint64_t offset, bool *out) {
    bsk_rows rows = {.schema = self->schema, .partition = self->rows.partition};
    bsk_entity_row_key key;
    const bsk_cached_row *cached;
    bsk_err err = bsk_rows_get(&rows, &self->schema->skips, skip_key(self, offset, &key), &cached);
    *out = !err && cached->present && cached->row.time_ns > self->progress.since_ns;
    bsk_rows_clear(&rows);
    return err;
}

static bool can_skip(const bsk_actualizer *self, uint64_t offset) {
    return self->stuck.on && self->stuck.on != BSK_STUCK_ON_STORE && self->stuck.offset == offset;
}

static void end_command(bsk_ctx *ctx, bsk_actualizer *self, bsk_err err) {
    bsk_waiting_request *command = bsk_waiting_requests_first(&self->admin_commands);
    bsk_reply_mail reply = BUSKER__V1__REPLY__INIT;
    reply.version = (uint32_t)self->stored.edition;
    bsk_request_end(ctx, command->caller, err, &reply);
    bsk_waiting_requests_remove(ctx, &self->admin_commands, command);
}

static bsk_err store_skip(bsk_ctx *ctx, bsk_actualizer *self, uint64_t offset) {
    if (!can_skip(self, offset)) {
        bool given_before;
        bsk_err err = bsk_actualizer_is_skipped(self, offset, &given_before);
        if (!err && !given_before)
            err = bsk_fail(BSK_EINVAL, "projector %s is not stuck on offset %" PRIu64,
                           self->projector->projector.name, offset);
        end_command(ctx, self, err);
        return BSK_OK;
    }
    bsk_rows rows = {.schema = self->schema, .partition = self->rows.partition};
    bsk_entity_row_key key;
    bsk_bytes reason = bsk_text(self->stuck.error.text);
    self->storing = self->stored;
    self->storing.skipped++;
    bsk_err err = bsk_rows_set(&rows, &self->schema->skips, skip_key(self, offset, &key), &reason,
                               bsk_wall_ns(ctx->rt));
    return err ? err : bsk_actualizer_store(ctx, self, BSK_WRITES_ORDER, &rows);
}

/* With a number, it is a rebuild that another partition has begun. */
static bsk_err store_rebuild(bsk_ctx *ctx, bsk_actualizer *self, uint32_t number) {
    bsk_editions editions;
    bsk_err err = bsk_editions_read(self->schema, self->projector, &editions);
    uint64_t edition =
        number ? bsk_edition(self->projector->projector.version, number) : editions.newest + 1;
    if (!err && edition > self->stored.edition)
        return bsk_actualizer_rebuild(ctx, self, &editions, edition, BSK_WRITES_ORDER);
    end_command(ctx, self, err);
    return BSK_OK;
}

bsk_err bsk_actualizer_store_admin_command(bsk_ctx *ctx, bsk_actualizer *self) {
    const bsk_request_mail *command = bsk_waiting_requests_first(&self->admin_commands)->request;
    return command->kind == BSK_REQUEST(SKIP)
               ? store_skip(ctx, self, command->offset)
               : store_rebuild(ctx, self, (uint32_t)command->version);
}

bsk_err bsk_actualizer_admin_command_stored(bsk_ctx *ctx, bsk_actualizer *self, bsk_err result) {
    const bsk_request_mail *command = bsk_waiting_requests_first(&self->admin_commands)->request;
    bool skips = command->kind == BSK_REQUEST(SKIP);
    uint64_t offset = command->offset;
    end_command(ctx, self, result);
    if (result) return BSK_OK;
    if (!skips) return bsk_actualizer_end_for_rebuild(ctx, self);
    bsk_log(ctx, BSK_LOG_INFO, "projector %s was ordered to skip offset %" PRIu64 " of %.*s",
            self->projector->projector.name, offset, BSK_SHOW(bsk_actualizer_log(self)));
    self->progress.skipped = self->stored.skipped;
    if (can_skip(self, offset)) bsk_actualizer_skip(self);
    return BSK_OK;
}
