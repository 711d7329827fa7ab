/* Finding and spawning actors on a node, by asking its system actor. */
#include <busker/node.h>

#include "actor/core.h"
#include "actor/system.h"
#include <busker/ask.h>

/* Asks by blocking if there is a place for the answer, and otherwise as a request. */
static bsk_err ask_system(bsk_ctx *ctx, bsk_node node, bsk_msg msg, int64_t timeout_ms,
                          uint64_t tag, bsk_pid *out) {
    bsk_pid system = {node, BSK_SYSTEM_ID};
    if (!out) return bsk_request(ctx, system, msg, timeout_ms, tag);
    bsk_found found = {0};
    bsk_err err = bsk_ask(ctx, system, msg, timeout_ms, BSK_OUT(bsk_found, &found));
    *out = found.pid;
    return err;
}

static bsk_err find(bsk_ctx *ctx, bsk_node node, const char *name, int64_t timeout_ms, uint64_t tag,
                    bsk_pid *out) {
    bsk_find_mail request = BUSKER__V1__FIND__INIT;
    request.name = bsk_to_proto(bsk_text(name));
    return ask_system(ctx, node, BSK_MSG(bsk_find_mail, &request), timeout_ms, tag, out);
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

static bsk_err spawn_on(bsk_ctx *ctx, bsk_node node, bsk_state state, bsk_msg start,
                        const char *name, int64_t timeout_ms, uint64_t tag, bsk_pid *out) {
    if (!state.type || (start.type && !start.value))
        return bsk_fail(BSK_EINVAL, "there is no actor type, or the start message is NULL");
    bsk_arena arena;
    bsk_arena_init(&arena, &ctx->rt->mem);
    bsk_spawn_mail request = BUSKER__V1__SPAWN__INIT;
    request.actor_type = bsk_to_proto(bsk_text(state.type->name));
    request.name = bsk_to_proto(bsk_text(name));
    request.has_state = state.value && state.type->state != BSK_TYPE(bsk_none);
    bsk_err err = BSK_OK;
    if (request.has_state)
        err = encode(&arena, (bsk_msg){state.type->state, state.value}, &request.state);
    if (!err && start.type) {
        request.start_type = bsk_to_proto(bsk_text(bsk_wire_name(start.type)));
        err = encode(&arena, start, &request.start);
    }
    if (!err) err = ask_system(ctx, node, BSK_MSG(bsk_spawn_mail, &request), timeout_ms, tag, out);
    bsk_arena_free(&arena);
    return err;
}

bsk_err(bsk_spawn_on)(bsk_ctx *from, bsk_node node, bsk_state state, bsk_msg start,
                      const char *name, int64_t timeout_ms, bsk_pid *out) {
    if (out) *out = BSK_NO_PID;
    return spawn_on(from, node, state, start, name, timeout_ms, 0, out ? out : &(bsk_pid){0});
}

bsk_err bsk_request_spawn(bsk_ctx *ctx, bsk_node node, bsk_state state, bsk_msg start,
                          const char *name, int64_t timeout_ms, uint64_t tag) {
    return spawn_on(ctx, node, state, start, name, timeout_ms, tag, NULL);
}
