/* What the ack tracker's three files share. */
#ifndef BSK_BUS_SERVER_ACK_TRACKER_PARTS_H
#define BSK_BUS_SERVER_ACK_TRACKER_PARTS_H

#include "bus/server/ack_tracker.h"

/* Adds a span of the consumer's list to the counts, or with a `sign` of -1 takes it from them. */
static inline void bsk_tracked_count(bsk_tracked_consumer *consumer, const bsk_span *span,
                                     int sign) {
    uint64_t count = (uint64_t)(sign * (int64_t)span->slice.count);
    if (span->slice.batch) {
        consumer->live += count;
        consumer->tracker->held += count;
    } else if (span->overdue) {
        consumer->overdue += count;
    } else {
        consumer->claimed += count;
        consumer->tracker->claimed += count;
    }
}

static inline void bsk_tracked_set_deadline(bsk_tracked_consumer *consumer, bsk_span *span,
                                            int64_t ms) {
    bsk_channel *channel = consumer->tracker->channel;
    span->deadline_ms = bsk_later(channel->now_ms, ms, 1);
    bsk_channel_wake_by(channel, span->deadline_ms);
}

/* In ack_tracker.c. */

/* Gives a span that is in no list back to the owner. */
void bsk_ack_tracker_end(bsk_ack_tracker *tracker, bsk_span *span, bsk_disposition disposition);

/* Empties the list back to the owner, as returned. */
void bsk_ack_tracker_return_all(bsk_ack_tracker *tracker, bsk_list *spans);

/* Ends all that a consumer had been sent when it died. */
void bsk_ack_tracker_abandon_all(bsk_ack_tracker *tracker, bsk_list *spans);

/* Takes the messages from a span of the consumer's, and leaves an overdue claim in its place. NULL
 * if there is no memory. */
bsk_span *bsk_tracked_take_away(bsk_tracked_consumer *consumer, bsk_span *span);

/* In dispatch.c. */
void bsk_tracked_recall(bsk_tracked_consumer *consumer);
void bsk_ack_tracker_recall_stalled(bsk_ack_tracker *tracker);

/* In claims.c. */
void bsk_claims_take_up(bsk_tracked_consumer *consumer, const bsk_open_mail *open);

/* Applies a verdict to a claim that is in no list, and takes the claim. */
void bsk_claims_settle(bsk_ack_tracker *tracker, bsk_span *claim, bsk_disposition disposition);

/* Keeps the spans, and empties the list, for the grace. If the consumer had claims whose messages
 * were yet to be found, it is awaited. */
void bsk_claims_keep_for(const bsk_tracked_consumer *consumer, bsk_list *spans, bool had_claims);

void bsk_claims_wake(bsk_ack_tracker *tracker);
void bsk_claims_clear(bsk_ack_tracker *tracker);

#endif
