/* A queue. It stores nothing: messages wait in memory, each producer's in its own list, and the
 * producers take turns to supply the ack tracker. A producer is told how each of its messages
 * ended. */
#include "actor/internal.h"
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
} queue_producer;

typedef struct {
    bsk_channel base;
    bsk_ack_tracker tracker;
    bsk_table producers;
    uint64_t producers_made;
    bsk_list turns;
    uint64_t backlog; /* messages waiting with producers */
    bool purging;
} queue;

static queue *queue_of(bsk_ack_tracker *tracker) {
    return BSK_CONTAINER(tracker, queue, tracker);
}

static queue_producer *queue_producer_of(const queue *q, const bsk_span *span) {
    return BSK_TABLE_FIND(&q->producers, BSK_KEY(span->origin), queue_producer);
}

static void complete(queue *q, bsk_span *span, bsk_publish_result result) {
    queue_producer *origin = queue_producer_of(q, span);
    if (origin) bsk_publisher_complete(&q->base, &origin->base, span->number, span->slice, result);
    bsk_span_free(&q->base, span);
}

static void update_turn(queue *q, queue_producer *of) {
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
    return span->call && !q->tracker.consumer_count ? "the queue has no consumer" : NULL;
}

static void keep_waiting(queue *q, queue_producer *origin, bsk_span *span, bool in_front) {
    const char *reason = reason_to_drop(q, span);
    if (reason) {
        complete(q, span, BSK_FAILURE(reason));
        return;
    }
    bsk_list_insert(&origin->waiting, in_front ? NULL : origin->waiting.last, &span->item);
    q->backlog += span->slice.count;
    bsk_channel_wake_by(&q->base, span->expires_ms);
    update_turn(q, origin);
}

static bsk_span *next_span(bsk_ack_tracker *tracker, bsk_portion portion) {
    queue *q = queue_of(tracker);
    for (queue_producer *next; (next = BSK_OWNER(q->turns.first, queue_producer, turn));) {
        bsk_span *span = bsk_spans_take(&q->base, &next->waiting, portion);
        if (!span) return NULL;
        q->backlog -= span->slice.count;
        bsk_list_remove(&q->turns, &next->turn);
        update_turn(q, next);
        const char *reason = reason_to_drop(q, span);
        if (!reason) return span;
        complete(q, span, BSK_FAILURE(reason));
    }
    return NULL;
}

static void redeliver(queue *q, const queue_producer *origin, bsk_span *span, bsk_bytes why) {
    if (span->call) {
        complete(q, span, (bsk_publish_result){.kind = BSK_UNKNOWN, .data = why});
    } else if (span->abandonments >= origin->max_deliveries) {
        char reason[128];
        snprintf(reason, sizeof reason, "it ran out of attempts after %u: %.*s", span->abandonments,
                 BSK_SHOW(why));
        complete(q, span, BSK_FAILURE(reason));
    } else if (span->expires_ms <= q->base.now_ms) {
        complete(q, span, BSK_FAILURE("it expired before it was delivered again"));
    } else {
        bsk_list_append(&q->tracker.redeliveries, &span->item);
        bsk_channel_wake_by(&q->base, span->expires_ms);
    }
}

static void span_ended(bsk_ack_tracker *tracker, bsk_span *span, bsk_disposition disposition) {
    queue *q = queue_of(tracker);
    queue_producer *origin = queue_producer_of(q, span);
    if (!origin) bsk_span_free(&q->base, span);
    else if (disposition.kind == BSK_DISPOSITION_ACKED)
        complete(q, span, (bsk_publish_result){BSK_ACKED, disposition.data, 0, true});
    else if (disposition.kind == BSK_DISPOSITION_FAILED)
        complete(q, span,
                 (bsk_publish_result){BSK_FAILED, disposition.data,
                                      disposition.final ? 0 : span->failures + 1, true});
    else if (disposition.kind == BSK_DISPOSITION_ABANDONED)
        redeliver(q, origin, span, disposition.data);
    else if (span->redelivery) bsk_list_insert(&tracker->redeliveries, NULL, &span->item);
    else keep_waiting(q, origin, span, true);
}

static const bsk_ack_tracker_ops ops = {next_span, span_ended};

/* Returns how many messages it dropped. */
static uint64_t sweep_list(queue *q, bsk_list *spans) {
    uint64_t dropped = 0;
    BSK_FOR_EACH (bsk_span, span, spans, item) {
        const char *reason = reason_to_drop(q, span);
        if (reason) {
            dropped += span->slice.count;
            bsk_list_remove(spans, &span->item);
            complete(q, span, BSK_FAILURE(reason));
        } else {
            bsk_channel_wake_by(&q->base,
                                BSK_MAX(span->expires_ms, q->base.now_ms + EXPIRY_GAP_MS));
        }
    }
    return dropped;
}

static void sweep(queue *q) {
    sweep_list(q, &q->tracker.redeliveries);
    BSK_FOR_EACH (queue_producer, each, &q->turns, turn) {
        q->backlog -= sweep_list(q, &each->waiting);
        update_turn(q, each);
    }
}

static bsk_err open_session(bsk_channel *channel, bsk_session *session, const bsk_open_mail *open) {
    queue *q = (queue *)channel;
    q->tracker.ops = &ops;
    q->tracker.channel = channel;
    if (open->consume) {
        bsk_ack_tracker_join(&q->tracker, (bsk_tracked_consumer *)session, open);
        return BSK_OK;
    }
    queue_producer *added = (queue_producer *)session;
    added->serial = ++q->producers_made;
    added->max_deliveries = BSK_OR(open->max_deliveries, DEFAULT_MAX_DELIVERIES);
    bsk_table_add(&q->producers, channel->mem, &added->entry, BSK_KEY(added->serial));
    return BSK_OK;
}

static void close_session(bsk_channel *channel, bsk_session *session,
                          const bsk_close_mail *close_mail) {
    queue *q = (queue *)channel;
    if (session->consumes) {
        bsk_ack_tracker_leave((bsk_tracked_consumer *)session, close_mail);
        if (!q->tracker.consumer_count) sweep(q);
        return;
    }
    queue_producer *gone = (queue_producer *)session;
    bsk_table_remove(&q->producers, channel->mem, &gone->entry);
    q->backlog -= bsk_spans_count(&gone->waiting);
    bsk_spans_free(channel, &gone->waiting);
    update_turn(q, gone);
    BSK_FOR_EACH (bsk_span, span, &q->tracker.redeliveries, item) {
        if (span->origin != gone->serial) continue;
        bsk_list_remove(&q->tracker.redeliveries, &span->item);
        bsk_span_free(channel, span);
    }
}

static void publish(bsk_channel *channel, bsk_publisher *from, const bsk_publish_mail *mail) {
    queue *q = (queue *)channel;
    if (mail->error) {
        BSK_FOR_EACH (bsk_tracked_consumer, consumer, &q->tracker.consumers, item)
            bsk_subscriber_send_published_errors(channel, &consumer->base, channel->address,
                                                 mail->slice);
        bsk_publisher_complete(channel, from, mail->first, mail->slice, BSK_PLAIN_ACK);
        return;
    }
    bsk_span *span = bsk_span_new(channel, mail->slice, mail->first);
    if (!span) return;
    span->origin = ((queue_producer *)from)->serial;
    span->failures = mail->failures;
    span->call = mail->call;
    span->arrived_ms = channel->now_ms;
    bsk_channel_count_published(channel, channel->address, mail->slice);
    if (mail->expires_ms)
        span->expires_ms = bsk_later(channel->now_ms, (int64_t)mail->expires_ms, 1);
    keep_waiting(q, (queue_producer *)from, span, false);
}

static void settle(bsk_channel *channel, bsk_subscriber *from, const bsk_settle_mail *mail) {
    bsk_ack_tracker_settle((bsk_tracked_consumer *)from, mail);
    bsk_subscriber_confirm(channel, from, mail->serial);
}

static void apply_verdict(bsk_channel *channel, bsk_subscriber *from,
                          const bsk_verdict_mail *verdict) {
    (void)channel;
    bsk_ack_tracker_apply_verdict((bsk_tracked_consumer *)from, verdict);
}

static uint64_t waiting_in(const queue *q) {
    return q->backlog + bsk_spans_count(&q->tracker.redeliveries);
}

static void fill_progress(bsk_channel *channel, bsk_publisher *to, bsk_progress_mail *progress) {
    (void)to;
    const queue *q = (queue *)channel;
    progress->consumers = q->tracker.consumer_count;
    progress->backlog = waiting_in(q);
}

static int64_t first_arrival(const bsk_list *spans, int64_t so_far_ms) {
    BSK_FOR_EACH (bsk_span, each, spans, item) so_far_ms = BSK_MIN(so_far_ms, each->arrived_ms);
    return so_far_ms;
}

static void stats_query(bsk_channel *channel, bsk_stats_reply *found) {
    const queue *q = (queue *)channel;
    int64_t oldest_ms = first_arrival(&q->tracker.redeliveries, BSK_NEVER);
    BSK_FOR_EACH (bsk_session, each, &channel->sessions.entries, entry.order) {
        const bsk_tracked_consumer *consumer = each->consumes ? (bsk_tracked_consumer *)each : NULL;
        bsk_note_session(found, channel->address, each)->held = consumer ? consumer->live : 0;
        oldest_ms = first_arrival(consumer ? &consumer->spans : &((queue_producer *)each)->waiting,
                                  oldest_ms);
    }
    if (!channel->sessions.count && !q->tracker.paused) return;
    bsk_channel_stats_row *row = bsk_note_channel(found, bsk_buf_bytes(channel->address));
    row->held = q->tracker.held;
    row->backlog = waiting_in(q) + q->tracker.held;
    row->paused = q->tracker.paused;
    if (oldest_ms != BSK_NEVER)
        row->oldest_ns = bsk_wall_ns(channel->ctx->rt) - (channel->now_ms - oldest_ms) * BSK_MS_NS;
}

static bsk_err run_admin_command(bsk_channel *channel, const bsk_open_mail *open,
                                 bsk_opened_mail *answer) {
    queue *q = (queue *)channel;
    Busker__V1__Order__Kind kind = open->order->kind;
    bool purges = kind == BSK_ORDER(TRIM) || kind == BSK_ORDER(REMOVE);
    if (open->group.len || !(purges || kind == BSK_ORDER(PAUSE) || kind == BSK_ORDER(RESUME)))
        return bsk_fail(BSK_EINVAL, "a queue has no groups, places or dead letters");
    answer->lost = purges ? waiting_in(q) : 0;
    if (open->order->dry_run) return BSK_OK;
    if (kind != BSK_ORDER(TRIM)) q->tracker.paused = kind == BSK_ORDER(PAUSE);
    q->purging = purges;
    sweep(q);
    q->purging = false;
    if (kind == BSK_ORDER(REMOVE)) bsk_channel_forget_counts(channel);
    return BSK_OK;
}

static void wake(bsk_channel *channel) {
    queue *q = (queue *)channel;
    bsk_ack_tracker_enforce_deadlines(&q->tracker);
    sweep(q);
}

static bool advance(bsk_channel *channel) {
    queue *q = (queue *)channel;
    bsk_ack_tracker_dispatch(&q->tracker, q->backlog);
    return q->tracker.held || (q->tracker.paused && !channel->draining);
}

const bsk_channel_ops bsk_queue_ops = {
    .size = sizeof(queue),
    .publisher_size = sizeof(queue_producer),
    .subscriber_size = sizeof(bsk_tracked_consumer),
    .open = open_session,
    .close = close_session,
    .publish = publish,
    .settle = settle,
    .apply_verdict = apply_verdict,
    .fill_progress = fill_progress,
    .stats_query = stats_query,
    .run_admin_command = run_admin_command,
    .wake = wake,
    .advance = advance,
};
