/* The coordinator's actor: it starts sources in their turn, and sees each to its end. */
#include "actor/internal.h"
#include "bus/protocol/messages.h"
#include "bus/source/source.h"
#include <stdio.h>

enum { REPORT_TIMEOUT_MS = 10000 };

typedef struct {
    bsk_coordinator *shared;
} coordinator_state;

void bsk_coordinator_unref(bsk_coordinator *coordinator) {
    if (bsk_refs_drop(&coordinator->refs)) bsk_free(bsk_allocator_of(coordinator->rt), coordinator);
}

static bsk_err share(void *copy) {
    bsk_refs_take(&((coordinator_state *)copy)->shared->refs);
    return BSK_OK;
}

static void unshare_coordinator(void *state) {
    bsk_coordinator_unref(((coordinator_state *)state)->shared);
}
static BSK_MESSAGE(coordinator_state, .clone = share, .drop = unshare_coordinator);

typedef struct {
    bsk_source *source;
} report_overdue;
static BSK_MESSAGE(report_overdue);

static void finish_source(bsk_ctx *ctx, bsk_source *source) {
    bsk_coordinator *coordinator = source->coordinator;
    bsk_cancel(ctx, source->report_timer);
    bsk_producer_abandon(source->producer);
    source->status.state = source->status.code ? BSK_SOURCE_FAILED
                           : source->complete  ? BSK_SOURCE_COMPLETE
                                               : BSK_SOURCE_STOPPED;
    bsk_list_remove(&coordinator->running, &source->item);
    coordinator->running_count--;
    bsk_cond_wake(&coordinator->lock);
}

/* Publishes the failure through a new producer, as the source's may be halted or fenced. This one
 * has no name, so it fences nobody. */
static bsk_err report(bsk_ctx *ctx, bsk_source *source) {
    const bsk_source_status *status = &source->status;
    char text[BSK_REASON_MAX];
    snprintf(text, sizeof text, "source '%s' failed: %s", status->name, status->text);
    bsk_err err =
        bsk_producer_open(source->coordinator->bus, status->address, NULL, 0, &source->producer);
    if (!err) err = bsk_producer_attach(source->producer, ctx);
    if (!err)
        err = bsk_after(ctx, REPORT_TIMEOUT_MS, BSK_MSG(report_overdue, &(report_overdue){source}),
                        &source->report_timer);
    return err ? err : bsk_publish_error(source->producer, text, 0);
}

static void on_source_ended(bsk_ctx *ctx, bsk_source *source) {
    source->producer = NULL; /* it closed with the actor */
    if (!source->status.code || report(ctx, source)) finish_source(ctx, source);
}

static void start_waiting_sources(bsk_ctx *ctx, bsk_coordinator *coordinator) {
    BSK_FOR_EACH (bsk_source, source, &coordinator->waiting, item) {
        if (coordinator->running_count >= coordinator->max_running) return;
        bsk_list_remove(&coordinator->waiting, &source->item);
        bsk_list_append(&coordinator->running, &source->item);
        coordinator->running_count++;
        source->status.state = BSK_SOURCE_OPENING;
        bsk_err err = bsk_source_spawn(ctx, source);
        if (!err) continue;
        bsk_source_note_failure(source, err);
        on_source_ended(ctx, source);
    }
}

static void handle_mail(bsk_ctx *ctx, bsk_coordinator *coordinator, bsk_msg mail) {
    const bsk_down *down = BSK_AS(bsk_down, mail);
    const bsk_outcome *outcome = BSK_AS(bsk_outcome, mail);
    const report_overdue *overdue = BSK_AS(report_overdue, mail);
    if (overdue) finish_source(ctx, overdue->source);
    if (!down && !outcome) return;
    BSK_FOR_EACH (bsk_source, source, &coordinator->running, item) {
        if (down && bsk_pid_equal(down->pid, source->pid)) {
            on_source_ended(ctx, source);
        } else if (outcome && source->report_timer && outcome->producer == source->producer) {
            source->status.reported = outcome->kind == BSK_ACKED;
            finish_source(ctx, source);
        }
    }
}

static bsk_err on_mail(bsk_ctx *ctx, coordinator_state *self, const bsk_any *mail) {
    bsk_cond_acquire(&self->shared->lock);
    handle_mail(ctx, self->shared, *mail);
    start_waiting_sources(ctx, self->shared);
    bsk_cond_release(&self->shared->lock);
    return BSK_OK;
}

static bsk_err on_stopping(bsk_ctx *ctx, coordinator_state *self, const bsk_stopping *stopping) {
    (void)ctx;
    (void)stopping;
    bsk_cond_acquire(&self->shared->lock);
    self->shared->closing = true; /* so that nobody signals the wake-up */
    bsk_cond_release(&self->shared->lock);
    return BSK_OK;
}

BSK_ACTOR(bsk_coordinator_actor, coordinator_state, (bsk_any, on_mail),
          (bsk_stopping, on_stopping));

bsk_err bsk_coordinator_spawn(bsk_coordinator *coordinator) {
    bsk_spawn_args args = {.parent = bsk_system_actor(coordinator->rt),
                           .state =
                               BSK_STATE(bsk_coordinator_actor, &(coordinator_state){coordinator}),
                           .options = BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_NONE)};
    bsk_actor *actor;
    bsk_err err = bsk_spawn_held(bsk_outside(coordinator->rt), &args, &actor);
    if (err) return err;
    bsk_ctx ctx = bsk_ctx_of(actor);
    coordinator->pid = ctx.self;
    err = bsk_wakeup_new(&ctx, &coordinator->wakeup);
    bsk_start_held(actor);
    return err;
}
