/* What an operator can ask of an actualizer: its status, a skip or a rebuild. A skip or a rebuild
 * is first stored, in a write of its own, and then acted on as it would be after a restart. */
#include "actor/internal.h"
#include "app/projection/actualizer.h"
#include "app/projection/dead_intents.h"
#include "app/projection/entity_log.h"
#include <endian.h>
#include <inttypes.h>

enum { CLEARED_AT_ONCE = 4096 };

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
    status.rebuilding = self->stored.clearing || offset < self->stored.quiet_below;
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

static bsk_err set_rows_for(bsk_ctx *ctx, bsk_actualizer *self, const bsk_request_mail *command,
                            bsk_rows *rows) {
    if (command->kind == BSK_REQUEST(SKIP)) {
        bsk_entity_row_key key;
        bsk_bytes reason = bsk_text(self->stuck.error.text);
        return bsk_rows_set(rows, &self->schema->skips, skip_key(self, command->offset, &key),
                            &reason, bsk_wall_ns(ctx->rt));
    }
    bsk_progress rebuilt = self->stored;
    rebuilt.quiet_below = BSK_MAX(rebuilt.quiet_below, rebuilt.offset);
    rebuilt.offset = 0;
    rebuilt.clearing = true;
    return bsk_progress_set(rows, bsk_text(self->projector->projector.name), &rebuilt);
}

static void end_command(bsk_ctx *ctx, bsk_actualizer *self, bsk_err err) {
    bsk_waiting_request *command = bsk_waiting_requests_first(&self->admin_commands);
    bsk_request_end(ctx, command->caller, err, NULL);
    bsk_waiting_requests_remove(ctx, &self->admin_commands, command);
}

bsk_err bsk_actualizer_store_admin_command(bsk_ctx *ctx, bsk_actualizer *self) {
    const bsk_request_mail *command = bsk_waiting_requests_first(&self->admin_commands)->request;
    if (command->kind == BSK_REQUEST(SKIP) && !can_skip(self, command->offset)) {
        bool given_before;
        bsk_err err = bsk_actualizer_is_skipped(self, command->offset, &given_before);
        if (!err && !given_before)
            err = bsk_fail(BSK_EINVAL, "projector %s is not stuck on offset %" PRIu64,
                           self->projector->projector.name, command->offset);
        end_command(ctx, self, err);
        return BSK_OK;
    }
    bsk_rows rows = {.schema = self->schema, .partition = self->rows.partition};
    bsk_err err = set_rows_for(ctx, self, command, &rows);
    if (!err) err = bsk_actualizer_write(ctx, self, &rows);
    self->writes_admin_command = true;
    bsk_rows_clear(&rows);
    return err;
}

bsk_err bsk_actualizer_admin_command_stored(bsk_ctx *ctx, bsk_actualizer *self, bsk_err result) {
    const bsk_request_mail *command = bsk_waiting_requests_first(&self->admin_commands)->request;
    bool skips = command->kind == BSK_REQUEST(SKIP);
    uint64_t offset = command->offset;
    self->writes_admin_command = false;
    end_command(ctx, self, result);
    if (result) return BSK_OK;
    bsk_log(ctx, BSK_LOG_INFO, "projector %s was ordered to %s offset %" PRIu64 " of %.*s",
            self->projector->projector.name, skips ? "skip" : "begin again at", skips ? offset : 0,
            BSK_SHOW(bsk_actualizer_log(self)));
    if (!skips) {
        /* Take no further step. The supervisor spawns a new actualizer, which rebuilds. */
        self->awaits_effects = true;
        return bsk_stop(ctx, bsk_self(ctx));
    }
    if (can_skip(self, offset)) bsk_actualizer_skip(self);
    return BSK_OK;
}

typedef struct {
    bsk_actualizer *self;
    const bsk_app_table *table;
    size_t seen;
    bsk_err err;
} clearing;

static bool clear_row(void *user, const bsk_app_table_row *row) {
    clearing *pass = user;
    bsk_actualizer *self = pass->self;
    if (++pass->seen > CLEARED_AT_ONCE &&
        !bsk_bytes_equal(row->key, bsk_buffer_bytes(&self->cleared_to))) {
        self->cleared_to.size = 0;
        pass->err = bsk_buffer_append(&self->cleared_to, self->schema->mem, row->key);
        return false;
    }
    if (row->partition == self->rows.partition)
        pass->err = bsk_rows_set(&self->rows, pass->table, row->key, NULL, 0);
    return !pass->err;
}

bsk_err bsk_actualizer_clear_some(bsk_actualizer *self) {
    const bsk_compiled_schema *schema = self->schema;
    clearing pass = {.self = self};
    self->flushing = true;
    for (; self->cleared_tables <= schema->view_count; self->cleared_tables++) {
        size_t at = self->cleared_tables;
        pass.table = at < schema->view_count ? &schema->views[at].table : &self->projector->records;
        if (pass.table->owner != self->projector) continue;
        bsk_err err = bsk_app_table_scan(schema, pass.table, self->rows.partition,
                                         bsk_buffer_bytes(&self->cleared_to), clear_row, &pass);
        if (err || pass.err || pass.seen > CLEARED_AT_ONCE) return err ? err : pass.err;
        self->cleared_to.size = 0;
    }
    self->progress.clearing = false;
    return BSK_OK;
}
