/* A cluster: nodes that share one store, and share out its streams, queues and partitions.
 * docs/operating/clusters.md explains it; bsk_survey lists the nodes, and who owns what. */
#ifndef BUSKER_CLUSTER_H
#define BUSKER_CLUSTER_H

#include <busker/net.h>
#include <busker/store.h>

typedef struct bsk_cluster bsk_cluster;

enum { BSK_SHORTEST_LEASE_MS = 100, BSK_LONGEST_LEASE_MS = 3600000 };

typedef struct {
    size_t size;
    bsk_store *store; /* one that nodes can share, such as postgres.h opens */
    bsk_net *net;     /* which must listen; NULL if the nodes are linked by another dispatcher */
    const char *name; /* for people; default: the network's name for this node, or its id */
    int64_t lease_ms; /* how long others wait for it once it falls silent; default 5 s */
} bsk_cluster_options;

/* Makes this runtime a member. It is given work once a served bus is opened with the cluster.
 * Owner: the caller, who closes it after that bus and before the runtime.
 * Blocks: on the store. */
BSK_API bsk_err bsk_cluster_join(bsk_runtime *rt, const bsk_cluster_options *options,
                                 bsk_cluster **out);

/* Whether that node held a lease when this one last read the list of members. */
BSK_API bool bsk_cluster_has_member(bsk_cluster *cluster, bsk_node node);

/* Leaves, so that the others take over with no wait for the lease. bsk_bus_drain and
 * bsk_app_close give up their share sooner.
 * Blocks: on the store, for a lease's time at most. */
BSK_API void bsk_cluster_close(bsk_cluster *cluster);

#endif
