#include "app/entity/processor.h"

#include "actor/internal.h"
#include "app/child.h"
#include "app/entity/commit_batcher.h"
#include "app/entity/entity.h"
#include "app/entity/timer_runner.h"
#include "bus/protocol/address.h"
#include "bus/server/stream/partition_log.h"
#include "cluster/cluster.h"
#include <stdio.h>

enum { LONGEST_WAIT_MS = 60000, REFUSED_PAUSE_MS = 1000 };

static bsk_err begin_change(bsk_processor *self) {
    char lease[BSK_ADDRESS_MAX + 1];
    snprintf(lease, sizeof lease, "partition:@%s.%u", self->schema->name, self->rows.partition);
    return bsk_fenced_begin(&self->writer, self->schema->mem, bsk_text(lease));
}

static bsk_err submit(bsk_ctx *ctx, bsk_processor *self) {
    bsk_rows_fill(&self->rows, self->writer.change);
    return bsk_change_submit(ctx, self->schema->writer, self->writer.change);
}

/* Asks the commit batcher for the next proposals. `queued` stays empty until they come. */
static bsk_err request_batch(bsk_ctx *ctx, bsk_processor *self) {
    if (self->batch_requested) return BSK_OK;
    self->batch_requested = true;
    return bsk_commit_batcher_request(ctx, self->batcher);
}

static bool is_erasure_due(bsk_ctx *ctx, const bsk_processor *self) {
    return self->erasure_ms != BSK_NEVER && self->erasure_ms <= bsk_now_ms(ctx);
}

/* Begins a write of the sync projectors' or an erasure's own, if either has work. An erasure takes
 * turns with the commands. */
static bsk_err write_upkeep(bsk_ctx *ctx, bsk_processor *self) {
    bool erases = is_erasure_due(ctx, self) && self->entities.node && !self->writing.first &&
                  !(self->wrote_erasure && self->queued.first);
    self->wrote_erasure = false;
    if (!self->catching_up && !erases) return BSK_OK;
    bsk_err err = begin_change(self);
    if (!err && self->catching_up) err = bsk_processor_catch_up(ctx, self);
    if (err) return err;
    self->catching_up = self->rows.changed_count;
    if (!self->catching_up && self->rows_replaced) bsk_view_notifier_warn(&self->notifier);
    self->rows_replaced &= self->catching_up;
    if (!self->catching_up && erases) bsk_processor_erase_some(ctx, self);
    self->wrote_erasure = !self->catching_up && erases;
    if (self->rows.changed_count || self->writer.change->ops.size) return submit(ctx, self);
    bsk_fenced_free(&self->writer);
    return BSK_OK;
}

/* Proposals left in `writing` by a refused write change nothing. They are retried alone, in an
 * empty write, which even a full store accepts. */
static bsk_err write_queued(bsk_ctx *ctx, bsk_processor *self) {
    if (self->writer.change || !self->entities.node) return BSK_OK;
    bsk_err err = write_upkeep(ctx, self);
    if (!err)
        err = bsk_alarm_set(ctx, &self->alarm, self->writer.change ? BSK_NEVER : self->erasure_ms);
    bool has_work = self->queued.first || self->writing.first || self->must_write;
    if (err || !has_work) return err ? err : request_batch(ctx, self);
    if (self->writer.change) return BSK_OK;
    self->must_write = false;
    self->next_offset = self->log.end;
    self->time_ns = BSK_MAX(BSK_MAX(bsk_wall_ns(ctx->rt), 1), self->log.last_time_ns);
    err = begin_change(self);
    if (!err && !self->writing.first) err = bsk_processor_take_proposals(ctx, self);
    return err ? err : submit(ctx, self);
}

static bsk_err wake_timers(bsk_ctx *ctx, bsk_processor *self, int64_t due_ns) {
    if (self->timers.node) return bsk_timer_runner_wake(ctx, self->timers, due_ns);
    if (!self->entities.node) return BSK_OK; /* get_ready will look */
    return bsk_timer_runner_spawn(ctx, self->host, self->rows.partition, self->entities,
                                  self->batcher, &self->timers);
}

static void free_batches(bsk_processor *self) {
    bsk_batch **batches = (void *)self->batches.data;
    for (size_t i = 0; i < self->batches.size / sizeof *batches; i++) bsk_batch_unref(batches[i]);
    self->batches.size = 0;
}

/* Tells the log's stream of new events or, with no batch, only where the log ends. */
static bsk_err tell_readers(bsk_ctx *ctx, const bsk_processor *self, bsk_batch *batch) {
    bsk_log_grew grew = {bsk_processor_log(self), batch, self->log.end, self->log.last_time_ns};
    return bsk_send_exempt(ctx, BSK_NO_PID, self->schema->bus.pid, BSK_MSG(bsk_log_grew, &grew));
}

static void end_history_waits(bsk_ctx *ctx, bsk_processor *self, int64_t now_ms) {
    BSK_FOR_EACH (bsk_waiting_request, each, &self->history_waits.list, item) {
        bool grew = !self->writer.change &&
                    bsk_entity_log_grew(&self->rows, bsk_from_proto(each->request->subject));
        if (!grew && each->deadline_ms > now_ms) continue;
        bsk_child_end_wait(ctx, each->request, each->caller);
        bsk_waiting_requests_remove(ctx, &self->history_waits, each);
    }
}

static bsk_err return_to_entity(bsk_ctx *ctx, bsk_processor *self, bsk_proposal *proposal) {
    bsk_list_remove(&self->writing, &proposal->item);
    atomic_store(&proposal->stage, BSK_SETTLED);
    bsk_err err = BSK_OK;
    if (proposal->entity_pid.node)
        err = bsk_send_exempt(ctx, bsk_self(ctx), proposal->entity_pid,
                              BSK_MSG(bsk_proposal_mail, &(bsk_proposal_mail){proposal}));
    bsk_release(proposal);
    return err;
}

static bsk_err take_effect(bsk_ctx *ctx, bsk_processor *self) {
    bsk_batch **batches = (void *)self->batches.data;
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < self->batches.size / sizeof *batches; i++) {
        self->log.end += batches[i]->count;
        self->log.last_time_ns = self->time_ns;
        err = tell_readers(ctx, self, batches[i]);
    }
    BSK_FOR_EACH (bsk_proposal, each, &self->writing, item)
        if (!err) err = return_to_entity(ctx, self, each);
    end_history_waits(ctx, self, INT64_MIN);
    if (!self->rows_replaced) bsk_view_notifier_announce(&self->notifier, &self->rows);
    int64_t due_ns = BSK_NEVER;
    bsk_child_wake_timers(ctx, &self->rows, &due_ns);
    if (!err && due_ns != BSK_NEVER) err = wake_timers(ctx, self, due_ns);
    bsk_rows_stored(&self->rows);
    return err ? err : bsk_alarm_set(ctx, &self->alarm, bsk_view_notifier_tick(&self->notifier));
}

/* Fails every proposal that depended on the refused write. That includes those which a projector
 * refused, since the projector may have read rows that were never stored. */
static bsk_err take_refusal(bsk_ctx *ctx, bsk_processor *self, const bsk_write *write) {
    bsk_rows_clear(&self->rows);
    if (self->wrote_erasure) {
        bsk_sweep_reset(&self->former_sweep, self->schema->mem);
        bsk_copy_line(self->erasure_text, sizeof self->erasure_text, bsk_text(write->reason));
        self->erasure_ms = bsk_now_ms(ctx) + REFUSED_PAUSE_MS;
    }
    bsk_err err = BSK_OK;
    BSK_FOR_EACH (bsk_proposal, each, &self->writing, item) {
        if (err || (write->op_count && !each->depends_on_write)) continue;
        each->decided = false;
        each->receipt = (bsk_receipt){.version = each->head.version};
        bsk_proposal_refuse(each, bsk_fail(write->result, "%s", write->reason));
        err = return_to_entity(ctx, self, each);
    }
    return err;
}

static bsk_err load(bsk_processor *self) {
    const bsk_compiled_schema *schema = self->schema;
    self->projections =
        bsk_zalloc(schema->mem, (schema->projector_count + 1) * sizeof *self->projections);
    self->rows.sides = self->sides = bsk_zalloc(schema->mem, schema->projector_count + 1);
    if (!self->projections || !self->sides) return bsk_no_memory();
    self->catching_up = true;
    bsk_err err = schema->bus.store->extent(schema->bus.store,
                                            bsk_buf_bytes(bsk_processor_log(self)), &self->log);
    for (size_t i = 0; !err && i < schema->projector_count; i++)
        if (schema->projectors[i].intake.sync)
            err = bsk_projection_open(&self->projections[self->projection_count++],
                                      &schema->projectors[i], &self->rows);
    if (!err) err = bsk_view_notifier_open(&self->notifier, schema, NULL);
    return err ? err : bsk_processor_mark_omitted(self);
}

static bsk_err get_ready(bsk_ctx *ctx, bsk_processor *self) {
    bsk_err err = self->rows.changed_count ? begin_change(self) : BSK_OK;
    if (!err) err = self->writer.change ? submit(ctx, self) : write_upkeep(ctx, self);
    if (err || self->writer.change) return err;
    bool has_timers;
    err = bsk_timer_runner_is_needed(self->host, self->rows.partition, &has_timers);
    if (!err) err = tell_readers(ctx, self, NULL);
    if (!err) err = bsk_commit_batcher_spawn(ctx, &self->batcher);
    if (!err)
        err = bsk_entities_spawn(ctx, self->host, self->rows.partition, self->batcher,
                                 &self->entities);
    if (!err) err = bsk_watch(ctx, self->entities);
    if (!err && has_timers) err = wake_timers(ctx, self, 0);
    return err ? err : bsk_child_report(ctx, NULL, self->rows.partition, self->entities);
}

static bsk_err give_up(bsk_processor *self, const bsk_write *write) {
    if (write->result == BSK_EUNKNOWN) bsk_view_notifier_warn(&self->notifier);
    else
        BSK_FOR_EACH (bsk_proposal, each, &self->writing, item)
            atomic_store(&each->stage, BSK_WITHDRAWN);
    return bsk_fenced_reload_error(bsk_buf_bytes(bsk_processor_log(self)), write);
}

static bsk_err on_written(bsk_ctx *ctx, bsk_processor *self, const bsk_change_mail *mail) {
    if (mail->change != self->writer.change) return BSK_OK; /* from before a restart */
    const bsk_write *write = &mail->change->write;
    bsk_write_outcome outcome = bsk_fenced_finish(&self->writer);
    bool may_be_refused = self->entities.node && !self->catching_up;
    if (outcome == BSK_WRITE_MUST_RELOAD || (outcome == BSK_WRITE_REFUSED && !may_be_refused))
        return give_up(self, write);
    self->catching_up |= self->wrote_erasure && outcome == BSK_WRITE_STORED;
    bsk_err err = outcome == BSK_WRITE_REFUSED  ? take_refusal(ctx, self, write)
                  : outcome == BSK_WRITE_STORED ? take_effect(ctx, self)
                                                : load(self);
    free_batches(self);
    if (!err && !self->entities.node) err = get_ready(ctx, self);
    return err ? err : write_queued(ctx, self);
}

static bsk_err on_proposals(bsk_ctx *ctx, bsk_processor *self, const bsk_proposal_batch *mail) {
    if (!bsk_pid_equal(bsk_sender(ctx), self->batcher)) return BSK_OK; /* from before a restart */
    self->batch_requested = false;
    self->queued = *mail->proposals;
    *mail->proposals = (bsk_list){0};
    return write_queued(ctx, self);
}

/* A commit that this read misses is still in progress, and will end the wait when it is stored. */
static bsk_err await_history(bsk_ctx *ctx, bsk_processor *self, const bsk_request_mail *request) {
    bsk_entity_log log = {self->schema, self->rows.partition, bsk_from_proto(request->subject)};
    bsk_place head;
    if (bsk_entity_log_head(&log, &head) || head.version != request->version) {
        bsk_child_end_wait(ctx, request, bsk_defer(ctx));
        return BSK_OK;
    }
    int64_t wait_ms = BSK_MIN(request->wait_ms, LONGEST_WAIT_MS);
    bsk_waiting_requests_add(ctx, &self->history_waits, request, wait_ms);
    return bsk_alarm_set(ctx, &self->alarm, bsk_now_ms(ctx) + wait_ms);
}

static bsk_err on_request(bsk_ctx *ctx, bsk_processor *self, const bsk_request_mail *request) {
    if (request->kind == BSK_REQUEST(HISTORY)) return await_history(ctx, self, request);
    bsk_request_end(ctx, bsk_defer(ctx), BSK_OK, NULL);
    return wake_timers(ctx, self, 0);
}

static bsk_err on_alarm(bsk_ctx *ctx, bsk_processor *self, const bsk_alarm_rang *rang) {
    (void)rang;
    bsk_alarm_heard(&self->alarm);
    end_history_waits(ctx, self, bsk_now_ms(ctx));
    int64_t next_ms = bsk_view_notifier_tick(&self->notifier);
    BSK_FOR_EACH (bsk_waiting_request, each, &self->history_waits.list, item)
        next_ms = BSK_MIN(next_ms, each->deadline_ms);
    bsk_err err = bsk_alarm_set(ctx, &self->alarm, next_ms);
    return err ? err : write_queued(ctx, self);
}

/* Another node may have taken the lease and stored events that requests are waiting for here. An
 * empty write finds out. */
static bsk_err on_member_list(bsk_ctx *ctx, bsk_processor *self,
                              const bsk_member_list_changed *changed) {
    (void)changed;
    self->must_write = true;
    return write_queued(ctx, self);
}

static bsk_err on_entities_down(bsk_ctx *ctx, bsk_processor *self, const bsk_down *down) {
    (void)self;
    return down->code ? bsk_fail(down->code, "%s", down->text) : bsk_stop(ctx, bsk_self(ctx));
}

static bsk_err on_started(bsk_ctx *ctx, bsk_processor *self, const bsk_started *started) {
    (void)started;
    bsk_cluster *cluster = self->schema->bus.cluster;
    bsk_err err = begin_change(self);
    if (!err && cluster) err = bsk_cluster_listen(ctx, cluster);
    return err ? err : submit(ctx, self);
}

static bsk_err on_stopping(bsk_ctx *ctx, bsk_processor *self, const bsk_stopping *stopping) {
    if (stopping->restarting) bsk_child_report(ctx, NULL, self->rows.partition, BSK_NO_PID);
    const bsk_allocator *mem = self->schema->mem;
    bsk_waiting_requests_retry_later(ctx, &self->history_waits,
                                     "its partition is reloading or moving");
    BSK_FOR_EACH (bsk_proposal, each, &self->queued, item) bsk_release(each);
    BSK_FOR_EACH (bsk_proposal, each, &self->writing, item) bsk_release(each);
    for (size_t i = 0; i < self->projection_count; i++) bsk_projection_close(&self->projections[i]);
    bsk_free(mem, self->projections);
    bsk_free(mem, self->sides);
    bsk_sweep_reset(&self->sweep, mem);
    bsk_sweep_reset(&self->former_sweep, mem);
    bsk_view_notifier_close(&self->notifier);
    bsk_rows_clear(&self->rows);
    bsk_fenced_free(&self->writer);
    bsk_open_batch_free(&self->open_batch, mem);
    free_batches(self);
    bsk_buffer_free(&self->batches, mem);
    bsk_buffer_free(&self->swept_to, mem);
    return BSK_OK;
}

static BSK_MESSAGE(bsk_processor);
BSK_ACTOR(bsk_command_processor, bsk_processor, (bsk_proposal_batch, on_proposals),
          (bsk_change_mail, on_written), (bsk_request_mail, on_request), (bsk_error, NULL),
          (bsk_work_done, NULL), (bsk_alarm_rang, on_alarm), (bsk_down, on_entities_down),
          (bsk_member_list_changed, on_member_list), (bsk_started, on_started),
          (bsk_stopping, on_stopping));

bsk_err bsk_processor_spawn(bsk_ctx *ctx, const bsk_hosted_app *host, uint32_t partition,
                            bsk_pid *out) {
    bsk_processor state = {host, &host->schema,
                           .rows = {.schema = &host->schema, .partition = partition}};
    return bsk_child_spawn(ctx, BSK_POOL_PARTITIONS, 0, BSK_STATE(bsk_command_processor, &state),
                           out);
}
