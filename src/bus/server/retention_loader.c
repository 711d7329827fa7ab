/* Loads the streams with retention as they come to this node, since no client may. */
#include "actor/internal.h"
#include "bus/protocol/bus.h"
#include "bus/server/placement.h"
#include "bus/server/stream/log_reader.h"

enum { RETRY_MS = 1000 };

typedef struct {
    bsk_bus bus;
    bsk_ctx *ctx;
    bsk_timer retry;
} retention_loader;
static BSK_MESSAGE(retention_loader);

static bsk_err rouse_if_ours(void *user, bsk_bytes address) {
    const retention_loader *self = user;
    bool ours = bsk_pid_equal(bsk_channel_owner(self->bus.cluster, address), self->bus.pid);
    return ours ? bsk_stream_load_for_retention(self->ctx, self->bus.pid, address) : BSK_OK;
}

static bsk_err on_member_list(bsk_ctx *ctx, retention_loader *self,
                              const bsk_member_list_changed *changed) {
    self->ctx = ctx;
    bsk_cancel(ctx, self->retry);
    bsk_err err =
        bsk_streams_with_retention(self->bus.store, bsk_allocator_of(ctx->rt), rouse_if_ours, self);
    return err ? bsk_after(ctx, RETRY_MS, BSK_MSG(bsk_member_list_changed, changed), &self->retry)
               : BSK_OK;
}

static bsk_err on_started(bsk_ctx *ctx, retention_loader *self, const bsk_started *started) {
    (void)started;
    bsk_err err = bsk_watch(ctx, self->bus.pid);
    return err ? err : bsk_cluster_listen(ctx, self->bus.cluster);
}

static bsk_err on_down(bsk_ctx *ctx, retention_loader *self, const bsk_down *down) {
    (void)self, (void)down;
    return bsk_stop(ctx, bsk_self(ctx));
}

BSK_ACTOR(bsk_retention_loader, retention_loader, (bsk_member_list_changed, on_member_list),
          (bsk_started, on_started), (bsk_down, on_down));

bsk_err bsk_retention_loader_spawn(const bsk_bus *bus) {
    return bsk_spawn_blocking(bsk_outside(bus->rt), BSK_POOL_STORE_READS,
                              BSK_STATE(bsk_retention_loader, &(retention_loader){.bus = *bus}),
                              NULL);
}
