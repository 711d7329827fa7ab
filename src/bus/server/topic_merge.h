/* Gathers short runs of messages for one subscriber, whatever their topics, into one Deliver. It
 * holds messages only within a handler, so none waits for others. */
#ifndef BSK_BUS_SERVER_TOPIC_MERGE_H
#define BSK_BUS_SERVER_TOPIC_MERGE_H

#include "bus/server/channel.h"

/* Zeroed, it is empty. */
typedef struct {
    bsk_open_batch messages;
    bsk_buffer addresses;        /* as in Deliver */
    bsk_buf *first_address;      /* a reference */
    const bsk_buf *last_address; /* only to compare with */
    bsk_batch *like;             /* a reference: all have this batch's sender and producer's name */
} bsk_merged_delivery;

/* What it will take of the subscriber's window. */
static inline size_t bsk_merged_weight(const bsk_merged_delivery *merged) {
    return bsk_open_batch_weight(&merged->messages) + merged->addresses.size;
}

/* Copies the messages in and counts them as delivered. It sends what has become a full batch. */
void bsk_merged_add(bsk_channel *channel, bsk_subscriber *to, bsk_merged_delivery *merged,
                    bsk_buf *address, bsk_slice slice);

/* Sends the messages, if there are any, and frees everything. */
void bsk_merged_send(bsk_channel *channel, bsk_subscriber *to, bsk_merged_delivery *merged);

#endif
