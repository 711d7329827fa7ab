/* The middle of a request that reached the wrong node: a short-lived actor that asks the owner once
 * and gives the answer to the caller. The proxy never retries; its refusal tells the caller whether
 * a retry is safe. An actor type must list the messages that it can decode, so each protocol
 * declares its own type over these handlers. */
#ifndef BSK_RPC_PROXY_H
#define BSK_RPC_PROXY_H

#include "rpc/request.h"

/* Fill it in, and call bsk_rpc_start. */
typedef struct {
    void *request;     /* shared, or NULL; for rpc.ask */
    bsk_rpc rpc;       /* with at_most_once, a lost answer gives the caller BSK_EUNKNOWN */
    bsk_caller caller; /* with an ask until it has been answered */
} bsk_rpc_proxy;
BSK_EXTERN_MESSAGE(bsk_rpc_proxy);

/* Takes the mail that answers the proxy's own requests. Once the caller has been answered the proxy
 * stops, unless the answer is of the type `stays_for`, which may be NULL. */
bsk_err bsk_rpc_proxy_receive(bsk_ctx *ctx, bsk_rpc_proxy *proxy, bsk_msg mail,
                              const bsk_type *stays_for);

/* Each refuses the caller, unless it has been answered, and stops the proxy. The second sends the
 * caller to another node, since the owner may be cut off from this node alone. */
bsk_err bsk_rpc_proxy_refuse(bsk_ctx *ctx, bsk_rpc_proxy *proxy, bsk_err err);
bsk_err bsk_rpc_proxy_lose_owner(bsk_ctx *ctx, bsk_rpc_proxy *proxy, const char *reason);

bsk_err bsk_rpc_proxy_on_stopping(bsk_ctx *ctx, bsk_rpc_proxy *proxy, const bsk_stopping *stopping);

#endif
