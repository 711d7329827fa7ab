/* A child on another node. Each node has a proxy for the actor that is on the other:
 *
 *     parent ── child's proxy ┄┄ link ┄┄ parent's proxy ── child
 *
 * The child's proxy is an ordinary child of the parent, so the parent waits for it, and strategies
 * include it. It holds the supervision rules, since `decide` cannot cross a link. The parent's
 * proxy is the child's local parent, and passes failures one way and directives the other.
 *
 * The proxies watch each other. Mail between them is lost only when the link ends, and that ends
 * both, so neither needs a timeout. */
#ifndef BSK_ACTOR_REMOTE_CHILDREN_H
#define BSK_ACTOR_REMOTE_CHILDREN_H

#include "actor/core.h"
#include "busker/v1/mail.pb-c.h"

typedef Busker__V1__SpawnChild bsk_spawn_child_mail;
typedef Busker__V1__ChildSpawned bsk_child_spawned_mail;
typedef Busker__V1__ChildFailed bsk_child_failed_mail;
typedef Busker__V1__Supervise bsk_supervise_mail;
BSK_EXTERN_MESSAGE(bsk_spawn_child_mail);
BSK_EXTERN_MESSAGE(bsk_child_spawned_mail);
BSK_EXTERN_MESSAGE(bsk_child_failed_mail);
BSK_EXTERN_MESSAGE(bsk_supervise_mail);

#define BSK_ACTION(name) BUSKER__V1__SUPERVISE__ACTION__##name

/* On the parent's node. */

/* Spawns the proxy as the caller's child. Ask it a bsk_spawn_mail next: it spawns that on `node`,
 * and answers with bsk_found. */
bsk_err bsk_child_proxy_spawn(bsk_ctx *ctx, bsk_node node, const bsk_actor_type *type,
                              const bsk_supervision *supervision, int64_t timeout_ms, bsk_pid *out);

/* Passes the proxy's signals on to its child. */
void bsk_child_proxy_signalled(bsk_ctx *ctx, unsigned signals);

/* On the child's node. */

/* Spawns the child under a new proxy for `child.remote_parent`. If that succeeds, it answers the
 * SpawnChild in hand. */
bsk_err bsk_parent_proxy_spawn(bsk_ctx *ctx, bsk_spawn_args child);

/* By a child that has failed: it handles no mail until its parent's node has decided. */
void bsk_await_directive(bsk_ctx *ctx, const bsk_error *failure);

#endif
