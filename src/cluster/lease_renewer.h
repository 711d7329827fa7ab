/* One renewal of this node's lease: blocking work, which stores this node's member record and reads
 * all the members' records. */
#ifndef BSK_CLUSTER_LEASE_RENEWER_H
#define BSK_CLUSTER_LEASE_RENEWER_H

#include "cluster/cluster.h"

BSK_EXTERN_MESSAGE(bsk_member_record);

typedef struct {
    bsk_member_list *member_list; /* shared */
    uint64_t digest;              /* of every member record */
    uint64_t placement;           /* a digest of only what decides the owners */
} bsk_renewal_result;
BSK_EXTERN_MESSAGE(bsk_renewal_result);

/* It ends as bsk_request does, in bsk_renewal_result or bsk_error. It has no timeout, so that a
 * caller can keep renewals from overlapping: an older one could overwrite a newer one's record.
 * `record` is a shared value. A lease of 0 leaves the cluster. */
bsk_err bsk_lease_renew(bsk_ctx *ctx, bsk_store *store, bsk_member_record *record, int64_t lease_ms,
                        uint64_t tag);

#endif
