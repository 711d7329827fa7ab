/* src/cluster knows who is in the cluster, and which member owns a key. It may use base/, actor/,
 * net/, rpc/ and store/. The membership actor runs on the workers, and renews the lease on a
 * blocking pool. Any thread may call the functions here that take no context.
 *
 * Each member renews one lease in the store, and reads all the member records as it does. A key
 * belongs to the member, of those with the key's role, that ranks highest in a hash of key and
 * node. So members that have read the same records agree without talking, and one that comes or
 * goes moves only its own share. Two that disagree for a moment cost time but not safety: an owner
 * writes under the key's epoch, and the later owner fences the earlier.
 *
 * So a mistaken member can fence an owner whose own member list has not changed. The mistaken
 * member rewrites its record when it corrects its list, and owners check their epochs whenever any
 * record changes. */
#ifndef BSK_CLUSTER_CLUSTER_H
#define BSK_CLUSTER_CLUSTER_H

#include "actor/internal.h"
#include "busker/v1/cluster.pb-c.h"
#include <busker/cluster.h>

#define BSK_OUT_OF_TOUCH "this node is out of touch with its cluster"

typedef Busker__V1__Roster bsk_member_list;
typedef Busker__V1__Card bsk_member_record;

/* It lasts until the runtime has shut down. */
struct bsk_cluster {
    bsk_cleanup cleanup;
    bsk_runtime *rt;
    bsk_store *store;
    bsk_net *net;
    int64_t lease_ms;
    char name[BSK_NAME_MAX + 1];
    bsk_pid membership;
    atomic_bool
        announced; /* the other members' subscribers know this node's bus; orders no memory */

    bsk_spin lock;
    bsk_member_list *member_list; /* shared; NULL at first */
    /* This node's lease, on its own clock: it ends no later than in the store. */
    int64_t valid_until_ms;
};

/* NULL if it is not a member, or the member list is NULL. */
const bsk_member_record *bsk_member_list_find(const bsk_member_list *member_list, bsk_node node);

/* The member's actor for that role, or BSK_NO_PID. */
bsk_pid bsk_member_record_service(const bsk_member_record *record, const char *role);

/* The latest that was read, however old. Owner: the caller, until bsk_release. */
bsk_member_list *bsk_cluster_member_list(bsk_cluster *cluster);

/* Whether this node's lease holds. */
bool bsk_cluster_in_touch(bsk_cluster *cluster);

/* Each gives BSK_NO_PID if there is none; the first also while this node's lease has lapsed. */
bsk_pid bsk_cluster_owner(bsk_cluster *cluster, const char *role, bsk_bytes key);
bsk_pid bsk_cluster_service(bsk_cluster *cluster, const char *role, bsk_node node);

/* Puts a role on this node's member record, until it is withdrawn or its actor ends. Blocks, until
 * the other members have had their chance to hear of it. */
bsk_err bsk_cluster_offer(bsk_cluster *cluster, const char *role, bsk_pid actor);
void bsk_cluster_withdraw(bsk_cluster *cluster, bsk_pid actor);

typedef struct {
    char unused;
} bsk_member_list_changed;
BSK_EXTERN_MESSAGE(bsk_member_list_changed);

/* The calling actor gets bsk_member_list_changed at once, and then whenever an owner may have
 * changed, or been fenced. */
bsk_err bsk_cluster_listen(bsk_ctx *ctx, bsk_cluster *cluster);

/* The same for one that a joining member should wait for. It also gets bsk_member_list_changed as
 * an ask, and answers with bsk_none when it has caught up. */
bsk_err bsk_cluster_listen_and_confirm(bsk_ctx *ctx, bsk_cluster *cluster);

#endif
