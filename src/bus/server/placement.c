#include "bus/server/placement.h"

#include "actor/internal.h"
#include "bus/protocol/address.h"
#include "bus/server/app_logs.h"

/* A partition's stream runs on the partition's owner, if that has one. */
bsk_pid bsk_channel_owner(bsk_cluster *cluster, bsk_bytes address) {
    bsk_node writer = bsk_app_log_writer(cluster, address);
    return writer ? bsk_cluster_service(cluster, BSK_BUS_ROLE, writer)
                  : bsk_cluster_owner(cluster, BSK_BUS_ROLE, address);
}

static void refuse(bsk_ctx *ctx, bsk_err code, const char *reason) {
    bsk_refuse(ctx, bsk_defer(ctx), bsk_fail(code, "%s", reason));
}

/* A joining node takes no publishers until the other nodes' subscribers have reached it, or they
 * would miss its messages. */
static bool topic_passes_on(bsk_ctx *ctx, const bsk_bus_config *bus, const bsk_open_mail *open) {
    if (open->consume ? open->routed : bus->cluster->announced) return false;
    if (open->consume) bsk_topic_fan_in_open(ctx, bus);
    else refuse(ctx, BSK_ECLOSED, "this node is still joining its cluster");
    return true;
}

bool bsk_open_passes_on(bsk_ctx *ctx, const bsk_bus_config *bus, const bsk_open_mail *open) {
    bsk_cluster *cluster = bus->cluster;
    bsk_bytes address = bsk_from_proto(open->address);
    bsk_parsed_address parsed;
    bsk_address_parse(address, true, &parsed);
    if (parsed.kind == BSK_TOPIC) return topic_passes_on(ctx, bus, open);
    bsk_pid owner = bsk_channel_owner(cluster, address);
    if (bsk_pid_equal(owner, bsk_parent(ctx))) return false;
    if (!(ctx->message->flags & BSK_MAIL_ASK)) return true;
    if (owner.node && !open->routed) bsk_session_proxy_open(ctx, bus, owner, open);
    else if (owner.node) refuse(ctx, BSK_ECLOSED, "the nodes disagree on its owner");
    else if (bsk_cluster_in_touch(cluster)) refuse(ctx, BSK_ECLOSED, "it has no owner for now");
    else refuse(ctx, BSK_EELSEWHERE, BSK_OUT_OF_TOUCH);
    return true;
}

void bsk_session_actor_spawn(bsk_ctx *ctx, bsk_state state) {
    bsk_pid pid;
    bsk_err err = bsk_spawn_service(
        ctx->rt, state,
        BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_GUESTS, .mailbox = BSK_UNBOUNDED), &pid);
    if (!err && (err = bsk_forward_with(ctx, pid, BSK_MAIL_ROUTED))) bsk_stop(ctx, pid);
    if (err) bsk_refuse(ctx, bsk_defer(ctx), err);
}
