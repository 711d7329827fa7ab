/* Mail set aside in advance, so that sending it cannot fail: the one mechanism behind timers,
 * descriptors, watches, bsk_room, the timeouts of asks, and wake-ups.
 *
 * The actor that owns an event makes it, keeps it in a table, and arms it at a source, such as the
 * poller or a watched actor. The source sends the event while holding the source's lock. Cancelling
 * takes the same lock, so a source needs no reference; the table has one, and so has the mailbox
 * while the event is queued. An event that is cancelled while queued is dropped unhandled. */
#ifndef BSK_ACTOR_EVENT_H
#define BSK_ACTOR_EVENT_H

#include "actor/core.h"
#include "base/heap.h"

struct bsk_actor_event {
    bsk_entry entry;
    struct bsk_actor_event_key {
        uint64_t kind;
        bsk_pid subject; /* tells apart an owner's events of one kind */
    } key;
    const bsk_actor_event_kind *kind;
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

static inline void *bsk_actor_event_payload(bsk_actor_event *event) {
    return bsk_payload_of(&event->envelope);
}

/* An event in no table, whose maker has the one reference. A NULL value gives a zeroed payload. */
bsk_err bsk_actor_event_new(bsk_runtime *rt, bsk_pid owner, const bsk_actor_event_kind *kind,
                            bsk_msg msg, bsk_actor_event **out);
void bsk_actor_event_unref(bsk_runtime *rt, bsk_actor_event *event);

/* An event of the calling actor's. It must have none with this kind and subject. */
bsk_err bsk_actor_event_add(bsk_ctx *ctx, const bsk_actor_event_kind *kind, bsk_pid subject,
                            bsk_msg msg, bsk_actor_event **out);
bsk_actor_event *bsk_actor_event_find(bsk_ctx *ctx, const bsk_actor_event_kind *kind,
                                      bsk_pid subject);

/* Only the event's owner may call this. NULL is ignored. */
void bsk_actor_event_cancel(bsk_ctx *ctx, bsk_actor_event *event);
void bsk_actor_events_cancel_all(bsk_ctx *ctx);

/* False if it is queued already. Otherwise the caller may fill in the payload, and must send it. */
bool bsk_actor_event_claim(bsk_actor_event *event);
void bsk_actor_event_send(bsk_runtime *rt, bsk_actor_event *claimed);

/* The `arrive` of an event that is sent many times, with the same payload. */
bsk_err bsk_actor_event_repeat(bsk_ctx *ctx, bsk_actor_event *event);

/* The work cycle calls this when the event's turn comes. */
bsk_err bsk_actor_event_arrive(bsk_ctx *ctx, bsk_actor_event *event);

#endif
