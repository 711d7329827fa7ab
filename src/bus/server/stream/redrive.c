/* Giving a group its dead letters back. Nothing is copied: the group reads them from their own log,
 * beside its stream's, and its row says which it has settled. */
#include "bus/server/stream/group.h"

enum { READ_BELOW = 1 << 20, RETRY_MS = 1000 };

bsk_range bsk_not_redriven(const bsk_stored_stream *dead, uint64_t identity, uint64_t end) {
    uint64_t first = BSK_MAX(dead->extent.start, identity == dead->identity ? end : 0);
    return (bsk_range){BSK_MIN(first, dead->extent.end), dead->extent.end};
}

static void mark_done(bsk_group *group, bsk_range offsets) {
    bsk_channel *channel = group->tracker.channel;
    if (offsets.first >= offsets.end) return;
    bsk_channel_ok(channel, bsk_ranges_add(&group->redrive.done, channel->mem, offsets));
    bsk_row_changed(group->cursor.stream, &group->row);
    bsk_cursor_wake(&group->cursor);
}

void bsk_redrive_begin(bsk_group *group, const bsk_stored_stream *dead) {
    bsk_redrive_state *redrive = &group->redrive;
    if (redrive->identity != dead->identity) {
        if (redrive->weight) bsk_group_reset(group, BSK_OK, "its dead letters were replaced");
        bsk_ranges_clear(&redrive->done);
        redrive->end = redrive->next = 0;
    }
    bsk_read_cancel(&redrive->read); /* a read in progress may have stopped at the old end */
    redrive->identity = dead->identity;
    redrive->end = BSK_MAX(redrive->end, dead->extent.end);
    bsk_row_changed(group->cursor.stream, &group->row);
    bsk_cursor_wake(&group->cursor);
}

/* A dead letter's added headers give the message's original offset and sender. */
static void read_added_headers(bsk_bytes headers, bsk_span *span) {
    bsk_batch *batch = span->slice.batch;
    bsk_header header;
    for (size_t cursor = 0; bsk_meta_next_header(headers, &cursor, &header);) {
        int64_t offset;
        if (bsk_bytes_equal(header.name, bsk_text("busker-offset")) &&
            bsk_read_integer(header.value, &offset) && offset >= 0)
            span->number = (uint64_t)offset;
        else if (bsk_bytes_equal(header.name, bsk_text("busker-sender")) && !*batch->sender)
            bsk_copy_line(batch->sender, sizeof batch->sender, header.value);
    }
}

static bsk_span *restore_message(bsk_channel *channel, const bsk_batch *dead, uint32_t index) {
    bsk_bytes whole = bsk_batch_meta(dead, index), meta = bsk_meta_before(whole, "busker-origin");
    bsk_open_batch open_batch = {0};
    bsk_batch *alone = NULL;
    uint8_t *out =
        bsk_open_batch_add(&open_batch, channel->mem, meta.size, bsk_batch_payload(dead, index));
    if (out) bsk_put(out, meta);
    bsk_channel_ok(channel,
                   out ? bsk_open_batch_seal(&open_batch, channel->mem, &alone) : bsk_no_memory());
    bsk_open_batch_free(&open_batch, channel->mem);
    if (!alone) return NULL;
    memcpy(alone->sender, dead->sender, sizeof alone->sender);
    bsk_span *span = bsk_span_new(channel, bsk_whole(alone), 0);
    bsk_batch_unref(alone);
    if (span)
        read_added_headers(
            (bsk_bytes){(const char *)whole.data + meta.size, whole.size - meta.size}, span);
    return span;
}

static void take_record(bsk_group *group, const bsk_read_record *record) {
    bsk_redrive_state *redrive = &group->redrive;
    uint64_t first = BSK_MIN(record->first, redrive->end),
             end = BSK_MIN(record->first + record->batch->count, redrive->end);
    mark_done(group, (bsk_range){redrive->next, first}); /* they have been trimmed */
    for (redrive->next = BSK_MAX(redrive->next, first); redrive->next < end; redrive->next++) {
        if (!bsk_ranges_missing(&redrive->done, (bsk_range){redrive->next, redrive->next + 1}))
            continue;
        bsk_span *span = restore_message(group->tracker.channel, record->batch,
                                         (uint32_t)(redrive->next - record->first));
        if (!span) return;
        span->origin = redrive->next + 1;
        span->time_ns = record->time_ns;
        redrive->weight += bsk_span_detached_weight(span);
        bsk_cursor_add(&group->cursor, span);
    }
}

/* If the dead-letter stream has been removed or replaced, there is nothing more to read. */
static bsk_err read_letters(const bsk_read_env *env, void *data) {
    bsk_err err = bsk_records_read_run(env, data);
    return err == BSK_EFENCED ? BSK_OK : err;
}

static void on_letters(bsk_stream *stream, void *data, const bsk_error *error) {
    const bsk_records_read *read = data;
    bsk_group *group = read->owner;
    bsk_redrive_state *redrive = &group->redrive;
    size_t count = bsk_records_read_count(read);
    for (size_t i = 0; i < count; i++) take_record(group, bsk_records_read_at(read, i));
    if (error->code) redrive->retry_ms = stream->base.now_ms + RETRY_MS;
    else if (!count) mark_done(group, (bsk_range){redrive->next, redrive->end});
    bsk_cursor_wake(&group->cursor);
}

void bsk_redrive_fetch(bsk_group *group) {
    bsk_redrive_state *redrive = &group->redrive;
    bsk_stream *stream = group->cursor.stream;
    if (redrive->next >= redrive->end || redrive->read || redrive->weight >= READ_BELOW) return;
    if (stream->base.now_ms < redrive->retry_ms) {
        bsk_channel_wake_by(&stream->base, redrive->retry_ms);
        return;
    }
    redrive->next =
        bsk_ranges_first_gap(&redrive->done, (bsk_range){redrive->next, redrive->end}).first;
    if (redrive->next >= redrive->end || stream->base.draining) return;
    static const bsk_read_kind kind = {sizeof(bsk_records_read), read_letters, on_letters,
                                       .drop = bsk_records_read_drop};
    char address[BSK_DEAD_ADDRESS_SIZE];
    bsk_dead_letter_address(stream->address, group->entry.key, address);
    bsk_records_read read = {group, .offset = redrive->next, .identity = redrive->identity};
    bsk_copy_line(read.address, sizeof read.address, bsk_text(address));
    bsk_read_start(stream, &redrive->read, &kind, &read);
}

void bsk_redrive_finish(bsk_group *group, const bsk_span *span) {
    group->redrive.weight -= bsk_span_detached_weight(span);
    mark_done(group, (bsk_range){span->origin - 1, span->origin});
}
