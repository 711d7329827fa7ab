#include "bus/client/connection.h"

#include "actor/internal.h"
#include "bus/client/closing.h"
#include "bus/client/loop.h"
#include "bus/client/producer_cache.h"
#include "bus/client/sequencer.h"
#include "bus/protocol/messages.h"
#include "net/net.h"
#include "rpc/request.h"

static bsk_bus_cache *new_cache(bsk_runtime *rt) {
    bsk_bus_cache *cache = bsk_alloc(bsk_allocator_of(rt), sizeof *cache);
    if (!cache) return NULL;
    *cache = (bsk_bus_cache){.refs = 1};
    bsk_mutex_init(&cache->lock);
    return cache;
}

bsk_bus *bsk_bus_new(bsk_runtime *rt, bool local) {
    bsk_bus *bus = bsk_alloc(bsk_allocator_of(rt), sizeof *bus);
    size_t largest_mail = BSK_MAX(bsk_options_of(rt)->max_message_bytes, BSK_PAYLOAD_HEADROOM);
    if (!bus) return NULL;
    *bus = (bsk_bus){rt, local, .max_payload = largest_mail - BSK_PAYLOAD_HEADROOM,
                     .closing = bsk_closing_new(rt)};
    bus->producers = bsk_producer_cache_new(rt);
    bus->loop = bsk_loop_new(rt);
    bus->sequencer = bsk_sequencer_new(rt, local);
    bus->cache = new_cache(rt);
    if (bus->closing && bus->producers && bus->loop && bus->sequencer && bus->cache) return bus;
    bsk_bus_free(bus);
    return NULL;
}

void bsk_bus_free(bsk_bus *bus) {
    bsk_free(bsk_allocator_of(bus->rt), bus->producers);
    bsk_loop_close(bus->loop);
    bsk_sequencer_unref(bus->sequencer);
    bsk_closing_unref(bus->closing);
    bsk_bus_cache_unref(bus->cache, bsk_allocator_of(bus->rt));
    bsk_free(bsk_allocator_of(bus->rt), bus);
}

static bsk_err connect_bus(bsk_runtime *rt, bsk_net *net, const char *urls, bsk_node node,
                           int64_t timeout_ms, bsk_bus **out) {
    *out = NULL;
    bsk_err err = bsk_may_call(rt, timeout_ms);
    if (err) return err;
    bsk_bus *bus = bsk_bus_new(rt, false);
    if (!bus) return bsk_no_memory();
    bus->to_own_node = node == bsk_this_node(rt);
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
    if (!err) {
        if (rpc.failures) bus->came_up_ms = bsk_now_ms(rt);
        *out = bus;
        return BSK_OK;
    }
    if (bus->pid.node) bsk_stop(rt, bus->pid);
    bsk_bus_free(bus);
    return err;
}

bsk_err bsk_bus_connect(bsk_net *net, const char *urls, int64_t timeout_ms, bsk_bus **out) {
    return connect_bus(net->rt, net, urls ? urls : "", 0, timeout_ms, out);
}

bsk_err bsk_bus_connect_node(bsk_runtime *rt, bsk_node node, int64_t timeout_ms, bsk_bus **out) {
    return connect_bus(rt, NULL, NULL, node, timeout_ms, out);
}
