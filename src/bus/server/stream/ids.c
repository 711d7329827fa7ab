/* The ids of a planned write: looking them up, and storing those that it takes as a new run
 * (id_runs.h). Each says when its window began, so one that is past it counts as absent at once. */
#include "bus/server/stream/plan.h"

#include <stdlib.h>

bsk_id_table bsk_ids_of(const bsk_plan *plan, const bsk_read_env *env) {
    return (bsk_id_table){env->store, env->mem, plan->address, plan->state.generation};
}

bsk_planned_id *bsk_plan_id(bsk_plan *plan, const char *sender, bsk_bytes id) {
    uint8_t bytes[BSK_SENDER_MAX + 1 + BSK_ID_MAX];
    uint8_t *end = bsk_put(bsk_put(bytes, (bsk_bytes){sender, strlen(sender) + 1}), id);
    bsk_bytes key = {bytes, (size_t)(end - bytes)};
    bsk_planned_id *found = BSK_TABLE_FIND(&plan->ids, key, bsk_planned_id);
    if (found || !(found = (void *)bsk_change_alloc(plan->change, sizeof *found + key.size)))
        return found;
    key.data = memcpy(found + 1, bytes, key.size);
    *found = (bsk_planned_id){.id = {key, .hash = bsk_id_hash(plan->state.generation, key)}};
    bsk_table_add(&plan->ids, plan->change->arena.mem, &found->entry, key);
    return found;
}

bool bsk_id_is_within_window(const bsk_plan *plan, const bsk_stored_id *id) {
    return id->since_ms &&
           plan->now_ms < bsk_later(id->since_ms, bsk_id_window_ms(&plan->state), 1);
}

void bsk_id_take(bsk_planned_id *planned, uint64_t offset, int64_t since_ms) {
    planned->is_new = true;
    planned->id.end = offset + 1;
    planned->id.since_ms = since_ms;
}

bsk_err bsk_ids_load(bsk_plan *plan, const bsk_read_env *env) {
    if (plan->has_id_runs) return BSK_OK;
    bsk_id_table table = bsk_ids_of(plan, env);
    bsk_err err = bsk_id_index_load(plan->id_index, &table);
    if (!err)
        err = bsk_buffer_append(&plan->id_runs, env->mem, bsk_buffer_bytes(&plan->id_index->runs));
    plan->has_id_runs = !err;
    return err;
}

/* An id is stored again when its delayed message is appended, or after its window. Each time its
 * window begins no earlier than before, so the runs need no order. */
static bsk_err keep_if_latest(void *user, bsk_id_row row, const bsk_stored_id *stored) {
    (void)row;
    const bsk_plan *plan = user;
    bsk_planned_id *planned = BSK_TABLE_FIND(&plan->ids, stored->key, bsk_planned_id);
    if (!planned || planned->is_new) return BSK_OK;
    bsk_stored_id *id = &planned->id;
    if (stored->since_ms > id->since_ms || (stored->since_ms == id->since_ms && !id->end))
        *id = (bsk_stored_id){id->key, id->hash, stored->end, stored->since_ms};
    return BSK_OK;
}

bsk_err bsk_ids_fetch(bsk_plan *plan, const bsk_read_env *env) {
    if (!plan->ids.count) return BSK_OK;
    bsk_err err = bsk_ids_load(plan, env);
    if (err) return err;
    uint64_t *hashes = bsk_alloc(env->mem, plan->ids.count * sizeof *hashes);
    if (!hashes) return bsk_no_memory();
    size_t count = 0;
    BSK_FOR_EACH (bsk_planned_id, planned, &plan->ids.entries, entry.order)
        if (!planned->is_new) hashes[count++] = planned->id.hash;
    bsk_id_table table = bsk_ids_of(plan, env);
    bsk_buffer blocks = {0};
    err = bsk_id_index_search(plan->id_index, &table, BSK_ID_CACHE_BYTES, hashes, count, &blocks);
    if (!err) err = bsk_id_blocks_get(&table, &blocks, keep_if_latest, plan);
    bsk_buffer_free(&blocks, env->mem);
    bsk_free(env->mem, hashes);
    return err;
}

static bsk_err add_run(bsk_plan *plan, const bsk_id_table *table) {
    bsk_buffer ids = {0};
    bsk_err err = BSK_OK;
    BSK_FOR_EACH (bsk_planned_id, planned, &plan->ids.entries, entry.order)
        if (!err && planned->is_new)
            err = bsk_buffer_append(&ids, table->mem, BSK_KEY(planned->id));
    if (!err && ids.size) {
        bsk_id_run run =
            bsk_id_run_new(++plan->id_index->last_number, ids.size / sizeof(bsk_stored_id));
        err = bsk_id_run_extend(table, plan->change, &run, BSK_ID_POSITIONS, &ids);
        if (!err) err = bsk_buffer_append(&plan->id_runs, table->mem, BSK_KEY(run));
    }
    bsk_buffer_free(&ids, table->mem);
    return err;
}

static int by_size(const void *a, const void *b) {
    const bsk_id_run *x = a, *y = b;
    if (x->blocks != y->blocks) return x->blocks < y->blocks ? -1 : 1;
    return (x->number > y->number) - (x->number < y->number);
}

bsk_err bsk_ids_finish(bsk_plan *plan, const bsk_read_env *env) {
    if (!plan->has_id_runs) return BSK_OK;
    bsk_id_table table = bsk_ids_of(plan, env);
    bsk_err err = add_run(plan, &table);
    if (err) return err;
    bsk_buffer *runs = &plan->id_runs;
    if (runs->size) qsort(runs->data, runs->size / sizeof(bsk_id_run), sizeof(bsk_id_run), by_size);
    if (!bsk_bytes_equal(bsk_buffer_bytes(runs), bsk_buffer_bytes(&plan->id_index->runs)))
        bsk_id_runs_put(&table, plan->change, runs);
    plan->state.sweep_ms = bsk_ids_next_merge_ms(plan);
    return BSK_OK;
}
