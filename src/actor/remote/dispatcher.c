/* The dispatcher's side of a link: taking its mail, and ending it. */
#include <busker/dispatcher.h>

#include "actor/post.h"
#include "actor/remote/peer.h"
#include "actor/spawn.h"
#include "actor/watch.h"

enum { LARGEST_SPARE = 2 << 20, LARGEST_IDLE_OUTBOX = 4 << 10 };

BSK_MESSAGE(bsk_outgoing);

static void swap(bsk_buffer *a, bsk_buffer *b) {
    bsk_buffer was = *a;
    *a = *b;
    *b = was;
}

bsk_err bsk_link_take(bsk_ctx *ctx, bsk_node node, bsk_err (*carry)(void *user, bsk_bytes bytes),
                      void *user) {
    bsk_buffer taken = {0};
    bsk_shard *shard = bsk_shard_lock(ctx->rt, node);
    bsk_peer *peer = bsk_peer_find(shard, node);
    bool broken = peer && peer->broken;
    if (peer && !broken && peer->outbox.bytes.size) {
        swap(&taken, &peer->outbox.bytes);
        swap(&peer->outbox.bytes, &shard->spare);
        peer->outbox.last_at = 0;
    }
    if (peer) peer->dispatcher_woken = false;
    bsk_shard_unlock(shard);
    if (broken) return bsk_no_memory();
    if (!taken.size) return BSK_OK;

    bsk_err err = carry(user, bsk_buffer_bytes(&taken));
    bsk_buffer_clear(&taken, &ctx->rt->mem, LARGEST_SPARE);
    bsk_shard_lock(ctx->rt, node);
    if (taken.capacity > shard->spare.capacity) swap(&taken, &shard->spare);
    /* A quiet peer among many keeps no memory, or each would come to hold a large buffer. */
    if (!peer->outbox.bytes.size && shard->peers.count > 1)
        bsk_buffer_clear(&peer->outbox.bytes, &ctx->rt->mem, LARGEST_IDLE_OUTBOX);
    bsk_shard_unlock(shard);
    bsk_buffer_free(&taken, &ctx->rt->mem);
    return err;
}

/* Reports unsent mail as undelivered. An ask is only made a dead letter, since the end of the link
 * has already failed its request. */
static void return_to_senders(bsk_ctx *ctx, const bsk_peer *peer, const char *reason) {
    bsk_reader stream = bsk_reader_of(bsk_buffer_bytes(&peer->outbox.bytes));
    for (bsk_field field; bsk_read_field(&stream, &field);) {
        bsk_mail mail;
        if (!bsk_mail_parse(field.bytes, &mail) || mail.head.kind > BSK_KIND(ANSWER)) continue;
        bsk_message message = bsk_mail_message(&mail, ctx->rt->node);
        if (message.flags & BSK_MAIL_ASK) message.flags = BSK_MAIL_QUIET;
        bsk_pid to = {peer->node, mail.head.to};
        for (size_t i = 0; i < mail.body_count; i++)
            bsk_undelivered(ctx, to, &message, BSK_EUNREACHABLE, reason);
    }
}

void bsk_link_ended(bsk_ctx *ctx, bsk_node node, const char *reason) {
    bsk_runtime *rt = ctx->rt;
    bsk_down end = {.reason = BSK_END_UNREACHABLE, .code = BSK_EUNREACHABLE};
    bsk_copy_line(end.text, sizeof end.text, bsk_text(reason));
    bsk_shard *shard = bsk_shard_lock(rt, node);
    bsk_peer *peer = bsk_peer_find(shard, node);
    if (peer) {
        bsk_table_remove(&shard->peers, &rt->mem, &peer->entry);
        BSK_FOR_EACH (bsk_target, target, &peer->targets.entries, entry.order) {
            end.pid = (bsk_pid){node, target->id};
            bsk_target_ended(ctx, peer, target, &end, true);
        }
    }
    bsk_shard_unlock(shard);
    if (!peer) return;

    BSK_FOR_EACH (bsk_actor_event, watch, &peer->watches.entries, entry.order) {
        bsk_table_remove(&peer->watches, &rt->mem, &watch->entry);
        bsk_unobserve(rt, watch);
        bsk_actor_event_unref(rt, watch);
    }
    return_to_senders(ctx, peer, end.text);
    if (peer->arriving) bsk_block_put(ctx, peer->arriving, peer->arriving->size_class);
    bsk_buf_unref(peer->grant);
    peer->wakeup->cancelled = true;
    bsk_actor_event_unref(rt, peer->wakeup);
    bsk_buffer_free(&peer->outbox.bytes, &rt->mem);
    bsk_free(&rt->mem, peer);
}

static bsk_node any_peer(bsk_runtime *rt, size_t shard_index) {
    bsk_shard *shard = bsk_shard_lock(rt, shard_index);
    const bsk_peer *peer = BSK_OWNER(shard->peers.entries.first, bsk_peer, entry.order);
    bsk_node node = peer ? peer->node : 0;
    bsk_shard_unlock(shard);
    return node;
}

static void unregister(bsk_ctx *ctx, bsk_actor_event *registration) {
    if (!registration->source) return;
    atomic_store(&ctx->rt->remote->dispatcher, 0); /* first, so that no new peer appears */
    for (size_t i = 0; i < BSK_SHARDS; i++)
        for (bsk_node node; (node = any_peer(ctx->rt, i));)
            bsk_link_ended(ctx, node, "this node has left the network");
}

/* Never sent. The registration is an event only so that it is cancelled when its actor ends. */
static const bsk_actor_event_kind registration_kind = {.disarm = unregister};

bsk_err bsk_spawn_dispatcher(bsk_runtime *rt, bsk_state state, bsk_pid *out) {
    if (out) *out = BSK_NO_PID;
    if (atomic_load(&rt->remote->dispatcher))
        return bsk_fail(BSK_EEXISTS, "the runtime already has a dispatcher");
    bsk_spawn_args args = {.parent = rt->system,
                           .state = state,
                           .options = BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_NONE,
                                                  .mailbox = BSK_UNBOUNDED),
                           .traits = BSK_TRAIT_FINISH_WITH_PARENT};
    bsk_actor *actor;
    bsk_err err = bsk_spawn_held(&rt->outside, &args, &actor);
    if (err) return err;
    bsk_ctx ctx = bsk_ctx_of(actor);
    bsk_actor_event *registration;
    err = bsk_actor_event_add(&ctx, &registration_kind, BSK_NO_PID,
                              (bsk_msg){BSK_TYPE(bsk_none), NULL}, &registration);
    if (!err &&
        !atomic_compare_exchange_strong(&rt->remote->dispatcher, &(uint64_t){0}, ctx.self.id))
        err = bsk_fail(BSK_EEXISTS, "the runtime already has a dispatcher");
    if (err) bsk_stop(rt, ctx.self);
    else registration->source = rt->remote;
    if (!err && out) *out = ctx.self;
    bsk_start_held(actor);
    return err;
}
