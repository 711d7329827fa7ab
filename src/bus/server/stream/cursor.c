#include "bus/server/stream/cursor.h"

/* Newly committed batches are shared among all cursors, so a cursor may keep more of those than of
 * the batches that are read for it alone. */
enum { READ_BELOW = 256 << 10, OFFERED_UP_TO = 2 << 20 };

static const bsk_ranges nothing;

void bsk_cursor_open(bsk_stream *stream, bsk_cursor *cursor, const bsk_cursor_ops *ops,
                     uint64_t offset, const bsk_ranges *skipped) {
    *cursor = (bsk_cursor){
        .ops = ops, .stream = stream, .skipped = BSK_OR(skipped, &nothing), .next = offset};
    bsk_list_append(&stream->cursors, &cursor->item);
}

void bsk_cursor_close(bsk_cursor *cursor) {
    bsk_stream *stream = cursor->stream;
    bsk_list_remove(&stream->cursors, &cursor->item);
    bsk_read_cancel(&cursor->read);
    if (bsk_list_has(&stream->ready_cursors, &cursor->ready_item))
        bsk_list_remove(&stream->ready_cursors, &cursor->ready_item);
    bsk_spans_free(&stream->base, &cursor->spans);
}

void bsk_cursor_wake(bsk_cursor *cursor) {
    bsk_list *ready = &cursor->stream->ready_cursors;
    if (!bsk_list_has(ready, &cursor->ready_item)) bsk_list_append(ready, &cursor->ready_item);
}

static void discount(bsk_cursor *cursor, const bsk_span *span) {
    cursor->weight -= bsk_slice_weight(span->slice);
    if (span->origin) cursor->added_weight -= bsk_slice_weight(span->slice);
    cursor->count -= span->slice.count;
}

bsk_span *bsk_cursor_take(bsk_cursor *cursor, bsk_portion portion) {
    bsk_span *span = bsk_spans_take(&cursor->stream->base, &cursor->spans, portion);
    if (span) discount(cursor, span);
    return span;
}

void bsk_cursor_extract(bsk_cursor *cursor, const bsk_span *like, bsk_list *empty) {
    bsk_spans_extract(&cursor->stream->base, &cursor->spans, like, empty);
    BSK_FOR_EACH (bsk_span, span, empty, item) discount(cursor, span);
}

void bsk_cursor_add(bsk_cursor *cursor, bsk_span *span) {
    bsk_list_append(&cursor->spans, &span->item);
    cursor->weight += bsk_slice_weight(span->slice);
    if (span->origin) cursor->added_weight += bsk_slice_weight(span->slice);
    cursor->count += span->slice.count;
}

uint64_t bsk_cursor_backlog(const bsk_cursor *cursor) {
    const bsk_log_extent *log = &cursor->stream->log;
    uint64_t from = BSK_MIN(BSK_MAX(cursor->next, log->start), log->end);
    uint64_t backlog = cursor->count + log->end - from;
    for (size_t i = bsk_ranges_count(cursor->skipped); i-- > 0;) {
        const bsk_range *skipped = bsk_ranges_at(cursor->skipped, i);
        if (skipped->end <= from) break;
        backlog -= BSK_MIN(backlog, skipped->end - BSK_MAX(skipped->first, from));
    }
    return backlog;
}

bsk_span *bsk_stored_span(bsk_stream *stream, bsk_slice slice, uint64_t offset, int64_t time_ns,
                          uint64_t producer) {
    bsk_span *span = bsk_span_new(&stream->base, slice, offset);
    if (!span) return NULL;
    span->time_ns = time_ns;
    span->stamp = (uint32_t)(producer >> 32);
    span->identity = bsk_identity_history_at(&stream->identity_history, offset);
    return span;
}

/* How many of the slice's first messages the filter passes, or else leaves out. */
static uint32_t count_while(const bsk_filter *filter, bsk_slice slice, bool passes) {
    uint32_t count = 0;
    while (count < slice.count &&
           bsk_filter_passes(filter, bsk_batch_meta(slice.batch, slice.first + count)) == passes)
        count++;
    return count;
}

/* Shortens the run to its first messages that pass. They are copied if they would otherwise keep a
 * much larger batch in memory. The result is a reference, or NULL if there are none. */
static bsk_slice apply_filter(bsk_cursor *cursor, bsk_slice slice, bsk_range *run) {
    uint32_t left_out = count_while(cursor->filter, slice, false);
    if (left_out && cursor->ops->left_out)
        cursor->ops->left_out(cursor, (bsk_range){run->first, run->first + left_out});
    slice = bsk_subslice(slice, left_out, slice.count - left_out);
    slice.count = count_while(cursor->filter, slice, true);
    run->first += left_out;
    run->end = run->first + slice.count;
    bsk_batch *copy = NULL;
    if (slice.count && 2 * bsk_slice_weight(slice) >= bsk_slice_weight(bsk_whole(slice.batch)))
        return bsk_batch_ref(slice.batch), slice;
    if (slice.count) bsk_channel_ok(&cursor->stream->base, bsk_slice_copy(slice, &copy));
    return copy ? bsk_whole(copy) : (bsk_slice){0};
}

/* Ignores a record that was read before the stream heard of its commit; it is offered again
 * then. */
static void accept_record(bsk_cursor *cursor, bsk_slice slice, uint64_t offset, int64_t time_ns,
                          uint64_t producer) {
    uint64_t end = offset + slice.count;
    if (offset > cursor->next || end > cursor->stream->log.end) return;
    while (cursor->next < end) {
        bsk_range run = bsk_ranges_first_gap(cursor->skipped, (bsk_range){cursor->next, end});
        bsk_slice wanted = bsk_subslice(slice, run.first - offset, run.end - run.first);
        if (cursor->filter) wanted = apply_filter(cursor, wanted, &run);
        cursor->next = run.end;
        bsk_span *span = wanted.count
                             ? bsk_stored_span(cursor->stream, wanted, run.first, time_ns, producer)
                             : NULL;
        if (span) bsk_cursor_add(cursor, span);
        if (cursor->filter) bsk_batch_unref(wanted.batch);
        if (cursor->stream->base.err) return;
    }
}

void bsk_cursors_offer(bsk_stream *stream, bsk_slice committed, uint64_t offset, int64_t time_ns,
                       uint64_t producer) {
    BSK_FOR_EACH (bsk_cursor, cursor, &stream->cursors, item) {
        if (!cursor->in_use) continue;
        if (cursor->weight + cursor->count * BSK_MESSAGE_COST < OFFERED_UP_TO)
            accept_record(cursor, committed, offset, time_ns, producer);
        bsk_cursor_wake(cursor);
    }
}

/* Moves up to `end`, past messages that the read has left out. */
static void pass_over(bsk_cursor *cursor, const bsk_records_read *read, uint64_t end) {
    if (!cursor->filter || read->scanned.first > cursor->next) return;
    while (cursor->next < end && !cursor->stream->base.err) {
        bsk_range run = bsk_ranges_first_gap(cursor->skipped, (bsk_range){cursor->next, end});
        if (run.first < run.end && cursor->ops->left_out) cursor->ops->left_out(cursor, run);
        cursor->next = run.end;
    }
}

static void on_records(bsk_stream *stream, void *data, const bsk_error *error) {
    const bsk_records_read *read = data;
    bsk_cursor *cursor = read->owner;
    if (read->log_start > BSK_MAX(stream->log.start, stream->trim.writing_to)) {
        bsk_channel_ok(&stream->base,
                       bsk_fail(BSK_EFENCED, "%.*s must reload: another node has trimmed it",
                                BSK_SHOW(stream->address)));
        return;
    }
    for (size_t i = 0; i < bsk_records_read_count(read); i++) {
        const bsk_read_record *record = bsk_records_read_at(read, i);
        pass_over(cursor, read, record->first);
        accept_record(cursor, bsk_whole(record->batch), record->first, record->time_ns,
                      record->producer);
    }
    pass_over(cursor, read, read->scanned.end);
    bsk_cursor_wake(cursor);
    /* A failure further on may lie in what it skips; otherwise the next read begins with it. */
    if (cursor->next != read->offset) return;
    cursor->failure = *error;
    /* Only a trim, done or on its way, excuses a read that brought nothing. */
    if (!cursor->failure.code &&
        cursor->next >= BSK_MAX(stream->log.start, stream->trim.writing_to))
        cursor->failure =
            (bsk_error){.code = BSK_EDAMAGED, .text = "records are missing from the log"};
}

static void start_read(bsk_cursor *cursor) {
    static const bsk_read_kind kind = {sizeof(bsk_records_read), bsk_records_read_run, on_records,
                                       .drop = bsk_records_read_drop};
    bsk_stream *stream = cursor->stream;
    bool others_may_remove = stream->base.config.cluster && !stream->follows;
    bsk_records_read read = {cursor, .offset = cursor->next,
                             .identity = others_may_remove ? stream->identity : 0,
                             .until = stream->log.end};
    if (!bsk_channel_ok(&stream->base,
                        bsk_filter_copy(stream->base.mem, cursor->filter, &read.filter)))
        return;
    bsk_read_start(stream, &cursor->read, &kind, &read);
    if (!cursor->read) bsk_release(read.filter);
}

static void refill(bsk_cursor *cursor) {
    bsk_stream *stream = cursor->stream;
    if (cursor->read || cursor->weight >= READ_BELOW || cursor->next >= stream->log.end) return;
    cursor->next =
        bsk_ranges_first_gap(cursor->skipped, (bsk_range){cursor->next, stream->log.end}).first;
    bool obstructed = cursor->next < stream->log.start || cursor->failure.code;
    if (obstructed && cursor->spans.first) return;
    if (cursor->next < stream->log.start) {
        cursor->ops->overtaken(cursor, (bsk_range){cursor->next, stream->log.start});
        cursor->next = stream->log.start;
        cursor->failure.code = BSK_OK;
        bsk_cursor_wake(cursor);
    } else if (cursor->failure.code) {
        bsk_error failure = cursor->failure;
        cursor->failure.code = BSK_OK;
        cursor->ops->broken(cursor, &failure);
    } else if (cursor->next < stream->log.end) {
        start_read(cursor);
    }
}

void bsk_cursors_serve(bsk_stream *stream) {
    for (bsk_cursor *cursor; !stream->base.err && (cursor = BSK_OWNER(stream->ready_cursors.first,
                                                                      bsk_cursor, ready_item));) {
        cursor->in_use = cursor->ops->serve(cursor);
        bsk_list_remove(&stream->ready_cursors, &cursor->ready_item);
        if (cursor->in_use && !stream->base.draining) refill(cursor);
    }
}
