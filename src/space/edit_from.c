/* Edits that take their base from a snapshot. */
#include "base/options.h"
#include <busker/space.h>

/* After a failure the receipt, which may be NULL, has the refusal. */
static bsk_err take_base(const bsk_snapshot *seen, const bsk_command_options *options,
                         bsk_command_options *based, bsk_receipt *receipt) {
    bsk_err err = BSK_READ_OPTIONS(based, options);
    if (!err && !seen) err = bsk_fail(BSK_EINVAL, "there is no snapshot to edit from");
    if (!err && based->has_base)
        err = bsk_fail(BSK_EINVAL, "the snapshot gives the base, so the options must not");
    if (receipt) *receipt = (bsk_receipt){.refusal = err};
    if (err) return err;
    based->size = sizeof *based;
    based->has_base = true;
    based->base = bsk_snapshot_version(seen);
    return BSK_OK;
}

bsk_err bsk_space_edit_from(bsk_spaces *spaces, const char *space, const bsk_snapshot *seen,
                            const bsk_space_change *changes, size_t count,
                            const bsk_command_options *options, int64_t timeout_ms,
                            bsk_receipt *out) {
    bsk_command_options based;
    bsk_err err = take_base(seen, options, &based, out);
    return err ? err : bsk_space_edit(spaces, space, changes, count, &based, timeout_ms, out);
}

bsk_err bsk_request_space_edit_from(bsk_ctx *ctx, bsk_spaces *spaces, const char *space,
                                    const bsk_snapshot *seen, const bsk_space_change *changes,
                                    size_t count, const bsk_command_options *options,
                                    int64_t timeout_ms, uint64_t tag) {
    bsk_command_options based;
    bsk_err err = take_base(seen, options, &based, NULL);
    if (err) return err;
    return bsk_request_space_edit(ctx, spaces, space, changes, count, &based, timeout_ms, tag);
}

bsk_err bsk_proxy_edit_from(bsk_proxy *proxy, const bsk_snapshot *seen,
                            const bsk_space_change *changes, size_t count,
                            const bsk_command_options *options, int64_t timeout_ms,
                            bsk_receipt *out) {
    bsk_command_options based;
    bsk_err err = take_base(seen, options, &based, out);
    return err ? err : bsk_proxy_edit(proxy, changes, count, &based, timeout_ms, out);
}

bsk_err bsk_request_proxy_edit_from(bsk_ctx *ctx, bsk_proxy *proxy, const bsk_snapshot *seen,
                                    const bsk_space_change *changes, size_t count,
                                    const bsk_command_options *options, int64_t timeout_ms,
                                    uint64_t tag) {
    bsk_command_options based;
    bsk_err err = take_base(seen, options, &based, NULL);
    return err ? err : bsk_request_proxy_edit(ctx, proxy, changes, count, &based, timeout_ms, tag);
}
