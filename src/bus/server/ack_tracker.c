/* What a consumer reports on its messages, and what happens to them if it overruns or leaves. */
#include "bus/server/ack_tracker_parts.h"

enum { SWEEP_GAP_MS = 5 };

static const bsk_disposition returned = {.kind = BSK_DISPOSITION_RETURNED};

/* The consumer may be back before the channel has seen its last link end. */
static void close_earlier_session(const bsk_tracked_consumer *consumer) {
    BSK_FOR_EACH (bsk_tracked_consumer, each, &consumer->tracker->consumers, item)
        if (each->id == consumer->id &&
            strcmp(each->base.session.sender, consumer->base.session.sender) == 0) {
            each->base.session.replaced = true;
            bsk_channel_close_session(consumer->tracker->channel, &each->base.session, BSK_OK,
                                      "it opened again");
        }
}

void bsk_ack_tracker_join(bsk_ack_tracker *tracker, bsk_tracked_consumer *consumer,
                          const bsk_open_mail *open, bool claims_stand, bsk_opened_mail *answer) {
    consumer->tracker = tracker;
    consumer->id = open->consumer_id;
    consumer->hold = BSK_OR(open->hold, BSK_DEFAULT_HOLD);
    consumer->deadline_ms =
        BSK_OR(bsk_time_or(open->deadline_ms, BSK_DEFAULT_DEADLINE_MS), BSK_FOREVER);
    if (consumer->id && open->resuming) close_earlier_session(consumer);
    bsk_list_append(&tracker->consumers, &consumer->item);
    tracker->consumer_count++;
    tracker->arrivals_and_departures++;
    answer->claimed = consumer->id && claims_stand;
    if (answer->claimed) bsk_claims_take_up(consumer, open);
    consumer->credit_to =
        consumer->id ? consumer->taken + BSK_MIN(open->credit, UINT32_MAX) : UINT64_MAX;
    bsk_ack_tracker_update_room(consumer);
}

void bsk_ack_tracker_end(bsk_ack_tracker *tracker, bsk_span *span, bsk_disposition disposition) {
    bsk_channel *channel = tracker->channel;
    if (span->acked_late) disposition = (bsk_disposition){.kind = BSK_DISPOSITION_ACKED};
    if (disposition.kind == BSK_DISPOSITION_ACKED)
        bsk_channel_count(channel, channel->address, BSK_COUNT_ACKED, span->slice.count);
    else if (disposition.kind == BSK_DISPOSITION_FAILED ||
             disposition.kind == BSK_DISPOSITION_ABANDONED)
        bsk_channel_count(channel, channel->address, BSK_COUNT_FAILED, span->slice.count);
    if (disposition.kind == BSK_DISPOSITION_POSTPONED)
        disposition.delay_ms = BSK_MAX(disposition.delay_ms, span->postponed_ms);
    span->deadline_ms = span->postponed_ms = 0;
    tracker->ops->ended(tracker, span, disposition);
}

void bsk_ack_tracker_return_all(bsk_ack_tracker *tracker, bsk_list *spans) {
    for (bsk_span *last; (last = BSK_OWNER(spans->last, bsk_span, item));) {
        bsk_list_remove(spans, &last->item);
        bsk_ack_tracker_end(tracker, last, returned);
    }
}

/* A consumer that died cannot say what it had taken, so its death counts only against a message
 * that it held alone. */
static void abandon(bsk_ack_tracker *tracker, bsk_span *span, uint64_t held, bool died,
                    const char *reason) {
    bsk_disposition disposition = {.kind = BSK_DISPOSITION_ABANDONED,
                                   .data = bsk_text(reason),
                                   .with_others = held > 1 && (died || !span->redelivery),
                                   .uncounted = died && held > 1};
    span->failures += !disposition.uncounted;
    span->abandonments += !disposition.uncounted;
    span->redelivery = true;
    bsk_ack_tracker_end(tracker, span, disposition);
}

static void abandon_list(bsk_ack_tracker *tracker, bsk_list *spans, bool died) {
    uint64_t held = bsk_spans_count(spans);
    BSK_FOR_EACH (bsk_span, span, spans, item) {
        bsk_list_remove(spans, &span->item);
        span->isolate = true;
        /* A close counts too: it is how an actor or a gateway's worker that fails on it leaves. */
        span->deaths += held == 1;
        abandon(tracker, span, held, died, died ? "its consumer died" : "its consumer closed");
    }
}

void bsk_ack_tracker_abandon_all(bsk_ack_tracker *tracker, bsk_list *spans) {
    abandon_list(tracker, spans, true);
}

static void unlist(bsk_tracked_consumer *consumer, bsk_span *span) {
    if (consumer->cursor == span) consumer->cursor = BSK_OWNER(span->item.next, bsk_span, item);
    if (consumer->redelivery_tag == span->tag + 1) {
        consumer->redelivery_tag = 0;
        consumer->isolated = false;
    }
    bsk_list_remove(&consumer->spans, &span->item);
    bsk_tracked_count(consumer, span, -1);
}

bsk_span *bsk_tracked_take_away(bsk_tracked_consumer *consumer, bsk_span *span) {
    bsk_span *messages = bsk_channel_alloc(consumer->tracker->channel, sizeof *messages);
    if (!messages) return NULL;
    *messages = *span;
    bsk_tracked_count(consumer, span, -1);
    span->slice.batch = NULL;
    span->overdue = true;
    bsk_tracked_count(consumer, span, 1);
    return messages;
}

/* The first span with tags from `tag` on, cut so that it has none below. Acks come nearly in
 * order, so the search starts where the last one ended. */
static bsk_span *span_from(bsk_tracked_consumer *consumer, uint64_t tag) {
    bsk_span *span = BSK_OR(consumer->cursor, BSK_OWNER(consumer->spans.first, bsk_span, item));
    while (span && span->tag > tag && span->item.prev)
        span = BSK_OWNER(span->item.prev, bsk_span, item);
    while (span && span->tag + span->slice.count <= tag)
        span = BSK_OWNER(span->item.next, bsk_span, item);
    if (span && span->tag < tag) {
        if (!bsk_span_split(consumer->tracker->channel, &consumer->spans, span, tag - span->tag))
            return NULL;
        span = BSK_OWNER(span->item.next, bsk_span, item);
    }
    if (span) consumer->cursor = span;
    return span;
}

/* The first span within the range, cut to it; or NULL. */
static bsk_span *span_within(bsk_tracked_consumer *consumer, bsk_range tags) {
    bsk_span *span = tags.first < tags.end ? span_from(consumer, tags.first) : NULL;
    if (!span || span->tag >= tags.end) return NULL;
    return bsk_span_split(consumer->tracker->channel, &consumer->spans, span, tags.end - span->tag)
               ? span
               : NULL;
}

static void end_tags(bsk_tracked_consumer *consumer, bsk_range tags, bsk_disposition disposition) {
    for (bsk_span *span; (span = span_within(consumer, tags));) {
        unlist(consumer, span);
        if (span->slice.batch) bsk_ack_tracker_end(consumer->tracker, span, disposition);
        else bsk_claims_settle(consumer->tracker, span, disposition);
    }
}

/* Moves the messages with those tags to the list, and drops the claims among them. */
static void take_tags(bsk_tracked_consumer *consumer, bsk_range tags, bsk_list *to) {
    for (bsk_span *span; (span = span_within(consumer, tags));) {
        unlist(consumer, span);
        if (span->slice.batch) bsk_list_append(to, &span->item);
        else bsk_span_free(consumer->tracker->channel, span);
    }
}

static void return_tags(bsk_tracked_consumer *consumer, bsk_range tags) {
    tags = (bsk_range){BSK_MAX(tags.first, consumer->taken),
                       BSK_MIN(tags.end, consumer->base.next_tag)};
    if (tags.first >= tags.end) return;
    bsk_list spans = {0};
    take_tags(consumer, tags, &spans);
    consumer->base.messages_left += tags.end - tags.first;
    bsk_ack_tracker_return_all(consumer->tracker, &spans);
}

static void note_progress(bsk_tracked_consumer *consumer, uint64_t taken, uint64_t credit_to) {
    bsk_range fresh = {consumer->taken, BSK_MIN(taken, consumer->base.next_tag)};
    if (fresh.first < fresh.end) {
        consumer->tracker->untaken -= fresh.end - fresh.first;
        consumer->taken = fresh.end;
    }
    for (bsk_span *span; (span = span_within(consumer, fresh));
         fresh.first = span->tag + span->slice.count)
        bsk_tracked_set_deadline(consumer, span, consumer->deadline_ms);
    if (credit_to > consumer->credit_to) consumer->credit_ms = consumer->tracker->channel->now_ms;
    if (consumer->id) consumer->credit_to = credit_to;
    bsk_ack_tracker_update_room(consumer);
}

void bsk_ack_tracker_settle(bsk_tracked_consumer *consumer, const bsk_settle_mail *settle) {
    return_tags(consumer, (bsk_range){settle->returned_first, settle->returned_end});
    for (size_t i = 0; i + 1 < settle->n_acked_ranges; i += 2)
        end_tags(consumer, (bsk_range){settle->acked_ranges[i], settle->acked_ranges[i + 1]},
                 (bsk_disposition){.kind = BSK_DISPOSITION_ACKED});
    consumer->recalling &= !settle->recalled;
    note_progress(consumer, settle->taken, settle->credit_to);
}

static bsk_disposition disposition_of(const bsk_channel *channel, const bsk_verdict_mail *verdict) {
    bsk_bytes data = bsk_from_proto(verdict->data);
    if (verdict->kind != BSK_VERDICT(REPLY))
        return (bsk_disposition){.kind = verdict->kind == BSK_VERDICT(POSTPONE)
                                             ? BSK_DISPOSITION_POSTPONED
                                             : BSK_DISPOSITION_FAILED,
                                 .data = {data.data, BSK_MIN(data.size, BSK_REASON_MAX)},
                                 .delay_ms = verdict->ms,
                                 .final = verdict->kind == BSK_VERDICT(GIVE_UP)};
    if (data.size <= channel->config.max_payload)
        return (bsk_disposition){.kind = BSK_DISPOSITION_ACKED, .data = data};
    return (bsk_disposition){.kind = BSK_DISPOSITION_FAILED,
                             .data = bsk_text("the reply is too big")};
}

void bsk_ack_tracker_apply_verdict(bsk_tracked_consumer *consumer,
                                   const bsk_verdict_mail *verdict) {
    bsk_range tag = {verdict->tag, verdict->tag + 1};
    if (verdict->kind != BSK_VERDICT(EXTEND))
        end_tags(consumer, tag, disposition_of(consumer->tracker->channel, verdict));
    note_progress(consumer, verdict->taken, verdict->credit_to);
    bsk_span *span = verdict->kind == BSK_VERDICT(EXTEND) ? span_within(consumer, tag) : NULL;
    if (span) bsk_tracked_set_deadline(consumer, span, BSK_OR(verdict->ms, consumer->deadline_ms));
}

void bsk_ack_tracker_leave(bsk_tracked_consumer *consumer, const bsk_close_mail *close_mail) {
    bsk_ack_tracker *tracker = consumer->tracker;
    bsk_list taken = {0}, untaken = {0};
    bool had_claims = consumer->claimed;
    take_tags(consumer, (bsk_range){close_mail ? close_mail->taken : UINT64_MAX, UINT64_MAX},
              &untaken);
    take_tags(consumer, (bsk_range){0, UINT64_MAX}, &taken);
    bsk_spans_free(tracker->channel, &consumer->spans); /* what found no memory to be split */
    tracker->untaken -= consumer->base.next_tag - consumer->taken;
    consumer->suspended = true;
    bsk_ack_tracker_update_room(consumer);
    bsk_list_remove(&tracker->consumers, &consumer->item);
    tracker->consumer_count--;
    tracker->arrivals_and_departures++;
    if (!tracker->discarding && !tracker->channel->stopping) {
        bsk_ack_tracker_return_all(tracker, &untaken);
        if (consumer->id &&
            bsk_session_may_come_back(tracker->channel, &consumer->base.session, close_mail))
            bsk_claims_keep_for(consumer, &taken, had_claims);
        else abandon_list(tracker, &taken, !close_mail || close_mail->taken == UINT64_MAX);
    }
    bsk_spans_free(tracker->channel, &untaken);
    bsk_spans_free(tracker->channel, &taken);
}

static void overrun(bsk_tracked_consumer *consumer, bsk_span *span, uint64_t in_hand) {
    bsk_ack_tracker *tracker = consumer->tracker;
    bsk_span *messages = bsk_tracked_take_away(consumer, span);
    if (!messages) return;
    if (consumer->id) {
        bsk_error_mail notice = BUSKER__V1__CHANNEL_ERROR__INIT;
        notice.kind = BUSKER__V1__CHANNEL_ERROR__KIND__OVERDUE;
        notice.tag = span->tag;
        notice.count = span->slice.count;
        bsk_session_send(tracker->channel, &consumer->base.session,
                         BSK_MSG(bsk_error_mail, &notice));
    }
    if (consumer->redelivery_tag == span->tag + 1) {
        consumer->redelivery_tag = 0;
        consumer->isolated = false;
    }
    messages->isolate = false;
    abandon(tracker, messages, in_hand, false, "its consumer overran the deadline");
}

static void enforce_deadlines(bsk_tracked_consumer *consumer) {
    bsk_channel *channel = consumer->tracker->channel;
    uint64_t untaken = consumer->id ? consumer->base.next_tag - consumer->taken : 0;
    uint64_t in_hand = consumer->live - BSK_MIN(untaken, consumer->live);
    BSK_FOR_EACH (bsk_span, span, &consumer->spans, item) {
        if (!span->slice.batch || !span->deadline_ms) continue;
        if (span->deadline_ms <= channel->now_ms) overrun(consumer, span, in_hand);
        else
            bsk_channel_wake_by(channel,
                                BSK_MAX(span->deadline_ms, channel->now_ms + SWEEP_GAP_MS));
    }
    bsk_ack_tracker_update_room(consumer);
}

void bsk_ack_tracker_wake(bsk_ack_tracker *tracker) {
    BSK_FOR_EACH (bsk_tracked_consumer, consumer, &tracker->consumers, item)
        enforce_deadlines(consumer);
    bsk_claims_wake(tracker);
    bsk_ack_tracker_recall_stalled(tracker);
}

void bsk_ack_tracker_clear(bsk_ack_tracker *tracker) {
    bsk_spans_free(tracker->channel, &tracker->redeliveries);
    bsk_claims_clear(tracker);
}
