#include "bus/server/ack_tracker.h"

enum { DEFAULT_HOLD = 4096, DEFAULT_DEADLINE_MS = 30000, SWEEP_GAP_MS = 5, PAUSED_GAP_MS = 100 };

static uint64_t unsettled(const bsk_tracked_consumer *consumer) {
    return consumer->base.next_tag - consumer->settled;
}

/* The consumer has not settled messages that timed out and were taken back, so it may be stuck. */
static bool is_overdue(const bsk_tracked_consumer *consumer) {
    return unsettled(consumer) > consumer->live;
}

static bool has_room(const bsk_tracked_consumer *consumer) {
    return unsettled(consumer) < consumer->hold && consumer->base.allowance &&
           bsk_subscriber_has_room(&consumer->base) &&
           !(consumer->redelivery && consumer->redelivery->isolate);
}

static void update_ready(bsk_tracked_consumer *consumer) {
    bsk_list *ready = &consumer->tracker->ready;
    bool listed = bsk_list_has(ready, &consumer->ready_item);
    if (has_room(consumer) && !listed) bsk_list_append(ready, &consumer->ready_item);
    else if (!has_room(consumer) && listed) bsk_list_remove(ready, &consumer->ready_item);
}

void bsk_ack_tracker_join(bsk_ack_tracker *tracker, bsk_tracked_consumer *consumer,
                          const bsk_open_mail *open) {
    consumer->tracker = tracker;
    consumer->hold = BSK_OR(open->hold, DEFAULT_HOLD);
    consumer->deadline_ms = bsk_time_or(open->deadline_ms, DEFAULT_DEADLINE_MS);
    if (consumer->deadline_ms == 0) consumer->deadline_ms = BSK_FOREVER;
    bsk_list_append(&tracker->consumers, &consumer->item);
    tracker->consumer_count++;
    update_ready(consumer);
}

static void end_span(bsk_tracked_consumer *consumer, bsk_span *span, bsk_disposition disposition) {
    bsk_ack_tracker *tracker = consumer->tracker;
    if (consumer->cursor == span) consumer->cursor = BSK_OWNER(span->item.next, bsk_span, item);
    if (consumer->redelivery == span) consumer->redelivery = NULL;
    bsk_list_remove(&consumer->spans, &span->item);
    consumer->live -= span->slice.count;
    tracker->held -= span->slice.count;
    if (disposition.kind != BSK_DISPOSITION_RETURNED)
        bsk_channel_count(tracker->channel, tracker->channel->address,
                          disposition.kind == BSK_DISPOSITION_ACKED ? BSK_COUNT_ACKED
                                                                    : BSK_COUNT_FAILED,
                          span->slice.count);
    tracker->ops->ended(tracker, span, disposition);
}

static void abandon(bsk_tracked_consumer *consumer, bsk_span *span, bool isolate, uint64_t held,
                    const char *reason) {
    bsk_disposition disposition = {.kind = BSK_DISPOSITION_ABANDONED,
                                   .data = bsk_text(reason),
                                   .with_others = held > 1 && !span->redelivery};
    span->failures++;
    span->abandonments++;
    span->redelivery = true;
    span->isolate = isolate;
    end_span(consumer, span, disposition);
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
    tags.end = BSK_MIN(tags.end, consumer->base.next_tag);
    if (tags.first >= tags.end) return;
    uint64_t count = tags.end - tags.first;
    for (bsk_span *span; (span = span_within(consumer, tags));)
        end_span(consumer, span, disposition);
    consumer->settled += BSK_MIN(count, unsettled(consumer) - consumer->live);
}

static void set_deadline(bsk_tracked_consumer *consumer, bsk_span *span, int64_t ms) {
    bsk_channel *channel = consumer->tracker->channel;
    span->deadline_ms = bsk_later(channel->now_ms, ms, 1);
    bsk_channel_wake_by(channel, span->deadline_ms);
}

static void note_progress(bsk_tracked_consumer *consumer, uint64_t taken) {
    bsk_range fresh = {consumer->taken, BSK_MIN(taken, consumer->base.next_tag)};
    consumer->progress_ms = consumer->tracker->channel->now_ms;
    consumer->taken = BSK_MAX(consumer->taken, fresh.end);
    for (bsk_span *span; (span = span_within(consumer, fresh));
         fresh.first = span->tag + span->slice.count)
        set_deadline(consumer, span, consumer->deadline_ms);
    update_ready(consumer);
}

void bsk_ack_tracker_settle(bsk_tracked_consumer *consumer, const bsk_settle_mail *settle) {
    for (size_t i = 0; i + 1 < settle->n_acked_ranges; i += 2)
        end_tags(consumer, (bsk_range){settle->acked_ranges[i], settle->acked_ranges[i + 1]},
                 (bsk_disposition){.kind = BSK_DISPOSITION_ACKED});
    note_progress(consumer, settle->taken);
}

static bsk_disposition disposition_of(const bsk_channel *channel, const bsk_verdict_mail *verdict) {
    bsk_bytes data = bsk_from_proto(verdict->data);
    if (verdict->kind != BSK_VERDICT(REPLY))
        return (bsk_disposition){.kind = BSK_DISPOSITION_FAILED,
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
    note_progress(consumer, verdict->taken);
    bsk_span *span = verdict->kind == BSK_VERDICT(EXTEND) ? span_within(consumer, tag) : NULL;
    if (span) set_deadline(consumer, span, BSK_OR(verdict->ms, consumer->deadline_ms));
}

void bsk_ack_tracker_leave(bsk_tracked_consumer *consumer, const bsk_close_mail *close_mail) {
    bsk_ack_tracker *tracker = consumer->tracker;
    uint64_t taken = close_mail ? close_mail->taken : UINT64_MAX;
    span_from(consumer, taken);
    for (bsk_span *last;
         (last = BSK_OWNER(consumer->spans.last, bsk_span, item)) && last->tag >= taken;)
        end_span(consumer, last, (bsk_disposition){.kind = BSK_DISPOSITION_RETURNED});
    uint64_t held = consumer->live;
    BSK_FOR_EACH (bsk_span, span, &consumer->spans, item)
        abandon(consumer, span, true, held,
                close_mail ? "its consumer closed" : "its consumer died");
    bsk_list_remove(&tracker->consumers, &consumer->item);
    if (bsk_list_has(&tracker->ready, &consumer->ready_item))
        bsk_list_remove(&tracker->ready, &consumer->ready_item);
    tracker->consumer_count--;
}

void bsk_ack_tracker_enforce_deadlines(bsk_ack_tracker *tracker) {
    bsk_channel *channel = tracker->channel;
    BSK_FOR_EACH (bsk_tracked_consumer, consumer, &tracker->consumers, item) {
        int64_t grace_ms = bsk_later(consumer->progress_ms, consumer->deadline_ms, 1);
        bool paused = channel->now_ms < consumer->paused_until_ms;
        int64_t next_ms = channel->now_ms + (paused ? PAUSED_GAP_MS : SWEEP_GAP_MS);
        uint64_t held = consumer->live;
        BSK_FOR_EACH (bsk_span, span, &consumer->spans, item) {
            int64_t due_ms = span->deadline_ms;
            if (span->tag >= consumer->taken) due_ms = BSK_MAX(due_ms, grace_ms);
            if (due_ms <= (paused ? consumer->paused_at_ms : channel->now_ms))
                abandon(consumer, span, false, held, "its consumer overran the deadline");
            else bsk_channel_wake_by(channel, BSK_MAX(due_ms, next_ms));
        }
        update_ready(consumer);
    }
}

/* The consumer goes to the back of the ready list, so that consumers take turns. */
static void deliver(bsk_tracked_consumer *to, bsk_span *span) {
    bsk_ack_tracker *tracker = to->tracker;
    span->tag = to->base.next_tag;
    set_deadline(to, span, to->deadline_ms);
    bsk_list_append(&to->spans, &span->item);
    if (span->redelivery) to->redelivery = span;
    to->live += span->slice.count;
    tracker->held += span->slice.count;
    bsk_subscriber_deliver(tracker->channel, &to->base, bsk_span_delivery(tracker->channel, span));
    bsk_list_remove(&tracker->ready, &to->ready_item);
    update_ready(to);
}

static bool anyone_keeps_up(const bsk_ack_tracker *tracker) {
    BSK_FOR_EACH (bsk_tracked_consumer, consumer, &tracker->consumers, item)
        if (!is_overdue(consumer) && consumer->base.allowance) return true;
    return false;
}

/* Of the consumers that may take a redelivery, the one that holds least. */
static bsk_tracked_consumer *pick_for_redelivery(const bsk_ack_tracker *tracker) {
    bool skip_overdue = anyone_keeps_up(tracker);
    bsk_tracked_consumer *best = NULL;
    BSK_FOR_EACH (bsk_tracked_consumer, consumer, &tracker->ready, ready_item) {
        if (consumer->redelivery || (skip_overdue && is_overdue(consumer))) continue;
        if (!best || consumer->live < best->live) best = consumer;
        if (best->live == 0) break;
    }
    return best;
}

/* Returns a consumer that must be given nothing new, so that it empties and can take a message that
 * has to be delivered in isolation; or NULL. */
static bsk_tracked_consumer *dispatch_redeliveries(bsk_ack_tracker *tracker) {
    for (bsk_tracked_consumer *to;
         tracker->redeliveries.first && (to = pick_for_redelivery(tracker));) {
        if (BSK_OWNER(tracker->redeliveries.first, bsk_span, item)->isolate && to->live) return to;
        bsk_span *span =
            bsk_spans_take(tracker->channel, &tracker->redeliveries, (bsk_portion){1, 0});
        if (!span) break;
        deliver(to, span);
    }
    return NULL;
}

void bsk_ack_tracker_dispatch(bsk_ack_tracker *tracker, uint64_t backlog) {
    /* In this order: an ack tracker whose first session found no memory has no channel. */
    if (!tracker->ready.first || tracker->paused || tracker->channel->draining) return;
    bsk_tracked_consumer *reserved = dispatch_redeliveries(tracker);
    uint64_t share = backlog / tracker->consumer_count + (backlog % tracker->consumer_count != 0);
    for (;;) {
        bsk_tracked_consumer *to =
            BSK_OWNER(tracker->ready.first, bsk_tracked_consumer, ready_item);
        if (to && to == reserved)
            to = BSK_OWNER(to->ready_item.next, bsk_tracked_consumer, ready_item);
        if (!to) return;
        uint64_t most = BSK_MIN(to->hold - unsettled(to), to->base.allowance);
        bsk_portion portion = {BSK_MIN(most, BSK_OR(share, 1)),
                               to->base.session.window - (size_t)to->base.unfreed};
        bsk_span *span = tracker->ops->next(tracker, portion);
        if (!span) return;
        deliver(to, span);
    }
}
