/* Timers and descriptors: the sources of events that bsk_poll looks after. */
#ifndef BSK_ACTOR_SCHED_POLLER_H
#define BSK_ACTOR_SCHED_POLLER_H

#include "actor/event.h"

bsk_err bsk_poller_open(bsk_runtime *rt);

/* For a scheduler that does not poll. */
bsk_err bsk_poller_start_thread(bsk_runtime *rt);
void bsk_poller_close(bsk_runtime *rt);

/* Sends the event after the delay, and then every period_ns if that is set. */
void bsk_timer_arm(bsk_runtime *rt, bsk_actor_event *event, int64_t delay_ms);
void bsk_timer_disarm(bsk_ctx *ctx, bsk_actor_event *event);

/* Claims the owner's armed event that has this key, or gives NULL. It searches them all. */
bsk_actor_event *bsk_timer_claim(bsk_runtime *rt, bsk_pid owner, struct bsk_actor_event_key key);

/* Sends the event once, when the descriptor is ready for `events`; each call arms it anew. */
bsk_err bsk_descriptor_arm(bsk_runtime *rt, bsk_actor_event *event, int fd, unsigned events);
void bsk_descriptor_disarm(bsk_runtime *rt, bsk_actor_event *event, int fd);

/* One waiting thread at a time may claim the descriptors. Until it releases them they wake no
 * worker, and workers look at them only when a timer is due. */
bool bsk_descriptors_claim(bsk_runtime *rt);
void bsk_descriptors_release(bsk_runtime *rt);

/* For that thread: sends the mail of the ready descriptors, waiting up to `ns` for one. */
void bsk_descriptors_poll(bsk_runtime *rt, int64_t ns);

/* Cuts that thread's waits short, until it calls the second. */
void bsk_descriptors_interrupt(bsk_runtime *rt);
void bsk_descriptors_clear_interrupt(bsk_runtime *rt);

#endif
