/* What both sides of the bus share: addresses, batches, the messages of bus.proto, and this struct.
 * The folder knows nothing of client/ or server/, has no actors, and may be used on any thread.
 *
 * To its handles, a bus is the way to find a router. */
#ifndef BSK_BUS_PROTOCOL_BUS_H
#define BSK_BUS_PROTOCOL_BUS_H

#include "base/sync.h"
#include "base/table.h"
#include <busker/bus.h>

/* What a higher layer keeps once for a bus, by name, however many handles it has there. */
typedef struct {
    bsk_refs refs;
    pthread_mutex_t lock; /* guards the rest */
    size_t users;         /* that layer's open handles */
    bsk_table entries;    /* the owner of each holds a reference */
} bsk_bus_cache;

static inline void bsk_bus_cache_unref(bsk_bus_cache *cache, const bsk_allocator *mem) {
    if (cache && bsk_refs_drop(&cache->refs)) bsk_free(mem, cache);
}

struct bsk_bus {
    bsk_runtime *rt;
    bool local;
    bsk_pid pid; /* the router if it is local, and otherwise the resolver of one */
    size_t max_payload;
    struct bsk_producer_cache *producers;
    bool owns_runtime;     /* and its store, if it has one */
    bool to_own_node;      /* it is connected to the bus that its own runtime serves */
    int64_t came_up_ms;    /* when the broker answered, if connecting had to wait for it; else 0 */
    struct bsk_loop *loop; /* behind bsk_bus_fd; a copy of the bus holds no reference to it */
    bsk_bus_cache *cache;  /* likewise */
    /* NULL in the library's own copies, whose producers never linger, and keep no common order. */
    struct bsk_closing *closing;
    struct bsk_sequencer *sequencer;
    /* For the library's own handles, in a copy of the bus: */
    bool awaits_rights; /* a right that is lacking at the first open is waited for too */
    bool hides_denials; /* another handle reports them */
    bool drops_claims;  /* a consumer's acks count only in the session that brought the message */
    /* The rest is only for one that is local. */
    bool served;
    bool uses_reserve; /* its producers write dead letters: see Open in bus.proto */
    bsk_pid metrics, loader;
    bsk_store *store;
    struct bsk_store_use *store_use;
    bsk_cluster *cluster;
};

/* Whether its mail reaches the router as it is, with no link between. */
static inline bool bsk_bus_is_in_runtime(const bsk_bus *bus) {
    return bus->local || bus->to_own_node;
}

#endif
