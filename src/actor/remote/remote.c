#include "actor/remote/remote.h"

#include "actor/post.h"
#include "actor/remote/peer.h"
#include "actor/watch.h"
#include <busker/dispatcher.h>

#define NO_DISPATCHER "this runtime has no network"

bsk_err bsk_remote_open(bsk_runtime *rt) {
    rt->remote = bsk_zalloc(&rt->mem, sizeof *rt->remote);
    if (!rt->remote) return bsk_no_memory();
    for (size_t i = 0; i < BSK_SHARDS; i++) bsk_mutex_init(&rt->remote->shards[i].lock);
    return BSK_OK;
}

void bsk_remote_close(bsk_runtime *rt) {
    for (size_t i = 0; rt->remote && i < BSK_SHARDS; i++)
        bsk_buffer_free(&rt->remote->shards[i].spare, &rt->mem);
    bsk_free(&rt->mem, rt->remote);
}

bsk_err bsk_peer_get(bsk_runtime *rt, bsk_shard *shard, bsk_node node, bsk_peer **out) {
    static const bsk_actor_event_kind wakeup_kind = {.arrive = bsk_actor_event_repeat};
    *out = bsk_peer_find(shard, node);
    if (*out) return BSK_OK;
    bsk_pid dispatcher = {rt->node, atomic_load(&rt->remote->dispatcher)};
    if (!dispatcher.id) return BSK_EUNREACHABLE;
    bsk_peer *peer = bsk_zalloc(&rt->mem, sizeof *peer);
    bsk_msg outgoing = BSK_MSG(bsk_outgoing, &(bsk_outgoing){node});
    if (!peer || bsk_actor_event_new(rt, dispatcher, &wakeup_kind, outgoing, &peer->wakeup)) {
        bsk_free(&rt->mem, peer);
        return bsk_no_memory();
    }
    peer->node = node;
    peer->clock_offset_ms = BSK_NO_CLOCK;
    peer->serial = atomic_fetch_add(&rt->remote->links_made, 1);
    bsk_table_add(&shard->peers, &rt->mem, &peer->entry, BSK_KEY(peer->node));
    *out = peer;
    return BSK_OK;
}

static void wake_dispatcher(bsk_runtime *rt, bsk_peer *peer) {
    if (!peer->dispatcher_woken) bsk_actor_event_signal(rt, peer->wakeup);
    peer->dispatcher_woken = true;
}

void bsk_peer_tell(bsk_runtime *rt, bsk_peer *peer, const bsk_mail_head *head, bsk_bytes body) {
    uint8_t *out = bsk_outbox_add(&peer->outbox, &rt->mem, head, body.size);
    if (out) bsk_put(out, body);
    else peer->broken = true;
    wake_dispatcher(rt, peer);
}

static bsk_target *get_target(bsk_runtime *rt, bsk_peer *peer, uint64_t id) {
    bsk_target *target = BSK_TABLE_FIND(&peer->targets, BSK_KEY(id), bsk_target);
    if (target || !(target = bsk_zalloc(&rt->mem, sizeof *target))) return target;
    target->id = id;
    bsk_table_add(&peer->targets, &rt->mem, &target->entry, BSK_KEY(target->id));
    return target;
}

static void drop_if_unused(bsk_runtime *rt, bsk_peer *peer, bsk_target *target) {
    if (target->credit_used || target->observers.first) return;
    bsk_table_remove(&peer->targets, &rt->mem, &target->entry);
    bsk_free(&rt->mem, target);
}

static bool is_watch(const bsk_actor_event *event) {
    return event->envelope.type == BSK_TYPE(bsk_down);
}

static void add_observer(bsk_peer *peer, bsk_target *target, bsk_actor_event *event) {
    bsk_item *after = bsk_awaits_room(event) ? NULL : target->observers.last;
    bsk_list_insert(&target->observers, after, &event->item);
    event->source = target;
    if (is_watch(event) && ++target->watch_count == 1) peer->watched++;
}

static void remove_observer(bsk_peer *peer, bsk_target *target, bsk_actor_event *event) {
    bsk_list_remove(&target->observers, &event->item);
    event->source = NULL;
    if (is_watch(event) && --target->watch_count == 0) peer->watched--;
}

static bsk_mail_head head_of(bsk_pid to, const bsk_message *message) {
    bsk_mail_head head = {.kind = BSK_KIND(MESSAGE),
                          .credited = !(message->flags & BSK_MAIL_EXEMPT),
                          .to = to.id,
                          .from = message->sender.id,
                          .type = bsk_wire_name(message->msg.type)};
    if (message->flags & (BSK_MAIL_ASK | BSK_MAIL_ANSWER)) {
        head.kind = message->flags & BSK_MAIL_ASK ? BSK_KIND(ASK) : BSK_KIND(ANSWER);
        head.ask = message->ask;
    }
    return head;
}

/* While any credit is left, one more message of any size is admitted, so none is ever stuck. */
static bsk_err enqueue(bsk_runtime *rt, bsk_peer *peer, const bsk_mail_head *head, bsk_msg msg,
                       size_t size, bsk_actor_event *request) {
    if (peer->max_message_bytes && size > peer->max_message_bytes)
        return bsk_fail(BSK_ETOOBIG, "%zu bytes are past the receiver's max_message_bytes of %zu",
                        size, peer->max_message_bytes);
    bsk_target *target = head->credited ? get_target(rt, peer, head->to) : NULL;
    if (head->credited && !target) return BSK_ENOMEM;
    if (target && target->credit_used >= rt->options.credit_bytes) return BSK_EFULL;
    uint8_t *body = bsk_outbox_add(&peer->outbox, &rt->mem, head, size);
    if (!body) {
        if (target) drop_if_unused(rt, peer, target);
        return BSK_ENOMEM;
    }
    bsk_value_encode(msg, body);
    if (target) target->credit_used += size + BSK_CREDIT_PER_MESSAGE;
    if (target && request) add_observer(peer, target, request);
    wake_dispatcher(rt, peer);
    return BSK_OK;
}

static bsk_err post(bsk_ctx *ctx, bsk_pid to, const bsk_message *message,
                    bsk_actor_event *request) {
    bsk_runtime *rt = ctx->rt;
    size_t size;
    bsk_err err = bsk_value_encoded_size(message->msg, &size);
    if (err) return err;
    if (size > rt->options.max_message_bytes)
        return bsk_fail(BSK_ETOOBIG, "a %s of %zu bytes is past the limit of %zu",
                        message->msg.type->name, size, rt->options.max_message_bytes);
    bsk_mail_head head = head_of(to, message);
    bsk_peer *peer;
    bsk_shard *shard = bsk_shard_lock(rt, to.node);
    err = bsk_peer_get(rt, shard, to.node, &peer);
    if (!err) err = enqueue(rt, peer, &head, message->msg, size, request);
    if (err == BSK_ENOMEM && peer && head.kind == BSK_KIND(ANSWER)) {
        peer->broken = true; /* only the link's end can now end the ask */
        wake_dispatcher(rt, peer);
    }
    bsk_shard_unlock(shard);
    if (err == BSK_ENOMEM) return bsk_no_memory();
    if (err == BSK_ETOOBIG) return err;
    if (err == BSK_EFULL) return bsk_fail(err, "%s has no credit left", bsk_pid_print(to).text);
    if (err) bsk_undelivered(ctx, to, message, err, NO_DISPATCHER);
    return BSK_OK;
}

bsk_err bsk_remote_post(bsk_ctx *ctx, bsk_pid to, const bsk_message *message) {
    return post(ctx, to, message, NULL);
}

bsk_err bsk_remote_ask(bsk_ctx *ctx, bsk_actor_event *request, const bsk_message *message) {
    return post(ctx, request->target, message, request);
}

bsk_err bsk_remote_control(bsk_ctx *ctx, bsk_pid to, bsk_mail_kind kind) {
    bsk_peer *peer;
    bsk_shard *shard = bsk_shard_lock(ctx->rt, to.node);
    bsk_err err = bsk_peer_get(ctx->rt, shard, to.node, &peer);
    bsk_mail_head head = {.kind = kind, .to = to.id, .from = ctx->self.id};
    if (!err) bsk_peer_tell(ctx->rt, peer, &head, (bsk_bytes){0});
    bsk_shard_unlock(shard);
    return err == BSK_EUNREACHABLE ? bsk_fail(err, NO_DISPATCHER) : err;
}

static bool has_room(const bsk_runtime *rt, const bsk_target *target) {
    return target->credit_used <= rt->options.credit_bytes / 2;
}

static bsk_err observe(bsk_runtime *rt, bsk_peer *peer, bsk_actor_event *event) {
    bsk_target *target = get_target(rt, peer, event->target.id);
    if (!target) return bsk_no_memory();
    if (bsk_awaits_room(event) && has_room(rt, target)) {
        bsk_actor_event_signal(rt, event);
        drop_if_unused(rt, peer, target);
        return BSK_OK;
    }
    add_observer(peer, target, event);
    bsk_mail_head watch = {.kind = BSK_KIND(WATCH), .to = target->id};
    if (is_watch(event) && target->watch_count == 1)
        bsk_peer_tell(rt, peer, &watch, (bsk_bytes){0});
    return BSK_OK;
}

bsk_err bsk_remote_observe(bsk_ctx *ctx, bsk_actor_event *event) {
    bsk_peer *peer;
    bsk_shard *shard = bsk_shard_lock(ctx->rt, event->target.node);
    bsk_err err = bsk_peer_get(ctx->rt, shard, event->target.node, &peer);
    if (!err) err = observe(ctx->rt, peer, event);
    bsk_shard_unlock(shard);
    if (err != BSK_EUNREACHABLE) return err;
    bsk_down end = {event->target, BSK_END_UNREACHABLE, err, NO_DISPATCHER};
    if (bsk_actor_event_claim(event)) bsk_tell_observer(ctx, event, &end);
    return BSK_OK;
}

void bsk_remote_unobserve(bsk_runtime *rt, bsk_actor_event *event) {
    bsk_shard *shard = bsk_shard_lock(rt, event->target.node);
    bsk_target *target = event->source;
    if (target) {
        bsk_peer *peer = bsk_peer_find(shard, event->target.node);
        remove_observer(peer, target, event);
        bsk_mail_head unwatch = {.kind = BSK_KIND(UNWATCH), .to = target->id};
        if (is_watch(event) && target->watch_count == 0)
            bsk_peer_tell(rt, peer, &unwatch, (bsk_bytes){0});
        drop_if_unused(rt, peer, target);
    }
    bsk_shard_unlock(shard);
}

size_t bsk_remote_watched(bsk_runtime *rt, bsk_node node) {
    bsk_shard *shard = bsk_shard_lock(rt, node);
    const bsk_peer *peer = bsk_peer_find(shard, node);
    size_t count = peer ? peer->watched : 0;
    bsk_shard_unlock(shard);
    return count;
}

bsk_err bsk_link_limit(bsk_ctx *ctx, bsk_node node, size_t max_message_bytes) {
    bsk_peer *peer;
    bsk_shard *shard = bsk_shard_lock(ctx->rt, node);
    bsk_err err = bsk_peer_get(ctx->rt, shard, node, &peer);
    if (!err) peer->max_message_bytes = max_message_bytes;
    bsk_shard_unlock(shard);
    return err;
}

bsk_err bsk_link_set_clock_offset(bsk_ctx *ctx, bsk_node node, int64_t offset_ms) {
    bsk_peer *peer;
    bsk_shard *shard = bsk_shard_lock(ctx->rt, node);
    bsk_err err = bsk_peer_get(ctx->rt, shard, node, &peer);
    if (!err) peer->clock_offset_ms = offset_ms;
    bsk_shard_unlock(shard);
    return err;
}

int64_t bsk_time_of_sender(bsk_ctx *ctx, uint64_t their_ms) {
    int64_t now_ms = bsk_now_ms(ctx), offset_ms = ctx->message->clock_offset_ms, own_ms;
    if (!their_ms || offset_ms == BSK_NO_CLOCK ||
        __builtin_add_overflow(their_ms, offset_ms, &own_ms))
        return now_ms;
    return BSK_MIN(BSK_MAX(own_ms, 1), now_ms);
}

void bsk_peer_credit_returned(bsk_runtime *rt, bsk_peer *peer, uint64_t id, uint64_t credit) {
    bsk_target *target = BSK_TABLE_FIND(&peer->targets, BSK_KEY(id), bsk_target);
    if (!target) return;
    target->credit_used -= BSK_MIN(credit, target->credit_used);
    BSK_FOR_EACH (bsk_actor_event, event, &target->observers, item) {
        if (!bsk_awaits_room(event) || !has_room(rt, target)) break;
        remove_observer(peer, target, event);
        bsk_actor_event_signal(rt, event);
    }
    drop_if_unused(rt, peer, target);
}

void bsk_target_ended(bsk_ctx *ctx, bsk_peer *peer, bsk_target *target, const bsk_down *end,
                      bool everyone) {
    BSK_FOR_EACH (bsk_actor_event, event, &target->observers, item) {
        if (!everyone && !is_watch(event)) continue;
        remove_observer(peer, target, event);
        if (bsk_actor_event_claim(event)) bsk_tell_observer(ctx, event, end);
    }
    if (everyone) target->credit_used = 0;
    drop_if_unused(ctx->rt, peer, target);
}
