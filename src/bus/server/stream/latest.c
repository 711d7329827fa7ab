/* A stream's latest values. The table stands for the log up to an offset, and the log has the rest,
 * so a message is as durable here as it is there. The table catches up now and then, which writes a
 * busy key once for many messages, and always before it is read or the log is trimmed. */
#include "bus/server/stream/plan.h"

enum { INDEXED_BYTES = 8 << 20, INDEXED_MESSAGES = 1 << 16 }; /* in one write */

bsk_cached_row *bsk_latest_row(bsk_plan *plan, bsk_bytes key) {
    bsk_side_key row_key;
    bsk_latest_key(&row_key, plan->address, plan->state.latest_generation, key);
    return bsk_row_cache_add(&plan->latest, &row_key);
}

void bsk_latest_note(bsk_plan *plan, bsk_bytes meta, uint64_t offset) {
    bsk_append_options message = bsk_append_options_of(meta);
    bsk_side_key key;
    bsk_latest_key(&key, plan->address, plan->state.latest_generation, message.key);
    bsk_cached_row *row = bsk_row_cache_find(&plan->latest, &key);
    if (!row) return;
    row->present = !message.deletes;
    row->numbers[0] = offset;
}

/* Until it is written, a row has its message's offset and the index of its record. */
static bsk_err find_last_of_each_key(bsk_plan *plan, const bsk_records_read *read, size_t index) {
    const bsk_read_record *record = bsk_records_read_at(read, index);
    uint64_t *next = &plan->state.latest_end;
    uint64_t end = BSK_MIN(record->first + record->batch->count, plan->log_end);
    for (; record->first <= *next && *next < end; ++*next, plan->indexed++) {
        bsk_bytes key =
            bsk_meta_key(bsk_batch_meta(record->batch, (uint32_t)(*next - record->first)));
        if (!key.size) continue;
        bsk_cached_row *row = bsk_latest_row(plan, key);
        if (!row) return bsk_no_memory();
        row->numbers[0] = *next;
        row->numbers[1] = index;
    }
    return BSK_OK;
}

static void write_rows(bsk_plan *plan, const bsk_records_read *read) {
    BSK_FOR_EACH (bsk_cached_row, row, &plan->latest.rows.entries, entry.order) {
        const bsk_read_record *record = bsk_records_read_at(read, (size_t)row->numbers[1]);
        bsk_record_head head = {record->producer, .offset = row->numbers[0],
                                .time_ns = record->time_ns};
        bsk_slice one = bsk_subslice(bsk_whole(record->batch), head.offset - record->first, 1);
        if (bsk_append_options_of(bsk_batch_meta(one.batch, one.first)).deletes)
            bsk_row_cache_erase(&plan->latest, row);
        else bsk_row_cache_put(&plan->latest, row, bsk_record_encode(plan->change, one, head));
    }
}

bsk_err bsk_latest_index(bsk_plan *plan, const bsk_read_env *env) {
    bsk_records_read read = {.offset = plan->state.latest_end, .most_weight = INDEXED_BYTES};
    if (read.offset >= plan->log_end) return BSK_OK;
    bsk_err failure = bsk_records_read_run(env, &read), err = BSK_OK;
    for (size_t i = 0; !err && i < bsk_records_read_count(&read); i++)
        if (plan->indexed < INDEXED_MESSAGES) err = find_last_of_each_key(plan, &read, i);
    if (!err) write_rows(plan, &read);
    bsk_records_read_drop(env->mem, &read);
    if (err || plan->indexed) return err;
    bsk_log_extent extent;
    if (failure || (failure = env->store->extent(env->store, env->log, &extent))) return failure;
    return extent.start > plan->log_start
               ? bsk_fail(BSK_EFENCED, "another node has trimmed it")
               : bsk_fail(BSK_EDAMAGED, "records are missing from the log");
}
