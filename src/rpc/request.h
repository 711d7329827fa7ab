/* src/rpc gets a request to the actor that owns its subject, wherever that runs. It may use base/,
 * actor/ and net/, and has no threads: its code runs in the caller's handler or on the caller's
 * thread.
 *
 * This is the client's side: find the owner, ask it, and after a transient failure pause and start
 * again. A try ends when the owner answers, refuses or ends, when its link ends, or at the
 * deadline. No timer cuts a try short, since a slow owner would then never get to finish. */
#ifndef BSK_RPC_REQUEST_H
#define BSK_RPC_REQUEST_H

#include "actor/internal.h"
#include "net/resolver.h"

typedef struct bsk_rpc bsk_rpc;

struct bsk_rpc {
    /* The caller sets these. */
    bsk_pid to; /* a local actor: the owner, or with `resolves` a resolver that finds the owner */
    bool resolves;
    bool at_most_once; /* never ask again if the owner may have acted */
    /* The owner puts its refusals in its reply, so nearly every bsk_error is transient. */
    bool refuses_by_reply;
    bsk_where where;
    int64_t deadline_ms;
    /* Only for an actor: sends the request to `owner` with bsk_request, under `tag`. */
    bsk_err (*ask)(bsk_ctx *ctx, bsk_rpc *rpc);

    enum { BSK_RPC_IDLE, BSK_RPC_FINDING, BSK_RPC_ASKING } step;
    bsk_pid owner;     /* of this try */
    uint64_t tag;      /* of this try's requests; mail with another tag is from an earlier try */
    uint32_t failures; /* in a row; the pauses grow with it */
    bool in_doubt;     /* some try got no answer, and may have been carried out */
};

/* An actor embeds a bsk_rpc in its state, and drives it with these four. */

/* Begins a try. If this succeeds the actor later gets bsk_found, which it passes to bsk_rpc_found,
 * or the owner's answer, or a bsk_error. */
bsk_err bsk_rpc_start(bsk_ctx *ctx, bsk_rpc *rpc);
bsk_err bsk_rpc_found(bsk_ctx *ctx, bsk_rpc *rpc, const bsk_found *found);

/* Whether another try could succeed, and is safe, after this one has failed with `code`. */
bool bsk_rpc_may_retry(const bsk_rpc *rpc, bsk_err code);

/* Ends a failed try, and gives the pause before the next. After BSK_EELSEWHERE the next one avoids
 * the owner's node. */
int64_t bsk_rpc_end_try(bsk_rpc *rpc, bsk_err code);

/* The whole loop for a plain thread, which gives the last failure if the time runs out between
 * tries. With a `name`, it asks the actor of that name on the owner's node. With BSK_NO_MSG it only
 * finds the owner. Blocks, until the deadline. */
bsk_err bsk_rpc_call(bsk_runtime *rt, bsk_rpc *rpc, const char *name, bsk_msg request,
                     bsk_out answer);

#endif
