/* Receiving from one address or pattern. Use a consumer by blocking calls, by its descriptor with
 * timeouts of 0, or from an actor.
 * Threads: any, several at once, but close must be the last call. */
#ifndef BUSKER_CONSUMER_H
#define BUSKER_CONSUMER_H

#include <busker/bus.h>
#include <busker/message.h>

typedef struct bsk_consumer bsk_consumer;
typedef struct bsk_delivery bsk_delivery;

typedef struct {
    size_t size;
    size_t window_bytes; /* received and not yet settled; default 4 MiB */
    uint64_t limit;      /* the most messages that it is ever given; by default there is none */
    /* Topic: how long it holds a publisher back before it loses messages; default 1 s. BSK_NONE
     * never holds back; BSK_FOREVER loses nothing while its link lasts. */
    int64_t patience_ms;
    uint32_t hold;       /* queue: unsettled messages at once; default 4,096, or BSK_UNBOUNDED */
    int64_t deadline_ms; /* queue: the time to settle a message; default 30 s, or BSK_FOREVER */
} bsk_consumer_options;

/* Once this has waited and succeeded, the consumer gets whatever is published later. With a
 * timeout of 0 it returns at once and subscribes meanwhile.
 * Owner: the caller, until bsk_consumer_close.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_consumer_open(bsk_bus *bus, const char *address,
                                  const bsk_consumer_options *options, int64_t timeout_ms,
                                  bsk_consumer **out);

/* Sends the last acks, and returns the messages that the application never took, in order and with
 * no attempt counted. Deliveries that it took and did not settle are freed, and redelivered. */
BSK_API void bsk_consumer_close(bsk_consumer *consumer);

/* Takes the next message, or gives BSK_ETIMEOUT. On failure *out is NULL.
 * Owner: the caller, until it passes *out to bsk_ack or bsk_nack, which release it even when they
 *   fail. A topic's messages too take room in the window until then.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_next(bsk_consumer *consumer, int64_t timeout_ms, bsk_delivery **out);

/* The same for all the messages at hand: at least one, and at most `capacity`. */
BSK_API bsk_err bsk_next_batch(bsk_consumer *consumer, int64_t timeout_ms, bsk_delivery **out,
                               size_t capacity, size_t *count);

/* What these return is valid until the delivery is released. Absent parts are empty. */
BSK_API bsk_bytes bsk_payload(const bsk_delivery *delivery);
BSK_API bsk_bytes bsk_key(const bsk_delivery *delivery);
BSK_API bsk_bytes bsk_type_name(const bsk_delivery *delivery);
BSK_API const char *bsk_address(const bsk_delivery *delivery);
BSK_API uint32_t bsk_attempt(const bsk_delivery *delivery); /* from 1 */

/* Steps through the headers in order. Start *cursor at 0; false means that there are no more. */
BSK_API bool bsk_next_header(const bsk_delivery *delivery, size_t *cursor, bsk_header *out);

/* Settles a message as done; `reply`, which may be NULL, goes to a queue's producer. The ack leaves
 * with no further call. BSK_EUNREACHABLE means that the message came over a link that has ended,
 * so this settles nothing. A reply past the payload limit gives BSK_ETOOBIG and fails the message.
 */
BSK_API bsk_err bsk_ack(bsk_delivery *delivery, const bsk_bytes *reply);

/* Settles a message as failed. The reason, cut to 1 KiB, goes to a queue's producer. */
BSK_API bsk_err bsk_nack(bsk_delivery *delivery, const char *reason);

/* Moves the message's deadline to ms from now; 0 means the consumer's own deadline_ms. */
BSK_API bsk_err bsk_extend(bsk_delivery *delivery, int64_t ms);

/* Waits until the consumer is subscribed and the channel has applied every ack and nack so far.
 * Gives BSK_EUNKNOWN, once, if a link ended with some unconfirmed.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_consumer_flush(bsk_consumer *consumer, int64_t timeout_ms);

typedef enum {
    BSK_PUBLISHED_ERROR, /* from bsk_publish_error */
    BSK_MESSAGES_LOST,   /* it fell behind, and `count` messages passed it by */
    BSK_GAP,             /* its link ended, so a topic's messages may have passed it by */
    BSK_ERRORS_LOST,     /* `count` published errors were dropped because 64 were unread */
    BSK_REFUSED,         /* the bus turned it away; every later call fails the same way */
} bsk_channel_error_kind;

/* Later versions may add kinds, and fields at the end. */
typedef struct {
    bsk_consumer *consumer;
    bsk_channel_error_kind kind;
    uint64_t count;
    const char *address;
    const char *text; /* one line for people, whatever the kind */
} bsk_channel_error;
BSK_API const bsk_type bsk_channel_error_bsk_type;

/* Takes the next error, or gives BSK_ETIMEOUT. Errors do not end a wait in bsk_next.
 * Owner: the consumer; *out is valid until the next call of this, so use one thread at a time.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_next_error(bsk_consumer *consumer, int64_t timeout_ms,
                               const bsk_channel_error **out);

/* A descriptor to poll. It is readable while a message or an error waits.
 * Owner: the consumer. Never read or close it. */
BSK_API bsk_err bsk_consumer_fd(bsk_consumer *consumer, int *out);

/* The actor settles the delivery, in this handler or a later one. */
typedef struct {
    bsk_consumer *consumer;
    bsk_delivery *delivery;
} bsk_delivered;
BSK_API const bsk_type bsk_delivered_bsk_type;

/* Gives the consumer to the calling actor, which then gets each message as bsk_delivered, and each
 * bsk_channel_error, borrowed for the handler. Only that actor may close it, and it closes by
 * itself when the actor stops or restarts. */
BSK_API bsk_err bsk_consumer_attach(bsk_consumer *consumer, bsk_ctx *ctx);

#endif
