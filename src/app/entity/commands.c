/* Turning proposals into one write: recognising retries, projecting, and appending. */
#include "app/entity/erasure_steps.h"
#include "app/entity/processor.h"
#include "base/clock.h"
#include "base/options.h"
#include "base/wire.h"
#include "bus/server/stream/record.h"

/* Reading an entity's event reads its whole record, so records are kept small. */
enum { RECORD_BYTES = 16 << 10, LARGEST_WRITE = 8 << 20 };
enum { SWEPT_PER_ID = 2, SWEPT_AT_ONCE = 256 };

static bool is_forgotten(const bsk_processor *self, int64_t applied_ns) {
    return bsk_later(applied_ns, self->host->settings.remember_ms, BSK_MS_NS) <= self->time_ns;
}

typedef struct {
    bsk_processor *self;
    size_t left;
    bool interrupted;
    bsk_err err;
} sweep;

static bool sweep_row(void *user, const bsk_app_table_row *row) {
    sweep *pass = user;
    bsk_processor *self = pass->self;
    pass->interrupted = pass->left-- == 0;
    if (pass->interrupted) {
        self->swept_to.size = 0;
        pass->err = bsk_buffer_append(&self->swept_to, self->schema->mem, row->key);
    } else if (is_forgotten(self, row->time_ns)) {
        pass->err = bsk_rows_set(&self->rows, &self->schema->commands, row->key, NULL, 0);
    }
    return !pass->interrupted && !pass->err;
}

/* Deletes expired command ids. Two are checked for each one added, which bounds their number. */
static bsk_err sweep_ids(bsk_processor *self) {
    if (self->ids_to_sweep < SWEPT_AT_ONCE) return BSK_OK;
    sweep pass = {.self = self, .left = self->ids_to_sweep};
    self->ids_to_sweep = 0;
    bsk_err err = bsk_app_table_scan(self->schema, &self->schema->commands, self->rows.partition,
                                     bsk_buffer_bytes(&self->swept_to), sweep_row, &pass);
    if (!pass.interrupted) self->swept_to.size = 0;
    /* A damaged row affects only the command with that id. */
    return err == BSK_EDAMAGED ? pass.err : BSK_OR(err, pass.err);
}

static bsk_bytes id_key(const bsk_proposal *proposal, bsk_entity_row_key *space) {
    return bsk_entity_row_key_of(space, bsk_text(proposal->entity), bsk_text(proposal->command_id));
}

static bsk_err recognise(bsk_processor *self, bsk_proposal *proposal) {
    bsk_entity_row_key key;
    const bsk_cached_row *cached;
    bsk_place applied;
    bsk_err err =
        bsk_rows_get(&self->rows, &self->schema->commands, id_key(proposal, &key), &cached);
    if (err) return err;
    bool known = cached->present && !is_forgotten(self, cached->row.time_ns);
    if (known) err = bsk_place_read(&cached->row, &applied);
    bsk_rows_release(&self->rows, cached);
    if (err || !known) return err;
    proposal->receipt = (bsk_receipt){
        .duplicate = true, .version = applied.version, .position.offset = applied.end};
    proposal->events.size = 0;
    return BSK_OK;
}

static bsk_err seal_record(bsk_processor *self) {
    if (self->open_batch.count == 0) return BSK_OK;
    const bsk_allocator *mem = self->schema->mem;
    bsk_batch *batch;
    if (!bsk_buffer_reserve(&self->batches, mem, sizeof batch)) return bsk_no_memory();
    bsk_err err = bsk_open_batch_seal(&self->open_batch, mem, &batch);
    if (err) return err;
    bsk_buffer_append(&self->batches, mem, BSK_KEY(batch));
    bsk_record record = {
        self->next_offset - batch->count, batch->count, self->time_ns,
        bsk_record_encode(self->writer.change, bsk_whole(batch), (bsk_record_head){0})};
    bsk_bytes log = bsk_change_copy(self->writer.change, bsk_buf_bytes(bsk_processor_log(self)));
    bsk_change_add(self->writer.change,
                   (bsk_op){.kind = BSK_OP_APPEND, .name = log, .record = record});
    return BSK_OK;
}

static bsk_err append(bsk_processor *self, const bsk_stored_event *event, uint64_t previous_end) {
    uint8_t link[BSK_FIELD_MAX];
    size_t link_size = (size_t)(bsk_event_put_previous(link, previous_end) - link);
    uint8_t *meta = bsk_open_batch_add(&self->open_batch, self->schema->mem,
                                       event->meta.size + link_size, event->payload);
    if (!meta) return bsk_no_memory();
    bsk_put(bsk_put(meta, event->meta), (bsk_bytes){link, link_size});
    self->next_offset++;
    return self->open_batch.data.size >= RECORD_BYTES ? seal_record(self) : BSK_OK;
}

static bsk_err accept(bsk_processor *self, bsk_proposal *proposal) {
    size_t count;
    const bsk_stored_event *events = bsk_proposal_events(proposal, &count);
    bsk_place head = proposal->head;
    head.time_ns = self->time_ns;
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < count; i++) {
        err = append(self, &events[i], head.end);
        head.version++;
        head.end = self->next_offset;
        if (!err)
            err =
                bsk_entity_log_index(&self->rows, bsk_text(proposal->entity), head, i + 1 == count);
    }
    proposal->receipt.version = head.version;
    proposal->receipt.position.offset = head.end;
    if (err || !*proposal->command_id) return err;
    bsk_entity_row_key key;
    self->ids_to_sweep += SWEPT_PER_ID;
    return bsk_place_write(&self->rows, &self->schema->commands, id_key(proposal, &key), head);
}

/* A replay of the past may have read its events before a drop of that history, which may be under
 * way or have finished by now. */
static bool may_be_dropped(const bsk_processor *self, bsk_place event) {
    bool erased;
    return self->erasure_ms != BSK_NEVER || bsk_is_erased_at(self, event.end - 1, &erased) ||
           erased;
}

static bsk_err take_snapshot(bsk_processor *self, bsk_proposal *proposal) {
    bsk_bytes entity = bsk_text(proposal->entity), snapshot = bsk_buffer_bytes(&proposal->data);
    bsk_place head = proposal->head;
    bsk_entity_row_key key;
    proposal->depends_on_write = true;
    bsk_err err = proposal->latest ? bsk_rows_set(&self->rows, &self->schema->snapshots, entity,
                                                  &snapshot, head.time_ns)
                                   : BSK_OK;
    if (err || !proposal->historic || (!proposal->latest && may_be_dropped(self, head))) return err;
    return bsk_rows_set(&self->rows, &self->schema->history,
                        bsk_history_key(&key, entity, head.version), &snapshot, head.time_ns);
}

/* A refusal ends a timer only if it is the application's word on the command. */
static bool ends_timer(const bsk_proposal *proposal) {
    bsk_err refusal = proposal->receipt.refusal;
    return !proposal->unread && refusal != BSK_ENOMEM && refusal != BSK_EUNREACHABLE &&
           refusal != BSK_EDAMAGED;
}

static bsk_err take_outcome(bsk_ctx *ctx, bsk_processor *self, bsk_proposal *proposal) {
    const bsk_receipt *receipt = &proposal->receipt;
    proposal->receipt.position.offset = proposal->head.end;
    bsk_err refusal = *proposal->command_id ? recognise(self, proposal)
                      : proposal->timer     ? bsk_processor_recognise_timer(self, proposal)
                                            : BSK_OK;
    proposal->decided = !refusal;
    size_t count;
    bsk_stored_event *events = bsk_proposal_events(proposal, &count);
    for (size_t i = 0; i < count; i++) {
        events[i].offset = self->next_offset + i;
        events[i].time_ns = self->time_ns;
    }
    bool changes = count || *proposal->command_id || proposal->timers.size;
    proposal->depends_on_write = changes && !receipt->refusal && !receipt->duplicate;
    if (!refusal && count) refusal = bsk_processor_project(ctx, self, events, count);
    if (refusal) bsk_proposal_refuse(proposal, refusal);
    if (proposal->timer && !receipt->duplicate)
        proposal->depends_on_write = proposal->decided = proposal->decided && ends_timer(proposal);
    if (!proposal->depends_on_write) return BSK_OK;
    bsk_err err = receipt->refusal ? BSK_OK : accept(self, proposal);
    return err ? err : bsk_processor_change_timers(self, proposal);
}

/* An error from this fails the processor. A refusal of the proposal goes in its receipt instead. */
static bsk_err take(bsk_ctx *ctx, bsk_processor *self, bsk_proposal *proposal) {
    switch (proposal->kind) {
    case BSK_PROPOSES_SNAPSHOT: return take_snapshot(self, proposal);
    case BSK_PROPOSES_ERASURE: return bsk_processor_begin_erasure(ctx, self, proposal);
    case BSK_PROPOSES_DELAY: return bsk_processor_delay_timer(self, proposal);
    case BSK_PROPOSES_OUTCOME: break;
    }
    return take_outcome(ctx, self, proposal);
}

bsk_err bsk_processor_take_proposals(bsk_ctx *ctx, bsk_processor *self) {
    size_t size = 0;
    bsk_err err = sweep_ids(self);
    BSK_FOR_EACH (bsk_proposal, each, &self->queued, item) {
        if (err || size + self->rows.changed_weight >= LARGEST_WRITE) break;
        bsk_list_remove(&self->queued, &each->item);
        if (atomic_exchange(&each->stage, BSK_TAKEN) == BSK_WITHDRAWN) {
            bsk_release(each);
            continue;
        }
        bsk_list_append(&self->writing, &each->item);
        size += each->data.size;
        err = take(ctx, self, each);
    }
    return err ? err : seal_record(self);
}
