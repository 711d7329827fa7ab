/* Which consumer is sent what, and recalling from one that has stalled. */
#include "bus/server/ack_tracker_parts.h"

/* A consumer that takes messages at its usual pace renews its credit more often than this. */
enum { STALL_MS = 100 };

static uint64_t unsettled(const bsk_tracked_consumer *consumer) {
    return consumer->live + consumer->claimed + consumer->overdue;
}

/* How many more messages it may be sent. */
static uint64_t room_of(const bsk_tracked_consumer *consumer) {
    const bsk_subscriber *base = &consumer->base;
    if (consumer->suspended || consumer->recalling || consumer->isolated ||
        !bsk_subscriber_has_room(base) || unsettled(consumer) >= consumer->hold ||
        base->next_tag >= consumer->credit_to)
        return 0;
    uint64_t most =
        BSK_MIN(consumer->hold - unsettled(consumer), consumer->credit_to - base->next_tag);
    return BSK_MIN(most, base->messages_left);
}

static void leave_ready_list(bsk_tracked_consumer *consumer) {
    if (consumer->ready_list) bsk_list_remove(consumer->ready_list, &consumer->ready_item);
    consumer->ready_list = NULL;
}

void bsk_ack_tracker_update_room(bsk_tracked_consumer *consumer) {
    bsk_ack_tracker *tracker = consumer->tracker;
    bsk_list *list = !room_of(consumer)    ? NULL
                     : unsettled(consumer) ? &tracker->busy
                                           : &tracker->idle;
    if (list == consumer->ready_list) return;
    leave_ready_list(consumer);
    consumer->ready_list = list;
    if (list) bsk_list_append(list, &consumer->ready_item);
}

/* The consumers with room, in the order in which they are served. Start with NULL. */
static bsk_tracked_consumer *next_ready(const bsk_ack_tracker *tracker,
                                        const bsk_tracked_consumer *after) {
    const bsk_item *next = after ? after->ready_item.next : tracker->idle.first;
    if (!next && (!after || after->ready_list == &tracker->idle)) next = tracker->busy.first;
    return BSK_OWNER(next, bsk_tracked_consumer, ready_item);
}

/* The consumer goes to the back of its list, so that consumers take turns. */
static void deliver(bsk_tracked_consumer *to, bsk_span *span) {
    bsk_ack_tracker *tracker = to->tracker;
    span->tag = to->base.next_tag;
    if (to->taken == span->tag) to->credit_ms = tracker->channel->now_ms;
    /* One that gives no credit cannot be recalled from, and may never report a take. */
    if (!to->id) bsk_tracked_set_deadline(to, span, to->deadline_ms);
    if (span->redelivery) {
        to->redelivery_tag = span->tag + 1;
        to->isolated = span->isolate;
    }
    bsk_list_append(&to->spans, &span->item);
    bsk_tracked_count(to, span, 1);
    tracker->untaken += span->slice.count;
    bsk_subscriber_deliver(tracker->channel, &to->base, bsk_span_delivery(tracker->channel, span));
    leave_ready_list(to);
    bsk_ack_tracker_update_room(to);
}

static bool anyone_keeps_up(const bsk_ack_tracker *tracker) {
    BSK_FOR_EACH (bsk_tracked_consumer, consumer, &tracker->consumers, item)
        if (!consumer->overdue && consumer->base.messages_left &&
            consumer->credit_to > consumer->taken)
            return true;
    return false;
}

/* Of the consumers that may take a redelivery, the one that holds least. One with overdue messages
 * may be stuck. */
static bsk_tracked_consumer *pick_for_redelivery(const bsk_ack_tracker *tracker) {
    bool skip_overdue = anyone_keeps_up(tracker);
    bsk_tracked_consumer *best = NULL;
    for (bsk_tracked_consumer *each = NULL; (each = next_ready(tracker, each));) {
        if (each->redelivery_tag || (skip_overdue && each->overdue)) continue;
        if (!best || each->live < best->live) best = each;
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
        if ((span = bsk_ack_tracker_unclaimed(tracker, span))) deliver(to, span);
    }
    return NULL;
}

static void dispatch_new(bsk_ack_tracker *tracker, uint64_t backlog) {
    bsk_tracked_consumer *reserved = dispatch_redeliveries(tracker);
    uint64_t share = backlog / tracker->consumer_count + (backlog % tracker->consumer_count != 0);
    for (;;) {
        bsk_tracked_consumer *to = next_ready(tracker, NULL);
        if (to && to == reserved) to = next_ready(tracker, to);
        if (!to) return;
        uint64_t room = room_of(to);
        bsk_portion portion = {BSK_MIN(room, BSK_OR(share, 1)),
                               to->base.session.window - (size_t)to->base.window_used};
        bsk_span *span = tracker->ops->next(tracker, portion);
        if (!span) return;
        if ((span = bsk_ack_tracker_unclaimed(tracker, span))) deliver(to, span);
    }
}

static bool may_dispatch(const bsk_ack_tracker *tracker) {
    /* In this order: an ack tracker whose first session found no memory has no channel. */
    return next_ready(tracker, NULL) && !tracker->paused && !tracker->awaited &&
           !tracker->channel->draining;
}

void bsk_ack_tracker_dispatch(bsk_ack_tracker *tracker, uint64_t backlog) {
    if (!may_dispatch(tracker)) return;
    dispatch_new(tracker, backlog);
    if (!tracker->recall_ms && tracker->untaken && tracker->consumer_count > 1 &&
        may_dispatch(tracker)) {
        tracker->recall_ms = tracker->channel->now_ms + STALL_MS;
        bsk_channel_wake_by(tracker->channel, tracker->recall_ms);
    }
}

void bsk_tracked_recall(bsk_tracked_consumer *consumer) {
    if (!consumer->id || consumer->recalling) return;
    consumer->recalling = true;
    bsk_session_send(consumer->tracker->channel, &consumer->base.session,
                     BSK_MSG(bsk_recall_mail, &(bsk_recall_mail)BUSKER__V1__RECALL__INIT));
    bsk_ack_tracker_update_room(consumer);
}

static bool anyone_waits(const bsk_ack_tracker *tracker) {
    for (bsk_tracked_consumer *each = NULL; (each = next_ready(tracker, each));)
        if (each->taken == each->base.next_tag) return true;
    return false;
}

void bsk_ack_tracker_recall_stalled(bsk_ack_tracker *tracker) {
    if (!tracker->recall_ms) return;
    int64_t now_ms = tracker->channel->now_ms;
    if (now_ms < tracker->recall_ms) {
        bsk_channel_wake_by(tracker->channel, tracker->recall_ms);
        return;
    }
    tracker->recall_ms = 0;
    if (!may_dispatch(tracker) || !anyone_waits(tracker)) return;
    BSK_FOR_EACH (bsk_tracked_consumer, each, &tracker->consumers, item)
        if (each->taken < each->base.next_tag && now_ms - each->credit_ms >= STALL_MS)
            bsk_tracked_recall(each);
}
