/* A producer's core. A message is first in the open batch. When that is sealed it is in flight,
 * until the message has an outcome. Everything here needs the handle's lock. */
#ifndef BSK_BUS_CLIENT_PRODUCER_H
#define BSK_BUS_CLIENT_PRODUCER_H

#include "bus/client/handle.h"
#include <busker/producer.h>

/* What all the messages of one batch have in common. */
typedef struct {
    bool call, error;
    bool has_options; /* some message has: see protocol/append_options.h */
    int64_t expires_ms;
    int64_t timeout_ms; /* when a call that does not block ends, if it has no outcome; else 0 */
} bsk_batch_options;

/* A thread in bsk_call or bsk_bus_publish. */
typedef struct {
    bool answered;
    bsk_err result;
    bsk_buf *data; /* the reply or the reason */
    uint64_t offset;
    bool duplicate;
} bsk_call_waiter;

typedef struct {
    bsk_item item;
    /* Its batch is a reference. A topic's entry has none before its sequencer has sealed the shared
     * batch, nor after it has been sent. */
    bsk_slice slice;
    size_t cost; /* of the window */
    uint64_t first;
    uint32_t unsettled;
    bsk_batch_options options;
    bsk_buf *position;
    int64_t
        published_ms; /* its last message, if there was no session then; else no later than that */
    bool sent;        /* in any session */
    bool resent_expired;
    bool giving_up; /* it must fail or be "unknown", but that outcome found no memory yet */
    bool quiet;     /* its caller is given the result, so it has no outcome */
    bsk_call_waiter *waiter; /* while that call waits */

    /* For a topic: see sequencer.h. */
    bsk_producer *producer;
    bsk_list *place; /* the list that `turn` is in, or NULL */
    bsk_item turn;
    uint64_t bundle; /* the serial of the Bundle that it was sent in */
    uint32_t run;    /* and its index there */
    bool shared;     /* its batch has other producers' messages too */
    bool cut_off;    /* its session has ended since it was sent */
} bsk_in_flight;

struct bsk_producer {
    bsk_handle_core core;
    bsk_open_batch open_batch;
    bsk_batch_options open_batch_options;
    bsk_buffer open_batch_position;
    int64_t open_batch_began_ms, published_ms; /* kept up only while there is no session */
    size_t used;                               /* of the window, by the batches in flight */
    bsk_producer_stats stats;
    bool wants_room;
    bool wants_opening, wants_refusal; /* see bsk_producer_notify_on_open */

    bsk_list in_flight; /* by number */
    bsk_in_flight *cursor;
    /* A new session may grant a smaller window than the batches in flight fill. Then they are sent
     * as room appears, and this is the first that waits. */
    bsk_in_flight *next_to_send;
    size_t sent_cost;        /* of the batches before that one; for a topic, of those sent */
    uint64_t sealed;         /* the number of the open batch's first message */
    uint64_t sent, received; /* Publish mails of this session that want a receipt */
    bsk_ranges settled;
    bsk_heap retries;
    int64_t disconnected_ms; /* when it was last left with no session; 0 while it has one */
    bool any_giving_up;
    int64_t sweep_ms; /* when to look for what has expired or timed out; BSK_NEVER if nothing can */
    uint64_t polls, polled;
    uint64_t outcomes_seen;    /* in this session */
    uint32_t consumers_digest; /* from a queue's last Progress */
    size_t unconfirmed_bytes;  /* of those that a queue still keeps, in case of a resend */

    /* For a topic: see sequencer.h. */
    struct bsk_sequencer *sequencer;
    size_t placed;       /* entries that have a `place` */
    uint64_t in_transit; /* its part of the sequencer's `publishes` */
    bsk_list set_aside;
    bool may_bundle; /* its session's channel takes a Bundle */

    bsk_outcomes unread;
    bsk_losses unreported;   /* neither read nor given by a flush */
    uint64_t reported_below; /* a flush has covered these numbers */
    bool reads_outcomes, warned_of_unread;

    /* With a stream or a queue: see Open in proto/busker/v1/bus.proto. */
    uint64_t id, since, identity, holder;
    bool resending;
    bool stream_is_old; /* as of its last session, the stream knows no options or expiry */
    bsk_buf *first_position;

    bsk_buf *name; /* NULL if it has none */
    char sender[BSK_SENDER_MAX + 1];
    bool counts_only, has_retry, halt_on_failure;
    bsk_backoff retry;
    uint32_t max_deliveries;
    int64_t unknown_after_ms;
};

/* Publishes a message with meta that is already encoded, and more after that. It takes the lock,
 * and never waits. */
bsk_err bsk_publish_copy(bsk_producer *producer, bsk_bytes meta, bsk_bytes payload,
                         const bsk_meta *more, uint64_t *number);

/* For a named producer on a stream: stores a position, and no message. It is numbered and acked as
 * a message is. It takes the lock, and never waits. */
bsk_err bsk_publish_position(bsk_producer *producer, bsk_bytes position);

/* Publishes, and gives that message's outcome as bsk_bus_publish does. It takes the lock. */
bsk_err bsk_publish_and_wait(bsk_producer *producer, bsk_bytes payload,
                             const bsk_publish_options *options, int64_t timeout_ms);

/* Whether a message numbered below `end` has no outcome. Calls that blocked do not count, since
 * only their callers wanted their outcomes. */
bool bsk_producer_is_pending(const bsk_producer *producer, uint64_t end);

/* These five take the lock too. */

/* Moves the losses that have not been reported to `out`, for the caller to report. */
void bsk_producer_take_losses(bsk_producer *producer, bsk_losses *out);

/* Whether the channel has all that was published, and has said that nobody consumes. */
bool bsk_producer_lacks_consumers(bsk_producer *producer);

/* Its attached actor also gets a bsk_producer_room once it has opened, and once it is refused. */
void bsk_producer_notify_on_open(bsk_producer *producer);

/* Why it is of no more use, or BSK_OK. */
bsk_err bsk_producer_refusal(bsk_producer *producer);

/* Before closing: gives each unsettled message its outcome now, memory allowing. */
void bsk_producer_give_up(bsk_producer *producer, const char *reason);

/* In in_flight.c. */

#define BSK_BROKER_TOO_OLD \
    "the broker is too old for ids, delays, expiry, expectations and deletions: upgrade it"

static inline bool bsk_needs_new_stream(const bsk_batch_options *options) {
    return options->has_options || options->expires_ms != BSK_NEVER;
}

/* Puts the open batch, if it has anything, in flight, and sends it if the window allows. */
bsk_err bsk_producer_seal(bsk_producer *producer);

/* For the sequencer. The first puts the open batch in flight but does not send it; with `shared`,
 * it moves the messages to the end of that batch. After the last the entry may be gone. */
bsk_err bsk_in_flight_new(bsk_producer *producer, bsk_open_batch *shared, bsk_in_flight **out);
void bsk_in_flight_send(bsk_in_flight *entry);
bsk_err bsk_in_flight_ack(bsk_in_flight *entry);

/* Before a publish with no session: notes its time, from which unknown_after_ms counts. */
bsk_err bsk_producer_note_publish(bsk_producer *producer);

bool bsk_producer_must_linger(bsk_handle_core *core);
void bsk_producer_fill_close(bsk_handle_core *core, bsk_close_mail *close);

/* Seals the open batch if nothing is in transit. */
void bsk_producer_flush_if_idle(bsk_producer *producer);

bsk_err bsk_producer_opened(bsk_handle_core *core, const bsk_opened_mail *opened);
bsk_err bsk_producer_receive(bsk_handle_core *core, bsk_msg mail);
void bsk_producer_disconnected(bsk_handle_core *core, const char *reason);
void bsk_producer_refused(bsk_handle_core *core);
int64_t bsk_producer_tick(bsk_handle_core *core, int64_t now_ms);
void bsk_producer_destroy(bsk_handle_core *core);

#endif
