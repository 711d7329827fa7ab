/* An operator's commands on a stream. Each function is called again until what it has changed is
 * stored, and makes its change only once. */
#include "bus/server/stream/waits.h"
#include <busker/lifecycle.h>

/* True the first time, unless the command is a dry run. */
static bool acts_now(bsk_pending_open *pending) {
    bool acts = !pending->has_acted && !pending->open->order->dry_run;
    pending->has_acted |= acts;
    return acts;
}

static bsk_range held_offsets(const bsk_stream *stream) {
    return (bsk_range){stream->log.start, stream->log.end};
}

static bsk_err set_paused(bsk_stream *stream, bsk_pending_open *pending, const bsk_group *only) {
    if (!stream->groups.count) return bsk_fail(BSK_ENOTFOUND, "it has no groups");
    if (!acts_now(pending)) return BSK_OK;
    stream->must_write = true;
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order) {
        if ((only && group != only) || group->removed) continue;
        group->tracker.paused = pending->open->order->kind == BSK_ORDER(PAUSE);
        bsk_row_changed(stream, &group->row);
        bsk_cursor_wake(&group->cursor);
    }
    return BSK_OK;
}

typedef struct {
    bsk_pending_open *pending;
    bsk_pending_key prefix;
    bsk_range ids;
    uint64_t count;
} count_read;

static bsk_err count_waiting(const bsk_read_env *env, void *data) {
    count_read *read = data;
    return bsk_count_waiting(env, &read->prefix, read->ids, &read->count);
}

/* The count is only for the operator's information, so a damaged row does not stop the seek. */
static void on_counted(bsk_stream *stream, void *data, const bsk_error *error) {
    (void)error;
    const count_read *read = data;
    read->pending->has_counted = true;
    read->pending->skipped = read->count;
    stream->retry_opens = true;
}

/* Its messages that wait in the store, less those that are redriven. */
static uint64_t waiting_in_store(const bsk_group *group) {
    return group->retries.count + group->order.stored - group->redriven_waiting;
}

static bsk_err count_for_seek(bsk_stream *stream, bsk_pending_open *pending, const bsk_group *group,
                              uint64_t to) {
    static const bsk_read_kind kind = {sizeof(count_read), count_waiting, .done = on_counted};
    uint64_t waiting = waiting_in_store(group);
    if (waiting && !pending->has_counted) {
        bsk_read_start(stream, &pending->read, &kind,
                       &(count_read){pending, group->prefix, .ids = {0, to}});
        return BSK_WAIT;
    }
    bsk_range held = held_offsets(stream);
    const bsk_ranges *done = &group->done.offsets;
    uint64_t done_ahead = held.end - to - bsk_ranges_missing(done, (bsk_range){to, held.end});
    uint64_t waiting_ahead = waiting - BSK_MIN(pending->skipped, waiting);
    pending->lost = bsk_ranges_missing(done, (bsk_range){held.first, to}) + pending->skipped +
                    group->redriven_waiting;
    pending->repeated = done_ahead - BSK_MIN(waiting_ahead, done_ahead);
    return BSK_OK;
}

static bsk_err seek(bsk_stream *stream, bsk_pending_open *pending, bsk_group *group) {
    if (stream->trim.writing_to) return BSK_WAIT; /* the log's start is about to move */
    bsk_err err = bsk_find_place(stream, pending, &(bsk_opened_mail){0});
    uint64_t to = BSK_MAX(pending->open->from_offset, stream->log.start);
    if (!err) err = count_for_seek(stream, pending, group, to);
    if (err || !acts_now(pending)) return err;
    bsk_group_reset(group, BSK_OK, "an operator has moved the group");
    bsk_group_renew(group);
    bsk_ranges_clear(&group->done.offsets);
    bsk_group_mark_done(group, (bsk_range){0, to});
    /* Retention must not take the messages that the group has gone back for. */
    group->stored_floor = BSK_MIN(group->stored_floor, to);
    group->writing_floor = BSK_MIN(group->writing_floor, to);
    bsk_trim_hold_back(stream, to);
    return BSK_OK;
}

static bsk_err redrive(bsk_stream *stream, bsk_pending_open *pending, bsk_group *group) {
    bsk_err err = bsk_measure_dead_letters(stream, pending);
    if (err) return err;
    const Busker__V1__Order *order = pending->open->order;
    bsk_range wanted = {order->first, BSK_OR(order->end, UINT64_MAX)};
    pending->repeated = bsk_not_redriven(&group->redrive, &pending->measured, wanted);
    if (pending->repeated && acts_now(pending))
        bsk_redrive_begin(group, &pending->measured, wanted);
    return BSK_OK;
}

static bsk_err retry_now(bsk_pending_open *pending, bsk_group *group) {
    pending->repeated = bsk_group_retrying(group);
    if (acts_now(pending)) bsk_retries_make_all_due(group);
    return BSK_OK;
}

static bsk_err remove_group(bsk_stream *stream, bsk_pending_open *pending, bsk_group *group) {
    pending->lost =
        bsk_ranges_missing(&group->done.offsets, held_offsets(stream)) + waiting_in_store(group);
    if (!acts_now(pending)) return BSK_OK;
    bsk_group_reset(group, BSK_ENOTFOUND, "an operator has removed the group");
    bsk_group_renew(group);
    group->removed = true;
    return BSK_OK;
}

static bsk_err trim(bsk_stream *stream, bsk_pending_open *pending) {
    bsk_err err =
        pending->has_acted ? BSK_OK : bsk_find_place(stream, pending, &(bsk_opened_mail){0});
    uint64_t to = pending->open->from_offset;
    if (err || to <= stream->log.start) return err;
    if (!pending->has_acted) pending->lost = to - stream->log.start;
    acts_now(pending);
    if (!pending->has_acted) return BSK_OK;
    pending->open->from = BSK_FROM_OFFSET;
    stream->trim.wanted = BSK_MAX(stream->trim.wanted, to);
    return bsk_await_write(stream);
}

/* Side tables and groups with many rows go first, and the stream once those have been erased. The
 * first of those writes notes the removal in the stream's row, so that a crash cannot leave the
 * messages without their ids or groups. */
void bsk_stream_begin_removal(bsk_stream *stream) {
    bsk_channel *channel = &stream->base;
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order) {
        bsk_group_reset(group, BSK_OK, "an operator has removed the stream");
        group->removed |= bsk_group_renew(group);
    }
    BSK_FOR_EACH (bsk_session, session, &channel->sessions.entries, entry.order)
        bsk_channel_close_session(channel, session, BSK_OK, "an operator has removed the stream");
    stream->removal = BSK_TO_REMOVE;
    stream->must_write = true;
    bsk_row_changed(stream, &stream->own_row);
}

/* Once the stream is removed the channel ends, and the Opens that waited start a new channel. */
static bsk_err remove_stream(bsk_stream *stream, bsk_pending_open *pending) {
    bsk_channel *channel = &stream->base;
    pending->lost = stream->log.end - stream->log.start;
    if (acts_now(pending)) bsk_stream_begin_removal(stream);
    if (!pending->has_acted) return BSK_OK;
    bsk_err err = stream->removal == BSK_REMOVED ? BSK_OK : bsk_await_write(stream);
    if (err == BSK_WAIT) return err;
    if (err && stream->removal_is_stored) stream->resumes_removal = true;
    else bsk_stop(channel->ctx, bsk_self(channel->ctx));
    if (!err) bsk_channel_forget_counts(channel);
    return err;
}

static bsk_err act_on_groups(bsk_stream *stream, bsk_pending_open *pending) {
    Busker__V1__Order__Kind kind = pending->open->order->kind;
    bsk_bytes name = bsk_from_proto(pending->open->group);
    bsk_group *group = BSK_TABLE_FIND(&stream->groups, name, bsk_group);
    if (name.size && (!group || group->removed))
        return bsk_fail(BSK_ENOTFOUND, "it has no group '%.*s'", BSK_SHOW(name));
    if (kind == BSK_ORDER(PAUSE) || kind == BSK_ORDER(RESUME))
        return set_paused(stream, pending, group);
    if (!group) return bsk_fail(BSK_EINVAL, "that needs a group");
    if (kind == BSK_ORDER(SEEK)) return seek(stream, pending, group);
    if (kind == BSK_ORDER(REDRIVE)) return redrive(stream, pending, group);
    if (kind == BSK_ORDER(RETRY)) return retry_now(pending, group);
    if (kind == BSK_ORDER(PENDING)) return bsk_group_list_pending(group, pending);
    if (kind == BSK_ORDER(REMOVE)) return remove_group(stream, pending, group);
    return bsk_fail(BSK_EINVAL, "there is no such order for a group");
}

bsk_err bsk_stream_run_admin_command(bsk_stream *stream, bsk_pending_open *pending) {
    Busker__V1__Order__Kind kind = pending->open->order->kind;
    if (!pending->open->group.len && (kind == BSK_ORDER(TRIM) || kind == BSK_ORDER(REMOVE))) {
        if (stream->follows) return bsk_fail(BSK_EDENIED, "a partition's log is kept whole");
        return (kind == BSK_ORDER(TRIM) ? trim : remove_stream)(stream, pending);
    }
    if (!pending->has_acted) {
        bsk_err err = act_on_groups(stream, pending);
        if (err || !pending->has_acted) return err;
        pending->writes_before = stream->writer.begun; /* every later one has the changed rows */
    }
    return stream->writer.stored > pending->writes_before ? BSK_OK : bsk_await_write(stream);
}
