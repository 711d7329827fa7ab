/* The server side of the bus. The router (router.c) starts one channel actor for each queue or
 * stream, and one for all topics; this header has what those three kinds share. A session is one
 * producer's or consumer's connection to a channel. The folder may use bus/protocol, the store and
 * the cluster, but not bus/client. Channels run on the worker threads, and never block.
 *
 * Running out of memory ends a channel, and its clients open a new one, as after a broken link. So
 * the parts of a channel need not return errors: they note the first in `err`, and the handler
 * returns that. */
#ifndef BSK_BUS_SERVER_CHANNEL_H
#define BSK_BUS_SERVER_CHANNEL_H

#include "actor/internal.h"
#include "base/clock.h"
#include "base/options.h"
#include "base/table.h"
#include "bus/protocol/address.h"
#include "bus/protocol/messages.h"
#include "bus/protocol/stats_reply.h"
#include "bus/server/counter_deltas.h"
#include <busker/consumer.h>
#include <busker/producer.h>

/* How a stream publishes dead letters. The producer is client code, so bus/bus.c supplies this. */
typedef struct {
    /* The producer is attached to the calling channel, and may use the store's reserve. */
    bsk_err (*open)(bsk_ctx *channel, const char *address, size_t max_payload, bsk_producer **out);
    /* Publishes with `meta`, which is already encoded, and `more` after it. Never waits. */
    bsk_err (*publish)(bsk_producer *producer, bsk_bytes meta, bsk_bytes payload,
                       const bsk_meta *more, uint64_t *number);
} bsk_dead_letter_client;

typedef struct {
    size_t max_payload, max_window;
    bsk_store *store; /* NULL if there are no streams */
    bsk_cluster *cluster;
    bsk_pid writer, loader, metrics;
    const bsk_dead_letter_client *dead_letter_client;

    uint64_t max_handles;
    size_t remembered_producers, max_unsettled;
} bsk_bus_config;

typedef struct {
    bsk_entry entry;
    bsk_pid client;
    bool consumes;
    bool overflowed; /* see bsk_send_to_client */
    bool replaced;   /* it is closed because its client has opened again */
    size_t window;
    char sender[BSK_SENDER_MAX + 1];
} bsk_session;

typedef struct {
    bsk_session session;
    bsk_buf *topic;   /* borrowed; NULL unless the channel serves topics */
    bsk_buf *name;    /* NULL if it has none */
    size_t unsettled; /* the weight of its messages that have no outcome yet */
    uint64_t received, polled, outcomes_sent;
    bsk_ranges acked;
    bsk_item progress_due; /* in the channel's list of that name */
    bsk_list held_errors;  /* see published_errors.h */
    bsk_item holding_errors;
} bsk_publisher;

typedef struct {
    bsk_session session;
    uint64_t window_used;   /* bytes of its window that are in use */
    uint64_t messages_left; /* messages that it may yet be given */
    uint64_t next_tag;
    /* See published_errors.h. */
    struct {
        uint32_t unread; /* sent, and not yet reported as read */
        bsk_list backlog;
        size_t weight;   /* of the backlog */
        int64_t read_ms; /* when it last read one, or began to have unread ones */
        int64_t patience_ms;
        uint64_t lost;
    } errors;
} bsk_subscriber;

typedef struct bsk_channel bsk_channel;

/* The sizes are of the kind's own structs, which begin with the common ones and start zeroed. */
typedef struct {
    size_t size, publisher_size, subscriber_size;
    /* Optional. Takes every Open, and answers later with bsk_channel_accept. A kind that has this
     * must call bsk_publish_invalid_reason itself. */
    bsk_err (*queue_open)(bsk_channel *channel, const bsk_open_mail *open, bsk_caller caller);
    /* A failure refuses the session, and `close` is not called. */
    bsk_err (*open)(bsk_channel *channel, bsk_session *session, const bsk_open_mail *open,
                    bsk_opened_mail *answer);
    /* `close_mail` is NULL unless the client closed cleanly. */
    void (*close)(bsk_channel *channel, bsk_session *session, const bsk_close_mail *close_mail);
    void (*publish)(bsk_channel *channel, bsk_publisher *from, const bsk_publish_mail *publish);
    void (*settle)(bsk_channel *channel, bsk_subscriber *from, const bsk_settle_mail *settle);
    void (*apply_verdict)(bsk_channel *channel, bsk_subscriber *from,
                          const bsk_verdict_mail *verdict);
    void (*fill_progress)(bsk_channel *channel, bsk_publisher *to, bsk_progress_mail *progress);
    /* When the time given to bsk_channel_wake_by has come, and once when draining begins. */
    void (*wake)(bsk_channel *channel);
    /* At the end of each handler. Returns whether any work is under way that a drain awaits. */
    bool (*advance)(bsk_channel *channel);
    /* Adds the channel's in-memory state, and each session, to the reply. */
    void (*stats_query)(bsk_channel *channel, bsk_stats_reply *found);
    /* The rest are optional. An admin command, for a kind with no `queue_open`. */
    bsk_err (*run_admin_command)(bsk_channel *channel, const bsk_open_mail *open,
                                 bsk_opened_mail *answer);
    void (*poll)(bsk_channel *channel, bsk_publisher *from, const bsk_poll_mail *poll);
    /* Who gets this publisher's errors, unless that is all of the channel's consumers. */
    bsk_subscriber **(*subscribers_of)(const bsk_publisher *publisher, size_t *count);
    /* Called when the channel is idle. Returns the memory that it holds if it is to stay loaded for
     * now, or else 0. It may still be stopped to make room. */
    size_t (*stay_loaded)(bsk_channel *channel);
    /* Handles mail that only this kind knows; runs after every session has closed; frees what is
     * left, after the channel's children have ended. */
    void (*receive)(bsk_channel *channel, bsk_msg mail);
    void (*stop)(bsk_channel *channel);
    void (*clear)(bsk_channel *channel);
} bsk_channel_ops;

struct bsk_channel {
    bsk_refs refs; /* its actor's, and the loader's while that fills a stream in */
    const bsk_channel_ops *ops;
    const bsk_allocator *mem;
    bsk_bus_config config;
    bsk_buf *address;
    bsk_ctx *ctx; /* these two are set at the top of each handler */
    int64_t now_ms;
    bsk_err err;
    bool draining, stopping;
    bool bus_closed;  /* so the drain awaits no consumer */
    bool writing;     /* a write is with the store */
    bool settling;    /* an ack waits for a read before it can be written */
    int64_t leave_ms; /* if not 0, it is moving to another node, and ends by then */
    bsk_table sessions;
    bsk_list progress_due;   /* publishers that get a Progress at the end of this handler */
    bsk_list holding_errors; /* publishers with `held_errors` */
    bsk_counter_deltas counter_deltas;
    bsk_alarm alarm;
    int64_t wake_ms;
};

extern const bsk_channel_ops bsk_topic_ops, bsk_queue_ops, bsk_stream_ops;

typedef struct {
    bsk_bus_config config;
    bsk_channel *channel; /* made at the first Open */
} bsk_channel_state;
BSK_EXTERN_ACTOR(bsk_channel_actor, bsk_channel_state);

/* The last holder frees it, on any thread. NULL is ignored. */
void bsk_channel_unref(bsk_channel *channel);

/* Notes a failure, and returns whether there was none. */
static inline bool bsk_channel_ok(bsk_channel *channel, bsk_err err) {
    if (!channel->err) channel->err = err;
    return !err;
}

/* Zeroed, or NULL with the failure noted. */
void *bsk_channel_alloc(bsk_channel *channel, size_t size);

static inline void bsk_channel_wake_by(bsk_channel *channel, int64_t at_ms) {
    channel->wake_ms = BSK_MIN(channel->wake_ms, at_ms);
}

static inline void bsk_channel_count(bsk_channel *channel, bsk_buf *address, bsk_counter counter,
                                     uint64_t count) {
    bsk_counter_delta_add(&channel->counter_deltas, channel->mem, address, counter, count);
}

static inline void bsk_channel_count_published(bsk_channel *channel, bsk_buf *address,
                                               bsk_slice slice) {
    bsk_channel_count(channel, address, BSK_COUNT_PUBLISHED, slice.count);
    bsk_channel_count(channel, address, BSK_COUNT_PUBLISHED_BYTES, bsk_slice_data(slice).size);
}

/* Drops the counters of a channel that has been removed. */
void bsk_channel_forget_counts(bsk_channel *channel);

/* Opens a session, and completes and sends the answer. After a failure the caller refuses. */
bsk_err bsk_channel_accept(bsk_channel *channel, const bsk_open_mail *open, bsk_caller caller,
                           bsk_opened_mail *answer);

/* Closes a session from the server's side. With no code, its client opens again. */
void bsk_channel_close_session(bsk_channel *channel, bsk_session *session, bsk_err code,
                               const char *text);

/* Why the bus cannot take this Publish, or NULL. */
const char *bsk_publish_invalid_reason(const bsk_channel *channel, const bsk_publisher *from,
                                       const bsk_publish_mail *publish);

/* In session.c: what a channel says to its clients. */

/* A reply that is past the client's size limit becomes the outcome "unknown". Any other oversized
 * mail closes the session with the reason and sets *overflowed, after which nothing is sent. */
bsk_err bsk_send_to_client(bsk_ctx *ctx, bsk_pid client, bsk_msg msg, bool *overflowed);

void bsk_session_send(bsk_channel *channel, bsk_session *to, bsk_msg msg);

/* Watches the client of a new session, or gives BSK_EFULL if its link has `most` handles open. */
bsk_err bsk_watch_client(bsk_ctx *ctx, bsk_pid client, const bsk_open_mail *open, uint64_t most);

/* Whether the client of a session that is closing may open again, and so has a grace. One in the
 * channel's own process has no link that could break. */
bool bsk_session_may_come_back(const bsk_channel *channel, const bsk_session *session,
                               const bsk_close_mail *close_mail);

/* Counts the session among the channel's producers or consumers, and returns its own row. */
bsk_client_stats_row *bsk_note_session(bsk_stats_reply *found, const bsk_buf *address,
                                       const bsk_session *session);

void bsk_publisher_progress_due(bsk_channel *channel, bsk_publisher *publisher);
void bsk_publishers_send_progress(bsk_channel *channel);

/* How a slice of a publisher's messages ended. */
typedef struct {
    bsk_outcome_kind kind;
    bsk_bytes data;   /* the reply or the reason */
    uint32_t attempt; /* if a consumer failed it */
    bool by_consumer;
    int64_t retry_ms; /* the delay that the consumer named, as in Verdict.ms */
} bsk_publish_result;

#define BSK_PLAIN_ACK ((bsk_publish_result){.kind = BSK_ACKED})
#define BSK_FAILURE(text) ((bsk_publish_result){.kind = BSK_FAILED, .data = bsk_text(text)})

void bsk_publisher_complete(bsk_channel *channel, bsk_publisher *publisher, uint64_t first,
                            bsk_slice slice, bsk_publish_result result);

static inline bool bsk_subscriber_has_room(const bsk_subscriber *subscriber) {
    return subscriber->window_used < subscriber->session.window;
}

/* Fills in the tag and the cost, and counts the messages unless they have `addresses`. The slice
 * must be within `messages_left`. */
void bsk_subscriber_deliver(bsk_channel *channel, bsk_subscriber *to, bsk_deliver_mail deliver);

void bsk_subscriber_send_error(bsk_channel *channel, bsk_subscriber *to,
                               bsk_channel_error_kind kind, uint64_t count, bsk_bytes address,
                               bsk_bytes text);

/* Applies what a Settle says of the window and of errors. */
void bsk_subscriber_refill(bsk_channel *channel, bsk_subscriber *from,
                           const bsk_settle_mail *settle);
void bsk_subscriber_confirm(bsk_channel *channel, bsk_subscriber *to, uint64_t serial);

#endif
