/* Timers and descriptors as actors use them. */
#include "actor/cycle.h"
#include "actor/sched/poller.h"
#include "actor/spawn.h"
#include <busker/timer.h>

BSK_MESSAGE(bsk_fd_ready);

static bsk_err timer_arrives(bsk_ctx *ctx, bsk_actor_event *timer) {
    if (timer->period_ns) return bsk_actor_event_repeat(ctx, timer);
    bsk_actor_event_cancel(ctx, timer);
    return bsk_actor_event_handle(ctx, timer);
}
static const bsk_actor_event_kind timer_kind = {.disarm = bsk_timer_disarm,
                                                .arrive = timer_arrives};

static bsk_err add_timer(bsk_ctx *ctx, int64_t delay_ms, bool repeats, bsk_msg msg,
                         bsk_timer *out) {
    if (out) *out = 0;
    bsk_err err = bsk_need_actor(ctx, "a timer");
    if (err) return err;
    if (!msg.type || !msg.value) return bsk_fail(BSK_EINVAL, "a timer needs a message");
    if (repeats && delay_ms <= 0) return bsk_fail(BSK_EINVAL, "a timer's period must be over 0");
    bsk_extras *extras = bsk_extras_of(ctx->actor);
    if (!extras) return bsk_no_memory();
    bsk_actor_event *timer;
    err = bsk_actor_event_add(ctx, &timer_kind, bsk_numbered(++extras->timers_made), msg, &timer);
    if (err) return err;
    if (repeats) timer->period_ns = bsk_later(0, delay_ms, BSK_MS_NS);
    bsk_timer_arm(ctx->rt, timer, delay_ms);
    if (out) *out = extras->timers_made;
    return BSK_OK;
}

bsk_err bsk_after(bsk_ctx *ctx, int64_t delay_ms, bsk_msg msg, bsk_timer *out) {
    return add_timer(ctx, delay_ms, false, msg, out);
}

bsk_err bsk_every(bsk_ctx *ctx, int64_t period_ms, bsk_msg msg, bsk_timer *out) {
    return add_timer(ctx, period_ms, true, msg, out);
}

void bsk_cancel(bsk_ctx *ctx, bsk_timer timer) {
    bsk_actor_event_cancel(ctx, bsk_actor_event_find(ctx, &timer_kind, bsk_numbered(timer)));
}

static int fd_of(bsk_actor_event *watch) {
    return ((const bsk_fd_ready *)bsk_actor_event_payload(watch))->fd;
}

static bsk_err rearm(bsk_ctx *ctx, bsk_actor_event *watch) {
    return bsk_descriptor_arm(ctx->rt, watch, fd_of(watch), (unsigned)watch->target.id);
}

static bsk_err descriptor_arrives(bsk_ctx *ctx, bsk_actor_event *watch) {
    bsk_err err = bsk_actor_event_repeat(ctx, watch);
    if (watch->cancelled) return err;
    if (!err) return rearm(ctx, watch);
    rearm(ctx, watch); /* the actor may resume */
    return err;
}

static void descriptor_disarm(bsk_ctx *ctx, bsk_actor_event *watch) {
    bsk_descriptor_disarm(ctx->rt, watch, fd_of(watch));
}
static const bsk_actor_event_kind descriptor_kind = {descriptor_disarm, descriptor_arrives, NULL};

bsk_err bsk_watch_fd(bsk_ctx *ctx, int fd, unsigned events) {
    bsk_err err = bsk_need_actor(ctx, "bsk_watch_fd");
    if (err) return err;
    if (fd < 0 || !events || events > (BSK_READABLE | BSK_WRITABLE))
        return bsk_fail(BSK_EINVAL, "cannot watch descriptor %d for events %u", fd, events);
    bsk_pid subject = bsk_numbered((uint64_t)fd);
    bsk_actor_event *watch = bsk_actor_event_find(ctx, &descriptor_kind, subject);
    bsk_msg ready = BSK_MSG(bsk_fd_ready, &(bsk_fd_ready){fd});
    if (!watch) err = bsk_actor_event_add(ctx, &descriptor_kind, subject, ready, &watch);
    if (err) return err;
    watch->target = bsk_numbered(events);
    err = rearm(ctx, watch);
    if (err) bsk_actor_event_cancel(ctx, watch);
    return err;
}

void bsk_unwatch_fd(bsk_ctx *ctx, int fd) {
    bsk_actor_event_cancel(ctx,
                           bsk_actor_event_find(ctx, &descriptor_kind, bsk_numbered((uint64_t)fd)));
}
