#include "bus/protocol/bus.h"

#include "actor/internal.h"
#include "bus/client/producer.h"
#include "bus/server/metrics.h"
#include "bus/server/placement.h"
#include "bus/server/rights.h"
#include "bus/server/stream/partition_log.h"
#include "bus/server/stream/stream.h"
#include "net/net.h"
#include "rpc/request.h"
#include "store/copy.h"
#include "store/lifetime.h"

enum {
    DEFAULT_MAX_WINDOW = 64 << 20,
    DEFAULT_MAX_CHANNELS = 100000,
    DEFAULT_REMEMBERED = 4096,
    DEFAULT_MAX_UNSETTLED = 16 << 20,
    LAST_WRITES_MS = 5000,
};

/* What the router knows. It lasts as long as the runtime, since the router may outlive its bus. */
typedef struct {
    bsk_cleanup cleanup;
    const bsk_allocator *mem;
    bool clustered, declares;
    char declared[];
} door;

static void free_door(bsk_cleanup *cleanup) {
    door *old = BSK_CONTAINER(cleanup, door, cleanup);
    bsk_free(old->mem, old);
}

static bsk_err new_door(bsk_runtime *rt, const bsk_bus_options *options, door **out) {
    bsk_bytes declared = bsk_text(options->declared);
    bsk_err err = options->declared ? bsk_patterns_check(options->declared, true) : BSK_OK;
    if (err) return bsk_wrap(err, "declared channels");
    door *made = *out = bsk_zalloc(bsk_allocator_of(rt), sizeof *made + declared.size + 1);
    if (!made) return bsk_no_memory();
    *made = (door){{.run = free_door}, bsk_allocator_of(rt), options->cluster, options->declared};
    bsk_put(made->declared, declared);
    bsk_at_shutdown(rt, &made->cleanup);
    return BSK_OK;
}

/* All topics share a channel. */
static bsk_err channel_key(bsk_ctx *ctx, void *user, bsk_msg msg, bsk_bytes *key) {
    const door *rules = user;
    const bsk_log_grew *grew = BSK_AS(bsk_log_grew, msg);
    if (grew) return *key = bsk_buf_bytes(grew->address), BSK_OK;
    bsk_open_mail *open = (void *)BSK_AS(bsk_open_mail, msg); /* the router's own copy */
    bool asked = (ctx->message->flags & BSK_MAIL_ASK) && bsk_sender(ctx).node;
    if (!open || !(asked || open->inspect) || (open->order && !open->inspect))
        return bsk_fail(BSK_EPROTOCOL, "the bus takes only Open, asked by an actor");
    bsk_parsed_address address;
    bsk_err err = bsk_address_parse(bsk_from_proto(open->address), open->consume, &address);
    if (!err) err = bsk_admit_open(ctx, open, rules->clustered);
    if (!err && rules->declares) err = bsk_check_declared(ctx, rules->declared, open, &address);
    if (!err && open->inspect && address.kind != BSK_STREAM &&
        !(address.kind == BSK_QUEUE && open->order))
        return bsk_fail(BSK_EINVAL, open->order ? "a topic keeps nothing, so it takes no orders"
                                                : "only a stream can be inspected");
    *key = address.kind == BSK_TOPIC ? bsk_text("topic:") : bsk_from_proto(open->address);
    return err;
}

/* A broker's own short look at a stream, such as its console's, works at max_channels. A stream
 * that is loaded for one must still hear that its log has grown. */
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

static bsk_bus *new_bus(bsk_runtime *rt, bool local) {
    bsk_bus *bus = bsk_alloc(bsk_allocator_of(rt), sizeof *bus);
    size_t largest_mail = BSK_MAX(bsk_options_of(rt)->max_message_bytes, BSK_PAYLOAD_HEADROOM);
    if (!bus) return NULL;
    *bus = (bsk_bus){rt, local, .max_payload = largest_mail - BSK_PAYLOAD_HEADROOM,
                     .closing = bsk_closing_new(rt)};
    if (bus->closing) return bus;
    bsk_free(bsk_allocator_of(rt), bus);
    return NULL;
}

static bsk_err open_dead_letter_producer(bsk_ctx *channel, const char *address, size_t max_payload,
                                         bsk_producer **out) {
    bsk_bus bus = {channel->rt, true, bsk_parent(channel), max_payload, .uses_reserve = true};
    bsk_producer *producer;
    bsk_err err = bsk_producer_open(&bus, address, NULL, 0, &producer);
    if (!err) err = bsk_producer_attach(producer, channel);
    if (err) bsk_producer_close(producer);
    else *out = producer;
    return err;
}

static const bsk_dead_letter_client dead_letter_client = {open_dead_letter_producer,
                                                          bsk_publish_copy};

static bsk_err start_router(bsk_bus *bus, const bsk_bus_options *options) {
    bsk_channel_state channel = {
        .config = {.max_payload = BSK_OR(options->max_payload_bytes, BSK_DEFAULT_MAX_PAYLOAD),
                   .max_window = BSK_OR(options->max_window_bytes, DEFAULT_MAX_WINDOW),
                   .store = options->store,
                   .cluster = options->cluster,
                   .metrics = bus->metrics,
                   .dead_letter_client = &dead_letter_client,
                   .remembered_producers =
                       BSK_OR(options->remembered_producers, DEFAULT_REMEMBERED),
                   .max_unsettled = BSK_OR(options->max_unsettled_bytes, DEFAULT_MAX_UNSETTLED)}};
    if (channel.config.max_payload > bus->max_payload)
        return bsk_fail(BSK_EINVAL,
                        "a payload limit of %zu needs a max_message_bytes 1 MiB greater",
                        channel.config.max_payload);
    bus->max_payload = channel.config.max_payload;
    door *rules = NULL;
    bsk_err err = new_door(bus->rt, options, &rules);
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
                                                .user = rules, .child_options = &each,
                                                .max_children = max_channels),
                                    options->serve ? may_use_spare_channel : NULL, &own, &bus->pid);
}

static bsk_err start(bsk_bus *bus, const bsk_bus_options *options) {
    bus->served = options->serve;
    bus->store = options->store;
    bus->cluster = options->cluster;
    bsk_actor *metrics;
    bsk_err err = bus->store ? bsk_store_use_begin(bus->rt, bus->store, &bus->store_use) : BSK_OK;
    if (!err) err = bsk_metrics_hold(bus, options->counted_channels, &metrics);
    if (err) return err;
    bus->metrics = bsk_pid_of(metrics);
    err = start_router(bus, options);
    bsk_err unwatched = bsk_metrics_start(metrics, bus);
    return BSK_OR(err, unwatched);
}

static bsk_err rouse_stream(void *user, bsk_bytes address) {
    const bsk_bus *bus = user;
    return bsk_stream_load_for_retention(bsk_outside(bus->rt), bus->pid, address);
}

static bsk_err take_up_work(bsk_bus *bus) {
    if (!bus->cluster)
        return bsk_streams_with_retention(bus->store, bsk_allocator_of(bus->rt), rouse_stream, bus);
    bsk_err err = bsk_cluster_offer(bus->cluster, BSK_BUS_ROLE, bus->pid);
    bus->cluster->announced = true;
    return err ? err : bsk_retention_loader_spawn(bus);
}

bsk_err bsk_bus_open(bsk_runtime *rt, const bsk_bus_options *options, bsk_bus **out) {
    *out = NULL;
    bsk_bus_options given;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (!err && given.cluster &&
        (!given.serve || given.store != given.cluster->store || rt != given.cluster->rt))
        err = bsk_fail(BSK_EINVAL,
                       "a bus in a cluster must be served, from the cluster's runtime and store");
    if (!err && given.store) err = bsk_may_block(BSK_FOREVER);
    if (!err && given.store) err = bsk_store_check_whole(given.store);
    if (err) return err;
    bsk_bus *bus = new_bus(rt, true);
    err = bus ? start(bus, &given) : bsk_no_memory();
    if (!err && given.store) err = take_up_work(bus);
    if (err) bsk_bus_close(bus);
    else *out = bus;
    return err;
}

static bsk_err connect_bus(bsk_runtime *rt, bsk_net *net, const char *urls, bsk_node node,
                           int64_t timeout_ms, bsk_bus **out) {
    *out = NULL;
    bsk_err err = bsk_may_block(timeout_ms);
    if (err) return err;
    bsk_bus *bus = new_bus(rt, false);
    if (!bus) return bsk_no_memory();
    err = bsk_resolver_spawn(rt, &(bsk_resolver_options){BSK_BUS_NAME, net, urls, .node = node},
                             &bus->pid);
    bsk_rpc rpc = {.to = bus->pid,
                   .resolves = true,
                   .where.reports_refusal = true,
                   .deadline_ms = bsk_later(bsk_now_ms(rt), timeout_ms, 1)};
    if (!err && timeout_ms > 0) err = bsk_rpc_call(rt, &rpc, NULL, BSK_NO_MSG, BSK_NO_OUT);
    if (err == BSK_ETIMEOUT)
        err = bsk_fail(BSK_EUNREACHABLE, "no broker at %s: %s", urls ? urls : "that node",
                       bsk_detail());
    else if (err == BSK_EUNREACHABLE) err = bsk_fail(err, "no broker at %s", bsk_detail());
    if (err) bsk_bus_close(bus);
    else *out = bus;
    return err;
}

bsk_err bsk_bus_connect(bsk_net *net, const char *urls, int64_t timeout_ms, bsk_bus **out) {
    return connect_bus(net->rt, net, urls ? urls : "", 0, timeout_ms, out);
}

bsk_err bsk_bus_connect_node(bsk_runtime *rt, bsk_node node, int64_t timeout_ms, bsk_bus **out) {
    return connect_bus(rt, NULL, NULL, node, timeout_ms, out);
}

bsk_err bsk_bus_drain(bsk_bus *bus, int64_t timeout_ms) {
    if (!bus->local) return bsk_fail(BSK_EINVAL, "only a bus from bsk_bus_open can be drained");
    bsk_err err = bsk_may_block(timeout_ms);
    if (!err && bus->cluster) bsk_cluster_withdraw(bus->cluster, bus->pid);
    if (!err) err = bsk_drain_router(bus->rt, bus->pid);
    if (!err) err = bsk_join(bus->rt, bus->pid, timeout_ms, NULL);
    return err == BSK_ETIMEOUT ? bsk_fail(err, "consumers still hold messages") : err;
}

/* Stopping at once would overtake the acks that closed consumers have just sent. So the channels
 * are drained, and the final drain waits only for their writes. */
static void stop_router(bsk_bus *bus, bool may_block) {
    bool drains = bus->pid.node && !bsk_drain_router_finally(bus->rt, bus->pid);
    if (!drains) bsk_stop(bus->rt, bus->pid);
    if (!may_block) return;
    if (drains) bsk_join(bus->rt, bus->pid, LAST_WRITES_MS, NULL);
    bsk_stop_and_join(bus->rt, bus->pid);
    bsk_stop_and_join(bus->rt, bus->metrics);
    bsk_store_use_end(bus->store_use);
}

bsk_err bsk_bus_close(bsk_bus *bus) {
    if (!bus) return BSK_OK;
    bsk_saved_detail earlier = bsk_save_detail();
    bool may_block = !bsk_may_block(BSK_FOREVER);
    bsk_losses losses;
    if (bsk_closing_await(bus->closing, bus->pid, may_block ? BSK_FOREVER : 0, &losses)) {
        if (bus->local) stop_router(bus, may_block);
        else bsk_stop(bus->rt, bus->pid);
    }
    if (bus->cluster && bus->pid.node) bus->cluster->announced = false;
    bsk_closing_unref(bus->closing);
    bsk_free(bsk_allocator_of(bus->rt), bus);
    bsk_restore_detail(&earlier);
    return bsk_losses_error(&losses);
}
