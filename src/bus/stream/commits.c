/* A stream's writes: what goes into the next one, and what follows from its result. */
#include "bus/stream/appends.h"
#include "bus/stream/clerk.h"
#include "bus/stream/group.h"

enum { REFUSAL_PAUSE_MS = 200, RETENTION_EVERY_MS = 400 };

static bool wants_trim(const bsk_stream *stream) {
    return stream->trim_to > stream->log.start;
}

static void fill(bsk_stream *stream, bsk_change *change) {
    /* A full store refuses messages but takes the rest, so after a refusal the rest goes alone. */
    bool chores_first =
        stream->messages_refused && (wants_trim(stream) || stream->dirty_rows.first);
    stream->messages_refused = false;
    if (!chores_first) bsk_appends_add(stream, change);
    if (wants_trim(stream)) {
        stream->trimming_to = stream->trim_to;
        bsk_change_add(
            change,
            (bsk_op){.kind = BSK_OP_TRIM, .name = change->write.lease, .offset = stream->trim_to});
        /* The records that go can no longer tell who wrote them. */
        bsk_row_changed(stream, &stream->producers_row);
    }
    BSK_FOR_EACH (bsk_row, row, &stream->dirty_rows, dirty) {
        bsk_list_remove(&stream->dirty_rows, &row->dirty);
        bsk_list_append(&stream->writing_rows, &row->writing);
        row->put(stream, row, change);
    }
}

static void erase_row(const bsk_stream *stream, bsk_change *change, const char *table,
                      bsk_bytes name) {
    bsk_row_key key = bsk_row_key_of(stream->address, name);
    bsk_change_erase(change, table, (bsk_bytes){key.bytes, key.size});
}

static void fill_removal(bsk_stream *stream, bsk_change *change) {
    stream->removal = BSK_BEING_REMOVED;
    bsk_change_add(change, (bsk_op){.kind = BSK_OP_DROP, .name = change->write.lease});
    bsk_change_erase(change, "streams", stream->address);
    bsk_change_erase(change, "producers", stream->address);
    BSK_FOR_EACH (bsk_named, named, &stream->names.entries, entry.order)
        erase_row(stream, change, "names", named->entry.key);
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order)
        erase_row(stream, change, "groups", group->entry.key);
}

void bsk_stream_write(bsk_stream *stream) {
    bsk_channel *channel = &stream->base;
    bool claims = stream->stage == BSK_STREAM_CLAIMING;
    bool chores = stream->must_write || stream->dirty_rows.first || wants_trim(stream);
    if (stream->removal > BSK_TO_REMOVE) return;
    if (stream->change || channel->err || !(claims || chores || stream->queued.first)) return;
    if (!stream->queued.first && channel->now_ms < stream->refused_until_ms) {
        bsk_channel_wake_by(channel, stream->refused_until_ms);
        return;
    }
    stream->change = bsk_change_new(channel->mem, stream->address, stream->epoch);
    if (!bsk_channel_ok(channel, stream->change ? BSK_OK : bsk_no_memory())) return;
    stream->writes_begun++;
    stream->must_write = false;
    if (stream->epoch) (stream->removal ? fill_removal : fill)(stream, stream->change);
    bsk_channel_ok(channel,
                   bsk_change_submit(channel->ctx, channel->config.writer, stream->change));
}

static void take_effect(bsk_stream *stream) {
    stream->log.start = BSK_MAX(stream->log.start, stream->trimming_to);
    stream->refusal.code = BSK_OK;
    if (stream->writing.first) stream->refusal.text[0] = '\0';
    stream->retention_due = true;
    bsk_appends_stored(stream);
    BSK_FOR_EACH (bsk_row, row, &stream->writing_rows, writing) {
        bsk_list_remove(&stream->writing_rows, &row->writing);
        if (row->stored) row->stored(stream, row);
    }
}

static void take_refusal(bsk_stream *stream, const bsk_write *write) {
    if (strcmp(stream->refusal.text, write->reason) != 0)
        bsk_log(stream->base.ctx, BSK_LOG_ERROR, "%.*s: %s", BSK_SHOW(stream->address),
                write->reason);
    stream->messages_refused = stream->writing.first;
    if (!stream->messages_refused)
        stream->refused_until_ms = stream->base.now_ms + REFUSAL_PAUSE_MS;
    stream->refusal.code = stream->messages_refused ? BSK_OK : write->result;
    bsk_copy_line(stream->refusal.text, sizeof stream->refusal.text, bsk_text(write->reason));
    stream->trimming_to = 0;
    stream->retention_due = true;
    bsk_appends_refused(stream, write->reason);
    BSK_FOR_EACH (bsk_row, row, &stream->writing_rows, writing) {
        bsk_list_remove(&stream->writing_rows, &row->writing);
        bsk_row_changed(stream, row);
    }
}

void bsk_stream_written(bsk_stream *stream) {
    const bsk_write *write = &stream->change->write;
    bsk_err result = write->result;
    if (bsk_calls_for_reload(result)) {
        bsk_channel_ok(&stream->base, bsk_fail(result, "%.*s must reload: %s",
                                               BSK_SHOW(stream->address), write->reason));
    } else if (stream->stage == BSK_STREAM_CLAIMING) {
        stream->epoch = result ? 0 : write->epoch;
        stream->stage = BSK_STREAM_LOADING;
        bsk_clerk_load(stream);
    } else if (result) {
        take_refusal(stream, write);
    } else if (!stream->epoch) {
        /* It has one at last, but what it loaded without one may be stale. */
        bsk_channel_ok(&stream->base,
                       bsk_fail(BSK_ECLOSED, "%.*s can be written again, and must reload",
                                BSK_SHOW(stream->address)));
    } else if (stream->removal == BSK_BEING_REMOVED) {
        stream->removal = BSK_REMOVED;
    } else {
        take_effect(stream);
    }
    if (!result) stream->writes_stored = stream->writes_begun;
    bsk_change_unref(stream->change);
    stream->change = NULL;
    stream->reconsider = true;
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
    stream->trim_to = BSK_MAX(stream->trim_to, acked);
    if (rules->age_ms || rules->bytes)
        bsk_clerk_find_trim(stream, stream->retention_asked = ++stream->errands);
}
