/* Planning a write that depends on the side tables.
 *
 * The plan is made on a pool's thread, between two writes, so what it reads is current. It puts its
 * rows in the write, and decides what becomes of each message. Nothing of it takes effect, even in
 * memory, until that write is stored. In order, it
 *   1. takes into the latest values what the log has gained (latest.c),
 *   2. moves the delayed messages that are due to the log (delays.c),
 *   3. merges runs of ids, and drops the ids whose window has passed (id_merges.c),
 *   4. withdraws a delayed message, if that has been asked, and
 *   5. judges the publishers' messages (plan.c).
 * The first four are its upkeep, for which a write is made even if nobody publishes. */
#ifndef BSK_BUS_SERVER_STREAM_PLAN_H
#define BSK_BUS_SERVER_STREAM_PLAN_H

#include "bus/server/stream/appends.h"
#include "bus/server/stream/log_reader.h"
#include "bus/server/stream/row_cache.h"

/* Delayed messages that go into the log as one record. */
typedef struct {
    bsk_batch *batch;
    uint64_t producer;
} bsk_due_record;

/* Neighbouring messages that go into one row of the table "delayed". */
typedef struct {
    bsk_slice slice;
    uint64_t producer;
    int64_t due_ms, expires_ms;
} bsk_delayed_run;

/* An id that the write reads or takes. Its `since_ms` is 0 if it is not stored. */
typedef struct {
    bsk_entry entry;
    bsk_stored_id id;
    bool is_new; /* the write stores it */
} bsk_planned_id;

typedef struct bsk_plan {
    bsk_change *change;
    bsk_bytes address;
    bsk_list appends; /* a copy of the stream's list, which is not changed meanwhile */
    int64_t now_ms;   /* since 1970 */
    uint64_t log_start, log_end;
    bool indexes, moves_due, sweeps, cancels; /* the upkeep that it is to do */
    bsk_plan_step step;                       /* the one that it has reached */

    /* As they will be after the write. */
    bsk_side_state state;
    int64_t next_due_ms;
    bsk_buffer id_runs; /* once `has_id_runs` */
    bsk_cancellation cancellation;
    uint64_t next_offset;

    bsk_id_index *id_index; /* the stream's */
    bsk_table ids;          /* of bsk_planned_id */
    bool has_id_runs, has_merged;
    bsk_row_cache schedules, latest;
    bool has_expectations;
    uint64_t indexed; /* messages */
    bsk_buffer due;   /* of bsk_due_record; they come first in the write */
    bsk_delayed_run run;
    size_t appends_judged; /* the rest wait for the next write */
} bsk_plan;

static inline size_t bsk_plan_due_count(const bsk_plan *plan) {
    return plan ? plan->due.size / sizeof(bsk_due_record) : 0;
}

static inline const bsk_due_record *bsk_plan_due_at(const bsk_plan *plan, size_t index) {
    return (const bsk_due_record *)(const void *)plan->due.data + index;
}

/* In upkeep.c: the stream's side, in the channel's handler. */

/* Whether there is upkeep to do now. If it is for later, the stream is woken then. */
bool bsk_upkeep_is_due(bsk_stream *stream);

/* Whether the stream must stay loaded for upkeep that is still to come. */
bool bsk_upkeep_remains(const bsk_stream *stream);

/* Plans the write in progress, which has taken its appends, and then calls bsk_stream_submit. */
void bsk_plan_start(bsk_stream *stream);

/* After every write, whether it had a plan or not. `refusal` is NULL if it was stored. */
void bsk_plan_end(bsk_stream *stream, const bsk_write *refusal);

/* Between writes. Their rows are erased afterwards. */
void bsk_stream_drop_latest(bsk_stream *stream);
void bsk_stream_drop_side_tables(bsk_stream *stream);

void bsk_side_free(bsk_stream *stream);

/* The rest runs on the pool's thread, and blocks if it is given `env`. */

/* In plan.c. */
bsk_err bsk_plan_run(bsk_plan *plan, const bsk_read_env *env);

/* Gives the slice's messages the next offsets, which later expectations must see. */
void bsk_plan_append(bsk_plan *plan, bsk_slice slice);

/* In ids.c. The first finds or adds a sender's id; NULL if there is no memory. */
bsk_planned_id *bsk_plan_id(bsk_plan *plan, const char *sender, bsk_bytes id);
bool bsk_id_is_within_window(const bsk_plan *plan, const bsk_stored_id *id);
void bsk_id_take(bsk_planned_id *planned, uint64_t offset, int64_t since_ms);
bsk_id_table bsk_ids_of(const bsk_plan *plan, const bsk_read_env *env);

/* The first fills in `id_runs`, the second looks up the ids that have been added, and the third
 * adds those that have been taken to the write. */
bsk_err bsk_ids_load(bsk_plan *plan, const bsk_read_env *env);
bsk_err bsk_ids_fetch(bsk_plan *plan, const bsk_read_env *env);
bsk_err bsk_ids_finish(bsk_plan *plan, const bsk_read_env *env);

/* In id_merges.c. The second gives the stream's next `sweep_ms`. */
bsk_err bsk_ids_merge(bsk_plan *plan, const bsk_read_env *env, size_t messages);
int64_t bsk_ids_next_merge_ms(const bsk_plan *plan);

/* In delays.c. */
bsk_cached_row *bsk_schedule_row(bsk_plan *plan, bsk_bytes sender, bsk_bytes name);
bsk_err bsk_delays_move_due(bsk_plan *plan, const bsk_read_env *env);
bsk_err bsk_delays_cancel(bsk_plan *plan, const bsk_read_env *env);

/* Stores a slice of one message, and returns when it is due. `schedule` is its name's row, or NULL.
 * Call the second after the last. */
int64_t bsk_delay(bsk_plan *plan, bsk_slice one, uint64_t producer,
                  const bsk_append_options *options, bsk_cached_row *schedule);
void bsk_delays_finish(bsk_plan *plan);

/* In latest.c. A row's first number is its offset. */
bsk_cached_row *bsk_latest_row(bsk_plan *plan, bsk_bytes key);
bsk_err bsk_latest_index(bsk_plan *plan, const bsk_read_env *env);

/* Notes, for the expectations that follow in this write, a message that is being appended. */
void bsk_latest_note(bsk_plan *plan, bsk_bytes meta, uint64_t offset);

#endif
