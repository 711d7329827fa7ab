#include "bus/server/stream/appends.h"

#include "bus/server/stream/cursor.h"
#include "bus/server/stream/plan.h"

enum {
    LARGEST_WRITE = 8 << 20,
    CHECKPOINT_EVERY_RECORDS = 1024,
    CHECKPOINT_EVERY_BYTES = 16 << 20
};

static void free_append(bsk_stream *stream, bsk_append *done) {
    if (--done->producer_state->unwritten == 0) {
        stream->orphaned -= done->producer_state->orphaned;
        done->producer_state->orphaned = 0;
    }
    if (done->named) done->named->unwritten--;
    bsk_batch_unref(done->slice.batch);
    bsk_buf_unref(done->position);
    bsk_results_free(&done->results, stream->base.mem);
    bsk_free(stream->base.mem, done);
}

/* Ordinary messages must not get into the reserve in a dead letter's write. */
bool bsk_appends_take(bsk_stream *stream) {
    bool uses_reserve = BSK_OWNER(stream->queued.first, bsk_append, item)->uses_reserve;
    bool has_options = false;
    size_t weight = 0;
    BSK_FOR_EACH (bsk_append, each, &stream->queued, item) {
        if (weight >= LARGEST_WRITE || each->uses_reserve != uses_reserve) break;
        bsk_list_remove(&stream->queued, &each->item);
        bsk_list_append(&stream->writing, &each->item);
        weight += bsk_slice_weight(each->slice);
        has_options |= each->has_options;
    }
    return has_options;
}

void bsk_appends_put_back(bsk_stream *stream, size_t kept) {
    bsk_item *after = NULL;
    size_t index = 0;
    BSK_FOR_EACH (bsk_append, each, &stream->writing, item) {
        if (index++ < kept) continue;
        each->results.storage.size = 0;
        bsk_list_remove(&stream->writing, &each->item);
        bsk_list_insert(&stream->queued, after, &each->item);
        after = &each->item;
    }
}

static size_t result_count(const bsk_append *append) {
    return append->has_options ? bsk_results_count(&append->results) : 1;
}

static bsk_result result_at(const bsk_append *append, size_t index) {
    return append->has_options ? *bsk_results_at(&append->results, index) : append->only_result;
}

static bsk_slice messages_of(const bsk_append *append, bsk_result result) {
    return bsk_subslice(append->slice, result.first - append->first, result.count);
}

bool bsk_appends_have_records(const bsk_stream *stream) {
    const bsk_plan *plan = stream->side.plan;
    return plan ? plan->next_offset > plan->log_end : stream->writing.first != NULL;
}

static void add_record(bsk_stream *stream, uint64_t *offset, bsk_slice slice,
                       bsk_record_head head) {
    bsk_change *change = stream->writer.change;
    bsk_record record = {*offset, slice.count, stream->appending.time_ns,
                         bsk_record_encode(change, slice, head)};
    bsk_change_add(change,
                   (bsk_op){.kind = BSK_OP_APPEND, .name = change->write.lease, .record = record});
    *offset += slice.count;
    stream->appending.records++;
    stream->appending.bytes += record.data.size;
}

/* What is not appended is listed in `others`, of bsk_stored_result. */
static void add_append(bsk_stream *stream, uint64_t *offset, bsk_append *append,
                       bsk_buffer *others) {
    append->only_result =
        (bsk_result){append->first, append->slice.count, BSK_RESULT(STORED), *offset};
    for (size_t i = 0; i < result_count(append); i++) {
        bsk_stored_result run = {append->producer, append->producer_state->sender,
                                 append->settled_end, result_at(append, i)};
        if (run.result.kind == BSK_RESULT(STORED))
            add_record(
                stream, offset, messages_of(append, run.result),
                (bsk_record_head){run.producer, run.result.first, .settled_end = run.settled_end});
        else
            bsk_channel_ok(&stream->base,
                           bsk_buffer_append(others, stream->base.mem, BSK_KEY(run)));
    }
    if (!append->position) return;
    bsk_buf_unref(append->named->unstored_position);
    append->named->unstored_position = bsk_buf_ref(append->position);
    bsk_row_changed(stream, &append->named->row);
}

void bsk_appends_add(bsk_stream *stream, int64_t time_ns) {
    const bsk_plan *plan = stream->side.plan;
    const bsk_append *first = BSK_OWNER(stream->writing.first, bsk_append, item);
    /* A message that falls due only moves, so a full store must not keep it waiting. */
    stream->writer.change->write.uses_reserve =
        first ? first->uses_reserve : bsk_plan_due_count(plan);
    stream->appending.time_ns = time_ns;
    uint64_t offset = stream->log.end;
    for (size_t i = 0; i < bsk_plan_due_count(plan); i++) {
        const bsk_due_record *due = bsk_plan_due_at(plan, i);
        add_record(stream, &offset, bsk_whole(due->batch),
                   (bsk_record_head){due->producer, .was_delayed = true});
    }
    bsk_buffer others = {0};
    BSK_FOR_EACH (bsk_append, each, &stream->writing, item)
        add_append(stream, &offset, each, &others);
    stream->appending.has_results_row = others.size;
    stream->appending.records += others.size / sizeof(bsk_stored_result);
    if (others.size) bsk_results_row_put(stream, bsk_buffer_bytes(&others), offset + 1);
    bsk_buffer_free(&others, stream->base.mem);
}

static void record_stored(bsk_stream *stream, bsk_slice slice, uint64_t producer) {
    uint64_t offset = stream->log.end;
    stream->log.end += slice.count;
    stream->log.last_time_ns = stream->appending.time_ns;
    bsk_channel_count_published(&stream->base, stream->base.address, slice);
    bsk_cursors_offer(stream, slice, offset, stream->appending.time_ns, producer);
}

static void append_stored(bsk_stream *stream, const bsk_append *append) {
    bsk_channel *channel = &stream->base;
    for (size_t i = 0; i < result_count(append); i++) {
        bsk_result result = result_at(append, i);
        bsk_slice slice = messages_of(append, result);
        bool appended = result.kind == BSK_RESULT(STORED);
        if (appended) record_stored(stream, slice, append->producer);
        if (result.kind == BSK_RESULT(DUPLICATE))
            bsk_channel_count(channel, channel->address, BSK_COUNT_DUPLICATES, result.count);
        if (!bsk_result_is_ack(&result))
            bsk_channel_count(channel, channel->address, BSK_COUNT_FAILED_PUBLISHES, result.count);
        bsk_channel_ok(channel,
                       bsk_producer_note(stream, append->producer_state, result,
                                         append->settled_end, stream->log.end + !appended));
        bsk_appender_answer(stream, append->producer_state->session, result, slice);
    }
}

void bsk_appends_stored(bsk_stream *stream) {
    for (size_t i = 0; i < bsk_plan_due_count(stream->side.plan); i++) {
        const bsk_due_record *due = bsk_plan_due_at(stream->side.plan, i);
        record_stored(stream, bsk_whole(due->batch), due->producer);
    }
    BSK_FOR_EACH (bsk_append, each, &stream->writing, item) {
        append_stored(stream, each);
        free_append(stream, each);
    }
    stream->writing = (bsk_list){0};
    stream->results_rows.end += stream->appending.has_results_row;
    stream->records_since_checkpoint += stream->appending.records;
    stream->bytes_since_checkpoint += stream->appending.bytes;
    if (stream->records_since_checkpoint >= CHECKPOINT_EVERY_RECORDS ||
        stream->bytes_since_checkpoint >= CHECKPOINT_EVERY_BYTES)
        bsk_row_changed(stream, &stream->producers_row);
}

static void refuse_all(bsk_stream *stream, bsk_list *appends, const char *reason,
                       bool spares_dead_letters) {
    BSK_FOR_EACH (bsk_append, each, appends, item) {
        if (spares_dead_letters && each->uses_reserve) continue;
        bsk_list_remove(appends, &each->item);
        each->producer_state->accepted_next = each->producer_state->stored_next;
        if (each->named) {
            bsk_buf_unref(each->named->unstored_position);
            each->named->unstored_position = NULL;
        }
        bsk_appender_refuse(stream, each->producer_state->session, each->first, each->slice,
                            reason);
        free_append(stream, each);
    }
}

void bsk_appends_refused(bsk_stream *stream, const bsk_write *write) {
    bool reserve_untried = stream->writing.first && !write->uses_reserve;
    refuse_all(stream, &stream->writing, write->reason, false);
    refuse_all(stream, &stream->queued, write->reason, reserve_untried);
    bsk_producers_forget_oldest(stream);
}

void bsk_appends_free(bsk_stream *stream) {
    BSK_FOR_EACH (bsk_append, each, &stream->writing, item) free_append(stream, each);
    BSK_FOR_EACH (bsk_append, each, &stream->queued, item) free_append(stream, each);
    bsk_producers_free(stream);
}
