/* A topic's subscriber in a cluster. A publish goes only to its own node's topics, so the fan-in
 * subscribes on every node, and joins what comes into the one session that its client has. Each
 * node grants it a window, and applies the subscriber's patience as it would to any other. */
#include "actor/internal.h"
#include "bus/server/placement.h"
#include <busker/consumer.h>

enum { OPEN_MS = 1000, RETRY_MS = 250 };

typedef struct {
    bsk_item item;
    bsk_pid router, channel; /* the second while its session is open */
    uint64_t request;        /* the tag, while it is opening */
    int64_t retry_ms;
    bool tried;                /* an Open has been answered, or has failed */
    bool out_of_reach, warned; /* `warned`: the client has been sent a gap for this */
    bool has_left; /* in good order, so nothing is lost if it cannot be reached from now on */
    uint64_t window_used;
    uint32_t errors_unread;
} upstream;

typedef struct {
    bsk_cluster *cluster;
    bsk_pid router;
    bsk_caller client;       /* with an ask until it has been answered */
    bsk_caller membership;   /* with an ask while it waits for new nodes to be tried */
    bsk_open_mail *open;     /* shared */
    bsk_opened_mail *opened; /* shared: this node's answer */
    uint64_t messages_left, next_tag, requests, max_handles;
    bool overflowed;
    bsk_list upstreams;
    bsk_alarm alarm;
} fan_in;
static BSK_MESSAGE(fan_in);

static bsk_err send_to(bsk_ctx *ctx, bsk_pid to, bsk_msg mail) {
    return bsk_send_exempt(ctx, bsk_self(ctx), to, mail);
}

static bsk_err send_gap(bsk_ctx *ctx, const fan_in *self) {
    bsk_error_mail gap = BUSKER__V1__CHANNEL_ERROR__INIT;
    gap.kind = BUSKER__V1__CHANNEL_ERROR__KIND__GAP;
    gap.text = bsk_to_proto(bsk_text("a node of the cluster was out of reach"));
    return send_to(ctx, self->client.pid, BSK_MSG(bsk_error_mail, &gap));
}

static void confirm(bsk_ctx *ctx, fan_in *self) {
    if (self->membership.ask) bsk_answer(ctx, self->membership, BSK_MSG(bsk_none, &(bsk_none){0}));
    self->membership.ask = 0;
}

static bsk_err warn_if_due(bsk_ctx *ctx, const fan_in *self, upstream *of) {
    if (self->client.ask || !of->out_of_reach || of->warned || of->has_left) return BSK_OK;
    of->warned = true;
    return send_gap(ctx, self);
}

static bsk_err add_upstream(bsk_ctx *ctx, fan_in *self, bsk_pid router) {
    BSK_FOR_EACH (upstream, each, &self->upstreams, item)
        if (bsk_pid_equal(each->router, router)) return BSK_OK;
    upstream *added = bsk_zalloc(bsk_allocator_of(ctx->rt), sizeof *added);
    if (!added) return bsk_no_memory();
    added->router = router;
    bsk_list_append(&self->upstreams, &added->item);
    return BSK_OK;
}

/* A node that has left the member list is heard for as long as its session lasts. One that was out
 * of reach may have taken publishes since the client was warned, so the client is warned again. */
static bsk_err tick_upstream(bsk_ctx *ctx, fan_in *self, upstream *each) {
    bool was_warned = each->warned;
    bsk_err err = warn_if_due(ctx, self, each);
    if (err || each->channel.node || each->request) return err;
    if (!bsk_pid_equal(each->router, self->router) &&
        !bsk_pid_equal(each->router,
                       bsk_cluster_service(self->cluster, BSK_BUS_ROLE, each->router.node))) {
        if (was_warned) err = send_gap(ctx, self);
        bsk_list_remove(&self->upstreams, &each->item);
        bsk_free(bsk_allocator_of(ctx->rt), each);
        return err;
    }
    if (each->retry_ms > bsk_now_ms(ctx)) return bsk_alarm_set(ctx, &self->alarm, each->retry_ms);
    each->request = ++self->requests;
    return bsk_request(ctx, each->router, BSK_MSG(bsk_open_mail, self->open), OPEN_MS,
                       each->request);
}

/* The client's Open is answered once every node has been tried. */
static bsk_err tick(bsk_ctx *ctx, fan_in *self) {
    bsk_err err = BSK_OK;
    BSK_FOR_EACH (upstream, each, &self->upstreams, item)
        if (!err) err = tick_upstream(ctx, self, each);
    if (err) return err;
    BSK_FOR_EACH (upstream, each, &self->upstreams, item)
        if (!each->tried) return BSK_OK;
    confirm(ctx, self);
    if (!self->client.ask) return BSK_OK;
    err = bsk_answer(ctx, self->client, BSK_MSG(bsk_opened_mail, self->opened));
    if (err) return err;
    self->client.ask = 0;
    return tick(ctx, self);
}

static bsk_err on_member_list(bsk_ctx *ctx, fan_in *self, const bsk_member_list_changed *changed) {
    (void)changed;
    bsk_caller membership = bsk_defer(ctx);
    if (membership.ask) {
        confirm(ctx, self);
        self->membership = membership;
    }
    bsk_member_list *member_list = bsk_cluster_member_list(self->cluster);
    bsk_err err = add_upstream(ctx, self, self->router);
    for (size_t i = 0; !err && member_list && i < member_list->n_members; i++) {
        bsk_pid router = bsk_member_record_service(member_list->members[i], BSK_BUS_ROLE);
        if (router.node) err = add_upstream(ctx, self, router);
    }
    bsk_release(member_list);
    return err ? err : tick(ctx, self);
}

static bsk_err on_open(bsk_ctx *ctx, fan_in *self, const bsk_open_mail *open) {
    if (!bsk_came_by_router(ctx)) return BSK_OK;
    self->client = bsk_defer(ctx);
    self->messages_left = open->has_limit ? open->limit : UINT64_MAX;
    void *copy;
    bsk_err err = bsk_watch_client(ctx, self->client.pid, open, self->max_handles);
    if (!err) err = bsk_shared_new(bsk_allocator_of(ctx->rt), BSK_MSG(bsk_open_mail, open), &copy);
    if (err) {
        bsk_refuse(ctx, self->client, err);
        self->client.ask = 0;
        return bsk_stop(ctx, bsk_self(ctx));
    }
    self->open = copy;
    self->open->routed = self->open->relays_addresses = true;
    err = bsk_cluster_listen_and_confirm(ctx, self->cluster);
    return err ? err : on_member_list(ctx, self, NULL);
}

static upstream *upstream_with(const fan_in *self, bsk_pid channel, uint64_t request) {
    BSK_FOR_EACH (upstream, each, &self->upstreams, item)
        if (request ? each->request == request
                    : channel.node && bsk_pid_equal(each->channel, channel))
            return each;
    return NULL;
}

static bsk_err on_opened(bsk_ctx *ctx, fan_in *self, const bsk_opened_mail *opened) {
    upstream *from = upstream_with(self, BSK_NO_PID, bsk_tag(ctx));
    if (!from) return BSK_OK;
    bsk_err err = opened->late && !self->client.ask ? send_gap(ctx, self) : BSK_OK;
    *from = (upstream){from->item, from->router, .channel = bsk_sender(ctx), .tried = true};
    void *copy = self->opened;
    if (!err && !copy && bsk_pid_equal(from->router, self->router))
        err = bsk_shared_new(bsk_allocator_of(ctx->rt), BSK_MSG(bsk_opened_mail, opened), &copy);
    self->opened = copy;
    if (!err) err = bsk_watch(ctx, from->channel);
    return err ? err : tick(ctx, self);
}

/* A node that refuses, or ends in good order, has sent all that it acked. */
static bsk_err lose_upstream(bsk_ctx *ctx, fan_in *self, upstream *lost, bool out_of_reach) {
    if (bsk_pid_equal(lost->router, self->router)) return bsk_stop(ctx, bsk_self(ctx));
    *lost = (upstream){lost->item,
                       lost->router,
                       .retry_ms = bsk_now_ms(ctx) + RETRY_MS,
                       .tried = true,
                       .out_of_reach = out_of_reach,
                       .warned = lost->warned,
                       .has_left = lost->has_left};
    return tick(ctx, self);
}

static bsk_err on_error(bsk_ctx *ctx, fan_in *self, const bsk_error *error) {
    upstream *from = upstream_with(self, BSK_NO_PID, bsk_tag(ctx));
    bool closing = error->code == BSK_ECLOSED || error->code == BSK_ENOACTOR;
    if (from && bsk_pid_equal(from->router, self->router)) {
        bsk_answer(ctx, self->client, BSK_MSG(bsk_error, error));
        self->client.ask = 0;
    }
    return from ? lose_upstream(ctx, self, from, !closing) : BSK_OK;
}

static bsk_err on_down(bsk_ctx *ctx, fan_in *self, const bsk_down *down) {
    upstream *from = upstream_with(self, down->pid, 0);
    if (!from) return bsk_stop(ctx, bsk_self(ctx));
    from->has_left = !down->code;
    return lose_upstream(ctx, self, from, down->code);
}

static bsk_err return_credit(bsk_ctx *ctx, const upstream *to, uint64_t freed,
                             uint32_t errors_read) {
    bsk_settle_mail settle = BUSKER__V1__SETTLE__INIT;
    settle.freed = freed;
    settle.errors_read = errors_read;
    return send_to(ctx, to->channel, BSK_MSG(bsk_settle_mail, &settle));
}

static bsk_err on_deliver(bsk_ctx *ctx, fan_in *self, const bsk_deliver_mail *mail) {
    upstream *from = upstream_with(self, bsk_sender(ctx), 0);
    if (!from) return BSK_OK;
    if (self->client.ask || !self->messages_left) return return_credit(ctx, from, mail->cost, 0);
    bsk_deliver_mail passed = *mail;
    passed.slice.count = (uint32_t)BSK_MIN(mail->slice.count, self->messages_left);
    passed.first_tag = self->next_tag;
    self->next_tag += passed.slice.count;
    self->messages_left -= passed.slice.count;
    from->window_used += mail->cost;
    return bsk_send_to_client(ctx, self->client.pid, BSK_MSG(bsk_deliver_mail, &passed),
                              &self->overflowed);
}

static bsk_err on_channel_error(bsk_ctx *ctx, fan_in *self, const bsk_error_mail *mail) {
    upstream *from = upstream_with(self, bsk_sender(ctx), 0);
    bool published = mail->kind == BUSKER__V1__CHANNEL_ERROR__KIND__PUBLISHED;
    if (!from) return BSK_OK;
    if (self->client.ask) return return_credit(ctx, from, 0, published);
    from->errors_unread += published;
    return send_to(ctx, self->client.pid, BSK_MSG(bsk_error_mail, mail));
}

/* What the client frees goes to the upstreams in turn, so that none is starved. */
static bsk_err on_settle(bsk_ctx *ctx, fan_in *self, const bsk_settle_mail *settle) {
    if (self->client.ask || !bsk_pid_equal(bsk_sender(ctx), self->client.pid)) return BSK_OK;
    uint64_t freed = settle->freed;
    uint32_t errors_read = settle->errors_read;
    bsk_err err = BSK_OK;
    BSK_FOR_EACH (upstream, each, &self->upstreams, item) {
        uint64_t its_freed = BSK_MIN(freed, each->window_used);
        uint32_t its_errors = BSK_MIN(errors_read, each->errors_unread);
        freed -= its_freed;
        each->window_used -= its_freed;
        errors_read -= its_errors;
        each->errors_unread -= its_errors;
        if (!err && each->channel.node) err = return_credit(ctx, each, its_freed, its_errors);
    }
    bsk_item *first = self->upstreams.first;
    bsk_list_remove(&self->upstreams, first);
    bsk_list_append(&self->upstreams, first);
    bsk_settled_mail settled = BUSKER__V1__SETTLED__INIT;
    settled.serial = settle->serial;
    return err || !settled.serial
               ? err
               : send_to(ctx, self->client.pid, BSK_MSG(bsk_settled_mail, &settled));
}

static bsk_err on_close(bsk_ctx *ctx, fan_in *self, const bsk_close_mail *close_mail) {
    (void)close_mail;
    bool ours =
        bsk_pid_equal(bsk_sender(ctx), self->client.pid) || upstream_with(self, bsk_sender(ctx), 0);
    return ours ? bsk_stop(ctx, bsk_self(ctx)) : BSK_OK;
}

static bsk_err on_alarm(bsk_ctx *ctx, fan_in *self, const bsk_alarm_rang *rang) {
    (void)rang;
    bsk_alarm_heard(&self->alarm);
    return tick(ctx, self);
}

static bsk_err on_stopping(bsk_ctx *ctx, fan_in *self, const bsk_stopping *stopping) {
    (void)stopping;
    confirm(ctx, self);
    if (self->client.ask)
        bsk_refuse(ctx, self->client, bsk_fail(BSK_ECLOSED, "the bus is shutting down"));
    BSK_FOR_EACH (upstream, each, &self->upstreams, item) bsk_free(bsk_allocator_of(ctx->rt), each);
    bsk_release(self->open);
    bsk_release(self->opened);
    return BSK_OK;
}

BSK_ACTOR(bsk_topic_fan_in, fan_in, (bsk_deliver_mail, on_deliver), (bsk_settle_mail, on_settle),
          (bsk_error_mail, on_channel_error), (bsk_opened_mail, on_opened), (bsk_error, on_error),
          (bsk_down, on_down), (bsk_close_mail, on_close), (bsk_open_mail, on_open),
          (bsk_member_list_changed, on_member_list), (bsk_alarm_rang, on_alarm),
          (bsk_stopping, on_stopping));

void bsk_topic_fan_in_open(bsk_ctx *ctx, const bsk_bus_config *bus) {
    bsk_session_actor_spawn(
        ctx, BSK_STATE(bsk_topic_fan_in, &(fan_in){.cluster = bus->cluster,
                                                   .router = bsk_parent(ctx),
                                                   .max_handles = bus->max_handles}));
}
