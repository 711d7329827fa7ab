/* Stands for a parent on another node, as the local parent of one child. It ends by bsk_stop when
 * the child has ended in the ordinary way; the other node takes any other end as the child's loss.
 */
#include "actor/lifecycle.h"
#include "actor/remote/children.h"
#include "actor/slots.h"

BSK_PROTO_MESSAGE(bsk_child_spawned_mail, busker__v1__child_spawned);
BSK_PROTO_MESSAGE(bsk_child_failed_mail, busker__v1__child_failed);

typedef struct {
    bsk_pid child_proxy, child;
    const char *type;
    bsk_actor *held; /* the child, until it is started */
} parent_proxy;
static BSK_MESSAGE(parent_proxy);

static void give_directive(bsk_ctx *ctx, bsk_pid pid, const bsk_supervise_mail *mail) {
    bsk_actor *child = bsk_lock_actor(ctx->rt, pid.id);
    if (!child) return;
    child->extras->decision = (bsk_decision){(bsk_directive)BSK_MIN(mail->directive, BSK_ESCALATE),
                                             BSK_MAX(mail->pause_ms, 0)};
    bsk_raise(child, BSK_SIGNAL_DIRECTIVE);
    bsk_spin_unlock(&child->lock);
}

static bsk_err on_supervise(bsk_ctx *ctx, parent_proxy *self, const bsk_supervise_mail *mail) {
    if (!bsk_pid_equal(bsk_sender(ctx), self->child_proxy)) return BSK_OK;
    switch (mail->action) {
    case BSK_ACTION(START):
        if (self->held) bsk_start_held(self->held);
        self->held = NULL;
        break;
    case BSK_ACTION(PARENT_ENDS): return bsk_stop(ctx, ctx->self);
    case BSK_ACTION(SIBLING_RESTARTS):
        bsk_raise_by_id(ctx->rt, self->child.id, BSK_SIGNAL_RESTART);
        break;
    case BSK_ACTION(DIRECTIVE): give_directive(ctx, self->child, mail); break;
    default: break;
    }
    return BSK_OK;
}

static bsk_err on_down(bsk_ctx *ctx, parent_proxy *self, const bsk_down *down) {
    if (bsk_pid_equal(down->pid, self->child)) return bsk_stop(ctx, ctx->self);
    if (down->reason == BSK_END_UNREACHABLE)
        bsk_log(ctx, BSK_LOG_WARNING, "%s %s stops, since its parent is out of reach: %s",
                self->type, bsk_pid_print(self->child).text, down->text);
    bsk_raise(ctx->actor, BSK_SIGNAL_PARENT_ENDS);
    return BSK_OK;
}

/* A child that was never started ends as one does between restarts, with neither of its hooks. */
static bsk_err on_stopping(bsk_ctx *ctx, parent_proxy *self, const bsk_stopping *stopping) {
    (void)ctx;
    (void)stopping;
    if (!self->held) return BSK_OK;
    self->held->phase = BSK_PHASE_PAUSED;
    self->held->restarting = true;
    bsk_start_held(self->held);
    return BSK_OK;
}

BSK_ACTOR(bsk_parent_proxy, parent_proxy, (bsk_supervise_mail, on_supervise), (bsk_down, on_down),
          (bsk_stopping, on_stopping));

void bsk_await_directive(bsk_ctx *ctx, const bsk_error *failure) {
    bsk_actor *proxy = ctx->actor->parent;
    const parent_proxy *self = proxy->state;
    bsk_log(ctx, BSK_LOG_WARNING, "%s %s failed, and its parent's node decides what follows: %s",
            self->type, bsk_pid_print(ctx->self).text, failure->text);
    bsk_note_failure(ctx, bsk_fail(failure->code, "%s", failure->text));
    ctx->actor->phase = BSK_PHASE_FAILED;
    bsk_child_failed_mail mail = BUSKER__V1__CHILD_FAILED__INIT;
    mail.code = failure->code;
    mail.text = bsk_to_proto(bsk_text(failure->text));
    if (bsk_send_exempt(ctx, bsk_pid_of(proxy), self->child_proxy,
                        BSK_MSG(bsk_child_failed_mail, &mail)))
        bsk_raise(proxy, BSK_SIGNAL_PARENT_ENDS);
}

static bsk_err spawn_child(bsk_actor *proxy, bsk_spawn_args *child) {
    parent_proxy *self = proxy->state;
    bsk_ctx ctx = bsk_ctx_of(proxy);
    child->parent = proxy;
    child->traits = BSK_TRAIT_RESTARTABLE;
    bsk_err err = bsk_spawn_held(&ctx, child, &self->held);
    if (err) return err;
    self->child = bsk_pid_of(self->held);
    err = bsk_watch(&ctx, self->child);
    return err ? err : bsk_watch(&ctx, self->child_proxy);
}

bsk_err bsk_parent_proxy_spawn(bsk_ctx *ctx, bsk_spawn_args child) {
    parent_proxy first = {.child_proxy = bsk_sender(ctx), .type = child.state.type->name};
    bsk_spawn_args args = {.parent = ctx->rt->root,
                           .state = BSK_STATE(bsk_parent_proxy, &first),
                           .options = BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_MAIL,
                                                  .mailbox = BSK_UNBOUNDED)};
    bsk_actor *proxy;
    bsk_err err = bsk_spawn_held(ctx, &args, &proxy);
    if (err) return err;
    err = spawn_child(proxy, &child);
    bsk_child_spawned_mail spawned = BUSKER__V1__CHILD_SPAWNED__INIT;
    spawned.child = ((const parent_proxy *)proxy->state)->child.id;
    spawned.proxy = bsk_pid_of(proxy).id;
    if (!err) err = bsk_reply(ctx, BSK_MSG(bsk_child_spawned_mail, &spawned));
    if (err) bsk_raise(proxy, BSK_SIGNAL_PARENT_ENDS);
    bsk_start_held(proxy);
    return err;
}
