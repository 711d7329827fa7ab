/* Listing actors, and dead letters. */
#include <busker/inspect.h>

#include "actor/event.h"
#include "actor/post.h"
#include "actor/spawn.h"

/* The actor's name is copied, so that the visit needs no lock. */
static bool describe(bsk_actor *actor, bsk_actor_info *info, char name[static BSK_NAME_MAX + 1]) {
    bsk_spin_lock(&actor->lock);
    bool lives = atomic_load_explicit(&actor->generation, memory_order_acquire) & 1;
    if (lives) {
        *info = (bsk_actor_info){.pid = bsk_pid_of(actor),
                                 .parent = actor->parent ? bsk_pid_of(actor->parent) : BSK_NO_PID,
                                 .type = actor->type->name,
                                 .queued = bsk_mailbox_queued(&actor->mailbox)};
        if (actor->extras && actor->extras->name && !(actor->traits & BSK_TRAIT_SECRET_NAME)) {
            bsk_copy_line(name, BSK_NAME_MAX + 1, bsk_text(actor->extras->name));
            info->name = name;
        }
    }
    bsk_spin_unlock(&actor->lock);
    return lives;
}

void(bsk_list_actors)(bsk_ctx *from, void (*visit)(void *user, const bsk_actor_info *actor),
                      void *user) {
    uint32_t count = bsk_slot_count(from->rt);
    for (uint32_t index = 0; index < count; index++) {
        bsk_actor_info info;
        char name[BSK_NAME_MAX + 1];
        if (describe(bsk_slot_at(from->rt, index), &info, name)) visit(user, &info);
    }
}

bsk_err(bsk_runtime_get_stats)(bsk_ctx *from, bsk_runtime_stats *out) {
    bsk_runtime_stats stats = {.dead_letters = atomic_load(&from->rt->dead_letters),
                               .dead_letters_missed = atomic_load(&from->rt->dead_letters_missed)};
    return BSK_WRITE_SIZED(out, &stats);
}

static bsk_err share_dead_letter(void *copy) {
    const bsk_dead_letter *message = copy;
    if (message->msg.value) bsk_shared_ref(message->msg.value);
    return BSK_OK;
}

static void release_dead_letter(void *message) {
    bsk_release((void *)((bsk_dead_letter *)message)->msg.value);
}

BSK_MESSAGE(bsk_dead_letter, .clone = share_dead_letter, .drop = release_dead_letter);

static void tell_subscribers(bsk_ctx *ctx, bsk_pid to, const bsk_message *message, bsk_err reason) {
    bsk_runtime *rt = ctx->rt;
    bsk_dead_letter dead = {.from = message->sender, .to = to, .reason = reason};
    bsk_copy_line(dead.type, sizeof dead.type, bsk_message_type(message));
    void *copy = NULL;
    if (message->msg.type && !bsk_shared_new(&rt->mem, message->msg, &copy))
        dead.msg = (bsk_msg){message->msg.type, copy};
    BSK_FOR_EACH (bsk_actor_event, subscription, &rt->dead_letter_subscribers, item)
        if (bsk_post(ctx, subscription->owner,
                     &(bsk_message){.msg = BSK_MSG(bsk_dead_letter, &dead)}))
            atomic_fetch_add(&rt->dead_letters_missed, 1);
    bsk_release(copy);
}

void bsk_dead_letter_add(bsk_ctx *ctx, bsk_pid to, const bsk_message *message, bsk_err reason) {
    bsk_runtime *rt = ctx->rt;
    if (message->msg.type == BSK_TYPE(bsk_dead_letter)) { /* reporting it could loop for ever */
        atomic_fetch_add(&rt->dead_letters_missed, 1);
        return;
    }
    pthread_mutex_lock(&rt->dead_letter_lock);
    if (rt->dead_letter_subscribers.first) tell_subscribers(ctx, to, message, reason);
    atomic_fetch_add(&rt->dead_letters, 1);
    pthread_mutex_unlock(&rt->dead_letter_lock);
}

static void unsubscribe(bsk_ctx *ctx, bsk_actor_event *subscription) {
    pthread_mutex_lock(&ctx->rt->dead_letter_lock);
    bsk_list_remove(&ctx->rt->dead_letter_subscribers, &subscription->item);
    pthread_mutex_unlock(&ctx->rt->dead_letter_lock);
}

/* Never sent. A subscription is an event only so that it is cancelled when its actor ends. */
static const bsk_actor_event_kind subscription_kind = {.disarm = unsubscribe};

bsk_err bsk_subscribe_dead_letters(bsk_ctx *ctx) {
    bsk_err err = bsk_need_actor(ctx, "bsk_subscribe_dead_letters");
    if (err || bsk_actor_event_find(ctx, &subscription_kind, BSK_NO_PID)) return err;
    bsk_actor_event *subscription;
    bsk_msg nothing = {BSK_TYPE(bsk_none), NULL};
    err = bsk_actor_event_add(ctx, &subscription_kind, BSK_NO_PID, nothing, &subscription);
    if (err) return err;
    pthread_mutex_lock(&ctx->rt->dead_letter_lock);
    bsk_list_append(&ctx->rt->dead_letter_subscribers, &subscription->item);
    pthread_mutex_unlock(&ctx->rt->dead_letter_lock);
    return BSK_OK;
}

void bsk_unsubscribe_dead_letters(bsk_ctx *ctx) {
    bsk_actor_event_cancel(ctx, bsk_actor_event_find(ctx, &subscription_kind, BSK_NO_PID));
}
