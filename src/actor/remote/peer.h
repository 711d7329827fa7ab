/* What this node keeps about another for the life of one link. Only the dispatcher frees it. */
#ifndef BSK_ACTOR_REMOTE_PEER_H
#define BSK_ACTOR_REMOTE_PEER_H

#include "actor/remote/outbox.h"

/* One of the peer's actors, for as long as anything here concerns it. */
typedef struct {
    bsk_entry entry;
    uint64_t id;
    uint64_t credit_used; /* sent to it, and not yet credited back */
    bsk_list observers;   /* bsk_room events first, then watches and requests */
    size_t watch_count;
} bsk_target;

typedef struct {
    bsk_entry entry;
    bsk_node node;
    uint64_t serial; /* tells this link's mail from an earlier link's */
    bsk_outbox outbox;
    bsk_actor_event *wakeup; /* the dispatcher's bsk_outgoing */
    bool dispatcher_woken;
    bool broken;              /* mail that may not be lost found no memory, so the link must end */
    size_t max_message_bytes; /* the peer's limit; 0 if it has not said */
    bsk_table targets;
    size_t watched;    /* targets that have a watch */
    bsk_table watches; /* its watches on our actors: events, by our actor's id */

    /* The rest is the dispatcher's alone, with no lock. */
    bsk_buf *grant;
    int64_t clock_offset_ms;
    uint8_t prefix[BSK_FIELD_MAX];
    size_t prefix_size;
    bsk_envelope *arriving;
    size_t arriving_size, arrived;
} bsk_peer;

typedef struct {
    pthread_mutex_t lock;
    bsk_table peers;
    bsk_buffer spare; /* an emptied outbox's memory */
} bsk_shard;

enum { BSK_SHARDS = 16 };

typedef struct bsk_remote {
    _Atomic uint64_t dispatcher; /* its id, or 0 */
    _Atomic uint64_t links_made;
    bsk_shard shards[BSK_SHARDS];
} bsk_remote;

static inline bsk_shard *bsk_shard_lock(bsk_runtime *rt, bsk_node node) {
    bsk_shard *shard = &rt->remote->shards[node % BSK_SHARDS];
    pthread_mutex_lock(&shard->lock);
    return shard;
}

static inline void bsk_shard_unlock(bsk_shard *shard) {
    pthread_mutex_unlock(&shard->lock);
}

/* The rest need the shard's lock. */

static inline bsk_peer *bsk_peer_find(bsk_shard *shard, bsk_node node) {
    return BSK_TABLE_FIND(&shard->peers, BSK_KEY(node), bsk_peer);
}

/* Finds or makes the peer. BSK_EUNREACHABLE, with no detail, if there is no dispatcher. */
bsk_err bsk_peer_get(bsk_runtime *rt, bsk_shard *shard, bsk_node node, bsk_peer **out);

/* Sends mail of the runtime's own. With no memory for it the link ends, and that in turn ends
 * every watch and request on both sides. */
void bsk_peer_tell(bsk_runtime *rt, bsk_peer *peer, const bsk_mail_head *head, bsk_bytes body);

void bsk_peer_credit_returned(bsk_runtime *rt, bsk_peer *peer, uint64_t id, uint64_t credit);

/* Tells the target's watchers of its end, and with `everyone` its other observers too. */
void bsk_target_ended(bsk_ctx *ctx, bsk_peer *peer, bsk_target *target, const bsk_down *end,
                      bool everyone);

#endif
