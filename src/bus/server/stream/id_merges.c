/* Merging runs of ids (id_runs.h), which keeps the runs few and drops ids whose window has passed.
 *
 * Eight runs of a like size are merged into one. A run is also merged, if need be alone, once its
 * oldest id is a quarter of a window overdue. A large merge takes many writes, each of which moves
 * the ids of the next positions from the inputs to the output. */
#include "bus/server/stream/plan.h"

enum { FAN_IN_BITS = 3, FAN_IN = 1 << FAN_IN_BITS, LEVELS = 64 / FAN_IN_BITS + 1 };
enum { MERGES_PER_WINDOW = 4, LEAST_PAUSE_MS = 1000 };
enum { IDS_PER_PAGE = BSK_IDS_PER_BLOCK * BSK_ID_BLOCKS_PER_PAGE };
/* Of one merge in one write. It must move more ids than the write adds. */
enum { LEAST_PAGES = 8, IDS_PER_MESSAGE = 2 };

static int64_t pause_ms(const bsk_plan *plan) {
    return BSK_MAX(bsk_id_window_ms(&plan->state) / MERGES_PER_WINDOW, LEAST_PAUSE_MS);
}

static int64_t overdue_ms(const bsk_plan *plan, const bsk_id_run *run) {
    int64_t end_ms = bsk_later((int64_t)run->oldest_ms, bsk_id_window_ms(&plan->state), 1);
    return bsk_later(end_ms, pause_ms(plan), 1);
}

/* A run that has lost most of its ids still has all its blocks to be read. */
static uint64_t weight_of(const bsk_id_run *run) {
    return BSK_MAX(run->count, run->blocks * BSK_IDS_PER_BLOCK / FAN_IN);
}

static unsigned level_of(const bsk_id_run *run) {
    return (unsigned)(63 - __builtin_clzll(weight_of(run))) / FAN_IN_BITS;
}

static bool is_output(const bsk_id_run *run) {
    return run->until < BSK_ID_POSITIONS;
}

/* A damaged run, and a merge that it is part of, are left alone so that the others can go on. */
static bool is_stuck(const bsk_plan *plan, const bsk_id_run *run) {
    const bsk_buffer *damaged = &plan->id_index->damaged;
    BSK_EACH_ID_RUN (each, damaged) {
        const bsk_id_run *listed = bsk_id_run_find(&plan->id_runs, each->number);
        if (listed && BSK_OR(listed->into, listed->number) == BSK_OR(run->into, run->number))
            return true;
    }
    return false;
}

static bool is_free(const bsk_plan *plan, const bsk_id_run *run) {
    return !run->into && !is_output(run) && !is_stuck(plan, run);
}

int64_t bsk_ids_next_merge_ms(const bsk_plan *plan) {
    int64_t next_ms = 0;
    BSK_EACH_ID_RUN (run, &plan->id_runs) {
        int64_t due_ms = is_free(plan, run)    ? overdue_ms(plan, run)
                         : is_stuck(plan, run) ? bsk_later(plan->now_ms, pause_ms(plan), 1)
                                               : BSK_SWEEP_AT_ONCE;
        next_ms = next_ms ? BSK_MIN(next_ms, due_ms) : due_ms;
    }
    return next_ms;
}

/* Of the free runs of that level; or with LEVELS, of those that are overdue. */
static bsk_err begin_merge(bsk_plan *plan, const bsk_allocator *mem, unsigned level) {
    uint64_t number = plan->id_index->last_number + 1, weight = 0;
    BSK_EACH_ID_RUN (run, &plan->id_runs) {
        bool fits = level < LEVELS ? level_of(run) == level : overdue_ms(plan, run) <= plan->now_ms;
        if (!fits || !is_free(plan, run)) continue;
        run->into = number;
        weight += weight_of(run);
    }
    if (!weight) return BSK_OK;
    bsk_id_run output = bsk_id_run_new(++plan->id_index->last_number, weight);
    return bsk_buffer_append(&plan->id_runs, mem, BSK_KEY(output));
}

static bsk_err begin_merges(bsk_plan *plan, const bsk_allocator *mem) {
    bsk_err err = begin_merge(plan, mem, LEVELS);
    size_t counts[LEVELS] = {0};
    BSK_EACH_ID_RUN (run, &plan->id_runs) counts[level_of(run)] += is_free(plan, run);
    for (unsigned level = 0; !err && level < LEVELS; level++)
        if (counts[level] >= FAN_IN) err = begin_merge(plan, mem, level);
    return err;
}

typedef struct {
    const bsk_plan *plan;
    bsk_range positions;
    bsk_arena keys;
    bsk_buffer ids; /* of bsk_stored_id */
} merge_step;

static bsk_err keep_id(void *user, bsk_id_row row, const bsk_stored_id *stored) {
    (void)row;
    merge_step *step = user;
    uint64_t position = bsk_id_position(stored->hash);
    if (position < step->positions.first || position >= step->positions.end ||
        !bsk_id_is_within_window(step->plan, stored))
        return BSK_OK;
    bsk_stored_id id = *stored;
    if (!(id.key.data = bsk_arena_text(&step->keys, stored->key))) return bsk_no_memory();
    return bsk_buffer_append(&step->ids, step->keys.mem, BSK_KEY(id));
}

static bsk_err take_from(bsk_plan *plan, const bsk_id_table *table, bsk_id_run *input,
                         merge_step *step) {
    bsk_buffer blocks = {0};
    bsk_err err = BSK_OK;
    for (bsk_id_row row = {input->number, bsk_id_block_at(input, step->positions.first)};
         !err && row.index <= bsk_id_block_at(input, step->positions.end - 1); row.index++)
        err = bsk_buffer_append(&blocks, table->mem, BSK_KEY(row));
    if (!err) err = bsk_id_blocks_get(table, &blocks, keep_id, step);
    bsk_buffer_free(&blocks, table->mem);
    if (!err) bsk_id_run_shorten(table, plan->change, input, step->positions.end);
    if (err != BSK_EDAMAGED) return err;
    return BSK_OR(bsk_buffer_append(&plan->id_index->damaged, table->mem, BSK_KEY(*input)), err);
}

static bsk_err advance(bsk_plan *plan, const bsk_id_table *table, bsk_id_run *output,
                       uint64_t pages) {
    merge_step step = {plan, .positions = {output->until, bsk_id_run_next_end(output, pages)}};
    bsk_arena_init(&step.keys, table->mem);
    bsk_err err = BSK_OK;
    BSK_EACH_ID_RUN (run, &plan->id_runs)
        if (!err && run->into == output->number) err = take_from(plan, table, run, &step);
    if (!err) err = bsk_id_run_extend(table, plan->change, output, step.positions.end, &step.ids);
    bsk_buffer_free(&step.ids, table->mem);
    bsk_arena_free(&step.keys);
    plan->has_merged = true;
    return err;
}

static void drop_empty_runs(bsk_buffer *runs) {
    bsk_id_run *kept = (void *)runs->data;
    size_t count = 0;
    BSK_EACH_ID_RUN (run, runs)
        if (run->from < run->until && (run->count || is_output(run))) kept[count++] = *run;
    runs->size = count * sizeof *kept;
}

bsk_err bsk_ids_merge(bsk_plan *plan, const bsk_read_env *env, size_t messages) {
    bsk_id_table table = bsk_ids_of(plan, env);
    uint64_t pages = LEAST_PAGES + IDS_PER_MESSAGE * messages / IDS_PER_PAGE;
    bsk_err err = bsk_ids_load(plan, env);
    if (!err) err = begin_merges(plan, env->mem);
    BSK_EACH_ID_RUN (run, &plan->id_runs)
        if (!err && is_output(run) && !is_stuck(plan, run)) err = advance(plan, &table, run, pages);
    drop_empty_runs(&plan->id_runs);
    return err;
}
