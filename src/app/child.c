#include "app/child.h"

enum { CALM_MS = 10000, FIRST_PAUSE_MS = 10, LONGEST_PAUSE_MS = 5000 };

BSK_MESSAGE(bsk_child_status);

bsk_err bsk_child_spawn(bsk_ctx *ctx, bsk_pool_kind pool, uint32_t cycle, bsk_state state,
                        bsk_pid *out) {
    bsk_spawn_options options = *BSK_PRIVATE_BLOCKING_ACTOR;
    options.cycle = cycle;
    options.supervision = BSK_OPTIONS(
        bsk_supervision, .directive = BSK_RESTART, .max_restarts = BSK_UNBOUNDED,
        .calm_ms = CALM_MS, .backoff_ms = FIRST_PAUSE_MS, .max_backoff_ms = LONGEST_PAUSE_MS);
    return bsk_spawn_with(
        ctx, &(bsk_spawn_args){ctx->actor, state, .options = &options, .pool = pool}, out);
}

bsk_err bsk_child_report(bsk_ctx *ctx, const bsk_compiled_projector *projector, uint32_t partition,
                         bsk_pid server) {
    bsk_child_status status = {projector, partition, server, ""};
    if (!server.node) bsk_copy_line(status.failure, sizeof status.failure, bsk_text(bsk_detail()));
    return bsk_send_exempt(ctx, bsk_self(ctx), bsk_parent(ctx), BSK_MSG(bsk_child_status, &status));
}

void bsk_child_end_wait(bsk_ctx *ctx, const bsk_request_mail *request, bsk_caller caller) {
    bsk_request_mail at_once = *request;
    at_once.wait_ms = 0;
    at_once.offset = 0;
    bsk_message message = {BSK_MSG(bsk_request_mail, &at_once), caller.pid, caller.ask,
                           .flags = BSK_MAIL_ASK};
    if (bsk_post(ctx, bsk_parent(ctx), &message))
        bsk_request_retry_later(ctx, caller, bsk_detail());
}
