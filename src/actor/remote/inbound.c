#include "actor/remote/inbound.h"

#include "actor/ask.h"
#include "actor/cycle.h"
#include "actor/post.h"
#include "actor/remote/peer.h"
#include "actor/watch.h"
#include <busker/dispatcher.h>

/* The payload of an encoded envelope. */
typedef struct {
    bsk_node node;
    uint64_t link_serial;
    bsk_buf *grant;
    int64_t clock_offset_ms; /* a copy, since the link may end before the mail is handled */
    bsk_mail mail;
    uint8_t wire[];
} bsk_inbound_batch;

static void free_batch(bsk_ctx *ctx, bsk_envelope *envelope) {
    const bsk_inbound_batch *batch = bsk_payload_of(envelope);
    if (batch->mail.head.credited) {
        bsk_mail_head credit = {
            .kind = BSK_KIND(CREDIT), .from = batch->mail.head.to, .credit = batch->mail.cost};
        bsk_shard *shard = bsk_shard_lock(ctx->rt, batch->node);
        bsk_peer *peer = bsk_peer_find(shard, batch->node);
        if (peer && peer->serial == batch->link_serial)
            bsk_peer_tell(ctx->rt, peer, &credit, (bsk_bytes){0});
        bsk_shard_unlock(shard);
    }
    bsk_buf_unref(batch->grant);
    bsk_block_put(ctx, envelope, envelope->size_class);
}

void bsk_inbound_discard(bsk_ctx *ctx, bsk_pid to, bsk_envelope *envelope, bsk_err reason) {
    bsk_inbound_batch *batch = bsk_payload_of(envelope);
    bsk_message message = bsk_mail_message(&batch->mail, batch->node);
    char why[BSK_TEXT_MAX];
    bool denied = reason == BSK_EDENIED;
    if (denied) bsk_copy_line(why, sizeof why, bsk_text(bsk_detail()));
    for (size_t i = 0; i < batch->mail.body_count; i++)
        bsk_undelivered(ctx, to, &message, reason, denied ? why : NULL);
    free_batch(ctx, envelope);
}

static const bsk_type *type_named(const bsk_actor *actor, bsk_bytes name) {
    const bsk_type *type = bsk_declared_type(actor->type, name);
    if (!type && actor->extras) type = bsk_declared_type(actor->extras->stands_for, name);
    const bsk_type *error = BSK_TYPE(bsk_error);
    return !type && bsk_bytes_equal(name, bsk_text(bsk_wire_name(error))) ? error : type;
}

bsk_err bsk_check_reach(unsigned traits, const bsk_grant *grant) {
    if (traits & BSK_TRAIT_NO_REMOTE_MAIL) return BSK_ENOACTOR;
    return traits & BSK_TRAIT_GUESTS ? BSK_OK : bsk_grant_check(grant, BSK_RIGHT_ACTORS);
}

bsk_err bsk_inbound_handle_next(bsk_ctx *ctx) {
    bsk_mailbox *mailbox = &ctx->actor->mailbox;
    bsk_envelope *envelope = bsk_mailbox_front(mailbox);
    bsk_inbound_batch *batch = bsk_payload_of(envelope);
    bsk_message message = bsk_mail_message(&batch->mail, batch->node);
    message.grant = bsk_grant_in(batch->grant);
    message.clock_offset_ms = batch->clock_offset_ms;
    bsk_err refusal = message.flags & BSK_MAIL_ANSWER
                          ? BSK_OK
                          : bsk_check_reach(ctx->actor->traits, message.grant);
    if (refusal) {
        BSK_POKE(&mailbox->front, envelope->next);
        bsk_queue_shorten(mailbox, bsk_messages_in(envelope));
        bsk_inbound_discard(ctx, ctx->self, envelope, refusal);
        return BSK_OK;
    }
    if ((message.flags & BSK_MAIL_ANSWER) && !bsk_may_answer(ctx, message.ask, batch->node))
        message.ask = 0; /* it answers nothing, like a late one */
    if (!envelope->type) envelope->type = type_named(ctx->actor, batch->mail.type);
    bsk_bytes body = bsk_mail_next_body(&batch->mail);
    envelope->ask = batch->mail.body_count;
    if (batch->mail.body_count == 0) BSK_POKE(&mailbox->front, envelope->next);
    bsk_queue_shorten(mailbox, 1);

    bsk_arena arena;
    bsk_arena_init(&arena, &ctx->rt->mem);
    void *value = NULL;
    bsk_err err =
        envelope->type ? bsk_value_decode(envelope->type, body, &arena, &value) : BSK_EBADMSG;
    if (!err) message.msg = (bsk_msg){envelope->type, value};
    /* The sender of exempt mail gets no errors, so fail the receiver rather than lose it unseen. */
    if (err == BSK_ENOMEM && (message.flags & BSK_MAIL_QUIET))
        bsk_dead_letter_add(ctx, ctx->self, &message, err);
    else err = bsk_handle(ctx, &message);
    if (message.msg.type) bsk_value_drop(message.msg.type, value);
    bsk_arena_free(&arena);
    if (batch->mail.body_count == 0) free_batch(ctx, envelope);
    return err;
}

static void send_down(bsk_runtime *rt, bsk_peer *peer, const bsk_down *end) {
    Busker__V1__Down down = BUSKER__V1__DOWN__INIT;
    down.reason = end->reason;
    down.code = end->code;
    down.text = bsk_to_proto(bsk_text(end->text));
    uint8_t body[3 * BSK_FIELD_MAX + BSK_TEXT_MAX];
    bsk_mail_head head = {.kind = BSK_KIND(DOWN), .from = end->pid.id};
    bsk_peer_tell(rt, peer, &head, (bsk_bytes){body, busker__v1__down__pack(&down, body)});
}

static bsk_actor_event *watch_on(bsk_peer *peer, uint64_t id) {
    return BSK_TABLE_FIND(&peer->watches, BSK_KEY(id), bsk_actor_event);
}

static void end_watch(bsk_runtime *rt, bsk_peer *peer, bsk_actor_event *watch) {
    if (!watch) return;
    bsk_table_remove(&peer->watches, &rt->mem, &watch->entry);
    bsk_unobserve(rt, watch);
    bsk_actor_event_unref(rt, watch);
}

void bsk_tell_remote_watcher(bsk_ctx *ctx, bsk_actor_event *claimed) {
    bsk_shard *shard = bsk_shard_lock(ctx->rt, claimed->owner.node);
    bsk_peer *peer = bsk_peer_find(shard, claimed->owner.node);
    if (peer && watch_on(peer, claimed->target.id) == claimed) {
        send_down(ctx->rt, peer, bsk_actor_event_payload(claimed));
        end_watch(ctx->rt, peer, claimed);
    }
    bsk_shard_unlock(shard);
    bsk_actor_event_unref(ctx->rt, claimed);
}

bool bsk_traits_of(bsk_runtime *rt, uint64_t id, unsigned *out) {
    bsk_actor *actor = bsk_lock_actor(rt, id);
    if (!actor) return false;
    *out = actor->traits;
    bsk_spin_unlock(&actor->lock);
    return true;
}

static bool may_watch(bsk_runtime *rt, const bsk_peer *peer, uint64_t id) {
    unsigned traits;
    return bsk_grant_has(bsk_grant_in(peer->grant), BSK_RIGHT_ACTORS) ||
           (bsk_traits_of(rt, id, &traits) && (traits & BSK_TRAIT_GUESTS));
}

static bsk_err begin_watch(bsk_runtime *rt, bsk_peer *peer, uint64_t id) {
    if (watch_on(peer, id)) return BSK_OK;
    bsk_down absent = {.pid = {rt->node, id}, .reason = BSK_END_ABSENT, .text = "absent"};
    bsk_actor_event *watch;
    bsk_err err =
        bsk_actor_event_new(rt, (bsk_pid){peer->node, 0}, NULL, BSK_MSG(bsk_down, &absent), &watch);
    if (err) return err;
    watch->target = absent.pid;
    bsk_table_add(&peer->watches, &rt->mem, &watch->entry, BSK_KEY(watch->target.id));
    if (may_watch(rt, peer, id) && bsk_observe(rt, watch)) return BSK_OK;
    send_down(rt, peer, &absent);
    end_watch(rt, peer, watch);
    return BSK_OK;
}

static bsk_down down_from_proto(bsk_pid pid, const Busker__V1__Down *down) {
    bsk_end reason = down->reason <= BSK_END_ABSENT ? (bsk_end)down->reason : BSK_END_STOPPED;
    bsk_down end = {.pid = pid, .reason = reason};
    if (reason == BSK_END_FAILED) end.code = bsk_err_from_wire(down->code);
    bsk_copy_line(end.text, sizeof end.text, bsk_from_proto(down->text));
    return end;
}

static bsk_err receive_down(bsk_ctx *ctx, bsk_peer *peer, bsk_mail *mail) {
    bsk_arena arena;
    bsk_arena_init(&arena, &ctx->rt->mem);
    void *down;
    bsk_err err =
        bsk_proto_unpack(&busker__v1__down__descriptor, bsk_mail_next_body(mail), &arena, &down);
    bsk_target *target = BSK_TABLE_FIND(&peer->targets, BSK_KEY(mail->head.from), bsk_target);
    if (!err && target) {
        bsk_down end = down_from_proto((bsk_pid){peer->node, target->id}, down);
        bsk_target_ended(ctx, peer, target, &end, false);
    }
    bsk_arena_free(&arena);
    return err == BSK_EBADMSG ? bsk_fail(BSK_EPROTOCOL, "the peer sent a malformed Down") : err;
}

static bsk_err handle_end_request(bsk_ctx *ctx, const bsk_peer *peer, const bsk_mail_head *head) {
    bsk_pid to = {ctx->rt->node, head->to};
    unsigned traits;
    if (!bsk_traits_of(ctx->rt, to.id, &traits)) return BSK_OK;
    bsk_err err = traits & BSK_TRAIT_NO_REMOTE_END
                      ? bsk_fail(BSK_EDENIED, "other nodes may not end this actor")
                      : bsk_grant_check(bsk_grant_in(peer->grant), BSK_RIGHT_ACTORS);
    if (!err)
        return (head->kind == BSK_KIND(STOP)     ? bsk_stop
                : head->kind == BSK_KIND(POISON) ? bsk_poison
                                                 : bsk_finish)(ctx, to);
    if (head->from && !(traits & BSK_TRAIT_NO_REMOTE_MAIL))
        bsk_send_error(ctx, to, &(bsk_message){.sender = {peer->node, head->from}}, err,
                       bsk_detail());
    return BSK_OK;
}

/* Kinds that a later version adds are ignored. */
static bsk_err handle_control(bsk_ctx *ctx, bsk_peer *peer, bsk_mail *mail) {
    const bsk_mail_head *head = &mail->head;
    if (head->kind >= BSK_KIND(STOP) && head->kind <= BSK_KIND(FINISH))
        return handle_end_request(ctx, peer, head);
    bsk_err err = BSK_OK;
    bsk_shard *shard = bsk_shard_lock(ctx->rt, peer->node);
    switch (head->kind) {
    case BSK_KIND(CREDIT): bsk_peer_credit_returned(ctx->rt, peer, head->from, head->credit); break;
    case BSK_KIND(WATCH): err = begin_watch(ctx->rt, peer, head->to); break;
    case BSK_KIND(UNWATCH): end_watch(ctx->rt, peer, watch_on(peer, head->to)); break;
    case BSK_KIND(DOWN): err = receive_down(ctx, peer, mail); break;
    default: break;
    }
    bsk_shard_unlock(shard);
    return err;
}

static bsk_err deliver(bsk_ctx *ctx, bsk_peer *peer) {
    bsk_envelope *envelope = peer->arriving;
    bsk_inbound_batch *batch = bsk_payload_of(envelope);
    peer->arriving = NULL;
    bsk_err err = bsk_mail_parse((bsk_bytes){batch->wire, peer->arriving_size}, &batch->mail)
                      ? BSK_OK
                      : bsk_fail(BSK_EPROTOCOL, "the peer sent malformed mail");
    if (!err && batch->mail.head.kind <= BSK_KIND(ANSWER) && batch->mail.body_count) {
        bsk_pid to = {ctx->rt->node, batch->mail.head.to};
        envelope->ask = batch->mail.body_count;
        batch->grant = bsk_buf_ref(peer->grant);
        batch->clock_offset_ms = peer->clock_offset_ms;
        if (!bsk_post_envelope(ctx->rt, to.id, envelope))
            bsk_inbound_discard(ctx, to, envelope, BSK_ENOACTOR);
        return BSK_OK;
    }
    if (!err) err = handle_control(ctx, peer, &batch->mail);
    bsk_block_put(ctx, envelope, envelope->size_class);
    return err;
}

static bsk_err begin_mail(bsk_ctx *ctx, bsk_peer *peer, uint64_t size) {
    size_t limit = ctx->rt->options.max_message_bytes;
    if (size > limit + BSK_MAIL_OVERHEAD)
        return bsk_fail(BSK_ETOOBIG, "the peer sent mail past this node's limit of %zu bytes",
                        limit);
    uint8_t size_class;
    bsk_envelope *envelope = bsk_block_take(
        ctx, BSK_ENVELOPE_SIZE + sizeof(bsk_inbound_batch) + (size_t)size, &size_class);
    if (!envelope) return bsk_no_memory();
    *envelope = (bsk_envelope){.flags = BSK_MAIL_ENCODED, .size_class = size_class};
    bsk_inbound_batch *batch = bsk_payload_of(envelope);
    batch->node = peer->node;
    batch->link_serial = peer->serial;
    peer->arriving = envelope;
    peer->arriving_size = (size_t)size;
    peer->arrived = 0;
    return BSK_OK;
}

/* Takes one byte of the tag and length that come before each Mail. */
static bsk_err read_prefix(bsk_ctx *ctx, bsk_peer *peer, uint8_t byte) {
    peer->prefix[peer->prefix_size++] = byte;
    if (peer->prefix[0] != (BSK_STREAM_MAIL << 3 | BSK_WIRE_BYTES) ||
        peer->prefix_size == sizeof peer->prefix)
        return bsk_fail(BSK_EPROTOCOL, "the peer sent something other than mail");
    if (peer->prefix_size == 1 || byte >= 0x80) return BSK_OK;
    uint64_t size;
    bsk_reader length = bsk_reader_of((bsk_bytes){peer->prefix + 1, peer->prefix_size - 1});
    bsk_read_varint(&length, &size);
    peer->prefix_size = 0;
    return begin_mail(ctx, peer, size);
}

bsk_err bsk_link_receive(bsk_ctx *ctx, bsk_node node, bsk_bytes bytes) {
    bsk_peer *peer;
    bsk_shard *shard = bsk_shard_lock(ctx->rt, node);
    bsk_err err = bsk_peer_get(ctx->rt, shard, node, &peer);
    bsk_shard_unlock(shard);
    const uint8_t *in = bytes.data;
    for (size_t at = 0; !err && at < bytes.size;) {
        if (!peer->arriving) err = read_prefix(ctx, peer, in[at++]);
        if (!peer->arriving) continue;
        bsk_inbound_batch *batch = bsk_payload_of(peer->arriving);
        size_t size = BSK_MIN(bytes.size - at, peer->arriving_size - peer->arrived);
        memcpy(batch->wire + peer->arrived, in + at, size);
        at += size;
        peer->arrived += size;
        if (peer->arrived == peer->arriving_size) err = deliver(ctx, peer);
    }
    return err;
}
