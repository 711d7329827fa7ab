#include "actor/cycle.h"

#include "actor/ask.h"
#include "actor/lifecycle.h"
#include "actor/post.h"
#include "actor/remote/inbound.h"
#include "actor/watch.h"
#include <busker/inspect.h>

enum { FLOOD = 4096 };

_Thread_local bsk_thread bsk_this_thread;

BSK_MESSAGE(bsk_any);

const bsk_type *bsk_declared_type(const bsk_actor_type *actor_type, bsk_bytes wire_name) {
    for (size_t i = 0; actor_type && i < actor_type->handler_count; i++) {
        const char *name = bsk_wire_name(actor_type->handlers[i].type);
        if (name && bsk_bytes_equal(bsk_text(name), wire_name)) return actor_type->handlers[i].type;
    }
    return NULL;
}

static inline bsk_err call(bsk_ctx *ctx, const bsk_handler *handler, bsk_message *message,
                           const void *value) {
    bsk_activity *activity = ctx->thread_state ? &ctx->thread_state->activity : NULL;
    unsigned beats = activity ? BSK_PEEK(&activity->beats) : 0;
    if (activity) {
        BSK_POKE(&activity->message_type, message->msg.type);
        BSK_POKE(&activity->beats, beats + 1);
    }
    ctx->message = message;
    bsk_err err = handler->handle(ctx, ctx->actor->state, value);
    ctx->message = NULL;
    if (activity) BSK_POKE(&activity->beats, beats + 2);
    if (err && (message->flags & BSK_MAIL_ASK))
        bsk_send_error(ctx, ctx->self, message, err, bsk_detail_of(err));
    return err;
}

bsk_err bsk_run_hook(bsk_ctx *ctx, bsk_msg msg) {
    const bsk_handler *hook = bsk_handler_for(ctx->actor->type, msg.type);
    return hook && hook->handle ? call(ctx, hook, &(bsk_message){.msg = msg}, msg.value) : BSK_OK;
}

static bool is_expected(const bsk_actor *actor, const bsk_message *message) {
    const bsk_type *type = message->msg.type;
    if (type == BSK_TYPE(bsk_error) || type == BSK_TYPE(bsk_dead_letter)) return true;
    if ((message->flags & BSK_MAIL_EVENT) || bsk_handler_for(actor->type, type)) return true;
    return actor->extras && actor->extras->stands_for &&
           bsk_handler_for(actor->extras->stands_for, type);
}

/* The asker must learn that its request has ended, though it cannot read the answer. */
static bsk_err handle_unreadable_answer(bsk_ctx *ctx, const bsk_message *answer) {
    bsk_error error = {.code = BSK_EBADMSG, .target = answer->sender};
    bsk_message instead = {.msg = BSK_MSG(bsk_error, &error), .sender = answer->sender};
    instead.tag = answer->tag;
    if (ctx->actor->traits & BSK_TRAIT_ANY_ANSWER) {
        instead.msg = BSK_MSG(bsk_none, &(bsk_none){0});
        instead.flags = BSK_MAIL_EVENT;
        return bsk_handle(ctx, &instead);
    }
    bsk_dead_letter_add(ctx, ctx->self, answer, BSK_EBADMSG);
    bsk_fail(BSK_EBADMSG, "%s answered with an unexpected or undecodable %.*s",
             bsk_pid_print(answer->sender).text, BSK_SHOW(bsk_message_type(answer)));
    bsk_copy_line(error.text, sizeof error.text, bsk_text(bsk_detail()));
    return bsk_handle(ctx, &instead);
}

static bsk_err handle_otherwise(bsk_ctx *ctx, bsk_message *message) {
    if (!message->msg.type || !is_expected(ctx->actor, message)) {
        if (message->flags & BSK_MAIL_ANSWER) return handle_unreadable_answer(ctx, message);
        message->flags &= ~(unsigned)BSK_MAIL_START;
        bsk_undelivered(ctx, ctx->self, message, BSK_EBADMSG, "undeclared or undecodable");
        return BSK_OK;
    }
    const bsk_handler *catch_all = bsk_handler_for(ctx->actor->type, BSK_TYPE(bsk_any));
    if (catch_all && catch_all->handle) return call(ctx, catch_all, message, &message->msg);
    message->flags |= BSK_MAIL_QUIET;
    bsk_undelivered(ctx, ctx->self, message, BSK_EBADMSG, "it has no handler");
    return BSK_OK;
}

static inline bsk_err handle(bsk_ctx *ctx, bsk_message *message) {
    if (message->flags & (BSK_MAIL_ANSWER | BSK_MAIL_ROUTED | BSK_MAIL_SYSTEM)) {
        if (message->flags & BSK_MAIL_SYSTEM) return bsk_handle_system_mail(ctx, message);
        if (message->flags & BSK_MAIL_ROUTED) ctx->actor->mailbox.routed++;
        if ((message->flags & BSK_MAIL_ANSWER) && !bsk_end_request(ctx, message)) {
            bsk_dead_letter_add(ctx, ctx->self, message, BSK_ETIMEOUT);
            return BSK_OK;
        }
    }
    const bsk_handler *handler = bsk_handler_for(ctx->actor->type, message->msg.type);
    if (!handler || !handler->handle) return handle_otherwise(ctx, message);
    return call(ctx, handler, message, message->msg.value);
}

bsk_err bsk_handle(bsk_ctx *ctx, bsk_message *message) {
    return handle(ctx, message);
}

static inline bsk_envelope *take_front(bsk_mailbox *mailbox) {
    bsk_envelope *envelope = bsk_mailbox_front(mailbox);
    BSK_POKE(&mailbox->front, envelope->next);
    bsk_queue_shorten(mailbox, bsk_messages_in(envelope));
    bsk_prefetch_beyond(envelope, envelope->next);
    if (envelope->flags & BSK_MAIL_COUNTED) bsk_mailbox_count(mailbox, 1);
    return envelope;
}

static void discard_front(bsk_ctx *ctx) {
    bsk_envelope *envelope = take_front(&ctx->actor->mailbox);
    bsk_pid to = {ctx->self.node, (uint64_t)ctx->actor->index << 32 | envelope->generation};
    bsk_err reason = to.id == ctx->self.id ? BSK_ECLOSED : BSK_ENOACTOR;
    if (envelope->flags & BSK_MAIL_EVENT) {
        bsk_actor_event_unref(ctx->rt, BSK_CONTAINER(envelope, bsk_actor_event, envelope));
    } else if (envelope->flags & BSK_MAIL_ENCODED) {
        bsk_inbound_discard(ctx, to, envelope, reason);
    } else {
        bsk_message message = bsk_envelope_open(envelope);
        bsk_undelivered(ctx, to, &message, reason, reason == BSK_ECLOSED ? "it stopped" : NULL);
        bsk_envelope_free(ctx, envelope);
    }
}

void bsk_discard_mail(bsk_ctx *ctx) {
    bsk_mailbox *mailbox = &ctx->actor->mailbox;
    bsk_mailbox_mark(mailbox, BSK_CLOSED);
    bsk_mailbox_collect(mailbox, &ctx->actor->lock);
    while (bsk_mailbox_front(mailbox)) discard_front(ctx);
}

static inline bsk_err handle_front(bsk_ctx *ctx) {
    bsk_mailbox *mailbox = &ctx->actor->mailbox;
    const bsk_envelope *front = bsk_mailbox_front(mailbox);
    if (front->generation != (uint32_t)ctx->self.id) {
        discard_front(ctx);
        return BSK_OK;
    }
    if (front->flags & BSK_MAIL_ENCODED) return bsk_inbound_handle_next(ctx);
    bsk_envelope *envelope = take_front(mailbox);
    if (envelope->flags & BSK_MAIL_EVENT) {
        bsk_actor_event *event = BSK_CONTAINER(envelope, bsk_actor_event, envelope);
        bsk_err err = bsk_actor_event_arrive(ctx, event);
        bsk_actor_event_unref(ctx->rt, event);
        return err;
    }
    bsk_message message = bsk_envelope_open(envelope);
    bsk_err err = handle(ctx, &message);
    bsk_envelope_free(ctx, envelope);
    return err;
}

bool bsk_interrupted(const bsk_ctx *ctx) {
    return BSK_PEEK(&ctx->actor->signals) &
           (BSK_SIGNAL_STOP | BSK_SIGNAL_PARENT_ENDS | BSK_SIGNAL_RESTART);
}

bool bsk_running_actor_interrupted(void) {
    if (!bsk_this_thread.running) return false;
    bsk_ctx ctx = bsk_ctx_of(bsk_this_thread.running);
    return bsk_interrupted(&ctx);
}

/* An actor counts as flooded until it goes idle. If it lost its priority when it had nearly caught
 * up, the senders queued ahead of it would fill its mailbox again. */
static inline void update_flooded(const bsk_ctx *ctx, size_t collected) {
    bsk_actor *actor = ctx->actor;
    const bsk_envelope *first = bsk_mailbox_front(&actor->mailbox);
    if (collected > FLOOD) actor->flooded = true;
    else if (actor->flooded && first && bsk_pid_equal(first->sender, ctx->self))
        actor->flooded = false; /* an actor that mails itself is never idle */
}

static inline bool try_to_idle(bsk_actor *actor) {
    if (!actor->flooded) return bsk_mailbox_go_idle(&actor->mailbox);
    actor->flooded = false;
    if (bsk_mailbox_go_idle(&actor->mailbox)) return true;
    actor->flooded = true;
    return false;
}

/* Returns whether the actor has more to do. */
static bool run_cycle(bsk_ctx *ctx) {
    bsk_actor *actor = ctx->actor;
    bsk_mailbox *mailbox = &actor->mailbox;
    size_t collected;
    for (uint32_t budget = actor->cycle;;) {
        if (BSK_PEEK(&actor->signals) || actor->phase != BSK_PHASE_RUNNING) {
            bsk_run_state run_state = bsk_run_lifecycle(ctx);
            if (run_state == BSK_GONE) return false;
            if (run_state == BSK_YIELDING) return true;
            if (run_state == BSK_WAITING)
                return bsk_mailbox_collect(mailbox, &actor->lock) || !bsk_mailbox_go_idle(mailbox);
        }
        if (actor->owes_room) bsk_offer_room(actor);
        if (bsk_mailbox_front(mailbox)) {
            if (budget-- == 0) return true;
            bsk_err err = handle_front(ctx);
            if (err) bsk_actor_failed(ctx, err);
        } else if ((collected = bsk_mailbox_collect(mailbox, &actor->lock))) {
            update_flooded(ctx, collected);
        } else if (actor->finishing) {
            bsk_begin_ending(ctx, BSK_END_FINISHED);
        } else if (try_to_idle(actor)) {
            return false;
        }
    }
}

bool bsk_run_task(bsk_task *task) {
    bsk_actor *actor = BSK_CONTAINER(task, bsk_actor, task);
    bsk_ctx ctx = bsk_ctx_of(actor);
    if (ctx.thread_state) {
        BSK_POKE(&ctx.thread_state->activity.actor_type, actor->type);
        BSK_POKE(&ctx.thread_state->activity.id, ctx.self.id);
    }
    bsk_thread *thread = &bsk_this_thread;
    bsk_actor *outer = thread->running; /* a driven scheduler runs cycles within a blocking call */
    thread->running = actor;
    bsk_disown_detail(); /* or another actor's error text could reach this one's askers */
    bool more = run_cycle(&ctx);
    thread->running = outer;
    return more;
}

bool bsk_has_handler(const bsk_ctx *ctx, const bsk_type *type) {
    return bsk_handler_for(ctx->actor->type, type) ||
           bsk_handler_for(ctx->actor->type, BSK_TYPE(bsk_any));
}
