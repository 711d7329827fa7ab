#include "actor/spawn.h"
#include "actor/sched/blocking_pool.h"

#include "actor/cycle.h"
#include "actor/post.h"

bsk_extras *bsk_extras_of(bsk_actor *actor) {
    if (actor->extras) return actor->extras;
    bsk_extras *extras = bsk_zalloc(&actor->rt->mem, sizeof *extras);
    bsk_spin_lock(&actor->lock); /* a listing may be reading the name */
    actor->extras = extras;
    bsk_spin_unlock(&actor->lock);
    return extras;
}

void bsk_drop_extras(bsk_actor *actor) {
    bsk_extras *extras = actor->extras;
    if (!extras) return;
    actor->extras = NULL;
    bsk_release((void *)extras->first_state.value);
    bsk_release((void *)extras->first_message.value);
    bsk_free(&actor->rt->mem, extras->name);
    bsk_free(&actor->rt->mem, extras->end_text);
    bsk_free(&actor->rt->mem, extras);
}

void bsk_drop_name(bsk_actor *actor) {
    if (!actor->extras || !actor->extras->name) return;
    pthread_mutex_lock(&actor->rt->names_lock);
    bsk_table_remove(&actor->rt->names, &actor->rt->mem, &actor->extras->entry);
    pthread_mutex_unlock(&actor->rt->names_lock);
}

bsk_err(bsk_lookup)(bsk_ctx *from, const char *name, bsk_pid *out) {
    *out = BSK_NO_PID;
    if (bsk_is_inherited(from->rt)) return bsk_check_not_inherited(from->rt);
    pthread_mutex_lock(&from->rt->names_lock);
    const bsk_extras *named = BSK_TABLE_FIND(&from->rt->names, bsk_text(name), bsk_extras);
    if (named) *out = named->pid;
    pthread_mutex_unlock(&from->rt->names_lock);
    if (named) return BSK_OK;
    return bsk_fail(BSK_ENOTFOUND, "no actor is named '%.*s'", BSK_SHOW(bsk_text(name)));
}

static void free_state(bsk_ctx *ctx, bsk_actor *actor) {
    if (actor->state != actor->small_state) bsk_block_put(ctx, actor->state, actor->state_class);
    actor->state = NULL;
}

bsk_err bsk_set_state(bsk_ctx *ctx, bsk_actor *actor, const void *value) {
    bsk_msg state = {actor->type->state, value};
    size_t size;
    bsk_err err = bsk_value_measure(state, &size);
    if (err) return err;
    actor->state = actor->small_state;
    if (size > sizeof actor->small_state) {
        uint8_t size_class;
        actor->state = bsk_block_take(ctx, size, &size_class);
        actor->state_class = size_class & 63;
    }
    if (!actor->state) return bsk_no_memory();
    err = bsk_value_copy(state, actor->state);
    if (err) free_state(ctx, actor);
    return err;
}

void bsk_drop_state(bsk_ctx *ctx, bsk_actor *actor) {
    if (!actor->state) return;
    bsk_value_drop(actor->type->state, actor->state);
    free_state(ctx, actor);
}

bsk_err bsk_queue_start(bsk_ctx *ctx, bsk_actor *actor, bsk_pid sender, bsk_msg start) {
    bsk_mailbox *mailbox = &actor->mailbox;
    bsk_envelope *front = bsk_mailbox_front(mailbox);
    if (!start.type || (front && (front->flags & BSK_MAIL_START))) return BSK_OK;
    bsk_envelope *envelope;
    bsk_message message = {.msg = start, .sender = sender, .flags = BSK_MAIL_START};
    bsk_err err = bsk_envelope_new(ctx, &message, &envelope);
    if (err) return err;
    envelope->generation = BSK_PEEK(&actor->generation) | 1; /* adopt has yet to make it odd */
    envelope->next = front;
    if (front) bsk_queue_lengthen(mailbox, 1);
    else mailbox->back = envelope;
    BSK_POKE(&mailbox->front, envelope);
    return BSK_OK;
}

static unsigned traits_of(const bsk_spawn_args *args, const bsk_spawn_options *options,
                          const bsk_supervision *supervision) {
    unsigned traits = args->traits;
    if (args->secret_name) traits |= BSK_TRAIT_SECRET_NAME;
    if (options->blocking) traits |= BSK_TRAIT_BLOCKING | args->pool << BSK_TRAIT_POOL_SHIFT;
    if (options->reach != BSK_REACH_ALL) traits |= BSK_TRAIT_NO_REMOTE_END;
    if (options->reach == BSK_REACH_NONE) traits |= BSK_TRAIT_NO_REMOTE_MAIL;
    if (options->reach == BSK_REACH_GUESTS) traits |= BSK_TRAIT_GUESTS;
    if (options->strategy == BSK_ONE_FOR_ALL) traits |= BSK_TRAIT_ONE_FOR_ALL;
    if (options->strategy == BSK_REST_FOR_ONE) traits |= BSK_TRAIT_REST_FOR_ONE;
    unsigned family = args->parent ? args->parent->traits : 0;
    if (supervision->directive == BSK_RESTART || supervision->decide ||
        (family & (BSK_TRAIT_ONE_FOR_ALL | BSK_TRAIT_REST_FOR_ONE)))
        traits |= BSK_TRAIT_RESTARTABLE;
    return traits;
}

static bsk_err remember(const bsk_allocator *mem, bsk_msg msg, bsk_msg *kept) {
    void *copy = NULL;
    bsk_err err = msg.value ? bsk_shared_new(mem, msg, &copy) : BSK_OK;
    *kept = (bsk_msg){msg.type, copy};
    return err;
}

static bsk_err add_extras(bsk_actor *actor, const bsk_spawn_args *args, const char *name,
                          const bsk_supervision *supervision) {
    const bsk_allocator *mem = &actor->rt->mem;
    bsk_extras *extras = bsk_extras_of(actor);
    if (!extras || (name && !(extras->name = bsk_duplicate(mem, bsk_text(name)))))
        return bsk_no_memory();
    extras->stands_for = args->stands_for;
    extras->remote_parent = args->remote_parent;
    extras->supervision = *supervision;
    if (!(actor->traits & BSK_TRAIT_RESTARTABLE)) return BSK_OK;
    bsk_msg state = {actor->type->state, args->state.value};
    bsk_err err = remember(mem, state, &extras->first_state);
    return err ? err : remember(mem, args->start, &extras->first_message);
}

/* Makes the actor live, as a child of its parent. Release: a sender that finds it by its generation
 * sees it whole. */
static bsk_err adopt(bsk_actor *actor) {
    bsk_actor *parent = actor->parent;
    if (parent) bsk_spin_lock(&parent->lock);
    bool welcome = !parent || (!parent->awaits_children && (BSK_PEEK(&parent->generation) & 1));
    if (welcome) {
        BSK_POKE(&actor->signals, 0);
        BSK_POKE(&actor->mailbox.top, BSK_BUSY);
        atomic_store_explicit(&actor->generation, BSK_PEEK(&actor->generation) + 1,
                              memory_order_release);
        if (parent) bsk_list_append(&parent->children, &actor->sibling);
    }
    if (parent) bsk_spin_unlock(&parent->lock);
    return welcome ? BSK_OK : bsk_fail(BSK_ECLOSED, "the runtime is shutting down");
}

static bsk_err adopt_by_name(bsk_actor *actor) {
    bsk_runtime *rt = actor->rt;
    bsk_extras *extras = actor->extras;
    pthread_mutex_lock(&rt->names_lock);
    bsk_err err = bsk_table_find(&rt->names, bsk_text(extras->name))
                      ? bsk_fail(BSK_EEXISTS, "an actor is already named '%s'", extras->name)
                      : adopt(actor);
    if (!err) {
        extras->pid = bsk_pid_of(actor);
        bsk_table_add(&rt->names, &rt->mem, &extras->entry, bsk_text(extras->name));
    }
    pthread_mutex_unlock(&rt->names_lock);
    return err;
}

static bsk_err check(bsk_runtime *rt, const bsk_spawn_args *args, bsk_spawn_options *options,
                     bsk_supervision *supervision) {
    if (!args->state.type) return bsk_fail(BSK_EINVAL, "there is no actor type to spawn");
    if (args->start.type && !args->start.value)
        return bsk_fail(BSK_EINVAL, "the start message is NULL");
    if (!args->options) return BSK_OK;
    bsk_err err = BSK_READ_OPTIONS(options, args->options);
    if (!err) err = BSK_READ_OPTIONS(supervision, options->supervision);
    if (!err && options->name) err = bsk_check_name("actor's name", bsk_text(options->name));
    if (!err && options->blocking && !rt->scheduler->drive)
        err = bsk_blocking_pool_prepare(rt, args->pool);
    return err;
}

static void prepare(bsk_actor *actor, const bsk_spawn_args *args,
                    const bsk_spawn_options *options) {
    const bsk_runtime_options *defaults = &actor->rt->options;
    actor->type = args->state.type;
    actor->parent = args->parent;
    actor->state = NULL;
    BSK_POKE(&actor->limit, BSK_OR(options->mailbox, defaults->mailbox));
    actor->cycle = BSK_OR(options->cycle, defaults->cycle);
    actor->mailbox.routed = 0;
    actor->end_code = BSK_OK;
    actor->restarting = actor->finishing = actor->owes_room = actor->flooded = false;
    bool has_hook = bsk_handler_for(actor->type, BSK_TYPE(bsk_started));
    actor->phase = has_hook ? BSK_PHASE_STARTING : BSK_PHASE_RUNNING;
}

static void abandon(bsk_ctx *ctx, bsk_actor *unstarted) {
    bsk_envelope *start = bsk_mailbox_front(&unstarted->mailbox);
    if (start) bsk_envelope_free(ctx, start);
    BSK_POKE(&unstarted->mailbox.front, NULL);
    bsk_drop_state(ctx, unstarted);
    bsk_drop_extras(unstarted);
    bsk_slot_put(ctx, unstarted);
}

bsk_err bsk_spawn_held(bsk_ctx *ctx, const bsk_spawn_args *args, bsk_actor **out) {
    *out = NULL;
    bsk_spawn_options options = {0};
    bsk_supervision supervision = {0};
    bsk_err err = bsk_check_not_inherited(ctx->rt);
    if (!err) err = check(ctx->rt, args, &options, &supervision);
    if (err) return err;
    bsk_actor *actor = bsk_slot_take(ctx);
    if (!actor) return bsk_no_memory();
    prepare(actor, args, &options);
    atomic_store_explicit(&actor->traits, (uint16_t)traits_of(args, &options, &supervision),
                          memory_order_relaxed);
    if (options.name || options.supervision || args->stands_for ||
        (actor->traits & BSK_TRAIT_RESTARTABLE))
        err = add_extras(actor, args, options.name, &supervision);
    if (!err) err = bsk_set_state(ctx, actor, args->state.value);
    bsk_pid spawner = args->remote_parent.node ? args->remote_parent : ctx->self;
    if (!err) err = bsk_queue_start(ctx, actor, spawner, args->start);
    if (!err) err = options.name ? adopt_by_name(actor) : adopt(actor);
    if (err) abandon(ctx, actor);
    else *out = actor;
    return err;
}

void bsk_start_held(bsk_actor *held) {
    if (bsk_mailbox_front(&held->mailbox) || held->phase != BSK_PHASE_RUNNING ||
        !bsk_mailbox_go_idle(&held->mailbox))
        bsk_schedule(held);
}

bsk_err bsk_spawn_with(bsk_ctx *ctx, const bsk_spawn_args *args, bsk_pid *out) {
    bsk_actor *actor;
    bsk_err err = bsk_spawn_held(ctx, args, &actor);
    if (out) *out = actor ? bsk_pid_of(actor) : BSK_NO_PID;
    if (actor) bsk_start_held(actor);
    return err;
}

bsk_err(bsk_spawn)(bsk_ctx *from, bsk_state state, bsk_msg start, const bsk_spawn_options *options,
                   bsk_pid *out) {
    bsk_actor *parent = from->actor ? from->actor : from->rt->root;
    bsk_spawn_args args = {.parent = parent, .state = state, .start = start, .options = options};
    return bsk_spawn_with(from, &args, out);
}

bsk_err bsk_spawn_service(bsk_runtime *rt, bsk_state state, const bsk_spawn_options *options,
                          bsk_pid *out) {
    bsk_spawn_args args = {.parent = rt->system, .state = state, .options = options};
    return bsk_spawn_with(&rt->outside, &args, out);
}

bsk_err bsk_spawn_blocking(bsk_ctx *ctx, bsk_pool_kind pool, bsk_state state, bsk_pid *out) {
    bsk_spawn_args args = {.parent = BSK_OR(ctx->actor, ctx->rt->system),
                           .state = state,
                           .options = BSK_PRIVATE_BLOCKING_ACTOR,
                           .pool = pool};
    return bsk_spawn_with(ctx, &args, out);
}

bsk_pid bsk_self(bsk_ctx *ctx) {
    return ctx->self;
}

bsk_pid bsk_parent_of(const bsk_actor *actor) {
    if (bsk_has_remote_parent(actor)) return actor->extras->remote_parent;
    return actor->parent ? bsk_pid_of(actor->parent) : BSK_NO_PID;
}

bsk_pid bsk_parent(bsk_ctx *ctx) {
    return ctx->actor ? bsk_parent_of(ctx->actor) : BSK_NO_PID;
}
