/* Trims, and the retention that calls for them. A trim that ends inside a record sends the store
 * the rest of that record, so that the messages before it leave the disk too. */
#include "actor/internal.h"
#include "bus/server/stream/group.h"
#include "bus/server/stream/record.h"

enum { RETENTION_EVERY_MS = 400, READ_RETRY_MS = 1000 };

static void set_ready(bsk_trim_state *trim, uint64_t offset, bsk_slice rest) {
    bsk_batch_unref(trim->rest.batch);
    bsk_batch_ref(rest.batch);
    trim->ready_to = offset;
    trim->rest = rest;
}

/* After a load this looks at the log's start too, where a full disk may have left a record whole.
 */
void bsk_trim_prepare(bsk_stream *stream) {
    bsk_trim_state *trim = &stream->trim;
    uint64_t to = BSK_MAX(trim->wanted, stream->log.start);
    if (trim->ready_to > to) set_ready(trim, 0, (bsk_slice){0}); /* the rules have changed */
    if (trim->request_id || (trim->ready_to == to && !trim->retry_ms)) return;
    if (trim->ready_to == to && stream->base.now_ms < trim->retry_ms) {
        bsk_channel_wake_by(&stream->base, trim->retry_ms);
        return;
    }
    trim->retry_ms = 0;
    if (to == stream->log.end) set_ready(trim, to, (bsk_slice){0});
    else
        bsk_log_reader_read_one(stream, trim->request_id = ++stream->request_ids,
                                trim->reading_at = to);
}

/* A record that cannot be read does not hold up the trim. */
void bsk_trim_hear_record(bsk_stream *stream, const bsk_log_reader_report *report) {
    bsk_trim_state *trim = &stream->trim;
    uint64_t skip = report->error.code ? 0 : trim->reading_at - report->offset;
    bsk_slice rest = {0};
    if (skip) rest = bsk_subslice(bsk_whole(report->batch), skip, report->batch->count - skip);
    set_ready(trim, trim->reading_at, rest);
    trim->producer = report->producer;
    trim->time_ns = report->time_ns;
    trim->request_id = 0;
    if (report->error.code && report->error.code != BSK_EDAMAGED)
        trim->retry_ms = stream->base.now_ms + READ_RETRY_MS;
}

bool bsk_trim_is_ready(const bsk_stream *stream) {
    const bsk_trim_state *trim = &stream->trim;
    return trim->ready_to > stream->log.start ? trim->ready_to <= trim->wanted : !!trim->rest.count;
}

void bsk_trim_add(bsk_stream *stream, bsk_change *change) {
    bsk_trim_state *trim = &stream->trim;
    bsk_op op = {.kind = BSK_OP_TRIM, .name = change->write.lease, .offset = trim->ready_to};
    if (trim->rest.count)
        op.record = (bsk_record){op.offset, trim->rest.count, trim->time_ns,
                                 bsk_record_encode(change, trim->rest, trim->producer, 0)};
    bsk_change_add(change, op);
    trim->writing_to = op.offset;
    /* The records that go, or are shortened, can no longer tell how far their producers got. */
    bsk_row_changed(stream, &stream->producers_row);
}

void bsk_trim_stored(bsk_stream *stream) {
    bsk_trim_state *trim = &stream->trim;
    if (!trim->writing_to) return;
    stream->log.start = BSK_MAX(stream->log.start, trim->writing_to);
    if (trim->ready_to <= trim->writing_to) set_ready(trim, trim->writing_to, (bsk_slice){0});
    trim->writing_to = 0;
    if (bsk_timeline_trim(&stream->timeline, stream->log.start))
        bsk_row_changed(stream, &stream->own_row);
}

void bsk_stream_enforce_retention(bsk_stream *stream) {
    bsk_channel *channel = &stream->base;
    const Busker__V1__Retention *rules = &stream->retention;
    if (stream->log.start == stream->log.end || !bsk_retention_is_set(rules))
        stream->retention_due = false;
    else if (rules->age_ms && channel->now_ms < stream->expiry_ms)
        bsk_channel_wake_by(channel, stream->expiry_ms);
    else if (rules->age_ms && !stream->retention_asked) stream->retention_due = true;
    if (!stream->retention_due || stream->retention_asked || channel->draining) return;
    if (channel->now_ms < stream->retention_ms) {
        bsk_channel_wake_by(channel, stream->retention_ms);
        return;
    }
    stream->retention_due = false;
    stream->retention_ms = channel->now_ms + RETENTION_EVERY_MS;
    uint64_t acked = rules->acked ? bsk_groups_stored_floor(stream) : 0;
    stream->trim.wanted = BSK_MAX(stream->trim.wanted, acked);
    /* Messages from the future cannot age until a write has made a break. */
    if (rules->age_ms && bsk_timeline_needs_break(&stream->timeline, stream->log.last_time_ns,
                                                  bsk_wall_ns(channel->ctx->rt)))
        stream->must_write = true;
    if (rules->age_ms || rules->bytes)
        bsk_log_reader_find_trim(stream, stream->retention_asked = ++stream->request_ids);
}
