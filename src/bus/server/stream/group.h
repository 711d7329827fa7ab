/* A consumer group: an ack tracker fed from the log, which stores the ranges that it has acked.
 * What is out, failed or blocked is only in memory; after a reload it is simply read again. */
#ifndef BSK_BUS_SERVER_STREAM_GROUP_H
#define BSK_BUS_SERVER_STREAM_GROUP_H

#include "base/heap.h"
#include "bus/server/ack_tracker.h"
#include "bus/server/stream/key_order.h"

/* Dead letters that were given back. The numbers are offsets in the dead-letter stream. */
typedef struct {
    uint64_t identity, end;
    bsk_ranges done;
    uint64_t next;       /* the first that has yet to be read */
    uint64_t request_id; /* of the read in progress, or 0 */
    bool progressed;     /* by that read */
    size_t weight;       /* of those read and not done */
    int64_t retry_ms;
} bsk_redrive_state;

typedef struct {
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
    bsk_list
        dead_letter_writes; /* retries that the dead-letter stream has yet to confirm, by number */
    bsk_heap unburied;      /* those that wait to be sent there, by offset */
    size_t dead_letter_write_count;
    size_t dead_letter_write_limit; /* on that count; 0 for none */
    int64_t dead_letter_write_ms;   /* none is sent before this */
    size_t retry_entry_weight;
    bsk_producer *dead_letter_producer;
    bsk_redrive_state redrive;
    char name[];
} bsk_group;

typedef struct {
    bsk_tracked_consumer holder;
    uint64_t wanted, writing; /* serials of Settles, to confirm once the row is stored */
} bsk_member;

bsk_err bsk_group_new(bsk_stream *stream, bsk_bytes name, const Busker__V1__GroupRow *row,
                      bsk_group **out);

/* Dismisses its consumers, with no attempt counted, and forgets all that is unsettled. */
void bsk_group_reset(bsk_group *group, bsk_err code, const char *reason);

/* BSK_EINVAL unless the name will do, for the group and for its dead letters. */
bsk_err bsk_group_check_name(const bsk_stream *stream, bsk_bytes name);

bsk_err bsk_member_open(bsk_group *group, bsk_member *member, const bsk_open_mail *open);
void bsk_member_close(bsk_member *member, const bsk_close_mail *farewell);
void bsk_member_settle(bsk_member *member, const bsk_settle_mail *settle);
void bsk_member_judge(bsk_member *member, const bsk_verdict_mail *verdict);

/* The span has been dealt with for good. This frees it. */
void bsk_group_finish(bsk_group *group, bsk_span *span);

void bsk_groups_wake(bsk_stream *stream);
void bsk_groups_free(bsk_stream *stream);

/* Every group has stored an ack for each offset below this; 0 if there is no group. */
uint64_t bsk_groups_stored_floor(const bsk_stream *stream);

/* In retries.c: failed messages, waiting for a retry or on their way to the dead letters. */

/* Takes the span. With a negative delay, its messages go to the dead letters. */
void bsk_group_retry_later(bsk_group *group, bsk_span *span, bsk_bytes reason, int64_t delay_ms);
void bsk_group_run_retries(bsk_group *group);
void bsk_group_dead_letter_written(bsk_group *group, const bsk_outcome *outcome);
void bsk_group_free_retries(bsk_group *group);

enum { BSK_DEAD_ADDRESS_SIZE = 2 * (BSK_ADDRESS_MAX + 1) + sizeof ".dead." };
void bsk_dead_letter_address(bsk_bytes stream, bsk_bytes group,
                             char out[static BSK_DEAD_ADDRESS_SIZE]);

/* In redrive.c. A redriven span's origin is one past its dead letter's offset. */

/* The dead letters that a group has yet to be given back, from what its row says. */
bsk_range bsk_not_redriven(const bsk_stored_stream *dead, uint64_t identity, uint64_t end);

void bsk_redrive_begin(bsk_group *group, const bsk_stored_stream *dead);
void bsk_redrive_fetch(bsk_group *group);
void bsk_redrive_hear(bsk_group *group, const bsk_log_reader_report *report);
void bsk_redrive_finish(bsk_group *group, const bsk_span *span);

#endif
