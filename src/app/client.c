#include "app/client.h"

#include "actor/internal.h"
#include "net/resolver.h"
#include <busker/timer.h>

/* A try that can be repeated is cut short, in case its owner is frozen and has been replaced. */
enum { FIRST_PATIENCE_MS = 2000 };
enum { FINDING = 1, ASKING };

typedef struct {
    bsk_request_mail *request; /* shared */
    bsk_route route;
    bsk_caller caller;
    int64_t deadline_ms, patience_ms;
    uint32_t failures;
    bool in_doubt;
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

static bool may_repeat(const app_client *self) {
    return !self->route.passes_on && (!is_command(self) || self->request->command_id.len);
}

/* For a failure that would otherwise mean that the command was not applied. */
static bsk_err give_up(bsk_ctx *ctx, app_client *self, bsk_err err) {
    if (self->in_doubt && is_command(self))
        err = bsk_fail(BSK_EUNKNOWN, "it may have been applied: %s", bsk_detail_of(err));
    return end(ctx, self, err);
}

static bsk_err ask(bsk_ctx *ctx, app_client *self, bsk_pid supervisor) {
    bsk_request_mail *request = self->request;
    request->timeout_ms = self->deadline_ms - bsk_now_ms(ctx);
    if (may_repeat(self))
        request->timeout_ms =
            BSK_MIN(request->timeout_ms, bsk_later(self->patience_ms, request->wait_ms, 1));
    bsk_err err = bsk_request(ctx, supervisor, BSK_MSG(bsk_request_mail, request),
                              request->timeout_ms, ASKING);
    return err ? give_up(ctx, self, err) : BSK_OK;
}

static bsk_err on_try(bsk_ctx *ctx, app_client *self, const bsk_where *where) {
    if (self->route.supervisor.node) return ask(ctx, self, self->route.supervisor);
    bsk_err err = bsk_request(ctx, self->route.resolver, BSK_MSG(bsk_where, where),
                              self->deadline_ms - bsk_now_ms(ctx), FINDING);
    return err ? give_up(ctx, self, err) : BSK_OK;
}

static bsk_err on_found(bsk_ctx *ctx, app_client *self, const bsk_found *found) {
    return ask(ctx, self, found->pid);
}

static bsk_err on_request(bsk_ctx *ctx, app_client *self, const bsk_request_mail *request) {
    void *copy;
    self->caller = bsk_defer(ctx);
    bsk_err err =
        bsk_shared_new(bsk_allocator_of(ctx->rt), BSK_MSG(bsk_request_mail, request), &copy);
    if (err) return end(ctx, self, err);
    self->request = copy;
    self->deadline_ms = bsk_later(bsk_now_ms(ctx), request->timeout_ms, 1);
    self->patience_ms = FIRST_PATIENCE_MS;
    return on_try(ctx, self, &(bsk_where){0});
}

static bsk_err on_error(bsk_ctx *ctx, app_client *self, const bsk_error *error) {
    bsk_err code = error->code;
    bool doubtful = bsk_tag(ctx) == ASKING &&
                    (code == BSK_EUNKNOWN || code == BSK_ETIMEOUT || code == BSK_EUNREACHABLE);
    bool closed = code == BSK_ENOACTOR &&
                  bsk_pid_equal(error->target, self->route.supervisor.node ? self->route.supervisor
                                                                           : self->route.resolver);
    self->in_doubt |= doubtful;
    if (code == BSK_ETIMEOUT) self->patience_ms = bsk_later(0, self->patience_ms, 2);
    bsk_err put_off = bsk_tag(ctx) == FINDING ? BSK_EELSEWHERE : BSK_ECLOSED;
    if (self->route.passes_on)
        return end(ctx, self, bsk_fail(doubtful ? BSK_EUNKNOWN : put_off, "%s", error->text));
    if (closed) return give_up(ctx, self, bsk_fail(BSK_ECLOSED, "the application has been closed"));
    int64_t left_ms = self->deadline_ms - bsk_now_ms(ctx),
            pause_ms = bsk_redial_pause_ms(++self->failures);
    if (doubtful && code == BSK_ETIMEOUT && left_ms <= 0)
        return end(ctx, self, bsk_fail(code, "no answer in time"));
    bool hopeless = code == BSK_EDENIED || code == BSK_EBADMSG || code == BSK_ETOOBIG;
    bsk_err err = bsk_fail(hopeless ? code : BSK_EUNREACHABLE, "%s", error->text);
    if (hopeless || left_ms <= pause_ms || (doubtful && !may_repeat(self)))
        return give_up(ctx, self, err);
    bsk_where where = {.shunned = code == BSK_EELSEWHERE ? error->target.node : 0};
    err = bsk_after(ctx, pause_ms, BSK_MSG(bsk_where, &where), NULL);
    return err ? give_up(ctx, self, err) : BSK_OK;
}

/* A refusal says nothing of an earlier try, unless the entity has looked for the command's id. */
static bsk_err on_reply(bsk_ctx *ctx, app_client *self, const bsk_reply_mail *reply) {
    if (self->in_doubt && is_command(self) && reply->code && !reply->decided)
        return give_up(ctx, self,
                       bsk_fail(BSK_EFAILED, "%.*s", BSK_SHOW(bsk_from_proto(reply->text))));
    self->in_doubt = true;
    bsk_err err = self->route.passes_on
                      ? bsk_answer(ctx, self->caller, BSK_MSG(bsk_reply_mail, reply))
                      : bsk_answer_with_result(ctx, self->caller, self->request, reply,
                                               &self->route.expected);
    return err ? give_up(ctx, self, err) : end(ctx, self, BSK_OK);
}

static bsk_err on_state(bsk_ctx *ctx, app_client *self, const bsk_entity_state *state) {
    bsk_bytes name = bsk_text(state->state.type->name);
    if (state->state.type != self->route.expected.state)
        return end(ctx, self, bsk_wrong_state(name));
    return end(ctx, self, bsk_answer(ctx, self->caller, BSK_MSG(bsk_entity_state, state)));
}

static bsk_err on_stopping(bsk_ctx *ctx, app_client *self, const bsk_stopping *stopping) {
    (void)stopping;
    if (!self->caller.ask) return BSK_OK;
    self->in_doubt = true;
    return give_up(ctx, self, bsk_fail(BSK_ECLOSED, "the runtime is shutting down"));
}

BSK_ACTOR(bsk_app_client, app_client, (bsk_request_mail, on_request), (bsk_reply_mail, on_reply),
          (bsk_entity_state, on_state), (bsk_found, on_found), (bsk_error, on_error),
          (bsk_where, on_try), (bsk_stopping, on_stopping));

bsk_err bsk_app_client_spawn(bsk_runtime *rt, const bsk_route *route, bsk_pid *out) {
    return bsk_spawn_service(rt, BSK_STATE(bsk_app_client, &(app_client){.route = *route}),
                             BSK_PRIVATE_ACTOR, out);
}
