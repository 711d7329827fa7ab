/* A group's messages that have a row: those with attempts behind them, and those that are next for
 * a key whose later messages wait in the store. A row stays until its message is settled.
 *
 * Only rows in use are in memory: from when they fall due or change, until their message waits
 * again or is settled, and that is stored. While a row is in memory, what a read says of it is
 * ignored. retry_queue.c changes rows, and retry_loader.c reads them. */
#ifndef BSK_BUS_SERVER_STREAM_RETRY_QUEUE_H
#define BSK_BUS_SERVER_STREAM_RETRY_QUEUE_H

#include "bus/server/stream/retry_rows.h"

struct bsk_group;

typedef struct {
    bsk_entry entry;
    bsk_retry_place place;
    uint64_t key_hash;
    bool next_for_key; /* it has no history */
    enum {
        BSK_RETRY_LOADED,  /* its message is in memory */
        BSK_RETRY_WAITING, /* these two leave memory once `write` is stored */
        BSK_RETRY_ERASED,
        BSK_RETRY_SETTLED, /* it is erased once the next message for its key has been found */
    } state;
    uint64_t write;
    bsk_item unloading;
} bsk_retry;

/* Something that must be read before an ack or a verdict can be stored. */
typedef struct {
    bsk_item item;
    uint64_t serial;
    uint64_t write;     /* it waits for this one */
    bsk_retry *settled; /* the row whose key's next message is wanted; or NULL, and then: */
    bsk_span claim;     /* the messages whose rows are wanted */
    bool is_being_applied;
} bsk_row_lookup;

typedef struct {
    uint64_t count;
    uint64_t in_use;       /* of those, the rows that are loaded or settled */
    uint64_t next_for_key; /* how many rows have that set */
    uint32_t round;
    uint64_t lowest; /* no row has a lower id */
    bool lowest_is_stale;
    int64_t lowest_ms;    /* it is not read again before this */
    bsk_retry_place next; /* no row outside memory comes before this */
    bsk_table in_memory;
    bsk_list unloading;
    bsk_list due; /* spans of one message */
    bsk_list lookups;
    uint64_t lookups_begun;
    bsk_range expiring; /* ids that retention wants gone, whose rows have yet to be read */
    bsk_read *read;
    int64_t resume_ms; /* after a read that failed */
} bsk_retry_queue;

static inline uint64_t bsk_message_id(const bsk_span *span) {
    return BSK_OR(span->origin, span->number);
}

static inline bsk_retry *bsk_retry_of(const bsk_retry_queue *queue, uint64_t id) {
    return BSK_TABLE_FIND(&queue->in_memory, BSK_KEY(id), bsk_retry);
}

/* Every look-up with this serial or a lower one has been done. */
static inline uint64_t bsk_lookups_done(const bsk_retry_queue *queue) {
    const bsk_row_lookup *first = BSK_OWNER(queue->lookups.first, bsk_row_lookup, item);
    return first ? first->serial - 1 : queue->lookups_begun;
}

/* Stores the history of a span of one message, which stays in memory. */
void bsk_retries_record(struct bsk_group *group, const bsk_span *span, bsk_bytes error);

/* The same, but it frees the span, and the message is read again after the delay. */
void bsk_retries_wait(struct bsk_group *group, bsk_span *span, int64_t delay_ms, bsk_bytes error);

/* Gives a row to a message with no history, so that its key stays blocked through a reload. Unless
 * it is `loaded`, it is due now. */
void bsk_retries_add_head(struct bsk_group *group, uint64_t id, uint64_t key_hash, bool loaded);

/* For a loaded row whose message has been settled. */
void bsk_retries_settle(struct bsk_group *group, bsk_retry *row);
void bsk_retries_erase(struct bsk_group *group, bsk_retry *row);

/* For a row that a read has found, and that is not in memory. */
bsk_retry *bsk_retries_load(struct bsk_group *group, const bsk_stored_retry *stored);

/* For a loaded row whose span has been dropped: it waits as it is stored. */
void bsk_retries_unload(struct bsk_group *group, bsk_retry *row);

/* Frees the rows that need not be in memory. No read may be in progress. */
void bsk_retries_free_stored(struct bsk_group *group);

/* Has the rows of the messages that `claim` names offered to the ack tracker. */
void bsk_retries_look_up(struct bsk_group *group, const bsk_span *claim);

void bsk_retries_make_all_due(struct bsk_group *group);
void bsk_retries_free(struct bsk_group *group);

/* In retry_loader.c. */

/* Starts the next read that is needed. */
void bsk_retries_advance(struct bsk_group *group);

/* Makes dead letters of the messages with rows below that offset. */
void bsk_retries_expire(struct bsk_group *group, uint64_t below);

#endif
