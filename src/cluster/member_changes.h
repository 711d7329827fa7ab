/* What a node does as it learns of the other members: it notes where to dial them, and logs. */
#ifndef BSK_CLUSTER_MEMBER_CHANGES_H
#define BSK_CLUSTER_MEMBER_CHANGES_H

#include "cluster/cluster.h"

/* `before` is NULL at first. */
void bsk_members_note_changes(bsk_ctx *ctx, const bsk_cluster *cluster,
                              const bsk_member_list *before, const bsk_member_list *now);

/* Logs a member that did not answer. Otherwise its wrong key or address would go unnoticed until a
 * client needed that node. */
void bsk_members_warn_unreachable(bsk_ctx *ctx, const bsk_member_list *member_list,
                                  const bsk_error *unanswered);

#endif
