/* Mail set aside in advance, so that sending it cannot fail: the one mechanism behind timers,
 * descriptors, watches, notices of room, the timeouts of asks, and bells.
 *
 * Its owner makes it, keeps it in a table, and arms it at a source. The source sends it, under the
 * source's own lock. Cancelling takes that lock to disarm it, so a source needs no reference; the
 * table has one, and so has the mailbox while it is queued. A cancelled notice that was already
 * queued is dropped when its turn comes. */
#ifndef BSK_ACTOR_EVENT_H
#define BSK_ACTOR_EVENT_H

#include "actor/core.h"
#include "base/heap.h"

typedef struct bsk_notice bsk_notice;

typedef struct {
    /* Takes it from its source. Called once, by the owner, whether or not it was sent. */
    void (*disarm)(bsk_ctx *ctx, bsk_notice *notice);
    /* In place of the default, which ends the notice and handles its payload. */
    bsk_err (*arrive)(bsk_ctx *ctx, bsk_notice *notice);
    /* In place of sending it when its time comes. */
    void (*expire)(bsk_runtime *rt, bsk_notice *notice);
} bsk_notice_kind;

struct bsk_notice {
    bsk_entry entry;
    struct bsk_notice_key {
        uint64_t kind;
        bsk_pid subject; /* whatever tells it from the owner's others of its kind */
    } key;
    const bsk_notice_kind *kind;
    bsk_pid owner;
    bsk_refs refs;
    atomic_bool queued;
    bool cancelled;

    /* These three are under the source's lock. */
    bsk_due due;
    bsk_item item;
    void *source; /* whose list `item` is in, or NULL */

    bsk_pid target;
    uint64_t tag;
    int64_t period_ns;
    void *user;
    _Alignas(16) bsk_envelope envelope; /* last: the payload follows */
};

static inline bsk_pid bsk_numbered(uint64_t number) {
    return (bsk_pid){0, number};
}

static inline void *bsk_notice_payload(bsk_notice *notice) {
    return bsk_payload_of(&notice->envelope);
}

/* A notice in no table, whose maker has the one reference. A NULL value gives a zeroed payload. */
bsk_err bsk_notice_new(bsk_runtime *rt, bsk_pid owner, const bsk_notice_kind *kind, bsk_msg msg,
                       bsk_notice **out);
void bsk_notice_unref(bsk_runtime *rt, bsk_notice *notice);

/* A notice of the calling actor's. It must have none with this kind and subject. */
bsk_err bsk_notice_add(bsk_ctx *ctx, const bsk_notice_kind *kind, bsk_pid subject, bsk_msg msg,
                       bsk_notice **out);
bsk_notice *bsk_notice_find(bsk_ctx *ctx, const bsk_notice_kind *kind, bsk_pid subject);

/* By its owner. NULL is ignored. */
void bsk_notice_cancel(bsk_ctx *ctx, bsk_notice *notice);
void bsk_notices_cancel_all(bsk_ctx *ctx);

/* False if it is queued already. Otherwise the caller may fill in the payload, and must send it. */
bool bsk_notice_claim(bsk_notice *notice);
void bsk_notice_send(bsk_runtime *rt, bsk_notice *claimed);

/* Sends it unless it is queued already. */
void bsk_notice_ring(bsk_runtime *rt, bsk_notice *notice);

/* For a notice that is sent many times: lets it be claimed again. Call it on arrival, before
 * looking at what it announces. */
void bsk_notice_reset(bsk_notice *notice);

/* Gives its payload to the owner's handler. */
bsk_err bsk_notice_handle(bsk_ctx *ctx, bsk_notice *notice);

/* The `arrive` of a notice that is sent many times, with the same payload. */
bsk_err bsk_notice_repeat(bsk_ctx *ctx, bsk_notice *notice);

/* The work cycle calls this when the notice's turn comes. */
bsk_err bsk_notice_arrive(bsk_ctx *ctx, bsk_notice *notice);

#endif
