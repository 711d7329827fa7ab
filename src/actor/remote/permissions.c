#include "actor/remote/permissions.h"

#include "actor/remote/peer.h"

const char *bsk_right_name(bsk_right right) {
    static const char *const names[] = {"publish", "own_keys",    "consume",   "spaces",
                                        "apps",    "read_spaces", "read_apps", "actors",
                                        "admin",   "everything"};
    return names[right];
}

bsk_err bsk_grant_refuse(const bsk_grant *grant, bsk_right right, bsk_bytes subject) {
    return bsk_fail(BSK_EDENIED, "%s lacks the right '%s'%s%.*s",
                    *grant->name ? grant->name : "this key", bsk_right_name(right),
                    subject.size ? " for " : "", BSK_SHOW(subject));
}

bsk_err bsk_link_restrict(bsk_ctx *ctx, bsk_node node, bsk_buf *grant) {
    bsk_peer *peer;
    bsk_shard *shard = bsk_shard_lock(ctx->rt, node);
    bsk_err err = bsk_peer_get(ctx->rt, shard, node, &peer);
    bsk_shard_unlock(shard);
    if (!err) peer->grant = bsk_buf_ref(grant);
    return err;
}
