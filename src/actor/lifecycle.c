#include "actor/lifecycle.h"

#include "actor/cycle.h"
#include "actor/post.h"
#include "actor/remote/children.h"
#include "actor/remote/remote.h"
#include "actor/sched/poller.h"
#include "actor/spawn.h"
#include "actor/watch.h"

BSK_MESSAGE(bsk_started);
BSK_MESSAGE(bsk_stopping);

const char *bsk_end_name(bsk_end reason) {
    static const char *const names[] = {"stopped", "poisoned", "finished",   "parent ended",
                                        "failed",  "absent",   "unreachable"};
    return (size_t)reason < BSK_COUNT_OF(names) ? names[reason] : "ended";
}

void bsk_raise(bsk_actor *actor, unsigned signals) {
    /* Close first: an owner that has seen FINISH and then finds no mail has handled it all. */
    bool ends = signals & (BSK_SIGNAL_STOP | BSK_SIGNAL_PARENT_ENDS | BSK_SIGNAL_FINISH);
    bool owned = ends && bsk_mailbox_mark(&actor->mailbox, BSK_CLOSED);
    atomic_fetch_or_explicit(&actor->signals, (uint8_t)signals, memory_order_release);
    if (owned || bsk_mailbox_mark(&actor->mailbox, BSK_SIGNALLED)) bsk_schedule(actor);
}

void bsk_raise_by_id(bsk_runtime *rt, uint64_t id, unsigned signals) {
    bsk_actor *actor = bsk_lock_actor(rt, id);
    if (!actor) return;
    bsk_raise(actor, signals);
    bsk_spin_unlock(&actor->lock);
}

static bsk_err request_end(bsk_ctx *from, bsk_pid pid, unsigned signal, bsk_mail_kind remotely) {
    if (bsk_is_inherited(from->rt)) return bsk_check_not_inherited(from->rt);
    if (pid.node && pid.node != from->rt->node) return bsk_remote_control(from, pid, remotely);
    if (pid.node) bsk_raise_by_id(from->rt, pid.id, signal);
    return BSK_OK;
}

bsk_err(bsk_stop)(bsk_ctx *from, bsk_pid pid) {
    return request_end(from, pid, BSK_SIGNAL_STOP, BSK_KIND(STOP));
}

bsk_err(bsk_finish)(bsk_ctx *from, bsk_pid pid) {
    return request_end(from, pid, BSK_SIGNAL_FINISH, BSK_KIND(FINISH));
}

bsk_err(bsk_poison)(bsk_ctx *from, bsk_pid pid) {
    if (bsk_is_inherited(from->rt)) return bsk_check_not_inherited(from->rt);
    if (pid.node && pid.node != from->rt->node)
        return bsk_remote_control(from, pid, BSK_KIND(POISON));
    bsk_message poison = {.msg = BSK_MSG(bsk_none, &(bsk_none){0}),
                          .flags = BSK_MAIL_SYSTEM | BSK_MAIL_EXEMPT};
    return bsk_post(from, pid, &poison);
}

bsk_err bsk_handle_system_mail(bsk_ctx *ctx, const bsk_message *message) {
    const bsk_error *escalated = BSK_AS(bsk_error, message->msg);
    if (!escalated) bsk_begin_ending(ctx, BSK_END_POISONED);
    else if (message->ask == bsk_restart_count(ctx->actor))
        return bsk_fail(escalated->code, "%s", escalated->text);
    return BSK_OK;
}

void bsk_note_failure(bsk_ctx *ctx, bsk_err code) {
    ctx->actor->end_code = bsk_err_from_wire(code) & 127;
    bsk_extras *extras = bsk_extras_of(ctx->actor);
    if (!extras) return;
    bsk_free(&ctx->rt->mem, extras->end_text);
    extras->end_text = bsk_duplicate(&ctx->rt->mem, bsk_text(bsk_detail_of(code)));
}

static unsigned signal_at_parents_end(const bsk_actor *child) {
    if (child->traits & BSK_TRAIT_CHILD_PROXY) return BSK_SIGNAL_END_CHILD;
    return child->traits & BSK_TRAIT_FINISH_WITH_PARENT ? BSK_SIGNAL_FINISH
                                                        : BSK_SIGNAL_PARENT_ENDS;
}

static void stop_children(bsk_actor *actor) {
    bsk_spin_lock(&actor->lock);
    actor->awaits_children = true;
    BSK_FOR_EACH (bsk_actor, child, &actor->children, sibling)
        bsk_raise(child, signal_at_parents_end(child));
    bsk_spin_unlock(&actor->lock);
}

/* What stopping and restarting have in common. */
static void wind_down(bsk_ctx *ctx, bsk_end reason) {
    bsk_actor *actor = ctx->actor;
    actor->phase = BSK_PHASE_ENDING;
    bsk_run_hook(ctx, BSK_MSG(bsk_stopping, &(bsk_stopping){reason, actor->restarting}));
    bsk_actor_events_cancel_all(ctx);
    stop_children(actor);
}

void bsk_begin_ending(bsk_ctx *ctx, bsk_end reason) {
    bsk_actor *actor = ctx->actor;
    bool hook_has_run = actor->restarting;
    actor->restarting = false;
    actor->end_reason = reason & 7;
    bsk_discard_mail(ctx);
    if (hook_has_run) {
        bsk_actor_events_cancel_all(ctx);
        actor->phase = BSK_PHASE_ENDING;
    } else {
        wind_down(ctx, reason);
    }
}

void bsk_begin_restart(bsk_ctx *ctx, int64_t pause_ms) {
    ctx->actor->restarting = true;
    ctx->actor->extras->pause_ms = pause_ms;
    wind_down(ctx, BSK_END_FAILED);
}

static void end_in_failure(bsk_ctx *ctx, bsk_err err) {
    bsk_note_failure(ctx, err);
    bsk_begin_ending(ctx, BSK_END_FAILED);
}

static void renew(bsk_ctx *ctx) {
    bsk_actor *actor = ctx->actor;
    bsk_extras *extras = actor->extras;
    bsk_actor_events_cancel_all(ctx);
    bsk_pid spawner = actor->parent == ctx->rt->root ? BSK_NO_PID : bsk_parent(ctx);
    bsk_err err = bsk_set_state(ctx, actor, extras->first_state.value);
    if (!err) err = bsk_queue_start(ctx, actor, spawner, extras->first_message);
    if (err) {
        end_in_failure(ctx, err);
        return;
    }
    bsk_spin_lock(&actor->lock);
    actor->awaits_children = false;
    bsk_spin_unlock(&actor->lock);
    extras->restarts++;
    extras->started_ms = bsk_now_ms(ctx);
    actor->restarting = false;
    actor->phase = BSK_PHASE_STARTING;
}

/* A timer that mail cannot hold up, since a paused actor handles none. */
static void end_pause(bsk_runtime *rt, bsk_actor_event *event) {
    bsk_raise_by_id(rt, event->owner.id, BSK_SIGNAL_PAUSE_OVER);
}
static const bsk_actor_event_kind pause_kind = {.disarm = bsk_timer_disarm, .expire = end_pause};

static void pause_then_renew(bsk_ctx *ctx) {
    bsk_drop_state(ctx, ctx->actor);
    int64_t pause_ms = ctx->actor->extras->pause_ms;
    if (pause_ms == 0) {
        renew(ctx);
        return;
    }
    bsk_actor_event *timer;
    bsk_msg nothing = {BSK_TYPE(bsk_none), NULL};
    bsk_err err = bsk_actor_event_add(ctx, &pause_kind, BSK_NO_PID, nothing, &timer);
    if (err) {
        end_in_failure(ctx, err);
        return;
    }
    ctx->actor->phase = BSK_PHASE_PAUSED;
    bsk_timer_arm(ctx->rt, timer, pause_ms);
}

static void leave_parent(bsk_actor *actor) {
    bsk_actor *parent = actor->parent;
    bsk_spin_lock(&parent->lock);
    bsk_list_remove(&parent->children, &actor->sibling);
    if (parent->awaits_children && !parent->children.first) bsk_raise(parent, 0);
    bsk_spin_unlock(&parent->lock);
}

static void release(bsk_ctx *ctx) {
    bsk_actor *actor = ctx->actor;
    bsk_runtime *rt = ctx->rt;
    bsk_drop_state(ctx, actor);
    bsk_drop_name(actor);
    bsk_spin_lock(&actor->lock);
    actor->awaits_children = false;
    bsk_list observers = bsk_take_observers(actor);
    /* Release, against bsk_find_actor: an observer that sees the actor gone takes no lock before
     * it drops its event, so our reference must come first. */
    atomic_store_explicit(&actor->generation, BSK_PEEK(&actor->generation) + 1,
                          memory_order_release);
    bsk_spin_unlock(&actor->lock);
    /* Before the parent can end, so that Down comes from the bottom of the tree upwards. */
    if (observers.first) bsk_announce_end(ctx, &observers);
    bsk_drop_extras(actor);
    if (actor == rt->system) {
        bsk_cond_acquire(&rt->end);
        rt->ended = true;
        bsk_cond_wake(&rt->end);
        bsk_cond_release(&rt->end);
        return;
    }
    leave_parent(actor);
    /* Threads spawn under the root with no lock held, so no other actor may ever take its slot. */
    if (actor != rt->root) bsk_slot_put(ctx, actor);
}

static bool has_children(bsk_actor *actor) {
    bsk_spin_lock(&actor->lock);
    bool any = actor->children.first;
    bsk_spin_unlock(&actor->lock);
    return any;
}

/* For an actor that has failed, and has had the directive from its parent's node. */
static void follow_directive(bsk_ctx *ctx) {
    bsk_actor *actor = ctx->actor;
    bsk_extras *extras = actor->extras;
    bsk_spin_lock(&actor->lock);
    bsk_decision decision = extras->decision;
    bsk_spin_unlock(&actor->lock);
    bool sibling_restarted = extras->sibling_restarted;
    extras->sibling_restarted = false;
    bsk_fail(actor->end_code, "%s", BSK_OR(extras->end_text, "")); /* for the bsk_stopping hook */
    if (decision.directive == BSK_RESTART) bsk_begin_restart(ctx, decision.pause_ms);
    else if (decision.directive != BSK_RESUME) bsk_begin_ending(ctx, BSK_END_FAILED);
    else if (sibling_restarted) bsk_begin_restart(ctx, 0);
    else actor->phase = BSK_PHASE_RUNNING;
}

static void handle_signals(bsk_ctx *ctx, unsigned signals) {
    bsk_actor *actor = ctx->actor;
    if (signals & BSK_SIGNAL_FINISH) actor->finishing = true;
    if (signals & BSK_SIGNAL_ROOM_WANTED) actor->owes_room = true;
    if (actor->phase == BSK_PHASE_FAILED) {
        if (signals & BSK_SIGNAL_RESTART) actor->extras->sibling_restarted = true;
        if (signals & BSK_SIGNAL_DIRECTIVE) follow_directive(ctx);
    }
    if (actor->phase == BSK_PHASE_ENDING && !actor->restarting) return;
    if (signals & (BSK_SIGNAL_STOP | BSK_SIGNAL_PARENT_ENDS))
        bsk_begin_ending(ctx, signals & BSK_SIGNAL_STOP ? BSK_END_STOPPED : BSK_END_PARENT);
    else if (actor->traits & BSK_TRAIT_CHILD_PROXY) bsk_child_proxy_signalled(ctx, signals);
    else if ((signals & BSK_SIGNAL_RESTART) && actor->phase == BSK_PHASE_RUNNING)
        bsk_begin_restart(ctx, 0);
    else if ((signals & BSK_SIGNAL_PAUSE_OVER) && actor->phase == BSK_PHASE_PAUSED) renew(ctx);
}

static void start(bsk_ctx *ctx) {
    bsk_actor *actor = ctx->actor;
    actor->phase = BSK_PHASE_RUNNING;
    bsk_started started = {bsk_restart_count(actor)};
    bsk_err err = bsk_run_hook(ctx, BSK_MSG(bsk_started, &started));
    if (err) bsk_actor_failed(ctx, err);
}

bsk_run_state bsk_run_lifecycle(bsk_ctx *ctx) {
    bsk_actor *actor = ctx->actor;
    if (actor->phase == BSK_PHASE_STARTING) start(ctx);
    if (BSK_PEEK(&actor->signals))
        handle_signals(ctx, atomic_exchange_explicit(&actor->signals, 0, memory_order_acquire));
    if (actor->phase == BSK_PHASE_ENDING && !has_children(actor)) {
        if (!actor->restarting) {
            release(ctx);
            return BSK_GONE;
        }
        pause_then_renew(ctx);
        return BSK_YIELDING;
    }
    if (actor->phase == BSK_PHASE_STARTING) return BSK_YIELDING;
    return actor->phase == BSK_PHASE_RUNNING ? BSK_READY : BSK_WAITING;
}
