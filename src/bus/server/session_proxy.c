/* Carries a session whose channel runs on another node. It passes the Open to the owner, and then
 * relays the session's mail both ways. It buffers nothing: if the client or the channel ends, so
 * does the proxy, and the client opens again. */
#include "actor/internal.h"
#include "bus/server/placement.h"
#include "rpc/proxy.h"

typedef struct {
    bsk_cluster *cluster;
    bsk_rpc_proxy proxy; /* from the client to the owner's router */
    bsk_pid router;      /* this node's */
    bsk_pid channel;
    uint64_t max_handles;
    bool inspects, overflowed;
    char address[BSK_NAME_MAX + 1];
} session_proxy;
static BSK_MESSAGE(session_proxy);

static bsk_err end(bsk_ctx *ctx) {
    return bsk_stop(ctx, bsk_self(ctx));
}

static bsk_err ask_owner(bsk_ctx *ctx, bsk_rpc *rpc) {
    bsk_open_mail routed = *(const bsk_open_mail *)ctx->message->msg.value; /* in on_open */
    routed.routed = true;
    return bsk_request(ctx, rpc->owner, BSK_MSG(bsk_open_mail, &routed), BSK_FOREVER, rpc->tag);
}

static bsk_err on_open(bsk_ctx *ctx, session_proxy *self, const bsk_open_mail *open) {
    if (!bsk_came_by_router(ctx)) return BSK_OK;
    self->proxy.caller = bsk_defer(ctx);
    self->inspects = open->inspect;
    self->proxy.rpc.at_most_once = bsk_open_acts_once(open);
    bsk_err err = open->inspect /* the caller may be a plain thread */
                      ? BSK_OK
                      : bsk_watch_client(ctx, self->proxy.caller.pid, open, self->max_handles);
    if (err) return bsk_rpc_proxy_refuse(ctx, &self->proxy, err);
    err = bsk_watch(ctx, self->router);
    if (!err) err = bsk_watch(ctx, self->proxy.rpc.to);
    if (!err) err = bsk_cluster_listen(ctx, self->cluster);
    return err ? err : bsk_rpc_start(ctx, &self->proxy.rpc);
}

static bsk_err on_answer(bsk_ctx *ctx, session_proxy *self, bsk_msg answer) {
    const bsk_type *begins_session = self->inspects ? NULL : BSK_TYPE(bsk_opened_mail);
    bsk_err err = bsk_rpc_proxy_receive(ctx, &self->proxy, answer, begins_session);
    if (err || answer.type != begins_session) return err;
    self->channel = bsk_sender(ctx);
    return bsk_watch(ctx, self->channel);
}

static bsk_err on_mail(bsk_ctx *ctx, session_proxy *self, const bsk_any *mail) {
    if (bsk_tag(ctx)) return on_answer(ctx, self, *mail);
    const bsk_down *gone = BSK_AS(bsk_down, *mail);
    if (gone)
        return gone->code == BSK_EUNREACHABLE
                   ? bsk_rpc_proxy_lose_owner(ctx, &self->proxy, gone->text)
                   : end(ctx);
    bool up = bsk_pid_equal(bsk_sender(ctx), self->proxy.caller.pid),
         down = bsk_pid_equal(bsk_sender(ctx), self->channel);
    if (!self->channel.node || !(up || down) || BSK_AS(bsk_error, *mail)) return BSK_OK;
    bsk_expiring_mail space;
    bsk_msg passed = bsk_on_own_clock(ctx, *mail, &space);
    bsk_err err = up ? bsk_send_exempt(ctx, bsk_self(ctx), self->channel, passed)
                     : bsk_send_to_client(ctx, self->proxy.caller.pid, passed, &self->overflowed);
    return err || !BSK_AS(bsk_close_mail, *mail) ? err : end(ctx);
}

/* A former owner that is still a member ends the session itself, once the work in hand is done. One
 * that is not may be frozen, with its link still up. */
static bsk_err on_member_list(bsk_ctx *ctx, session_proxy *self,
                              const bsk_member_list_changed *changed) {
    (void)changed;
    bsk_member_list *member_list = bsk_cluster_member_list(self->cluster);
    bool stays = self->proxy.caller.ask
                     ? bsk_pid_equal(bsk_channel_owner(self->cluster, bsk_text(self->address)),
                                     self->proxy.rpc.to)
                     : bsk_member_list_find(member_list, self->proxy.rpc.to.node) != NULL;
    bsk_release(member_list);
    return stays ? BSK_OK : end(ctx);
}

static bsk_err on_stopping(bsk_ctx *ctx, session_proxy *self, const bsk_stopping *stopping) {
    return bsk_rpc_proxy_on_stopping(ctx, &self->proxy, stopping);
}

BSK_ACTOR(bsk_session_proxy, session_proxy, (bsk_publish_mail, NULL), (bsk_deliver_mail, NULL),
          (bsk_progress_mail, NULL), (bsk_settle_mail, NULL), (bsk_settled_mail, NULL),
          (bsk_any, on_mail), (bsk_outcome_mail, NULL), (bsk_verdict_mail, NULL),
          (bsk_poll_mail, NULL), (bsk_recall_mail, NULL), (bsk_error_mail, NULL),
          (bsk_close_mail, NULL), (bsk_opened_mail, NULL), (bsk_open_mail, on_open),
          (bsk_member_list_changed, on_member_list), (bsk_stopping, on_stopping));

void bsk_session_proxy_open(bsk_ctx *ctx, const bsk_bus_config *bus, bsk_pid owner,
                            const bsk_open_mail *open) {
    session_proxy state = {.cluster = bus->cluster,
                           .router = bsk_parent(ctx),
                           .proxy.rpc = {.to = owner, .ask = ask_owner},
                           .max_handles = bus->max_handles};
    bsk_put(state.address, bsk_from_proto(open->address));
    bsk_session_actor_spawn(ctx, BSK_STATE(bsk_session_proxy, &state));
}
