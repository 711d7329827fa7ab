#include "actor/post.h"

#include "actor/ask.h"
#include "actor/remote/remote.h"
#include "actor/sched/blocking_pool.h"
#include <busker/inspect.h>
#include <stdio.h>

void bsk_schedule(bsk_actor *actor) {
    bsk_scheduler *scheduler = actor->rt->scheduler;
    if ((actor->traits & BSK_TRAIT_BLOCKING) && !scheduler->drive)
        bsk_blocking_pool_add(actor->rt, actor->traits >> BSK_TRAIT_POOL_SHIFT, &actor->task);
    else scheduler->schedule(scheduler, &actor->task);
}

static inline bsk_err make_envelope(bsk_ctx *ctx, const bsk_message *message, bsk_envelope **out) {
    size_t size;
    uint8_t size_class;
    bsk_err err = bsk_value_measure(message->msg, &size);
    if (err) return err;
    bsk_envelope *envelope = bsk_block_take(ctx, BSK_ENVELOPE_SIZE + size, &size_class);
    if (!envelope) return bsk_no_memory();
    envelope->type = message->msg.type;
    envelope->sender = message->sender;
    envelope->ask = message->ask;
    envelope->flags = (uint16_t)message->flags;
    envelope->size_class = size_class;
    err = bsk_value_copy(message->msg, bsk_payload_of(envelope));
    if (err) bsk_block_put(ctx, envelope, size_class);
    else *out = envelope;
    return err;
}

bsk_err bsk_envelope_new(bsk_ctx *ctx, const bsk_message *message, bsk_envelope **out) {
    *out = NULL;
    return make_envelope(ctx, message, out);
}

bool bsk_post_envelope(bsk_runtime *rt, uint64_t id, bsk_envelope *envelope) {
    bsk_actor *actor = bsk_find_actor(rt, id);
    if (!actor) return false;
    envelope->generation = (uint32_t)id;
    bsk_push pushed = bsk_mailbox_push(&actor->mailbox, envelope, BSK_UNBOUNDED);
    if (pushed != BSK_PUSH_WOKE) return pushed != BSK_PUSH_CLOSED;
    uint32_t messages = bsk_messages_in(envelope); /* the push has taken it for one */
    if (messages > 1) bsk_queue_lengthen(&actor->mailbox, messages - 1);
    bsk_schedule(actor);
    return true;
}

static bsk_err post_elsewhere(bsk_ctx *ctx, bsk_pid to, const bsk_message *message) {
    if (!message->msg.type || !message->msg.value)
        return bsk_fail(BSK_EINVAL, "there is no message");
    if (to.node != ctx->rt->node && to.node) return bsk_remote_post(ctx, to, message);
    bsk_undelivered(ctx, to, message, BSK_ENOACTOR, NULL);
    return BSK_OK;
}

static bsk_err refused(bsk_ctx *ctx, bsk_pid to, const bsk_message *message, bsk_envelope *envelope,
                       bsk_push why) {
    bsk_envelope_free(ctx, envelope);
    if (why == BSK_PUSH_CLOSED) return post_elsewhere(ctx, to, message);
    return bsk_fail(BSK_EFULL, "the mailbox of %s is full", bsk_pid_print(to).text);
}

static inline bsk_err post(bsk_ctx *ctx, bsk_pid to, const bsk_message *message) {
    bsk_actor *actor = to.node == ctx->rt->node ? bsk_find_actor(ctx->rt, to.id) : NULL;
    if (!actor || !message->msg.type || !message->msg.value)
        return post_elsewhere(ctx, to, message);
    bsk_envelope *envelope = NULL;
    bsk_err err = make_envelope(ctx, message, &envelope);
    if (err) return err;
    uint32_t limit = BSK_PEEK(&actor->limit);
    if (limit != BSK_UNBOUNDED && !(message->flags & BSK_MAIL_EXEMPT))
        envelope->flags |= BSK_MAIL_COUNTED;
    envelope->generation = (uint32_t)to.id;
    bsk_push pushed = bsk_mailbox_push(&actor->mailbox, envelope, limit);
    if (pushed == BSK_PUSH_WOKE) bsk_schedule(actor);
    else if (pushed != BSK_PUSH_QUEUED) return refused(ctx, to, message, envelope, pushed);
    return BSK_OK;
}

bsk_err bsk_post(bsk_ctx *ctx, bsk_pid to, const bsk_message *message) {
    return post(ctx, to, message);
}

bsk_err(bsk_send)(bsk_ctx *from, bsk_pid to, bsk_msg msg) {
    if (bsk_is_inherited(from->rt)) return bsk_check_not_inherited(from->rt);
    return post(from, to, &(bsk_message){.msg = msg, .sender = from->self});
}

bsk_err bsk_send_exempt(bsk_ctx *ctx, bsk_pid sender, bsk_pid to, bsk_msg msg) {
    unsigned flags = BSK_MAIL_EXEMPT | BSK_MAIL_QUIET;
    return bsk_post(ctx, to, &(bsk_message){.msg = msg, .sender = sender, .flags = flags});
}

bsk_pid bsk_sender(bsk_ctx *ctx) {
    return ctx->message ? ctx->message->sender : BSK_NO_PID;
}

bsk_err bsk_forward_with(bsk_ctx *ctx, bsk_pid to, unsigned flags) {
    if (!ctx->message) return bsk_fail(BSK_EINVAL, "there is no message in hand to forward");
    bsk_message passed = *ctx->message;
    if (to.node != ctx->rt->node && passed.sender.node && passed.sender.node != ctx->rt->node)
        return bsk_fail(BSK_EINVAL, "mail from another node can be forwarded only within this one");
    passed.flags = flags | (passed.flags & (BSK_MAIL_ASK | BSK_MAIL_QUIET));
    bsk_err err = bsk_post(ctx, to, &passed);
    if (!err) ctx->message->flags &= ~(unsigned)BSK_MAIL_ASK;
    return err;
}

bsk_err bsk_forward(bsk_ctx *ctx, bsk_pid to) {
    return bsk_forward_with(ctx, to, 0);
}

void bsk_send_error(bsk_ctx *ctx, bsk_pid target, const bsk_message *message, bsk_err code,
                    const char *text) {
    bsk_error error = {.code = code, .target = target};
    bsk_copy_line(error.text, sizeof error.text, bsk_text(text));
    /* A node may speak only for its own actors. */
    bool ours = target.node == ctx->rt->node || message->sender.node == ctx->rt->node;
    bsk_message back = {.msg = BSK_MSG(bsk_error, &error), .sender = ours ? target : BSK_NO_PID};
    if (message->flags & BSK_MAIL_ASK) {
        back.ask = message->ask;
        back.flags = BSK_MAIL_ANSWER | BSK_MAIL_EXEMPT;
    }
    bsk_err err = bsk_post_answer(ctx, message->sender, &back);
    if (err) bsk_dead_letter_add(ctx, message->sender, &back, err);
}

static bool sender_hears(const bsk_message *message, bsk_err reason) {
    if (message->flags & BSK_MAIL_ASK) return true;
    if (message->flags & (BSK_MAIL_ANSWER | BSK_MAIL_QUIET | BSK_MAIL_START)) return false;
    bsk_bytes error_type = bsk_text(bsk_wire_name(BSK_TYPE(bsk_error)));
    return reason != BSK_ECLOSED && !bsk_bytes_equal(bsk_message_type(message), error_type);
}

void bsk_undelivered(bsk_ctx *ctx, bsk_pid to, const bsk_message *message, bsk_err reason,
                     const char *why) {
    if (message->flags & BSK_MAIL_SYSTEM) return;
    /* The ask ended with its asker, as a blocking call's does at its timeout. */
    bool asker_gone = reason == BSK_ENOACTOR || reason == BSK_ECLOSED;
    if ((message->flags & BSK_MAIL_ANSWER) && asker_gone) reason = BSK_ETIMEOUT;
    bsk_dead_letter_add(ctx, to, message, reason);
    if (!sender_hears(message, reason) || message->msg.type == BSK_TYPE(bsk_dead_letter)) return;
    if (reason == BSK_ECLOSED) reason = BSK_ENOACTOR;
    char text[BSK_DETAIL_MAX];
    snprintf(text, sizeof text, "%.*s for %s: %s%s%s", BSK_SHOW(bsk_message_type(message)),
             bsk_pid_print(to).text, bsk_err_name(reason), why ? ": " : "", why ? why : "");
    bsk_send_error(ctx, to, message, reason, text);
}
