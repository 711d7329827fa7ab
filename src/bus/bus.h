/* A bus, to its handles, is the way to find a router. */
#ifndef BSK_BUS_BUS_H
#define BSK_BUS_BUS_H

#include <busker/bus.h>
#include <stdatomic.h>

struct bsk_bus {
    bsk_runtime *rt;
    bool local;
    bsk_pid pid; /* the router if it is local, and otherwise the finder of one */
    size_t max_payload;
    struct bsk_closing
        *closing; /* NULL in the library's own copies, whose producers never linger */
    /* The rest is only for one that is local. */
    bool served, drained;
    atomic_bool *closed; /* its channels see this */
    bool uses_reserve;   /* its producers write dead letters: see Open in bus.proto */
    bsk_pid steward;
    bsk_store *store;
    struct bsk_store_use *store_use;
    bsk_cluster *cluster;
};

#endif
