/* Stands for a channel to its client, and for the client to the channel, on the node between them.
 * It keeps nothing: if either goes, it ends, and the client opens again. */
#include "actor/internal.h"
#include "bus/server/placement.h"

typedef struct {
    bsk_cluster *cluster;
    bsk_pid router, owner; /* this node's, and the channel's */
    bsk_caller client;     /* with an ask until it has been answered */
    bsk_pid channel;
    uint64_t max_handles;
    bool inspects, overflowed;
    bool orders; /* the Open changes something, so its client must not simply ask again */
    char address[BSK_NAME_MAX + 1];
} relay;
static BSK_MESSAGE(relay);

static bsk_err end(bsk_ctx *ctx) {
    return bsk_stop(ctx, bsk_self(ctx));
}

static bsk_err on_open(bsk_ctx *ctx, relay *self, const bsk_open_mail *open) {
    if (!bsk_came_by_router(ctx)) return BSK_OK;
    self->client = bsk_defer(ctx);
    self->inspects = open->inspect;
    self->orders = open->order && !open->order->dry_run;
    bsk_open_mail routed = *open;
    routed.routed = true;
    bsk_err err = open->inspect /* its asker need not be an actor */
                      ? BSK_OK
                      : bsk_watch_client(ctx, self->client.pid, open, self->max_handles);
    if (err) {
        bsk_refuse(ctx, self->client, err);
        self->client.ask = 0;
        return end(ctx);
    }
    err = bsk_watch(ctx, self->router);
    if (!err) err = bsk_watch(ctx, self->owner);
    if (!err) err = bsk_cluster_listen(ctx, self->cluster);
    return err ? err
               : bsk_request(ctx, self->owner, BSK_MSG(bsk_open_mail, &routed), BSK_FOREVER, 1);
}

/* The owner may be cut off from this node alone. */
static bsk_err lose_owner(bsk_ctx *ctx, relay *self, const char *reason) {
    if (self->client.ask)
        bsk_refuse(ctx, self->client,
                   bsk_fail(self->orders ? BSK_EUNKNOWN : BSK_EELSEWHERE,
                            "its owner cannot be reached: %s", reason));
    self->client.ask = 0;
    return end(ctx);
}

static bsk_err on_answer(bsk_ctx *ctx, relay *self, bsk_msg answer) {
    const bsk_error *error = BSK_AS(bsk_error, answer);
    if (error && error->code == BSK_EUNREACHABLE) return lose_owner(ctx, self, error->text);
    bsk_err err = bsk_answer(ctx, self->client, answer);
    if (err) return err;
    self->client.ask = 0;
    self->channel = bsk_sender(ctx);
    return BSK_AS(bsk_opened_mail, answer) && !self->inspects ? bsk_watch(ctx, self->channel)
                                                              : end(ctx);
}

static bsk_err on_mail(bsk_ctx *ctx, relay *self, const bsk_any *mail) {
    if (bsk_tag(ctx)) return on_answer(ctx, self, *mail);
    const bsk_down *gone = BSK_AS(bsk_down, *mail);
    if (gone) return gone->code == BSK_EUNREACHABLE ? lose_owner(ctx, self, gone->text) : end(ctx);
    bool up = bsk_pid_equal(bsk_sender(ctx), self->client.pid),
         down = bsk_pid_equal(bsk_sender(ctx), self->channel);
    if (!self->channel.node || !(up || down) || BSK_AS(bsk_error, *mail)) return BSK_OK;
    bsk_err err = up ? bsk_send_exempt(ctx, bsk_self(ctx), self->channel, *mail)
                     : bsk_send_to_client(ctx, self->client.pid, *mail, &self->overflowed);
    return err || !BSK_AS(bsk_close_mail, *mail) ? err : end(ctx);
}

/* A former owner that is still a member ends the session itself, once the work in hand is done. One
 * that is not may be frozen, with its link still up. */
static bsk_err on_member_list(bsk_ctx *ctx, relay *self, const bsk_member_list_changed *changed) {
    (void)changed;
    bsk_member_list *member_list = bsk_cluster_member_list(self->cluster);
    bool stays =
        self->client.ask
            ? bsk_pid_equal(bsk_channel_owner(self->cluster, bsk_text(self->address)), self->owner)
            : bsk_member_list_member_record(member_list, self->owner.node) != NULL;
    bsk_release(member_list);
    return stays ? BSK_OK : end(ctx);
}

static bsk_err on_stopping(bsk_ctx *ctx, relay *self, const bsk_stopping *stopping) {
    (void)stopping;
    if (self->client.ask)
        bsk_refuse(ctx, self->client,
                   bsk_fail(self->orders ? BSK_EUNKNOWN : BSK_ECLOSED, "its owner has changed"));
    return BSK_OK;
}

BSK_ACTOR(bsk_session_proxy, relay, (bsk_publish_mail, NULL), (bsk_deliver_mail, NULL),
          (bsk_progress_mail, NULL), (bsk_settle_mail, NULL), (bsk_settled_mail, NULL),
          (bsk_any, on_mail), (bsk_outcome_mail, NULL), (bsk_verdict_mail, NULL),
          (bsk_poll_mail, NULL), (bsk_error_mail, NULL), (bsk_close_mail, NULL),
          (bsk_opened_mail, NULL), (bsk_open_mail, on_open),
          (bsk_member_list_changed, on_member_list), (bsk_stopping, on_stopping));

void bsk_session_proxy_open(bsk_ctx *ctx, const bsk_bus_config *bus, bsk_pid owner,
                            const bsk_open_mail *open) {
    relay state = {.cluster = bus->cluster,
                   .router = bsk_parent(ctx),
                   .owner = owner,
                   .max_handles = bus->max_handles};
    bsk_put(state.address, bsk_from_proto(open->address));
    bsk_session_actor_spawn(ctx, BSK_STATE(bsk_session_proxy, &state));
}
