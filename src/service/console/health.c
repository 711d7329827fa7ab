/* Whether this node can serve. It asks no other node, or one that hung would make all look
 * unhealthy. */
#include "handlers.h"
#include "program/signals.h"

#include <busker/busker.h>

enum { PING_MS = 3000 };

typedef struct {
    bool unused;
} ping;
static BSK_MESSAGE(ping);

static bsk_err on_ping(bsk_ctx *ctx, bsk_none *self, const ping *heard) {
    (void)self;
    bsk_reply(ctx, BSK_MSG(ping, heard)); /* an asker that has gone is no reason to stop */
    return BSK_OK;
}
BSK_ACTOR(health_check, bsk_none, (ping, on_ping));

bsk_err health_actor_spawn(bsk_runtime *rt, bsk_pid *out) {
    return bsk_spawn(rt, BSK_STATE(health_check, &(bsk_none){0}), BSK_NO_MSG, NULL, out);
}

bsk_err handle_health(const http_request *request, bsk_buffer *out) {
    if (stop_requests()) return bsk_fail(BSK_ECLOSED, "the broker is stopping");
    ping sent = {0}, echoed;
    bsk_err err = bsk_ask(request->broker.rt, request->health_actor, BSK_MSG(ping, &sent), PING_MS,
                          BSK_OUT(ping, &echoed));
    if (err) return bsk_wrap(BSK_EFAILED, "the workers do not answer");
    bsk_store *store = request->broker.store;
    bsk_log_extent extent;
    if (store->extent(store, bsk_text("health"), &extent))
        return bsk_fail(BSK_EFAILED, "the store cannot be read: %s", bsk_detail());
    if (store->can_commit && store->can_commit(store))
        return bsk_fail(BSK_EFAILED, "the store cannot be written: %s", bsk_detail());
    return bsk_buffer_append(out, NULL, bsk_text("ok\n"));
}
