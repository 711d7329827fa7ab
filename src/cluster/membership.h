/* The actor that keeps this node's lease and member record, and says when the member list has
 * changed. */
#ifndef BSK_CLUSTER_MEMBERSHIP_H
#define BSK_CLUSTER_MEMBERSHIP_H

#include "cluster/cluster.h"

/* With no role, it withdraws the actor's. As an ask, it is answered once the member record is
 * stored and the other members have read it, or have had their time to. */
typedef struct {
    bsk_pid actor;
    bool leaves;
    char role[BSK_NAME_MAX + 1];
} bsk_offer;
BSK_EXTERN_MESSAGE(bsk_offer);

/* Makes its sender a listener. */
typedef struct {
    bool confirms;
} bsk_listener;
BSK_EXTERN_MESSAGE(bsk_listener);

/* Sets cluster->membership. */
bsk_err bsk_membership_spawn(bsk_cluster *cluster);

#endif
