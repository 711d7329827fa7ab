/* The coordinator's actor: it starts sources in their turn, and sees each to its end. */
#include "actor/internal.h"
#include "bus/client/producer.h"
#include "bus/source/source.h"
#include <stdio.h>

/* How long a failed source's end waits for its report, and how often it looks whether that is only
 * waiting for a consumer. */
enum { REPORT_TIMEOUT_MS = 10000, REPORT_CHECK_MS = 50 };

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
} report_check;
static BSK_MESSAGE(report_check);

/* With `report_waits`, the source keeps the producer of its report, and stays allocated for it. */
static void finish_source(bsk_ctx *ctx, bsk_source *source, bool report_waits) {
    bsk_coordinator *coordinator = source->coordinator;
    bsk_cancel(ctx, source->report_timer);
    if (!report_waits) bsk_producer_abandon(source->producer);
    source->status.state = source->status.code ? BSK_SOURCE_FAILED
                           : source->complete  ? BSK_SOURCE_COMPLETE
                                               : BSK_SOURCE_STOPPED;
    bsk_list_remove(&coordinator->running, &source->item);
    coordinator->running_count--;
    if (report_waits) bsk_list_append(&coordinator->reporting, &source->item);
    source->refs += report_waits;
    bsk_cond_wake(&coordinator->lock);
}

static void end_report(bsk_source *source) {
    bsk_producer_abandon(source->producer);
    bsk_list_remove(&source->coordinator->reporting, &source->item);
    bsk_source_unref(source);
}

static bsk_err check_report_later(bsk_ctx *ctx, bsk_source *source) {
    return bsk_after(ctx, REPORT_CHECK_MS, BSK_MSG(report_check, &(report_check){source}),
                     &source->report_timer);
}

static void check_report(bsk_ctx *ctx, bsk_source *source) {
    bool waits_long =
        bsk_now_ms(ctx) >= source->deadline_ms || (source->producer->core.kind == BSK_QUEUE &&
                                                   bsk_producer_lacks_consumers(source->producer));
    if (waits_long || check_report_later(ctx, source)) finish_source(ctx, source, true);
}

/* Publishes the failure through a new producer, as the source's may be halted or fenced. This one
 * has no name, so it fences nobody. */
static bsk_err report(bsk_ctx *ctx, bsk_source *source) {
    const bsk_source_status *status = &source->status;
    char text[BSK_REASON_MAX];
    snprintf(text, sizeof text, "source '%s' failed: %s", status->name, status->text);
    source->deadline_ms = bsk_now_ms(ctx) + REPORT_TIMEOUT_MS;
    const bsk_producer_options *patient =
        BSK_OPTIONS(bsk_producer_options, .unknown_after_ms = BSK_FOREVER);
    bsk_err err =
        bsk_producer_open(source->coordinator->bus, status->address, patient, 0, &source->producer);
    if (!err) err = bsk_producer_attach(source->producer, ctx);
    if (!err) err = check_report_later(ctx, source);
    return err ? err : bsk_publish_error(source->producer, text, 0);
}

static void on_source_ended(bsk_ctx *ctx, bsk_source *source) {
    source->producer = NULL; /* it closed with the actor */
    if (!source->status.code || report(ctx, source)) finish_source(ctx, source, false);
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
    const report_check *check = BSK_AS(report_check, mail);
    if (check) check_report(ctx, check->source);
    BSK_FOR_EACH (bsk_source, source, &coordinator->reporting, item) {
        bool settled = outcome && outcome->producer == source->producer;
        source->status.reported = settled && outcome->kind == BSK_ACKED;
        if (settled || source->stop_wanted) end_report(source);
        if (settled) return;
    }
    if (!down && !outcome) return;
    BSK_FOR_EACH (bsk_source, source, &coordinator->running, item) {
        if (down && bsk_pid_equal(down->pid, source->pid)) {
            on_source_ended(ctx, source);
        } else if (outcome && source->report_timer && outcome->producer == source->producer) {
            source->status.reported = outcome->kind == BSK_ACKED;
            finish_source(ctx, source, false);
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
    BSK_FOR_EACH (bsk_source, source, &self->shared->reporting, item) end_report(source);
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
