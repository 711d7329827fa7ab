/* Shares messages among consumers, and tracks who holds which until each is settled. A queue and a
 * stream's group each own one, supply its messages through `ops`, and are told how each span ends.
 *
 * A consumer is sent only what it has given credit for (dispatch.c). A deadline runs from when it
 * reports that its application has taken the message (ack_tracker.c).
 *
 * A consumer may have in hand a message that the tracker does not hold for it: after an overrun, a
 * broken link or a reload. A span with no batch, called a claim, then stands in its list. A claim
 * gets its messages when the tracker comes across them, and a verdict on it is kept until then
 * (claims.c). */
#ifndef BSK_BUS_SERVER_ACK_TRACKER_H
#define BSK_BUS_SERVER_ACK_TRACKER_H

#include "bus/server/span.h"

typedef enum {
    BSK_DISPOSITION_ACKED,
    BSK_DISPOSITION_FAILED,
    BSK_DISPOSITION_POSTPONED,
    BSK_DISPOSITION_ABANDONED, /* its consumer left or overran, and may have worked on it */
    BSK_DISPOSITION_RETURNED,  /* untouched; these come newest first, to be put back in front */
} bsk_disposition_kind;

typedef struct {
    bsk_disposition_kind kind;
    bsk_bytes data;   /* the reply or the reason */
    int64_t delay_ms; /* before it is offered again, if the consumer named one */
    bool final;       /* the consumer wants no retry */
    bool with_others; /* abandoned together with other messages, so perhaps not the cause */
    bool uncounted;   /* abandoned, but perhaps never taken, so no attempt has been spent */
} bsk_disposition;

typedef struct bsk_ack_tracker bsk_ack_tracker;

typedef struct {
    /* The next span to hand out, or NULL. */
    bsk_span *(*next)(bsk_ack_tracker *tracker, bsk_portion portion);
    /* Takes the span back. An abandoned one has had its attempt counted. */
    void (*ended)(bsk_ack_tracker *tracker, bsk_span *span, bsk_disposition disposition);
    /* A verdict waits for the messages that `claim` names. The owner passes those that it has to
     * bsk_ack_tracker_match, now or later, or leaves them to `next`. */
    void (*look_up)(bsk_ack_tracker *tracker, const bsk_span *claim, bool acked);
    /* How long a verdict waits, unless the owner calls bsk_ack_tracker_forget. */
    int64_t verdict_ms;
} bsk_ack_tracker_ops;

struct bsk_ack_tracker {
    const bsk_ack_tracker_ops *ops;
    bsk_channel *channel;
    bsk_list consumers;
    uint32_t consumer_count;
    bsk_list idle, busy;   /* the consumers with room, in turn: holding nothing, and the others */
    bsk_list redeliveries; /* abandoned spans that the owner wants delivered again */
    bool paused;
    bool ordered;      /* a message that was acked late ends only when its newer holder is done */
    bool discarding;   /* the owner is starting afresh, and wants nothing back */
    uint64_t held;     /* messages with consumers */
    uint64_t untaken;  /* of those, in their prefetch buffers as far as it has heard */
    int64_t recall_ms; /* when to look for a stalled consumer, or 0 */

    uint64_t claimed;        /* messages in the consumers' claims that are not overdue */
    bsk_list early_verdicts; /* on claims whose messages have yet to be found */
    bsk_list absent;         /* of bsk_absent_consumer */
    uint32_t awaited;        /* of those; nothing is dispatched while there are any */
    bool awaited_in_vain;    /* one did not come back; the owner clears this */
    uint64_t arrivals_and_departures;
};

typedef struct {
    bsk_subscriber base;
    bsk_ack_tracker *tracker;
    bsk_item item, ready_item;
    bsk_list *ready_list; /* the tracker's `idle` or `busy`, or NULL if it has no room */
    uint64_t id;          /* 0 if it gives no credit and makes no claims */
    uint32_t hold;
    int64_t deadline_ms;
    bsk_list spans;                  /* by tag */
    bsk_span *cursor;                /* the span last searched for, or NULL */
    uint64_t live, claimed, overdue; /* messages in those spans, of each sort */
    uint64_t taken;                  /* tags below this have left its prefetch buffer */
    uint64_t credit_to;
    int64_t credit_ms; /* when that last grew, or its prefetch buffer was last empty */
    bool recalling;
    bool suspended;          /* by the owner */
    uint64_t redelivery_tag; /* one past the tag of the one redelivery that it may hold, or 0 */
    bool isolated;           /* that one must be all that it holds */
} bsk_tracked_consumer;

/* A consumer whose link has ended, with what it had been sent, until the grace is over. */
typedef struct {
    bsk_item item;
    uint64_t id;
    bsk_node node; /* its own, if that is the channel's; else 0 */
    char sender[BSK_SENDER_MAX + 1];
    bsk_list spans;
    int64_t until_ms;
    bool awaited; /* `spans` may lack what it has, as when it left before the channel was loaded */
} bsk_absent_consumer;

/* With `claims_stand`, it takes up the Open's claims, and says so in the answer. */
void bsk_ack_tracker_join(bsk_ack_tracker *tracker, bsk_tracked_consumer *consumer,
                          const bsk_open_mail *open, bool claims_stand, bsk_opened_mail *answer);
void bsk_ack_tracker_leave(bsk_tracked_consumer *consumer, const bsk_close_mail *close_mail);
void bsk_ack_tracker_settle(bsk_tracked_consumer *consumer, const bsk_settle_mail *settle);
void bsk_ack_tracker_apply_verdict(bsk_tracked_consumer *consumer, const bsk_verdict_mail *verdict);

/* Does what is due: overruns, recalls and the ends of graces. It asks to be woken for the rest. */
void bsk_ack_tracker_wake(bsk_ack_tracker *tracker);

/* Frees all that it holds, once no consumer is left. */
void bsk_ack_tracker_clear(bsk_ack_tracker *tracker);

/* In dispatch.c. */

/* Delivers all that consumers have room for. `backlog` is how many messages the owner has waiting,
 * so that each consumer gets a fair share. */
void bsk_ack_tracker_dispatch(bsk_ack_tracker *tracker, uint64_t backlog);

void bsk_ack_tracker_update_room(bsk_tracked_consumer *consumer);

/* In claims.c. */

static inline bool bsk_ack_tracker_has_claims(const bsk_ack_tracker *tracker) {
    return tracker->claimed || tracker->early_verdicts.first;
}

/* Takes from the list, which must be the caller's own, what a claim or a verdict waits for. */
void bsk_ack_tracker_match(bsk_ack_tracker *tracker, bsk_list *spans);

/* The same for the messages that `like` names in one of the owner's lists. Those that stay
 * unmatched come back as returned. */
void bsk_ack_tracker_match_in(bsk_ack_tracker *tracker, bsk_list *list, const bsk_span *like);

/* The same for one span. Returns its first unmatched part, or NULL; the rest come back as returned.
 */
bsk_span *bsk_ack_tracker_unclaimed(bsk_ack_tracker *tracker, bsk_span *span);

/* Drops the verdicts on the messages that `like` names, which will never be found. */
void bsk_ack_tracker_forget(bsk_ack_tracker *tracker, const bsk_span *like);

/* For an owner that has just been loaded: waits a grace for a consumer that was there. */
void bsk_ack_tracker_await(bsk_ack_tracker *tracker, uint64_t id, bsk_node node);

uint64_t bsk_ack_tracker_held_by_absent(const bsk_ack_tracker *tracker);

#endif
