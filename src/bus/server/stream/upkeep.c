/* When a stream's side tables need a write, and what follows from a plan. */
#include "bus/server/stream/pending_table.h"
#include "bus/server/stream/plan.h"

enum { FAILURE_PAUSE_MS = 1000 };
enum { LONGEST_SLEEP_MS = 5000 }; /* the wall clock may be stepped */
/* The latest values catch up when they lag by this much, which is less than one write takes in. */
enum { LAG_MS = 1000, LAG_MESSAGES = 32 << 10, LAG_BYTES = 5 << 20 };

static int64_t wall_ms(const bsk_stream *stream) {
    return BSK_MAX(bsk_wall_ns(stream->base.ctx->rt) / BSK_MS_NS, 1);
}

static bool has_come(bsk_stream *stream, int64_t at_ms) {
    if (at_ms > stream->base.now_ms) bsk_channel_wake_by(&stream->base, at_ms);
    return at_ms <= stream->base.now_ms;
}

static uint64_t latest_lag(const bsk_stream *stream) {
    const bsk_side_state *state = &stream->side.state;
    return state->latest_generation ? stream->log.end - BSK_MIN(state->latest_end, stream->log.end)
                                    : 0;
}

static bool index_is_due(bsk_stream *stream) {
    bsk_side *side = &stream->side;
    if (!latest_lag(stream) || !has_come(stream, side->resume_ms[BSK_STEP_INDEX])) return false;
    if (!side->index_ms) side->index_ms = stream->base.now_ms + LAG_MS;
    return BSK_MAX(side->latest_wanted, stream->trim.wanted) > side->state.latest_end ||
           latest_lag(stream) >= LAG_MESSAGES || side->unindexed_bytes >= LAG_BYTES ||
           has_come(stream, side->index_ms);
}

static bool a_message_is_due(bsk_stream *stream) {
    const bsk_side *side = &stream->side;
    if (!side->state.delayed || !has_come(stream, side->resume_ms[BSK_STEP_MOVE_DUE])) return false;
    int64_t wait_ms = BSK_MIN(side->next_due_ms - wall_ms(stream), LONGEST_SLEEP_MS);
    return has_come(stream, stream->base.now_ms + wait_ms);
}

static bool sweep_is_due(bsk_stream *stream) {
    int64_t sweep_ms = stream->side.state.sweep_ms;
    return sweep_ms && has_come(stream, stream->side.resume_ms[BSK_STEP_SWEEP]) &&
           has_come(stream, bsk_later(stream->base.now_ms, sweep_ms - wall_ms(stream), 1));
}

static bool may_do_upkeep(const bsk_stream *stream) {
    return !stream->removal && !stream->base.draining;
}

static bool cancellation_waits(const bsk_side *side) {
    return side->cancellation && !side->cancellation->done;
}

bool bsk_upkeep_is_due(bsk_stream *stream) {
    const bsk_side *side = &stream->side;
    if (!side->state.generation && !side->state.latest_generation && !side->cancellation)
        return false;
    return may_do_upkeep(stream) && (cancellation_waits(side) || a_message_is_due(stream) ||
                                     index_is_due(stream) || sweep_is_due(stream));
}

bool bsk_upkeep_remains(const bsk_stream *stream) {
    return stream->side.state.delayed || latest_lag(stream) ||
           stream->side.state.sweep_ms == BSK_SWEEP_AT_ONCE;
}

static void free_plan(bsk_stream *stream) {
    bsk_plan *plan = stream->side.plan;
    if (!plan) return;
    bsk_table_forget_all(&plan->ids, stream->base.mem);
    bsk_buffer_free(&plan->id_runs, stream->base.mem);
    bsk_row_cache_free(&plan->schedules);
    bsk_row_cache_free(&plan->latest);
    for (size_t i = 0; i < bsk_plan_due_count(plan); i++)
        bsk_batch_unref(bsk_plan_due_at(plan, i)->batch);
    bsk_buffer_free(&plan->due, stream->base.mem);
    bsk_change_unref(plan->change);
    bsk_free(stream->base.mem, plan);
    stream->side.plan = NULL;
}

static void end_cancellation(bsk_side *side, bsk_error result) {
    side->cancellation->done = true;
    side->cancellation->result = result;
}

/* Upkeep that fails must not take publishers' messages with it: they are tried again without. */
static void on_failure(bsk_stream *stream, const bsk_error *error) {
    bsk_side *side = &stream->side;
    bsk_change *change = stream->writer.change;
    bsk_plan_step step = side->plan->step;
    if (step == BSK_STEP_JUDGE || (step == BSK_STEP_INDEX && side->plan->has_expectations) ||
        bsk_calls_for_reload(error->code)) {
        bsk_write refusal = {.result = error->code};
        bsk_copy_line(refusal.reason, sizeof refusal.reason, bsk_text(error->text));
        change->write.result = error->code;
        bsk_stream_written(stream, &refusal);
        return;
    }
    if (!side->resume_ms[step])
        bsk_log(stream->base.ctx, BSK_LOG_ERROR, "%.*s: %s", BSK_SHOW(stream->address),
                error->text);
    side->resume_ms[step] = stream->base.now_ms + FAILURE_PAUSE_MS;
    if (step == BSK_STEP_INDEX) side->index_failure = *error;
    if (step == BSK_STEP_CANCEL) end_cancellation(side, *error);
    free_plan(stream);
    bsk_appends_put_back(stream, 0);
    change->ops.size = change->write.message_bytes = 0;
    change->incomplete = false;
    bsk_stream_submit(stream);
}

typedef struct {
    bsk_plan *plan;
} plan_read;

static bsk_err run_plan(const bsk_read_env *env, void *data) {
    return bsk_plan_run(((plan_read *)data)->plan, env);
}

static void on_planned(bsk_stream *stream, void *data, const bsk_error *error) {
    const bsk_plan *plan = ((plan_read *)data)->plan;
    if (error->code) {
        on_failure(stream, error);
        return;
    }
    bsk_appends_put_back(stream, plan->appends_judged);
    stream->side.may_have_delayed = plan->state.delayed;
    if (memcmp(&plan->state, &stream->side.state, sizeof plan->state) != 0)
        bsk_row_changed(stream, &stream->own_row);
    bsk_stream_submit(stream);
}

static void choose_work(bsk_stream *stream, bsk_plan *plan) {
    bsk_side *side = &stream->side;
    BSK_FOR_EACH (bsk_append, append, &plan->appends, item) {
        plan->has_expectations |= append->expects && side->state.latest_generation;
        if (append->has_options && !plan->state.generation)
            plan->state.generation = bsk_stream_random_id(stream);
    }
    plan->indexes = plan->has_expectations;
    if (!may_do_upkeep(stream)) return;
    plan->indexes |= index_is_due(stream);
    plan->moves_due = a_message_is_due(stream);
    /* A merge that is not due by the clock begins with a write that is being made anyway. */
    plan->sweeps = side->state.sweep_ms && has_come(stream, side->resume_ms[BSK_STEP_SWEEP]);
    plan->cancels = cancellation_waits(side);
    if (plan->cancels) plan->cancellation = *side->cancellation;
}

void bsk_plan_start(bsk_stream *stream) {
    static const bsk_read_kind kind = {sizeof(plan_read), run_plan, on_planned, .quiet = true};
    bsk_side *side = &stream->side;
    bsk_change *change = stream->writer.change;
    bsk_plan *plan = side->plan = bsk_channel_alloc(&stream->base, sizeof *plan);
    if (!plan) return;
    bsk_refs_take(&change->refs);
    *plan = (bsk_plan){.change = change,
                       .address = stream->address,
                       .appends = stream->writing,
                       .now_ms = wall_ms(stream),
                       .log_start = stream->log.start,
                       .log_end = stream->log.end,
                       .state = side->state,
                       .next_due_ms = side->next_due_ms,
                       .next_offset = stream->log.end,
                       .id_index = &side->ids,
                       .schedules = {BSK_DELAYED_TABLE, 1, .change = change},
                       .latest = {BSK_LATEST_TABLE, BSK_RECORD_OFFSET, .change = change}};
    choose_work(stream, plan);
    bsk_read_start(stream, NULL, &kind, &(plan_read){plan});
}

static void apply(bsk_stream *stream, bsk_plan *plan) {
    bsk_side *side = &stream->side;
    side->state = plan->state;
    side->next_due_ms = plan->next_due_ms;
    if (plan->has_id_runs) bsk_id_index_replace(&side->ids, stream->base.mem, &plan->id_runs);
    if (plan->indexes && plan->state.latest_end == plan->log_end) {
        side->index_ms = 0;
        side->unindexed_bytes = 0;
    }
    const bool worked[] = {plan->indexes, plan->moves_due, plan->sweeps, plan->cancels};
    for (size_t step = 0; step < BSK_COUNT_OF(worked); step++)
        if (worked[step]) side->resume_ms[step] = 0;
    if (plan->cancels) end_cancellation(side, plan->cancellation.result);
}

void bsk_plan_end(bsk_stream *stream, const bsk_write *refusal) {
    bsk_side *side = &stream->side;
    bsk_plan *plan = side->plan;
    if (plan && !refusal) apply(stream, plan);
    if (!refusal) side->unindexed_bytes += stream->appending.bytes;
    /* A full store may take the rest of the upkeep, and the trim that makes room, without them. */
    if (refusal && bsk_plan_due_count(plan) && !stream->messages_refused)
        side->resume_ms[BSK_STEP_MOVE_DUE] = stream->base.now_ms + FAILURE_PAUSE_MS;
    if (refusal && plan && plan->has_merged)
        side->resume_ms[BSK_STEP_SWEEP] = stream->base.now_ms + FAILURE_PAUSE_MS;
    free_plan(stream);
}

void bsk_stream_drop_latest(bsk_stream *stream) {
    bsk_side_state *state = &stream->side.state;
    if (state->latest_generation) bsk_stream_retire_generation(stream, state->latest_generation);
    state->latest_generation = state->latest_end = 0;
}

void bsk_stream_drop_side_tables(bsk_stream *stream) {
    bsk_side *side = &stream->side;
    bsk_stream_drop_latest(stream);
    if (side->state.generation) bsk_stream_retire_generation(stream, side->state.generation);
    side->state = (bsk_side_state){.id_window_ms = side->state.id_window_ms};
    bsk_id_index_free(&side->ids, stream->base.mem);
}

void bsk_side_free(bsk_stream *stream) {
    free_plan(stream);
    bsk_free(stream->base.mem, stream->side.cancellation);
    bsk_id_index_free(&stream->side.ids, stream->base.mem);
}
