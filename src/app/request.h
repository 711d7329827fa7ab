/* The messages of proto/busker/v1/app.proto as mail, and requests that have to wait. */
#ifndef BSK_APP_REQUEST_H
#define BSK_APP_REQUEST_H

#include "app/schema.h"
#include "busker/v1/app.pb-c.h"
#include <busker/ask.h>

typedef Busker__V1__Request bsk_request_mail;
typedef Busker__V1__Reply bsk_reply_mail;
BSK_EXTERN_MESSAGE(bsk_request_mail);
BSK_EXTERN_MESSAGE(bsk_reply_mail);

#define BSK_REQUEST(kind) BUSKER__V1__REQUEST__KIND__##kind

/* Ends a request. With an error, the reply may be NULL, and gets the code and bsk_detail(). A store
 * that is away is no final answer, and the caller is left to try again. */
void bsk_request_end(bsk_ctx *ctx, bsk_caller caller, bsk_err err, bsk_reply_mail *reply);

/* Whether it is safe to send again after a try that may have been carried out. */
bool bsk_request_is_repeatable(const bsk_request_mail *request);

/* Nothing was done, and the caller may try again. */
void bsk_request_retry_later(bsk_ctx *ctx, bsk_caller caller, const char *reason);

/* The items of a reply's list, in an arena. Zeroed, it is empty. */
typedef struct {
    ProtobufCMessage **items;
    size_t count, capacity, bytes;
} bsk_page;

/* Whether an item of that size fits, which it then counts. An empty page takes any item. */
bool bsk_page_has_room(bsk_page *page, const bsk_request_mail *request, size_t size);
void *bsk_page_add(bsk_page *page, bsk_arena *arena, const ProtobufCMessageDescriptor *type);

typedef struct {
    bsk_item item;
    bsk_request_mail *request; /* shared */
    bsk_caller caller;
    int64_t deadline_ms;
} bsk_waiting_request;

/* Zeroed, it is empty. */
typedef struct {
    bsk_list list;
    size_t weight;
} bsk_waiting_requests;

/* Takes over the request in hand. If too many are waiting, its caller is told to retry. */
void bsk_waiting_requests_add(bsk_ctx *ctx, bsk_waiting_requests *waiting,
                              const bsk_request_mail *request, int64_t patience_ms);
void bsk_waiting_requests_remove(bsk_ctx *ctx, bsk_waiting_requests *waiting,
                                 bsk_waiting_request *done);
void bsk_waiting_requests_retry_later(bsk_ctx *ctx, bsk_waiting_requests *waiting,
                                      const char *reason);

static inline bsk_waiting_request *bsk_waiting_requests_first(const bsk_waiting_requests *waiting) {
    return BSK_OWNER(waiting->list.first, bsk_waiting_request, item);
}

#endif
