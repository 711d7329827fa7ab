#include "bus/server/ack_tracker.h"

enum { DEFAULT_HOLD = 4096, DEFAULT_DEADLINE_MS = 30000, SWEEP_GAP_MS = 5, HUSHED_GAP_MS = 100 };

static uint64_t unsettled(const bsk_tracked_consumer *holder) {
    return holder->base.next_tag - holder->settled;
}

/* It has yet to let go of messages that were taken from it, so it may be stuck. */
static bool is_overdue(const bsk_tracked_consumer *holder) {
    return unsettled(holder) > holder->live;
}

static bool has_room(const bsk_tracked_consumer *holder) {
    return unsettled(holder) < holder->hold && holder->base.allowance &&
           bsk_subscriber_has_room(&holder->base) && !(holder->suspect && holder->suspect->deadly);
}

static void update_hunger(bsk_tracked_consumer *holder) {
    bsk_list *hungry = &holder->tracker->hungry;
    bool listed = bsk_list_has(hungry, &holder->hungry);
    if (has_room(holder) && !listed) bsk_list_append(hungry, &holder->hungry);
    else if (!has_room(holder) && listed) bsk_list_remove(hungry, &holder->hungry);
}

void bsk_ack_tracker_join(bsk_ack_tracker *tracker, bsk_tracked_consumer *holder,
                          const bsk_open_mail *open) {
    holder->tracker = tracker;
    holder->hold = BSK_OR(open->hold, DEFAULT_HOLD);
    holder->deadline_ms = bsk_time_or(open->deadline_ms, DEFAULT_DEADLINE_MS);
    if (holder->deadline_ms == 0) holder->deadline_ms = BSK_FOREVER;
    bsk_list_append(&tracker->holders, &holder->item);
    tracker->holder_count++;
    update_hunger(holder);
}

static void end_span(bsk_tracked_consumer *holder, bsk_span *span, bsk_disposition disposition) {
    bsk_ack_tracker *tracker = holder->tracker;
    if (holder->cursor == span) holder->cursor = BSK_OWNER(span->item.next, bsk_span, item);
    if (holder->suspect == span) holder->suspect = NULL;
    bsk_list_remove(&holder->spans, &span->item);
    holder->live -= span->slice.count;
    tracker->held -= span->slice.count;
    if (disposition.kind != BSK_DISPOSITION_RETURNED)
        bsk_channel_count(tracker->channel, tracker->channel->address,
                          disposition.kind == BSK_DISPOSITION_ACKED ? BSK_COUNT_ACKED
                                                                    : BSK_COUNT_FAILED,
                          span->slice.count);
    tracker->feed->ended(tracker, span, disposition);
}

static void abandon(bsk_tracked_consumer *holder, bsk_span *span, bool deadly, uint64_t held,
                    const char *reason) {
    bsk_disposition disposition = {.kind = BSK_DISPOSITION_ABANDONED,
                                   .data = bsk_text(reason),
                                   .in_company = held > 1 && !span->suspect};
    span->failures++;
    span->abandonments++;
    span->suspect = true;
    span->deadly = deadly;
    end_span(holder, span, disposition);
}

/* The first span with tags from `tag` on, cut so that it has none below. Acks come nearly in
 * order, so the search starts where the last one ended. */
static bsk_span *span_from(bsk_tracked_consumer *holder, uint64_t tag) {
    bsk_span *span = BSK_OR(holder->cursor, BSK_OWNER(holder->spans.first, bsk_span, item));
    while (span && span->tag > tag && span->item.prev)
        span = BSK_OWNER(span->item.prev, bsk_span, item);
    while (span && span->tag + span->slice.count <= tag)
        span = BSK_OWNER(span->item.next, bsk_span, item);
    if (span && span->tag < tag) {
        if (!bsk_span_split(holder->tracker->channel, &holder->spans, span, tag - span->tag))
            return NULL;
        span = BSK_OWNER(span->item.next, bsk_span, item);
    }
    if (span) holder->cursor = span;
    return span;
}

/* The first span within the range, cut to it; or NULL. */
static bsk_span *span_within(bsk_tracked_consumer *holder, bsk_range tags) {
    bsk_span *span = tags.first < tags.end ? span_from(holder, tags.first) : NULL;
    if (!span || span->tag >= tags.end) return NULL;
    return bsk_span_split(holder->tracker->channel, &holder->spans, span, tags.end - span->tag)
               ? span
               : NULL;
}

static void end_tags(bsk_tracked_consumer *holder, bsk_range tags, bsk_disposition disposition) {
    tags.end = BSK_MIN(tags.end, holder->base.next_tag);
    if (tags.first >= tags.end) return;
    uint64_t count = tags.end - tags.first;
    for (bsk_span *span; (span = span_within(holder, tags));) end_span(holder, span, disposition);
    holder->settled += BSK_MIN(count, unsettled(holder) - holder->live);
}

static void set_deadline(bsk_tracked_consumer *holder, bsk_span *span, int64_t ms) {
    bsk_channel *channel = holder->tracker->channel;
    span->deadline_ms = bsk_later(channel->now_ms, ms, 1);
    bsk_channel_wake_by(channel, span->deadline_ms);
}

static void note_progress(bsk_tracked_consumer *holder, uint64_t taken) {
    bsk_range fresh = {holder->taken, BSK_MIN(taken, holder->base.next_tag)};
    holder->progress_ms = holder->tracker->channel->now_ms;
    holder->taken = BSK_MAX(holder->taken, fresh.end);
    for (bsk_span *span; (span = span_within(holder, fresh));
         fresh.first = span->tag + span->slice.count)
        set_deadline(holder, span, holder->deadline_ms);
    update_hunger(holder);
}

void bsk_ack_tracker_settle(bsk_tracked_consumer *holder, const bsk_settle_mail *settle) {
    for (size_t i = 0; i + 1 < settle->n_acked_ranges; i += 2)
        end_tags(holder, (bsk_range){settle->acked_ranges[i], settle->acked_ranges[i + 1]},
                 (bsk_disposition){.kind = BSK_DISPOSITION_ACKED});
    note_progress(holder, settle->taken);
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

void bsk_ack_tracker_apply_verdict(bsk_tracked_consumer *holder, const bsk_verdict_mail *verdict) {
    bsk_range tag = {verdict->tag, verdict->tag + 1};
    if (verdict->kind != BSK_VERDICT(EXTEND))
        end_tags(holder, tag, disposition_of(holder->tracker->channel, verdict));
    note_progress(holder, verdict->taken);
    bsk_span *span = verdict->kind == BSK_VERDICT(EXTEND) ? span_within(holder, tag) : NULL;
    if (span) set_deadline(holder, span, BSK_OR(verdict->ms, holder->deadline_ms));
}

void bsk_ack_tracker_leave(bsk_tracked_consumer *holder, const bsk_close_mail *farewell) {
    bsk_ack_tracker *tracker = holder->tracker;
    uint64_t taken = farewell ? farewell->taken : UINT64_MAX;
    span_from(holder, taken);
    for (bsk_span *last;
         (last = BSK_OWNER(holder->spans.last, bsk_span, item)) && last->tag >= taken;)
        end_span(holder, last, (bsk_disposition){.kind = BSK_DISPOSITION_RETURNED});
    uint64_t held = holder->live;
    BSK_FOR_EACH (bsk_span, span, &holder->spans, item)
        abandon(holder, span, true, held, farewell ? "its consumer closed" : "its consumer died");
    bsk_list_remove(&tracker->holders, &holder->item);
    if (bsk_list_has(&tracker->hungry, &holder->hungry))
        bsk_list_remove(&tracker->hungry, &holder->hungry);
    tracker->holder_count--;
}

void bsk_ack_tracker_enforce_deadlines(bsk_ack_tracker *tracker) {
    bsk_channel *channel = tracker->channel;
    BSK_FOR_EACH (bsk_tracked_consumer, holder, &tracker->holders, item) {
        int64_t grace_ms = bsk_later(holder->progress_ms, holder->deadline_ms, 1);
        bool hushed = channel->now_ms < holder->hushed_until_ms;
        int64_t next_ms = channel->now_ms + (hushed ? HUSHED_GAP_MS : SWEEP_GAP_MS);
        uint64_t held = holder->live;
        BSK_FOR_EACH (bsk_span, span, &holder->spans, item) {
            int64_t due_ms = span->deadline_ms;
            if (span->tag >= holder->taken) due_ms = BSK_MAX(due_ms, grace_ms);
            if (due_ms <= (hushed ? holder->hushed_ms : channel->now_ms))
                abandon(holder, span, false, held, "its consumer overran the deadline");
            else bsk_channel_wake_by(channel, BSK_MAX(due_ms, next_ms));
        }
        update_hunger(holder);
    }
}

/* The holder goes to the back, so that they take turns. */
static void hand_out(bsk_tracked_consumer *to, bsk_span *span) {
    bsk_ack_tracker *tracker = to->tracker;
    span->tag = to->base.next_tag;
    set_deadline(to, span, to->deadline_ms);
    bsk_list_append(&to->spans, &span->item);
    if (span->suspect) to->suspect = span;
    to->live += span->slice.count;
    tracker->held += span->slice.count;
    bsk_subscriber_deliver(tracker->channel, &to->base, bsk_span_delivery(tracker->channel, span));
    bsk_list_remove(&tracker->hungry, &to->hungry);
    update_hunger(to);
}

static bool anyone_keeps_up(const bsk_ack_tracker *tracker) {
    BSK_FOR_EACH (bsk_tracked_consumer, holder, &tracker->holders, item)
        if (!is_overdue(holder) && holder->base.allowance) return true;
    return false;
}

/* Of those who may take a suspect, the one that holds least. */
static bsk_tracked_consumer *fittest_for_suspect(const bsk_ack_tracker *tracker) {
    bool choosy = anyone_keeps_up(tracker);
    bsk_tracked_consumer *fittest = NULL;
    BSK_FOR_EACH (bsk_tracked_consumer, holder, &tracker->hungry, hungry) {
        if (holder->suspect || (choosy && is_overdue(holder))) continue;
        if (!fittest || holder->live < fittest->live) fittest = holder;
        if (fittest->live == 0) break;
    }
    return fittest;
}

/* Returns a holder that must be given nothing new, so that it comes free for a deadly suspect. */
static bsk_tracked_consumer *deal_suspects(bsk_ack_tracker *tracker) {
    for (bsk_tracked_consumer *to;
         tracker->suspects.first && (to = fittest_for_suspect(tracker));) {
        if (BSK_OWNER(tracker->suspects.first, bsk_span, item)->deadly && to->live) return to;
        bsk_span *span = bsk_spans_take(tracker->channel, &tracker->suspects, (bsk_portion){1, 0});
        if (!span) break;
        hand_out(to, span);
    }
    return NULL;
}

void bsk_ack_tracker_dispatch(bsk_ack_tracker *tracker, uint64_t backlog) {
    /* In this order: an ack tracker whose first session found no memory has no channel. */
    if (!tracker->hungry.first || tracker->paused || tracker->channel->draining) return;
    bsk_tracked_consumer *reserved = deal_suspects(tracker);
    uint64_t share = backlog / tracker->holder_count + (backlog % tracker->holder_count != 0);
    for (;;) {
        bsk_tracked_consumer *to = BSK_OWNER(tracker->hungry.first, bsk_tracked_consumer, hungry);
        if (to && to == reserved) to = BSK_OWNER(to->hungry.next, bsk_tracked_consumer, hungry);
        if (!to) return;
        uint64_t most = BSK_MIN(to->hold - unsettled(to), to->base.allowance);
        bsk_portion portion = {BSK_MIN(most, BSK_OR(share, 1)),
                               to->base.session.window - (size_t)to->base.unfreed};
        bsk_span *span = tracker->feed->next(tracker, portion);
        if (!span) return;
        hand_out(to, span);
    }
}
