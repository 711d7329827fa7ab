/* Shares messages among consumers, and tracks who holds which until each is settled. A queue and a
 * stream's group each own one, supply its messages through `ops`, and are told how each span ends.
 *
 * A deadline runs from when the consumer reports having handed the message to its application.
 * Messages still in the consumer's prefetch buffer do not time out while it makes progress. */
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
    bool final;       /* the consumer wants no retry */
    bool with_others; /* abandoned together with other messages, so perhaps not the cause */
} bsk_disposition;

typedef struct bsk_ack_tracker bsk_ack_tracker;

typedef struct {
    /* The next span to hand out, or NULL. */
    bsk_span *(*next)(bsk_ack_tracker *tracker, bsk_portion portion);
    /* Takes the span back. An abandoned one has had its attempt counted. */
    void (*ended)(bsk_ack_tracker *tracker, bsk_span *span, bsk_disposition disposition);
} bsk_ack_tracker_ops;

struct bsk_ack_tracker {
    const bsk_ack_tracker_ops *ops;
    bsk_channel *channel;
    bsk_list consumers;
    bsk_list ready; /* the consumers that have room, in the order of their turns */
    uint32_t consumer_count;
    bsk_list redeliveries; /* abandoned spans that the owner wants delivered again */
    bool paused;
    uint64_t held; /* messages with consumers */
};

typedef struct {
    bsk_subscriber base;
    bsk_ack_tracker *tracker;
    bsk_item item, ready_item;
    uint32_t hold;
    int64_t deadline_ms, progress_ms;
    /* A consumer holds its acks back while it waits for Settled, so its deadlines are paused
     * between these two times. */
    int64_t paused_at_ms, paused_until_ms;
    bsk_list spans;       /* by tag */
    bsk_span *cursor;     /* the span last searched for, or NULL */
    uint64_t live;        /* messages in those spans */
    uint64_t settled;     /* tags that it has settled, some perhaps too late */
    uint64_t taken;       /* tags below this have reached its application */
    bsk_span *redelivery; /* it holds at most one at a time */
} bsk_tracked_consumer;

void bsk_ack_tracker_join(bsk_ack_tracker *tracker, bsk_tracked_consumer *consumer,
                          const bsk_open_mail *open);
void bsk_ack_tracker_leave(bsk_tracked_consumer *consumer, const bsk_close_mail *close_mail);
void bsk_ack_tracker_settle(bsk_tracked_consumer *consumer, const bsk_settle_mail *settle);
void bsk_ack_tracker_apply_verdict(bsk_tracked_consumer *consumer, const bsk_verdict_mail *verdict);

/* Delivers all that consumers have room for. `backlog` is how many messages the owner has waiting,
 * so that each consumer gets a fair share. */
void bsk_ack_tracker_dispatch(bsk_ack_tracker *tracker, uint64_t backlog);

/* Takes back what is overdue, and asks to be woken for the rest. */
void bsk_ack_tracker_enforce_deadlines(bsk_ack_tracker *tracker);

#endif
