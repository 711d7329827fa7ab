/* A source's actor: it calls the user's code on the blocking pool, and holds no thread between
 * calls. Its handler never fails, and every way to end goes through its stop hook. */
#include "bus/source/source.h"

#include "actor/internal.h"
#include "bus/client/producer.h"
#include <inttypes.h>

typedef struct {
    bsk_source *source;
} source_state;
static BSK_MESSAGE(source_state);

/* Room may have come since, but a later message must not overtake the refused one. */
static bsk_err refuse_as_full(const bsk_source *source) {
    return bsk_fail(BSK_EFULL, "%s: the window is full", source->status.address);
}

static bsk_err count_emitted(bsk_source *source, bsk_err err) {
    source->emitted += !err;
    source->full = err == BSK_EFULL;
    return err;
}

bsk_err bsk_emit(bsk_source *source, bsk_bytes payload, const bsk_publish_options *options) {
    if (source->full) return refuse_as_full(source);
    return count_emitted(source, bsk_publish(source->producer, payload, options, 0));
}

bsk_err bsk_emit_position(bsk_source *source, bsk_bytes position) {
    if (source->full) return refuse_as_full(source);
    return count_emitted(source, bsk_publish_position(source->producer, position));
}

bool bsk_source_is_connected(bsk_source *source) {
    bsk_handle_core *core = &source->producer->core;
    bsk_handle_lock(core);
    bool connected = core->connected;
    bsk_handle_unlock(core);
    return connected;
}

bsk_err bsk_source_idle(bsk_source *source, int64_t ms, int fd) {
    source->wake_ms = bsk_later(bsk_now_ms(source->coordinator->rt), ms, 1);
    source->fd = fd;
    return BSK_OK;
}

bsk_err bsk_source_complete(bsk_source *source) {
    source->complete = true;
    return BSK_OK;
}

void bsk_source_note_failure(bsk_source *source, bsk_err err) {
    bsk_source_status *status = &source->status;
    if (status->code) return;
    status->code = err;
    bsk_copy_line(status->text, sizeof status->text, bsk_text(bsk_detail_of(err)));
}

static void stop_idling(bsk_ctx *ctx, bsk_source *source) {
    if (source->fd >= 0) bsk_unwatch_fd(ctx, source->fd);
    source->fd = -1;
    source->wake_ms = 0;
}

static void begin_draining(bsk_ctx *ctx, bsk_source *source) {
    stop_idling(ctx, source);
    if (!source->cut_short) source->deadline_ms = bsk_later(bsk_now_ms(ctx), source->drain_ms, 1);
}

static void cut_short(bsk_ctx *ctx, bsk_source *source) {
    begin_draining(ctx, source);
    source->cut_short = true;
}

static void fail_if(bsk_ctx *ctx, bsk_source *source, bsk_err err) {
    if (!err) return;
    bsk_cond_acquire(&source->coordinator->lock);
    bsk_source_note_failure(source, err);
    bsk_cond_release(&source->coordinator->lock);
    cut_short(ctx, source);
}

static bool is_draining(const bsk_source *source) {
    return source->complete || source->cut_short;
}

/* Updates the status that other threads see, and learns whether a stop is wanted. */
static void sync_status(bsk_ctx *ctx, bsk_source *source) {
    bsk_cond_acquire(&source->coordinator->lock);
    bool stop = source->stop_wanted;
    source->status.emitted = source->emitted;
    source->status.state = stop || is_draining(source) ? BSK_SOURCE_DRAINING
                           : source->opened            ? BSK_SOURCE_RUNNING
                                                       : BSK_SOURCE_OPENING;
    bsk_cond_release(&source->coordinator->lock);
    if (stop) cut_short(ctx, source);
}

static bsk_err report_outcome(bsk_source *source, const bsk_outcome *outcome) {
    const bsk_source_type *type = &source->type;
    if (outcome->kind == BSK_ACKED)
        return type->acked ? type->acked(source->user, outcome->first, outcome->count) : BSK_OK;
    bsk_err err = type->failed ? type->failed(source->user, outcome) : BSK_OK;
    bool halts = source->producer->halt_on_failure && !outcome->conflict;
    if (err || (type->failed && !halts)) return err;
    return bsk_fail(outcome->kind == BSK_FAILED ? BSK_EFAILED : BSK_EUNKNOWN,
                    "message %" PRIu64 " ended %s: %s", outcome->first,
                    bsk_outcome_name(outcome->kind), outcome->reason);
}

static void on_outcome(bsk_ctx *ctx, bsk_source *source, const bsk_outcome *outcome) {
    fail_if(ctx, source, report_outcome(source, outcome));
    bsk_source_status *status = &source->status;
    bsk_cond_acquire(&source->coordinator->lock);
    *(outcome->kind == BSK_ACKED    ? &status->acked
      : outcome->kind == BSK_FAILED ? &status->failed
                                    : &status->unknown) += outcome->count;
    bsk_cond_release(&source->coordinator->lock);
    if (outcome->kind != BSK_ACKED) {
        stop_idling(ctx, source);
        source->complete = false;
    }
    if (source->complete) begin_draining(ctx, source); /* progress renews the deadline */
}

static uint64_t unsettled(const bsk_source *source) {
    const bsk_source_status *status = &source->status;
    return source->emitted - status->acked - status->failed - status->unknown;
}

static void plan_flush(bsk_source *source) {
    if (source->type.flush)
        source->next_flush_ms = bsk_later(bsk_now_ms(source->coordinator->rt), source->flush_ms, 1);
}

static bsk_err call_flush(bsk_source *source) {
    bsk_err err = source->type.flush(source->user);
    plan_flush(source);
    return err;
}

static bsk_err open_when_ready(bsk_source *source) {
    bsk_bytes position;
    if (bsk_producer_position(source->producer, 0, &position))
        return BSK_OK; /* an event comes once it has opened */
    source->open_called = true;
    bsk_disown_detail();
    bsk_err err = source->type.open ? source->type.open(source->user, position) : BSK_OK;
    source->opened = !err;
    plan_flush(source);
    return err;
}

static bsk_err call_next(bsk_ctx *ctx, bsk_source *source) {
    stop_idling(ctx, source);
    bsk_err err = source->type.next(source->user, source);
    if (err && !(err == BSK_EFULL && source->full)) return err;
    if (source->complete) begin_draining(ctx, source);
    if (source->full) stop_idling(ctx, source);
    return source->fd >= 0 ? bsk_watch_fd(ctx, source->fd, BSK_READABLE) : BSK_OK;
}

/* One call of the user's code at most, so that outcomes and a stop are heard between any two. */
static bsk_err work(bsk_ctx *ctx, bsk_source *source) {
    bsk_err err = bsk_producer_refusal(source->producer);
    if (err) return err;
    if (!source->opened) return open_when_ready(source);
    int64_t now_ms = bsk_now_ms(ctx);
    if (now_ms >= source->next_flush_ms) return call_flush(source);
    return source->full || now_ms < source->wake_ms ? BSK_OK : call_next(ctx, source);
}

/* A source that is complete may wait for its outcomes for hours. */
static bool flushes_while_draining(const bsk_source *source) {
    return source->opened && !source->cut_short && unsettled(source);
}

/* False if the source should end now. */
static bool schedule_next_call(bsk_ctx *ctx, bsk_source *source) {
    bool draining = is_draining(source);
    /* An event of the producer says when that has opened, or has room again. */
    if (!draining && !source->opened) return true;
    int64_t next_ms = source->full ? BSK_NEVER : source->wake_ms;
    int64_t at_ms = draining ? source->deadline_ms : BSK_MIN(next_ms, source->next_flush_ms);
    bool due = at_ms <= bsk_now_ms(ctx);
    if (draining && unsettled(source) == 0) return false;
    if (draining && due && !source->cut_short)
        fail_if(ctx, source,
                bsk_fail(BSK_ETIMEOUT, "no outcome came for %" PRId64 " ms", source->drain_ms));
    if (draining && due) return false;
    if (draining && flushes_while_draining(source)) at_ms = BSK_MIN(at_ms, source->next_flush_ms);
    if (due) bsk_actor_event_signal(ctx->rt, source->wakeup);
    bsk_err err = due ? BSK_OK : bsk_alarm_set(ctx, &source->alarm, at_ms);
    fail_if(ctx, source, err);
    return !err;
}

static bsk_err on_mail(bsk_ctx *ctx, source_state *self, const bsk_any *mail) {
    bsk_source *source = self->source;
    bsk_disown_detail(); /* a callback may fail with a bare code */
    if (BSK_AS(bsk_outcome, *mail)) on_outcome(ctx, source, mail->value);
    else if (BSK_AS(bsk_producer_room, *mail)) source->full = false;
    else if (BSK_AS(bsk_fd_ready, *mail)) stop_idling(ctx, source);
    else if (BSK_AS(bsk_alarm_rang, *mail)) bsk_alarm_heard(&source->alarm);
    sync_status(ctx, source);
    if (!is_draining(source)) {
        fail_if(ctx, source, work(ctx, source));
        sync_status(ctx, source);
    } else if (flushes_while_draining(source) && bsk_now_ms(ctx) >= source->next_flush_ms) {
        fail_if(ctx, source, call_flush(source));
    }
    return schedule_next_call(ctx, source) ? BSK_OK : bsk_stop(ctx, ctx->self);
}

static void settle_the_rest(bsk_ctx *ctx, bsk_source *source) {
    bsk_producer_give_up(source->producer, "the source ended before the outcome came");
    for (const bsk_outcome *outcome; !bsk_next_outcome(source->producer, 0, &outcome);)
        on_outcome(ctx, source, outcome);
    if (unsettled(source) == 0) return;
    fail_if(ctx, source, bsk_no_memory()); /* nothing else keeps an outcome from being made */
    bsk_cond_acquire(&source->coordinator->lock);
    source->status.unknown += unsettled(source);
    bsk_cond_release(&source->coordinator->lock);
}

static bsk_err on_stopping(bsk_ctx *ctx, source_state *self, const bsk_stopping *stopping) {
    (void)stopping;
    bsk_source *source = self->source;
    if (!source) return BSK_OK; /* it never started */
    const bsk_source_type *type = &source->type;
    cut_short(ctx, source);
    if (unsettled(source)) settle_the_rest(ctx, source);
    bsk_disown_detail();
    if (source->opened && type->flush) fail_if(ctx, source, type->flush(source->user));
    if (source->open_called && type->close) type->close(source->user);
    bsk_cond_acquire(&source->coordinator->lock);
    source->wakeup = NULL;
    bsk_cond_release(&source->coordinator->lock);
    return BSK_OK;
}

BSK_ACTOR(bsk_source_actor, source_state, (bsk_any, on_mail), (bsk_stopping, on_stopping));

/* A failure must leave no producer, which could yet open and take the name from the next run. */
static bsk_err open_producer(bsk_ctx *ctx, bsk_source *source) {
    bsk_actor_event *wakeup;
    bsk_err err = bsk_wakeup_new(ctx, &wakeup);
    if (!err)
        err = bsk_producer_open(source->coordinator->bus, source->status.address,
                                &source->producer_options, 0, &source->producer);
    if (err) return err;
    bsk_producer_notify_on_open(source->producer);
    err = bsk_producer_attach(source->producer, ctx);
    if (err) bsk_producer_abandon(source->producer);
    else source->wakeup = wakeup;
    return err;
}

bsk_err bsk_source_spawn(bsk_ctx *ctx, bsk_source *source) {
    bsk_spawn_args args = {
        .parent = ctx->actor,
        .state = BSK_STATE(bsk_source_actor, &(source_state){source}),
        .options = BSK_OPTIONS(bsk_spawn_options, .blocking = true, .reach = BSK_REACH_NONE)};
    bsk_actor *actor;
    bsk_err err = bsk_spawn_held(ctx, &args, &actor);
    if (err) return err;
    bsk_ctx own = bsk_ctx_of(actor);
    source->pid = own.self;
    err = bsk_watch(ctx, source->pid);
    if (!err) err = open_producer(&own, source);
    if (err) { /* the source may be freed before this actor is gone */
        ((source_state *)bsk_state_of(actor))->source = NULL;
        bsk_unwatch(ctx, source->pid);
        bsk_stop(ctx, source->pid);
    }
    bsk_start_held(actor);
    return err;
}
