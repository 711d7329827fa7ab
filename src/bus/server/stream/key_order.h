/* Order by key: of the messages with one key, only the oldest unsettled one may go out. */
#ifndef BSK_BUS_SERVER_STREAM_KEY_ORDER_H
#define BSK_BUS_SERVER_STREAM_KEY_ORDER_H

#include "bus/server/stream/cursor.h"

/* Zeroed, it is empty. */
typedef struct {
    bsk_table keys; /* the keys that have an unsettled message */
    size_t blocked_weight;
} bsk_key_order;

/* Takes from the cursor the next messages whose keys are free, and takes those keys. It sets
 * blocked messages aside on the way, while their weight stays below `room`. */
bsk_span *bsk_key_order_take(bsk_key_order *order, bsk_cursor *cursor, bsk_portion portion,
                             size_t room);

/* The slice's messages are settled: each one's successor goes to `ready`. */
void bsk_key_order_release(bsk_key_order *order, bsk_channel *channel, bsk_slice slice,
                           bsk_list *ready);

void bsk_key_order_free(bsk_key_order *order, bsk_channel *channel);

#endif
