/* A stream's ids. A row says when its window began, so one that is past it counts as absent at
 * once. Such rows are erased by a sweep through the table, a few times in each window. */
#include "bus/server/stream/plan.h"

enum { END = 1, SINCE, ID_FIELDS };
enum { SWEEPS_PER_WINDOW = 4, LEAST_PAUSE_MS = 1000 };
enum { SWEPT_ROWS = 1024, SWEPT_PER_MESSAGE = 2 * SWEEPS_PER_WINDOW }; /* in one write */

bsk_cached_row *bsk_id_row(bsk_plan *plan, const char *sender, bsk_bytes id) {
    bsk_side_key key;
    bsk_id_key(&key, plan->address, plan->state.generation, bsk_text(sender), id);
    return bsk_row_cache_add(&plan->ids, &key);
}

static bool is_within_window(const bsk_plan *plan, uint64_t since_ms) {
    return plan->now_ms < bsk_later((int64_t)since_ms, bsk_id_window_ms(&plan->state), 1);
}

bool bsk_id_is_taken(const bsk_plan *plan, const bsk_cached_row *row, uint64_t *offset) {
    if (!row->present || !is_within_window(plan, row->numbers[1])) return false;
    *offset = row->numbers[0] - 1;
    return true;
}

static int64_t next_sweep_ms(const bsk_plan *plan) {
    int64_t window_ms = bsk_id_window_ms(&plan->state);
    return bsk_later(plan->now_ms, BSK_MAX(window_ms / SWEEPS_PER_WINDOW, LEAST_PAUSE_MS), 1);
}

void bsk_id_take(bsk_plan *plan, bsk_cached_row *row, uint64_t offset, int64_t since_ms) {
    bsk_row_cache_put_numbers(&plan->ids, row, offset + 1, (uint64_t)since_ms);
    plan->ids_remain = true;
    if (!plan->state.sweep_ms) plan->state.sweep_ms = next_sweep_ms(plan);
}

typedef struct {
    bsk_plan *plan;
    size_t left;
    bool stopped;
} sweeping;

static bsk_err sweep_row(void *user, bsk_bytes key, bsk_bytes rest, bsk_bytes value) {
    (void)rest;
    sweeping *sweep = user;
    bsk_plan *plan = sweep->plan;
    if ((sweep->stopped = !sweep->left--)) return bsk_side_key_copy(&plan->sweep_from, key);
    bsk_field fields[ID_FIELDS];
    bsk_read_fields(value, fields, ID_FIELDS);
    /* A delayed message that was moved to the log has just been given its id's row anew. */
    if (is_within_window(plan, fields[SINCE].value) || bsk_table_find(&plan->ids.rows, key))
        plan->ids_remain = true;
    else bsk_change_erase(plan->change, BSK_IDS_TABLE, key);
    return BSK_OK;
}

bsk_err bsk_ids_sweep(bsk_plan *plan, const bsk_read_env *env, size_t messages) {
    bsk_side_key prefix, from = plan->sweep_from;
    bsk_side_prefix(&prefix, plan->address, plan->state.generation);
    if (!from.size) plan->ids_remain = plan->ids.rows.count;
    sweeping sweep = {plan, .left = SWEPT_ROWS + SWEPT_PER_MESSAGE * messages};
    bsk_err err = bsk_scan_side_table(
        env->store, (bsk_side_scan){BSK_IDS_TABLE, bsk_side_bytes(&prefix), bsk_side_bytes(&from),
                                    sweep_row, &sweep, &sweep.stopped});
    if (err || sweep.stopped) return err;
    plan->sweep_from.size = 0;
    plan->state.sweep_ms = plan->ids_remain ? next_sweep_ms(plan) : 0;
    return BSK_OK;
}
