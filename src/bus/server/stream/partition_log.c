#include "bus/server/stream/partition_log.h"

#include "bus/server/stream/cursor.h"

enum { SILENCE_MS = 5000 };

static bsk_err share_growth(void *copy) {
    bsk_log_grew *grew = copy;
    bsk_buf_ref(grew->address);
    bsk_batch_ref(grew->batch);
    return BSK_OK;
}

static void drop_growth(void *value) {
    bsk_log_grew *grew = value;
    bsk_buf_unref(grew->address);
    bsk_batch_unref(grew->batch);
}
BSK_MESSAGE(bsk_log_grew, .clone = share_growth, .drop = drop_growth);

void bsk_stream_on_growth(bsk_stream *stream, const bsk_log_grew *grew) {
    stream->reported_end = BSK_MAX(stream->reported_end, grew->end);
    stream->poll_ms = stream->base.now_ms + SILENCE_MS;
    if (stream->stage == BSK_STREAM_SERVING && stream->existence == BSK_ABSENT) {
        bsk_stream_probe(stream);
        return;
    }
    if (stream->stage != BSK_STREAM_SERVING || !grew->batch ||
        stream->log.end + grew->batch->count != grew->end)
        return;
    stream->log.end = grew->end;
    bsk_cursors_offer(stream, bsk_whole(grew->batch), grew->end - grew->batch->count, grew->time_ns,
                      0);
}

static bsk_err read_extent(const bsk_read_env *env, void *extent) {
    return env->store->extent(env->store, env->log, extent);
}

static void on_extent(bsk_stream *stream, void *extent, const bsk_error *error) {
    if (!error->code)
        stream->reported_end = BSK_MAX(stream->reported_end, ((bsk_log_extent *)extent)->end);
}

static const bsk_read_kind extent_kind = {sizeof(bsk_log_extent), read_extent, .done = on_extent};

/* A bsk_log_grew can be lost: for lack of memory, or while the partition changes owner. And none is
 * sent when another node, which took itself for the owner, has created an absent stream. */
void bsk_stream_poll_if_silent(bsk_stream *stream) {
    bool absent = stream->existence == BSK_ABSENT;
    if (!stream->consumers || !(stream->follows || (absent && stream->base.config.cluster))) return;
    int64_t now_ms = stream->base.now_ms;
    bool due = stream->poll_ms && stream->poll_ms <= now_ms;
    if (due && absent) bsk_stream_probe(stream);
    else if (due) bsk_read_start(stream, NULL, &extent_kind, &(bsk_log_extent){0});
    if (stream->poll_ms <= now_ms) stream->poll_ms = now_ms + SILENCE_MS;
    bsk_channel_wake_by(&stream->base, stream->poll_ms);
}

void bsk_stream_follow(bsk_stream *stream) {
    if (stream->reported_end <= stream->log.end || stream->existence == BSK_ABSENT) return;
    stream->log.end = stream->reported_end;
    BSK_FOR_EACH (bsk_cursor, cursor, &stream->cursors, item) bsk_cursor_wake(cursor);
}
