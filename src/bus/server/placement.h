/* Where a channel runs in a cluster. A session that is opened on another node goes through a
 * session proxy there; a topic's subscriber hears every node through a fan-in. */
#ifndef BSK_BUS_SERVER_PLACEMENT_H
#define BSK_BUS_SERVER_PLACEMENT_H

#include "bus/server/channel.h"
#include "cluster/cluster.h"

#define BSK_BUS_ROLE "bus"

/* The router of the node that owns a queue or a stream, or BSK_NO_PID. */
bsk_pid bsk_channel_owner(bsk_cluster *cluster, bsk_bytes address);

/* Only the router checks an Open's address and rights. */
static inline bool bsk_came_by_router(const bsk_ctx *ctx) {
    return ctx->message->flags & BSK_MAIL_ROUTED;
}

/* Passes the current Open on, or refuses it. Returns false if this node's channel is to accept
 * it. */
bool bsk_open_passes_on(bsk_ctx *ctx, const bsk_bus_config *bus, const bsk_open_mail *open);

/* Each spawns an actor that takes over the current Open, and lasts no longer than this node's
 * router. */
void bsk_session_proxy_open(bsk_ctx *ctx, const bsk_bus_config *bus, bsk_pid owner,
                            const bsk_open_mail *open);
void bsk_topic_fan_in_open(bsk_ctx *ctx, const bsk_bus_config *bus);

/* For those two: spawns the actor and hands it the Open. */
void bsk_session_actor_spawn(bsk_ctx *ctx, bsk_state state);

/* In retention_loader.c. */
bsk_err bsk_retention_loader_spawn(const bsk_bus *bus);

#endif
