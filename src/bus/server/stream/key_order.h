/* Order by key: of the messages with one key, only the oldest unsettled one may go out, and only
 * once its predecessor's ack is stored. A message with no key is in no order.
 *
 * A key is taken while its oldest message is in memory, and the later ones then wait in memory too.
 * It is parked once that message has a retry row, which it gets if it fails or if too much waits in
 * memory. The later ones are then ids in blocked rows, and each gets a retry row in its turn. */
#ifndef BSK_BUS_SERVER_STREAM_KEY_ORDER_H
#define BSK_BUS_SERVER_STREAM_KEY_ORDER_H

#include "bus/server/stream/parked_keys.h"
#include "bus/server/stream/retry_rows.h"

struct bsk_group;

/* Zeroed, it is empty. */
typedef struct {
    bsk_table taken; /* by hash: keys that share one only wait for each other needlessly */
    struct bsk_taken_key *most_wanted; /* of those, one that many wait for; or NULL */
    bsk_parked_keys parked;
    uint64_t in_memory, stored;        /* how many messages are blocked in each place */
    size_t weight;                     /* of those in memory */
    uint64_t lowest_stored;            /* no blocked row has a lower id */
    uint64_t serial;                   /* how many ids have ever been stored */
    bsk_buffer unwritten;              /* the latest of those */
    bsk_list settled, settled_writing; /* spans whose keys are freed when their acks are stored */
    bsk_list unparked;                 /* keys that are freed when the same is */
} bsk_key_order;

/* Takes from the cursor the next messages whose keys are free, and takes those keys. It sets
 * blocked messages aside on the way. */
bsk_span *bsk_key_order_take(struct bsk_group *group, bsk_portion portion);

/* Takes a span that has been settled. */
void bsk_key_order_settle(struct bsk_group *group, bsk_span *span);

/* For a message that is getting a retry row. Returns the hash of its key if it holds that, or 0. */
uint64_t bsk_key_order_park(struct bsk_group *group, const bsk_span *span);

/* The retry row of a parked key has been erased: with no blocked row, or with this first one. */
void bsk_key_order_unpark(struct bsk_group *group, uint64_t key_hash);
void bsk_key_order_promote(struct bsk_group *group, const bsk_blocked_row *row);

/* The group's last write that changes that parked key's blocked rows. */
uint64_t bsk_key_order_last_write(const struct bsk_group *group, uint64_t key_hash);

/* As the group's row is put in a write, and once that is stored. */
void bsk_key_order_write(struct bsk_group *group);
void bsk_key_order_stored(struct bsk_group *group);

/* Visits each key's list of the spans that it blocks in memory. */
void bsk_key_order_each_blocked(const bsk_key_order *order,
                                void (*visit)(void *user, const bsk_list *spans), void *user);

/* The first drops only what the log can bring again. */
void bsk_key_order_free_taken(bsk_key_order *order, bsk_channel *channel);
void bsk_key_order_free(bsk_key_order *order, bsk_channel *channel);

#endif
