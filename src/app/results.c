#include "app/results.h"

#include "actor/internal.h"
#include "bus/protocol/meta.h"

/* What a history, a page of rows or an encoded state points into. It may outlive the runtime. */
typedef struct {
    bsk_allocator mem;
    bsk_reply_mail *reply; /* shared */
    bsk_event *events;
    size_t event_count;
    bsk_arena arena;
} block;

static void drop_block(void *value) {
    block *held = value;
    for (size_t i = 0; i < held->event_count; i++) bsk_event_close(&held->events[i]);
    bsk_arena_free(&held->arena);
    bsk_release(held->reply);
}
static BSK_MESSAGE(block, .drop = drop_block);

#define HOLDS_SHARED_MEMBER(T, member)                \
    static bsk_err share_##T(void *copy) {            \
        return bsk_share_first(&((T *)copy)->member); \
    }                                                 \
    static void release_##T(void *value) {            \
        bsk_release_first(&((T *)value)->member);     \
    }                                                 \
    BSK_MESSAGE(T, .clone = share_##T, .drop = release_##T)

HOLDS_SHARED_MEMBER(bsk_history, block_);
HOLDS_SHARED_MEMBER(bsk_view_rows, block_);
HOLDS_SHARED_MEMBER(bsk_encoded_state, block_);
HOLDS_SHARED_MEMBER(bsk_entity_state, state.value);
BSK_MESSAGE(bsk_receipt);

static bsk_err new_block(const bsk_allocator *mem, const bsk_reply_mail *reply, block **out) {
    void *shared;
    bsk_err err = bsk_shared_new(mem, (bsk_msg){BSK_TYPE(block), NULL}, &shared);
    block *made = *out = shared;
    if (err) return err;
    made->mem = *mem;
    bsk_arena_init(&made->arena, &made->mem);
    err = bsk_shared_new(mem, BSK_MSG(bsk_reply_mail, reply), &shared);
    made->reply = shared;
    return err;
}

static bsk_err open_event(block *held, const Busker__V1__Event *sent, const bsk_catalog *catalog) {
    bsk_stored_event stored = {bsk_from_proto(sent->meta), bsk_from_proto(sent->payload),
                               sent->offset, sent->time_ns, NULL};
    if (!bsk_meta_is_valid(stored.meta))
        return bsk_fail(BSK_EBADMSG, "an event's meta is malformed");
    bsk_event *event = &held->events[held->event_count++];
    bsk_err err = bsk_event_open(&stored, held->reply->partition, true, &held->arena, event);
    return err ? err : bsk_event_decode(event, catalog, &held->arena);
}

static bsk_err answer_history(bsk_ctx *ctx, bsk_caller caller, block *held,
                              const bsk_expected *expected) {
    size_t count = held->reply->n_events;
    const bsk_event **pointers = bsk_arena_alloc(&held->arena, count * sizeof *pointers);
    held->events = bsk_arena_alloc(&held->arena, count * sizeof *held->events);
    if (!pointers || !held->events) return bsk_no_memory();
    bsk_catalog catalog = {0};
    bsk_err err = BSK_OK;
    for (const bsk_type *const *type = expected->events; !err && *type; type++)
        err = bsk_catalog_add(&catalog, &held->arena, *type, NULL);
    for (size_t i = 0; !err && i < count; i++) {
        pointers[i] = &held->events[i];
        err = open_event(held, held->reply->events[i], &catalog);
    }
    bsk_catalog_free(&catalog, &held->mem);
    bsk_history history = {pointers, count, held->reply->version, held};
    return err ? err : bsk_answer(ctx, caller, BSK_MSG(bsk_history, &history));
}

/* Followed by a NUL, so that text can be printed as it is. */
static bsk_bytes as_text(block *held, ProtobufCBinaryData field) {
    return (bsk_bytes){bsk_arena_text(&held->arena, bsk_from_proto(field)), field.len};
}

static bsk_err answer_rows(bsk_ctx *ctx, bsk_caller caller, block *held) {
    const bsk_reply_mail *reply = held->reply;
    bsk_view_row *rows = bsk_arena_alloc(&held->arena, reply->n_rows * sizeof *rows);
    for (size_t i = 0; rows && i < reply->n_rows; i++) {
        const Busker__V1__ViewRow *row = reply->rows[i];
        rows[i] = (bsk_view_row){as_text(held, row->key), as_text(held, row->value), row->number,
                                 row->time_ns};
    }
    bsk_view_rows page = {rows, reply->n_rows, bsk_from_proto(reply->next), held};
    return held->arena.exhausted ? bsk_no_memory()
                                 : bsk_answer(ctx, caller, BSK_MSG(bsk_view_rows, &page));
}

static bsk_err answer_encoded_state(bsk_ctx *ctx, bsk_caller caller, const bsk_reply_mail *reply) {
    block *held;
    bsk_err err = new_block(bsk_allocator_of(ctx->rt), reply, &held);
    if (!err) {
        bsk_encoded_state state = {
            {as_text(held, reply->type).data, bsk_from_proto(held->reply->payload)},
            reply->version,
            reply->time_ns,
            held};
        err = state.state.type ? bsk_answer(ctx, caller, BSK_MSG(bsk_encoded_state, &state))
                               : bsk_no_memory();
    }
    bsk_release(held);
    return err;
}

static bsk_err wrong_state(bsk_bytes actual_type) {
    return bsk_fail(BSK_EBADMSG, "the entity's state has another type, %.*s",
                    BSK_SHOW(actual_type));
}

static bsk_err answer_state(bsk_ctx *ctx, bsk_caller caller, const bsk_reply_mail *reply,
                            const bsk_type *type) {
    if (type == BSK_TYPE(bsk_encoded_state)) return answer_encoded_state(ctx, caller, reply);
    const char *name = bsk_wire_name(type);
    if (!name || !bsk_bytes_equal(bsk_text(name), bsk_from_proto(reply->type)))
        return wrong_state(bsk_from_proto(reply->type));
    bsk_arena arena;
    bsk_arena_init(&arena, bsk_allocator_of(ctx->rt));
    void *value, *copy = NULL;
    bsk_err err = bsk_value_decode(type, bsk_from_proto(reply->payload), &arena, &value);
    if (!err) {
        err = bsk_shared_new(arena.mem, (bsk_msg){type, value}, &copy);
        bsk_value_drop(type, value);
    }
    bsk_arena_free(&arena);
    bsk_entity_state state = {{type, copy}, reply->version, reply->time_ns};
    if (!err) err = bsk_answer(ctx, caller, BSK_MSG(bsk_entity_state, &state));
    bsk_release(copy);
    return err;
}

bsk_err bsk_answer_with_state(bsk_ctx *ctx, bsk_caller caller, const bsk_entity_state *state,
                              const bsk_expected *expected) {
    bsk_msg value = state->state;
    if (value.type == expected->state)
        return bsk_answer(ctx, caller, BSK_MSG(bsk_entity_state, state));
    if (expected->state != BSK_TYPE(bsk_encoded_state))
        return wrong_state(bsk_text(value.type->name));
    size_t size;
    bsk_err err = bsk_value_encoded_size(value, &size);
    if (err) return err;
    uint8_t *encoded = bsk_alloc(bsk_allocator_of(ctx->rt), size + 1);
    if (!encoded) return bsk_no_memory();
    bsk_value_encode(value, encoded);
    bsk_reply_mail reply = BUSKER__V1__REPLY__INIT;
    reply.version = state->version;
    reply.time_ns = state->time_ns;
    reply.type = bsk_to_proto(bsk_text(bsk_wire_name(value.type)));
    reply.payload = bsk_to_proto((bsk_bytes){encoded, size});
    err = answer_encoded_state(ctx, caller, &reply);
    bsk_free(bsk_allocator_of(ctx->rt), encoded);
    return err;
}

bsk_err bsk_answer_with_result(bsk_ctx *ctx, bsk_caller caller, const bsk_request_mail *request,
                               const bsk_reply_mail *reply, const bsk_expected *expected) {
    bsk_receipt receipt = {reply->code ? bsk_err_from_wire(reply->code) : BSK_OK,
                           reply->duplicate,
                           reply->version,
                           {reply->partition, reply->offset},
                           ""};
    bsk_copy_line(receipt.text, sizeof receipt.text, bsk_from_proto(reply->text));
    if (request->kind == BSK_REQUEST(COMMAND))
        return bsk_answer(ctx, caller, BSK_MSG(bsk_receipt, &receipt));
    if (receipt.refusal == BSK_EPROTOCOL && request->kind > BSK_REQUEST(PROJECTORS))
        return bsk_fail(BSK_EPROTOCOL,
                        "the application's host is too old for this: upgrade it (%s)",
                        receipt.text);
    if (receipt.refusal) return bsk_fail(receipt.refusal, "%s", receipt.text);
    if (request->kind == BSK_REQUEST(READ))
        return answer_state(ctx, caller, reply, expected->state);
    if (request->kind > BSK_REQUEST(VIEW))
        return bsk_answer(ctx, caller, BSK_MSG(bsk_reply_mail, reply));
    block *held;
    bsk_err err = new_block(bsk_allocator_of(ctx->rt), reply, &held);
    if (!err)
        err = request->kind == BSK_REQUEST(VIEW) ? answer_rows(ctx, caller, held)
                                                 : answer_history(ctx, caller, held, expected);
    bsk_release(held);
    return err;
}
