#include "actor/watch.h"

#include "actor/lifecycle.h"
#include "actor/remote/inbound.h"
#include "actor/remote/remote.h"
#include "actor/slots.h"

BSK_MESSAGE(bsk_down);
BSK_MESSAGE(bsk_room);

bool bsk_observe(bsk_runtime *rt, bsk_notice *notice) {
    bsk_actor *actor = bsk_lock_actor(rt, notice->target.id);
    if (!actor) return false;
    bool visible = notice->owner.node == rt->node || !(actor->traits & BSK_TRAIT_NO_REMOTE_MAIL);
    if (visible) {
        notice->source = actor;
        bool room = bsk_awaits_room(notice);
        bsk_list_insert(&actor->observers, room ? NULL : actor->observers.last, &notice->item);
        if (room) bsk_raise(actor, BSK_SIGNAL_ROOM_WANTED);
    }
    bsk_spin_unlock(&actor->lock);
    return visible;
}

void bsk_unobserve(bsk_runtime *rt, bsk_notice *notice) {
    bsk_actor *actor = bsk_lock_actor(rt, notice->target.id);
    if (!actor) return;
    if (notice->source) bsk_list_remove(&actor->observers, &notice->item);
    notice->source = NULL;
    bsk_spin_unlock(&actor->lock);
}

void bsk_tell_observer(bsk_ctx *ctx, bsk_notice *claimed, const bsk_down *end) {
    void *payload = bsk_notice_payload(claimed);
    if (claimed->envelope.type == BSK_TYPE(bsk_down)) {
        *(bsk_down *)payload = *end;
    } else if (claimed->envelope.type == BSK_TYPE(bsk_error)) {
        bsk_error *error = payload;
        error->code = end->code;
        memcpy(error->text, end->text, sizeof error->text);
    }
    if (claimed->owner.node == ctx->rt->node) bsk_notice_send(ctx->rt, claimed);
    else bsk_tell_remote_watcher(ctx, claimed);
}

bsk_list bsk_take_observers(bsk_actor *actor) {
    bsk_list observers = actor->observers;
    actor->observers = (bsk_list){0};
    BSK_FOR_EACH (bsk_notice, notice, &observers, item) bsk_notice_claim(notice);
    return observers;
}

void bsk_announce_end(bsk_ctx *ctx, bsk_list *observers) {
    const bsk_actor *actor = ctx->actor;
    bsk_down end = {.pid = ctx->self, .reason = actor->end_reason};
    const char *text = bsk_end_name(end.reason);
    if (end.reason == BSK_END_FAILED) {
        end.code = actor->end_code;
        text = actor->extras && actor->extras->end_text ? actor->extras->end_text
                                                        : bsk_err_name(end.code);
    }
    bsk_copy_line(end.text, sizeof end.text, bsk_text(text));
    BSK_FOR_EACH (bsk_notice, notice, observers, item) bsk_tell_observer(ctx, notice, &end);
}

void bsk_offer_room(bsk_actor *actor) {
    if (bsk_mailbox_queued(&actor->mailbox) > BSK_PEEK(&actor->limit) / 2) return;
    actor->owes_room = false;
    bsk_spin_lock(&actor->lock);
    bsk_list waiting = {0}; /* reversed, so that the longest wait ends first */
    BSK_FOR_EACH (bsk_notice, notice, &actor->observers, item) {
        if (!bsk_awaits_room(notice)) break;
        bsk_list_remove(&actor->observers, &notice->item);
        bsk_list_insert(&waiting, NULL, &notice->item);
        notice->source = NULL;
    }
    BSK_FOR_EACH (bsk_notice, notice, &waiting, item) bsk_notice_ring(actor->rt, notice);
    bsk_spin_unlock(&actor->lock);
}

static void disarm(bsk_ctx *ctx, bsk_notice *notice) {
    if (notice->target.node == ctx->rt->node) bsk_unobserve(ctx->rt, notice);
    else bsk_remote_unobserve(ctx->rt, notice);
}
static const bsk_notice_kind watch_kind = {.disarm = disarm}, room_kind = {.disarm = disarm};

static bsk_err observe(bsk_ctx *ctx, const bsk_notice_kind *kind, bsk_pid pid, bsk_msg payload) {
    if (bsk_notice_find(ctx, kind, pid)) return BSK_OK;
    bsk_notice *notice;
    bsk_err err = bsk_notice_add(ctx, kind, pid, payload, &notice);
    if (err) return err;
    notice->target = pid;
    if (pid.node && pid.node != ctx->rt->node) {
        err = bsk_remote_observe(ctx, notice);
        if (err) bsk_notice_cancel(ctx, notice);
    } else if (!pid.node || !bsk_observe(ctx->rt, notice)) {
        bsk_notice_ring(ctx->rt, notice);
    }
    return err;
}

bsk_err bsk_watch(bsk_ctx *ctx, bsk_pid pid) {
    bsk_err err = bsk_need_actor(ctx, "bsk_watch");
    bsk_down absent = {.pid = pid, .reason = BSK_END_ABSENT, .text = "absent"};
    return err ? err : observe(ctx, &watch_kind, pid, BSK_MSG(bsk_down, &absent));
}

void bsk_unwatch(bsk_ctx *ctx, bsk_pid pid) {
    bsk_notice_cancel(ctx, bsk_notice_find(ctx, &watch_kind, pid));
}

bsk_err bsk_notify_room(bsk_ctx *ctx, bsk_pid pid) {
    bsk_err err = bsk_need_actor(ctx, "bsk_notify_room");
    return err ? err : observe(ctx, &room_kind, pid, BSK_MSG(bsk_room, &(bsk_room){pid}));
}
