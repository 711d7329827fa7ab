/* What a node does as it learns of the other members: it notes where to dial them, and logs. */
#ifndef BSK_CLUSTER_MEMBER_CHANGES_H
#define BSK_CLUSTER_MEMBER_CHANGES_H

#include "cluster/cluster.h"

/* `before` is NULL at first. */
void bsk_neighbours_meet(bsk_ctx *ctx, const bsk_cluster *cluster, const bsk_member_list *before,
                         const bsk_member_list *now);

/* A wrong key or address shows in no other way until a client needs that node. */
void bsk_neighbours_warn(bsk_ctx *ctx, const bsk_member_list *member_list,
                         const bsk_error *unanswered);

#endif
