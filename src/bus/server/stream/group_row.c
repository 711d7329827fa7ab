/* A group's life in the store: making it from its row, writing that, and removing it. */
#include "bus/server/stream/group.h"

#include "busker/v1/store.pb-c.h"

typedef struct {
    uint64_t id;
    bsk_node node;
} stored_consumer;

void bsk_group_set_pending(bsk_group *group, const bsk_pending_key *key,
                           const ProtobufCMessage *row) {
    bsk_channel *channel = bsk_group_channel(group);
    bsk_channel_ok(channel, bsk_pending_set(&group->writes, channel->mem, key, row));
    if (!group->is_being_put) bsk_group_changed(group);
}

/* A blocked message is behind a row with a lower id, unless that row is of a redriven message. */
uint64_t bsk_lowest_waiting(const Busker__V1__GroupRow *row) {
    uint64_t lowest = row->retry_rows ? row->lowest_retry : UINT64_MAX;
    return row->blocked && row->redriven_waiting ? BSK_MIN(lowest, row->lowest_blocked) : lowest;
}

static uint64_t floor_of(const bsk_group *group, const Busker__V1__GroupRow *row) {
    uint64_t gap = bsk_ranges_first_gap(&group->done.offsets, (bsk_range){0, UINT64_MAX}).first;
    uint64_t waiting = bsk_lowest_waiting(row);
    return BSK_MIN(gap, waiting);
}

static void describe(bsk_group *group, Busker__V1__GroupRow *row) {
    row->paused = group->tracker.paused;
    row->filter = group->filter;
    row->expired = group->expired;
    row->dead_identity = group->redrive.identity;
    row->redriven_end = group->redrive.end;
    row->n_kept_ranges = bsk_ranges_to_wire(&group->redrive.kept, &row->kept_ranges);
    row->inherited_end = group->redrive.inherited_end;
    row->redrive_round = group->redrive.round;
    row->generation = group->generation;
    row->has_gap_rows =
        bsk_ranges_count(&group->done.gap_rows) || bsk_ranges_count(&group->redrive.done.gap_rows);
    row->ordered = group->tracker.ordered;
    row->attempts = group->retry.attempts;
    row->backoff_ms = group->retry.first_ms;
    row->max_backoff_ms = group->retry.max_ms;
    row->retry_rows = group->retries.count;
    row->next_for_key = group->retries.next_for_key;
    row->lowest_retry = group->retries.lowest;
    row->retry_round = group->retries.round;
    row->blocked = group->order.stored;
    row->lowest_blocked = group->order.lowest_stored;
    row->blocked_serial = group->order.serial;
    row->redriven_waiting = group->redriven_waiting;
    row->handed_out_to = group->handed_out_to;
    row->others_handed_out = BSK_MIN(group->tracker.held, BSK_DEFAULT_HOLD);
}

static void write_rows(bsk_group *group, Busker__V1__GroupRow *row) {
    bsk_channel *channel = bsk_group_channel(group);
    group->is_being_put = true;
    bsk_key_order_write(group);
    bsk_members_write(group);
    group->is_being_put = false;
    bsk_channel_ok(channel,
                   bsk_done_set_write(&group->done, channel->mem, &group->writes, &group->prefix,
                                      BSK_ROW_GAP, &row->acked_ranges, &row->n_acked_ranges));
    bsk_channel_ok(channel, bsk_done_set_write(&group->redrive.done, channel->mem, &group->writes,
                                               &group->prefix, BSK_ROW_REDRIVEN_GAP,
                                               &row->redone_ranges, &row->n_redone_ranges));
}

static void put_row(bsk_stream *stream, bsk_row *own_row, bsk_change *change) {
    bsk_group *group = BSK_CONTAINER(own_row, bsk_group, row);
    Busker__V1__GroupRow row = BUSKER__V1__GROUP_ROW__INIT;
    bsk_row_key key = bsk_row_key_of(stream->address, group->entry.key);
    group->erased = group->removed;
    if (!group->erased) write_rows(group, &row);
    describe(group, &row);
    bsk_pending_add_to(&group->writes, change);
    if (group->erased) bsk_change_erase(change, "groups", (bsk_bytes){key.bytes, key.size});
    else bsk_change_put(change, "groups", (bsk_bytes){key.bytes, key.size}, &row.base);
    group->writing_floor = floor_of(group, &row);
}

static void free_group(bsk_stream *stream, bsk_group *group) {
    const bsk_allocator *mem = stream->base.mem;
    bsk_group_drop_messages(group);
    bsk_retries_free(group);
    bsk_key_order_free(&group->order, &stream->base);
    bsk_table_remove(&stream->groups, mem, &group->entry);
    bsk_done_set_free(&group->done, mem);
    bsk_redrive_free(&group->redrive, mem);
    bsk_buffer_free(&group->writes.ops, mem);
    bsk_buffer_free(&group->stored_consumers, mem);
    bsk_release(group->filter);
    bsk_free(mem, group);
}

static void row_stored(bsk_stream *stream, bsk_row *row) {
    bsk_group *group = BSK_CONTAINER(row, bsk_group, row);
    if (group->erased) {
        if (bsk_list_has(&stream->dirty_rows, &row->dirty))
            bsk_list_remove(&stream->dirty_rows, &row->dirty);
        free_group(stream, group);
        return;
    }
    group->stored_floor = group->writing_floor;
    group->is_new = false;
    bsk_pending_stored(&group->writes, stream->base.mem);
    bsk_key_order_stored(group);
    bsk_members_stored(group);
    bsk_cursor_wake(&group->cursor);
}

static void take_from_row(bsk_group *group, const Busker__V1__GroupRow *row) {
    group->tracker.paused = row->paused;
    group->expired = row->expired;
    group->tracker.ordered = row->ordered;
    group->generation = row->generation;
    group->has_gap_rows = row->has_gap_rows;
    group->redrive = (bsk_redrive_state){
        .identity = row->dead_identity, .end = row->redriven_end, .round = row->redrive_round};
    group->redrive.inherited_end = row->inherited_end;
    group->retry = (bsk_backoff){row->attempts, row->backoff_ms, row->max_backoff_ms};
    group->retries = (bsk_retry_queue){.count = row->retry_rows,
                                       .next_for_key = row->next_for_key,
                                       .round = row->retry_round,
                                       .lowest = row->lowest_retry,
                                       .lowest_is_stale = row->retry_rows != 0};
    group->order = (bsk_key_order){.stored = row->blocked,
                                   .lowest_stored = row->lowest_blocked,
                                   .serial = row->blocked_serial};
    group->redriven_waiting = row->redriven_waiting;
    group->handed_out_to = row->handed_out_to;
    group->others_handed_out = row->others_handed_out;
}

bsk_err bsk_group_new(bsk_stream *stream, bsk_bytes name, const Busker__V1__GroupRow *row,
                      bsk_group **out) {
    const bsk_allocator *mem = stream->base.mem;
    bsk_group *group = *out = bsk_zalloc(mem, sizeof *group + name.size);
    if (!group) return bsk_no_memory();
    bsk_put(group->name, name);
    bsk_table_add(&stream->groups, mem, &group->entry, (bsk_bytes){group->name, name.size});
    group->row = (bsk_row){.put = put_row, .stored = row_stored};
    bsk_err err = bsk_filter_copy(mem, row->filter, &group->filter);
    bsk_group_init(group, stream);
    take_from_row(group, row);
    group->prefix = bsk_pending_prefix(stream->address, group->generation);
    bsk_redrive_state *redrive = &group->redrive;
    if (!err)
        err =
            bsk_ranges_from_wire(&group->done.offsets, mem, row->acked_ranges, row->n_acked_ranges);
    if (!err)
        err = bsk_ranges_from_wire(&redrive->done.offsets, mem, row->redone_ranges,
                                   row->n_redone_ranges);
    if (!err) err = bsk_ranges_from_wire(&redrive->kept, mem, row->kept_ranges, row->n_kept_ranges);
    if (err) free_group(stream, group);
    return err;
}

static bsk_err read_consumers(void *user, bsk_bytes name, const void *stored) {
    (void)name;
    bsk_group *group = user;
    const Busker__V1__ConsumersRow *row = stored;
    bsk_err err = row->n_ids == row->n_nodes ? BSK_OK : BSK_EBADMSG;
    for (size_t i = 0; !err && i < row->n_ids; i++) {
        stored_consumer each = {row->ids[i], row->nodes[i]};
        err = bsk_buffer_append(&group->stored_consumers, bsk_group_channel(group)->mem,
                                BSK_KEY(each));
    }
    return err;
}

void bsk_group_scan_consumers(bsk_group *group, bsk_scan_batch *batch) {
    if (!group->generation) return;
    bsk_pending_key key = bsk_pending_key_of(&group->prefix, BSK_ROW_CONSUMERS, 0, NULL);
    bsk_scan_batch_add(batch,
                       (bsk_table_scan){BSK_PENDING_TABLE, &busker__v1__consumers_row__descriptor,
                                        bsk_pending_bytes(&key), .exact = true,
                                        .read = read_consumers, .user = group});
}

static bool may_have_parked_keys(const bsk_group *group) {
    return group->tracker.ordered && group->retries.count;
}

bool bsk_group_has_more_rows(const bsk_group *group) {
    return group->generation && (group->has_gap_rows || may_have_parked_keys(group));
}

bsk_err bsk_group_load_more_rows(bsk_group *group, const bsk_read_env *env) {
    bsk_err err = BSK_OK;
    if (group->has_gap_rows)
        err = bsk_done_set_read_gaps(&group->done, env, &group->prefix, BSK_ROW_GAP);
    if (!err && group->has_gap_rows)
        err =
            bsk_done_set_read_gaps(&group->redrive.done, env, &group->prefix, BSK_ROW_REDRIVEN_GAP);
    if (!err && may_have_parked_keys(group))
        err = bsk_parked_read(&group->order.parked, env, &group->prefix);
    return err;
}

static void draw_generation(bsk_group *group) {
    group->generation = bsk_stream_random_id(group->cursor.stream);
    group->prefix = bsk_pending_prefix(group->cursor.stream->address, group->generation);
}

/* A consumer that was in the group's own process cannot come back to another process. */
void bsk_group_start(bsk_group *group) {
    bsk_channel *channel = bsk_group_channel(group);
    if (!group->generation) draw_generation(group);
    Busker__V1__GroupRow row = BUSKER__V1__GROUP_ROW__INIT;
    describe(group, &row);
    group->stored_floor = floor_of(group, &row);
    group->end_at_load = group->cursor.stream->log.end;
    bsk_redrive_rewind(group);
    const stored_consumer *stored = (void *)group->stored_consumers.data;
    for (size_t i = 0; i < group->stored_consumers.size / sizeof *stored; i++)
        if (stored[i].id && (!stored[i].node || stored[i].node == channel->ctx->self.node))
            bsk_ack_tracker_await(&group->tracker, stored[i].id, stored[i].node);
        else group->tracker.awaited_in_vain = true;
    bsk_buffer_free(&group->stored_consumers, channel->mem);
    bsk_cursor_wake(&group->cursor);
}

bool bsk_group_renew(bsk_group *group) {
    bsk_stream *stream = group->cursor.stream;
    const bsk_allocator *mem = stream->base.mem;
    bool leaves_rows = group->retries.count || group->order.parked.buckets ||
                       bsk_ranges_count(&group->done.gap_rows) ||
                       bsk_ranges_count(&group->redrive.done.gap_rows);
    if (leaves_rows) bsk_stream_retire_generation(stream, group->generation);
    bsk_pending_key key = bsk_pending_key_of(&group->prefix, BSK_ROW_CONSUMERS, 0, NULL);
    bsk_group_set_pending(group, &key, NULL);
    draw_generation(group);
    bsk_retries_free(group);
    bsk_key_order_free(&group->order, &stream->base);
    bsk_ranges_free(&group->done.gap_rows, mem);
    bsk_ranges_free(&group->redrive.done.gap_rows, mem);
    group->suspects = (bsk_suspects){0};
    group->tracker.awaited_in_vain = false;
    group->handed_out_to = group->redriven_waiting = 0;
    return leaves_rows;
}

bsk_err bsk_group_check_name(const bsk_stream *stream, bsk_bytes name) {
    bsk_err err = bsk_check_part("group", name);
    if (err) return err;
    char dead[BSK_DEAD_ADDRESS_SIZE];
    bsk_dead_letter_address(stream->address, name, dead);
    err = bsk_address_check(dead, false, NULL);
    return err ? bsk_wrap(err, "the group could have no dead-letter stream") : BSK_OK;
}

uint64_t bsk_groups_stored_floor(const bsk_stream *stream) {
    uint64_t floor = stream->groups.count ? stream->log.end : 0;
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order)
        floor = BSK_MIN(floor, group->stored_floor);
    return floor;
}

void bsk_groups_free(bsk_stream *stream) {
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order) free_group(stream, group);
}
