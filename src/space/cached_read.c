/* Reads that accept the snapshot of the bus's shared proxy. */
#include "space/proxy.h"

BSK_MESSAGE(bsk_cached_read_request);

bsk_err bsk_cached_snapshot(bsk_shared_proxy *shared, const bsk_snapshot **out) {
    bsk_cond_acquire(&shared->lock);
    bsk_err err = bsk_proxy_status_locked(&shared->for_reads);
    *out = err ? NULL : bsk_snapshot_ref(shared->snapshot);
    bsk_cond_release(&shared->lock);
    return err;
}

static bsk_err await_snapshot(bsk_shared_proxy *shared, int64_t timeout_ms,
                              const bsk_snapshot **out) {
    bsk_entity_state *state = NULL;
    bsk_err err = bsk_ask(shared->rt, shared->follower,
                          BSK_MSG(bsk_cached_read_request, &(bsk_cached_read_request){timeout_ms}),
                          timeout_ms, BSK_OUT_NEW(bsk_entity_state, &state));
    if (!err) *out = bsk_snapshot_ref(bsk_snapshot_in(state));
    bsk_release(state);
    /* The status says more than these two do. */
    return err == BSK_ETIMEOUT || err == BSK_ENOACTOR ? bsk_cached_snapshot(shared, out) : err;
}

bsk_err bsk_read_space_cached(bsk_spaces *spaces, const char *space, int64_t timeout_ms,
                              const bsk_snapshot **out) {
    *out = NULL;
    bsk_shared_proxy *shared;
    bsk_err err = bsk_may_call(spaces->rt, timeout_ms);
    if (!err) err = bsk_cached_reads_keep(spaces, space, &shared);
    if (err) return err;
    err = bsk_cached_snapshot(shared, out);
    if (err && timeout_ms > 0) err = await_snapshot(shared, timeout_ms, out);
    bsk_shared_proxy_unref(shared);
    return err;
}

bsk_err bsk_request_space_cached(bsk_ctx *ctx, bsk_spaces *spaces, const char *space,
                                 int64_t timeout_ms, uint64_t tag) {
    if (ctx->rt != spaces->rt) return bsk_fail(BSK_EINVAL, "the Spaces belong to another runtime");
    bsk_shared_proxy *shared;
    bsk_err err = bsk_cached_reads_keep(spaces, space, &shared);
    if (err) return err;
    err = bsk_request(ctx, shared->follower,
                      BSK_MSG(bsk_cached_read_request, &(bsk_cached_read_request){timeout_ms}),
                      timeout_ms, tag);
    bsk_shared_proxy_unref(shared);
    return err;
}
