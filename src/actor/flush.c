#include "actor/internal.h"

BSK_MESSAGE(bsk_flush_due);

bsk_err bsk_flush_schedule(bsk_ctx *ctx, bsk_flush_marker *marker) {
    if (marker->queued) return BSK_OK;
    bsk_msg flush = BSK_MSG(bsk_flush_due, &(bsk_flush_due){0});
    bsk_err err = bsk_send_exempt(ctx, ctx->self, ctx->self, flush);
    marker->queued = !err;
    return err;
}
