/* Whether this node can serve. It asks no other, or one that hung would make them all look ill. */
#include "handlers.h"
#include "program/signals.h"

#include <busker/busker.h>

enum { PULSE_MS = 3000 };

typedef struct {
    bool unused;
} beat;
static BSK_MESSAGE(beat);

static bsk_err on_beat(bsk_ctx *ctx, bsk_none *self, const beat *heard) {
    (void)self;
    bsk_reply(ctx, BSK_MSG(beat, heard)); /* an asker that has gone is no reason to stop */
    return BSK_OK;
}
BSK_ACTOR(health_check, bsk_none, (beat, on_beat));

bsk_err pulse_spawn(bsk_runtime *rt, bsk_pid *out) {
    return bsk_spawn(rt, BSK_STATE(health_check, &(bsk_none){0}), BSK_NO_MSG, NULL, out);
}

bsk_err answer_health(const question *asked, buffer *out) {
    if (stop_requests()) return bsk_fail(BSK_ECLOSED, "the broker is stopping");
    beat sent = {0}, echoed;
    bsk_err err = bsk_ask(asked->broker.rt, asked->pulse, BSK_MSG(beat, &sent), PULSE_MS,
                          BSK_OUT(beat, &echoed));
    if (err) return bsk_wrap(BSK_EFAILED, "the workers do not answer");
    bsk_store *store = asked->broker.store;
    bsk_log_extent extent;
    if (store->extent(store, bsk_text("health"), &extent))
        return bsk_fail(BSK_EFAILED, "the store cannot be read: %s", bsk_detail());
    if (store->can_commit && store->can_commit(store))
        return bsk_fail(BSK_EFAILED, "the store cannot be written: %s", bsk_detail());
    return buffer_append(out, bsk_text("ok\n"));
}
