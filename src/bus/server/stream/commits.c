/* A stream's writes: what goes into the next one, and what follows from its result. */
#include "actor/internal.h"
#include "bus/server/stream/group.h"
#include "bus/server/stream/plan.h"

enum { REFUSAL_PAUSE_MS = 200 };

void bsk_stream_fix_forward_id(bsk_stream *stream) {
    if (!stream->awaits_forward_id) return;
    stream->awaits_forward_id = false;
    stream->forward_id = bsk_stream_random_id(stream);
    bsk_row_changed(stream, &stream->own_row);
}

/* The stream's own row then goes in the same write. */
static bsk_timeline *change_timeline(bsk_stream *stream) {
    stream->changes_timeline = true;
    stream->next_timeline = stream->timeline;
    bsk_row_changed(stream, &stream->own_row);
    return &stream->next_timeline;
}

static bool add_break_if_needed(bsk_stream *stream, bsk_change *change, int64_t now_ns) {
    if (!bsk_timeline_needs_break(&stream->timeline, stream->log.last_time_ns, now_ns))
        return false;
    bsk_timeline_add_break(change_timeline(stream), stream->log.end, now_ns);
    bsk_change_add(change, (bsk_op){BSK_OP_BREAK, change->write.lease, .record.time_ns = now_ns});
    stream->break_ns = now_ns;
    return true;
}

static int64_t time_for_appends(bsk_stream *stream, bsk_change *change) {
    int64_t now_ns = BSK_MAX(bsk_wall_ns(stream->base.ctx->rt), 1);
    int64_t last_ns = stream->log.last_time_ns;
    if (stream->log.end && bsk_is_leap(last_ns, now_ns))
        bsk_timeline_add_leap(change_timeline(stream), last_ns, now_ns);
    return now_ns >= last_ns || add_break_if_needed(stream, change, now_ns) ? now_ns : last_ns;
}

static void submit(bsk_stream *stream) {
    bsk_channel *channel = &stream->base;
    if (channel->err) return;
    bsk_channel_ok(channel,
                   bsk_change_submit(channel->ctx, channel->config.writer, stream->writer.change));
}

void bsk_stream_submit(bsk_stream *stream) {
    bsk_change *change = stream->writer.change;
    int64_t time_ns = 0;
    if (bsk_appends_have_records(stream)) {
        bsk_stream_fix_forward_id(stream);
        time_ns = time_for_appends(stream, change);
    } else if (stream->retention.age_ms) {
        add_break_if_needed(stream, change, bsk_wall_ns(stream->base.ctx->rt));
    }
    bsk_appends_add(stream, time_ns);
    if (bsk_trim_is_ready(stream)) bsk_trim_add(stream, change);
    BSK_FOR_EACH (bsk_row, row, &stream->dirty_rows, dirty) {
        bsk_list_remove(&stream->dirty_rows, &row->dirty);
        bsk_list_append(&stream->writing_rows, &row->writing);
        row->put(stream, row, change);
    }
    submit(stream);
}

static void fill(bsk_stream *stream, bool side_is_due) {
    /* A full store refuses messages but takes the rest, so after a refusal the rest goes alone. */
    bool upkeep_first = stream->messages_refused &&
                        (side_is_due || bsk_trim_is_ready(stream) || stream->dirty_rows.first);
    stream->messages_refused = false;
    bool has_options = stream->queued.first && !upkeep_first && bsk_appends_take(stream);
    if (has_options || side_is_due) bsk_plan_start(stream);
    else bsk_stream_submit(stream);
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
    bsk_results_rows_erase(stream, change);
    BSK_FOR_EACH (bsk_named_producer, named, &stream->names.entries, entry.order)
        erase_row(stream, change, "names", named->entry.key);
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order) {
        bsk_pending_add_to(&group->writes, change);
        erase_row(stream, change, "groups", group->entry.key);
    }
    bsk_change_add(change, (bsk_op){.kind = BSK_OP_RELEASE});
}

void bsk_stream_write(bsk_stream *stream) {
    bsk_channel *channel = &stream->base;
    bool claims = stream->stage == BSK_STREAM_CLAIMING;
    if (stream->removal > BSK_TO_REMOVE || stream->writer.change || channel->err) return;
    if (stream->removal) bsk_stream_drop_side_tables(stream);
    bool side_is_due = bsk_upkeep_is_due(stream);
    bool has_upkeep =
        side_is_due || stream->must_write || stream->dirty_rows.first || bsk_trim_is_ready(stream);
    if (!(claims || has_upkeep || stream->queued.first)) return;
    if (!stream->queued.first && channel->now_ms < stream->refused_until_ms) {
        bsk_channel_wake_by(channel, stream->refused_until_ms);
        return;
    }
    if (!bsk_channel_ok(channel, bsk_fenced_begin(&stream->writer, channel->mem, stream->address)))
        return;
    bsk_change *change = stream->writer.change;
    channel->writing = true;
    stream->must_write = false;
    stream->check_ms = 0;
    bool removes = stream->removal && !stream->old.generations.size;
    if (stream->existence == BSK_RELEASING) {
        bsk_change_add(change, (bsk_op){.kind = BSK_OP_RELEASE});
    } else if (stream->writer.epoch && removes) {
        fill_removal(stream, change);
    } else if (stream->writer.epoch) {
        fill(stream, side_is_due);
        return;
    }
    submit(stream);
}

static void on_stored(bsk_stream *stream) {
    if (stream->changes_timeline) stream->timeline = stream->next_timeline;
    if (stream->break_ns) stream->log.last_time_ns = stream->break_ns;
    bsk_trim_stored(stream);
    stream->refusal.code = BSK_OK;
    if (stream->writing.first) stream->refusal.text[0] = '\0';
    stream->retention_due = true;
    bsk_appends_stored(stream);
    BSK_FOR_EACH (bsk_row, row, &stream->writing_rows, writing) {
        bsk_list_remove(&stream->writing_rows, &row->writing);
        if (row->stored) row->stored(stream, row);
    }
}

static void on_refused(bsk_stream *stream, const bsk_write *write) {
    if (strcmp(stream->refusal.text, write->reason) != 0)
        bsk_log(stream->base.ctx, BSK_LOG_ERROR, "%.*s: %s", BSK_SHOW(stream->address),
                write->reason);
    stream->messages_refused = stream->writing.first;
    if (!stream->messages_refused)
        stream->refused_until_ms = stream->base.now_ms + REFUSAL_PAUSE_MS;
    stream->refusal.code = stream->messages_refused ? BSK_OK : write->result;
    bsk_copy_line(stream->refusal.text, sizeof stream->refusal.text, bsk_text(write->reason));
    stream->trim.writing_to = 0;
    stream->retention_due = true;
    bsk_appends_refused(stream, write);
    BSK_FOR_EACH (bsk_row, row, &stream->writing_rows, writing) {
        bsk_list_remove(&stream->writing_rows, &row->writing);
        bsk_row_changed(stream, row);
    }
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order)
        bsk_cursor_wake(&group->cursor); /* its consumers go on without the write */
}

void bsk_stream_written(bsk_stream *stream, const bsk_write *write) {
    bsk_write_outcome outcome = bsk_fenced_finish(&stream->writer);
    if (outcome == BSK_WRITE_MUST_RELOAD) {
        bsk_channel_ok(&stream->base, bsk_fenced_reload_error(stream->address, write));
    } else if (stream->stage == BSK_STREAM_CLAIMING) {
        stream->stage = BSK_STREAM_LOADING;
        bsk_stream_load(stream);
    } else if (stream->existence == BSK_RELEASING) {
        stream->writer.epoch = 0;
        stream->must_write = false;
        stream->check_ms = 0;
        stream->existence = BSK_ABSENT;
    } else if (outcome == BSK_WRITE_REFUSED) {
        on_refused(stream, write);
    } else if (stream->existence == BSK_ABSENT) {
        stream->existence = BSK_CLAIMED;
        bsk_stream_probe(stream);
    } else if (outcome == BSK_WRITE_TOOK_LEASE) {
        /* The store was too full to grant a lease before, so what was loaded may be stale. */
        bsk_channel_ok(&stream->base,
                       bsk_fail(BSK_ECLOSED, "%.*s can be written again, and must reload",
                                BSK_SHOW(stream->address)));
    } else if (stream->removal == BSK_BEING_REMOVED) {
        stream->removal = BSK_REMOVED;
    } else {
        on_stored(stream);
    }
    bsk_plan_end(stream, write->result ? write : NULL);
    memset(&stream->appending, 0, sizeof stream->appending);
    stream->changes_timeline = false;
    stream->break_ns = 0;
    stream->base.writing = false;
    stream->retry_opens = true;
}
