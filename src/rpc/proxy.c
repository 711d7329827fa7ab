#include "rpc/proxy.h"

BSK_MESSAGE(bsk_rpc_proxy, BSK_HOLDS_SHARED_VALUE);

bsk_err bsk_rpc_proxy_refuse(bsk_ctx *ctx, bsk_rpc_proxy *proxy, bsk_err err) {
    if (proxy->caller.ask) bsk_refuse(ctx, proxy->caller, err);
    proxy->caller.ask = 0;
    return bsk_stop(ctx, bsk_self(ctx));
}

static bsk_err unless_in_doubt(const bsk_rpc_proxy *proxy, bsk_err code) {
    return proxy->rpc.at_most_once && proxy->rpc.step == BSK_RPC_ASKING ? BSK_EUNKNOWN : code;
}

bsk_err bsk_rpc_proxy_lose_owner(bsk_ctx *ctx, bsk_rpc_proxy *proxy, const char *reason) {
    bsk_err code = unless_in_doubt(proxy, BSK_EELSEWHERE);
    return bsk_rpc_proxy_refuse(ctx, proxy,
                                bsk_fail(code, "its owner cannot be reached: %s", reason));
}

bsk_err bsk_rpc_proxy_receive(bsk_ctx *ctx, bsk_rpc_proxy *proxy, bsk_msg mail,
                              const bsk_type *stays_for) {
    const bsk_error *error = BSK_AS(bsk_error, mail);
    if (proxy->rpc.step == BSK_RPC_FINDING) {
        if (error) return bsk_rpc_proxy_lose_owner(ctx, proxy, error->text);
        bsk_err err = bsk_rpc_found(ctx, &proxy->rpc, mail.value);
        return err ? bsk_rpc_proxy_refuse(ctx, proxy, err) : BSK_OK;
    }
    if (error && (error->code == BSK_EUNREACHABLE || error->code == BSK_ETIMEOUT))
        return bsk_rpc_proxy_lose_owner(ctx, proxy, error->text);
    if (error && proxy->rpc.refuses_by_reply && error->code != BSK_EUNKNOWN)
        return bsk_rpc_proxy_refuse(ctx, proxy, bsk_fail(BSK_ECLOSED, "%s", error->text));
    bsk_err err = bsk_answer(ctx, proxy->caller, mail);
    if (err) return err == BSK_ETOOBIG ? bsk_rpc_proxy_refuse(ctx, proxy, err) : err;
    proxy->caller.ask = 0;
    return mail.type == stays_for ? BSK_OK : bsk_stop(ctx, bsk_self(ctx));
}

bsk_err bsk_rpc_proxy_on_stopping(bsk_ctx *ctx, bsk_rpc_proxy *proxy,
                                  const bsk_stopping *stopping) {
    (void)stopping;
    if (proxy->caller.ask)
        bsk_refuse(ctx, proxy->caller,
                   bsk_fail(unless_in_doubt(proxy, BSK_ECLOSED), "its owner has changed"));
    return BSK_OK;
}
