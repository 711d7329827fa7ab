/* bsk_run_blocking: each piece of work is a short-lived child on a blocking pool, and its result is
 * the answer to an ordinary request. */
#include "actor/internal.h"

BSK_MESSAGE(bsk_work_done);

typedef struct {
    void *args; /* shared; first, for BSK_HOLDS_SHARED_VALUE */
    bsk_blocking_fn *work;
} work_state;
static BSK_MESSAGE(work_state, BSK_HOLDS_SHARED_VALUE);

static bsk_err on_request(bsk_ctx *ctx, work_state *self, const bsk_none *request) {
    (void)request;
    bsk_err err = self->work(ctx, self->args);
    bool unanswered = ctx->message->flags & BSK_MAIL_ASK;
    if (unanswered && err) bsk_refuse(ctx, bsk_defer(ctx), err);
    else if (unanswered) bsk_reply(ctx, BSK_MSG(bsk_work_done, &(bsk_work_done){0}));
    return bsk_stop(ctx, bsk_self(ctx));
}

BSK_ACTOR(bsk_blocking_work, work_state, (bsk_none, on_request));

bsk_err bsk_run_blocking(bsk_ctx *ctx, bsk_pool_kind pool, bsk_blocking_fn *work, bsk_msg args,
                         int64_t timeout_ms, uint64_t tag) {
    work_state state = {.work = work};
    bsk_pid child = BSK_NO_PID;
    bsk_err err = args.type ? bsk_shared_new(bsk_allocator_of(ctx->rt), args, &state.args) : BSK_OK;
    if (!err) err = bsk_spawn_blocking(ctx, pool, BSK_STATE(bsk_blocking_work, &state), &child);
    bsk_release(state.args);
    if (!err) err = bsk_request(ctx, child, BSK_MSG(bsk_none, &(bsk_none){0}), timeout_ms, tag);
    if (err) bsk_stop(ctx, child);
    return err;
}
