/* Blocking asks and watches. The thread acts as a short-lived actor, which hands it the result.
 * The thread keeps its own time, so that stuck workers cannot hold it past its timeout. */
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
} errand;

typedef struct {
    errand *errand;
} runner_state;

static void unref(errand *shared) {
    if (bsk_refs_drop(&shared->refs)) bsk_free(&shared->rt->mem, shared);
}

static bsk_err share(void *copy) {
    bsk_refs_take(&((runner_state *)copy)->errand->refs);
    return BSK_OK;
}

static void unshare_errand(void *state) {
    unref(((runner_state *)state)->errand);
}
static BSK_MESSAGE(runner_state, .clone = share, .drop = unshare_errand);

static bsk_err hand_over(errand *shared, bsk_msg result) {
    const bsk_error *error = BSK_AS(bsk_error, result);
    if (error) return bsk_fail(error->code ? error->code : BSK_EFAILED, "%s", error->text);
    if (!shared->out.place) return BSK_OK;
    if (result.type != shared->out.type) /* one that every actor accepts, such as a dead letter */
        return bsk_fail(BSK_EBADMSG, "the answer is an unexpected %s", result.type->name);
    if (!shared->out.allocates) return bsk_value_copy(result, shared->out.place);
    void *copy;
    bsk_err err = bsk_shared_new(&shared->rt->mem, result, &copy);
    memcpy(shared->out.place, &copy, sizeof copy);
    return err;
}

/* False if it was over already. */
static bool conclude(errand *shared, bsk_msg result) {
    bsk_cond_acquire(&shared->lock);
    bool first = !shared->over;
    if (first) {
        bsk_err err = shared->error.code = hand_over(shared, result);
        if (err) bsk_copy_line(shared->error.text, BSK_TEXT_MAX, bsk_text(bsk_detail_of(err)));
        shared->over = true;
        bsk_cond_wake(&shared->lock);
    }
    bsk_cond_release(&shared->lock);
    return first;
}

static bsk_err on_mail(bsk_ctx *ctx, runner_state *state, const bsk_any *msg) {
    /* Anything else is a second reply, sent to us as the ask's sender. */
    bool awaited = bsk_tag(ctx) || (ctx->message->flags & BSK_MAIL_EVENT);
    if (!awaited || !conclude(state->errand, *msg))
        if (!(ctx->message->flags & BSK_MAIL_EVENT))
            bsk_dead_letter_add(ctx, ctx->self, ctx->message, BSK_ETIMEOUT);
    return awaited ? bsk_stop(ctx, ctx->self) : BSK_OK;
}

static bsk_err on_stopping(bsk_ctx *ctx, runner_state *state, const bsk_stopping *stopping) {
    (void)ctx;
    (void)stopping;
    static const bsk_error closed = {.code = BSK_ECLOSED, .text = "the runtime is shutting down"};
    conclude(state->errand, BSK_MSG(bsk_error, &closed));
    return BSK_OK;
}

BSK_ACTOR(bsk_blocking_ask, runner_state, (bsk_any, on_mail), (bsk_stopping, on_stopping));

static bsk_err await(errand *shared, bsk_pid about, int64_t timeout_ms, bool joins) {
    bsk_wait wait = {.rt = shared->rt, .timeout_ms = timeout_ms};
    bsk_cond_acquire(&shared->lock);
    while (!shared->over && bsk_cond_wait(&shared->lock, &wait)) continue;
    bool in_time = shared->over;
    shared->over = true;
    bsk_cond_release(&shared->lock);
    if (in_time)
        return shared->error.code ? bsk_fail(shared->error.code, "%s", shared->error.text) : BSK_OK;
    return bsk_fail(BSK_ETIMEOUT, "%s did not %s within %" PRId64 " ms", bsk_pid_print(about).text,
                    joins ? "end" : "answer", timeout_ms);
}

/* Asks `about`, or with no message watches it. */
static bsk_err run(errand *shared, bsk_pid about, bsk_msg msg, int64_t timeout_ms) {
    bsk_runtime *rt = shared->rt;
    bsk_spawn_args args = {.parent = rt->system,
                           .state = BSK_STATE(bsk_blocking_ask, &(runner_state){shared}),
                           .options = BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_NONE),
                           .traits = shared->out.type ? 0 : BSK_TRAIT_ANY_ANSWER,
                           .stands_for = &shared->expecting};
    bsk_actor *runner;
    bsk_err err = bsk_spawn_held(&rt->outside, &args, &runner);
    if (err) return err;
    bsk_ctx ctx = bsk_ctx_of(runner);
    err = msg.type ? bsk_request(&ctx, about, msg, BSK_FOREVER, 1) : bsk_watch(&ctx, about);
    bsk_start_held(runner);
    if (!err) err = await(shared, about, timeout_ms, !msg.type);
    if (err) bsk_stop(rt, ctx.self);
    return err;
}

static bsk_err run_errand(bsk_runtime *rt, bsk_pid about, bsk_msg msg, int64_t timeout_ms,
                          bsk_out out) {
    bsk_err err = bsk_may_block(timeout_ms);
    if (err) return err;
    errand *shared = bsk_alloc(&rt->mem, sizeof *shared);
    if (!shared) return bsk_no_memory();
    *shared = (errand){.refs = 1, .rt = rt, .expected.type = out.type, .out = out};
    shared->expecting.handlers = &shared->expected;
    shared->expecting.handler_count = out.type ? 1 : 0;
    bsk_cond_lock_init(&shared->lock);
    err = run(shared, about, msg, timeout_ms);
    unref(shared);
    return err;
}

bsk_err(bsk_ask)(bsk_ctx *from, bsk_pid to, bsk_msg msg, int64_t timeout_ms, bsk_out reply) {
    if (reply.allocates && reply.place) memset(reply.place, 0, sizeof(void *));
    if (!msg.type) return bsk_fail(BSK_EINVAL, "there is no message");
    if (reply.type && reply.type->proto && !reply.allocates)
        return bsk_fail(BSK_EINVAL, "a protobuf reply needs BSK_OUT_NEW");
    return run_errand(from->rt, to, msg, timeout_ms, reply);
}

bsk_err(bsk_join)(bsk_ctx *from, bsk_pid pid, int64_t timeout_ms, bsk_down *out) {
    bsk_runtime *rt = from->rt;
    bsk_down end = {.pid = pid, .reason = BSK_END_ABSENT, .text = "absent"};
    bool gone = pid.node == rt->node && !bsk_find_actor(rt, pid.id);
    bsk_err err = gone ? bsk_may_block(timeout_ms)
                       : run_errand(rt, pid, BSK_NO_MSG, timeout_ms, BSK_OUT(bsk_down, &end));
    /* The runtime's end takes the errand with it, perhaps before it has read its Down. */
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
