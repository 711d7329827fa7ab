#include "actor/event.h"

#include "actor/cycle.h"
#include "actor/post.h"
#include "actor/spawn.h"

bsk_err bsk_actor_event_new(bsk_runtime *rt, bsk_pid owner, const bsk_actor_event_kind *kind,
                            bsk_msg msg, bsk_actor_event **out) {
    *out = NULL;
    size_t size;
    bsk_err err = bsk_value_measure(msg, &size);
    if (err) return err;
    bsk_actor_event *event = bsk_alloc(&rt->mem, sizeof *event + size);
    if (!event) return bsk_no_memory();
    *event = (bsk_actor_event){.kind = kind, .owner = owner, .refs = 1};
    event->envelope = (bsk_envelope){.type = msg.type, .flags = BSK_MAIL_EVENT | BSK_MAIL_QUIET};
    err = bsk_value_copy(msg, bsk_actor_event_payload(event));
    if (err) bsk_free(&rt->mem, event);
    else *out = event;
    return err;
}

void bsk_actor_event_unref(bsk_runtime *rt, bsk_actor_event *event) {
    if (!event || !bsk_refs_drop(&event->refs)) return;
    bsk_value_drop(event->envelope.type, bsk_actor_event_payload(event));
    bsk_free(&rt->mem, event);
}

bsk_err bsk_actor_event_add(bsk_ctx *ctx, const bsk_actor_event_kind *kind, bsk_pid subject,
                            bsk_msg msg, bsk_actor_event **out) {
    *out = NULL;
    bsk_extras *extras = bsk_extras_of(ctx->actor);
    if (!extras) return bsk_no_memory();
    bsk_err err = bsk_actor_event_new(ctx->rt, ctx->self, kind, msg, out);
    if (err) return err;
    (*out)->key = (struct bsk_actor_event_key){(uintptr_t)kind, subject};
    bsk_table_add(&extras->events, &ctx->rt->mem, &(*out)->entry, BSK_KEY((*out)->key));
    return BSK_OK;
}

bsk_actor_event *bsk_actor_event_find(bsk_ctx *ctx, const bsk_actor_event_kind *kind,
                                      bsk_pid subject) {
    if (!ctx->actor || !ctx->actor->extras) return NULL;
    struct bsk_actor_event_key key = {(uintptr_t)kind, subject};
    return BSK_TABLE_FIND(&ctx->actor->extras->events, BSK_KEY(key), bsk_actor_event);
}

void bsk_actor_event_cancel(bsk_ctx *ctx, bsk_actor_event *event) {
    if (!event) return;
    event->cancelled = true;
    bsk_table_remove(&ctx->actor->extras->events, &ctx->rt->mem, &event->entry);
    if (event->kind->disarm) event->kind->disarm(ctx, event);
    bsk_actor_event_unref(ctx->rt, event);
}

void bsk_actor_events_cancel_all(bsk_ctx *ctx) {
    bsk_extras *extras = ctx->actor->extras;
    while (extras && extras->events.count)
        bsk_actor_event_cancel(
            ctx, BSK_OWNER(extras->events.entries.last, bsk_actor_event, entry.order));
}

bool bsk_actor_event_claim(bsk_actor_event *event) {
    /* Acquire and release, against bsk_actor_event_reset: if we win, the owner has finished with
     * the envelope. If we lose, the owner has yet to read the state that we meant to announce. */
    if (atomic_exchange_explicit(&event->queued, true, memory_order_acq_rel)) return false;
    bsk_refs_take(&event->refs);
    return true;
}

void bsk_actor_event_reset(bsk_actor_event *event) {
    atomic_exchange_explicit(&event->queued, false, memory_order_acq_rel);
}

void bsk_actor_event_send(bsk_runtime *rt, bsk_actor_event *claimed) {
    if (!bsk_post_envelope(rt, claimed->owner.id, &claimed->envelope))
        bsk_actor_event_unref(rt, claimed);
}

void bsk_actor_event_signal(bsk_runtime *rt, bsk_actor_event *event) {
    if (bsk_actor_event_claim(event)) bsk_actor_event_send(rt, event);
}

bsk_err bsk_actor_event_handle(bsk_ctx *ctx, bsk_actor_event *event) {
    bsk_msg msg = {event->envelope.type, bsk_actor_event_payload(event)};
    bsk_message message = {.msg = msg, .tag = event->tag, .flags = BSK_MAIL_EVENT | BSK_MAIL_QUIET};
    return bsk_handle(ctx, &message);
}

bsk_err bsk_actor_event_repeat(bsk_ctx *ctx, bsk_actor_event *event) {
    bsk_actor_event_reset(event);
    return bsk_actor_event_handle(ctx, event);
}

bsk_err bsk_actor_event_arrive(bsk_ctx *ctx, bsk_actor_event *event) {
    if (event->cancelled) return BSK_OK;
    if (event->kind->arrive) return event->kind->arrive(ctx, event);
    bsk_actor_event_cancel(ctx, event);
    return bsk_actor_event_handle(ctx, event);
}

bool bsk_actor_event_is_queued(const bsk_actor_event *event) {
    return BSK_PEEK(&event->queued);
}

bsk_err bsk_wakeup_new(bsk_ctx *ctx, bsk_actor_event **out) {
    static const bsk_actor_event_kind kind = {.arrive = bsk_actor_event_repeat};
    return bsk_actor_event_add(ctx, &kind, BSK_NO_PID, (bsk_msg){BSK_TYPE(bsk_none), NULL}, out);
}

bsk_err bsk_attachment_new(bsk_ctx *ctx, const bsk_actor_event_kind *kind, void *handle,
                           bsk_msg msg, bsk_actor_event **out) {
    bsk_err err = bsk_actor_event_add(ctx, kind, bsk_numbered((uintptr_t)handle), msg, out);
    if (!err) (*out)->user = handle;
    return err;
}

void *bsk_attached_handle(const bsk_actor_event *attachment) {
    return attachment->user;
}

bool bsk_attachment_end(bsk_actor_event *attachment) {
    if (!attachment || !bsk_this_thread.running) return false;
    bsk_ctx ctx = bsk_ctx_of(bsk_this_thread.running);
    bsk_actor_event_cancel(&ctx, attachment);
    return true;
}

bool bsk_attachment_may_dispatch(const bsk_ctx *ctx, const bsk_actor_event *attachment,
                                 uint32_t count) {
    return count < ctx->actor->cycle && !attachment->cancelled && !bsk_interrupted(ctx);
}

bsk_err bsk_attachment_dispatch(bsk_ctx *ctx, bsk_msg event) {
    return bsk_handle(ctx, &(bsk_message){.msg = event, .flags = BSK_MAIL_EVENT | BSK_MAIL_QUIET});
}
