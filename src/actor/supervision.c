/* A failing actor applies its own supervision, so a busy parent delays no restart. */
#include "actor/lifecycle.h"
#include "actor/post.h"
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

void bsk_actor_failed(bsk_ctx *ctx, bsk_err failure) {
    static const char *const verbs[] = {"stops", "resumes", "restarts", "escalates"};
    bsk_actor *actor = ctx->actor;
    bsk_error error = {.code = failure, .target = ctx->self};
    bsk_copy_line(error.text, sizeof error.text, bsk_text(bsk_detail_of(failure)));
    bsk_supervision rules = actor->extras ? actor->extras->supervision : (bsk_supervision){0};
    bsk_directive directive = rules.decide ? rules.decide(failure) : rules.directive;
    if ((size_t)directive >= BSK_COUNT_OF(verbs)) directive = BSK_STOP;
    int64_t pause_ms = directive == BSK_RESTART ? next_pause_ms(ctx) : 0;
    if (is_routine(ctx, failure)) pause_ms = BSK_MIN(pause_ms, LONGEST_ROUTINE_PAUSE_MS);
    if (pause_ms < 0) directive = rules.escalate_at_limit ? BSK_ESCALATE : BSK_STOP;
    bsk_log(ctx, is_routine(ctx, failure) ? BSK_LOG_DEBUG : BSK_LOG_WARNING,
            "%s %s failed and %s%s: %s", actor->type->name, bsk_pid_print(ctx->self).text,
            verbs[directive], pause_ms < 0 ? " at its restart limit" : "", error.text);

    if (directive == BSK_RESUME) return;
    if (directive == BSK_RESTART) {
        restart_siblings(actor);
        bsk_fail(failure, "%s", error.text); /* for the bsk_stopping hook */
        bsk_begin_restart(ctx, pause_ms);
        return;
    }
    bsk_note_failure(ctx, bsk_fail(failure, "%s", error.text));
    bsk_begin_ending(ctx, BSK_END_FAILED);
    if (directive == BSK_ESCALATE) escalate(ctx, &error);
}
