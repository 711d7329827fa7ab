#include "app/child.h"

enum { CALM_MS = 10000, FIRST_PAUSE_MS = 10, LONGEST_PAUSE_MS = 5000, TELL_MS = 5000 };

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
    at_once.builds = false;
    bsk_message message = {BSK_MSG(bsk_request_mail, &at_once), caller.pid, caller.ask,
                           .flags = BSK_MAIL_ASK};
    if (bsk_post(ctx, bsk_parent(ctx), &message))
        bsk_request_retry_later(ctx, caller, bsk_detail());
}

bsk_request_mail bsk_child_request(const bsk_compiled_schema *schema,
                                   Busker__V1__Request__Kind kind,
                                   const bsk_compiled_projector *projector, uint32_t partition) {
    bsk_request_mail request = BUSKER__V1__REQUEST__INIT;
    request.kind = kind;
    request.app = bsk_to_proto(bsk_text(schema->name));
    request.subject = bsk_to_proto(bsk_text(projector ? projector->projector.name : ""));
    request.partition = partition;
    request.timeout_ms = TELL_MS;
    return request;
}

void bsk_child_tell(bsk_ctx *ctx, const bsk_request_mail *request) {
    bsk_send_exempt(ctx, BSK_NO_PID, bsk_parent(ctx), BSK_MSG(bsk_request_mail, request));
}

void bsk_child_wake_timers(bsk_ctx *ctx, const bsk_rows *stored, int64_t *own_due_ns) {
    uint8_t told[BSK_MOST_PARTITIONS / 8] = {0};
    BSK_FOR_EACH (bsk_cached_row, each, &stored->changed, changed) {
        if (each->table != &stored->schema->due || !each->present) continue;
        uint32_t partition = each->row.partition;
        if (own_due_ns && partition == stored->partition) {
            *own_due_ns = BSK_MIN(*own_due_ns, each->row.time_ns);
        } else if (!(told[partition / 8] & 1 << partition % 8)) {
            told[partition / 8] |= (uint8_t)(1 << partition % 8);
            bsk_request_mail wake =
                bsk_child_request(stored->schema, BSK_REQUEST(WAKE), NULL, partition);
            bsk_child_tell(ctx, &wake);
        }
    }
}
