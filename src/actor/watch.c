#include "actor/watch.h"

#include "actor/lifecycle.h"
#include "actor/remote/inbound.h"
#include "actor/remote/remote.h"
#include "actor/slots.h"

BSK_MESSAGE(bsk_down);
BSK_MESSAGE(bsk_room);

bool bsk_observe(bsk_runtime *rt, bsk_actor_event *event) {
    bsk_actor *actor = bsk_lock_actor(rt, event->target.id);
    if (!actor) return false;
    bool visible = event->owner.node == rt->node || !(actor->traits & BSK_TRAIT_NO_REMOTE_MAIL);
    if (visible) {
        event->source = actor;
        bool room = bsk_awaits_room(event);
        bsk_list_insert(&actor->observers, room ? NULL : actor->observers.last, &event->item);
        if (room) bsk_raise(actor, BSK_SIGNAL_ROOM_WANTED);
    }
    bsk_spin_unlock(&actor->lock);
    return visible;
}

void bsk_unobserve(bsk_runtime *rt, bsk_actor_event *event) {
    bsk_actor *actor = bsk_lock_actor(rt, event->target.id);
    if (!actor) return;
    if (event->source) bsk_list_remove(&actor->observers, &event->item);
    event->source = NULL;
    bsk_spin_unlock(&actor->lock);
}

void bsk_tell_observer(bsk_ctx *ctx, bsk_actor_event *claimed, const bsk_down *end) {
    void *payload = bsk_actor_event_payload(claimed);
    if (claimed->envelope.type == BSK_TYPE(bsk_down)) {
        *(bsk_down *)payload = *end;
    } else if (claimed->envelope.type == BSK_TYPE(bsk_error)) {
        bsk_error *error = payload;
        error->code = end->code;
        memcpy(error->text, end->text, sizeof error->text);
    }
    if (claimed->owner.node == ctx->rt->node) bsk_actor_event_send(ctx->rt, claimed);
    else bsk_tell_remote_watcher(ctx, claimed);
}

bsk_list bsk_take_observers(bsk_actor *actor) {
    bsk_list observers = actor->observers;
    actor->observers = (bsk_list){0};
    BSK_FOR_EACH (bsk_actor_event, event, &observers, item) bsk_actor_event_claim(event);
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
    BSK_FOR_EACH (bsk_actor_event, event, observers, item) bsk_tell_observer(ctx, event, &end);
}

void bsk_offer_room(bsk_actor *actor) {
    if (bsk_mailbox_queued(&actor->mailbox) > BSK_PEEK(&actor->limit) / 2) return;
    actor->owes_room = false;
    bsk_spin_lock(&actor->lock);
    bsk_list waiting = {0}; /* reversed, so that the longest wait ends first */
    BSK_FOR_EACH (bsk_actor_event, event, &actor->observers, item) {
        if (!bsk_awaits_room(event)) break;
        bsk_list_remove(&actor->observers, &event->item);
        bsk_list_insert(&waiting, NULL, &event->item);
        event->source = NULL;
    }
    BSK_FOR_EACH (bsk_actor_event, event, &waiting, item) bsk_actor_event_signal(actor->rt, event);
    bsk_spin_unlock(&actor->lock);
}

static void disarm(bsk_ctx *ctx, bsk_actor_event *event) {
    if (event->target.node == ctx->rt->node) bsk_unobserve(ctx->rt, event);
    else bsk_remote_unobserve(ctx->rt, event);
}
static const bsk_actor_event_kind watch_kind = {.disarm = disarm}, room_kind = {.disarm = disarm};

static bsk_err observe(bsk_ctx *ctx, const bsk_actor_event_kind *kind, bsk_pid pid,
                       bsk_msg payload) {
    if (bsk_actor_event_find(ctx, kind, pid)) return BSK_OK;
    bsk_actor_event *event;
    bsk_err err = bsk_actor_event_add(ctx, kind, pid, payload, &event);
    if (err) return err;
    event->target = pid;
    if (pid.node && pid.node != ctx->rt->node) {
        err = bsk_remote_observe(ctx, event);
        if (err) bsk_actor_event_cancel(ctx, event);
    } else if (!pid.node || !bsk_observe(ctx->rt, event)) {
        bsk_actor_event_signal(ctx->rt, event);
    }
    return err;
}

bsk_err bsk_watch(bsk_ctx *ctx, bsk_pid pid) {
    bsk_err err = bsk_need_actor(ctx, "bsk_watch");
    bsk_down absent = {.pid = pid, .reason = BSK_END_ABSENT, .text = "absent"};
    return err ? err : observe(ctx, &watch_kind, pid, BSK_MSG(bsk_down, &absent));
}

void bsk_unwatch(bsk_ctx *ctx, bsk_pid pid) {
    bsk_actor_event_cancel(ctx, bsk_actor_event_find(ctx, &watch_kind, pid));
}

bsk_err bsk_notify_room(bsk_ctx *ctx, bsk_pid pid) {
    bsk_err err = bsk_need_actor(ctx, "bsk_notify_room");
    return err ? err : observe(ctx, &room_kind, pid, BSK_MSG(bsk_room, &(bsk_room){pid}));
}
