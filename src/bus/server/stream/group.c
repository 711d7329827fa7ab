/* Which message a group hands out next, and what becomes of one that a consumer is done with. */
#include "bus/server/stream/group.h"

#include <inttypes.h>

enum { DEFAULT_ATTEMPTS = 25, DEFAULT_FIRST_MS = 1000, DEFAULT_MAX_MS = 60 * 60 * 1000 };
enum { MOST_DEATHS = 10 };
enum { VERDICT_MS = 60 * 60 * 1000 }; /* how long one waits for its message to come up */

/* A commit for each message that a filter leaves out would halve a lone publisher's speed. */
enum { LEFT_OUT_EVERY_MS = 100 };

/* Neighbours share their jitter, so that one record of the log is read for many retries. */
enum { NEIGHBOURS = 32 };

/* How many messages may have gone out after the last commit before an unclean end. */
enum { UNSTORED_HANDOUTS = 256 };

static bsk_group *group_of(bsk_ack_tracker *tracker) {
    return BSK_CONTAINER(tracker, bsk_group, tracker);
}

void bsk_group_mark_done(bsk_group *group, bsk_range ids) {
    bsk_channel *channel = bsk_group_channel(group);
    uint64_t dead_offset = bsk_dead_offset(ids.first);
    if (!(ids.first & BSK_REDRIVEN))
        bsk_channel_ok(channel, bsk_ranges_add(&group->done.offsets, channel->mem, ids));
    else if (bsk_redrive_has(&group->redrive, ids.first))
        bsk_redrive_mark_done(group, (bsk_range){dead_offset, dead_offset + 1});
    bsk_group_changed(group);
}

bool bsk_group_is_done(const bsk_group *group, uint64_t id) {
    if (!(id & BSK_REDRIVEN)) return bsk_ranges_has(&group->done.offsets, id);
    return !bsk_redrive_has(&group->redrive, id) ||
           bsk_ranges_has(&group->redrive.done.offsets, bsk_dead_offset(id));
}

void bsk_group_finish(bsk_group *group, bsk_span *span) {
    bsk_range ids = {bsk_message_id(span), bsk_message_id(span) + span->slice.count};
    bsk_group_mark_done(group, ids);
    for (uint64_t id = ids.first; group->retries.in_memory.count && id < ids.end; id++) {
        bsk_retry *row = bsk_retry_of(&group->retries, id);
        if (row && row->state == BSK_RETRY_LOADED) bsk_retries_settle(group, row);
    }
    if (group->tracker.ordered) bsk_key_order_settle(group, span);
    else bsk_span_free(bsk_group_channel(group), span);
}

/* One consumer is told, so that the counts add up. */
void bsk_group_report_lost(bsk_group *group, uint64_t count) {
    bsk_channel *channel = bsk_group_channel(group);
    bsk_channel_count(channel, channel->address, BSK_COUNT_LOST, count);
    bsk_tracked_consumer *first =
        BSK_OWNER(group->tracker.consumers.first, bsk_tracked_consumer, item);
    if (first)
        bsk_subscriber_send_error(channel, &first->base, BSK_MESSAGES_LOST, count, (bsk_bytes){0},
                                  (bsk_bytes){0});
}

/* If an ordered group gave up on a message, the later ones with its key would run without it. */
static bool never_gives_up(const bsk_group *group) {
    return group->tracker.ordered && BSK_OR(group->retry.attempts, BSK_UNBOUNDED) == BSK_UNBOUNDED;
}

/* The wait after the span's last failure, or -1 if that was its last attempt. Waits that a consumer
 * has chosen are kept exactly. */
static int64_t backoff_ms(const bsk_group *group, const bsk_span *span) {
    bsk_backoff policy = group->retry;
    policy.attempts =
        never_gives_up(group) ? BSK_UNBOUNDED : BSK_OR(policy.attempts, DEFAULT_ATTEMPTS);
    policy.first_ms = BSK_OR(policy.first_ms, DEFAULT_FIRST_MS);
    policy.max_ms = BSK_OR(policy.max_ms, BSK_MAX(policy.first_ms, DEFAULT_MAX_MS));
    int64_t wait_ms = bsk_backoff_ms(&policy, span->failures);
    if (wait_ms < 0 || group->retry.first_ms || group->retry.max_ms) return wait_ms;
    uint64_t seed = group->generation + (bsk_message_id(span) / NEIGHBOURS << 8) + span->failures;
    int64_t jitter_ms = (int64_t)(bsk_seeded_random(&seed) % (uint64_t)(wait_ms / 4));
    return wait_ms < DEFAULT_MAX_MS ? wait_ms + jitter_ms : wait_ms - jitter_ms;
}

static bool is_exhausted(const bsk_group *group, const bsk_span *span) {
    return span->deaths >= MOST_DEATHS || (span->failures && backoff_ms(group, span) < 0);
}

/* One more death after `retry` blocks the key again. */
static void give_up(bsk_group *group, bsk_span *span, bsk_bytes reason) {
    if (!never_gives_up(group)) {
        bsk_dead_letters_add(group, span, reason);
        return;
    }
    bsk_log(bsk_group_channel(group)->ctx, BSK_LOG_ERROR,
            "%.*s: in group %.*s, %d consumers have died with the message at offset %" PRIu64
            "; it and its key wait for `busker retry`",
            BSK_SHOW(group->cursor.stream->address), BSK_SHOW(group->entry.key), MOST_DEATHS,
            span->number);
    span->deaths = MOST_DEATHS - 1;
    bsk_retries_wait(group, span, BSK_FOREVER, bsk_text("too many consumers have died with it"));
}

/* A message that is leaving the log could not be read again, so it becomes a dead letter now. */
static void retry_later(bsk_group *group, bsk_span *span, int64_t delay_ms, bsk_bytes reason) {
    const bsk_stream *stream = group->cursor.stream;
    span->redelivery = span->isolate = false;
    if (delay_ms < 0 || bsk_message_id(span) < BSK_MAX(stream->log.start, stream->trim.wanted))
        bsk_dead_letters_add(group, span, reason);
    else bsk_retries_wait(group, span, delay_ms, reason);
}

static void message_ended(bsk_group *group, bsk_span *span, bsk_disposition how) {
    if (how.kind == BSK_DISPOSITION_POSTPONED) {
        retry_later(group, span, BSK_MAX(how.delay_ms, 0), how.data);
    } else if (how.kind == BSK_DISPOSITION_FAILED) {
        span->failures++;
        int64_t delay_ms = how.final ? -1 : backoff_ms(group, span);
        if (delay_ms >= 0 && how.delay_ms) delay_ms = BSK_MAX(how.delay_ms, 0);
        retry_later(group, span, delay_ms, how.data);
    } else if (!how.with_others && is_exhausted(group, span)) {
        give_up(group, span, how.data);
    } else {
        bsk_retries_record(group, span, how.data);
        bsk_list_append(&group->tracker.redeliveries, &span->item);
    }
}

/* One that goes out alone may have had its attempt stored already, and gets that back. */
static void put_back(bsk_group *group, bsk_span *span) {
    if (span->isolate && bsk_retry_of(&group->retries, bsk_message_id(span)))
        bsk_retries_record(group, span, bsk_text("its consumer died"));
    bsk_spans_put_back(
        span->redelivery && !span->isolate ? &group->tracker.redeliveries : &group->ready, span);
}

static void span_ended(bsk_ack_tracker *tracker, bsk_span *span, bsk_disposition how) {
    bsk_group *group = group_of(tracker);
    bsk_cursor_wake(&group->cursor);
    if (how.kind == BSK_DISPOSITION_ACKED) {
        bsk_group_finish(group, span);
    } else if (how.kind == BSK_DISPOSITION_RETURNED) {
        put_back(group, span);
    } else if (how.uncounted) {
        bsk_list_append(&tracker->redeliveries, &span->item);
    } else {
        bsk_list rest = {0};
        bsk_list_append(&rest, &span->item);
        for (bsk_span *one; (one = bsk_spans_take(tracker->channel, &rest, (bsk_portion){1, 0}));)
            message_ended(group, one, how);
        bsk_spans_free(tracker->channel, &rest);
    }
}

void bsk_group_suspect_other(bsk_group *group, bsk_span *span) {
    if (!group->suspects.others) return;
    group->suspects.others--;
    span->isolate = true;
}

static bsk_span *take_from_log(bsk_group *group, bsk_portion portion) {
    const bsk_span *first = BSK_OWNER(group->cursor.spans.first, bsk_span, item);
    if (!first) return NULL;
    if (first->number < group->suspects.below) portion.count = 1;
    bsk_span *span = group->tracker.ordered ? bsk_key_order_take(group, portion)
                                            : bsk_cursor_take(&group->cursor, portion);
    if (span && span->origin) {
        bsk_group_suspect_other(group, span);
    } else if (span) {
        span->isolate = span->number < group->suspects.below;
        group->handed_out_to = BSK_MAX(group->handed_out_to, bsk_span_numbers(span).end);
        if (bsk_span_numbers(span).end >= group->suspects.below) group->suspects.below = 0;
    }
    return span;
}

static bsk_span *take_next(bsk_group *group, bsk_portion portion) {
    bsk_channel *channel = bsk_group_channel(group);
    const bsk_span *ready = BSK_OWNER(group->ready.first, bsk_span, item);
    if (ready)
        return bsk_spans_take(channel, &group->ready,
                              ready->isolate ? (bsk_portion){1, 0} : portion);
    if (bsk_group_is_congested(group)) return NULL;
    group->logs_turn = !group->logs_turn || !group->retries.due.first;
    bsk_span *span = group->logs_turn ? take_from_log(group, portion) : NULL;
    return span ? span : bsk_spans_take(channel, &group->retries.due, portion);
}

/* Stores the attempt as if it had ended in a death. Only the next to go out is charged so. */
static void charge(bsk_group *group, bsk_span *span) {
    if (group->tracker.redeliveries.first) {
        bsk_list_insert(&group->ready, NULL, &span->item);
        return;
    }
    bsk_span died = *span;
    died.failures++;
    died.deaths++;
    bsk_retries_record(group, &died, bsk_text("its consumer died"));
    span->redelivery = true;
    bsk_list_append(&group->suspects.charging, &span->item);
    group->suspects.write = bsk_next_write(&group->writes);
}

static bool has_expired(bsk_group *group, const bsk_span *span) {
    int64_t expires_ms = span->slice.batch->expires_ms;
    group->has_had_expiring |= expires_ms != 0;
    return expires_ms && expires_ms <= bsk_group_wall_ms(group);
}

/* A consumer that took it in time may still have it in hand. */
static void skip_expired(bsk_group *group, bsk_span *span) {
    if (!(span = bsk_ack_tracker_unclaimed(&group->tracker, span))) return;
    group->expired += span->slice.count;
    bsk_group_finish(group, span);
}

static void skip_expired_redeliveries(bsk_group *group) {
    bsk_list expired = {0};
    BSK_FOR_EACH (bsk_span, span, &group->tracker.redeliveries, item) {
        if (!has_expired(group, span)) continue;
        bsk_list_remove(&group->tracker.redeliveries, &span->item);
        bsk_list_append(&expired, &span->item);
    }
    BSK_FOR_EACH (bsk_span, span, &expired, item) skip_expired(group, span);
}

static bsk_span *next_span(bsk_ack_tracker *tracker, bsk_portion portion) {
    bsk_group *group = group_of(tracker);
    for (bsk_span *span; !group->suspects.charging.first && (span = take_next(group, portion));) {
        if (has_expired(group, span)) {
            skip_expired(group, span);
            continue;
        }
        if (!span->isolate) return span;
        if (!(span = bsk_ack_tracker_unclaimed(tracker, span))) continue;
        if (!is_exhausted(group, span)) {
            charge(group, span);
            break;
        }
        give_up(group, span, bsk_text("its consumer died"));
    }
    return NULL;
}

void bsk_group_match_in_memory(bsk_group *group, const bsk_span *claim) {
    bsk_ack_tracker_match_in(&group->tracker, &group->ready, claim);
    bsk_ack_tracker_match_in(&group->tracker, &group->retries.due, claim);
    bsk_ack_tracker_match_in(&group->tracker, &group->suspects.charging, claim);
}

static bsk_span part_of(const bsk_span *claim, bsk_range offsets) {
    bsk_span part = *claim;
    part.number = offsets.first;
    part.slice.count = (uint32_t)(offsets.end - offsets.first);
    return part;
}

/* Those are settled, unless they have rows. */
static void look_up_done(bsk_group *group, bsk_span claim) {
    if (claim.slice.count && group->retries.count) bsk_retries_look_up(group, &claim);
    else bsk_ack_tracker_forget(&group->tracker, &claim);
}

static void look_up_redriven(bsk_group *group, const bsk_span *claim, bool acked) {
    uint64_t id = claim->origin;
    if (!(id & BSK_REDRIVEN) || claim->slice.count > 1) {
        bsk_ack_tracker_forget(&group->tracker, claim);
    } else if (bsk_group_is_done(group, id)) {
        look_up_done(group, *claim);
    } else if (acked) {
        if (bsk_ranges_has(&group->redrive.unread, bsk_dead_offset(id)))
            bsk_ack_tracker_forget(&group->tracker, claim);
        bsk_group_mark_done(group, (bsk_range){id, id + 1});
    }
}

static void drop_from_cursor(bsk_group *group, const bsk_span *acked) {
    bsk_list read = {0};
    bsk_cursor_extract(&group->cursor, acked, &read);
    BSK_FOR_EACH (bsk_span, span, &read, item) bsk_ack_tracker_forget(&group->tracker, span);
    bsk_spans_free(bsk_group_channel(group), &read);
}

/* An ack of a gap is stored at once. Any other verdict stays for when its message comes up. */
static void look_up(bsk_ack_tracker *tracker, const bsk_span *claim, bool acked) {
    bsk_group *group = group_of(tracker);
    bsk_range rest = bsk_span_numbers(claim);
    if (claim->origin) {
        look_up_redriven(group, claim, acked);
        rest.end = rest.first;
    }
    uint64_t log_end = group->cursor.stream->log.end;
    uint64_t comes_to = acked ? group->cursor.next : log_end;
    while (rest.first < rest.end) {
        bsk_range gap = bsk_ranges_first_gap(&group->done.offsets, rest);
        look_up_done(group, part_of(claim, (bsk_range){rest.first, gap.first}));
        bsk_span unread =
            part_of(claim, (bsk_range){BSK_MIN(BSK_MAX(gap.first, comes_to), gap.end), gap.end});
        bsk_ack_tracker_forget(tracker, &unread);
        if (acked && gap.first < BSK_MIN(gap.end, log_end))
            bsk_group_mark_done(group, (bsk_range){gap.first, BSK_MIN(gap.end, log_end)});
        rest.first = gap.end;
    }
    if (acked) drop_from_cursor(group, claim);
    bsk_group_match_in_memory(group, claim);
}

static const bsk_ack_tracker_ops ops = {next_span, span_ended, look_up, VERDICT_MS};

static void begin_suspecting(bsk_group *group) {
    const bsk_stream *stream = group->cursor.stream;
    bsk_range unsettled =
        bsk_ranges_first_gap(&group->done.offsets, (bsk_range){group->handed_out_to, UINT64_MAX});
    uint64_t from = BSK_MAX(unsettled.first, stream->log.start);
    group->tracker.awaited_in_vain = false;
    group->suspects.below = BSK_MIN(from + UNSTORED_HANDOUTS, group->end_at_load);
    group->suspects.since_ms = bsk_group_wall_ms(group);
    bool has_others = group->retries.count || bsk_ranges_count(&group->redrive.unread);
    group->suspects.others = has_others ? group->others_handed_out + UNSTORED_HANDOUTS : 0;
}

static bool has_unrecorded_redelivery(const bsk_group *group) {
    BSK_FOR_EACH (bsk_span, span, &group->tracker.redeliveries, item)
        if (!bsk_retry_of(&group->retries, bsk_message_id(span))) return true;
    BSK_FOR_EACH (bsk_span, span, &group->ready, item)
        if (span->isolate) return true;
    return false;
}

bool bsk_group_has_suspects(const bsk_group *group) {
    return bsk_ranges_missing(&group->done.offsets, (bsk_range){0, group->suspects.below}) ||
           has_unrecorded_redelivery(group);
}

/* A store that takes no writes must not stop the consumers. */
static void release_charged(bsk_group *group) {
    bsk_span *span = BSK_OWNER(group->suspects.charging.first, bsk_span, item);
    if (!span ||
        (group->writes.stored < group->suspects.write && !group->cursor.stream->refusal.code))
        return;
    bsk_list_remove(&group->suspects.charging, &span->item);
    bsk_list_append(&group->tracker.redeliveries, &span->item);
}

static void store_what_is_left_out(bsk_group *group) {
    bsk_channel *channel = bsk_group_channel(group);
    if (channel->now_ms < group->left_out_ms) {
        bsk_channel_wake_by(channel, group->left_out_ms);
        return;
    }
    group->has_left_out = false;
    group->left_out_ms = channel->now_ms + LEFT_OUT_EVERY_MS;
    bsk_row_changed(group->cursor.stream, &group->row);
}

/* One with a filter reads on with no consumer, so that what it leaves out holds up no retention. */
static bool serve(bsk_cursor *cursor) {
    bsk_group *group = BSK_CONTAINER(cursor, bsk_group, cursor);
    bsk_ack_tracker *tracker = &group->tracker;
    if (tracker->awaited_in_vain) begin_suspecting(group);
    bsk_members_admit(group);
    release_charged(group);
    if (group->has_left_out) store_what_is_left_out(group);
    if (group->has_had_expiring) skip_expired_redeliveries(group);
    bsk_ack_tracker_dispatch(tracker, BSK_MAX(bsk_cursor_backlog(cursor), tracker->consumer_count));
    bsk_retries_advance(group);
    if (tracker->consumer_count) bsk_redrive_fetch(group);
    return tracker->consumer_count || (group->filter && !group->removed);
}

static void overtaken(bsk_cursor *cursor, bsk_range gone) {
    bsk_group *group = BSK_CONTAINER(cursor, bsk_group, cursor);
    bsk_group_report_lost(group, bsk_ranges_missing(&group->done.offsets, gone));
    bsk_group_mark_done(group, gone);
}

static void broken(bsk_cursor *cursor, const bsk_error *error) {
    bsk_group *group = BSK_CONTAINER(cursor, bsk_group, cursor);
    if (group->tracker.held) { /* let held messages be settled; the read is tried again then */
        cursor->failure = *error;
        return;
    }
    BSK_FOR_EACH (bsk_tracked_consumer, consumer, &group->tracker.consumers, item)
        bsk_channel_close_session(bsk_group_channel(group), &consumer->base.session, error->code,
                                  error->text);
}

static void left_out(bsk_cursor *cursor, bsk_range offsets) {
    bsk_group *group = BSK_CONTAINER(cursor, bsk_group, cursor);
    bsk_channel *channel = bsk_group_channel(group);
    bsk_channel_ok(channel, bsk_ranges_add(&group->done.offsets, channel->mem, offsets));
    group->has_left_out = true;
}

static void open_cursor(bsk_group *group, bsk_stream *stream) {
    static const bsk_cursor_ops cursor_ops = {serve, overtaken, broken, left_out};
    bsk_cursor_open(stream, &group->cursor, &cursor_ops, 0, &group->done.offsets);
    group->cursor.filter = group->filter;
    group->cursor.in_use = group->filter;
}

void bsk_group_init(bsk_group *group, bsk_stream *stream) {
    group->tracker = (bsk_ack_tracker){.ops = &ops, .channel = &stream->base};
    open_cursor(group, stream);
}

void bsk_group_drop_messages(bsk_group *group) {
    bsk_channel *channel = bsk_group_channel(group);
    bsk_dead_letters_clear(group);
    bsk_key_order_free_taken(&group->order, channel);
    bsk_spans_free(channel, &group->ready);
    bsk_spans_free(channel, &group->retries.due);
    bsk_spans_free(channel, &group->suspects.charging);
    bsk_ack_tracker_clear(&group->tracker);
    bsk_cursor_close(&group->cursor);
    bsk_read_cancel(&group->redrive.read);
}

void bsk_group_reset(bsk_group *group, bsk_err code, const char *reason) {
    group->tracker.discarding = true;
    BSK_FOR_EACH (bsk_tracked_consumer, consumer, &group->tracker.consumers, item)
        bsk_channel_close_session(bsk_group_channel(group), &consumer->base.session, code, reason);
    group->tracker.discarding = false;
    if (has_unrecorded_redelivery(group))
        group->suspects.below = BSK_MAX(group->suspects.below, group->handed_out_to);
    bsk_group_drop_messages(group);
    BSK_FOR_EACH (bsk_retry, row, &group->retries.in_memory.entries, entry.order)
        if (row->state == BSK_RETRY_LOADED) bsk_retries_unload(group, row);
    bsk_redrive_rewind(group);
    open_cursor(group, group->cursor.stream);
}

uint64_t bsk_group_untaken(const bsk_group *group) {
    uint64_t about_to_go = bsk_spans_count(&group->ready) + bsk_spans_count(&group->retries.due) +
                           bsk_spans_count(&group->suspects.charging) +
                           bsk_spans_count(&group->tracker.redeliveries);
    uint64_t waiting =
        group->retries.count - group->retries.in_use + group->order.in_memory + group->order.stored;
    return bsk_cursor_backlog(&group->cursor) + about_to_go + waiting + group->tracker.untaken;
}

void bsk_groups_wake(bsk_stream *stream) {
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order) {
        bsk_ack_tracker_wake(&group->tracker);
        bsk_dead_letters_wake(group);
        bsk_cursor_wake(&group->cursor);
    }
}

uint64_t bsk_groups_release_below(bsk_stream *stream, uint64_t wanted) {
    uint64_t allowed = wanted;
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order) {
        bsk_retries_expire(group, wanted);
        if (group->retries.count) allowed = BSK_MIN(allowed, group->retries.lowest);
    }
    return allowed;
}
