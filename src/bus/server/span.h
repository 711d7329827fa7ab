/* Consecutive messages of one batch that have had the same history so far. A span is split when its
 * messages come to differ, as when only some are acked. */
#ifndef BSK_BUS_SERVER_SPAN_H
#define BSK_BUS_SERVER_SPAN_H

#include "bus/server/channel.h"

typedef struct {
    bsk_item item;
    bsk_slice slice;   /* holds a reference to the batch, which a claim lacks (ack_tracker.h) */
    uint64_t number;   /* of its first message: the producer's number, or the stream's offset */
    uint64_t origin;   /* in a queue, the producer's id; in a group, 0 unless it is redriven */
    uint64_t identity; /* see Deliver in bus.proto */
    uint32_t failures; /* attempts that have gone before */
    uint32_t abandonments, deaths; /* among those */
    uint32_t stamp;                /* see Deliver in bus.proto */
    bool call;
    bool redelivery; /* a consumer abandoned it, so it is delivered one message at a time */
    bool isolate;    /* may have crashed its consumer: deliver it with nothing else in flight */
    bool acked_late; /* an earlier holder has acked it, so it ends as acked whatever happens */
    bool overdue;    /* a claim whose messages have been offered again */
    /* A postponement spends no attempt, so a resent one may be from an earlier delivery. Nothing
     * shows which of two is the later, and the longer counts. This is the longest so far. */
    int64_t postponed_ms;
    int64_t arrived_ms, expires_ms; /* in a queue */
    int64_t time_ns;                /* 0 unless it is from a stream, and its number an offset */
    /* While a consumer holds it: */
    uint64_t tag;
    int64_t deadline_ms; /* 0 until it has been taken */
} bsk_span;

static inline bsk_range bsk_span_numbers(const bsk_span *span) {
    return (bsk_range){span->number, span->number + span->slice.count};
}

/* The numbers of the messages that the two have in common; empty if there are none. */
static inline bsk_range bsk_span_overlap(const bsk_span *a, const bsk_span *b) {
    if (a->origin != b->origin) return (bsk_range){0};
    return (bsk_range){BSK_MAX(a->number, b->number),
                       BSK_MIN(bsk_span_numbers(a).end, bsk_span_numbers(b).end)};
}

/* NULL, with the failure noted, if there is no memory. */
bsk_span *bsk_span_new(bsk_channel *channel, bsk_slice slice, uint64_t number);
void bsk_span_free(bsk_channel *channel, bsk_span *span);
void bsk_spans_free(bsk_channel *channel, bsk_list *spans);

/* Leaves the span its first `count` messages, and puts the rest after it in the list. */
bool bsk_span_split(bsk_channel *channel, bsk_list *list, bsk_span *span, uint64_t count);

/* Splits a span so that a part of it has just those numbers, and returns that part. NULL if the
 * range is empty, or there is no memory. */
bsk_span *bsk_span_cut(bsk_channel *channel, bsk_list *list, bsk_span *span, bsk_range numbers);

/* Moves the messages that `like` names from one list to the end of another. */
void bsk_spans_extract(bsk_channel *channel, bsk_list *from, const bsk_span *like, bsk_list *to);

/* Puts a span first in the list, but behind the earlier messages of its own origin. */
void bsk_spans_put_back(bsk_list *list, bsk_span *span);

uint64_t bsk_spans_count(const bsk_list *spans);

/* Deliver's `expires_ms`, for that of a stream's batch. */
uint64_t bsk_stored_life_ms(const bsk_channel *channel, int64_t expires_ms);

bsk_deliver_mail bsk_span_delivery(const bsk_channel *channel, const bsk_span *span);

/* For a span of one message that may wait long: copies it out of its batch, so that it keeps no
 * more memory than its weight. Returns that weight. */
size_t bsk_span_detach(bsk_channel *channel, bsk_span *span);

static inline size_t bsk_span_detached_weight(const bsk_span *span) {
    return bsk_slice_weight(span->slice) + BSK_SLICE_COST;
}

/* How much a consumer can be given. */
typedef struct {
    uint64_t count;
    size_t weight; /* one message may exceed it */
} bsk_portion;

/* Takes as much of the list's first span as fits. NULL if the list is empty. */
bsk_span *bsk_spans_take(bsk_channel *channel, bsk_list *list, bsk_portion portion);

#endif
