#include "bus/server/router.h"

#include "actor/internal.h"
#include "bus/server/metrics.h"
#include "bus/server/placement.h"
#include "bus/server/rights.h"
#include "bus/server/stream/loader.h"
#include "bus/server/stream/partition_log.h"
#include "bus/server/stream/stream.h"
#include "store/lifetime.h"

enum {
    DEFAULT_MAX_WINDOW = 64 << 20,
    DEFAULT_MAX_CHANNELS = 100000,
    DEFAULT_REMEMBERED = 4096,
    DEFAULT_MAX_UNSETTLED = 16 << 20,
    LAST_WRITES_MS = 5000,
};

/* These last as long as the runtime, since the router may outlive its bus. */
typedef struct {
    bsk_cleanup cleanup;
    const bsk_allocator *mem;
    bool clustered, declares;
    char declared[];
} router_settings;

static void free_settings(bsk_cleanup *cleanup) {
    router_settings *old = BSK_CONTAINER(cleanup, router_settings, cleanup);
    bsk_free(old->mem, old);
}

static bsk_err new_settings(bsk_runtime *rt, const bsk_bus_options *options,
                            router_settings **out) {
    bsk_bytes declared = bsk_text(options->declared);
    bsk_err err = options->declared ? bsk_patterns_check(options->declared, true) : BSK_OK;
    if (err) return bsk_wrap(err, "declared channels");
    router_settings *made = *out =
        bsk_zalloc(bsk_allocator_of(rt), sizeof *made + declared.size + 1);
    if (!made) return bsk_no_memory();
    *made = (router_settings){
        {.run = free_settings}, bsk_allocator_of(rt), options->cluster, options->declared};
    bsk_put(made->declared, declared);
    bsk_at_shutdown(rt, &made->cleanup);
    return BSK_OK;
}

static bsk_err check_request_fits(const bsk_open_mail *open, bsk_channel_kind channel) {
    bsk_open_kind request = bsk_open_kind_of(open);
    if ((open->query || open->filter) && channel != BSK_STREAM)
        return bsk_fail(BSK_EINVAL,
                        "only a stream has filters, latest values and delayed messages");
    if (request == BSK_OPEN_ADMIN_COMMAND && channel == BSK_TOPIC)
        return bsk_fail(BSK_EINVAL, "a topic keeps nothing, so it takes no orders");
    if ((request == BSK_OPEN_INSPECT || request == BSK_OPEN_SET_RETENTION) && channel != BSK_STREAM)
        return bsk_fail(BSK_EINVAL, "only a stream can be inspected");
    return BSK_OK;
}

/* Chooses the channel for a message. All topics share one. */
static bsk_err channel_key(bsk_ctx *ctx, void *user, bsk_msg msg, bsk_bytes *key) {
    const router_settings *settings = user;
    const bsk_log_grew *grew = BSK_AS(bsk_log_grew, msg);
    if (grew) return *key = bsk_buf_bytes(grew->address), BSK_OK;
    bsk_open_mail *open = (void *)BSK_AS(bsk_open_mail, msg); /* the router's own copy */
    bool asked = (ctx->message->flags & BSK_MAIL_ASK) && bsk_sender(ctx).node;
    if (!open || !(asked || open->inspect) || (open->order && !open->inspect) ||
        (open->query && !(asked && open->inspect)))
        return bsk_fail(BSK_EPROTOCOL, "the bus takes only Open, asked by an actor");
    bsk_parsed_address address;
    bsk_err err = bsk_address_parse(bsk_from_proto(open->address), open->consume, &address);
    if (!err) err = bsk_admit_open(ctx, open, settings->clustered);
    if (!err && settings->declares)
        err = bsk_check_declared(ctx, settings->declared, open, &address);
    if (!err) err = check_request_fits(open, address.kind);
    *key = address.kind == BSK_TOPIC ? bsk_text("topic:") : bsk_from_proto(open->address);
    return err;
}

/* A broker's own brief read of a stream, such as its console's, must work even at max_channels. So
 * must bsk_log_grew, which only reaches streams that are loaded already. */
static bool may_use_spare_channel(bsk_ctx *ctx) {
    const bsk_open_mail *open = BSK_AS(bsk_open_mail, ctx->message->msg);
    if (!open) return true;
    bsk_parsed_address address;
    if (bsk_address_parse(bsk_from_proto(open->address), true, &address)) return false;
    bool own = open->routed || bsk_sender(ctx).node == ctx->self.node;
    bool brief = open->inspect ? ctx->message->flags & BSK_MAIL_ASK
                               : open->consume && open->has_limit && !open->group.len;
    return own && brief && address.kind == BSK_STREAM;
}

static bsk_err spawn_router(bsk_bus *bus, const bsk_bus_options *options,
                            const bsk_dead_letter_client *dead_letter_client) {
    bsk_channel_state channel = {
        .config = {.max_payload = BSK_OR(options->max_payload_bytes, BSK_DEFAULT_MAX_PAYLOAD),
                   .max_window = BSK_OR(options->max_window_bytes, DEFAULT_MAX_WINDOW),
                   .store = options->store,
                   .cluster = options->cluster,
                   .loader = bus->loader,
                   .metrics = bus->metrics,
                   .dead_letter_client = dead_letter_client,
                   .remembered_producers =
                       BSK_OR(options->remembered_producers, DEFAULT_REMEMBERED),
                   .max_unsettled = BSK_OR(options->max_unsettled_bytes, DEFAULT_MAX_UNSETTLED)}};
    if (channel.config.max_payload > bus->max_payload)
        return bsk_fail(BSK_EINVAL,
                        "a payload limit of %zu needs a max_message_bytes 1 MiB greater",
                        channel.config.max_payload);
    bus->max_payload = channel.config.max_payload;
    router_settings *settings = NULL;
    bsk_err err = new_settings(bus->rt, options, &settings);
    if (!err && options->store)
        err = bsk_writer_of(bus->rt, options->store, &channel.config.writer);
    if (err) return err;
    uint32_t max_channels = BSK_OR(options->max_channels, DEFAULT_MAX_CHANNELS);
    channel.config.max_handles = BSK_OR(options->max_handles, max_channels);
    bsk_spawn_options each = {sizeof each, .mailbox = BSK_UNBOUNDED,
                              .reach = options->serve ? BSK_REACH_GUESTS : BSK_REACH_NONE};
    bsk_spawn_options own = each;
    if (options->serve) own.name = BSK_BUS_NAME;
    return bsk_spawn_service_router(bus->rt, BSK_STATE(bsk_channel_actor, &channel),
                                    BSK_OPTIONS(bsk_router_options, .key_of = channel_key,
                                                .user = settings, .child_options = &each,
                                                .max_children = max_channels),
                                    options->serve ? may_use_spare_channel : NULL, &own, &bus->pid);
}

static bsk_err load_stream(void *user, bsk_bytes address) {
    const bsk_bus *bus = user;
    return bsk_stream_load_for_retention(bsk_outside(bus->rt), bus->pid, address);
}

static bsk_err start_retention(bsk_bus *bus) {
    if (!bus->cluster)
        return bsk_streams_with_retention(bus->store, bsk_allocator_of(bus->rt), load_stream, bus);
    bsk_err err = bsk_cluster_offer(bus->cluster, BSK_BUS_ROLE, bus->pid);
    bus->cluster->announced = true;
    return err ? err : bsk_retention_loader_spawn(bus);
}

/* The channels need the PIDs of the metrics actor and the loader, and those two end with the
 * router. So they are held until it exists. */
static bsk_err start_beside_router(const bsk_bus *bus, bsk_actor *held) {
    if (!held) return BSK_OK;
    bsk_ctx ctx = bsk_ctx_of(held);
    bsk_err err = bus->pid.node ? bsk_watch(&ctx, bus->pid) : BSK_OK;
    if (err || !bus->pid.node) bsk_stop(bus->rt, ctx.self);
    bsk_start_held(held);
    return err;
}

bsk_err bsk_bus_router_start(bsk_bus *bus, const bsk_bus_options *options,
                             const bsk_dead_letter_client *dead_letter_client) {
    bus->served = options->serve;
    bus->store = options->store;
    bus->cluster = options->cluster;
    bsk_actor *metrics, *loader = NULL;
    bsk_err err = bus->store ? bsk_store_use_begin(bus->rt, bus->store, &bus->store_use) : BSK_OK;
    if (!err) err = bsk_metrics_hold(bus, options->counted_channels, &metrics);
    if (err) return err;
    bus->metrics = bsk_pid_of(metrics);
    if (bus->store) err = bsk_loader_hold(bus->rt, &loader);
    if (loader) bus->loader = bsk_pid_of(loader);
    if (!err) err = spawn_router(bus, options, dead_letter_client);
    bsk_metrics_set_bus(metrics, bus);
    bsk_err metrics_err = start_beside_router(bus, metrics);
    bsk_err loader_err = start_beside_router(bus, loader);
    err = BSK_OR(err, BSK_OR(metrics_err, loader_err));
    return err || !bus->store ? err : start_retention(bus);
}

bsk_err bsk_bus_drain(bsk_bus *bus, int64_t timeout_ms) {
    if (!bus->local) return bsk_fail(BSK_EINVAL, "only a bus from bsk_bus_open can be drained");
    bsk_err err = bsk_may_call(bus->rt, timeout_ms);
    if (!err && bus->cluster) bsk_cluster_withdraw(bus->cluster, bus->pid);
    if (!err) err = bsk_drain_router(bus->rt, bus->pid);
    if (!err) err = bsk_join(bus->rt, bus->pid, timeout_ms, NULL);
    return err == BSK_ETIMEOUT ? bsk_fail(err, "consumers still hold messages") : err;
}

/* Stopping at once would overtake the acks that closed consumers have just sent. So the channels
 * are drained, and the final drain waits only for their writes. */
void bsk_bus_router_stop(bsk_bus *bus, bool may_block) {
    bool drains = bus->pid.node && !bsk_drain_router_finally(bus->rt, bus->pid);
    if (!drains) bsk_stop(bus->rt, bus->pid);
    if (!may_block) return;
    if (drains) bsk_join(bus->rt, bus->pid, LAST_WRITES_MS, NULL);
    bsk_stop_and_join(bus->rt, bus->pid);
    bsk_stop_and_join(bus->rt, bus->metrics);
    bsk_stop_and_join(bus->rt, bus->loader);
    bsk_store_use_end(bus->store_use);
}
