/* A consumer's core. Everything here needs the handle's lock. */
#ifndef BSK_BUS_CLIENT_CONSUMER_H
#define BSK_BUS_CLIENT_CONSUMER_H

#include "bus/client/handle.h"
#include <busker/consumer.h>

typedef struct bsk_received_batch bsk_received_batch;

struct bsk_delivery {
    bsk_received_batch *received;
};

/* One Deliver. It is freed, and its room returned, when all its messages are settled. */
struct bsk_received_batch {
    bsk_item item;
    bsk_consumer *consumer;
    bsk_deliver_mail mail;
    uint64_t session, identity;
    uint32_t taken, unsettled;
    bsk_delivery deliveries[];
};

static inline uint32_t bsk_delivery_position(const bsk_delivery *delivery) {
    return (uint32_t)(delivery - delivery->received->deliveries);
}

bsk_bytes bsk_delivery_meta(const bsk_delivery *delivery);

typedef struct {
    bsk_item item;
    bsk_channel_error error;
    uint64_t session;
    char address[BSK_ADDRESS_MAX + 1];
    char text[BSK_REASON_MAX + 1];
} bsk_error_record;

struct bsk_consumer {
    bsk_handle_core core;
    bsk_list waiting; /* received batches with messages yet to be taken */
    bsk_list in_use;
    bsk_consumer_options options; /* without its pointers, which these two stand for */
    char group[BSK_NAME_MAX + 1];
    bsk_backoff retry;
    bool settles;                   /* its channel waits for acks, and otherwise redelivers */
    uint64_t identity, next_offset; /* of its stream; in a group, past all that it has had */
    uint64_t lost_to;               /* it has been told that its stream begins no earlier */
    uint64_t session;               /* counts those that have ended */
    uint64_t accepted;              /* towards its limit */

    /* For the next Settle. */
    bsk_ranges acked;
    uint64_t taken, freed;
    uint32_t errors_read;

    uint64_t next_tag;
    uint64_t serial, confirmed; /* of Settles that want an answer */
    bool unconfirmed;           /* something was sent since the last of those */
    bool in_doubt;

    bsk_list errors;
    /* Events that are kept as counts and flags, so that they need no memory. */
    uint64_t messages_lost, errors_lost;
    bool gap, denial_unread, refusal_unread;
    unsigned empty_takes; /* since an error last came or was read; see has_events */
    bool replaced; /* the stream of this session shares no past with that of the one before */
    bsk_error_record last_taken;
};

/* As bsk_consumer_open with no wait, for a reader that was at options->from_offset in the stream
 * with that identity. If there is another by now, it is told of a gap and reads from the start. */
bsk_err bsk_consumer_resume(bsk_bus *bus, const char *address, const bsk_consumer_options *options,
                            uint64_t identity, bsk_consumer **out);

/* After a gap: whether the stream was made anew, rather than cut short. It takes the lock. */
bool bsk_consumer_found_new_stream(bsk_consumer *consumer);

/* In prefetch.c. */

static inline bool bsk_consumer_has_error(const bsk_consumer *c) {
    return c->errors.first || c->messages_lost || c->errors_lost || c->gap || c->denial_unread ||
           c->refusal_unread;
}

/* Call after adding to `messages_lost` or `errors_lost`, or setting `gap`. */
static inline void bsk_consumer_note_loss(bsk_consumer *c) {
    c->core.loss_unlogged = true;
    c->empty_takes = 0;
}

bsk_err bsk_consumer_unread_losses(bsk_handle_core *core);

/* NULL if there is none. */
const bsk_channel_error *bsk_consumer_take_error(bsk_consumer *consumer);

static inline bsk_delivery *bsk_consumer_take(bsk_consumer *c) {
    bsk_received_batch *received = BSK_OWNER(c->waiting.first, bsk_received_batch, item);
    if (!received) return NULL;
    bsk_delivery *delivery = &received->deliveries[received->taken++];
    delivery->received = received;
    if (received->session == c->session) c->taken = received->mail.first_tag + received->taken;
    if (received->taken == received->mail.slice.count) {
        bsk_list_remove(&c->waiting, &received->item);
        bsk_list_append(&c->in_use, &received->item);
    }
    return delivery;
}

/* For a received batch whose messages have all been taken and settled. */
void bsk_consumer_free_received_batch(bsk_consumer *consumer, bsk_received_batch *received);

/* Sends the acks and the freed room so far. With `confirm`, it asks for Settled. */
void bsk_consumer_send_settle(bsk_consumer *consumer, bool confirm);

/* Acks leave at once if none is in transit, and otherwise when those have been confirmed. */
static inline void bsk_consumer_flush_if_idle(bsk_consumer *c) {
    if (c->confirmed == c->serial && bsk_ranges_count(&c->acked)) bsk_consumer_send_settle(c, true);
}

/* Before a stream's reader opens again: goes back to the first message that it has not taken. */
void bsk_consumer_rewind(bsk_consumer *consumer);

bsk_err bsk_consumer_receive(bsk_handle_core *core, bsk_msg mail);
void bsk_consumer_disconnected(bsk_handle_core *core, const char *reason);
void bsk_consumer_destroy(bsk_handle_core *core);

#endif
