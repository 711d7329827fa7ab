/* Former members whose leases ran out, because they died or lost the database. A member that leaves
 * deletes its record, so the expired records in the store are those of members that failed. */
#ifndef BSK_CLUSTER_LAPSED_H
#define BSK_CLUSTER_LAPSED_H

#include "base/arena.h"
#include "cluster/cluster.h"

typedef struct bsk_lapsed_member {
    const bsk_member_record *record;
    int64_t time_ns;
    struct bsk_lapsed_member *earlier;
} bsk_lapsed_member;

/* Gives a list that lives in the arena, or NULL if it is empty. Blocks. */
bsk_err bsk_lapsed_members_read(bsk_store *store, bsk_arena *arena, bsk_lapsed_member **latest);

/* Whether a member, or a node that lapsed later, has the same name or URL. */
bool bsk_lapsed_member_is_replaced(const bsk_lapsed_member *member, const bsk_lapsed_member *latest,
                                   const bsk_member_list *members);

/* Deletes the records that `leaver` had replaced, which would otherwise be reported again once it
 * has left. After a failure they are reported until their hour is over. Blocks. */
void bsk_lapsed_members_forget(bsk_store *store, bsk_arena *arena, const bsk_member_record *leaver);

#endif
