/* The keeper's child on the blocking pool, which goes to the store for it. */
#ifndef BSK_CLUSTER_LEASE_RENEWER_H
#define BSK_CLUSTER_LEASE_RENEWER_H

#include "cluster/cluster.h"

/* An ask, answered with bsk_attendance. */
typedef struct {
    bsk_card *card; /* boxed */
    int64_t lease_ms;
} bsk_renewal;
BSK_EXTERN_MESSAGE(bsk_renewal);
BSK_EXTERN_MESSAGE(bsk_card);

typedef struct {
    bsk_roster *roster; /* boxed */
    uint64_t digest;    /* of every card */
    uint64_t placement; /* a digest of only what decides the owners */
} bsk_attendance;
BSK_EXTERN_MESSAGE(bsk_attendance);

bsk_err bsk_attendant_spawn(bsk_ctx *ctx, bsk_store *store, bsk_pid *out);

#endif
