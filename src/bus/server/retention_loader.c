/* In a cluster, loads each stream that has retention, ids or delayed messages when this node
 * becomes its owner. Those are seen to only while a stream is loaded, and there may be no client to
 * load it. */
#include "actor/internal.h"
#include "bus/protocol/bus.h"
#include "bus/server/placement.h"
#include "bus/server/stream/stream.h"

enum { RETRY_MS = 1000 };
/* The former owner's last write, with a stream's first delayed message, may land after a scan. */
enum { SECOND_SCAN_MS = 3000 };

typedef struct {
    bsk_bus bus;
    bool scanning, due;
    bsk_timer retry, second_scan;
} retention_loader;
static BSK_MESSAGE(retention_loader);

typedef struct {
    char unused;
} scan_again;
static BSK_MESSAGE(scan_again);

typedef struct {
    bsk_ctx *ctx;
    const bsk_bus *bus;
} scan;

static bsk_err load_if_ours(void *user, bsk_bytes address) {
    const scan *self = user;
    bool ours = bsk_pid_equal(bsk_channel_owner(self->bus->cluster, address), self->bus->pid);
    return ours ? bsk_stream_load_for_retention(self->ctx, self->bus->pid, address) : BSK_OK;
}

static bsk_err scan_streams(bsk_ctx *ctx, const void *args) {
    const bsk_bus *bus = &((const retention_loader *)args)->bus;
    return bsk_streams_with_retention(bus->store, bsk_allocator_of(ctx->rt), load_if_ours,
                                      &(scan){ctx, bus});
}

static bsk_err retry_later(bsk_ctx *ctx, retention_loader *self) {
    return bsk_after(ctx, RETRY_MS, BSK_MSG(scan_again, &(scan_again){0}), &self->retry);
}

static bsk_err scan_if_due(bsk_ctx *ctx, retention_loader *self) {
    if (self->scanning || !self->due) return BSK_OK;
    bsk_cancel(ctx, self->retry);
    self->due = false;
    self->scanning = !bsk_run_blocking(ctx, BSK_POOL_STORE_READS, scan_streams,
                                       BSK_MSG(retention_loader, self), BSK_FOREVER, 1);
    return self->scanning ? BSK_OK : retry_later(ctx, self);
}

static bsk_err on_scan_again(bsk_ctx *ctx, retention_loader *self, const scan_again *again) {
    (void)again;
    self->due = true;
    return scan_if_due(ctx, self);
}

static bsk_err on_member_list(bsk_ctx *ctx, retention_loader *self,
                              const bsk_member_list_changed *changed) {
    (void)changed;
    bsk_cancel(ctx, self->second_scan);
    bsk_after(ctx, SECOND_SCAN_MS, BSK_MSG(scan_again, &(scan_again){0}), &self->second_scan);
    return on_scan_again(ctx, self, NULL);
}

static bsk_err on_scanned(bsk_ctx *ctx, retention_loader *self, const bsk_any *result) {
    if (!bsk_tag(ctx)) return BSK_OK;
    self->scanning = false;
    return BSK_AS(bsk_error, *result) && !self->due ? retry_later(ctx, self)
                                                    : scan_if_due(ctx, self);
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
          (scan_again, on_scan_again), (bsk_started, on_started), (bsk_down, on_down),
          (bsk_work_done, NULL), (bsk_any, on_scanned));

bsk_err bsk_retention_loader_spawn(const bsk_bus *bus) {
    return bsk_spawn_service(bus->rt,
                             BSK_STATE(bsk_retention_loader, &(retention_loader){.bus = *bus}),
                             BSK_PRIVATE_ACTOR, NULL);
}
