#include "actor/system.h"

#include "actor/ask.h"
#include "actor/cycle.h"
#include "actor/remote/children.h"
#include "actor/remote/inbound.h"
#include "actor/slots.h"
#include "actor/spawn.h"
#include <busker/node.h>

BSK_PROTO_MESSAGE(bsk_find_mail, busker__v1__find);
BSK_PROTO_MESSAGE(bsk_spawn_mail, busker__v1__spawn);

typedef struct {
    bsk_entry entry;
    const bsk_actor_type *type;
    bsk_spawn_options options;
    bsk_supervision supervision;
} export;

bsk_err bsk_export(bsk_runtime *rt, const bsk_actor_type *type, const bsk_spawn_options *options) {
    if (type->state != BSK_TYPE(bsk_none) && !bsk_wire_name(type->state))
        return bsk_fail(BSK_EINVAL, "cannot export %s: its state has no codec", type->name);
    export *made = bsk_zalloc(&rt->mem, sizeof *made);
    if (!made) return bsk_no_memory();
    made->type = type;
    bsk_err err = BSK_READ_OPTIONS(&made->options, options);
    if (!err) err = BSK_READ_OPTIONS(&made->supervision, made->options.supervision);
    if (made->options.supervision) made->options.supervision = &made->supervision;
    made->options.size = sizeof made->options;
    pthread_mutex_lock(&rt->names_lock);
    if (!err && bsk_table_find(&rt->exports, bsk_text(type->name)))
        err = bsk_fail(BSK_EEXISTS, "a type named %s is already exported", type->name);
    if (!err) bsk_table_add(&rt->exports, &rt->mem, &made->entry, bsk_text(type->name));
    pthread_mutex_unlock(&rt->names_lock);
    if (err) bsk_free(&rt->mem, made);
    return err;
}

void bsk_exports_free(bsk_runtime *rt) {
    BSK_FOR_EACH (export, each, &rt->exports.entries, entry.order) {
        bsk_table_remove(&rt->exports, &rt->mem, &each->entry);
        bsk_free(&rt->mem, each);
    }
}

static bsk_err read_name(ProtobufCBinaryData field, char name[static BSK_NAME_MAX + 1]) {
    bsk_copy_line(name, BSK_NAME_MAX + 1, bsk_from_proto(field));
    return bsk_check_name("actor's name", bsk_from_proto(field));
}

/* The system actor must not fail, so an asker that cannot be answered is left to time out. */
static bsk_err answer(bsk_ctx *ctx, bsk_err err, bsk_pid pid) {
    if (err) bsk_refuse(ctx, bsk_defer(ctx), err);
    else bsk_reply(ctx, BSK_MSG(bsk_found, &(bsk_found){pid}));
    return BSK_OK;
}

static bsk_err check_visible(bsk_ctx *ctx, bsk_pid pid, const char *name) {
    unsigned traits;
    bool remote = bsk_sender(ctx).node != ctx->rt->node && bsk_traits_of(ctx->rt, pid.id, &traits);
    bsk_err err = remote ? bsk_check_reach(traits, ctx->message->grant) : BSK_OK;
    return err == BSK_ENOACTOR ? bsk_fail(BSK_ENOTFOUND, "no actor is named '%s'", name) : err;
}

static bsk_err on_find(bsk_ctx *ctx, bsk_none *state, const bsk_find_mail *request) {
    (void)state;
    char name[BSK_NAME_MAX + 1];
    bsk_pid pid = BSK_NO_PID;
    bsk_err err = read_name(request->name, name);
    if (!err) err = bsk_lookup(ctx, name, &pid);
    if (!err) err = check_visible(ctx, pid, name);
    return answer(ctx, err, pid);
}

typedef struct {
    bsk_arena arena;
    bsk_msg msg;
} decoded;

static bsk_err decode(decoded *out, const bsk_type *type, ProtobufCBinaryData wire) {
    void *value;
    bsk_err err = bsk_value_decode(type, bsk_from_proto(wire), &out->arena, &value);
    if (!err) out->msg = (bsk_msg){type, value};
    return err == BSK_ENOMEM || !err ? err : bsk_wrap(BSK_EBADMSG, "%s", type->name);
}

static void forget(decoded *value) {
    if (value->msg.type) bsk_value_drop(value->msg.type, (void *)value->msg.value);
    bsk_arena_free(&value->arena);
}

static bsk_err spawn_export(bsk_ctx *ctx, const export *allowed, const bsk_spawn_mail *request,
                            bsk_pid remote_parent, bsk_pid *pid) {
    const bsk_actor_type *type = allowed->type;
    const bsk_type *start_type = bsk_declared_type(type, bsk_from_proto(request->start_type));
    if (request->start_type.len && !start_type)
        return bsk_fail(BSK_EBADMSG, "%s does not declare its start message", type->name);
    char name[BSK_NAME_MAX + 1];
    bsk_spawn_options options = allowed->options;
    options.name = request->name.len ? name : NULL;
    bsk_err err = options.name ? read_name(request->name, name) : BSK_OK;
    decoded state = {0}, start = {0};
    bsk_arena_init(&state.arena, &ctx->rt->mem);
    bsk_arena_init(&start.arena, &ctx->rt->mem);
    if (!err && request->has_state && bsk_wire_name(type->state))
        err = decode(&state, type->state, request->state);
    if (!err && start_type) err = decode(&start, start_type, request->start);
    bsk_spawn_args args = {.parent = ctx->rt->root,
                           .state = {type, state.msg.value},
                           .start = start.msg,
                           .options = &options,
                           .remote_parent = remote_parent};
    if (!err)
        err = remote_parent.node ? bsk_parent_proxy_spawn(ctx, args)
                                 : bsk_spawn_with(&ctx->rt->outside, &args, pid);
    forget(&state);
    forget(&start);
    return err;
}

static bsk_err spawn_if_allowed(bsk_ctx *ctx, const bsk_spawn_mail *request, bsk_pid remote_parent,
                                bsk_pid *pid) {
    bsk_bytes type = bsk_from_proto(request->actor_type);
    pthread_mutex_lock(&ctx->rt->names_lock);
    const export *allowed = BSK_TABLE_FIND(&ctx->rt->exports, type, export);
    pthread_mutex_unlock(&ctx->rt->names_lock);
    bsk_err err = bsk_grant_check(ctx->message->grant, BSK_RIGHT_ACTORS);
    if (err) return err;
    return allowed ? spawn_export(ctx, allowed, request, remote_parent, pid)
                   : bsk_fail(BSK_EDENIED, "%.*s is not exported", BSK_SHOW(type));
}

static bsk_err on_spawn(bsk_ctx *ctx, bsk_none *state, const bsk_spawn_mail *request) {
    (void)state;
    bsk_pid pid = BSK_NO_PID;
    bsk_err err = spawn_if_allowed(ctx, request, BSK_NO_PID, &pid);
    return answer(ctx, err, pid);
}

static bsk_err on_spawn_child(bsk_ctx *ctx, bsk_none *state, const bsk_spawn_child_mail *request) {
    (void)state;
    bsk_pid parent = {bsk_sender(ctx).node, request->parent};
    bsk_err err = request->spawn && parent.node && parent.id
                      ? spawn_if_allowed(ctx, request->spawn, parent, NULL)
                      : bsk_fail(BSK_EINVAL, "a SpawnChild needs a spawn, a parent and a sender");
    return err ? answer(ctx, err, BSK_NO_PID) : BSK_OK;
}

static bsk_err on_inspect(bsk_ctx *ctx, bsk_none *state, const bsk_inspect_mail *wanted) {
    (void)state;
    bsk_arena arena;
    bsk_arena_init(&arena, &ctx->rt->mem);
    bsk_inspection_mail found;
    bsk_err err = bsk_grant_check(ctx->message->grant, BSK_RIGHT_ADMIN);
    if (!err) err = bsk_inspection_gather(ctx, wanted, &arena, &found);
    if (!err) err = bsk_reply(ctx, BSK_MSG(bsk_inspection_mail, &found));
    if (err) bsk_refuse(ctx, bsk_defer(ctx), err);
    bsk_arena_free(&arena);
    return BSK_OK;
}

static bsk_err on_root_down(bsk_ctx *ctx, bsk_none *state, const bsk_down *down) {
    (void)state;
    (void)down;
    bsk_cond_acquire(&ctx->rt->end);
    ctx->rt->root_ended = true;
    bool delayed = ctx->rt->shutdown_delays;
    bsk_cond_release(&ctx->rt->end);
    return delayed ? BSK_OK : bsk_stop(ctx, ctx->self);
}

void bsk_delay_shutdown(bsk_runtime *rt) {
    bsk_cond_acquire(&rt->end);
    rt->shutdown_delays++;
    bsk_cond_release(&rt->end);
}

void bsk_allow_shutdown(bsk_runtime *rt) {
    bsk_cond_acquire(&rt->end);
    bool due = --rt->shutdown_delays == 0 && rt->root_ended;
    bsk_cond_release(&rt->end);
    if (due) bsk_stop(rt, bsk_pid_of(rt->system));
}

bool bsk_is_shutting_down(bsk_runtime *rt) {
    return !bsk_find_actor(rt, rt->root_pid.id);
}

BSK_ACTOR(bsk_system, bsk_none, (bsk_find_mail, on_find), (bsk_spawn_mail, on_spawn),
          (bsk_spawn_child_mail, on_spawn_child), (bsk_inspect_mail, on_inspect),
          (bsk_down, on_root_down));
static const bsk_actor_type root_type = {sizeof root_type, "root", BSK_TYPE(bsk_none), NULL, 0};

/* Ends an actor that has never been started, without the scheduler. */
static void discard(bsk_actor *held) {
    if (!held) return;
    bsk_stop(held->rt, bsk_pid_of(held));
    while (bsk_run_task(&held->task)) continue;
}

bsk_err bsk_system_start(bsk_runtime *rt) {
    bsk_spawn_args args = {.state = BSK_ZERO_STATE(bsk_system),
                           .options = BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_GUESTS,
                                                  .mailbox = BSK_UNBOUNDED)};
    bsk_err err = bsk_spawn_held(&rt->outside, &args, &rt->system);
    args.options = BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_MAIL);
    args.parent = rt->system;
    args.state.type = &root_type;
    if (!err) err = bsk_spawn_held(&rt->outside, &args, &rt->root);
    if (!err) {
        rt->root_pid = bsk_pid_of(rt->root);
        bsk_ctx system = bsk_ctx_of(rt->system);
        err = bsk_watch(&system, rt->root_pid);
    }
    (err ? discard : bsk_start_held)(rt->root);
    (err ? discard : bsk_start_held)(rt->system);
    return err;
}
