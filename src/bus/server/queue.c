/* A queue: its producers take turns to feed a ledger, and hear how each message ended. */
#include "actor/core.h"
#include "bus/server/ack_tracker.h"
#include <stdio.h>

enum { DEFAULT_MAX_DELIVERIES = 10, EXPIRY_GAP_MS = 10 };

typedef struct {
    bsk_publisher base;
    bsk_entry entry;
    uint64_t serial; /* its spans' origin; they may outlive it */
    uint32_t max_deliveries;
    bsk_list waiting;
    bsk_item turn; /* among those with something waiting */
} supplier;

typedef struct {
    bsk_channel base;
    bsk_ledger ledger;
    bsk_table suppliers;
    uint64_t suppliers_made;
    bsk_list turns;
    uint64_t backlog; /* messages waiting with suppliers */
    bool purging;
} queue;

static queue *queue_of(bsk_ledger *ledger) {
    return BSK_CONTAINER(ledger, queue, ledger);
}

static supplier *supplier_of(const queue *q, const bsk_span *span) {
    return BSK_TABLE_FIND(&q->suppliers, BSK_KEY(span->origin), supplier);
}

static void conclude(queue *q, bsk_span *span, bsk_ending ending) {
    supplier *origin = supplier_of(q, span);
    if (origin) bsk_publisher_conclude(&q->base, &origin->base, span->number, span->slice, ending);
    bsk_span_free(&q->base, span);
}

static void update_turn(queue *q, supplier *of) {
    bool listed = bsk_list_has(&q->turns, &of->turn);
    if (of->waiting.first && !listed) bsk_list_append(&q->turns, &of->turn);
    else if (!of->waiting.first && listed) bsk_list_remove(&q->turns, &of->turn);
}

/* Why a span can wait no longer, or NULL. */
static const char *reason_to_drop(const queue *q, const bsk_span *span) {
    if (q->purging) return "an operator removed it";
    if (span->expires_ms <= q->base.now_ms) return "it expired before it was delivered";
    if (span->call && q->base.leave_ms) return "the queue is moving to another node";
    if (span->call && q->base.draining) return "the bus is shutting down";
    return span->call && !q->ledger.holder_count ? "the queue has no consumer" : NULL;
}

static void keep_waiting(queue *q, supplier *origin, bsk_span *span, bool in_front) {
    const char *reason = reason_to_drop(q, span);
    if (reason) {
        conclude(q, span, BSK_FAILURE(reason));
        return;
    }
    bsk_list_insert(&origin->waiting, in_front ? NULL : origin->waiting.last, &span->item);
    q->backlog += span->slice.count;
    bsk_channel_wake_by(&q->base, span->expires_ms);
    update_turn(q, origin);
}

static bsk_span *next_span(bsk_ledger *ledger, bsk_portion portion) {
    queue *q = queue_of(ledger);
    for (supplier *next; (next = BSK_OWNER(q->turns.first, supplier, turn));) {
        bsk_span *span = bsk_spans_take(&q->base, &next->waiting, portion);
        if (!span) return NULL;
        q->backlog -= span->slice.count;
        bsk_list_remove(&q->turns, &next->turn);
        update_turn(q, next);
        const char *reason = reason_to_drop(q, span);
        if (!reason) return span;
        conclude(q, span, BSK_FAILURE(reason));
    }
    return NULL;
}

static void redeliver(queue *q, const supplier *origin, bsk_span *span, bsk_bytes why) {
    if (span->call) {
        conclude(q, span, (bsk_ending){.kind = BSK_UNKNOWN, .data = why});
    } else if (span->abandonments >= origin->max_deliveries) {
        char reason[128];
        snprintf(reason, sizeof reason, "it ran out of attempts after %u: %.*s", span->abandonments,
                 BSK_SHOW(why));
        conclude(q, span, BSK_FAILURE(reason));
    } else if (span->expires_ms <= q->base.now_ms) {
        conclude(q, span, BSK_FAILURE("it expired before it was delivered again"));
    } else {
        bsk_list_append(&q->ledger.suspects, &span->item);
        bsk_channel_wake_by(&q->base, span->expires_ms);
    }
}

static void span_ended(bsk_ledger *ledger, bsk_span *span, bsk_fate fate) {
    queue *q = queue_of(ledger);
    supplier *origin = supplier_of(q, span);
    if (!origin) bsk_span_free(&q->base, span);
    else if (fate.kind == BSK_FATE_ACKED)
        conclude(q, span, (bsk_ending){BSK_ACKED, fate.data, 0, true});
    else if (fate.kind == BSK_FATE_FAILED)
        conclude(q, span,
                 (bsk_ending){BSK_FAILED, fate.data, fate.final ? 0 : span->failures + 1, true});
    else if (fate.kind == BSK_FATE_ABANDONED) redeliver(q, origin, span, fate.data);
    else if (span->suspect) bsk_list_insert(&ledger->suspects, NULL, &span->item);
    else keep_waiting(q, origin, span, true);
}

static const bsk_feed feed = {next_span, span_ended};

/* Returns how many messages it dropped. */
static uint64_t sweep_list(queue *q, bsk_list *spans) {
    uint64_t dropped = 0;
    BSK_FOR_EACH (bsk_span, span, spans, item) {
        const char *reason = reason_to_drop(q, span);
        if (reason) {
            dropped += span->slice.count;
            bsk_list_remove(spans, &span->item);
            conclude(q, span, BSK_FAILURE(reason));
        } else {
            bsk_channel_wake_by(&q->base,
                                BSK_MAX(span->expires_ms, q->base.now_ms + EXPIRY_GAP_MS));
        }
    }
    return dropped;
}

static void sweep(queue *q) {
    sweep_list(q, &q->ledger.suspects);
    BSK_FOR_EACH (supplier, each, &q->turns, turn) {
        q->backlog -= sweep_list(q, &each->waiting);
        update_turn(q, each);
    }
}

static bsk_err open_session(bsk_channel *channel, bsk_session *session, const bsk_open_mail *open) {
    queue *q = (queue *)channel;
    q->ledger.feed = &feed;
    q->ledger.channel = channel;
    if (open->consume) {
        bsk_ledger_join(&q->ledger, (bsk_holder *)session, open);
        return BSK_OK;
    }
    supplier *added = (supplier *)session;
    added->serial = ++q->suppliers_made;
    added->max_deliveries = BSK_OR(open->max_deliveries, DEFAULT_MAX_DELIVERIES);
    bsk_table_add(&q->suppliers, channel->mem, &added->entry, BSK_KEY(added->serial));
    return BSK_OK;
}

static void close_session(bsk_channel *channel, bsk_session *session,
                          const bsk_close_mail *farewell) {
    queue *q = (queue *)channel;
    if (session->consumes) {
        bsk_ledger_leave((bsk_holder *)session, farewell);
        if (!q->ledger.holder_count) sweep(q);
        return;
    }
    supplier *gone = (supplier *)session;
    bsk_table_remove(&q->suppliers, channel->mem, &gone->entry);
    q->backlog -= bsk_spans_count(&gone->waiting);
    bsk_spans_free(channel, &gone->waiting);
    update_turn(q, gone);
    BSK_FOR_EACH (bsk_span, span, &q->ledger.suspects, item) {
        if (span->origin != gone->serial) continue;
        bsk_list_remove(&q->ledger.suspects, &span->item);
        bsk_span_free(channel, span);
    }
}

static void publish(bsk_channel *channel, bsk_publisher *from, const bsk_publish_mail *mail) {
    queue *q = (queue *)channel;
    if (mail->error) {
        BSK_FOR_EACH (bsk_holder, holder, &q->ledger.holders, item)
            bsk_subscriber_tell_errors(channel, &holder->base, channel->address, mail->slice);
        bsk_publisher_conclude(channel, from, mail->first, mail->slice, BSK_PLAIN_ACK);
        return;
    }
    bsk_span *span = bsk_span_new(channel, mail->slice, mail->first);
    if (!span) return;
    span->origin = ((supplier *)from)->serial;
    span->failures = mail->failures;
    span->call = mail->call;
    span->arrived_ms = channel->now_ms;
    bsk_channel_count_published(channel, channel->address, mail->slice);
    if (mail->expires_ms)
        span->expires_ms = bsk_later(channel->now_ms, (int64_t)mail->expires_ms, 1);
    keep_waiting(q, (supplier *)from, span, false);
}

static void settle(bsk_channel *channel, bsk_subscriber *from, const bsk_settle_mail *mail) {
    bsk_ledger_settle((bsk_holder *)from, mail);
    bsk_subscriber_confirm(channel, from, mail->serial);
}

static void judge(bsk_channel *channel, bsk_subscriber *from, const bsk_verdict_mail *verdict) {
    (void)channel;
    bsk_ledger_judge((bsk_holder *)from, verdict);
}

static uint64_t waiting_in(const queue *q) {
    return q->backlog + bsk_spans_count(&q->ledger.suspects);
}

static void describe(bsk_channel *channel, bsk_publisher *to, bsk_progress_mail *progress) {
    (void)to;
    const queue *q = (queue *)channel;
    progress->consumers = q->ledger.holder_count;
    progress->backlog = waiting_in(q);
}

static int64_t first_arrival(const bsk_list *spans, int64_t so_far_ms) {
    BSK_FOR_EACH (bsk_span, each, spans, item) so_far_ms = BSK_MIN(so_far_ms, each->arrived_ms);
    return so_far_ms;
}

static void census(bsk_channel *channel, bsk_findings *found) {
    const queue *q = (queue *)channel;
    int64_t oldest_ms = first_arrival(&q->ledger.suspects, BSK_NEVER);
    BSK_FOR_EACH (bsk_session, each, &channel->sessions.entries, entry.order) {
        const bsk_holder *holder = each->consumes ? (bsk_holder *)each : NULL;
        bsk_note_session(found, channel->address, each)->held = holder ? holder->live : 0;
        oldest_ms =
            first_arrival(holder ? &holder->spans : &((supplier *)each)->waiting, oldest_ms);
    }
    if (!channel->sessions.count && !q->ledger.paused) return;
    bsk_channel_facts *facts = bsk_note_channel(found, bsk_buf_bytes(channel->address));
    facts->held = q->ledger.held;
    facts->backlog = waiting_in(q) + q->ledger.held;
    facts->paused = q->ledger.paused;
    if (oldest_ms != BSK_NEVER)
        facts->oldest_ns =
            bsk_wall_ns(channel->ctx->rt) - (channel->now_ms - oldest_ms) * BSK_MS_NS;
}

static bsk_err obey(bsk_channel *channel, const bsk_open_mail *open, bsk_opened_mail *answer) {
    queue *q = (queue *)channel;
    Busker__V1__Order__Kind kind = open->order->kind;
    bool purges = kind == BSK_ORDER(TRIM) || kind == BSK_ORDER(REMOVE);
    if (open->group.len || !(purges || kind == BSK_ORDER(PAUSE) || kind == BSK_ORDER(RESUME)))
        return bsk_fail(BSK_EINVAL, "a queue has no groups, places or dead letters");
    answer->lost = purges ? waiting_in(q) : 0;
    if (open->order->dry_run) return BSK_OK;
    if (kind != BSK_ORDER(TRIM)) q->ledger.paused = kind == BSK_ORDER(PAUSE);
    q->purging = purges;
    sweep(q);
    q->purging = false;
    if (kind == BSK_ORDER(REMOVE)) bsk_channel_forget_counts(channel);
    return BSK_OK;
}

static void wake(bsk_channel *channel) {
    queue *q = (queue *)channel;
    bsk_ledger_enforce_deadlines(&q->ledger);
    sweep(q);
}

static bool advance(bsk_channel *channel) {
    queue *q = (queue *)channel;
    bsk_ledger_deal(&q->ledger, q->backlog);
    return q->ledger.held || (q->ledger.paused && !channel->draining);
}

const bsk_channel_ops bsk_queue_ops = {
    .size = sizeof(queue),
    .publisher_size = sizeof(supplier),
    .subscriber_size = sizeof(bsk_holder),
    .open = open_session,
    .close = close_session,
    .publish = publish,
    .settle = settle,
    .judge = judge,
    .describe = describe,
    .census = census,
    .obey = obey,
    .wake = wake,
    .advance = advance,
};
