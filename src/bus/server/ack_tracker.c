#include "bus/server/ack_tracker.h"

enum { DEFAULT_HOLD = 4096, DEFAULT_DEADLINE_MS = 30000, SWEEP_GAP_MS = 5, HUSHED_GAP_MS = 100 };

static uint64_t unsettled(const bsk_holder *holder) {
    return holder->base.next_tag - holder->settled;
}

/* It has yet to let go of messages that were taken from it, so it may be stuck. */
static bool is_overdue(const bsk_holder *holder) {
    return unsettled(holder) > holder->live;
}

static bool has_room(const bsk_holder *holder) {
    return unsettled(holder) < holder->hold && holder->base.allowance &&
           bsk_subscriber_has_room(&holder->base) && !(holder->suspect && holder->suspect->deadly);
}

static void update_hunger(bsk_holder *holder) {
    bsk_list *hungry = &holder->ledger->hungry;
    bool listed = bsk_list_has(hungry, &holder->hungry);
    if (has_room(holder) && !listed) bsk_list_append(hungry, &holder->hungry);
    else if (!has_room(holder) && listed) bsk_list_remove(hungry, &holder->hungry);
}

void bsk_ledger_join(bsk_ledger *ledger, bsk_holder *holder, const bsk_open_mail *open) {
    holder->ledger = ledger;
    holder->hold = BSK_OR(open->hold, DEFAULT_HOLD);
    holder->deadline_ms = bsk_time_or(open->deadline_ms, DEFAULT_DEADLINE_MS);
    if (holder->deadline_ms == 0) holder->deadline_ms = BSK_FOREVER;
    bsk_list_append(&ledger->holders, &holder->item);
    ledger->holder_count++;
    update_hunger(holder);
}

static void end_span(bsk_holder *holder, bsk_span *span, bsk_fate fate) {
    bsk_ledger *ledger = holder->ledger;
    if (holder->cursor == span) holder->cursor = BSK_OWNER(span->item.next, bsk_span, item);
    if (holder->suspect == span) holder->suspect = NULL;
    bsk_list_remove(&holder->spans, &span->item);
    holder->live -= span->slice.count;
    ledger->held -= span->slice.count;
    if (fate.kind != BSK_FATE_RETURNED)
        bsk_channel_count(ledger->channel, ledger->channel->address,
                          fate.kind == BSK_FATE_ACKED ? BSK_COUNT_ACKED : BSK_COUNT_FAILED,
                          span->slice.count);
    ledger->feed->ended(ledger, span, fate);
}

static void abandon(bsk_holder *holder, bsk_span *span, bool deadly, uint64_t held,
                    const char *reason) {
    bsk_fate fate = {.kind = BSK_FATE_ABANDONED,
                     .data = bsk_text(reason),
                     .in_company = held > 1 && !span->suspect};
    span->failures++;
    span->abandonments++;
    span->suspect = true;
    span->deadly = deadly;
    end_span(holder, span, fate);
}

/* The first span with tags from `tag` on, cut so that it has none below. Acks come nearly in
 * order, so the search starts where the last one ended. */
static bsk_span *span_from(bsk_holder *holder, uint64_t tag) {
    bsk_span *span = BSK_OR(holder->cursor, BSK_OWNER(holder->spans.first, bsk_span, item));
    while (span && span->tag > tag && span->item.prev)
        span = BSK_OWNER(span->item.prev, bsk_span, item);
    while (span && span->tag + span->slice.count <= tag)
        span = BSK_OWNER(span->item.next, bsk_span, item);
    if (span && span->tag < tag) {
        if (!bsk_span_split(holder->ledger->channel, &holder->spans, span, tag - span->tag))
            return NULL;
        span = BSK_OWNER(span->item.next, bsk_span, item);
    }
    if (span) holder->cursor = span;
    return span;
}

/* The first span within the range, cut to it; or NULL. */
static bsk_span *span_within(bsk_holder *holder, bsk_range tags) {
    bsk_span *span = tags.first < tags.end ? span_from(holder, tags.first) : NULL;
    if (!span || span->tag >= tags.end) return NULL;
    return bsk_span_split(holder->ledger->channel, &holder->spans, span, tags.end - span->tag)
               ? span
               : NULL;
}

static void end_tags(bsk_holder *holder, bsk_range tags, bsk_fate fate) {
    tags.end = BSK_MIN(tags.end, holder->base.next_tag);
    if (tags.first >= tags.end) return;
    uint64_t count = tags.end - tags.first;
    for (bsk_span *span; (span = span_within(holder, tags));) end_span(holder, span, fate);
    holder->settled += BSK_MIN(count, unsettled(holder) - holder->live);
}

static void set_deadline(bsk_holder *holder, bsk_span *span, int64_t ms) {
    bsk_channel *channel = holder->ledger->channel;
    span->deadline_ms = bsk_later(channel->now_ms, ms, 1);
    bsk_channel_wake_by(channel, span->deadline_ms);
}

static void note_progress(bsk_holder *holder, uint64_t taken) {
    bsk_range fresh = {holder->taken, BSK_MIN(taken, holder->base.next_tag)};
    holder->progress_ms = holder->ledger->channel->now_ms;
    holder->taken = BSK_MAX(holder->taken, fresh.end);
    for (bsk_span *span; (span = span_within(holder, fresh));
         fresh.first = span->tag + span->slice.count)
        set_deadline(holder, span, holder->deadline_ms);
    update_hunger(holder);
}

void bsk_ledger_settle(bsk_holder *holder, const bsk_settle_mail *settle) {
    for (size_t i = 0; i + 1 < settle->n_acked_ranges; i += 2)
        end_tags(holder, (bsk_range){settle->acked_ranges[i], settle->acked_ranges[i + 1]},
                 (bsk_fate){.kind = BSK_FATE_ACKED});
    note_progress(holder, settle->taken);
}

static bsk_fate fate_of(const bsk_channel *channel, const bsk_verdict_mail *verdict) {
    bsk_bytes data = bsk_from_proto(verdict->data);
    if (verdict->kind != BSK_VERDICT(REPLY))
        return (bsk_fate){.kind = BSK_FATE_FAILED,
                          .data = {data.data, BSK_MIN(data.size, BSK_REASON_MAX)},
                          .delay_ms = verdict->ms,
                          .final = verdict->kind == BSK_VERDICT(GIVE_UP)};
    if (data.size <= channel->config.max_payload)
        return (bsk_fate){.kind = BSK_FATE_ACKED, .data = data};
    return (bsk_fate){.kind = BSK_FATE_FAILED, .data = bsk_text("the reply is too big")};
}

void bsk_ledger_judge(bsk_holder *holder, const bsk_verdict_mail *verdict) {
    bsk_range tag = {verdict->tag, verdict->tag + 1};
    if (verdict->kind != BSK_VERDICT(EXTEND))
        end_tags(holder, tag, fate_of(holder->ledger->channel, verdict));
    note_progress(holder, verdict->taken);
    bsk_span *span = verdict->kind == BSK_VERDICT(EXTEND) ? span_within(holder, tag) : NULL;
    if (span) set_deadline(holder, span, BSK_OR(verdict->ms, holder->deadline_ms));
}

void bsk_ledger_leave(bsk_holder *holder, const bsk_close_mail *farewell) {
    bsk_ledger *ledger = holder->ledger;
    uint64_t taken = farewell ? farewell->taken : UINT64_MAX;
    span_from(holder, taken);
    for (bsk_span *last;
         (last = BSK_OWNER(holder->spans.last, bsk_span, item)) && last->tag >= taken;)
        end_span(holder, last, (bsk_fate){.kind = BSK_FATE_RETURNED});
    uint64_t held = holder->live;
    BSK_FOR_EACH (bsk_span, span, &holder->spans, item)
        abandon(holder, span, true, held, farewell ? "its consumer closed" : "its consumer died");
    bsk_list_remove(&ledger->holders, &holder->item);
    if (bsk_list_has(&ledger->hungry, &holder->hungry))
        bsk_list_remove(&ledger->hungry, &holder->hungry);
    ledger->holder_count--;
}

void bsk_ledger_enforce_deadlines(bsk_ledger *ledger) {
    bsk_channel *channel = ledger->channel;
    BSK_FOR_EACH (bsk_holder, holder, &ledger->holders, item) {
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
static void hand_out(bsk_holder *to, bsk_span *span) {
    bsk_ledger *ledger = to->ledger;
    span->tag = to->base.next_tag;
    set_deadline(to, span, to->deadline_ms);
    bsk_list_append(&to->spans, &span->item);
    if (span->suspect) to->suspect = span;
    to->live += span->slice.count;
    ledger->held += span->slice.count;
    bsk_subscriber_deliver(ledger->channel, &to->base, bsk_span_delivery(ledger->channel, span));
    bsk_list_remove(&ledger->hungry, &to->hungry);
    update_hunger(to);
}

static bool anyone_keeps_up(const bsk_ledger *ledger) {
    BSK_FOR_EACH (bsk_holder, holder, &ledger->holders, item)
        if (!is_overdue(holder) && holder->base.allowance) return true;
    return false;
}

/* Of those who may take a suspect, the one that holds least. */
static bsk_holder *fittest_for_suspect(const bsk_ledger *ledger) {
    bool choosy = anyone_keeps_up(ledger);
    bsk_holder *fittest = NULL;
    BSK_FOR_EACH (bsk_holder, holder, &ledger->hungry, hungry) {
        if (holder->suspect || (choosy && is_overdue(holder))) continue;
        if (!fittest || holder->live < fittest->live) fittest = holder;
        if (fittest->live == 0) break;
    }
    return fittest;
}

/* Returns a holder that must be given nothing new, so that it comes free for a deadly suspect. */
static bsk_holder *deal_suspects(bsk_ledger *ledger) {
    for (bsk_holder *to; ledger->suspects.first && (to = fittest_for_suspect(ledger));) {
        if (BSK_OWNER(ledger->suspects.first, bsk_span, item)->deadly && to->live) return to;
        bsk_span *span = bsk_spans_take(ledger->channel, &ledger->suspects, (bsk_portion){1, 0});
        if (!span) break;
        hand_out(to, span);
    }
    return NULL;
}

void bsk_ledger_deal(bsk_ledger *ledger, uint64_t backlog) {
    /* In this order: a ledger whose first session found no memory has no channel. */
    if (!ledger->hungry.first || ledger->paused || ledger->channel->draining) return;
    bsk_holder *reserved = deal_suspects(ledger);
    uint64_t share = backlog / ledger->holder_count + (backlog % ledger->holder_count != 0);
    for (;;) {
        bsk_holder *to = BSK_OWNER(ledger->hungry.first, bsk_holder, hungry);
        if (to && to == reserved) to = BSK_OWNER(to->hungry.next, bsk_holder, hungry);
        if (!to) return;
        uint64_t most = BSK_MIN(to->hold - unsettled(to), to->base.allowance);
        bsk_portion portion = {BSK_MIN(most, BSK_OR(share, 1)),
                               to->base.session.window - (size_t)to->base.unfreed};
        bsk_span *span = ledger->feed->next(ledger, portion);
        if (!span) return;
        hand_out(to, span);
    }
}
