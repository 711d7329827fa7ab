#include "bus/server/stream/cursor.h"

/* What is offered at the tail is shared among the taps, so each can keep more of that. */
enum { READ_BELOW = 256 << 10, OFFERED_UP_TO = 2 << 20 };

static const bsk_ranges nothing;

void bsk_tap_open(bsk_stream *stream, bsk_tap *tap, const bsk_tap_ops *ops, uint64_t offset,
                  const bsk_ranges *skipped) {
    *tap = (bsk_tap){.ops = ops,
                     .stream = stream,
                     .skipped = BSK_OR(skipped, &nothing),
                     .id = ++stream->errands,
                     .next = offset};
    bsk_table_add(&stream->taps, stream->base.mem, &tap->entry, BSK_KEY(tap->id));
}

void bsk_tap_close(bsk_tap *tap) {
    bsk_stream *stream = tap->stream;
    bsk_table_remove(&stream->taps, stream->base.mem, &tap->entry);
    if (bsk_list_has(&stream->thirsty, &tap->thirsty))
        bsk_list_remove(&stream->thirsty, &tap->thirsty);
    bsk_spans_free(&stream->base, &tap->spans);
}

void bsk_tap_stir(bsk_tap *tap) {
    bsk_list *thirsty = &tap->stream->thirsty;
    if (!bsk_list_has(thirsty, &tap->thirsty)) bsk_list_append(thirsty, &tap->thirsty);
}

bsk_span *bsk_tap_take(bsk_tap *tap, bsk_portion portion) {
    bsk_span *span = bsk_spans_take(&tap->stream->base, &tap->spans, portion);
    if (!span) return NULL;
    tap->weight -= bsk_slice_weight(span->slice);
    tap->count -= span->slice.count;
    return span;
}

void bsk_tap_add(bsk_tap *tap, bsk_span *span) {
    bsk_list_append(&tap->spans, &span->item);
    tap->weight += bsk_slice_weight(span->slice);
    tap->count += span->slice.count;
}

uint64_t bsk_tap_backlog(const bsk_tap *tap) {
    const bsk_log_extent *log = &tap->stream->log;
    uint64_t from = BSK_MIN(BSK_MAX(tap->next, log->start), log->end);
    uint64_t backlog = tap->count + log->end - from;
    for (size_t i = bsk_ranges_count(tap->skipped); i-- > 0;) {
        const bsk_range *skipped = bsk_ranges_at(tap->skipped, i);
        if (skipped->end <= from) break;
        backlog -= BSK_MIN(backlog, skipped->end - BSK_MAX(skipped->first, from));
    }
    return backlog;
}

/* The clerk may have read a record whose commit the stream has yet to hear of; that one waits. */
static void accept_record(bsk_tap *tap, bsk_slice slice, uint64_t offset, int64_t time_ns,
                          uint64_t producer) {
    uint64_t end = offset + slice.count;
    if (offset > tap->next || end > tap->stream->log.end) return;
    while (tap->next < end) {
        bsk_range run = bsk_ranges_first_gap(tap->skipped, (bsk_range){tap->next, end});
        tap->next = run.end;
        if (run.first == run.end) break;
        bsk_slice wanted = bsk_subslice(slice, run.first - offset, run.end - run.first);
        bsk_span *span = bsk_span_new(&tap->stream->base, wanted, run.first);
        if (!span) return;
        span->time_ns = time_ns;
        span->stamp = (uint32_t)(producer >> 32);
        bsk_tap_add(tap, span);
    }
}

void bsk_taps_offer(bsk_stream *stream, bsk_slice committed, uint64_t offset, int64_t time_ns,
                    uint64_t producer) {
    BSK_FOR_EACH (bsk_tap, tap, &stream->taps.entries, entry.order) {
        if (!tap->in_use) continue;
        if (tap->weight + tap->count * BSK_MESSAGE_COST < OFFERED_UP_TO)
            accept_record(tap, committed, offset, time_ns, producer);
        bsk_tap_stir(tap);
    }
}

void bsk_taps_hear(bsk_stream *stream, const bsk_clerk_report *report) {
    bsk_tap *tap = BSK_TABLE_FIND(&stream->taps, BSK_KEY(report->errand), bsk_tap);
    if (!tap) return;
    if (report->batch) {
        accept_record(tap, bsk_whole(report->batch), report->offset, report->time_ns,
                      report->producer);
        return;
    }
    tap->reading = false;
    bsk_tap_stir(tap);
    /* A failure further on may lie in what it skips; otherwise the next read begins with it. */
    if (tap->next != tap->read_from) return;
    tap->failure = report->error;
    /* Only a trim, done or on its way, excuses a read that brought nothing. */
    if (!tap->failure.code && tap->next >= BSK_MAX(stream->log.start, stream->trim.writing_to))
        tap->failure =
            (bsk_error){.code = BSK_EDAMAGED, .text = "records are missing from the log"};
}

static void refill(bsk_tap *tap) {
    bsk_stream *stream = tap->stream;
    if (tap->reading || tap->weight >= READ_BELOW || tap->next >= stream->log.end) return;
    tap->next = bsk_ranges_first_gap(tap->skipped, (bsk_range){tap->next, stream->log.end}).first;
    bool obstructed = tap->next < stream->log.start || tap->failure.code;
    if (obstructed && tap->spans.first) return;
    if (tap->next < stream->log.start) {
        tap->ops->overtaken(tap, (bsk_range){tap->next, stream->log.start});
        tap->next = stream->log.start;
        tap->failure.code = BSK_OK;
        bsk_tap_stir(tap);
    } else if (tap->failure.code) {
        bsk_error failure = tap->failure;
        tap->failure.code = BSK_OK;
        tap->ops->broken(tap, &failure);
    } else if (tap->next < stream->log.end) {
        tap->reading = true;
        tap->read_from = tap->next;
        bsk_clerk_read(stream, tap->id, tap->next);
    }
}

void bsk_taps_serve(bsk_stream *stream) {
    for (bsk_tap *tap;
         !stream->base.err && (tap = BSK_OWNER(stream->thirsty.first, bsk_tap, thirsty));) {
        tap->in_use = tap->ops->serve(tap);
        bsk_list_remove(&stream->thirsty, &tap->thirsty);
        if (tap->in_use && !stream->base.draining) refill(tap);
    }
}
