/* The membership actor's child on the blocking pool, which goes to the store for it. */
#ifndef BSK_CLUSTER_LEASE_RENEWER_H
#define BSK_CLUSTER_LEASE_RENEWER_H

#include "cluster/cluster.h"

/* An ask, answered with bsk_renewal_result. */
typedef struct {
    bsk_member_record *member_record; /* shared */
    int64_t lease_ms;
} bsk_renewal;
BSK_EXTERN_MESSAGE(bsk_renewal);
BSK_EXTERN_MESSAGE(bsk_member_record);

typedef struct {
    bsk_member_list *member_list; /* shared */
    uint64_t digest;              /* of every member record */
    uint64_t placement;           /* a digest of only what decides the owners */
} bsk_renewal_result;
BSK_EXTERN_MESSAGE(bsk_renewal_result);

bsk_err bsk_lease_renewer_spawn(bsk_ctx *ctx, bsk_store *store, bsk_pid *out);

#endif
