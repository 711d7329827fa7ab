/* Publishing to one address. A producer's messages are numbered from 0, and each ends in exactly
 * one outcome. Use it by blocking calls, by its descriptor with timeouts of 0, or from an actor.
 * Threads: any, several at once, but close must be the last call. */
#ifndef BUSKER_PRODUCER_H
#define BUSKER_PRODUCER_H

#include <busker/backoff.h>
#include <busker/bus.h>
#include <busker/message.h>

typedef struct bsk_producer bsk_producer;

typedef struct {
    size_t size;
    /* At most 255 bytes; consumers get it with each message. On a stream, opening shuts out the
     * name's earlier holder, whose calls then give BSK_EFENCED, and fetches the position that was
     * stored under it. It always halts on failure. */
    const char *name;
    size_t window_bytes; /* unsettled messages and unread replies; default 4 MiB */
    bool counts_only;    /* keep no outcomes, only the counts in bsk_producer_stats */
    /* How long a message waits for a broker, from its publish or from the loss of the link if that
     * came later; default 30 s, or BSK_FOREVER. */
    int64_t unknown_after_ms;
    /* Queue: deliveries of a message whose consumers die or overrun; default 10, or unbounded. */
    uint32_t max_deliveries;
    /* Queue: if set, a message that a consumer fails is published again after a wait, and only its
     * last attempt gives an outcome. Calls are never retried. */
    const bsk_backoff *retry;
    /* Stream: after any outcome but acked it takes nothing more, so that nothing is stored after a
     * message that is missing. By default only a producer with a name does so. */
    bool halt_on_failure;
    /* What bsk_sender_name gives for its messages, in at most 63 bytes: for a program that has
     * verified who it publishes for. Only a bus in this runtime allows it. */
    const char *sender;
} bsk_producer_options;

/* With a timeout of 0 it returns at once and registers meanwhile; publishes wait in the window.
 * If the bus then refuses it, they fail, and so does every later call: with the bus's error, except
 * that BSK_EFULL becomes BSK_ECLOSED, since waiting would not help.
 * Owner: the caller, until bsk_producer_close.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_producer_open(bsk_bus *bus, const char *address,
                                  const bsk_producer_options *options, int64_t timeout_ms,
                                  bsk_producer **out);

/* Returns at once. What was published to a topic or a stream is still sent, and bsk_bus_close waits
 * for that. A queue's jobs that no consumer has are withdrawn, so flush first. Messages that are
 * not acked in the end are counted in the log, and in the result of bsk_bus_close. */
BSK_API void bsk_producer_close(bsk_producer *producer);

/* Closes it, drops what has not been sent, and reports nothing: for a program that has given up on
 * the messages that are left, and says so itself. */
BSK_API void bsk_producer_abandon(bsk_producer *producer);

/* Key, type and headers together take at most 64 KiB. */
typedef struct {
    size_t size;
    bsk_bytes key;
    const char *type; /* UTF-8 */
    const bsk_header *headers;
    size_t header_count;
    /* By default never. On a queue it fails unless it is taken within this; on a stream, groups
     * skip it after this. For a delayed message it counts from when that is due. */
    int64_t expires_ms;
    bool call;          /* queue: a call, as by bsk_call, whose outcome carries the reply */
    uint64_t *number;   /* if set, gets the message's number */
    bsk_bytes position; /* stream, with a name: stored along with it; at most 4 KiB */
    /* With `call`: it expires after this, and with no reply it then ends failed, or unknown if a
     * consumer may have it. Default 30 s more than expires_ms; or BSK_FOREVER. bsk_call has a
     * timeout of its own instead. */
    int64_t call_timeout_ms;

    /* The rest are only for streams: see docs/guide/ids-delays-and-values.md. */

    /* At most 255 bytes. If this sender has used it within the stream's window, nothing is stored,
     * and the message is acked as a duplicate. */
    bsk_bytes id;
    /* With either, it is acked once it is synced, and appended when it is due. */
    int64_t delay_ms;
    int64_t at_ns; /* since 1970, UTC, by the broker's clock */
    /* Names a delayed message, for bsk_cancel_scheduled. It replaces the one of that name and
     * sender that still waits. At most 255 bytes. */
    const char *schedule;
    /* With a key: it is stored only if that key's latest value has this offset, or with
     * BSK_NO_OFFSET if it has none. Otherwise this message alone fails. */
    const uint64_t *expect;
    bool deletes; /* with a key: removes that key's latest value */
    /* If set, bsk_bus_publish gives them as in bsk_outcome. */
    uint64_t *offset;
    bool *duplicate;
} bsk_publish_options;

/* The last position stored under the producer's name when it opened; empty if there was none.
 * Owner: the producer; valid until it closes.
 * Blocks: up to timeout_ms, if it has yet to open. */
BSK_API bsk_err bsk_producer_position(bsk_producer *producer, int64_t timeout_ms, bsk_bytes *out);

/* Copies the message in; it leaves with no further call. BSK_EFULL means that the window had no
 * room in time. After any failure the message was not taken, and has no number and no outcome.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_publish(bsk_producer *producer, bsk_bytes payload,
                            const bsk_publish_options *options, int64_t timeout_ms);

/* Tells the channel's present consumers of an error, in at most 1 KiB of UTF-8. It is not stored,
 * but has a number and an outcome like a message. On a queue with no consumer it waits for one.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_publish_error(bsk_producer *producer, const char *text, int64_t timeout_ms);

/* Publishes to a queue and waits for the consumer's reply, which may be empty. It is never
 * delivered twice, and gives no outcome besides this result: BSK_EFAILED if nobody consumes or the
 * consumer fails it; BSK_EUNKNOWN if the consumer or the link dies; or BSK_ETIMEOUT, after which
 * it may yet finish.
 * Owner: the caller has a reference to *reply. `reply` may be NULL.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_call(bsk_producer *producer, bsk_bytes payload,
                         const bsk_publish_options *options, int64_t timeout_ms, bsk_buf **reply);

typedef enum { BSK_ACKED, BSK_FAILED, BSK_UNKNOWN } bsk_outcome_kind;

/* "acked", "failed" or "unknown". */
BSK_API const char *bsk_outcome_name(bsk_outcome_kind kind);

/* How `count` messages ended, from number `first`. Later versions may add fields at the end. */
typedef struct {
    bsk_producer *producer;
    bsk_outcome_kind kind;
    uint64_t first;
    uint64_t count;
    const char *reason; /* empty if acked */
    bsk_bytes reply;    /* empty unless the consumer gave one */
    /* From a stream: the first message's offset, which those of the rest follow; for a duplicate,
     * that of the message which had its id first. BSK_NO_OFFSET for one that is still delayed. */
    uint64_t offset;
    bool duplicate; /* acked, and not stored again */
    bool conflict;  /* failed by `expect`; `offset` is then the key's latest, or BSK_NO_OFFSET */
} bsk_outcome;
BSK_API const bsk_type bsk_outcome_bsk_type;

/* Takes the next outcome, or gives BSK_ETIMEOUT. Outcomes come in no set order. Unread replies
 * count against the window; other outcomes take no room, but docs/guide/bus.md says how many are
 * kept.
 * Owner: the producer; *out is valid until the next call of this, so use one thread at a time.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_next_outcome(bsk_producer *producer, int64_t timeout_ms,
                                 const bsk_outcome **out);

/* Waits until every message published so far has an outcome. Gives BSK_EUNKNOWN or BSK_EFAILED,
 * with the counts and the first reasons, if a message since the last flush was not acked and its
 * outcome has not been read. The outcomes can still be read afterwards.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_producer_flush(bsk_producer *producer, int64_t timeout_ms);

typedef struct {
    size_t size;
    uint64_t published;
    uint64_t acked;
    uint64_t failed;
    uint64_t unknown;
    uint64_t backlog;   /* the channel's messages, from all producers, that are yet to be taken */
    uint32_t consumers; /* of the channel */
    size_t max_payload_bytes; /* the bus's limit */
    bool connected;
    bool has_offsets; /* its acks do: it is a stream's, on a broker that is new enough */
} bsk_producer_stats;

/* Fills `out`, whose size the caller has set, asking the channel for its backlog and consumers.
 * With a timeout of 0 those two are as last heard, and the answer serves a later call. `out` is
 * filled after BSK_ETIMEOUT too.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_producer_get_stats(bsk_producer *producer, int64_t timeout_ms,
                                       bsk_producer_stats *out);

/* A descriptor to poll. It is readable while an outcome waits, and, after BSK_EFULL, from when
 * there is room until the next publish.
 * Owner: the producer. Never read or close it. */
BSK_API bsk_err bsk_producer_fd(bsk_producer *producer, int *out);

typedef struct {
    bsk_producer *producer;
} bsk_producer_room;
BSK_API const bsk_type bsk_producer_room_bsk_type;

/* Gives the producer to the calling actor, which then gets each bsk_outcome as mail, borrowed for
 * the handler, and a bsk_producer_room when there is room after BSK_EFULL. Only that actor may
 * close it, and it closes by itself when the actor stops or restarts. */
BSK_API bsk_err bsk_producer_attach(bsk_producer *producer, bsk_ctx *ctx);

#endif
