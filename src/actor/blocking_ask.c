/* Blocking asks and watches. A short-lived helper actor makes the request, and hands the result to
 * the waiting thread. That thread times the wait itself, so that stuck workers cannot hold it past
 * its timeout. */
#include "actor/ask.h"
#include "actor/post.h"
#include "actor/spawn.h"
#include <inttypes.h>

typedef struct {
    bsk_cond_lock lock;
    bsk_refs refs;
    bsk_runtime *rt;
    bsk_handler expected;
    bsk_actor_type expecting;
    bsk_out out; /* the thread's memory, to be touched only until `over` */
    bool over;
    bsk_error error;
} blocking_call;

typedef struct {
    blocking_call *call;
} helper_state;

static void unref(blocking_call *call) {
    if (bsk_refs_drop(&call->refs)) bsk_free(&call->rt->mem, call);
}

static bsk_err share(void *copy) {
    bsk_refs_take(&((helper_state *)copy)->call->refs);
    return BSK_OK;
}

static void drop_helper(void *state) {
    unref(((helper_state *)state)->call);
}
static BSK_MESSAGE(helper_state, .clone = share, .drop = drop_helper);

static bsk_err copy_result(blocking_call *call, bsk_msg result) {
    const bsk_error *error = BSK_AS(bsk_error, result);
    if (error) return bsk_fail(error->code ? error->code : BSK_EFAILED, "%s", error->text);
    if (!call->out.place) return BSK_OK;
    if (result.type != call->out.type) /* one that every actor accepts, such as a dead letter */
        return bsk_fail(BSK_EBADMSG, "the answer is an unexpected %s", result.type->name);
    if (!call->out.allocates) return bsk_value_copy(result, call->out.place);
    void *copy;
    bsk_err err = bsk_shared_new(&call->rt->mem, result, &copy);
    memcpy(call->out.place, &copy, sizeof copy);
    return err;
}

/* Gives the waiting thread its result. False if the call has already ended. */
static bool complete(blocking_call *call, bsk_msg result) {
    bsk_cond_acquire(&call->lock);
    bool first = !call->over;
    if (first) {
        bsk_err err = call->error.code = copy_result(call, result);
        if (err) bsk_copy_line(call->error.text, BSK_TEXT_MAX, bsk_text(bsk_detail_of(err)));
        call->over = true;
        bsk_cond_wake(&call->lock);
    }
    bsk_cond_release(&call->lock);
    return first;
}

static bsk_err on_mail(bsk_ctx *ctx, helper_state *state, const bsk_any *msg) {
    /* Anything else is a second reply, sent to us as the ask's sender. */
    bool awaited = bsk_tag(ctx) || (ctx->message->flags & BSK_MAIL_EVENT);
    if (!awaited || !complete(state->call, *msg))
        if (!(ctx->message->flags & BSK_MAIL_EVENT))
            bsk_dead_letter_add(ctx, ctx->self, ctx->message, BSK_ETIMEOUT);
    return awaited ? bsk_stop(ctx, ctx->self) : BSK_OK;
}

static bsk_err on_stopping(bsk_ctx *ctx, helper_state *state, const bsk_stopping *stopping) {
    (void)ctx;
    (void)stopping;
    static const bsk_error closed = {.code = BSK_ECLOSED, .text = "the runtime is shutting down"};
    complete(state->call, BSK_MSG(bsk_error, &closed));
    return BSK_OK;
}

BSK_ACTOR(bsk_blocking_ask, helper_state, (bsk_any, on_mail), (bsk_stopping, on_stopping));

static bsk_err await(blocking_call *call, bsk_pid about, int64_t timeout_ms, bool joins) {
    bsk_wait wait = {.rt = call->rt, .timeout_ms = timeout_ms};
    bsk_cond_acquire(&call->lock);
    while (!call->over && bsk_cond_wait(&call->lock, &wait)) continue;
    bool in_time = call->over;
    call->over = true;
    bsk_cond_release(&call->lock);
    if (in_time)
        return call->error.code ? bsk_fail(call->error.code, "%s", call->error.text) : BSK_OK;
    return bsk_fail(BSK_ETIMEOUT, "%s did not %s within %" PRId64 " ms", bsk_pid_print(about).text,
                    joins ? "end" : "answer", timeout_ms);
}

/* Asks `about`, or with no message watches it. */
static bsk_err run(blocking_call *call, bsk_pid about, bsk_msg msg, int64_t timeout_ms) {
    bsk_runtime *rt = call->rt;
    bsk_spawn_args args = {.parent = rt->system,
                           .state = BSK_STATE(bsk_blocking_ask, &(helper_state){call}),
                           .options = BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_NONE),
                           .traits = call->out.type ? 0 : BSK_TRAIT_ANY_ANSWER,
                           .stands_for = &call->expecting};
    bsk_actor *helper;
    bsk_err err = bsk_spawn_held(&rt->outside, &args, &helper);
    if (err) return err;
    bsk_ctx ctx = bsk_ctx_of(helper);
    err = msg.type ? bsk_request(&ctx, about, msg, BSK_FOREVER, 1) : bsk_watch(&ctx, about);
    bsk_start_held(helper);
    if (!err) err = await(call, about, timeout_ms, !msg.type);
    if (err) bsk_stop(rt, ctx.self);
    return err;
}

static bsk_err call_and_wait(bsk_runtime *rt, bsk_pid about, bsk_msg msg, int64_t timeout_ms,
                             bsk_out out) {
    bsk_err err = bsk_may_call(rt, timeout_ms);
    if (err) return err;
    blocking_call *call = bsk_alloc(&rt->mem, sizeof *call);
    if (!call) return bsk_no_memory();
    *call = (blocking_call){.refs = 1, .rt = rt, .expected.type = out.type, .out = out};
    call->expecting.handlers = &call->expected;
    call->expecting.handler_count = out.type ? 1 : 0;
    bsk_cond_lock_init(&call->lock);
    err = run(call, about, msg, timeout_ms);
    unref(call);
    return err;
}

bsk_err(bsk_ask)(bsk_ctx *from, bsk_pid to, bsk_msg msg, int64_t timeout_ms, bsk_out reply) {
    if (reply.allocates && reply.place) memset(reply.place, 0, sizeof(void *));
    if (!msg.type) return bsk_fail(BSK_EINVAL, "there is no message");
    if (reply.type && reply.type->proto && !reply.allocates)
        return bsk_fail(BSK_EINVAL, "a protobuf reply needs BSK_OUT_NEW");
    return call_and_wait(from->rt, to, msg, timeout_ms, reply);
}

bsk_err(bsk_join)(bsk_ctx *from, bsk_pid pid, int64_t timeout_ms, bsk_down *out) {
    bsk_runtime *rt = from->rt;
    bsk_down end = {.pid = pid, .reason = BSK_END_ABSENT, .text = "absent"};
    bool gone = pid.node == rt->node && !bsk_find_actor(rt, pid.id);
    bsk_err err = gone ? bsk_may_call(rt, timeout_ms)
                       : call_and_wait(rt, pid, BSK_NO_MSG, timeout_ms, BSK_OUT(bsk_down, &end));
    /* The runtime's end stops the helper actor too, perhaps before it has read its Down. */
    if (err == BSK_ECLOSED && pid.node == rt->node && !bsk_find_actor(rt, pid.id)) {
        end = (bsk_down){.pid = pid, .reason = BSK_END_STOPPED, .text = "stopped"};
        err = BSK_OK;
    }
    if (!err && out) *out = end;
    return err;
}

void bsk_stop_and_join(bsk_runtime *rt, bsk_pid pid) {
    enum { RETRY_MS = 10 };
    bsk_stop(rt, pid);
    while (pid.node && bsk_join(rt, pid, BSK_FOREVER, NULL) == BSK_ENOMEM) bsk_sleep(rt, RETRY_MS);
}
