/* Receiving from one address or pattern. Use a consumer by blocking calls, by its descriptor with
 * timeouts of 0, or from an actor.
 * Threads: any, several at once, but close must be the last call. */
#ifndef BUSKER_CONSUMER_H
#define BUSKER_CONSUMER_H

#include <busker/backoff.h>
#include <busker/bus.h>
#include <busker/message.h>

typedef struct bsk_consumer bsk_consumer;
typedef struct bsk_delivery bsk_delivery;

/* Where a stream is first read from. */
typedef enum {
    BSK_FROM_START,
    BSK_FROM_END,
    BSK_FROM_OFFSET,
    BSK_FROM_TIME,
    /* With no group: each key's latest value, in no set order, and then all that follows those. */
    BSK_FROM_LATEST,
} bsk_from;

typedef struct {
    size_t size;
    size_t window_bytes; /* received and not yet settled; default 4 MiB */
    uint64_t limit;      /* the most messages that it is ever given; by default there is none */
    /* Topic: how long it holds a publisher back before it loses messages; default 1 s. BSK_NONE
     * never holds back; BSK_FOREVER loses nothing while its link lasts. */
    int64_t patience_ms;
    /* Queue: unsettled messages at once; default 4,096, or BSK_UNBOUNDED. Within that, it is sent
     * only about what the application takes in a tenth of a second. */
    uint32_t hold;
    /* Queue: the time from taking a message to settling it; default 30 min, or BSK_FOREVER. It is
     * for a handler that hangs: a process that dies or freezes is noticed without it. */
    int64_t deadline_ms;
    /* Stream: the consumers of a group share its messages as a queue's do, with `hold` and
     * `deadline_ms`, and their acks are stored. Without one it gets every message once, in order,
     * and its acks only make room. The name is one part of an address. */
    const char *group;
    bsk_from from;        /* for a group, only when it is made */
    uint64_t from_offset; /* at most the stream's end */
    int64_t from_time_ns; /* since 1970, UTC */
    /* Group: no message goes out while an earlier one with its key is unsettled. The group stores
     * this, so it then holds for all its consumers. */
    bool ordered;
    /* Group: how failed messages are retried before they go to stream:STREAM.dead.GROUP. The group
     * stores each field that is not 0. Until one is given it tries 25 times, or without end if it
     * is ordered, and waits 1 s doubling to an hour, with jitter. */
    const bsk_backoff *retry;
    /* Stream: it is sent only messages whose key matches one of the first patterns, if there are
     * any, and whose type one of the second. Each list has at most 64, of at most 255 bytes, with a
     * topic's `*` and `>`. A group stores its filter, and refuses a consumer with another. */
    const char *const *match_keys;
    size_t match_key_count;
    const char *const *match_types;
    size_t match_type_count;
    /* With BSK_FROM_OFFSET and no group: the `identity` of a bsk_place_in_stream. If the stream is
     * another one by now, the consumer gets BSK_GAP and reads that one from its start. */
    uint64_t from_identity;
} bsk_consumer_options;

/* Once this has waited and succeeded, the consumer gets whatever is published later. With a
 * timeout of 0 it returns at once and subscribes meanwhile; a refusal then comes as for a producer.
 * Owner: the caller, until bsk_consumer_close.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_consumer_open(bsk_bus *bus, const char *address,
                                  const bsk_consumer_options *options, int64_t timeout_ms,
                                  bsk_consumer **out);

/* Sends the last acks, and returns the messages that the application never took, in order and with
 * no attempt counted. Deliveries that it took and did not settle are freed, and redelivered.
 * It goes on in the background until a broker has confirmed the acks, through a broken link too,
 * and bsk_bus_close waits up to 5 s for that. */
BSK_API void bsk_consumer_close(bsk_consumer *consumer);

/* For a worker of a queue or a group that is about to stop: returns the messages that it has not
 * taken, and is sent no more. What it has taken it can still settle. */
BSK_API void bsk_consumer_drain(bsk_consumer *consumer);

/* Undoes that: it is sent messages again. */
BSK_API void bsk_consumer_end_drain(bsk_consumer *consumer);

/* Takes the next message, or gives BSK_ETIMEOUT. On failure *out is NULL.
 * Owner: the caller, until it passes *out to bsk_ack or bsk_nack, which release it even when they
 *   fail. A topic's messages too take room in the window until then.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_next(bsk_consumer *consumer, int64_t timeout_ms, bsk_delivery **out);

/* The same for all the messages at hand: at least one, and at most `capacity`.
 * Owner and blocks: as for bsk_next. */
BSK_API bsk_err bsk_next_batch(bsk_consumer *consumer, int64_t timeout_ms, bsk_delivery **out,
                               size_t capacity, size_t *count);

/* What these return is valid until the delivery is released. Absent parts are empty. */
BSK_API bsk_bytes bsk_payload(const bsk_delivery *delivery);
BSK_API bsk_bytes bsk_key(const bsk_delivery *delivery);
BSK_API bsk_bytes bsk_type_name(const bsk_delivery *delivery);
BSK_API const char *bsk_address(const bsk_delivery *delivery);
BSK_API uint32_t bsk_attempt(const bsk_delivery *delivery); /* from 1 */

/* The name that the bus's rights give to the publisher's key, which no publisher can forge. */
BSK_API const char *bsk_sender_name(const bsk_delivery *delivery);

/* The `name` in its producer's options, which anyone who may publish can choose. */
BSK_API const char *bsk_producer_name(const bsk_delivery *delivery);

/* From a stream: the message's place, and when it was stored (since 1970, UTC). Otherwise 0. */
BSK_API uint64_t bsk_offset(const bsk_delivery *delivery);
BSK_API int64_t bsk_time_ns(const bsk_delivery *delivery);

/* From a stream: the identity that the stream had when it stored the message. Otherwise 0. With the
 * offset it names the message for good, also after a restore or a redrive, and no other message has
 * both. So the two make an `id` for the message's result: see examples/exactly_once.c. */
BSK_API uint64_t bsk_stream_identity(const bsk_delivery *delivery);

/* From a stream: the `id` that it was published with, and whether it `deletes` its key. */
BSK_API bsk_bytes bsk_id(const bsk_delivery *delivery);
BSK_API bool bsk_is_deletion(const bsk_delivery *delivery);

/* The time left until it expires: 0 once it has, and BSK_FOREVER if it never does. */
BSK_API int64_t bsk_expires_in_ms(const bsk_delivery *delivery);

/* Steps through the headers in order. Start *cursor at 0; false means that there are no more. */
BSK_API bool bsk_next_header(const bsk_delivery *delivery, size_t *cursor, bsk_header *out);

typedef struct {
    size_t size;
    bsk_bytes payload, key, type;
    const char *address;
    uint32_t attempt;
    bool has_headers;
    uint64_t offset;
    int64_t time_ns;
    const char *sender_name;
    const char *producer_name;
    bsk_bytes id;
    bool is_deletion;
    int64_t expires_in_ms;
    uint64_t stream_identity;
} bsk_delivery_parts;

/* All of the above at once, for languages in which each call is dear. Fills `out`, whose size the
 * caller has set. */
BSK_API bsk_err bsk_delivery_get_parts(const bsk_delivery *delivery, bsk_delivery_parts *out);

/* Settles a message as done; `reply`, which may be NULL, goes to a queue's producer. The ack leaves
 * with no further call, and is sent again after a broken link or a broker's restart. It counts even
 * after the deadline, unless another consumer has settled the message.
 * BSK_EUNREACHABLE means that it settles nothing, since the group has been moved, removed or
 * restored, or the consumer refused. A reply past the payload limit is BSK_ETOOBIG, and fails it.
 */
BSK_API bsk_err bsk_ack(bsk_delivery *delivery, const bsk_bytes *reply);

/* Settles a message as failed. The reason, cut to 1 KiB, goes to a queue's producer. After the
 * deadline this changes nothing. */
BSK_API bsk_err bsk_nack(bsk_delivery *delivery, const char *reason);

/* As bsk_nack, but a retry comes after delay_ms in place of the usual backoff. On a queue there is
 * a retry only if the producer has a policy. */
BSK_API bsk_err bsk_nack_after(bsk_delivery *delivery, const char *reason, int64_t delay_ms);

/* As bsk_nack, but with no retry: a group sends it to its dead letters, and a queue's producer
 * hears of the failure whatever its policy. */
BSK_API bsk_err bsk_give_up(bsk_delivery *delivery, const char *reason);

/* Gives the message back with no attempt spent, to be offered again after delay_ms. A call is never
 * offered twice, so it ends unknown. */
BSK_API bsk_err bsk_postpone(bsk_delivery *delivery, int64_t delay_ms);

/* Moves the message's deadline to ms from now; 0 means the consumer's own deadline_ms. */
BSK_API bsk_err bsk_extend(bsk_delivery *delivery, int64_t ms);

/* Waits until the consumer is subscribed and the channel has applied every ack and nack so far;
 * a group has then synced the acks.
 * Gives BSK_EUNKNOWN, once, if some can never be confirmed, for the reasons given at bsk_ack.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_consumer_flush(bsk_consumer *consumer, int64_t timeout_ms);

typedef struct {
    size_t size;
    /* As from_identity and from_offset, these give all that the application has yet to take. The
     * identity is 0 until it has subscribed, and while it has latest values left to take. */
    uint64_t identity, offset;
    bool caught_up; /* the application has taken all that was stored when it last subscribed */
} bsk_place_in_stream;

/* For a stream's consumer with no group. Fills `out`, whose size the caller has set. */
BSK_API bsk_err bsk_consumer_get_place(bsk_consumer *consumer, bsk_place_in_stream *out);

/* Whether it is subscribed at this moment. While it is not, its acks wait to be sent. */
BSK_API bool bsk_consumer_is_connected(bsk_consumer *consumer);

/* Whether every ack and nack so far has been confirmed, so that a flush could only be waiting for
 * the consumer to be subscribed. */
BSK_API bool bsk_consumer_is_confirmed(bsk_consumer *consumer);

/* The bus's limit on a payload or a reply, in bytes, as last heard; 0 until it has subscribed. */
BSK_API size_t bsk_consumer_max_payload(bsk_consumer *consumer);

typedef enum {
    BSK_PUBLISHED_ERROR, /* from bsk_publish_error */
    BSK_MESSAGES_LOST,   /* it fell behind a topic, or a stream's retention, by `count` messages */
    BSK_GAP,             /* a topic's link ended, or a stream is not the one that it was reading */
    BSK_ERRORS_LOST,     /* `count` published errors were dropped, as it had stopped reading */
    BSK_REFUSED,         /* the bus turned it away; every later call fails the same way */
    BSK_DENIED,          /* its key or its right was taken away; it goes on once that returns */
    BSK_OVERDUE,         /* `count` messages that it has in hand have been offered again */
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

/* Takes the next error, or gives BSK_ETIMEOUT. Errors do not end a wait in bsk_next. Losses and
 * gaps that stay unread are logged.
 * Owner: the consumer; *out is valid until the next call of this, so use one thread at a time.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_next_error(bsk_consumer *consumer, int64_t timeout_ms,
                               const bsk_channel_error **out);

/* A descriptor to poll. It is readable while a message or an error waits, but not for errors that
 * the program has passed over by twice finding no message. It stays readable if the messages go to
 * another consumer, until the program has looked for one. Owner: the consumer. Never read or close
 * it. */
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
