#include "actor/event.h"

#include "actor/cycle.h"
#include "actor/post.h"
#include "actor/spawn.h"

bsk_err bsk_notice_new(bsk_runtime *rt, bsk_pid owner, const bsk_notice_kind *kind, bsk_msg msg,
                       bsk_notice **out) {
    *out = NULL;
    size_t size;
    bsk_err err = bsk_value_measure(msg, &size);
    if (err) return err;
    bsk_notice *notice = bsk_alloc(&rt->mem, sizeof *notice + size);
    if (!notice) return bsk_no_memory();
    *notice = (bsk_notice){.kind = kind, .owner = owner, .refs = 1};
    notice->envelope = (bsk_envelope){.type = msg.type, .flags = BSK_MAIL_NOTICE | BSK_MAIL_QUIET};
    err = bsk_value_copy(msg, bsk_notice_payload(notice));
    if (err) bsk_free(&rt->mem, notice);
    else *out = notice;
    return err;
}

void bsk_notice_unref(bsk_runtime *rt, bsk_notice *notice) {
    if (!notice || !bsk_refs_drop(&notice->refs)) return;
    bsk_value_drop(notice->envelope.type, bsk_notice_payload(notice));
    bsk_free(&rt->mem, notice);
}

bsk_err bsk_notice_add(bsk_ctx *ctx, const bsk_notice_kind *kind, bsk_pid subject, bsk_msg msg,
                       bsk_notice **out) {
    *out = NULL;
    bsk_extras *extras = bsk_extras_of(ctx->actor);
    if (!extras) return bsk_no_memory();
    bsk_err err = bsk_notice_new(ctx->rt, ctx->self, kind, msg, out);
    if (err) return err;
    (*out)->key = (struct bsk_notice_key){(uintptr_t)kind, subject};
    bsk_table_add(&extras->notices, &ctx->rt->mem, &(*out)->entry, BSK_KEY((*out)->key));
    return BSK_OK;
}

bsk_notice *bsk_notice_find(bsk_ctx *ctx, const bsk_notice_kind *kind, bsk_pid subject) {
    if (!ctx->actor || !ctx->actor->extras) return NULL;
    struct bsk_notice_key key = {(uintptr_t)kind, subject};
    return BSK_TABLE_FIND(&ctx->actor->extras->notices, BSK_KEY(key), bsk_notice);
}

void bsk_notice_cancel(bsk_ctx *ctx, bsk_notice *notice) {
    if (!notice) return;
    notice->cancelled = true;
    bsk_table_remove(&ctx->actor->extras->notices, &ctx->rt->mem, &notice->entry);
    if (notice->kind->disarm) notice->kind->disarm(ctx, notice);
    bsk_notice_unref(ctx->rt, notice);
}

void bsk_notices_cancel_all(bsk_ctx *ctx) {
    bsk_extras *extras = ctx->actor->extras;
    while (extras && extras->notices.count)
        bsk_notice_cancel(ctx, BSK_OWNER(extras->notices.entries.last, bsk_notice, entry.order));
}

bool bsk_notice_claim(bsk_notice *notice) {
    /* Acquire and release, against bsk_notice_reset: the owner is done with the envelope, and if
     * we lose, it has yet to look at what we came to announce. */
    if (atomic_exchange_explicit(&notice->queued, true, memory_order_acq_rel)) return false;
    bsk_refs_take(&notice->refs);
    return true;
}

void bsk_notice_reset(bsk_notice *notice) {
    atomic_exchange_explicit(&notice->queued, false, memory_order_acq_rel);
}

void bsk_notice_send(bsk_runtime *rt, bsk_notice *claimed) {
    if (!bsk_post_envelope(rt, claimed->owner.id, &claimed->envelope))
        bsk_notice_unref(rt, claimed);
}

void bsk_notice_ring(bsk_runtime *rt, bsk_notice *notice) {
    if (bsk_notice_claim(notice)) bsk_notice_send(rt, notice);
}

bsk_err bsk_notice_handle(bsk_ctx *ctx, bsk_notice *notice) {
    bsk_msg msg = {notice->envelope.type, bsk_notice_payload(notice)};
    bsk_letter letter = {.msg = msg, .tag = notice->tag, .flags = BSK_MAIL_NOTICE | BSK_MAIL_QUIET};
    return bsk_handle(ctx, &letter);
}

bsk_err bsk_notice_repeat(bsk_ctx *ctx, bsk_notice *notice) {
    bsk_notice_reset(notice);
    return bsk_notice_handle(ctx, notice);
}

bsk_err bsk_notice_arrive(bsk_ctx *ctx, bsk_notice *notice) {
    if (notice->cancelled) return BSK_OK;
    if (notice->kind->arrive) return notice->kind->arrive(ctx, notice);
    bsk_notice_cancel(ctx, notice);
    return bsk_notice_handle(ctx, notice);
}
