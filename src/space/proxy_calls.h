/* The calls that wait in a follower: edits through a proxy, and cached reads that found it out of
 * touch. These run in the follower's handlers. */
#ifndef BSK_SPACE_PROXY_CALLS_H
#define BSK_SPACE_PROXY_CALLS_H

#include "space/proxy.h"

typedef struct {
    bsk_shared_proxy *shared;
    bsk_list list;
} bsk_proxy_calls;

/* These take over the ask in hand. The edit is sent as a request with that tag. */
void bsk_proxy_calls_add_edit(bsk_ctx *ctx, bsk_proxy_calls *calls,
                              const bsk_proxy_edit_request *request, uint64_t tag);
void bsk_proxy_calls_add_read(bsk_ctx *ctx, bsk_proxy_calls *calls, int64_t timeout_ms);

/* For the message in hand. These do nothing unless it ends an edit's request. */
void bsk_proxy_calls_take_receipt(bsk_ctx *ctx, bsk_proxy_calls *calls, const bsk_receipt *receipt);
void bsk_proxy_calls_take_error(bsk_ctx *ctx, bsk_proxy_calls *calls, const bsk_error *error);

/* Answers those that the snapshot or the status now allows, and forgets those that have timed out.
 */
void bsk_proxy_calls_review(bsk_ctx *ctx, bsk_proxy_calls *calls);

void bsk_proxy_calls_close(bsk_ctx *ctx, bsk_proxy_calls *calls);

#endif
