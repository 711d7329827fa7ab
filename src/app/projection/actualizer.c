#include "app/projection/actualizer.h"

#include "actor/internal.h"
#include "app/child.h"
#include "app/projection/dead_intents.h"
#include "app/projection/erasures.h"
#include "app/projection/lazy.h"
#include "bus/client/consumer.h"
#include <inttypes.h>

enum { WINDOW_BYTES = 1 << 20, UNFLUSHED_BYTES = 8 << 20, IDLE_FLUSH_MS = 100, CYCLE = 256 };

bsk_bytes bsk_actualizer_log(const bsk_actualizer *self) {
    return bsk_schema_log(self->schema, self->projector, self->rows.partition);
}

static bsk_err begin_write(bsk_actualizer *self, bsk_actualizer_writes what) {
    bsk_lease_name lease = bsk_projector_lease(self->schema, self->projector, self->rows.partition);
    self->writes = what;
    return bsk_fenced_begin(&self->writer, self->schema->mem, bsk_text(lease.text));
}

static bsk_err submit(bsk_ctx *ctx, bsk_actualizer *self, bsk_rows *rows,
                      const bsk_progress *progress) {
    bsk_err err = bsk_progress_set(rows, bsk_text(self->projector->projector.name), progress);
    if (err) return err;
    bsk_rows_fill(rows, self->writer.change);
    return bsk_change_submit(ctx, self->schema->writer, self->writer.change);
}

bsk_err bsk_actualizer_store(bsk_ctx *ctx, bsk_actualizer *self, bsk_actualizer_writes what,
                             bsk_rows *rows) {
    bsk_rows none = {.schema = self->schema, .partition = self->rows.partition};
    if (!rows) rows = &none;
    bsk_err err = begin_write(self, what);
    if (!err) err = submit(ctx, self, rows, &self->storing);
    bsk_rows_clear(rows);
    return err;
}

static bsk_delivery *next_delivery(const bsk_actualizer *self) {
    bsk_delivery **all = (void *)self->backlog.data;
    return self->backlog_taken < self->backlog.size / sizeof *all ? all[self->backlog_taken] : NULL;
}

static void close_consumer(bsk_actualizer *self) {
    bsk_consumer_close(self->consumer);
    self->consumer = NULL;
    self->backlog.size = self->backlog_taken = 0;
}

/* At offset 0 nothing has been projected yet, so begin at the oldest message that is still kept. */
static bsk_err open_consumer(bsk_ctx *ctx, bsk_actualizer *self) {
    uint64_t offset = self->progress.offset, identity = self->progress.identity;
    bsk_consumer_options options = {sizeof options, WINDOW_BYTES,
                                    .from = offset || identity ? BSK_FROM_OFFSET : BSK_FROM_START,
                                    .from_offset = offset, .from_identity = identity};
    bsk_bus bus = self->schema->bus;
    bsk_err err =
        bsk_consumer_open(&bus, bsk_actualizer_log(self).data, &options, 0, &self->consumer);
    if (!err) err = bsk_consumer_attach(self->consumer, ctx);
    if (err) close_consumer(self);
    return err;
}

static void clear_stuck(bsk_actualizer *self) {
    self->stuck.on = BSK_NOT_STUCK;
    self->stuck.error.code = BSK_OK;
    self->stuck.attempts = 0;
    self->stuck.retry_ms = 0;
}

static void advance_past(bsk_actualizer *self, bsk_delivery *done) {
    self->progress.offset = bsk_offset(done) + 1;
    if (self->projector->intake.stream) self->progress.identity = done->received->identity;
    self->backlog_taken++;
    bsk_ack(done, NULL);
}

/* Whether retention has removed events between the last one projected and `next`. */
static bool lost_to_retention(const bsk_actualizer *self, const bsk_delivery *next) {
    return self->progress.offset && bsk_offset(next) > self->progress.offset;
}

void bsk_actualizer_skip(bsk_actualizer *self) {
    bsk_delivery *next = next_delivery(self);
    if (self->stuck.on == BSK_STUCK_ON_EFFECT) {
        BSK_FOR_EACH (bsk_effect, each, &self->effect_batch->effects.list, item)
            if (each->offset == self->stuck.offset)
                bsk_effects_remove(&self->effect_batch->effects, each);
    } else if (next && lost_to_retention(self, next)) {
        self->progress.offset = bsk_offset(next);
    } else if (next) {
        advance_past(self, next);
    }
    self->flushing = true;
    clear_stuck(self);
}

static bsk_err set_stuck(bsk_ctx *ctx, bsk_actualizer *self, int on, uint64_t offset,
                         bsk_error error) {
    if ((int)self->stuck.on != on || self->stuck.offset != offset) self->stuck.attempts = 0;
    self->stuck.on = on;
    self->stuck.offset = offset;
    self->stuck.error = error;
    int64_t asked_ms = self->projection.retry_after_ms;
    self->projection.retry_after_ms = 0;
    bool skipped = false;
    bsk_err err =
        on == BSK_STUCK_ON_STORE ? BSK_OK : bsk_actualizer_is_skipped(self, offset, &skipped);
    if (skipped) {
        bsk_actualizer_skip(self);
        return BSK_OK;
    }
    int64_t pause_ms = bsk_backoff_ms(&self->projector->retry, ++self->stuck.attempts);
    self->stuck.retry_ms = bsk_later(bsk_now_ms(ctx), BSK_MAX(BSK_MAX(pause_ms, asked_ms), 1), 1);
    bsk_log(ctx, BSK_LOG_WARNING,
            "projector %s is stuck at offset %" PRIu64 " of %.*s (attempt %u): %s",
            self->projector->projector.name, offset, BSK_SHOW(bsk_actualizer_log(self)),
            self->stuck.attempts, error.text);
    return err;
}

static bool has_unflushed(const bsk_actualizer *self) {
    return self->progress.offset != self->stored.offset ||
           self->progress.identity != self->stored.identity;
}

static bool is_full(const bsk_actualizer *self) {
    const bsk_intake *intake = &self->projector->intake;
    const bsk_effects *effects = &self->effect_batch->effects;
    return self->rows.changed_count + effects->count >= (intake->flush_ms ? intake->buffer : 1) ||
           self->rows.changed_weight + effects->weight >= UNFLUSHED_BYTES ||
           (self->progress.caution >= BSK_CAUTIOUS && bsk_actualizer_has_risked_enough(self));
}

/* Readers are waiting for this, however long the projector may gather its intents. */
static bool has_just_become_whole(const bsk_actualizer *self) {
    return bsk_progress_is_whole(&self->progress) && !bsk_progress_is_whole(&self->stored);
}

static bsk_err try_event(bsk_actualizer *self, const bsk_delivery *next) {
    bsk_stored_event event = {bsk_delivery_meta(next), bsk_payload(next), bsk_offset(next),
                              bsk_time_ns(next),
                              self->projector->intake.stream ? bsk_sender_name(next) : NULL};
    if (lost_to_retention(self, next))
        return bsk_fail(BSK_ENOTFOUND, "retention has removed the events up to %" PRIu64,
                        event.offset);
    bool wanted = true;
    bsk_err err = bsk_actualizer_check_event(self, event.offset);
    if (!err && self->projector->projector.lazy)
        err = bsk_lazy_is_built(&self->rows, self->projector, bsk_meta_key(event.meta), &wanted);
    self->projection.quiet_below = self->progress.quiet_below;
    if (!err && wanted) err = bsk_project(&self->projection, &event);
    if (!err) bsk_rows_merge(&self->projection.rows);
    if (!err && event.offset >= self->progress.quiet_below)
        bsk_effects_move(&self->projection.effects, &self->effect_batch->effects);
    bsk_projection_discard(&self->projection);
    bool of_entity = !self->projector->intake.stream;
    return err && of_entity && bsk_entity_of_event_is_erased(&self->rows, &event) ? BSK_OK : err;
}

/* When an event fails, the events before it are flushed while it waits for its retry. */
static bsk_err project_backlog(bsk_ctx *ctx, bsk_actualizer *self) {
    for (bsk_delivery *next; !self->flushing && (next = next_delivery(self));) {
        bool ready = self->progress.caution < BSK_CAUTIOUS;
        bsk_err err =
            ready ? BSK_OK : bsk_actualizer_announce_event(ctx, self, bsk_offset(next), &ready);
        if (err || !ready) return err;
        err = try_event(self, next);
        if (self->progress.trying) bsk_actualizer_survived(self);
        if (err) {
            self->flushing = has_unflushed(self);
            uint64_t offset =
                lost_to_retention(self, next) ? self->progress.offset : bsk_offset(next);
            return set_stuck(ctx, self, BSK_STUCK_ON_EVENT, offset, bsk_error_of(err));
        }
        advance_past(self, next);
        clear_stuck(self);
        self->flushing = is_full(self) || has_just_become_whole(self);
    }
    return BSK_OK;
}

static bsk_err flush(bsk_ctx *ctx, bsk_actualizer *self) {
    if (self->effect_batch->effects.count) {
        self->awaits_effects = true;
        return bsk_effect_batch_send(ctx, self->schema, self->projector, self->rows.partition,
                                     self->effect_batch);
    }
    bsk_actualizer_relax(self);
    bsk_err err = begin_write(self, BSK_WRITES_FLUSH);
    if (!err && bsk_has_rows_to_sweep(&self->stored))
        err = bsk_sweep_some(&self->sweep, &self->rows, self->projector, &self->progress,
                             self->writer.change);
    return err ? err : submit(ctx, self, &self->rows, &self->progress);
}

/* Ends the waits of view reads whose offset is stored, and starts a flush for those whose offset is
 * only buffered. Returns the earliest deadline of the reads that still wait. */
static int64_t serve_readers(bsk_ctx *ctx, bsk_actualizer *self, int64_t now_ms) {
    int64_t next_ms = BSK_NEVER;
    BSK_FOR_EACH (bsk_waiting_request, each, &self->readers.list, item) {
        bool reached = self->served && each->request->offset <= self->stored.offset;
        if (reached) bsk_child_end_wait(ctx, each->request, each->caller);
        if (reached || each->deadline_ms <= now_ms) {
            bsk_waiting_requests_remove(ctx, &self->readers, each);
            continue;
        }
        self->flushing |= has_unflushed(self) && each->request->offset <= self->progress.offset;
        next_ms = BSK_MIN(next_ms, each->deadline_ms);
    }
    return next_ms;
}

static bool is_busy(const bsk_actualizer *self) {
    return self->writer.change || self->awaits_effects || self->ended;
}

/* An order waits for a flush that is under way, since a rebuild would forget what that has sent. */
static bsk_err take_next_step(bsk_ctx *ctx, bsk_actualizer *self, int64_t now_ms) {
    bsk_err err = BSK_OK;
    while (!err && !is_busy(self) && self->admin_commands.list.first &&
           (!self->flushing || self->stuck.on))
        err = bsk_actualizer_store_admin_command(ctx, self);
    if (err || is_busy(self)) return err;
    if (self->stuck.retry_ms <= now_ms) self->stuck.retry_ms = 0;
    if (self->flushing) return BSK_OK;
    if (!self->stuck.retry_ms && !self->progress.clearing)
        err = self->consumer ? project_backlog(ctx, self) : open_consumer(ctx, self);
    return err || is_busy(self) ? err : bsk_actualizer_keep_up(ctx, self, now_ms);
}

static bsk_err flush_if_due(bsk_ctx *ctx, bsk_actualizer *self, int64_t now_ms) {
    int64_t delay_ms = BSK_OR(self->projector->intake.flush_ms, IDLE_FLUSH_MS);
    if (has_unflushed(self) && !self->flush_ms) self->flush_ms = bsk_later(now_ms, delay_ms, 1);
    self->flushing |= self->flush_ms && self->flush_ms <= now_ms;
    bool may_flush = !self->stuck.retry_ms || self->stuck.on == BSK_STUCK_ON_EVENT;
    if (self->flushing && may_flush) return flush(ctx, self);
    return bsk_alarm_set(ctx, &self->alarm,
                         BSK_OR(self->stuck.retry_ms, BSK_OR(self->flush_ms, BSK_NEVER)));
}

static bsk_err advance(bsk_ctx *ctx, bsk_actualizer *self) {
    int64_t now_ms = bsk_now_ms(ctx);
    bsk_err err = take_next_step(ctx, self, now_ms);
    if (!err) err = bsk_alarm_set(ctx, &self->alarm, bsk_view_notifier_tick(&self->notifier));
    if (!err) err = bsk_alarm_set(ctx, &self->alarm, serve_readers(ctx, self, now_ms));
    if (err || is_busy(self)) return err;
    if (self->stored.trying != self->progress.trying)
        return bsk_actualizer_store_caution(ctx, self);
    return flush_if_due(ctx, self, now_ms);
}

static bsk_err on_delivered(bsk_ctx *ctx, bsk_actualizer *self, const bsk_delivered *mail) {
    size_t taken_size = self->backlog_taken * sizeof mail->delivery;
    if (taken_size > self->backlog.size / 2) {
        memmove(self->backlog.data, self->backlog.data + taken_size,
                self->backlog.size -= taken_size);
        self->backlog_taken = 0;
    }
    bsk_err err = bsk_buffer_append(&self->backlog, self->schema->mem, BSK_KEY(mail->delivery));
    if (err || is_busy(self) || self->stuck.retry_ms) return err;
    err = project_backlog(ctx, self);
    /* On the usual path the alarm is set already, and the clock need not be read. */
    bool usual = !self->flushing && self->flush_ms && !self->stuck.on &&
                 !self->readers.list.first && !self->stored.trying;
    return err || usual ? err : advance(ctx, self);
}

static bsk_err follow_new_stream(bsk_ctx *ctx, bsk_actualizer *self) {
    bsk_log(ctx, BSK_LOG_WARNING, "%.*s was made anew, and projector %s goes on from its start",
            BSK_SHOW(bsk_actualizer_log(self)), self->projector->projector.name);
    self->progress.offset = self->progress.quiet_below = self->progress.identity = 0;
    self->progress.whole_at = self->progress.suspect = self->progress.deaths = 0;
    self->progress.since_ns = bsk_wall_ns(ctx->rt);
    self->stored.offset = 0; /* or waiting reads would compare with an offset of the old stream */
    return advance(ctx, self);
}

static bsk_err on_channel_error(bsk_ctx *ctx, bsk_actualizer *self,
                                const bsk_channel_error *error) {
    if (error->kind == BSK_GAP) {
        /* If work from before the gap is unfinished, restart, and meet the gap again with none. */
        if (!self->progress.identity || has_unflushed(self) || is_busy(self) || next_delivery(self))
            return bsk_fail(BSK_ECLOSED, "%s", error->text);
        if (bsk_consumer_found_new_stream(self->consumer)) return follow_new_stream(ctx, self);
    } else if (error->kind != BSK_REFUSED) {
        return BSK_OK;
    }
    bsk_error refusal = bsk_error_of(bsk_fail(BSK_EFAILED, "%s", error->text));
    close_consumer(self);
    bsk_err err = set_stuck(ctx, self, BSK_STUCK_ON_STORE, self->progress.offset, refusal);
    return err ? err : advance(ctx, self);
}

static bsk_err on_effect_batch(bsk_ctx *ctx, bsk_actualizer *self,
                               const bsk_effect_batch_mail *mail) {
    if (mail->batch != self->effect_batch) return BSK_OK; /* from before a restart */
    const bsk_effect *failed = BSK_OWNER(mail->batch->effects.list.first, bsk_effect, item);
    self->awaits_effects = false;
    if (!failed && self->stuck.on == BSK_STUCK_ON_EFFECT) clear_stuck(self);
    if (failed) self->projection.retry_after_ms = mail->batch->retry_after_ms;
    bsk_err err = bsk_dead_intents_add(ctx, &self->rows, self->projector, &mail->batch->refused);
    if (!err && failed)
        err = set_stuck(ctx, self, BSK_STUCK_ON_EFFECT, failed->offset, mail->batch->failure);
    return err ? err : advance(ctx, self);
}

static bsk_err load(bsk_ctx *ctx, bsk_actualizer *self) {
    const bsk_compiled_schema *schema = self->schema;
    bsk_err err = bsk_progress_get(&self->rows, self->projector, &self->progress);
    bsk_rows_clear(&self->rows);
    self->stored = self->progress;
    if (err) return err;
    if (bsk_is_outdated(&self->stored, self->projector))
        return bsk_actualizer_rebuild_outdated(ctx, self);
    self->served = !self->stored.edition && self->stored.other != BSK_OTHER_SIDE(IN_USE);
    bool *sides = bsk_zalloc(schema->mem, schema->projector_count * sizeof *sides);
    if (!sides) return bsk_no_memory();
    sides[self->projector - schema->projectors] = self->stored.side;
    self->rows.sides = sides;
    err = bsk_projection_open(&self->projection, self->projector, &self->rows);
    if (!err) err = bsk_view_notifier_open(&self->notifier, schema, self->projector);
    return err ? err : bsk_actualizer_count_start(ctx, self);
}

/* Watchers hear nothing of rows that are being built, and are warned when those come into use. */
static void tell_watchers(bsk_actualizer *self) {
    bool hidden = self->progress.other == BSK_OTHER_SIDE(IN_USE);
    bool replaced = self->stored.other == BSK_OTHER_SIDE(IN_USE) ||
                    (self->stored.clearing && !self->progress.clearing);
    if (!hidden && replaced) bsk_view_notifier_warn(&self->notifier);
    else if (!hidden) bsk_view_notifier_announce(&self->notifier, &self->rows);
}

static void note_flushed(bsk_ctx *ctx, bsk_actualizer *self) {
    tell_watchers(self);
    bsk_child_wake_timers(ctx, &self->rows, NULL);
    bsk_rows_stored(&self->rows);
    if (!bsk_progress_is_settled(&self->stored) && bsk_progress_is_whole(&self->progress) &&
        (!bsk_progress_is_whole(&self->stored) || bsk_progress_is_settled(&self->progress)))
        self->look_ms = self->looks = 0;
    self->stored = self->progress;
    self->flushing = false;
    self->flush_ms = 0;
    if (self->stuck.on == BSK_STUCK_ON_STORE && self->consumer) clear_stuck(self);
    for (; self->lazy_reads_built > 0; self->lazy_reads_built--) {
        bsk_waiting_request *first = bsk_waiting_requests_first(&self->lazy_reads);
        bsk_child_end_wait(ctx, first->request, first->caller);
        bsk_waiting_requests_remove(ctx, &self->lazy_reads, first);
    }
}

static bsk_err note_refused(bsk_ctx *ctx, bsk_actualizer *self, bsk_err err) {
    self->progress.clearing = self->stored.clearing;
    if (self->stored.other == BSK_OTHER_SIDE(GARBAGE)) self->progress.other = self->stored.other;
    bsk_sweep_reset(&self->sweep, self->schema->mem);
    return set_stuck(ctx, self, BSK_STUCK_ON_STORE, self->stored.offset, bsk_error_of(err));
}

static bsk_err take_result(bsk_ctx *ctx, bsk_actualizer *self, const bsk_write *write) {
    bsk_write_outcome outcome = bsk_fenced_finish(&self->writer);
    bsk_err err = bsk_write_error(write);
    bool flushed = self->writes == BSK_WRITES_FLUSH;
    if (err == BSK_EUNKNOWN && flushed) bsk_view_notifier_warn(&self->notifier);
    if (outcome == BSK_WRITE_MUST_RELOAD || !self->writer.epoch) return err;
    if (outcome == BSK_WRITE_TOOK_LEASE) return load(ctx, self);
    if (flushed && err) return note_refused(ctx, self, err);
    if (flushed) note_flushed(ctx, self);
    else if (!err) self->stored = self->storing;
    if (self->writes == BSK_WRITES_ORDER)
        return bsk_actualizer_admin_command_stored(ctx, self, err);
    return err || self->writes != BSK_WRITES_REBUILD ? err
                                                     : bsk_actualizer_end_for_rebuild(ctx, self);
}

static bsk_err on_written(bsk_ctx *ctx, bsk_actualizer *self, const bsk_change_mail *mail) {
    if (mail->change != self->writer.change) return BSK_OK; /* from before a restart */
    bsk_err err = take_result(ctx, self, &mail->change->write);
    return err ? err : advance(ctx, self);
}

static bsk_err on_request(bsk_ctx *ctx, bsk_actualizer *self, const bsk_request_mail *request) {
    bsk_waiting_requests *queue = request->kind != BSK_REQUEST(VIEW) ? &self->admin_commands
                                  : request->builds                  ? &self->lazy_reads
                                                                     : &self->readers;
    if (request->kind == BSK_REQUEST(STATUS)) {
        bsk_actualizer_report(ctx, self);
    } else if (request->kind == BSK_REQUEST(WAKE)) {
        self->look_ms = 0;
        if (has_unflushed(self)) self->flush_ms = 1; /* long past */
        bsk_request_end(ctx, bsk_defer(ctx), BSK_OK, NULL);
    } else {
        bsk_waiting_requests_add(ctx, queue, request, request->timeout_ms);
    }
    return advance(ctx, self);
}

static bsk_err on_alarm(bsk_ctx *ctx, bsk_actualizer *self, const bsk_alarm_rang *rang) {
    (void)rang;
    bsk_alarm_heard(&self->alarm);
    return advance(ctx, self);
}

static bsk_err on_started(bsk_ctx *ctx, bsk_actualizer *self, const bsk_started *started) {
    void *effect_batch;
    bsk_err err = bsk_shared_new(
        self->schema->mem,
        BSK_MSG(bsk_effect_batch, &(bsk_effect_batch){.effects.mem = self->schema->mem}),
        &effect_batch);
    self->effect_batch = effect_batch;
    if (!err && started->restarts)
        err = bsk_child_report(ctx, self->projector, self->rows.partition, bsk_self(ctx));
    self->restarted = started->restarts;
    if (!err) err = begin_write(self, BSK_WRITES_FLUSH);
    return err ? err : bsk_change_submit(ctx, self->schema->writer, self->writer.change);
}

static bsk_err on_stopping(bsk_ctx *ctx, bsk_actualizer *self, const bsk_stopping *stopping) {
    if (stopping->restarting)
        bsk_child_report(ctx, self->projector, self->rows.partition, BSK_NO_PID);
    bsk_waiting_requests_retry_later(ctx, &self->readers, "the projector is starting again");
    bsk_waiting_requests_retry_later(ctx, &self->admin_commands, "the projector is starting again");
    bsk_waiting_requests_retry_later(ctx, &self->lazy_reads, "the projector is starting again");
    bsk_actualizer_survived(self);
    if (self->writer.change && self->rows.changed_count) bsk_view_notifier_warn(&self->notifier);
    bsk_view_notifier_close(&self->notifier);
    bsk_projection_close(&self->projection);
    bsk_rows_clear(&self->rows);
    bsk_fenced_free(&self->writer);
    if (self->effect_batch) BSK_POKE(&self->effect_batch->cancelled, true);
    bsk_release(self->effect_batch);
    bsk_buffer_free(&self->backlog, self->schema->mem);
    bsk_sweep_reset(&self->sweep, self->schema->mem);
    bsk_free(self->schema->mem, (void *)self->rows.sides);
    return BSK_OK;
}

static BSK_MESSAGE(bsk_actualizer);
BSK_ACTOR(bsk_async_actualizer, bsk_actualizer, (bsk_delivered, on_delivered),
          (bsk_change_mail, on_written), (bsk_effect_batch_mail, on_effect_batch),
          (bsk_request_mail, on_request), (bsk_alarm_rang, on_alarm),
          (bsk_channel_error, on_channel_error), (bsk_started, on_started),
          (bsk_stopping, on_stopping));

bsk_err bsk_actualizer_spawn(bsk_ctx *ctx, const bsk_compiled_schema *schema,
                             const bsk_compiled_projector *projector, uint32_t partition,
                             bsk_pid *out) {
    bsk_actualizer state = {schema, projector, .rows = {.schema = schema, .partition = partition}};
    return bsk_child_spawn(ctx, BSK_POOL_PROJECTORS, CYCLE, BSK_STATE(bsk_async_actualizer, &state),
                           out);
}
