/* A queue as a kind of channel: the messages that wait, and whose turn it is. */
#include "bus/server/queue.h"

#include "bus/server/published_errors.h"
#include <stdio.h>

enum { SWEEP_GAP_MS = 10 };
enum { TURN_MESSAGES = 64 }; /* the most of one producer's in a row, while another waits */
enum { VERDICT_MS = 10000 }; /* how long an ack waits for its job's producer to resend it */

static bsk_queue *queue_of(bsk_ack_tracker *tracker) {
    return BSK_CONTAINER(tracker, bsk_queue, tracker);
}

static bsk_queue_producer *producer_in(const void *session) {
    return ((const bsk_queue_session *)session)->producer;
}

static bool awaits_consumers(const bsk_queue *q) {
    return q->base.now_ms < q->awaits_until_ms;
}

static void update_turn(bsk_queue *q, bsk_queue_producer *of) {
    if (of->awaits_consumers &&
        (!awaits_consumers(q) || q->consumers_back == of->awaits_consumers)) {
        of->awaits_consumers = 0;
        if (of->session) bsk_publisher_progress_due(&q->base, of->session);
    }
    bool wanted = of->waiting.first && !of->awaits_consumers;
    bool listed = bsk_list_has(&q->turns, &of->turn);
    if (wanted && !listed) bsk_list_append(&q->turns, &of->turn);
    else if (!wanted && listed) bsk_list_remove(&q->turns, &of->turn);
}

static bool may_have_consumer(const bsk_queue *q) {
    return q->tracker.consumer_count || q->tracker.absent.first || awaits_consumers(q);
}

/* Why a span can wait no longer, or NULL. */
static const char *reason_to_drop(const bsk_queue *q, const bsk_span *span) {
    if (q->purging) return "an operator removed it";
    if (span->expires_ms <= q->base.now_ms) return "it expired before it was delivered";
    if (span->call && q->base.leave_ms) return "the queue is moving to another node";
    if (span->call && q->base.draining) return "the bus is shutting down";
    return span->call && !may_have_consumer(q) ? "the queue has no consumer" : NULL;
}

/* Whether the span's producer has closed, or has been absent for longer than the grace. */
static bool is_orphan(const bsk_queue *q, const bsk_span *span) {
    const bsk_queue_producer *origin = bsk_queue_producer_of(q, span->origin);
    return !origin || (!origin->session && q->base.now_ms >= origin->forget_ms);
}

/* Withdraws a job whose producer is gone. If that comes back, its resend is a new job. */
static void withdraw(bsk_queue *q, bsk_span *span) {
    bsk_queue_producer *origin = bsk_queue_producer_of(q, span->origin);
    if (origin) {
        bsk_range numbers = bsk_span_numbers(span);
        bsk_channel_ok(&q->base, bsk_ranges_remove(&origin->running, q->base.mem, numbers));
        bsk_channel_ok(&q->base, bsk_ranges_remove(&origin->unresent, q->base.mem, numbers));
        if (!origin->session) bsk_channel_wake_by(&q->base, origin->forget_ms);
    }
    bsk_span_free(&q->base, span);
}

static void keep_waiting(bsk_queue *q, bsk_span *span, bool in_front) {
    bsk_queue_producer *origin = bsk_queue_producer_of(q, span->origin);
    const char *reason = reason_to_drop(q, span);
    if (!origin || !origin->session) {
        withdraw(q, span);
    } else if (reason) {
        bsk_queue_complete(q, span, BSK_FAILURE(reason));
    } else {
        if (in_front) bsk_spans_put_back(&origin->waiting, span);
        else bsk_list_append(&origin->waiting, &span->item);
        q->backlog += span->slice.count;
        bsk_channel_wake_by(&q->base, span->expires_ms);
        update_turn(q, origin);
    }
}

static bsk_span *next_span(bsk_ack_tracker *tracker, bsk_portion portion) {
    bsk_queue *q = queue_of(tracker);
    if (q->turns.first != q->turns.last) portion.count = BSK_MIN(portion.count, TURN_MESSAGES);
    for (bsk_queue_producer *next; (next = BSK_OWNER(q->turns.first, bsk_queue_producer, turn));) {
        bsk_span *span = bsk_spans_take(&q->base, &next->waiting, portion);
        if (!span) return NULL;
        q->backlog -= span->slice.count;
        bsk_list_remove(&q->turns, &next->turn);
        update_turn(q, next);
        const char *reason = reason_to_drop(q, span);
        if (!reason) return span;
        bsk_queue_complete(q, span, BSK_FAILURE(reason));
    }
    return NULL;
}

static void redeliver(bsk_queue *q, bsk_span *span, bsk_bytes why) {
    const bsk_queue_producer *origin = bsk_queue_producer_of(q, span->origin);
    if (span->call) {
        bsk_queue_complete(q, span, (bsk_publish_result){.kind = BSK_UNKNOWN, .data = why});
    } else if (origin && span->abandonments >= origin->max_deliveries) {
        char reason[128];
        snprintf(reason, sizeof reason, "it ran out of attempts after %u: %.*s", span->abandonments,
                 BSK_SHOW(why));
        bsk_queue_complete(q, span, BSK_FAILURE(reason));
    } else if (is_orphan(q, span)) {
        withdraw(q, span);
    } else if (span->expires_ms <= q->base.now_ms) {
        bsk_queue_complete(q, span, BSK_FAILURE("it expired before it was delivered again"));
    } else {
        bsk_list_append(&q->tracker.redeliveries, &span->item);
        bsk_channel_wake_by(&q->base, span->expires_ms);
    }
}

/* A call may have been begun, and must never reach an application twice. */
static void postpone(bsk_queue *q, bsk_span *span, int64_t delay_ms) {
    span->redelivery = span->isolate = false;
    if (span->call) {
        bsk_queue_complete(q, span,
                           (bsk_publish_result){.kind = BSK_UNKNOWN,
                                                .data = bsk_text("its consumer gave it back")});
    } else if (delay_ms <= 0) {
        keep_waiting(q, span, false);
    } else {
        span->deadline_ms = BSK_MIN(bsk_later(q->base.now_ms, delay_ms, 1), span->expires_ms);
        bsk_list_append(&q->postponed, &span->item);
        q->postponed_count += span->slice.count;
        bsk_channel_wake_by(&q->base, BSK_MAX(span->deadline_ms, q->base.now_ms + SWEEP_GAP_MS));
    }
}

static void release_postponed(bsk_queue *q) {
    BSK_FOR_EACH (bsk_span, span, &q->postponed, item) {
        if (q->base.now_ms < span->deadline_ms) {
            bsk_channel_wake_by(&q->base,
                                BSK_MAX(span->deadline_ms, q->base.now_ms + SWEEP_GAP_MS));
            continue;
        }
        bsk_list_remove(&q->postponed, &span->item);
        q->postponed_count -= span->slice.count;
        span->deadline_ms = 0;
        keep_waiting(q, span, false);
    }
}

static void span_ended(bsk_ack_tracker *tracker, bsk_span *span, bsk_disposition how) {
    bsk_queue *q = queue_of(tracker);
    uint32_t attempt = how.final ? 0 : span->failures + 1;
    if (how.kind == BSK_DISPOSITION_ACKED)
        bsk_queue_complete(q, span, (bsk_publish_result){BSK_ACKED, how.data, 0, true, 0});
    else if (how.kind == BSK_DISPOSITION_FAILED)
        bsk_queue_complete(q, span,
                           (bsk_publish_result){BSK_FAILED, how.data, attempt, true, how.delay_ms});
    else if (how.kind == BSK_DISPOSITION_ABANDONED) redeliver(q, span, how.data);
    else if (is_orphan(q, span)) withdraw(q, span);
    else if (how.kind == BSK_DISPOSITION_POSTPONED) postpone(q, span, how.delay_ms);
    else if (span->redelivery && span->expires_ms > q->base.now_ms)
        bsk_spans_put_back(&tracker->redeliveries, span);
    else keep_waiting(q, span, true);
}

static void look_up(bsk_ack_tracker *tracker, const bsk_span *claim, bool acked) {
    bsk_queue *q = queue_of(tracker);
    bsk_queue_producer *origin = bsk_queue_producer_of(q, claim->origin);
    if (!origin) return;
    bsk_list found = {0};
    bsk_spans_extract(&q->base, &origin->waiting, claim, &found);
    q->backlog -= bsk_spans_count(&found);
    update_turn(q, origin);
    uint64_t waiting = bsk_spans_count(&found);
    if (acked) bsk_spans_extract(&q->base, &q->postponed, claim, &found);
    q->postponed_count -= bsk_spans_count(&found) - waiting;
    bsk_ack_tracker_match(tracker, &found);
    BSK_FOR_EACH (bsk_span, span, &found, item) {
        bsk_list_remove(&found, &span->item);
        keep_waiting(q, span, true);
    }
    if (!bsk_ranges_missing(&origin->acked, bsk_span_numbers(claim)))
        bsk_ack_tracker_forget(tracker, claim);
}

static const bsk_ack_tracker_ops ops = {next_span, span_ended, look_up, VERDICT_MS};

/* Returns how many messages it dropped. */
static uint64_t sweep_list(bsk_queue *q, bsk_list *spans) {
    uint64_t dropped = 0;
    BSK_FOR_EACH (bsk_span, span, spans, item) {
        const char *reason = reason_to_drop(q, span);
        if (reason) {
            dropped += span->slice.count;
            bsk_list_remove(spans, &span->item);
            bsk_queue_complete(q, span, BSK_FAILURE(reason));
        } else {
            bsk_channel_wake_by(&q->base, BSK_MAX(span->expires_ms, q->base.now_ms + SWEEP_GAP_MS));
        }
    }
    return dropped;
}

static void sweep(bsk_queue *q) {
    sweep_list(q, &q->tracker.redeliveries);
    q->postponed_count -= sweep_list(q, &q->postponed);
    BSK_FOR_EACH (bsk_queue_producer, each, &q->producers.entries, entry.order) {
        q->backlog -= sweep_list(q, &each->waiting);
        update_turn(q, each);
    }
}

/* The sum of half of each id, over the consumers that are there or may come back. A count would not
 * do, since another consumer could make up for the one that has a job in hand. */
static uint32_t consumers_digest(const bsk_queue *q) {
    uint32_t sum = 0;
    BSK_FOR_EACH (bsk_tracked_consumer, each, &q->tracker.consumers, item) sum += each->id >> 32;
    BSK_FOR_EACH (bsk_absent_consumer, each, &q->tracker.absent, item) sum += each->id >> 32;
    return sum;
}

/* A producer that comes back to a restarted queue says which consumers to wait for. */
static void tell_producers_of_consumers(bsk_queue *q) {
    q->consumers_digest = consumers_digest(q);
    BSK_FOR_EACH (bsk_queue_producer, each, &q->producers.entries, entry.order) {
        if (each->session && each->resumes) bsk_publisher_progress_due(&q->base, each->session);
        update_turn(q, each);
    }
}

static bsk_err open_session(bsk_channel *channel, bsk_session *session, const bsk_open_mail *open,
                            bsk_opened_mail *answer) {
    bsk_queue *q = (bsk_queue *)channel;
    if (!q->tracker.ops) {
        q->tracker.ops = &ops;
        q->tracker.channel = channel;
        q->made_ms = channel->now_ms;
    }
    if (open->consume) {
        bsk_ack_tracker_join(&q->tracker, (bsk_tracked_consumer *)session, open, true, answer);
        if (open->resuming) q->consumers_back += consumers_digest(q) - q->consumers_digest;
        tell_producers_of_consumers(q);
        return BSK_OK;
    }
    bool is_new;
    bsk_err err = bsk_queue_producer_open(q, (bsk_queue_session *)session, open, &is_new);
    if (err) return err;
    if ((q->tracker.consumer_count || q->tracker.absent.first) && open->producer_id)
        bsk_publisher_progress_due(channel, (bsk_publisher *)session);
    if (!is_new || !open->resuming) return BSK_OK;
    q->awaits_until_ms = q->made_ms + BSK_GRACE_MS;
    if (awaits_consumers(q)) bsk_channel_wake_by(channel, q->awaits_until_ms);
    if (open->resending) producer_in(session)->awaits_consumers = open->consumers_digest;
    return BSK_OK;
}

/* These have a history that a resend would lack, so they stay for their producer's grace. */
static void withdraw_orphans(bsk_queue *q) {
    bsk_list *lists[] = {&q->tracker.redeliveries, &q->postponed};
    for (size_t i = 0; i < BSK_COUNT_OF(lists); i++) {
        BSK_FOR_EACH (bsk_span, span, lists[i], item) {
            if (!is_orphan(q, span)) continue;
            bsk_list_remove(lists[i], &span->item);
            if (lists[i] == &q->postponed) q->postponed_count -= span->slice.count;
            withdraw(q, span);
        }
    }
}

static void close_session(bsk_channel *channel, bsk_session *session,
                          const bsk_close_mail *close_mail) {
    bsk_queue *q = (bsk_queue *)channel;
    if (session->consumes) {
        bsk_ack_tracker_leave((bsk_tracked_consumer *)session, close_mail);
        if (channel->stopping) return;
        if (!may_have_consumer(q)) sweep(q);
        if (q->consumers_digest != consumers_digest(q)) tell_producers_of_consumers(q);
        return;
    }
    bsk_queue_producer *gone = producer_in(session);
    q->backlog -= bsk_spans_count(&gone->waiting);
    BSK_FOR_EACH (bsk_span, span, &gone->waiting, item) withdraw(q, span);
    gone->waiting = (bsk_list){0};
    BSK_FOR_EACH (bsk_span, span, &q->errors, item) {
        if (span->origin != gone->id) continue;
        bsk_list_remove(&q->errors, &span->item);
        withdraw(q, span);
    }
    update_turn(q, gone);
    bsk_queue_producer_close(q, gone, bsk_session_may_come_back(channel, session, close_mail));
    withdraw_orphans(q);
}

static void add_job(bsk_queue *q, const bsk_queue_producer *from, const bsk_publish_mail *mail,
                    bsk_slice slice, uint64_t first) {
    bsk_channel *channel = &q->base;
    bsk_span *span = bsk_span_new(channel, slice, first);
    if (!span) return;
    span->origin = from->id;
    if (mail->error) {
        bsk_list_append(&q->errors, &span->item);
        return;
    }
    span->failures = mail->failures;
    span->call = mail->call;
    span->arrived_ms = channel->now_ms;
    bsk_channel_count_published(channel, channel->address, slice);
    if (mail->expires_ms)
        span->expires_ms = bsk_later(bsk_time_of_sender(channel->ctx, mail->sent_ms),
                                     (int64_t)mail->expires_ms, 1);
    bsk_list unclaimed = {0};
    bsk_list_append(&unclaimed, &span->item);
    bsk_ack_tracker_match(&q->tracker, &unclaimed);
    BSK_FOR_EACH (bsk_span, each, &unclaimed, item) keep_waiting(q, each, false);
}

static void publish(bsk_channel *channel, bsk_publisher *from, const bsk_publish_mail *mail) {
    bsk_queue *q = (bsk_queue *)channel;
    for (uint32_t at = 0, fresh; at < mail->slice.count && !channel->err;) {
        bsk_slice rest = bsk_subslice(mail->slice, at, mail->slice.count - at);
        uint32_t known =
            bsk_queue_producer_admit(q, producer_in(from), mail->first + at, rest, &fresh);
        if (!known)
            add_job(q, producer_in(from), mail, bsk_subslice(rest, 0, fresh), mail->first + at);
        at += BSK_OR(known, fresh);
    }
}

static void poll_producer(bsk_channel *channel, bsk_publisher *from, const bsk_poll_mail *mail) {
    bsk_queue_producer_confirm((bsk_queue *)channel, producer_in(from), mail);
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

static uint64_t waiting_in(const bsk_queue *q) {
    return q->backlog + bsk_spans_count(&q->tracker.redeliveries) + q->postponed_count;
}

static void fill_progress(bsk_channel *channel, bsk_publisher *to, bsk_progress_mail *progress) {
    const bsk_queue *q = (bsk_queue *)channel;
    progress->consumers_digest = BSK_OR(producer_in(to)->awaits_consumers, q->consumers_digest);
    progress->consumers = q->tracker.consumer_count;
    progress->backlog = waiting_in(q) + q->tracker.untaken;
}

static int64_t first_arrival(const bsk_list *spans, int64_t so_far_ms) {
    BSK_FOR_EACH (bsk_span, each, spans, item)
        if (each->slice.batch) so_far_ms = BSK_MIN(so_far_ms, each->arrived_ms);
    return so_far_ms;
}

static void stats_query(bsk_channel *channel, bsk_stats_reply *found) {
    const bsk_queue *q = (bsk_queue *)channel;
    int64_t oldest_ms =
        first_arrival(&q->tracker.redeliveries, first_arrival(&q->postponed, BSK_NEVER));
    BSK_FOR_EACH (bsk_session, each, &channel->sessions.entries, entry.order) {
        const bsk_tracked_consumer *consumer = each->consumes ? (bsk_tracked_consumer *)each : NULL;
        bsk_note_session(found, channel->address, each)->held = consumer ? consumer->live : 0;
        oldest_ms =
            first_arrival(consumer ? &consumer->spans : &producer_in(each)->waiting, oldest_ms);
    }
    if (!channel->sessions.count && !q->tracker.paused) return;
    bsk_channel_stats_row *row = bsk_note_channel(found, bsk_buf_bytes(channel->address));
    row->held = q->tracker.held + bsk_ack_tracker_held_by_absent(&q->tracker);
    row->backlog = waiting_in(q) + row->held;
    row->paused = q->tracker.paused;
    row->retrying = q->postponed_count;
    int64_t next_ms = BSK_NEVER;
    BSK_FOR_EACH (bsk_span, each, &q->postponed, item)
        next_ms = BSK_MIN(next_ms, each->deadline_ms);
    if (q->postponed.first)
        row->next_retry_ns =
            bsk_later(bsk_wall_ns(channel->ctx->rt), next_ms - channel->now_ms, BSK_MS_NS);
    if (oldest_ms != BSK_NEVER)
        row->oldest_ns = bsk_wall_ns(channel->ctx->rt) - (channel->now_ms - oldest_ms) * BSK_MS_NS;
}

static bsk_err run_admin_command(bsk_channel *channel, const bsk_open_mail *open,
                                 bsk_opened_mail *answer) {
    bsk_queue *q = (bsk_queue *)channel;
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
    bsk_queue *q = (bsk_queue *)channel;
    bsk_ack_tracker_wake(&q->tracker);
    if (q->consumers_digest != consumers_digest(q)) tell_producers_of_consumers(q);
    withdraw_orphans(q);
    release_postponed(q);
    sweep(q);
    bsk_queue_forget_producers(q, channel->now_ms);
    if (awaits_consumers(q)) bsk_channel_wake_by(channel, q->awaits_until_ms);
}

static void send_errors(bsk_queue *q) {
    BSK_FOR_EACH (bsk_span, span, &q->errors, item) {
        if (!q->tracker.consumer_count || !bsk_errors_offer(&q->base, span->slice)) return;
        bsk_list_remove(&q->errors, &span->item);
        bsk_queue_complete(q, span, BSK_PLAIN_ACK);
    }
}

static bool advance(bsk_channel *channel) {
    bsk_queue *q = (bsk_queue *)channel;
    const bsk_ack_tracker *tracker = &q->tracker;
    send_errors(q);
    bsk_ack_tracker_dispatch(&q->tracker, q->backlog);
    bool remembers = tracker->paused || tracker->absent.first || tracker->early_verdicts.first ||
                     q->absent_producers.first;
    return tracker->held || (remembers && !channel->draining);
}

static void clear(bsk_channel *channel) {
    bsk_queue *q = (bsk_queue *)channel;
    bsk_ack_tracker_clear(&q->tracker);
    bsk_spans_free(channel, &q->postponed);
    bsk_queue_forget_producers(q, BSK_NEVER);
}

const bsk_channel_ops bsk_queue_ops = {
    .size = sizeof(bsk_queue),
    .publisher_size = sizeof(bsk_queue_session),
    .subscriber_size = sizeof(bsk_tracked_consumer),
    .open = open_session,
    .close = close_session,
    .publish = publish,
    .poll = poll_producer,
    .settle = settle,
    .apply_verdict = apply_verdict,
    .fill_progress = fill_progress,
    .stats_query = stats_query,
    .run_admin_command = run_admin_command,
    .wake = wake,
    .advance = advance,
    .clear = clear,
};
