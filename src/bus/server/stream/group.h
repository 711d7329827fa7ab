/* A consumer group: an ack tracker supplied from the log, and a row that stores the acked ranges.
 * What is delivered, failed or blocked is kept only in memory; after a reload it is read again. */
#ifndef BSK_BUS_SERVER_STREAM_GROUP_H
#define BSK_BUS_SERVER_STREAM_GROUP_H

#include "bus/server/ack_tracker.h"
#include "bus/server/stream/dead_letters.h"
#include "bus/server/stream/key_order.h"

/* Dead letters that were given back. The numbers are offsets in the dead-letter stream. */
typedef struct {
    uint64_t identity, end;
    bsk_ranges done;
    uint64_t next; /* the first that has yet to be read */
    bsk_read *read;
    size_t weight; /* of those read and not done */
    int64_t retry_ms;
} bsk_redrive_state;

typedef struct bsk_group {
    bsk_entry entry;
    bsk_row row;
    bool is_new;          /* its row has yet to be stored */
    bool removed, erased; /* the second once a write has been begun that erases the row */
    bool resetting;
    bsk_ranges acked;
    uint64_t writing_floor, stored_floor; /* every offset below is acked */
    bsk_cursor cursor;
    bsk_ack_tracker tracker;
    bsk_list ready; /* to go out before anything new */
    bool ordered;
    bsk_key_order order;

    bsk_backoff retry;
    bsk_heap retries; /* by when to try again */
    size_t retry_weight;
    bsk_dead_letters dead_letters;
    bsk_redrive_state redrive;
    char name[];
} bsk_group;

typedef struct {
    bsk_tracked_consumer consumer;
    uint64_t wanted, writing; /* serials of Settles, to confirm once the row is stored */
} bsk_member;

bsk_err bsk_group_new(bsk_stream *stream, bsk_bytes name, const Busker__V1__GroupRow *row,
                      bsk_group **out);

/* Closes the group's sessions, with no attempt counted, and forgets all that is unsettled. */
void bsk_group_reset(bsk_group *group, bsk_err code, const char *reason);

/* BSK_EINVAL unless the name will do, for the group and for its dead letters. */
bsk_err bsk_group_check_name(const bsk_stream *stream, bsk_bytes name);

bsk_err bsk_member_open(bsk_group *group, bsk_member *member, const bsk_open_mail *open);
void bsk_member_close(bsk_member *member, const bsk_close_mail *close_mail);
void bsk_member_settle(bsk_member *member, const bsk_settle_mail *settle);
void bsk_member_apply_verdict(bsk_member *member, const bsk_verdict_mail *verdict);

/* Acks the span for good, and frees it. */
void bsk_group_finish(bsk_group *group, bsk_span *span);

void bsk_groups_wake(bsk_stream *stream);
void bsk_groups_free(bsk_stream *stream);

/* Every group has stored an ack for each offset below this; 0 if there is no group. */
uint64_t bsk_groups_stored_floor(const bsk_stream *stream);

/* The memory that failed messages hold, as they wait for a retry or to become dead letters. */
static inline size_t bsk_group_failed_weight(const bsk_group *group) {
    return group->retry_weight + group->dead_letters.weight;
}

/* In retry_queue.c. The first takes the span; the second moves what is due to `ready`. */
void bsk_group_retry_later(bsk_group *group, bsk_span *span, int64_t delay_ms);
void bsk_group_release_retries(bsk_group *group, int64_t until_ms);

/* In redrive.c. A redriven span's origin is one past its dead letter's offset. */

/* The dead letters that a group has yet to be given back, from what its row says. */
bsk_range bsk_not_redriven(const bsk_stored_stream *dead, uint64_t identity, uint64_t end);

void bsk_redrive_begin(bsk_group *group, const bsk_stored_stream *dead);
void bsk_redrive_fetch(bsk_group *group);
void bsk_redrive_finish(bsk_group *group, const bsk_span *span);

#endif
