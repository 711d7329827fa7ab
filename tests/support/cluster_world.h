/* Nodes of a cluster on the seeded scheduler. They share one store from memory_store.h, each
 * through a door of its own that can be shut, and are linked by the world's hub. */
#ifndef SUPPORT_CLUSTER_WORLD_H
#define SUPPORT_CLUSTER_WORLD_H

#include "support/bus_world.h"

#include <busker/app.h>

enum { LEASE_MS = 5000, RENEWAL_MS = 500, CLUSTER_NODES = 6 };

typedef struct test_cluster test_cluster;

typedef struct {
    bsk_store door;
    test_cluster *all;
    bsk_cluster *cluster;
    test_bus bus;       /* for open_producer and the like */
    bsk_app *app;       /* closed with the node, if it is set */
    bool cut_off;       /* from the store */
    int64_t hung_ms;    /* until then, its renewals fail and its other calls of the store wait */
    bsk_node overlooks; /* a member that is left out of the rosters that it reads */

    uint8_t card[1024];
    size_t card_size;
    int64_t expires_ms;
    uint64_t renewals;
} test_node;

struct test_cluster {
    world *w;
    bsk_store *store;
    test_node nodes[CLUSTER_NODES];
    size_t count;
};

test_cluster *cluster_start(world *w, size_t nodes);
test_node *cluster_add_node(test_cluster *c);

/* The first half of that: a member with no bus yet. */
test_node *cluster_add_member(test_cluster *c);
bsk_err node_open_bus(test_node *n);

/* As a broker does when it is told to stop. */
void node_leave(test_node *n);

/* Cuts it off from the store and from the other nodes, or ends that. */
void node_isolate(test_node *n);
void node_heal(test_node *n);

static inline bsk_node id_of(const test_node *n) {
    return bsk_this_node(n->bus.rt);
}

/* PREFIX and a number: an address that `owner` owns, as `asked` sees it. The world owns it. */
const char *address_at(test_node *asked, const test_node *owner, const char *prefix);

#endif
