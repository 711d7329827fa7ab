/* Consumers that come back on a new link, and verdicts on messages that the tracker does not hold
 * for their sender. */
#include "bus/server/ack_tracker_parts.h"

/* Matching takes time in the square of this. A consumer with default options has far fewer. */
enum { MOST_CLAIMS = 1 << 15 };

typedef struct {
    bsk_item item;
    bsk_list claims; /* what is left of the one claim */
    bsk_disposition disposition;
    int64_t until_ms;
    char data[];
} early_verdict;

static bool overlap(const bsk_span *a, const bsk_span *b) {
    bsk_range both = bsk_span_overlap(a, b);
    return both.first < both.end;
}

/* Whether the claim is to the message's latest attempt. An abandoned attempt has been counted, but
 * its consumer may still have it back. */
static bool is_latest(const bsk_span *claim, const bsk_span *span) {
    return !claim->overdue && claim->failures + span->redelivery >= span->failures;
}

/* Cuts two spans to the messages that they share, and takes those of `spans` out of that list. */
static bool pair_up(bsk_channel *channel, bsk_list *claims, bsk_span **claim, bsk_list *spans,
                    bsk_span **span) {
    bsk_range both = bsk_span_overlap(*claim, *span);
    *claim = bsk_span_cut(channel, claims, *claim, both);
    *span = *claim ? bsk_span_cut(channel, spans, *span, both) : NULL;
    if (*span) bsk_list_remove(spans, &(*span)->item);
    return *span;
}

static void free_if_empty(bsk_ack_tracker *tracker, early_verdict *verdict) {
    if (verdict->claims.first) return;
    bsk_list_remove(&tracker->early_verdicts, &verdict->item);
    bsk_free(tracker->channel->mem, verdict);
}

/* A verdict that is too late for its attempt is dropped, unless it is an ack. */
static bool apply_early_verdict(bsk_ack_tracker *tracker, bsk_list *spans, bsk_span *span) {
    bsk_channel *channel = tracker->channel;
    BSK_FOR_EACH (early_verdict, verdict, &tracker->early_verdicts, item) {
        BSK_FOR_EACH (bsk_span, claim, &verdict->claims, item) {
            if (!overlap(claim, span)) continue;
            if (!pair_up(channel, &verdict->claims, &claim, spans, &span)) return false;
            bsk_list_remove(&verdict->claims, &claim->item);
            bool acks = verdict->disposition.kind == BSK_DISPOSITION_ACKED;
            if (acks || is_latest(claim, span)) {
                if (!acks) span->failures = claim->failures;
                bsk_ack_tracker_end(tracker, span, verdict->disposition);
            } else {
                bsk_list_append(spans, &span->item);
            }
            bsk_span_free(channel, claim);
            free_if_empty(tracker, verdict);
            return true;
        }
    }
    return false;
}

static void fill_claim(bsk_tracked_consumer *consumer, bsk_span *claim, bsk_span *span) {
    bsk_channel *channel = consumer->tracker->channel;
    bsk_tracked_count(consumer, claim, -1);
    span->item = claim->item;
    span->tag = claim->tag;
    span->failures = claim->failures;
    span->deadline_ms = BSK_OR(span->deadline_ms, claim->deadline_ms);
    *claim = *span;
    bsk_free(channel->mem, span);
    bsk_tracked_count(consumer, claim, 1);
    bsk_channel_wake_by(channel, claim->deadline_ms);
}

static bool give_to_claimant(bsk_ack_tracker *tracker, bsk_list *spans, bsk_span *span) {
    BSK_FOR_EACH (bsk_tracked_consumer, consumer, &tracker->consumers, item) {
        if (!consumer->claimed) continue;
        BSK_FOR_EACH (bsk_span, claim, &consumer->spans, item) {
            if (claim->slice.batch || !overlap(claim, span) || !is_latest(claim, span)) continue;
            if (!pair_up(tracker->channel, &consumer->spans, &claim, spans, &span)) return false;
            fill_claim(consumer, claim, span);
            return true;
        }
    }
    return false;
}

void bsk_ack_tracker_match(bsk_ack_tracker *tracker, bsk_list *spans) {
    bsk_item *unmatched = NULL; /* all up to this one have been tried */
    while (bsk_ack_tracker_has_claims(tracker) && !tracker->channel->err) {
        bsk_span *span = BSK_OWNER(unmatched ? unmatched->next : spans->first, bsk_span, item);
        if (!span) return;
        if (!apply_early_verdict(tracker, spans, span) && !give_to_claimant(tracker, spans, span))
            unmatched = &span->item;
    }
}

void bsk_ack_tracker_match_in(bsk_ack_tracker *tracker, bsk_list *list, const bsk_span *like) {
    bsk_list found = {0};
    bsk_spans_extract(tracker->channel, list, like, &found);
    bsk_ack_tracker_match(tracker, &found);
    bsk_ack_tracker_return_all(tracker, &found);
}

bsk_span *bsk_ack_tracker_unclaimed(bsk_ack_tracker *tracker, bsk_span *span) {
    if (!bsk_ack_tracker_has_claims(tracker)) return span;
    bsk_list spans = {0};
    bsk_list_append(&spans, &span->item);
    bsk_ack_tracker_match(tracker, &spans);
    span = BSK_OWNER(spans.first, bsk_span, item);
    if (span) bsk_list_remove(&spans, &span->item);
    bsk_ack_tracker_return_all(tracker, &spans);
    return span;
}

void bsk_ack_tracker_forget(bsk_ack_tracker *tracker, const bsk_span *like) {
    BSK_FOR_EACH (early_verdict, verdict, &tracker->early_verdicts, item) {
        bsk_list dropped = {0};
        bsk_spans_extract(tracker->channel, &verdict->claims, like, &dropped);
        bsk_spans_free(tracker->channel, &dropped);
        free_if_empty(tracker, verdict);
    }
}

/* A late verdict meets the copies that another attempt holds in `spans`; `holder` is NULL if that
 * consumer is absent. An ack settles them, and anything else leaves them with their holder. */
static void settle_copies(bsk_ack_tracker *tracker, bsk_tracked_consumer *holder, bsk_list *spans,
                          const bsk_span *like, bsk_disposition disposition) {
    BSK_FOR_EACH (bsk_span, span, spans, item) {
        bsk_span *copy = span->slice.batch ? bsk_span_cut(tracker->channel, spans, span,
                                                          bsk_span_overlap(span, like))
                                           : NULL;
        if (!copy) continue;
        bsk_ack_tracker_forget(tracker, copy);
        if (disposition.kind == BSK_DISPOSITION_POSTPONED && is_latest(like, copy))
            copy->postponed_ms = BSK_MAX(copy->postponed_ms, disposition.delay_ms);
        if (disposition.kind != BSK_DISPOSITION_ACKED) continue;
        if (holder && copy->tag >= holder->taken) bsk_tracked_recall(holder);
        if (tracker->ordered) {
            copy->acked_late = true;
            continue;
        }
        if (holder) copy = bsk_tracked_take_away(holder, copy);
        else bsk_list_remove(spans, &copy->item);
        if (copy) bsk_ack_tracker_end(tracker, copy, disposition);
    }
}

static bool keep_verdict(bsk_ack_tracker *tracker, bsk_span *claim, bsk_disposition disposition) {
    bsk_channel *channel = tracker->channel;
    early_verdict *verdict = bsk_channel_alloc(channel, sizeof *verdict + disposition.data.size);
    if (!verdict) return false;
    bsk_put(verdict->data, disposition.data);
    verdict->disposition = disposition;
    verdict->disposition.data.data = verdict->data;
    verdict->until_ms = bsk_later(channel->now_ms, tracker->ops->verdict_ms, 1);
    bsk_list_append(&verdict->claims, &claim->item);
    bsk_list_append(&tracker->early_verdicts, &verdict->item);
    bsk_channel_wake_by(channel, verdict->until_ms);
    return true;
}

/* Has the owner look for what is left of the latest verdict. Its look-ups change that verdict, so
 * they work from copies. */
static void look_up_rest(bsk_ack_tracker *tracker, bsk_span like, bool acked) {
    for (uint64_t end = bsk_span_numbers(&like).end; like.number < end;) {
        early_verdict *latest = BSK_OWNER(tracker->early_verdicts.last, early_verdict, item);
        bsk_range next = {0};
        like.slice.count = (uint32_t)(end - like.number);
        if (!latest) return;
        BSK_FOR_EACH (bsk_span, claim, &latest->claims, item) {
            next = bsk_span_overlap(claim, &like);
            if (next.first < next.end) break;
        }
        if (next.first >= next.end) return;
        like.number = next.first;
        like.slice.count = (uint32_t)(next.end - next.first);
        tracker->ops->look_up(tracker, &like, acked);
        like.number = next.end;
    }
}

/* A later verdict on a message ranks higher. A postponement leaves the attempt as it was. */
static uint64_t rank_of(const bsk_span *claim, bsk_disposition disposition) {
    if (disposition.kind == BSK_DISPOSITION_ACKED) return UINT64_MAX;
    return 2 * (uint64_t)claim->failures + (disposition.kind == BSK_DISPOSITION_FAILED);
}

static bool outranks(const bsk_span *a, bsk_disposition of_a, const bsk_span *b,
                     bsk_disposition of_b) {
    uint64_t rank = rank_of(a, of_a), other = rank_of(b, of_b);
    return rank != other ? rank > other : of_a.delay_ms > of_b.delay_ms;
}

/* After a restart, verdicts on several deliveries of one message may be resent, in any order. Only
 * the last must count, or of two with one rank, the one with the longer delay. Returns whether that
 * is this one, and then drops the others. */
static bool supersedes(bsk_ack_tracker *tracker, const bsk_span *claim,
                       bsk_disposition disposition) {
    BSK_FOR_EACH (early_verdict, verdict, &tracker->early_verdicts, item)
        BSK_FOR_EACH (bsk_span, other, &verdict->claims, item)
            if (overlap(other, claim) && outranks(other, verdict->disposition, claim, disposition))
                return false;
    bsk_ack_tracker_forget(tracker, claim);
    return true;
}

void bsk_claims_settle(bsk_ack_tracker *tracker, bsk_span *claim, bsk_disposition disposition) {
    bool acked = disposition.kind == BSK_DISPOSITION_ACKED;
    bsk_span like = *claim;
    if ((claim->overdue && !acked) || !supersedes(tracker, claim, disposition) ||
        !keep_verdict(tracker, claim, disposition)) {
        bsk_span_free(tracker->channel, claim);
        return;
    }
    bsk_ack_tracker_match_in(tracker, &tracker->redeliveries, &like);
    BSK_FOR_EACH (bsk_tracked_consumer, each, &tracker->consumers, item)
        if (each->live) settle_copies(tracker, each, &each->spans, &like, disposition);
    BSK_FOR_EACH (bsk_absent_consumer, each, &tracker->absent, item)
        settle_copies(tracker, NULL, &each->spans, &like, disposition);
    look_up_rest(tracker, like, acked);
}

static bsk_absent_consumer *add_absent(bsk_ack_tracker *tracker, uint64_t id, bsk_node node) {
    bsk_channel *channel = tracker->channel;
    bsk_absent_consumer *absent = bsk_channel_alloc(channel, sizeof *absent);
    if (!absent) return NULL;
    *absent =
        (bsk_absent_consumer){.id = id, .node = node, .until_ms = channel->now_ms + BSK_GRACE_MS};
    bsk_list_append(&tracker->absent, &absent->item);
    bsk_channel_wake_by(channel, absent->until_ms);
    return absent;
}

/* Returns its spans. */
static bsk_list remove_absent(bsk_ack_tracker *tracker, bsk_absent_consumer *absent) {
    bsk_list spans = absent->spans;
    tracker->awaited -= absent->awaited;
    tracker->arrivals_and_departures++;
    bsk_list_remove(&tracker->absent, &absent->item);
    bsk_free(tracker->channel->mem, absent);
    return spans;
}

void bsk_ack_tracker_await(bsk_ack_tracker *tracker, uint64_t id, bsk_node node) {
    bsk_absent_consumer *absent = add_absent(tracker, id, node);
    if (absent) absent->awaited = true;
    tracker->awaited += absent != NULL;
}

void bsk_claims_keep_for(const bsk_tracked_consumer *consumer, bsk_list *spans, bool had_claims) {
    const bsk_session *session = &consumer->base.session;
    bool local = session->client.node == consumer->tracker->channel->ctx->self.node;
    bsk_absent_consumer *absent =
        add_absent(consumer->tracker, consumer->id, local ? session->client.node : 0);
    if (!absent) return;
    memcpy(absent->sender, session->sender, sizeof absent->sender);
    absent->awaited = had_claims;
    consumer->tracker->awaited += had_claims;
    absent->spans = *spans;
    *spans = (bsk_list){0};
}

static void add_claims(bsk_tracked_consumer *consumer, const bsk_open_mail *open) {
    for (size_t i = 0; i + BSK_CLAIM_NUMBERS <= open->n_claims; i += BSK_CLAIM_NUMBERS) {
        bsk_claim run;
        memcpy(&run, open->claims + i, sizeof run);
        if (run.tag < consumer->taken || run.tag > INT64_MAX || run.offset > INT64_MAX ||
            !run.count || run.count > BSK_BATCH_MESSAGES || !run.attempt || run.attempt > INT32_MAX)
            continue;
        consumer->taken = consumer->base.next_tag = run.tag + run.count;
        if (i / BSK_CLAIM_NUMBERS >= MOST_CLAIMS) continue;
        bsk_span *claim = bsk_span_new(consumer->tracker->channel,
                                       (bsk_slice){.count = (uint32_t)run.count}, run.offset);
        if (!claim) return;
        claim->tag = run.tag;
        claim->origin = run.source;
        claim->failures = (uint32_t)run.attempt - 1;
        bsk_tracked_set_deadline(consumer, claim, consumer->deadline_ms);
        bsk_list_append(&consumer->spans, &claim->item);
        bsk_tracked_count(consumer, claim, 1);
    }
}

/* What it had been sent and does not claim, it never took. */
void bsk_claims_take_up(bsk_tracked_consumer *consumer, const bsk_open_mail *open) {
    bsk_ack_tracker *tracker = consumer->tracker;
    add_claims(consumer, open);
    BSK_FOR_EACH (bsk_absent_consumer, absent, &tracker->absent, item) {
        bool sender_is_known = !absent->awaited || *absent->sender;
        if (absent->id != consumer->id ||
            (sender_is_known && strcmp(absent->sender, consumer->base.session.sender) != 0))
            continue;
        bsk_list spans = remove_absent(tracker, absent);
        bsk_ack_tracker_match(tracker, &spans);
        bsk_ack_tracker_return_all(tracker, &spans);
    }
}

/* Nobody can come back to a channel that drains, so it leaves the absent to its successor. */
void bsk_claims_wake(bsk_ack_tracker *tracker) {
    bsk_channel *channel = tracker->channel;
    BSK_FOR_EACH (bsk_absent_consumer, absent, &tracker->absent, item) {
        if (channel->draining) break;
        if (channel->now_ms < absent->until_ms) {
            bsk_channel_wake_by(channel, absent->until_ms);
            break;
        }
        tracker->awaited_in_vain |= absent->awaited;
        bsk_list spans = remove_absent(tracker, absent);
        bsk_ack_tracker_abandon_all(tracker, &spans);
    }
    BSK_FOR_EACH (early_verdict, verdict, &tracker->early_verdicts, item) {
        if (channel->now_ms < verdict->until_ms) {
            bsk_channel_wake_by(channel, verdict->until_ms);
            break;
        }
        bsk_spans_free(channel, &verdict->claims);
        free_if_empty(tracker, verdict);
    }
}

uint64_t bsk_ack_tracker_held_by_absent(const bsk_ack_tracker *tracker) {
    uint64_t held = 0;
    BSK_FOR_EACH (bsk_absent_consumer, each, &tracker->absent, item)
        held += bsk_spans_count(&each->spans);
    return held;
}

void bsk_claims_clear(bsk_ack_tracker *tracker) {
    BSK_FOR_EACH (bsk_absent_consumer, absent, &tracker->absent, item) {
        bsk_list spans = remove_absent(tracker, absent);
        bsk_spans_free(tracker->channel, &spans);
    }
    BSK_FOR_EACH (early_verdict, verdict, &tracker->early_verdicts, item) {
        bsk_spans_free(tracker->channel, &verdict->claims);
        free_if_empty(tracker, verdict);
    }
}
