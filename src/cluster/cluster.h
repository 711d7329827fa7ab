/* Who is in the cluster, and which member owns a key.
 *
 * Each member renews one lease in the store, and reads the others' cards as it does. A key belongs
 * to the member, of those with its role, that ranks highest in a hash of the two. So members that
 * have read the same cards agree with no further word, and one that comes or goes moves only its
 * own share. Two that disagree for a moment cost time but not safety: an owner writes under the
 * key's epoch, and the later one shuts the earlier out. */
#ifndef BSK_CLUSTER_CLUSTER_H
#define BSK_CLUSTER_CLUSTER_H

#include "actor/core.h"
#include "busker/v1/cluster.pb-c.h"
#include <busker/cluster.h>

typedef Busker__V1__Roster bsk_roster;
typedef Busker__V1__Card bsk_card;

/* It lasts until the runtime has shut down. */
struct bsk_cluster {
    bsk_cleanup cleanup;
    bsk_runtime *rt;
    bsk_store *store;
    bsk_net *net;
    int64_t lease_ms;
    char name[BSK_NAME_MAX + 1];
    bsk_pid keeper;

    bsk_spin lock;
    bsk_roster *roster;     /* boxed; NULL at first */
    int64_t valid_until_ms; /* this node's lease, on its own clock: it ends no later than in the
                               store */
};

/* The member's actor for that role, or BSK_NO_PID. */
bsk_pid bsk_card_service(const bsk_card *card, const char *role);

/* The latest that was read, however old. Owner: the caller, until bsk_release. */
bsk_roster *bsk_cluster_roster(bsk_cluster *cluster);

/* Each gives BSK_NO_PID if there is none; the first also while this node's lease has lapsed. */
bsk_pid bsk_cluster_owner(bsk_cluster *cluster, const char *role, bsk_bytes key);
bsk_pid bsk_cluster_service(bsk_cluster *cluster, const char *role, bsk_node node);

/* Puts a role on this node's card, until it is withdrawn or its actor ends. Blocks, until the other
 * members have had their chance to hear of it. */
bsk_err bsk_cluster_offer(bsk_cluster *cluster, const char *role, bsk_pid actor);
void bsk_cluster_withdraw(bsk_cluster *cluster, bsk_pid actor);

typedef struct {
    char unused;
} bsk_roster_changed;
BSK_EXTERN_MESSAGE(bsk_roster_changed);

/* The calling actor gets bsk_roster_changed at once, and then whenever an owner may have changed.
 */
bsk_err bsk_cluster_listen(bsk_ctx *ctx, bsk_cluster *cluster);

#endif
