/* Finding and spawning actors on a node, by asking its system actor. */
#include <busker/node.h>

#include "actor/remote/children.h"
#include "actor/system.h"
#include <busker/ask.h>

/* Asks by blocking if there is a place for the answer, and otherwise as a request. */
static bsk_err ask_for_pid(bsk_ctx *ctx, bsk_pid whom, bsk_msg msg, int64_t timeout_ms,
                           uint64_t tag, bsk_pid *out) {
    if (!out) return bsk_request(ctx, whom, msg, timeout_ms, tag);
    bsk_found found = {0};
    bsk_err err = bsk_ask(ctx, whom, msg, timeout_ms, BSK_OUT(bsk_found, &found));
    *out = found.pid;
    return err;
}

static bsk_err find(bsk_ctx *ctx, bsk_node node, const char *name, int64_t timeout_ms, uint64_t tag,
                    bsk_pid *out) {
    bsk_find_mail request = BUSKER__V1__FIND__INIT;
    request.name = bsk_to_proto(bsk_text(name));
    bsk_pid system = {node, BSK_SYSTEM_ID};
    return ask_for_pid(ctx, system, BSK_MSG(bsk_find_mail, &request), timeout_ms, tag, out);
}

bsk_err(bsk_find)(bsk_ctx *from, bsk_node node, const char *name, int64_t timeout_ms,
                  bsk_pid *out) {
    return find(from, node, name, timeout_ms, 0, out ? out : &(bsk_pid){0});
}

bsk_err bsk_request_find(bsk_ctx *ctx, bsk_node node, const char *name, int64_t timeout_ms,
                         uint64_t tag) {
    return find(ctx, node, name, timeout_ms, tag, NULL);
}

static bsk_err encode(bsk_arena *arena, bsk_msg msg, ProtobufCBinaryData *out) {
    bsk_err err = bsk_value_encoded_size(msg, &out->len);
    if (err) return err;
    out->data = bsk_arena_alloc(arena, out->len);
    if (!out->data) return bsk_no_memory();
    bsk_value_encode(msg, out->data);
    return BSK_OK;
}

/* The spawn goes by way of the child's proxy, which times it. So the proxy never goes on with a
 * child that a handler was told had timed out. */
static bsk_err spawn_child(bsk_ctx *ctx, bsk_node node, const bsk_actor_type *type, bsk_msg request,
                           const bsk_supervision *supervision, int64_t timeout_ms, uint64_t tag,
                           bsk_pid *out) {
    bsk_pid proxy;
    bsk_err err =
        out ? bsk_may_call(ctx->rt, timeout_ms) : bsk_need_actor(ctx, "bsk_request_spawn_child");
    if (!err) err = bsk_child_proxy_spawn(ctx, node, type, supervision, timeout_ms, &proxy);
    if (err) return err;
    err = ask_for_pid(ctx, proxy, request, out ? timeout_ms : BSK_FOREVER, tag, out);
    if (err) bsk_stop(ctx, proxy);
    return err;
}

typedef struct {
    const char *name;
    bool child; /* of the caller, and not of the other node's root */
    const bsk_supervision *supervision;
} spawn_settings;

static bsk_err spawn_on(bsk_ctx *ctx, bsk_node node, bsk_state state, bsk_msg start,
                        spawn_settings as, int64_t timeout_ms, uint64_t tag, bsk_pid *out) {
    if (!state.type || (start.type && !start.value))
        return bsk_fail(BSK_EINVAL, "there is no actor type, or the start message is NULL");
    bsk_arena arena;
    bsk_arena_init(&arena, &ctx->rt->mem);
    bsk_spawn_mail request = BUSKER__V1__SPAWN__INIT;
    request.actor_type = bsk_to_proto(bsk_text(state.type->name));
    request.name = bsk_to_proto(bsk_text(as.name));
    request.has_state = state.value && state.type->state != BSK_TYPE(bsk_none);
    bsk_err err = BSK_OK;
    if (request.has_state)
        err = encode(&arena, (bsk_msg){state.type->state, state.value}, &request.state);
    if (!err && start.type) {
        request.start_type = bsk_to_proto(bsk_text(bsk_wire_name(start.type)));
        err = encode(&arena, start, &request.start);
    }
    bsk_msg msg = BSK_MSG(bsk_spawn_mail, &request);
    if (!err)
        err = as.child
                  ? spawn_child(ctx, node, state.type, msg, as.supervision, timeout_ms, tag, out)
                  : ask_for_pid(ctx, (bsk_pid){node, BSK_SYSTEM_ID}, msg, timeout_ms, tag, out);
    bsk_arena_free(&arena);
    return err;
}

bsk_err(bsk_spawn_on)(bsk_ctx *from, bsk_node node, bsk_state state, bsk_msg start,
                      const char *name, int64_t timeout_ms, bsk_pid *out) {
    if (out) *out = BSK_NO_PID;
    return spawn_on(from, node, state, start, (spawn_settings){.name = name}, timeout_ms, 0,
                    out ? out : &(bsk_pid){0});
}

bsk_err bsk_request_spawn(bsk_ctx *ctx, bsk_node node, bsk_state state, bsk_msg start,
                          const char *name, int64_t timeout_ms, uint64_t tag) {
    return spawn_on(ctx, node, state, start, (spawn_settings){.name = name}, timeout_ms, tag, NULL);
}

static bsk_err spawn_child_on(bsk_ctx *ctx, bsk_node node, bsk_state state, bsk_msg start,
                              const bsk_child_options *options, int64_t timeout_ms, uint64_t tag,
                              bsk_pid *out) {
    bsk_child_options given;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (err) return err;
    spawn_settings as = {given.name, true, given.supervision};
    return spawn_on(ctx, node, state, start, as, timeout_ms, tag, out);
}

bsk_err(bsk_spawn_child_on)(bsk_ctx *from, bsk_node node, bsk_state state, bsk_msg start,
                            const bsk_child_options *options, int64_t timeout_ms, bsk_pid *out) {
    if (out) *out = BSK_NO_PID;
    return spawn_child_on(from, node, state, start, options, timeout_ms, 0,
                          out ? out : &(bsk_pid){0});
}

bsk_err bsk_request_spawn_child(bsk_ctx *ctx, bsk_node node, bsk_state state, bsk_msg start,
                                const bsk_child_options *options, int64_t timeout_ms,
                                uint64_t tag) {
    return spawn_child_on(ctx, node, state, start, options, timeout_ms, tag, NULL);
}
