/* Observing an actor: for its end, or for room in its mailbox. */
#ifndef BSK_ACTOR_WATCH_H
#define BSK_ACTOR_WATCH_H

#include "actor/event.h"

/* Arms an event, whose payload is bsk_down or bsk_room, at the local actor event->target. If that
 * is absent, or is hidden from a remote owner, this returns false. */
bool bsk_observe(bsk_runtime *rt, bsk_actor_event *event);
void bsk_unobserve(bsk_runtime *rt, bsk_actor_event *event);

/* Fills in a claimed event's payload from the way that its target ended, and sends it. */
void bsk_tell_observer(bsk_ctx *ctx, bsk_actor_event *claimed, const bsk_down *end);

static inline bool bsk_awaits_room(const bsk_actor_event *event) {
    return event->envelope.type == BSK_TYPE(bsk_room);
}

/* With the actor's lock held: claims all its observers, for bsk_announce_end. */
bsk_list bsk_take_observers(bsk_actor *actor);
void bsk_announce_end(bsk_ctx *ctx, bsk_list *observers);

/* By the owner: tells those who wait for room, if there is enough. */
void bsk_offer_room(bsk_actor *actor);

#endif
