/* A stream's delayed messages: rows in order of their due time, of which only the first one's time
 * is in memory. A row is erased in the write that appends its messages. */
#include "bus/server/stream/plan.h"

#include "bus/server/stream/pending_table.h"

enum { MOVED_BYTES = 4 << 20 }; /* in one write */

bsk_cached_row *bsk_schedule_row(bsk_plan *plan, bsk_bytes sender, bsk_bytes name) {
    bsk_side_key key;
    bsk_schedule_key(&key, plan->address, plan->state.generation, name, sender);
    return bsk_row_cache_add(&plan->schedules, &key);
}

/* Storing. */

void bsk_delays_finish(bsk_plan *plan) {
    const bsk_delayed_run *run = &plan->run;
    if (!run->slice.count) return;
    bsk_side_key key;
    bsk_delayed_key(&key, plan->address, plan->state.generation, run->due_ms,
                    plan->state.delayed_serial++);
    bsk_record_head head = {.producer = run->producer, .expires_ms = run->expires_ms};
    bsk_bytes value = bsk_record_encode(plan->change, run->slice, head);
    bsk_change_add(plan->change,
                   (bsk_op){BSK_OP_PUT, bsk_text(BSK_DELAYED_TABLE),
                            .key = bsk_change_copy(plan->change, bsk_side_bytes(&key)),
                            .value = value});
    plan->change->write.message_bytes += value.size;
    plan->next_due_ms = plan->state.delayed ? BSK_MIN(plan->next_due_ms, run->due_ms) : run->due_ms;
    plan->state.delayed += run->slice.count;
    plan->run.slice.count = 0;
}

static void withdraw(bsk_plan *plan, bsk_cached_row *schedule) {
    bsk_side_key key;
    bsk_delayed_key(&key, plan->address, plan->state.generation, (int64_t)schedule->numbers[0],
                    schedule->numbers[1]);
    bsk_change_erase(plan->change, BSK_DELAYED_TABLE, bsk_side_bytes(&key));
    bsk_row_cache_erase(&plan->schedules, schedule);
    plan->state.delayed--;
}

static bool continues(const bsk_delayed_run *run, const bsk_delayed_run *next) {
    return run->slice.count && run->slice.batch == next->slice.batch &&
           run->slice.first + run->slice.count == next->slice.first &&
           run->due_ms == next->due_ms && run->expires_ms == next->expires_ms;
}

int64_t bsk_delay(bsk_plan *plan, bsk_slice one, uint64_t producer,
                  const bsk_append_options *options, bsk_cached_row *schedule) {
    /* `now_ms` is rounded down, and a message must not be early. */
    int64_t asked_ms = options->delay_ms ? plan->now_ms + 1 + (int64_t)options->delay_ms
                                         : BSK_OR((int64_t)options->at_ms, plan->now_ms);
    bsk_delayed_run next = {one, producer, .due_ms = BSK_MAX(asked_ms, plan->now_ms)};
    if (options->lifetime_ms) next.expires_ms = asked_ms + (int64_t)options->lifetime_ms;
    if (!schedule && continues(&plan->run, &next)) {
        plan->run.slice.count++;
        return next.due_ms;
    }
    bsk_delays_finish(plan);
    plan->run = next;
    if (!schedule) return next.due_ms;
    if (schedule->present) withdraw(plan, schedule);
    bsk_row_cache_put_numbers(&plan->schedules, schedule, (uint64_t)next.due_ms,
                              plan->state.delayed_serial);
    bsk_delays_finish(plan); /* it has a row to itself, so that it can be withdrawn */
    return next.due_ms;
}

/* Moving to the log. */

typedef struct {
    bsk_plan *plan;
    const bsk_allocator *mem;
    bsk_open_batch record;
    bsk_due_record first; /* the first row in `record`, which the rest are like */
    size_t weight;
    bool stopped;
} moving;

static bsk_err seal_record(moving *move) {
    if (!move->record.count) return BSK_OK;
    bsk_due_record sealed = {.producer = move->first.producer};
    bsk_err err = bsk_open_batch_seal(&move->record, move->mem, &sealed.batch);
    if (err) return err;
    memcpy(sealed.batch->sender, move->first.batch->sender, sizeof sealed.batch->sender);
    bsk_batch_set_producer(sealed.batch, move->first.batch->producer);
    sealed.batch->expires_ms = move->first.batch->expires_ms;
    err = bsk_buffer_append(&move->plan->due, move->mem, BSK_KEY(sealed));
    if (err) bsk_batch_unref(sealed.batch);
    return err;
}

static bool fits_record(const moving *move, bsk_batch *row) {
    const bsk_batch *first = move->first.batch;
    return move->record.count && first->expires_ms == row->expires_ms &&
           strcmp(first->sender, row->sender) == 0 &&
           bsk_bytes_equal(bsk_buf_bytes(first->producer), bsk_buf_bytes(row->producer)) &&
           bsk_open_batch_weight(&move->record) + bsk_slice_weight(bsk_whole(row)) <=
               BSK_BATCH_BYTES;
}

/* Frees the messages' names, and gives their ids their offsets. */
static bsk_err update_rows_of(bsk_plan *plan, const bsk_batch *row) {
    for (uint32_t i = 0; i < row->count; i++) {
        bsk_append_options options = bsk_append_options_of(bsk_batch_meta(row, i));
        if (bsk_append_options_check(&options)) return bsk_wrap(BSK_EDAMAGED, "a delayed message");
        bsk_planned_id *id = options.id.size ? bsk_plan_id(plan, row->sender, options.id) : NULL;
        if (id) bsk_id_take(id, plan->next_offset + i, plan->now_ms);
        bsk_cached_row *schedule =
            options.schedule.size ? bsk_schedule_row(plan, bsk_text(row->sender), options.schedule)
                                  : NULL;
        if (schedule) bsk_row_cache_erase(&plan->schedules, schedule);
    }
    return BSK_OK;
}

static bsk_err add_to_record(moving *move, bsk_due_record row) {
    bsk_plan *plan = move->plan;
    bsk_err err = update_rows_of(plan, row.batch);
    if (!err && !fits_record(move, row.batch)) {
        err = seal_record(move);
        bsk_batch_unref(move->first.batch);
        move->first = (bsk_due_record){bsk_batch_ref(row.batch), row.producer};
    }
    plan->next_offset += row.batch->count;
    plan->state.delayed -= BSK_MIN(row.batch->count, plan->state.delayed);
    move->weight += bsk_slice_weight(bsk_whole(row.batch));
    return err ? err : bsk_open_batch_add_slice(&move->record, move->mem, bsk_whole(row.batch));
}

static bsk_err move_row(void *user, bsk_bytes key, bsk_bytes rest, bsk_bytes value) {
    moving *move = user;
    bsk_plan *plan = move->plan;
    plan->next_due_ms = (int64_t)bsk_pending_number(rest, 0);
    move->stopped = plan->next_due_ms > plan->now_ms || move->weight >= MOVED_BYTES;
    if (move->stopped) return BSK_OK;
    bsk_change_erase(plan->change, BSK_DELAYED_TABLE, key);
    bsk_record_head head;
    bsk_batch *batch;
    bsk_err err = bsk_record_row_decode(move->mem, value, &head, &batch);
    if (!err) err = add_to_record(move, (bsk_due_record){batch, head.producer});
    bsk_batch_unref(batch);
    return err;
}

bsk_err bsk_delays_move_due(bsk_plan *plan, const bsk_read_env *env) {
    bsk_side_key prefix, from;
    bsk_delayed_prefix(&prefix, plan->address, plan->state.generation);
    bsk_delayed_key(&from, plan->address, plan->state.generation, plan->next_due_ms, 0);
    moving move = {.plan = plan, .mem = env->mem};
    bsk_err err = bsk_scan_side_table(
        env->store, (bsk_side_scan){BSK_DELAYED_TABLE, bsk_side_bytes(&prefix),
                                    bsk_side_bytes(&from), move_row, &move, &move.stopped});
    if (!err) err = seal_record(&move);
    if (!err && plan->ids.count) err = bsk_ids_load(plan, env);
    if (!move.stopped) plan->state.delayed = 0;
    bsk_batch_unref(move.first.batch);
    bsk_open_batch_free(&move.record, env->mem);
    return err;
}

/* Cancelling. */

typedef struct {
    bsk_side_key key;
    unsigned count;
    bool stopped;
} holders;

static bsk_err note_holder(void *user, bsk_bytes key, bsk_bytes rest, bsk_bytes value) {
    (void)rest, (void)value;
    holders *found = user;
    found->stopped = ++found->count > 1;
    return bsk_side_key_copy(&found->key, key);
}

static bsk_err fetch_schedule(bsk_plan *plan, const bsk_read_env *env, const bsk_side_key *key,
                              bsk_cached_row **out) {
    *out = bsk_row_cache_add(&plan->schedules, key);
    return *out ? bsk_row_cache_fetch(&plan->schedules, env->store) : bsk_no_memory();
}

bsk_err bsk_delays_cancel(bsk_plan *plan, const bsk_read_env *env) {
    bsk_cancellation *asked = &plan->cancellation;
    bsk_bytes name = bsk_text(asked->name);
    bsk_side_key key;
    bsk_cached_row *row;
    holders found = {0};
    bsk_schedule_key(&key, plan->address, plan->state.generation, name, bsk_text(asked->sender));
    bsk_err err = fetch_schedule(plan, env, &key, &row);
    if (!err && !row->present && asked->or_any_sender) {
        bsk_schedule_key(&key, plan->address, plan->state.generation, name, (bsk_bytes){0});
        err = bsk_scan_side_table(env->store,
                                  (bsk_side_scan){BSK_DELAYED_TABLE, bsk_side_bytes(&key),
                                                  .visit = note_holder, &found, &found.stopped});
        if (!err && found.count == 1) err = fetch_schedule(plan, env, &found.key, &row);
    }
    if (err) return err;
    if (row->present) withdraw(plan, row);
    else if (found.count > 1)
        asked->result = bsk_error_of(
            bsk_fail(BSK_EINVAL, "several senders have scheduled '%s': say whose", asked->name));
    else
        asked->result = bsk_error_of(bsk_fail(
            BSK_ENOTFOUND, "nothing waits under the name '%s': it may be too late", asked->name));
    return BSK_OK;
}
