/* A stream as a kind of channel. */
#include "actor/internal.h"
#include "bus/server/app_logs.h"
#include "bus/server/published_errors.h"
#include "bus/server/stream/admission.h"
#include "bus/server/stream/partition_log.h"
#include "bus/server/stream/plan.h"
#include "bus/server/stream/reader.h"
#include "bus/server/stream/waits.h"
#include "cluster/cluster.h"

typedef struct {
    union {
        bsk_stream_reader reader;
        bsk_member member;
    };
    bool in_group;
} consumer;

static bsk_err open_session(bsk_channel *channel, bsk_session *session, const bsk_open_mail *open,
                            bsk_opened_mail *answer) {
    bsk_stream *stream = (bsk_stream *)channel;
    if (!open->consume) return bsk_appender_open(stream, (bsk_appender *)session, open);
    consumer *opened = (consumer *)session;
    bsk_group *group = BSK_TABLE_FIND(&stream->groups, bsk_from_proto(open->group), bsk_group);
    bsk_err err = group ? bsk_member_open(group, &opened->member, open, answer)
                        : bsk_reader_open(stream, &opened->reader, open);
    opened->in_group = group;
    stream->consumers += !err;
    return err;
}

static void close_session(bsk_channel *channel, bsk_session *session,
                          const bsk_close_mail *close_mail) {
    bsk_stream *stream = (bsk_stream *)channel;
    consumer *gone = (consumer *)session;
    stream->consumers -= session->consumes;
    if (!session->consumes) bsk_appender_close(stream, (bsk_appender *)session, close_mail);
    else if (gone->in_group) bsk_member_close(&gone->member, close_mail);
    else bsk_reader_close(&gone->reader);
}

static void publish(bsk_channel *channel, bsk_publisher *from, const bsk_publish_mail *mail) {
    if (mail->error) bsk_errors_publish(channel, from, mail);
    else bsk_appender_publish((bsk_stream *)channel, (bsk_appender *)from, mail);
}

static void settle(bsk_channel *channel, bsk_subscriber *subscriber, const bsk_settle_mail *mail) {
    consumer *from = (consumer *)subscriber;
    if (from->in_group) {
        bsk_member_settle(&from->member, mail);
        return;
    }
    bsk_cursor_wake(&from->reader.cursor);
    bsk_subscriber_confirm(channel, subscriber, mail->serial);
}

static void apply_verdict(bsk_channel *channel, bsk_subscriber *subscriber,
                          const bsk_verdict_mail *verdict) {
    (void)channel;
    consumer *from = (consumer *)subscriber;
    if (from->in_group) bsk_member_apply_verdict(&from->member, verdict);
}

/* The backlog is that of the group furthest behind. */
static void fill_progress(bsk_channel *channel, bsk_publisher *to, bsk_progress_mail *progress) {
    const bsk_stream *stream = (bsk_stream *)channel;
    bsk_buffer *results = &((bsk_appender *)to)->results.storage;
    progress->results = (void *)results->data;
    progress->n_results = results->size / sizeof *progress->results;
    results->size = 0; /* its bytes stay until the Progress has been sent */
    progress->consumers = stream->consumers;
    progress->backlog = stream->groups.count ? 0 : stream->log.end - stream->log.start;
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order) {
        uint64_t backlog = bsk_group_untaken(group);
        progress->backlog = BSK_MAX(progress->backlog, backlog);
    }
}

/* The rest is in the store. */
static void stats_query(bsk_channel *channel, bsk_stats_reply *found) {
    const bsk_stream *stream = (bsk_stream *)channel;
    BSK_FOR_EACH (bsk_session, each, &channel->sessions.entries, entry.order) {
        bsk_client_stats_row *client = bsk_note_session(found, channel->address, each);
        if (!each->consumes || !((consumer *)each)->in_group) continue;
        const bsk_tracked_consumer *tracked = (bsk_tracked_consumer *)each;
        bsk_bytes name = BSK_CONTAINER(tracked->tracker, bsk_group, tracker)->entry.key;
        client->group = bsk_to_proto(name);
        client->held = tracked->live + tracked->claimed;
    }
    if (stream->stage != BSK_STREAM_SERVING) return;
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order) {
        if (group->is_new || group->removed) continue;
        bsk_group_stats_row *row = bsk_note_group(found, stream->address, group->entry.key);
        row->consumers = group->tracker.consumer_count;
        bsk_group_note_waits(group, found, row);
        uint64_t held = row->held; /* rows that are not wanted share their memory */
        bsk_note_channel(found, stream->address)->held = held;
    }
}

static void put_own_row(bsk_stream *stream, bsk_row *row, bsk_change *change) {
    (void)row;
    Busker__V1__StreamRow own = BUSKER__V1__STREAM_ROW__INIT;
    own.identity = stream->identity;
    bsk_identity_history_lend(&stream->identity_history, &own);
    own.retention = &stream->retention;
    bsk_timeline_lend(stream->changes_timeline ? &stream->next_timeline : &stream->timeline, &own);
    own.old_generations = (void *)stream->old.generations.data;
    own.n_old_generations = stream->old.generations.size / sizeof(uint64_t);
    own.removing = stream->removal != BSK_KEPT;
    own.forward_id = stream->forward_id;
    own.awaits_forward_id = stream->awaits_forward_id;
    bsk_side_state_write(stream->side.plan ? &stream->side.plan->state : &stream->side.state, &own);
    bsk_change_put(change, "streams", stream->address, &own.base);
}

static void own_row_stored(bsk_stream *stream, bsk_row *row) {
    (void)row;
    stream->removal_is_stored = stream->removal != BSK_KEPT;
    bsk_stream_own_row_stored(stream);
}

/* A producer or a group that has used the stream before saves it the probe, as in a hand-over. If
 * the stream has been removed since, the load finds that out. */
static bool is_known_to_exist(const bsk_stream *stream) {
    const bsk_pending_open *first = BSK_OWNER(stream->pending_opens.first, bsk_pending_open, item);
    const bsk_open_mail *open = first ? first->open : NULL;
    return open && !open->inspect && (!open->consume || open->group.len) && open->identity &&
           open->identity != BSK_NO_STREAM_YET;
}

static void begin_probe(bsk_stream *stream) {
    stream->address = bsk_buf_bytes(stream->base.address);
    stream->follows = bsk_is_app_log(stream->address);
    stream->own_row = (bsk_row){.put = put_own_row, .stored = own_row_stored};
    stream->producers_row = (bsk_row){.put = bsk_producers_put, .stored = bsk_producers_stored};
    busker__v1__retention__init(&stream->retention);
    if (stream->base.now_ms < stream->refused_until_ms) {
        bsk_channel_wake_by(&stream->base, stream->refused_until_ms);
        return;
    }
    stream->stage = is_known_to_exist(stream) ? BSK_STREAM_CLAIMING : BSK_STREAM_PROBING;
    if (stream->stage == BSK_STREAM_PROBING) bsk_stream_probe(stream);
}

static void receive(bsk_channel *channel, bsk_msg mail) {
    bsk_stream *stream = (bsk_stream *)channel;
    const bsk_outcome *outcome = BSK_AS(bsk_outcome, mail);
    const bsk_change_mail *written = BSK_AS(bsk_change_mail, mail);
    if (written) bsk_stream_written(stream, &written->change->write);
    else if (BSK_AS(bsk_log_grew, mail)) bsk_stream_on_growth(stream, mail.value);
    else if (bsk_tag(channel->ctx) == BSK_LOAD_TAG) bsk_stream_on_loader_answer(stream, mail);
    else if (bsk_tag(channel->ctx) == BSK_READ_TAG) bsk_reads_on_result(stream, mail);
    else if (BSK_AS(bsk_member_list_changed, mail)) bsk_stream_check_ownership(stream);
    else if (outcome)
        BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order)
            if (group->dead_letters.producer == outcome->producer)
                bsk_dead_letters_on_outcome(group, outcome);
}

static void wake(bsk_channel *channel) {
    bsk_stream *stream = (bsk_stream *)channel;
    if (channel->draining)
        bsk_stream_refuse_pending_opens(stream, BSK_ECLOSED, "the bus is shutting down");
    if (stream->stage != BSK_STREAM_SERVING) return;
    /* With a checkpoint, the node that takes the stream over has few or no records to read. */
    if (channel->draining && channel->config.cluster && stream->records_since_checkpoint &&
        !stream->removal)
        bsk_row_changed(stream, &stream->producers_row);
    bsk_groups_wake(stream);
    BSK_FOR_EACH (bsk_cursor, cursor, &stream->cursors, item)
        if (cursor->filter) bsk_cursor_wake(cursor); /* a reader's position may be due */
}

/* `stays`: it has work that a drain need not wait for. */
static bool groups_are_busy(bsk_stream *stream, bool *stays) {
    bool any_held = false;
    stream->base.settling = false;
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order) {
        const bsk_retry_queue *retries = &group->retries;
        any_held |= group->tracker.held != 0;
        stream->base.settling |= retries->lookups.first && retries->read;
        *stays |= group->dead_letters.weight || group->tracker.absent.first ||
                  group->tracker.early_verdicts.first || retries->lookups.first || retries->read ||
                  (retries->count && retries->lowest_is_stale) || group->has_left_out ||
                  (group->filter && group->cursor.read);
    }
    return any_held || stream->base.settling;
}

static bool advance(bsk_channel *channel) {
    bsk_stream *stream = (bsk_stream *)channel;
    if (stream->stage == BSK_STREAM_NEW) begin_probe(stream);
    if (stream->stage == BSK_STREAM_CLAIMING) bsk_stream_write(stream);
    if (stream->stage != BSK_STREAM_SERVING || channel->err) return true;
    bsk_stream_follow(stream);
    if (stream->retry_opens) bsk_stream_retry_pending_opens(stream);
    if (stream->resumes_removal && stream->removal > BSK_TO_REMOVE && !stream->writer.change)
        bsk_stop(channel->ctx, bsk_self(channel->ctx)); /* the Opens go to its successor */
    bsk_stream_check_ownership_if_due(stream);
    bsk_stream_poll_if_silent(stream);
    bsk_stream_enforce_retention(stream);
    bsk_trim_prepare(stream);
    bsk_stream_erase_old_generations(stream);
    bsk_stream_write(stream); /* first, so that the disk works while we do */
    bsk_cursors_serve(stream);
    bsk_stream_write(stream);
    if (stream->writer.change || stream->pending_opens.first || stream->existence == BSK_CLAIMED)
        return true;
    if (channel->sessions.count && !channel->draining) return false;
    bool ages = stream->retention.age_ms && stream->log.start < stream->log.end;
    bool stays = ages || stream->retention_due || stream->retention_read ||
                 stream->dirty_rows.first || stream->trim.read || stream->trim.retry_ms ||
                 stream->old.generations.size || bsk_upkeep_remains(stream);
    return groups_are_busy(stream, &stays) || (stays && !channel->draining);
}

static void stop(bsk_channel *channel) {
    bsk_stream *stream = (bsk_stream *)channel;
    bsk_stream_refuse_pending_opens(stream, BSK_ECLOSED,
                                    "the stream is reloading or shutting down");
    bool serving = stream->stage == BSK_STREAM_SERVING;
    if (serving) bsk_groups_free(stream); /* while it can close producers */
    bool has_delayed = serving && (stream->side.state.delayed || stream->side.may_have_delayed);
    bool retains = serving ? bsk_retention_is_set(&stream->retention) || has_delayed ||
                                 stream->side.state.sweep_ms || stream->removal_is_stored
                           : stream->for_retention;
    if (retains && channel->err && !channel->draining)
        bsk_stream_load_for_retention(channel->ctx, bsk_parent(channel->ctx), stream->address);
}

static void clear(bsk_channel *channel) {
    bsk_stream *stream = (bsk_stream *)channel;
    bsk_groups_free(stream);
    bsk_reads_free(stream);
    bsk_side_free(stream);
    bsk_appends_free(stream);
    bsk_buffer_free(&stream->old.generations, channel->mem);
    bsk_buffer_free(&stream->old.keys, channel->mem);
    bsk_fenced_free(&stream->writer);
    bsk_batch_unref(stream->trim.rest.batch);
}

const bsk_channel_ops bsk_stream_ops = {
    .size = sizeof(bsk_stream),
    .publisher_size = sizeof(bsk_appender),
    .subscriber_size = sizeof(consumer),
    .queue_open = bsk_stream_queue_open,
    .open = open_session,
    .close = close_session,
    .publish = publish,
    .settle = settle,
    .apply_verdict = apply_verdict,
    .fill_progress = fill_progress,
    .stats_query = stats_query,
    .stay_loaded = bsk_stream_stay_loaded,
    .receive = receive,
    .wake = wake,
    .advance = advance,
    .stop = stop,
    .clear = clear,
};
