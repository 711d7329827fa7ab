#include "app/client.h"

#include "base/options.h"
#include "rpc/request.h"
#include <busker/timer.h>

enum { FIRST_POLL_MS = 2, POLL_SHARE = 32 };

typedef struct {
    bsk_request_mail *request; /* shared */
    bsk_route route;
    bsk_caller caller;
    bsk_rpc rpc;
    int64_t began_ms;
} app_client;
static BSK_MESSAGE(app_client, BSK_HOLDS_SHARED_VALUE);

static bsk_err end(bsk_ctx *ctx, app_client *self, bsk_err err) {
    if (err) bsk_refuse(ctx, self->caller, err);
    self->caller.ask = 0;
    return bsk_stop(ctx, bsk_self(ctx));
}

static bool is_command(const app_client *self) {
    return self->request->kind == BSK_REQUEST(COMMAND);
}

/* An error tells the caller that a command was not applied, so after a try that got no answer it
 * must be BSK_EUNKNOWN. */
static bsk_err give_up(bsk_ctx *ctx, app_client *self, bsk_err err) {
    if (self->rpc.in_doubt && is_command(self))
        err = bsk_fail(BSK_EUNKNOWN, "it may have been applied: %s", bsk_detail_of(err));
    return end(ctx, self, err);
}

static bsk_err ask(bsk_ctx *ctx, bsk_rpc *rpc) {
    bsk_request_mail *request = BSK_CONTAINER(rpc, app_client, rpc)->request;
    request->timeout_ms = rpc->deadline_ms - bsk_now_ms(ctx);
    return bsk_request(ctx, rpc->owner, BSK_MSG(bsk_request_mail, request), request->timeout_ms,
                       rpc->tag);
}

static bsk_err on_try(bsk_ctx *ctx, app_client *self, const bsk_alarm_rang *due) {
    (void)due;
    bsk_err err = bsk_rpc_start(ctx, &self->rpc);
    return err ? give_up(ctx, self, err) : BSK_OK;
}

static bsk_err on_found(bsk_ctx *ctx, app_client *self, const bsk_found *found) {
    bsk_err err = bsk_rpc_found(ctx, &self->rpc, found);
    return err ? give_up(ctx, self, err) : BSK_OK;
}

static bsk_err on_request(bsk_ctx *ctx, app_client *self, const bsk_request_mail *request) {
    void *copy;
    self->caller = bsk_defer(ctx);
    bsk_err err =
        bsk_shared_new(bsk_allocator_of(ctx->rt), BSK_MSG(bsk_request_mail, request), &copy);
    if (err) return end(ctx, self, err);
    self->request = copy;
    self->began_ms = bsk_now_ms(ctx);
    const bsk_route *route = &self->route;
    self->rpc = (bsk_rpc){.to = route->resolver.node ? route->resolver : route->supervisor,
                          .resolves = route->resolver.node,
                          .at_most_once = !bsk_request_is_repeatable(request),
                          .refuses_by_reply = true,
                          .deadline_ms = bsk_later(bsk_now_ms(ctx), request->timeout_ms, 1),
                          .ask = ask};
    return on_try(ctx, self, NULL);
}

/* A view that is being built, or an erasure, is polled so that the wait ends soon after it does. */
static int64_t shorten_pause(bsk_ctx *ctx, const app_client *self, bsk_err code, int64_t pause_ms) {
    bool polls =
        self->request->kind == BSK_REQUEST(VIEW) || self->request->kind == BSK_REQUEST(ERASE);
    if (!polls || code != BSK_ECLOSED) return pause_ms;
    return BSK_MIN(pause_ms, FIRST_POLL_MS + (bsk_now_ms(ctx) - self->began_ms) / POLL_SHARE);
}

static bsk_err on_error(bsk_ctx *ctx, app_client *self, const bsk_error *error) {
    bsk_rpc *rpc = &self->rpc;
    bsk_err code = error->code;
    bool asked = rpc->step == BSK_RPC_ASKING, may_retry = bsk_rpc_may_retry(rpc, code);
    int64_t pause_ms = shorten_pause(ctx, self, code, bsk_rpc_end_try(rpc, code));
    int64_t left_ms = rpc->deadline_ms - bsk_now_ms(ctx);
    if (code == BSK_ENOACTOR && bsk_pid_equal(error->target, rpc->to))
        return give_up(ctx, self, bsk_fail(BSK_ECLOSED, "the application has been closed"));
    if (asked && code == BSK_ETIMEOUT && left_ms <= 0)
        return end(ctx, self, bsk_fail(code, "no answer in time"));
    if (!may_retry || left_ms <= pause_ms)
        return give_up(ctx, self, bsk_fail(may_retry ? BSK_EUNREACHABLE : code, "%s", error->text));
    bsk_err err = bsk_after(ctx, pause_ms, BSK_MSG(bsk_alarm_rang, &(bsk_alarm_rang){0}), NULL);
    return err ? give_up(ctx, self, err) : BSK_OK;
}

/* A refusal says nothing of an earlier try, unless the entity has looked for the command's id. */
static bsk_err on_reply(bsk_ctx *ctx, app_client *self, const bsk_reply_mail *reply) {
    if (self->rpc.in_doubt && is_command(self) && reply->code && !reply->decided)
        return give_up(ctx, self,
                       bsk_fail(BSK_EFAILED, "%.*s", BSK_SHOW(bsk_from_proto(reply->text))));
    self->rpc.in_doubt = true;
    bsk_err err =
        bsk_answer_with_result(ctx, self->caller, self->request, reply, &self->route.expected);
    return err ? give_up(ctx, self, err) : end(ctx, self, BSK_OK);
}

static bsk_err on_state(bsk_ctx *ctx, app_client *self, const bsk_entity_state *state) {
    return end(ctx, self, bsk_answer_with_state(ctx, self->caller, state, &self->route.expected));
}

static bsk_err on_stopping(bsk_ctx *ctx, app_client *self, const bsk_stopping *stopping) {
    (void)stopping;
    if (!self->caller.ask) return BSK_OK;
    self->rpc.in_doubt = true;
    return give_up(ctx, self, bsk_fail(BSK_ECLOSED, "the runtime is shutting down"));
}

BSK_ACTOR(bsk_app_client, app_client, (bsk_request_mail, on_request), (bsk_reply_mail, on_reply),
          (bsk_entity_state, on_state), (bsk_found, on_found), (bsk_error, on_error),
          (bsk_alarm_rang, on_try), (bsk_stopping, on_stopping));

bsk_err bsk_app_client_spawn(bsk_runtime *rt, const bsk_route *route, bsk_pid *out) {
    return bsk_spawn_service(rt, BSK_STATE(bsk_app_client, &(app_client){.route = *route}),
                             BSK_PRIVATE_ACTOR, out);
}
