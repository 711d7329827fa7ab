/* A stream: one channel actor that owns a log in the store, the log's consumer groups, and what it
 * remembers of producers. This folder may use the store and the rest of bus/server.
 *
 * The stream has one write with the store's writer at a time, and whatever comes meanwhile joins
 * the next. Nothing is confirmed, or shown to a reader, until its write is back. If a write's
 * result is in doubt the channel ends, and its successor takes a new epoch and reloads. All of this
 * runs on a worker thread; only reads of the store, which block, run on a pool (log_reader.h). */
#ifndef BSK_BUS_SERVER_STREAM_STREAM_H
#define BSK_BUS_SERVER_STREAM_STREAM_H

#include "bus/server/span.h"
#include "bus/server/stream/id_index.h"
#include "bus/server/stream/identity_history.h"
#include "bus/server/stream/side_tables.h"
#include "bus/server/stream/tables.h"
#include "bus/server/stream/timeline.h"
#include "store/fenced_writer.h"
#include <busker/send.h>

typedef struct bsk_stream bsk_stream;
typedef struct bsk_read bsk_read; /* see log_reader.h */

/* A row of the store that the stream holds in memory. */
typedef struct bsk_row {
    void (*put)(bsk_stream *stream, struct bsk_row *row, bsk_change *change);
    void (*stored)(bsk_stream *stream, struct bsk_row *row); /* optional */
    bsk_item dirty, writing;
} bsk_row;

/* The identity that readers are given while there is no stream. Real ones are odd. */
enum { BSK_NO_STREAM_YET = 2 };

typedef enum {
    BSK_EXISTS,
    BSK_ABSENT,    /* it has no row and no lease */
    BSK_CLAIMED,   /* it has taken the lease, and is checking that there is still no row */
    BSK_UNSTORED,  /* it has an identity, which is not stored yet */
    BSK_RELEASING, /* it took the lease and found nothing to load, so it gives the lease back */
} bsk_existence;

typedef struct {
    uint64_t wanted;     /* by retention or an operator */
    uint64_t ready_to;   /* the record at this offset has been looked at */
    bsk_slice rest;      /* of that record, if it begins earlier; the batch is ours */
    uint64_t producer;   /* of that record */
    int64_t time_ns;     /* likewise */
    uint64_t writing_to; /* by the write in progress, or 0 */
    bsk_read *read;
    int64_t retry_ms; /* if not 0, that record could not be read */
} bsk_trim_state;

/* See old_generations.c. */
typedef struct {
    bsk_buffer generations;
    size_t table;    /* the one that is being cleared of the first one's rows */
    bsk_buffer keys; /* of such rows, to be erased */
    bsk_row erasures;
    bsk_read *read;
    int64_t resume_ms;
} bsk_old_generations;

/* A request to withdraw a delayed message. */
typedef struct {
    char name[BSK_NAME_MAX + 1], sender[BSK_SENDER_MAX + 1];
    bool or_any_sender;
    bool done;
    bsk_error result;
} bsk_cancellation;

/* The steps of a plan: see plan.h. Those before the last are its upkeep. */
typedef enum {
    BSK_STEP_INDEX,
    BSK_STEP_MOVE_DUE,
    BSK_STEP_SWEEP,
    BSK_STEP_CANCEL,
    BSK_STEP_JUDGE,
} bsk_plan_step;

typedef struct {
    bsk_side_state state;
    struct bsk_plan *plan;          /* of the write in progress, or NULL */
    bsk_cancellation *cancellation; /* one at a time, or NULL */
    int64_t next_due_ms;            /* since 1970; no delayed message is due earlier */
    bsk_id_index ids;
    uint64_t latest_wanted; /* a reader waits for `latest_end` to reach this */
    int64_t index_ms;       /* it is to catch up by then anyway */
    size_t unindexed_bytes;
    /* A step that fails pauses alone, so that damage to one table holds up no other. */
    int64_t resume_ms[BSK_STEP_JUDGE]; /* 0 once it has worked again */
    bsk_error index_failure;
    bool may_have_delayed; /* a write that is in doubt may have stored the first one */
} bsk_side;

struct bsk_stream {
    bsk_channel base;
    bsk_bytes address;
    bsk_list reads;
    /* While the stream is loading, another thread fills in most of the fields below. */
    enum {
        BSK_STREAM_NEW,
        BSK_STREAM_PROBING,
        BSK_STREAM_CLAIMING,
        BSK_STREAM_LOADING,
        BSK_STREAM_SERVING,
    } stage;
    bsk_list pending_opens;
    bool retry_opens; /* something that a pending open may be waiting for has happened */

    bool for_retention; /* it was loaded to enforce retention, and not for a client */
    int64_t unload_ms;  /* 0 unless it has been idle since its last Open */

    bsk_log_extent log;    /* its bytes are not kept up */
    bool follows;          /* a partition's log */
    uint64_t reported_end; /* of that log; this too may be touched while it is loading */
    int64_t poll_ms;       /* when to ask the store where that log ends */
    uint64_t identity;
    bsk_identity_history identity_history;
    bsk_existence existence;
    uint64_t probes_begun, probes_done;
    uint64_t forward_id;
    bool awaits_forward_id;
    enum { BSK_KEPT, BSK_TO_REMOVE, BSK_BEING_REMOVED, BSK_REMOVED } removal;
    bool removal_is_stored; /* its row says so, and the removal can no longer be given up */
    bool resumes_removal;   /* its row says so, and no operator waits for the result */
    Busker__V1__Retention retention;
    bsk_row own_row;

    bsk_timeline timeline;
    bsk_timeline next_timeline; /* while the write in progress changes it */
    bool changes_timeline;
    int64_t break_ns; /* of a break in that write, or 0 */

    bsk_list dirty_rows, writing_rows;
    bsk_list queued, writing; /* appends */
    struct {
        size_t records, bytes;
        int64_t time_ns;
        bool has_results_row;
    } appending;              /* by the write in progress */
    bsk_fenced_writer writer; /* with no epoch if the stream is absent, or the store was full */
    bool must_write;          /* even an empty write, to check that it still owns the lease */
    int64_t check_ms;         /* if not 0, it must make such a write by then */
    int64_t refused_until_ms; /* rows wait this long after a refusal */
    bool messages_refused;
    bsk_error refusal; /* it has a code if the last write was refused with no messages in it */

    bsk_table producers, names;
    size_t connected_producers;
    size_t orphaned; /* the weight that closed sessions have left to be written */
    uint64_t forgotten_below;
    bsk_row producers_row;
    uint64_t loaded_checkpoint; /* the offset that the row was good for, at the load */
    size_t records_since_checkpoint, bytes_since_checkpoint; /* since that row was written */
    bsk_range results_rows;                                  /* the serials of those in the store */
    uint64_t results_rows_erased; /* by the write in progress, below this */
    bsk_side side;

    bsk_table groups;
    bsk_old_generations old;
    bsk_list cursors;
    bsk_list ready_cursors; /* to be served at the end of this handler */
    uint32_t consumers;

    bsk_trim_state trim;
    bool retention_due;
    bsk_read *retention_read;
    int64_t retention_ms; /* not before */
    int64_t expiry_ms;    /* when the oldest message may be too old */
};

static inline bool bsk_row_is_stored(const bsk_stream *stream, const bsk_row *row) {
    return !bsk_list_has(&stream->dirty_rows, &row->dirty) &&
           !bsk_list_has(&stream->writing_rows, &row->writing);
}

static inline void bsk_row_changed(bsk_stream *stream, bsk_row *row) {
    if (!bsk_list_has(&stream->dirty_rows, &row->dirty))
        bsk_list_append(&stream->dirty_rows, &row->dirty);
}

static inline bool bsk_retention_is_set(const Busker__V1__Retention *rules) {
    return rules->age_ms || rules->bytes || rules->acked;
}

/* In commits.c. */
void bsk_stream_write(bsk_stream *stream);
void bsk_stream_submit(bsk_stream *stream); /* once the write has its plan, if it needs one */
void bsk_stream_written(bsk_stream *stream, const bsk_write *write);
void bsk_stream_fix_forward_id(bsk_stream *stream);

/* In trim.c. A trim is wanted, then made ready, then added to a write. */
void bsk_stream_set_retention(bsk_stream *stream, const Busker__V1__Retention *rules);
void bsk_stream_enforce_retention(bsk_stream *stream);
void bsk_trim_prepare(bsk_stream *stream);
bool bsk_trim_is_ready(const bsk_stream *stream);
void bsk_trim_add(bsk_stream *stream, bsk_change *change);
void bsk_trim_stored(bsk_stream *stream);

/* A group is about to need the messages from `offset` on, which a trim by acks may be about to
 * remove. Call it only while no trim is being written. */
void bsk_trim_hold_back(bsk_stream *stream, uint64_t offset);

/* In existence.c. */
uint64_t bsk_stream_random_id(const bsk_stream *stream);
void bsk_stream_probe(bsk_stream *stream);
void bsk_stream_found_no_row(bsk_stream *stream);
void bsk_stream_own_row_stored(bsk_stream *stream);

/* Has the channel end if another node has taken the stream, or made it. */
void bsk_stream_check_ownership(bsk_stream *stream);
void bsk_stream_check_ownership_if_due(bsk_stream *stream);

/* In admin_commands.c. */
void bsk_stream_begin_removal(bsk_stream *stream);

/* In load.c. Another thread has the stream to itself until the stage is BSK_STREAM_SERVING. */
void bsk_stream_load(bsk_stream *stream);
enum { BSK_LOAD_TAG = 2 }; /* of the loader's answer; the stream's own reads have BSK_READ_TAG */
void bsk_stream_on_loader_answer(bsk_stream *stream, bsk_msg answer);

/* For the loader: reads the rows and the extent of each stream. Blocks. */
enum { BSK_STREAMS_PER_LOAD = 128 };
bsk_err bsk_streams_read_together(bsk_stream *const *streams, size_t count);

/* A partition's log exists once its application does. Blocks. */
bsk_err bsk_stream_exists(bsk_store *store, const bsk_allocator *mem, bsk_bytes address, bool *out);

/* Calls visit with the address of each stream that has rules of retention, ids, delayed messages
 * or an unfinished removal, and so has work to do with no client. Blocks. */
bsk_err bsk_streams_with_retention(bsk_store *store, const bsk_allocator *mem,
                                   bsk_err (*visit)(void *user, bsk_bytes address), void *user);

/* In idle.c. */
size_t bsk_stream_stay_loaded(bsk_channel *channel);

/* In admission.c: opens wait until what they need is stored. */
bsk_err bsk_stream_queue_open(bsk_channel *channel, const bsk_open_mail *open, bsk_caller caller);
void bsk_stream_retry_pending_opens(bsk_stream *stream);
void bsk_stream_refuse_pending_opens(bsk_stream *stream, bsk_err code, const char *reason);

/* Has the router load a stream, whose retention must go on with no client. */
bsk_err bsk_stream_load_for_retention(bsk_ctx *from, bsk_pid router, bsk_bytes address);

#endif
