/* Dead letters: telling subscribers of each, and keeping the latest in a ring. The ring is
 * allocated at the start, so a dead letter is kept even when memory has run out. */
#include <busker/inspect.h>

#include "actor/event.h"
#include "actor/post.h"

enum { LARGEST_KEPT_VALUE = 512 };

typedef struct bsk_kept_dead_letter {
    bsk_dead_letter dead; /* its message, if it has one, is in `value` */
    _Alignas(16) uint8_t value[LARGEST_KEPT_VALUE];
} kept_dead_letter;

bsk_err bsk_dead_letters_open(bsk_runtime *rt) {
    rt->kept_dead_letters =
        bsk_alloc(&rt->mem, rt->options.dead_letters_kept * sizeof(kept_dead_letter));
    return rt->kept_dead_letters ? BSK_OK : bsk_no_memory();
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

/* A shared copy for bsk_release, or BSK_NO_MSG if there is no message or no memory. */
static bsk_msg share(bsk_runtime *rt, bsk_msg msg) {
    void *copy = NULL;
    if (!msg.type || bsk_shared_new(&rt->mem, msg, &copy)) return BSK_NO_MSG;
    return (bsk_msg){msg.type, copy};
}

static void tell_subscribers(bsk_ctx *ctx, bsk_dead_letter dead, bsk_msg msg) {
    bsk_runtime *rt = ctx->rt;
    dead.msg = share(rt, msg);
    BSK_FOR_EACH (bsk_actor_event, subscription, &rt->dead_letter_subscribers, item)
        if (bsk_post(ctx, subscription->owner,
                     &(bsk_message){.msg = BSK_MSG(bsk_dead_letter, &dead)}))
            atomic_fetch_add(&rt->dead_letters_missed, 1);
    release_dead_letter(&dead);
}

static kept_dead_letter *kept_at(bsk_runtime *rt, uint64_t number) {
    return &rt->kept_dead_letters[number % rt->options.dead_letters_kept];
}

/* A value with a clone or a drop is left out: it may hold any amount of memory, or a resource that
 * its owner expects back. */
static void keep(kept_dead_letter *slot, const bsk_dead_letter *dead, bsk_msg msg) {
    slot->dead = *dead;
    size_t size;
    if (!msg.type || msg.type->clone || msg.type->drop || bsk_value_measure(msg, &size)) return;
    if (size <= sizeof slot->value && !bsk_value_copy(msg, slot->value))
        slot->dead.msg = (bsk_msg){msg.type, slot->value};
}

void bsk_dead_letter_add(bsk_ctx *ctx, bsk_pid to, const bsk_message *message, bsk_err reason) {
    bsk_runtime *rt = ctx->rt;
    if (message->msg.type == BSK_TYPE(bsk_dead_letter)) { /* reporting it could loop for ever */
        atomic_fetch_add(&rt->dead_letters_missed, 1);
        return;
    }
    bsk_dead_letter dead = {
        .from = message->sender, .to = to, .reason = reason, .time_ns = bsk_wall_ns(rt)};
    bsk_copy_line(dead.type, sizeof dead.type, bsk_message_type(message));
    pthread_mutex_lock(&rt->dead_letter_lock);
    if (rt->dead_letter_subscribers.first) tell_subscribers(ctx, dead, message->msg);
    keep(kept_at(rt, atomic_fetch_add(&rt->dead_letters, 1)), &dead, message->msg);
    pthread_mutex_unlock(&rt->dead_letter_lock);
}

/* Copies the dead letter with that number, so that the visit needs no lock. False if a newer one
 * has replaced it. */
static bool copy_kept(bsk_runtime *rt, uint64_t number, bsk_dead_letter *out) {
    pthread_mutex_lock(&rt->dead_letter_lock);
    bool kept = atomic_load(&rt->dead_letters) - number <= rt->options.dead_letters_kept;
    if (kept) {
        *out = kept_at(rt, number)->dead;
        out->msg = share(rt, out->msg);
    }
    pthread_mutex_unlock(&rt->dead_letter_lock);
    return kept;
}

void(bsk_list_dead_letters)(bsk_ctx *from, void (*visit)(void *user, const bsk_dead_letter *dead),
                            void *user) {
    bsk_runtime *rt = from->rt;
    if (bsk_is_inherited(rt)) return; /* a thread of the parent process may have held the lock */
    uint64_t end = atomic_load(&rt->dead_letters);
    for (uint64_t number = end - BSK_MIN(end, rt->options.dead_letters_kept); number < end;
         number++) {
        bsk_dead_letter dead;
        if (!copy_kept(rt, number, &dead)) continue;
        visit(user, &dead);
        release_dead_letter(&dead);
    }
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
