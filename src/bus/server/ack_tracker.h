/* Sharing work among consumers, and knowing who holds what until it is settled. A queue's
 * ack tracker is fed by its producers, and a group's from the log. The feed hears how each span
 * ends.
 *
 * A deadline runs from when the consumer reports having handed the message to its application.
 * Messages still waiting in its buffer keep theirs open for as long as it makes progress. */
#ifndef BSK_BUS_SERVER_ACK_TRACKER_H
#define BSK_BUS_SERVER_ACK_TRACKER_H

#include "bus/server/span.h"

typedef enum {
    BSK_DISPOSITION_ACKED,
    BSK_DISPOSITION_FAILED,
    BSK_DISPOSITION_ABANDONED, /* its consumer left or overran, and may have worked on it */
    BSK_DISPOSITION_RETURNED,  /* untouched; these come newest first, to be put back in front */
} bsk_disposition_kind;

typedef struct {
    bsk_disposition_kind kind;
    bsk_bytes data;   /* the reply or the reason */
    int64_t delay_ms; /* before a retry, if the consumer named one */
    bool final;       /* it wants no retry */
    bool in_company;  /* it was abandoned among others, so it may not be the one to blame */
} bsk_disposition;

typedef struct bsk_ack_tracker bsk_ack_tracker;

typedef struct {
    /* The next span to hand out, or NULL. */
    bsk_span *(*next)(bsk_ack_tracker *tracker, bsk_portion portion);
    /* Takes the span back. An abandoned one has had its attempt counted. */
    void (*ended)(bsk_ack_tracker *tracker, bsk_span *span, bsk_disposition disposition);
} bsk_feed;

struct bsk_ack_tracker {
    const bsk_feed *feed;
    bsk_channel *channel;
    bsk_list holders, hungry;
    uint32_t holder_count;
    bsk_list suspects; /* abandoned spans that the feed wants redelivered */
    bool paused;
    uint64_t held; /* messages with consumers */
};

typedef struct {
    bsk_subscriber base;
    bsk_ack_tracker *tracker;
    bsk_item item, hungry;
    uint32_t hold;
    int64_t deadline_ms, progress_ms;
    /* It keeps acks back while it waits for Settled, so its clock stands still between these. */
    int64_t hushed_ms, hushed_until_ms;
    bsk_list spans;   /* by tag */
    bsk_span *cursor; /* the last one looked for, or NULL */
    uint64_t live;    /* messages in those spans */
    uint64_t settled; /* tags that it has settled, some perhaps too late */
    uint64_t taken;
    bsk_span *suspect; /* the one that it may hold at a time */
} bsk_tracked_consumer;

void bsk_ack_tracker_join(bsk_ack_tracker *tracker, bsk_tracked_consumer *holder,
                          const bsk_open_mail *open);
void bsk_ack_tracker_leave(bsk_tracked_consumer *holder, const bsk_close_mail *farewell);
void bsk_ack_tracker_settle(bsk_tracked_consumer *holder, const bsk_settle_mail *settle);
void bsk_ack_tracker_apply_verdict(bsk_tracked_consumer *holder, const bsk_verdict_mail *verdict);

/* Hands out all that consumers have room for. `backlog` is how much the feed has, for sharing. */
void bsk_ack_tracker_dispatch(bsk_ack_tracker *tracker, uint64_t backlog);

/* Takes back what is overdue, and asks to be woken for the rest. */
void bsk_ack_tracker_enforce_deadlines(bsk_ack_tracker *tracker);

#endif
