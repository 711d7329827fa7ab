#include "rpc/request.h"

#include <inttypes.h>
#include <stdio.h>

static bsk_err ask_owner(bsk_ctx *ctx, bsk_rpc *rpc, bsk_pid owner) {
    rpc->owner = owner;
    rpc->step = BSK_RPC_ASKING;
    return rpc->ask(ctx, rpc);
}

bsk_err bsk_rpc_start(bsk_ctx *ctx, bsk_rpc *rpc) {
    rpc->tag = BSK_OR(rpc->tag, 1); /* 0 marks mail that answers nothing */
    if (!rpc->resolves) return ask_owner(ctx, rpc, rpc->to);
    rpc->step = BSK_RPC_FINDING;
    return bsk_request(ctx, rpc->to, BSK_MSG(bsk_where, &rpc->where),
                       rpc->deadline_ms - bsk_now_ms(ctx), rpc->tag);
}

bsk_err bsk_rpc_found(bsk_ctx *ctx, bsk_rpc *rpc, const bsk_found *found) {
    if (rpc->step == BSK_RPC_FINDING) return ask_owner(ctx, rpc, found->pid);
    return bsk_fail(BSK_EPROTOCOL, "the answer makes no sense");
}

static bool leaves_doubt(const bsk_rpc *rpc, bsk_err code) {
    return rpc->step == BSK_RPC_ASKING &&
           (code == BSK_EUNKNOWN || code == BSK_ETIMEOUT || code == BSK_EUNREACHABLE);
}

bool bsk_rpc_may_retry(const bsk_rpc *rpc, bsk_err code) {
    if (rpc->at_most_once && leaves_doubt(rpc, code)) return false;
    if (rpc->refuses_by_reply || rpc->step == BSK_RPC_FINDING)
        return code != BSK_EDENIED && code != BSK_EBADMSG && code != BSK_ETOOBIG;
    return code == BSK_EUNREACHABLE || code == BSK_ENOACTOR || code == BSK_ECLOSED ||
           code == BSK_EELSEWHERE || code == BSK_ETIMEOUT || code == BSK_ENOMEM;
}

int64_t bsk_rpc_end_try(bsk_rpc *rpc, bsk_err code) {
    rpc->in_doubt |= leaves_doubt(rpc, code);
    rpc->where.avoid = code == BSK_EELSEWHERE ? rpc->owner.node : 0;
    rpc->step = BSK_RPC_IDLE;
    rpc->owner = BSK_NO_PID;
    rpc->tag++;
    return bsk_redial_pause_ms(++rpc->failures);
}

static bsk_err try_blocking(bsk_runtime *rt, bsk_rpc *rpc, const char *name, bsk_msg request,
                            bsk_out answer) {
    bsk_found found = {rpc->to};
    bsk_err err = BSK_OK;
    rpc->step = BSK_RPC_FINDING;
    if (rpc->resolves)
        err = bsk_ask(rt, rpc->to, BSK_MSG(bsk_where, &rpc->where),
                      rpc->deadline_ms - bsk_now_ms(rt), BSK_OUT(bsk_found, &found));
    if (err || !request.type) return err;
    rpc->step = BSK_RPC_ASKING;
    rpc->owner = found.pid;
    if (name)
        err = bsk_find(rt, found.pid.node, name, rpc->deadline_ms - bsk_now_ms(rt), &found.pid);
    return err ? err : bsk_ask(rt, found.pid, request, rpc->deadline_ms - bsk_now_ms(rt), answer);
}

bsk_err bsk_rpc_call(bsk_runtime *rt, bsk_rpc *rpc, const char *name, bsk_msg request,
                     bsk_out answer) {
    int64_t timeout_ms = rpc->deadline_ms - bsk_now_ms(rt);
    bsk_err err = bsk_may_call(rt, timeout_ms);
    if (err) return err;
    bsk_error last = {.code = BSK_ETIMEOUT};
    snprintf(last.text, sizeof last.text, "no answer within %" PRId64 " ms", timeout_ms);
    do {
        if (!(err = try_blocking(rt, rpc, name, request, answer))) return BSK_OK;
        if (bsk_is_shutting_down(rt)) return bsk_fail(BSK_ECLOSED, "the runtime is shutting down");
        if (err == BSK_ETIMEOUT && rpc->step == BSK_RPC_FINDING) break; /* `last` says more */
        if (err == BSK_EUNREACHABLE && !bsk_rpc_may_retry(rpc, err))
            return bsk_fail(BSK_EUNKNOWN, "it may have been done: %s", bsk_detail());
        if (err == BSK_ENOMEM || !bsk_rpc_may_retry(rpc, err)) return err;
        if (!bsk_is_alive(rt, rpc->to)) return bsk_fail(BSK_ECLOSED, "the bus has been closed");
        last = bsk_error_of(err);
        if (err == BSK_EELSEWHERE) last.code = BSK_EUNREACHABLE;
        int64_t pause_ms = bsk_rpc_end_try(rpc, err), left_ms = rpc->deadline_ms - bsk_now_ms(rt);
        if (left_ms > 0) bsk_sleep(rt, BSK_MIN(pause_ms, left_ms));
    } while (bsk_now_ms(rt) < rpc->deadline_ms);
    return bsk_fail(last.code, "%s", last.text);
}
