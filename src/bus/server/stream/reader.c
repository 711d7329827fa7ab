#include "bus/server/stream/reader.h"

enum { PAGE_BYTES = 384 << 10, TELL_EVERY_MS = 1000 };

static bsk_stream_reader *reader_of(bsk_cursor *cursor) {
    return BSK_CONTAINER(cursor, bsk_stream_reader, cursor);
}

typedef struct {
    bsk_records_read values; /* those below its `offset` */
    const bsk_allocator *mem;
    uint64_t generation;
    bsk_side_key from; /* and then, the next page's */
    size_t bytes;
    bool full;
} page_read;

static bsk_err keep_value(void *user, bsk_bytes key, bsk_bytes rest, bsk_bytes row) {
    (void)rest;
    page_read *page = user;
    if ((page->full = page->bytes >= PAGE_BYTES)) return bsk_side_key_copy(&page->from, key);
    page->bytes += row.size + BSK_SLICE_COST;
    bsk_record_head head;
    bsk_batch *batch;
    bsk_err err = bsk_record_row_decode(page->mem, row, &head, &batch);
    bsk_read_record value = {batch, head.offset, head.producer, head.time_ns};
    bool wanted = !err && head.offset < page->values.offset;
    if (wanted) err = bsk_buffer_append(&page->values.records, page->mem, BSK_KEY(value));
    if (err || !wanted) bsk_batch_unref(batch);
    return err;
}

static bsk_err read_page(const bsk_read_env *env, void *data) {
    page_read *page = data;
    bsk_side_key prefix, from = page->from;
    bsk_side_prefix(&prefix, env->log, page->generation);
    page->mem = env->mem;
    page->from.size = 0;
    return bsk_scan_side_table(
        env->store, (bsk_side_scan){BSK_LATEST_TABLE, bsk_side_bytes(&prefix),
                                    bsk_side_bytes(&from), keep_value, page, &page->full});
}

static void on_page(bsk_stream *stream, void *data, const bsk_error *error) {
    const page_read *page = data;
    bsk_stream_reader *reader = page->values.owner;
    bsk_snapshot *snapshot = reader->snapshot;
    static const bsk_error dropped = {.code = BSK_EINVAL,
                                      .text = "it no longer keeps latest values"};
    if (stream->side.state.latest_generation != snapshot->generation) error = &dropped;
    if (error->code) {
        bsk_channel_close_session(&stream->base, &reader->base.session, error->code, error->text);
        return;
    }
    bsk_cursor_wake(&reader->cursor);
    snapshot->from = page->from;
    for (size_t i = 0; i < bsk_records_read_count(&page->values); i++) {
        const bsk_read_record *value = bsk_records_read_at(&page->values, i);
        if (!bsk_filter_passes(reader->filter, bsk_batch_meta(value->batch, 0))) continue;
        bsk_span *span = bsk_stored_span(stream, bsk_whole(value->batch), value->first,
                                         value->time_ns, value->producer);
        if (span) bsk_list_append(&snapshot->spans, &span->item);
    }
}

static void end_snapshot(bsk_stream_reader *reader) {
    bsk_channel *channel = &reader->cursor.stream->base;
    if (!reader->snapshot) return;
    bsk_read_cancel(&reader->snapshot->read);
    bsk_spans_free(channel, &reader->snapshot->spans);
    bsk_free(channel->mem, reader->snapshot);
    reader->snapshot = NULL;
}

/* For a snapshot whose page has been sent. */
static void turn_page(bsk_stream_reader *reader) {
    static const bsk_read_kind kind = {sizeof(page_read), read_page, on_page,
                                       .drop = bsk_records_read_drop};
    bsk_snapshot *snapshot = reader->snapshot;
    if (snapshot->read) return;
    if (snapshot->from.size) {
        bsk_read_start(reader->cursor.stream, &snapshot->read, &kind,
                       &(page_read){{reader, .offset = reader->cursor.next},
                                    .generation = snapshot->generation,
                                    snapshot->from});
    } else {
        end_snapshot(reader);
    }
}

static bsk_span *next_span(bsk_stream_reader *reader, bsk_portion portion) {
    if (reader->snapshot && !reader->snapshot->spans.first) turn_page(reader);
    if (!reader->snapshot) return bsk_cursor_take(&reader->cursor, portion);
    return bsk_spans_take(&reader->cursor.stream->base, &reader->snapshot->spans, portion);
}

/* Otherwise it would read all that its filter has left out again after a broken link, and hear of a
 * loss if retention had taken that. It is told at once when it first catches up, since it may be
 * waiting to hear that. */
static void tell_position(bsk_stream_reader *reader) {
    bsk_channel *channel = &reader->cursor.stream->base;
    bool catches_up = reader->awaited_end && reader->cursor.next >= reader->awaited_end;
    if (reader->cursor.spans.first || (reader->cursor.next <= reader->told && !catches_up)) return;
    if (catches_up) {
        reader->awaited_end = 0;
    } else if (channel->now_ms < reader->tell_ms) {
        bsk_channel_wake_by(channel, reader->tell_ms);
        return;
    }
    bsk_settled_mail settled = BUSKER__V1__SETTLED__INIT;
    settled.position = reader->told = reader->cursor.next;
    reader->tell_ms = channel->now_ms + TELL_EVERY_MS;
    bsk_session_send(channel, &reader->base.session, BSK_MSG(bsk_settled_mail, &settled));
}

static bool serve(bsk_cursor *cursor) {
    bsk_stream_reader *reader = reader_of(cursor);
    bsk_subscriber *to = &reader->base;
    bsk_channel *channel = &cursor->stream->base;
    while (to->messages_left && bsk_subscriber_has_room(to)) {
        bsk_span *span = next_span(
            reader, (bsk_portion){to->messages_left, to->session.window - (size_t)to->window_used});
        if (!span) break;
        bsk_deliver_mail delivery = bsk_span_delivery(channel, span);
        delivery.is_latest = reader->snapshot;
        if (!reader->snapshot) reader->told = bsk_span_numbers(span).end;
        bsk_subscriber_deliver(channel, to, delivery);
        bsk_span_free(channel, span);
    }
    if ((reader->filter || reader->awaited_end) && !reader->snapshot) tell_position(reader);
    return !reader->snapshot && to->messages_left;
}

static void overtaken(bsk_cursor *cursor, bsk_range gone) {
    bsk_channel *channel = &cursor->stream->base;
    bsk_channel_count(channel, channel->address, BSK_COUNT_LOST, gone.end - gone.first);
    bsk_subscriber_send_error(channel, &reader_of(cursor)->base, BSK_MESSAGES_LOST,
                              gone.end - gone.first, (bsk_bytes){0}, (bsk_bytes){0});
}

static void broken(bsk_cursor *cursor, const bsk_error *error) {
    bsk_channel_close_session(&cursor->stream->base, &reader_of(cursor)->base.session, error->code,
                              error->text);
}

static bsk_err begin_snapshot(bsk_stream *stream, bsk_stream_reader *reader, bsk_bytes after_key) {
    bsk_snapshot *snapshot = reader->snapshot = bsk_zalloc(stream->base.mem, sizeof *snapshot);
    if (!snapshot) return bsk_no_memory();
    snapshot->generation = stream->side.state.latest_generation;
    bsk_latest_key(&snapshot->from, stream->address, snapshot->generation, after_key);
    snapshot->from.bytes[snapshot->from.size++] = '\0'; /* the least key after that one */
    return BSK_OK;
}

bsk_err bsk_reader_open(bsk_stream *stream, bsk_stream_reader *reader, const bsk_open_mail *open) {
    static const bsk_cursor_ops ops = {serve, overtaken, .broken = broken};
    bsk_err err = bsk_filter_copy(stream->base.mem, open->filter, &reader->filter);
    if (!err && open->from == BSK_FROM_LATEST)
        err = begin_snapshot(stream, reader, bsk_from_proto(open->after_key));
    if (err) {
        bsk_release(reader->filter);
        return err;
    }
    bsk_cursor_open(stream, &reader->cursor, &ops, open->from_offset, NULL);
    reader->cursor.filter = reader->filter;
    reader->told = open->from_offset;
    if (reader->snapshot || (reader->filter && open->from_offset < stream->log.end))
        reader->awaited_end = stream->log.end;
    bsk_cursor_wake(&reader->cursor);
    return BSK_OK;
}

void bsk_reader_close(bsk_stream_reader *reader) {
    end_snapshot(reader);
    bsk_cursor_close(&reader->cursor);
    bsk_release(reader->filter);
}
