#include "app/request.h"

#include "actor/internal.h"

enum { PAGE_ITEMS = 1000, PAGE_BYTES = 1 << 20, ITEM_COST = 48 };
enum { WAITING_BYTES = 32 << 20, REQUEST_COST = 1024 };

BSK_PROTO_MESSAGE(bsk_request_mail, busker__v1__request);
BSK_PROTO_MESSAGE(bsk_reply_mail, busker__v1__reply);

bool bsk_request_is_repeatable(const bsk_request_mail *request) {
    return request->kind != BSK_REQUEST(COMMAND) || request->command_id.len;
}

void bsk_request_retry_later(bsk_ctx *ctx, bsk_caller caller, const char *reason) {
    bsk_refuse(ctx, caller, bsk_fail(BSK_ECLOSED, "%s", reason));
}

static bsk_err answer(bsk_ctx *ctx, bsk_caller caller, bsk_err err, bsk_reply_mail *reply) {
    char text[BSK_TEXT_MAX] = "";
    if (err) bsk_copy_line(text, sizeof text, bsk_text(bsk_detail_of(err)));
    bsk_reply_mail whole = BUSKER__V1__REPLY__INIT;
    if (reply) whole = *reply;
    whole.code = err;
    whole.text = bsk_to_proto(bsk_text(text));
    return bsk_answer(ctx, caller, BSK_MSG(bsk_reply_mail, &whole));
}

void bsk_request_end(bsk_ctx *ctx, bsk_caller caller, bsk_err err, bsk_reply_mail *reply) {
    if (err == BSK_EUNREACHABLE) bsk_request_retry_later(ctx, caller, bsk_detail_of(err));
    else if (answer(ctx, caller, err, reply) == BSK_ETOOBIG) answer(ctx, caller, BSK_ETOOBIG, NULL);
}

bool bsk_page_has_room(bsk_page *page, const bsk_request_mail *request, size_t size) {
    page->bytes += size + ITEM_COST;
    return page->count == 0 ||
           (page->count < BSK_OR(request->limit, PAGE_ITEMS) && page->bytes <= PAGE_BYTES);
}

void *bsk_page_add(bsk_page *page, bsk_arena *arena, const ProtobufCMessageDescriptor *type) {
    if (page->count == page->capacity) {
        size_t capacity = BSK_MAX(2 * page->capacity, 8);
        ProtobufCMessage **items = bsk_arena_alloc(arena, capacity * sizeof *items);
        if (!items) return NULL;
        bsk_put(items, (bsk_bytes){page->items, page->count * sizeof *items});
        page->items = items;
        page->capacity = capacity;
    }
    ProtobufCMessage *item = bsk_arena_alloc(arena, type->sizeof_message);
    if (!item) return NULL;
    protobuf_c_message_init(type, item);
    return page->items[page->count++] = item;
}

static size_t weight_of(const bsk_request_mail *request) {
    return REQUEST_COST + request->payload.len + request->from.len + request->to.len +
           request->type.len;
}

void bsk_waiting_requests_add(bsk_ctx *ctx, bsk_waiting_requests *waiting,
                              const bsk_request_mail *request, int64_t patience_ms) {
    const bsk_allocator *mem = bsk_allocator_of(ctx->rt);
    bsk_caller caller = bsk_defer(ctx);
    bsk_waiting_request *added =
        waiting->weight < WAITING_BYTES ? bsk_alloc(mem, sizeof *added) : NULL;
    void *copy;
    if (!added || bsk_shared_new(mem, BSK_MSG(bsk_request_mail, request), &copy)) {
        bsk_free(mem, added);
        bsk_request_retry_later(ctx, caller, "there is no room for more requests to wait");
        return;
    }
    *added = (bsk_waiting_request){.request = copy,
                                   .caller = caller,
                                   .deadline_ms = bsk_later(bsk_now_ms(ctx), patience_ms, 1)};
    bsk_list_append(&waiting->list, &added->item);
    waiting->weight += weight_of(request);
}

void bsk_waiting_requests_remove(bsk_ctx *ctx, bsk_waiting_requests *waiting,
                                 bsk_waiting_request *done) {
    bsk_list_remove(&waiting->list, &done->item);
    waiting->weight -= weight_of(done->request);
    bsk_release(done->request);
    bsk_free(bsk_allocator_of(ctx->rt), done);
}

void bsk_waiting_requests_retry_later(bsk_ctx *ctx, bsk_waiting_requests *waiting,
                                      const char *reason) {
    BSK_FOR_EACH (bsk_waiting_request, each, &waiting->list, item) {
        bsk_request_retry_later(ctx, each->caller, reason);
        bsk_waiting_requests_remove(ctx, waiting, each);
    }
}
