/* A failing actor applies its own supervision, so a busy parent delays no restart. For a child on
 * another node, its proxy does. */
#include "actor/lifecycle.h"
#include "actor/post.h"
#include "actor/remote/children.h"
#include "actor/spawn.h"
#include <busker/backoff.h>
#include <stdio.h>

enum { DEFAULT_MAX_RESTARTS = 10, DEFAULT_CALM_MS = 60000, LONGEST_ROUTINE_PAUSE_MS = 500 };

static void escalate(bsk_ctx *ctx, const bsk_error *failure) {
    bsk_actor *parent = ctx->actor->parent;
    if (!parent || parent == ctx->rt->root || parent == ctx->rt->system) return;
    bsk_message message = {.msg = BSK_MSG(bsk_error, failure),
                           .ask = bsk_restart_count(parent),
                           .flags = BSK_MAIL_SYSTEM | BSK_MAIL_EXEMPT};
    /* With no memory to say why, the parent must still not go on as if all were well. */
    if (bsk_post(ctx, bsk_parent(ctx), &message)) bsk_stop(ctx, bsk_parent(ctx));
}

static void restart_siblings(bsk_actor *actor) {
    bsk_actor *parent = actor->parent;
    if (!(parent->traits & (BSK_TRAIT_ONE_FOR_ALL | BSK_TRAIT_REST_FOR_ONE))) return;
    bool affected = parent->traits & BSK_TRAIT_ONE_FOR_ALL;
    bsk_spin_lock(&parent->lock);
    BSK_FOR_EACH (bsk_actor, child, &parent->children, sibling) {
        if (child == actor) affected = true;
        else if (affected) bsk_raise(child, BSK_SIGNAL_RESTART);
    }
    bsk_spin_unlock(&parent->lock);
}

/* Counts a restart, and gives the pause before it, or -1 if there have been too many. */
static int64_t next_pause_ms(bsk_ctx *ctx) {
    bsk_extras *extras = ctx->actor->extras;
    const bsk_supervision *rules = &extras->supervision;
    int64_t calm_at =
        bsk_later(extras->started_ms, bsk_time_or(rules->calm_ms, DEFAULT_CALM_MS), 1);
    if (bsk_now_ms(ctx) >= calm_at) extras->recent_restarts = 0;
    uint32_t limit = BSK_OR(rules->max_restarts, DEFAULT_MAX_RESTARTS);
    if (limit != BSK_UNBOUNDED && extras->recent_restarts >= limit) return -1;
    bsk_backoff backoff = {BSK_UNBOUNDED, BSK_OR(rules->backoff_ms, BSK_NONE),
                           rules->max_backoff_ms};
    return bsk_backoff_ms(&backoff, ++extras->recent_restarts);
}

/* The library's own actors fail with these codes in normal operation: when another node takes their
 * work over, or when the store is unreachable, which the store has logged already. */
static bool is_routine(const bsk_ctx *ctx, bsk_err failure) {
    if (failure != BSK_EFENCED && failure != BSK_EUNREACHABLE) return false;
    const bsk_actor *ancestor = ctx->actor;
    while (ancestor && ancestor != ctx->rt->root) ancestor = ancestor->parent;
    return !ancestor;
}

/* Chooses the directive and logs it. A child that is `lost` can neither resume nor restart. */
static bsk_decision decide(bsk_ctx *ctx, const char *type, const bsk_error *failure, bool lost) {
    static const char *const verbs[] = {"stops", "resumes", "restarts", "escalates"};
    const bsk_extras *extras = ctx->actor->extras;
    bsk_supervision rules = extras ? extras->supervision : (bsk_supervision){0};
    bsk_directive directive = rules.decide ? rules.decide(failure->code) : rules.directive;
    if ((size_t)directive >= BSK_COUNT_OF(verbs) || (lost && directive == BSK_RESUME))
        directive = BSK_STOP;
    int64_t pause_ms = 0;
    if (directive == BSK_RESTART) pause_ms = lost ? -1 : next_pause_ms(ctx);
    bool routine = is_routine(ctx, failure->code);
    if (routine) pause_ms = BSK_MIN(pause_ms, LONGEST_ROUTINE_PAUSE_MS);
    if (pause_ms < 0) directive = rules.escalate_at_limit ? BSK_ESCALATE : BSK_STOP;
    bsk_log(ctx, routine ? BSK_LOG_DEBUG : BSK_LOG_WARNING, "%s %s failed and %s%s: %s", type,
            bsk_pid_print(failure->target).text, verbs[directive],
            pause_ms < 0 && !lost ? " at its restart limit" : "", failure->text);
    return (bsk_decision){directive, pause_ms};
}

bsk_decision bsk_supervise_remote_child(bsk_ctx *ctx, const char *type, const bsk_error *failure) {
    bsk_decision decision = decide(ctx, type, failure, false);
    if (decision.directive == BSK_ESCALATE) escalate(ctx, failure);
    if (decision.directive == BSK_RESTART) {
        restart_siblings(ctx->actor);
        ctx->actor->extras->started_ms = bsk_later(bsk_now_ms(ctx), decision.pause_ms, 1);
    }
    return decision;
}

void bsk_actor_failed(bsk_ctx *ctx, bsk_err failure) {
    bsk_actor *actor = ctx->actor;
    bsk_error error = bsk_error_of(failure);
    error.target = ctx->self;
    if (bsk_has_remote_parent(actor)) {
        bsk_await_directive(ctx, &error);
        return;
    }
    bool lost = actor->traits & BSK_TRAIT_CHILD_PROXY; /* a child stops when its proxy has */
    bsk_decision decision = decide(ctx, actor->type->name, &error, lost);
    if (decision.directive == BSK_RESUME) return;
    if (decision.directive == BSK_RESTART) {
        restart_siblings(actor);
        bsk_fail(failure, "%s", error.text); /* for the bsk_stopping hook */
        bsk_begin_restart(ctx, decision.pause_ms);
        return;
    }
    bsk_note_failure(ctx, bsk_fail(failure, "%s", error.text));
    bsk_begin_ending(ctx, BSK_END_FAILED);
    if (decision.directive == BSK_ESCALATE) escalate(ctx, &error);
}
