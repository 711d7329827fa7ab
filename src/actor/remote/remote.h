/* Mail, watches and asks between nodes. This folder makes and reads byte streams; a dispatcher
 * (net/, or hub.c in memory) carries them. It may use the rest of actor/, and base/.
 *
 * A sender encodes straight into the other node's outbox, on its own thread, under the lock of that
 * node's shard. The dispatcher actor takes whatever has gathered. inbound.h has the other way. */
#ifndef BSK_ACTOR_REMOTE_REMOTE_H
#define BSK_ACTOR_REMOTE_REMOTE_H

#include "actor/event.h"
#include "busker/v1/mail.pb-c.h"

typedef Busker__V1__Mail__Kind bsk_mail_kind;
#define BSK_KIND(name) BUSKER__V1__MAIL__KIND__##name

bsk_err bsk_remote_open(bsk_runtime *rt);
void bsk_remote_close(bsk_runtime *rt);

bsk_err bsk_remote_post(bsk_ctx *ctx, bsk_pid to, const bsk_message *message);

/* Posts to request->target, and arms the request to be sent if that very link ends. */
bsk_err bsk_remote_ask(bsk_ctx *ctx, bsk_actor_event *request, const bsk_message *message);

/* STOP, POISON or FINISH. */
bsk_err bsk_remote_control(bsk_ctx *ctx, bsk_pid to, bsk_mail_kind kind);

/* As bsk_observe, for an event->target on another node. */
bsk_err bsk_remote_observe(bsk_ctx *ctx, bsk_actor_event *event);
void bsk_remote_unobserve(bsk_runtime *rt, bsk_actor_event *event);

#endif
