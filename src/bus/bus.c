/* Puts a bus together from its two sides, client/ and server/, which do not know each other. */
#include "bus/client/connection.h"
#include "bus/client/loop.h"
#include "bus/client/producer.h"
#include "bus/client/producer_cache.h"
#include "bus/server/router.h"
#include "bus/standalone.h"
#include "cluster/cluster.h"
#include "store/copy.h"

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

bsk_err bsk_bus_open(bsk_runtime *rt, const bsk_bus_options *options, bsk_bus **out) {
    *out = NULL;
    bsk_bus_options given;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (!err) err = bsk_check_not_inherited(rt);
    if (!err && given.cluster &&
        (!given.serve || given.store != given.cluster->store || rt != given.cluster->rt))
        err = bsk_fail(BSK_EINVAL,
                       "a bus in a cluster must be served, from the cluster's runtime and store");
    if (!err && given.store) err = bsk_may_block(BSK_FOREVER);
    if (!err && given.store) err = bsk_store_check_whole(given.store);
    if (err) return err;
    bsk_bus *bus = bsk_bus_new(rt, true);
    err = bus ? bsk_bus_router_start(bus, &given, &dead_letter_client) : bsk_no_memory();
    if (err) bsk_bus_close(bus);
    else *out = bus;
    return err;
}

bsk_err bsk_bus_close(bsk_bus *bus) {
    if (!bus || bsk_is_inherited(bus->rt)) return BSK_OK;
    bsk_saved_detail earlier = bsk_save_detail();
    bool may_block = !bsk_may_block(BSK_FOREVER);
    if (bus->owns_runtime && !may_block) return BSK_EBLOCKING;
    bsk_runtime *own_runtime = bus->owns_runtime ? bus->rt : NULL;
    bsk_store *store = bus->store;
    bsk_producer_cache_empty(bus, may_block);
    bsk_loop_close(bus->loop);
    bus->loop = NULL;
    bsk_losses losses;
    if (bsk_closing_await(bus->closing, bus->pid, may_block ? BSK_FOREVER : 0, &losses)) {
        if (bus->local) bsk_bus_router_stop(bus, may_block);
        else bsk_stop(bus->rt, bus->pid);
    }
    if (bus->cluster && bus->pid.node) bus->cluster->announced = false;
    bsk_bus_free(bus);
    if (own_runtime) bsk_standalone_end(own_runtime, store);
    bsk_restore_detail(&earlier);
    return bsk_losses_error(&losses);
}
