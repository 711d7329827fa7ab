/* A consumer group: an ack tracker supplied from the log, and what is stored of its progress.
 *
 * Each offset is settled, or waits in the store (retry_queue.h, key_order.h), or is a gap in the
 * done set (done_set.h). Gaps are what is in memory: read ahead, or with consumers. They have no
 * history, and after a reload they are read from the log again. */
#ifndef BSK_BUS_SERVER_STREAM_GROUP_H
#define BSK_BUS_SERVER_STREAM_GROUP_H

#include "bus/server/ack_tracker.h"
#include "bus/server/stream/cursor.h"
#include "bus/server/stream/done_set.h"
#include "bus/server/stream/key_order.h"
#include "bus/server/stream/retry_queue.h"

/* Dead letters that were given back. The numbers are offsets in the dead-letter stream. */
typedef struct {
    uint64_t identity, end;
    uint64_t inherited_end; /* those below were there before the group was made */
    uint32_t round;
    bsk_ranges kept; /* below `end`, and not given back */
    bsk_done_set done;
    bsk_ranges unread;
    bsk_read *read;
    int64_t retry_ms;
} bsk_redrive_state;

/* What a consumer that never came back may have had in hand. Each goes out alone, and only after
 * its attempt is stored, since it may kill the process that holds the group too. */
typedef struct {
    uint64_t below;    /* the gaps below this offset */
    uint64_t others;   /* and so many redriven messages, and rows that were due */
    int64_t since_ms;  /* by this time of day */
    bsk_list charging; /* the one whose attempt is being stored */
    uint64_t write;
} bsk_suspects;

typedef struct bsk_group {
    bsk_entry entry;
    bsk_row row;
    bool is_being_put;    /* what changes now is part of the write that is being filled */
    bool is_new;          /* its row has yet to be stored */
    bool removed, erased; /* the second once a write has been begun that erases the row */
    uint64_t generation;
    bsk_pending_key prefix;
    bsk_pending_writes writes;
    bool has_gap_rows;           /* as loaded */
    bsk_buffer stored_consumers; /* as loaded: pairs of an id and a node */
    uint64_t consumers_written;  /* the tracker's `arrivals_and_departures` when they were listed */
    bool has_suspended;          /* a consumer may be waiting for its `admitting` write */

    bsk_filter *filter;    /* NULL if it has none */
    bool has_left_out;     /* messages since its row was last written */
    int64_t left_out_ms;   /* not before this is the row written for those alone */
    bool has_had_expiring; /* messages, since it was loaded */
    uint64_t expired;

    bsk_done_set done;
    uint64_t writing_floor, stored_floor; /* every offset below is settled */
    uint64_t handed_out_to;
    uint64_t others_handed_out, end_at_load; /* as loaded */
    bsk_cursor cursor;
    bsk_ack_tracker tracker;
    bsk_list ready; /* to go out before anything else */
    bool logs_turn; /* retries and new messages alternate */
    bsk_suspects suspects;

    bsk_backoff retry; /* as stored: 0 stands for the default */
    bsk_retry_queue retries;
    bsk_key_order order;
    bsk_dead_letters dead_letters;
    bsk_redrive_state redrive;
    uint64_t redriven_waiting; /* in retry rows and blocked rows */
    char name[];
} bsk_group;

typedef struct {
    bsk_tracked_consumer consumer;
    uint64_t admitting;       /* it is sent nothing before this write is stored */
    uint64_t wanted, writing; /* serials of Settles, to confirm once the row is stored */
    uint64_t lookups;         /* and once the look-ups up to this one are done */
    bool is_done;             /* the stream drains, and it has nothing in hand */
} bsk_member;

static inline bsk_channel *bsk_group_channel(const bsk_group *group) {
    return group->tracker.channel;
}

static inline int64_t bsk_group_wall_ms(const bsk_group *group) {
    return BSK_MAX(bsk_wall_ns(bsk_group_channel(group)->ctx->rt) / BSK_MS_NS, 0);
}

/* Has its row written, and has it served. */
static inline void bsk_group_changed(bsk_group *group) {
    bsk_row_changed(group->cursor.stream, &group->row);
    bsk_cursor_wake(&group->cursor);
}

/* So much waits to be written that it hands out nothing more. */
static inline bool bsk_group_is_congested(const bsk_group *group) {
    return group->dead_letters.weight + group->writes.ops.size + group->order.unwritten.size >
           bsk_group_channel(group)->config.max_unsettled / 4;
}

/* In group.c: handing messages out, and what becomes of them. */

/* Its filter must have been set. */
void bsk_group_init(bsk_group *group, bsk_stream *stream);

/* Settles the span for good, and takes it. */
void bsk_group_finish(bsk_group *group, bsk_span *span);

/* These take ids: see retry_rows.h. */
void bsk_group_mark_done(bsk_group *group, bsk_range ids);
bool bsk_group_is_done(const bsk_group *group, uint64_t id);

void bsk_group_report_lost(bsk_group *group, uint64_t count);

/* Offers the ack tracker the messages that `claim` names, of those that are about to go out. */
void bsk_group_match_in_memory(bsk_group *group, const bsk_span *claim);

/* How many of its unsettled messages no application has in hand. */
uint64_t bsk_group_untaken(const bsk_group *group);

/* Marks a redriven or retried message as a suspect, if there are any left. */
void bsk_group_suspect_other(bsk_group *group, bsk_span *span);

/* Whether it has suspects that no row shows. */
bool bsk_group_has_suspects(const bsk_group *group);

/* Closes the group's sessions, with no attempt counted, and drops its messages from memory. */
void bsk_group_reset(bsk_group *group, bsk_err code, const char *reason);

/* Frees the messages in memory, and leaves the cursor closed. */
void bsk_group_drop_messages(bsk_group *group);

void bsk_groups_wake(bsk_stream *stream);

/* Retention by age or size wants to trim to `wanted`. Returns how far it may now: a message that
 * waits for a retry must first become a dead letter. */
uint64_t bsk_groups_release_below(bsk_stream *stream, uint64_t wanted);

/* In members.c. */

bsk_err bsk_member_open(bsk_group *group, bsk_member *member, const bsk_open_mail *open,
                        bsk_opened_mail *answer);
void bsk_member_close(bsk_member *member, const bsk_close_mail *close_mail);
void bsk_member_settle(bsk_member *member, const bsk_settle_mail *settle);
void bsk_member_apply_verdict(bsk_member *member, const bsk_verdict_mail *verdict);

/* As the group's row is put in a write, once that is stored, and whenever the group is served. */
void bsk_members_write(bsk_group *group);
void bsk_members_stored(bsk_group *group);
void bsk_members_admit(bsk_group *group);

/* In group_row.c: making, loading, storing and removing. */

/* BSK_EINVAL unless the name will do, for the group and for its dead letters. */
bsk_err bsk_group_check_name(const bsk_stream *stream, bsk_bytes name);

/* These may run while the stream is loading, in this order. The last blocks. */
bsk_err bsk_group_new(bsk_stream *stream, bsk_bytes name, const Busker__V1__GroupRow *row,
                      bsk_group **out);
void bsk_group_scan_consumers(bsk_group *group, bsk_scan_batch *batch);
bool bsk_group_has_more_rows(const bsk_group *group);
bsk_err bsk_group_load_more_rows(bsk_group *group, const bsk_read_env *env);

/* In the channel's handler, before the group is used. */
void bsk_group_start(bsk_group *group);

/* With a NULL row, erases. */
void bsk_group_set_pending(bsk_group *group, const bsk_pending_key *key,
                           const ProtobufCMessage *row);

/* For a group that has been reset: begins a new generation, in which nothing waits. Returns whether
 * the old one leaves rows to be erased. */
bool bsk_group_renew(bsk_group *group);

/* Every group has stored an ack for each offset below this; 0 if there is no group. */
uint64_t bsk_groups_stored_floor(const bsk_stream *stream);

/* No unsettled message that waits in the store has a lower offset. */
uint64_t bsk_lowest_waiting(const Busker__V1__GroupRow *row);

void bsk_groups_free(bsk_stream *stream);

/* In redrive.c. A redriven span's origin is its id. */

/* How many of those dead letters a group has yet to be given back. */
uint64_t bsk_not_redriven(const bsk_redrive_state *redrive, const bsk_stored_stream *dead,
                          bsk_range offsets);

void bsk_redrive_begin(bsk_group *group, const bsk_stored_stream *dead, bsk_range offsets);

/* Has all that is not done read again. */
void bsk_redrive_rewind(bsk_group *group);
void bsk_redrive_fetch(bsk_group *group);

/* Whether an id is of a dead letter that was given back from the present dead-letter stream. */
static inline bool bsk_redrive_has(const bsk_redrive_state *redrive, uint64_t id) {
    uint64_t offset = bsk_dead_offset(id);
    return id == bsk_redriven_id(redrive->round, offset) && offset < redrive->end;
}

void bsk_redrive_mark_done(bsk_group *group, bsk_range offsets);
void bsk_redrive_free(bsk_redrive_state *redrive, const bsk_allocator *mem);

#endif
