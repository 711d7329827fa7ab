#include "actor/ask.h"

#include "actor/post.h"
#include "actor/remote/remote.h"
#include "actor/sched/poller.h"
#include <stdio.h>

static void disarm(bsk_ctx *ctx, bsk_actor_event *request) {
    bsk_timer_disarm(ctx, request);
    if (request->target.node != ctx->rt->node) bsk_remote_unobserve(ctx->rt, request);
}

/* The event has a code if the link ended or the answer was lost, and none if the time ran out. */
static bsk_err arrive(bsk_ctx *ctx, bsk_actor_event *request) {
    bsk_actor_event_cancel(ctx, request);
    bsk_error *error = bsk_actor_event_payload(request);
    error->target = request->target;
    if (!error->code) {
        error->code = BSK_ETIMEOUT;
        snprintf(error->text, sizeof error->text, "%s did not answer in time",
                 bsk_pid_print(request->target).text);
    }
    return bsk_actor_event_handle(ctx, request);
}

static const bsk_actor_event_kind request_kind = {.disarm = disarm, .arrive = arrive};

bsk_err bsk_request(bsk_ctx *ctx, bsk_pid to, bsk_msg msg, int64_t timeout_ms, uint64_t tag) {
    bsk_err err = bsk_need_actor(ctx, "bsk_request");
    if (err) return err;
    /* No one can guess a token, so no one but the asked can answer. */
    uint64_t token = ctx->rt->ask_secret + atomic_fetch_add(&ctx->rt->asks_made, 1);
    token = bsk_seeded_random(&token) ^ ctx->rt->ask_secret;
    bsk_actor_event *request;
    bsk_msg blank = {BSK_TYPE(bsk_error), NULL};
    err = bsk_actor_event_add(ctx, &request_kind, bsk_numbered(token), blank, &request);
    if (err) return err;
    request->target = to;
    request->tag = tag;
    bsk_message message = {.msg = msg, .sender = ctx->self, .ask = token, .flags = BSK_MAIL_ASK};
    bool remote = to.node && to.node != ctx->rt->node && msg.type && msg.value;
    /* Even one that waits for ever is armed, and first, so that bsk_post_answer can find it. */
    bsk_timer_arm(ctx->rt, request, timeout_ms);
    err = remote ? bsk_remote_ask(ctx, request, &message) : bsk_post(ctx, to, &message);
    if (err) bsk_actor_event_cancel(ctx, request);
    return err;
}

bsk_err bsk_post_answer(bsk_ctx *ctx, bsk_pid to, const bsk_message *message) {
    static const bsk_error lost = {.code = BSK_EUNKNOWN, .text = "no memory for the answer"};
    bsk_err err = bsk_post(ctx, to, message);
    if (err != BSK_ENOMEM || !(message->flags & BSK_MAIL_ANSWER)) return err;
    struct bsk_actor_event_key key = {(uintptr_t)&request_kind, bsk_numbered(message->ask)};
    bsk_actor_event *request = bsk_timer_claim(ctx->rt, to, key);
    if (!request) return err;
    const bsk_error *refusal = BSK_AS(bsk_error, message->msg);
    *(bsk_error *)bsk_actor_event_payload(request) = refusal && refusal->code ? *refusal : lost;
    bsk_actor_event_send(ctx->rt, request);
    return err;
}

bool bsk_end_request(bsk_ctx *ctx, bsk_message *answer) {
    bsk_actor_event *request = bsk_actor_event_find(ctx, &request_kind, bsk_numbered(answer->ask));
    if (!request) return false;
    answer->tag = request->tag;
    bsk_actor_event_cancel(ctx, request);
    return true;
}

bool bsk_may_answer(bsk_ctx *ctx, uint64_t ask, bsk_node node) {
    const bsk_actor_event *request = bsk_actor_event_find(ctx, &request_kind, bsk_numbered(ask));
    return !request || request->target.node == node || request->target.node == ctx->rt->node;
}

uint64_t bsk_tag(bsk_ctx *ctx) {
    return ctx->message ? ctx->message->tag : 0;
}

static bsk_caller caller_of(const bsk_message *message) {
    if (!message) return (bsk_caller){0};
    return (bsk_caller){message->sender, message->flags & BSK_MAIL_ASK ? message->ask : 0};
}

bsk_caller bsk_defer(bsk_ctx *ctx) {
    bsk_caller caller = caller_of(ctx->message);
    if (ctx->message) ctx->message->flags &= ~(unsigned)BSK_MAIL_ASK;
    return caller;
}

bsk_err(bsk_answer)(bsk_ctx *from, bsk_caller caller, bsk_msg msg) {
    bsk_message message = {.msg = msg, .sender = from->self, .ask = caller.ask};
    if (caller.ask) message.flags = BSK_MAIL_ANSWER | BSK_MAIL_EXEMPT;
    else if (!caller.pid.node) message.flags = BSK_MAIL_QUIET;
    return bsk_post_answer(from, caller.pid, &message);
}

bsk_err bsk_reply(bsk_ctx *ctx, bsk_msg msg) {
    bsk_err err = bsk_need_actor(ctx, "bsk_reply");
    if (!err) err = bsk_answer(ctx, caller_of(ctx->message), msg);
    if (!err) bsk_defer(ctx);
    return err;
}

bsk_error bsk_error_of(bsk_err code) {
    bsk_error error = {.code = code};
    bsk_copy_line(error.text, sizeof error.text, bsk_text(bsk_detail_of(code)));
    return error;
}

bsk_err(bsk_refuse)(bsk_ctx *from, bsk_caller caller, bsk_err code) {
    bsk_error error = bsk_error_of(code ? code : BSK_EFAILED);
    error.target = from->self;
    return bsk_answer(from, caller, BSK_MSG(bsk_error, &error));
}
