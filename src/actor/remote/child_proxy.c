/* Stands for a child on another node, among its parent's children. A failure of the proxy itself
 * means that the child is lost, and is supervised by the child's rules. */
#include "actor/lifecycle.h"
#include "actor/remote/children.h"
#include "actor/system.h"
#include <busker/node.h>

BSK_PROTO_MESSAGE(bsk_spawn_child_mail, busker__v1__spawn_child);
BSK_PROTO_MESSAGE(bsk_supervise_mail, busker__v1__supervise);

typedef struct {
    bsk_node node;
    const char *type;
    int64_t timeout_ms;
    bsk_caller spawner; /* until it has its answer */
    bsk_pid child, parent_proxy;
    bool parent_ends;
} child_proxy;
static BSK_MESSAGE(child_proxy);

static bsk_err tell(bsk_ctx *ctx, const child_proxy *self, Busker__V1__Supervise__Action action,
                    bsk_decision decision) {
    bsk_supervise_mail mail = BUSKER__V1__SUPERVISE__INIT;
    mail.action = action;
    mail.directive = decision.directive;
    mail.pause_ms = decision.pause_ms;
    return bsk_send_exempt(ctx, ctx->self, self->parent_proxy, BSK_MSG(bsk_supervise_mail, &mail));
}

static bsk_err refuse_spawn(bsk_ctx *ctx, child_proxy *self, bsk_err err) {
    if (self->spawner.pid.node && !self->parent_ends) bsk_refuse(ctx, self->spawner, err);
    self->spawner = (bsk_caller){0};
    return bsk_stop(ctx, ctx->self);
}

static bsk_err on_spawn(bsk_ctx *ctx, child_proxy *self, const bsk_spawn_mail *spawn) {
    if (bsk_sender(ctx).node != ctx->rt->node) return BSK_OK;
    self->spawner = bsk_defer(ctx);
    bsk_spawn_child_mail request = BUSKER__V1__SPAWN_CHILD__INIT;
    request.spawn = (bsk_spawn_mail *)spawn;
    request.parent = bsk_parent(ctx).id;
    bsk_err err = bsk_request(ctx, (bsk_pid){self->node, BSK_SYSTEM_ID},
                              BSK_MSG(bsk_spawn_child_mail, &request), self->timeout_ms, 1);
    return err ? refuse_spawn(ctx, self, err) : BSK_OK;
}

static bsk_err on_error(bsk_ctx *ctx, child_proxy *self, const bsk_error *error) {
    if (!bsk_tag(ctx)) return BSK_OK;
    return refuse_spawn(ctx, self, bsk_fail(error->code, "%s", error->text));
}

/* The spawner is answered before the child starts, so it knows the PID of any mail from it. */
static bsk_err on_spawned(bsk_ctx *ctx, child_proxy *self, const bsk_child_spawned_mail *spawned) {
    if (!bsk_tag(ctx)) return BSK_OK;
    self->child = (bsk_pid){self->node, spawned->child};
    self->parent_proxy = (bsk_pid){self->node, spawned->proxy};
    bsk_err err = bsk_watch(ctx, self->parent_proxy);
    if (!err && !self->parent_ends)
        err = bsk_answer(ctx, self->spawner, BSK_MSG(bsk_found, &(bsk_found){self->child}));
    if (err) return refuse_spawn(ctx, self, err);
    self->spawner = (bsk_caller){0};
    return tell(ctx, self, self->parent_ends ? BSK_ACTION(PARENT_ENDS) : BSK_ACTION(START),
                (bsk_decision){0});
}

static bsk_err on_failed(bsk_ctx *ctx, child_proxy *self, const bsk_child_failed_mail *failed) {
    if (!self->child.node || !bsk_pid_equal(bsk_sender(ctx), self->parent_proxy)) return BSK_OK;
    bsk_error failure = {.code = bsk_err_from_wire(failed->code), .target = self->child};
    bsk_copy_line(failure.text, sizeof failure.text, bsk_from_proto(failed->text));
    bsk_decision decision = bsk_supervise_remote_child(ctx, self->type, &failure);
    return self->parent_ends ? BSK_OK : tell(ctx, self, BSK_ACTION(DIRECTIVE), decision);
}

static bsk_err on_down(bsk_ctx *ctx, child_proxy *self, const bsk_down *down) {
    bool shutting_down = down->reason == BSK_END_PARENT && self->node == ctx->rt->node;
    if (down->reason == BSK_END_STOPPED || self->parent_ends || shutting_down)
        return bsk_stop(ctx, ctx->self);
    return bsk_fail(BSK_EUNREACHABLE, "the child %s %s is out of reach: %s", self->type,
                    bsk_pid_print(self->child).text,
                    down->code ? down->text : "its node has shut down, or lost the link");
}

static bsk_err on_stopping(bsk_ctx *ctx, child_proxy *self, const bsk_stopping *stopping) {
    (void)stopping;
    return refuse_spawn(ctx, self, bsk_fail(BSK_ECLOSED, "the spawn was abandoned"));
}

BSK_ACTOR(bsk_child_proxy, child_proxy, (bsk_spawn_mail, on_spawn), (bsk_error, on_error),
          (bsk_child_spawned_mail, on_spawned), (bsk_child_failed_mail, on_failed),
          (bsk_down, on_down), (bsk_stopping, on_stopping));

/* A spawn that is under way is awaited, or a restarted parent could find the child's name taken. */
void bsk_child_proxy_signalled(bsk_ctx *ctx, unsigned signals) {
    child_proxy *self = ctx->actor->state;
    bsk_err err = BSK_OK;
    if (signals & BSK_SIGNAL_END_CHILD) {
        self->parent_ends = true;
        if (self->child.node) err = tell(ctx, self, BSK_ACTION(PARENT_ENDS), (bsk_decision){0});
        else if (!self->spawner.pid.node) bsk_begin_ending(ctx, BSK_END_PARENT);
    } else if ((signals & BSK_SIGNAL_RESTART) && self->child.node) {
        ctx->actor->extras->started_ms = bsk_now_ms(ctx);
        err = tell(ctx, self, BSK_ACTION(SIBLING_RESTARTS), (bsk_decision){0});
    }
    if (err) bsk_actor_failed(ctx, err);
}

bsk_err bsk_child_proxy_spawn(bsk_ctx *ctx, bsk_node node, const bsk_actor_type *type,
                              const bsk_supervision *supervision, int64_t timeout_ms,
                              bsk_pid *out) {
    child_proxy first = {.node = node, .type = type->name, .timeout_ms = timeout_ms};
    /* The child's node needs no right here to watch the proxy and to report to it. */
    bsk_spawn_args args = {.parent = BSK_OR(ctx->actor, ctx->rt->root),
                           .state = BSK_STATE(bsk_child_proxy, &first),
                           .options =
                               BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_GUESTS,
                                           .mailbox = BSK_UNBOUNDED, .supervision = supervision),
                           .traits = BSK_TRAIT_CHILD_PROXY};
    return bsk_spawn_with(ctx, &args, out);
}
