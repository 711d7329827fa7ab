/* Judging each message of a planned write: is it a duplicate, in conflict, delayed or appended? */
#include "bus/server/stream/plan.h"

static bsk_append_options options_at(const bsk_append *append, uint32_t index) {
    return bsk_append_options_of(bsk_batch_meta(append->slice.batch, append->slice.first + index));
}

void bsk_plan_append(bsk_plan *plan, bsk_slice slice) {
    for (uint32_t i = 0; plan->has_expectations && i < slice.count; i++)
        bsk_latest_note(plan, bsk_batch_meta(slice.batch, slice.first + i), plan->next_offset + i);
    plan->next_offset += slice.count;
}

/* The rows that one message depends on; each is NULL if it does not. */
typedef struct {
    bsk_planned_id *id;
    bsk_cached_row *schedule, *latest;
} message_rows;

static bsk_err rows_of(bsk_plan *plan, const bsk_append *append, const bsk_append_options *options,
                       message_rows *out) {
    const char *sender = append->slice.batch->sender;
    *out = (message_rows){0};
    if (options->id.size) out->id = bsk_plan_id(plan, sender, options->id);
    if (options->schedule.size)
        out->schedule = bsk_schedule_row(plan, bsk_text(sender), options->schedule);
    if (options->expect && plan->state.latest_generation)
        out->latest = bsk_latest_row(plan, options->key);
    return plan->change->incomplete ? bsk_no_memory() : BSK_OK;
}

/* While the latest values lag behind the log, no expectation can be judged. Nor may the log grow
 * faster than they catch up. */
static size_t count_ready_appends(const bsk_plan *plan) {
    bool lags = plan->indexes && plan->state.latest_end < plan->log_end;
    size_t count = 0;
    uint64_t messages = 0;
    BSK_FOR_EACH (bsk_append, append, &plan->appends, item) {
        if (lags && (append->expects || messages > plan->indexed / 2)) break;
        messages += append->slice.count;
        count++;
    }
    return count;
}

static bsk_err fetch_rows(bsk_plan *plan, const bsk_read_env *env) {
    size_t left = plan->appends_judged;
    bsk_err err = BSK_OK;
    BSK_FOR_EACH (bsk_append, append, &plan->appends, item) {
        if (!left--) break;
        for (uint32_t i = 0; !err && append->has_options && i < append->slice.count; i++) {
            bsk_append_options options = options_at(append, i);
            err = rows_of(plan, append, &options, &(message_rows){0});
        }
    }
    if (!err) err = bsk_ids_fetch(plan, env);
    if (!err) err = bsk_row_cache_fetch(&plan->schedules, env->store);
    return err ? err : bsk_row_cache_fetch(&plan->latest, env->store);
}

/* The id comes first, so that repeating a message that was stored is no conflict. */
static bsk_result judge(bsk_plan *plan, const bsk_append *append, uint32_t index,
                        const bsk_append_options *options, message_rows rows) {
    bsk_result result = {append->first + index, 1, BSK_RESULT(STORED), BSK_NO_OFFSET};
    bsk_slice one = bsk_subslice(append->slice, index, 1);
    uint64_t latest = rows.latest && rows.latest->present ? rows.latest->numbers[0] : BSK_NO_OFFSET;
    if (options->position_only) {
        result.kind = BSK_RESULT(DELAYED);
    } else if (rows.id && bsk_id_is_within_window(plan, &rows.id->id)) {
        result.kind = BSK_RESULT(DUPLICATE);
        result.offset = rows.id->id.end - 1;
    } else if (options->expect && (!rows.latest || options->expect != bsk_expectation(latest))) {
        result.kind = rows.latest ? BSK_RESULT(CONFLICT) : BSK_RESULT(NO_LATEST);
        result.offset = latest;
    } else if (bsk_is_delayed(options)) {
        result.kind = BSK_RESULT(DELAYED);
        int64_t due_ms = bsk_delay(plan, one, append->producer, options, rows.schedule);
        if (rows.id) bsk_id_take(rows.id, BSK_NO_OFFSET, due_ms);
    } else {
        result.offset = plan->next_offset;
        bsk_plan_append(plan, one);
        if (rows.id) bsk_id_take(rows.id, result.offset, plan->now_ms);
    }
    return result;
}

static bsk_err judge_append(bsk_plan *plan, const bsk_allocator *mem, bsk_append *append) {
    if (!append->has_options) bsk_plan_append(plan, append->slice);
    bsk_err err = BSK_OK;
    for (uint32_t i = 0; !err && append->has_options && i < append->slice.count; i++) {
        bsk_append_options options = options_at(append, i);
        message_rows rows;
        err = rows_of(plan, append, &options, &rows);
        if (!err)
            err = bsk_results_add(&append->results, mem, judge(plan, append, i, &options, rows));
    }
    return err;
}

static bsk_err judge_appends(bsk_plan *plan, const bsk_allocator *mem) {
    /* Only now are the expected keys' rows in the cache, where the due messages must show. */
    plan->next_offset = plan->log_end;
    for (size_t i = 0; i < bsk_plan_due_count(plan); i++)
        bsk_plan_append(plan, bsk_whole(bsk_plan_due_at(plan, i)->batch));
    size_t left = plan->appends_judged;
    bsk_err err = BSK_OK;
    BSK_FOR_EACH (bsk_append, append, &plan->appends, item) {
        if (err || !left--) break;
        err = judge_append(plan, mem, append);
    }
    bsk_delays_finish(plan);
    return err;
}

bsk_err bsk_plan_run(bsk_plan *plan, const bsk_read_env *env) {
    size_t messages = 0;
    BSK_FOR_EACH (bsk_append, append, &plan->appends, item) messages += append->slice.count;
    bsk_err err = plan->indexes ? bsk_latest_index(plan, env) : BSK_OK;
    if (err) return err;
    plan->step = BSK_STEP_MOVE_DUE;
    if (plan->moves_due && (err = bsk_delays_move_due(plan, env))) return err;
    plan->step = BSK_STEP_SWEEP;
    if (plan->sweeps && (err = bsk_ids_merge(plan, env, messages))) return err;
    plan->step = BSK_STEP_CANCEL;
    if (plan->cancels && (err = bsk_delays_cancel(plan, env))) return err;
    plan->step = BSK_STEP_JUDGE;
    plan->appends_judged = count_ready_appends(plan);
    err = fetch_rows(plan, env);
    if (!err) err = judge_appends(plan, env->mem);
    if (!err) err = bsk_ids_finish(plan, env);
    return !err && plan->change->incomplete ? bsk_no_memory() : err;
}
