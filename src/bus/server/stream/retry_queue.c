#include "bus/server/stream/group.h"

#include "busker/v1/store.pb-c.h"

static void set_row(bsk_group *group, bsk_pending_key key, const ProtobufCMessage *row) {
    bsk_group_set_pending(group, &key, row);
}

static bsk_pending_key index_key(const bsk_group *group, uint64_t id) {
    return bsk_pending_key_of(&group->prefix, BSK_ROW_RETRY_INDEX, 1, &id);
}

static bsk_retry *add_to_memory(bsk_group *group, bsk_retry_place place, uint64_t key_hash) {
    bsk_channel *channel = bsk_group_channel(group);
    bsk_retry *row = bsk_channel_alloc(channel, sizeof *row);
    if (!row) return NULL;
    *row = (bsk_retry){.place = place, .key_hash = key_hash};
    group->retries.in_use++;
    bsk_table_add(&group->retries.in_memory, channel->mem, &row->entry, BSK_KEY(row->place.id));
    return row;
}

bsk_retry *bsk_retries_load(bsk_group *group, const bsk_stored_retry *stored) {
    bsk_retry *row = add_to_memory(group, stored->place, stored->key_hash);
    if (row) row->next_for_key = stored->next_for_key;
    return row;
}

static bsk_retry *new_row(bsk_group *group, uint64_t id, uint64_t key_hash) {
    bsk_retry_queue *queue = &group->retries;
    bsk_retry *row = add_to_memory(group, (bsk_retry_place){.id = id}, key_hash);
    if (!row) return NULL;
    queue->lowest = queue->count++ ? BSK_MIN(queue->lowest, id) : id;
    group->redriven_waiting += (id & BSK_REDRIVEN) != 0;
    bsk_group_mark_done(group, (bsk_range){id, id + 1});
    return row;
}

static void write_row(bsk_group *group, bsk_retry *row, int64_t delay_ms,
                      Busker__V1__RetryRow *stored) {
    Busker__V1__RetryIndexRow index = BUSKER__V1__RETRY_INDEX_ROW__INIT;
    index.round = row->place.round = group->retries.round;
    index.due_ms = row->place.due_ms = bsk_later(bsk_group_wall_ms(group), delay_ms, 1);
    index.key_hash = stored->key_hash = row->key_hash;
    group->retries.next_for_key -= row->next_for_key;
    group->retries.next_for_key += row->next_for_key = stored->next_for_key;
    set_row(group, bsk_retry_key(&group->prefix, row->place), &stored->base);
    set_row(group, index_key(group, row->place.id), &index.base);
    row->write = bsk_next_write(&group->writes);
}

void bsk_retries_unload(bsk_group *group, bsk_retry *row) {
    row->state = BSK_RETRY_WAITING;
    group->retries.in_use--;
    bsk_list_append(&group->retries.unloading, &row->unloading);
}

void bsk_retries_add_head(bsk_group *group, uint64_t id, uint64_t key_hash, bool loaded) {
    bsk_retry *row = new_row(group, id, key_hash);
    if (!row) return;
    Busker__V1__RetryRow stored = BUSKER__V1__RETRY_ROW__INIT;
    stored.next_for_key = true;
    write_row(group, row, 0, &stored);
    if (!loaded) bsk_retries_unload(group, row);
}

static bsk_retry *record(bsk_group *group, const bsk_span *span, int64_t delay_ms,
                         bsk_bytes error) {
    bsk_retry *row = bsk_retry_of(&group->retries, bsk_message_id(span));
    if (row) set_row(group, bsk_retry_key(&group->prefix, row->place), NULL);
    else row = new_row(group, bsk_message_id(span), bsk_key_order_park(group, span));
    if (!row) return NULL;
    char line[BSK_ERROR_KEPT + 1];
    bsk_copy_line(line, sizeof line, error);
    Busker__V1__RetryRow stored = BUSKER__V1__RETRY_ROW__INIT;
    stored.attempts = span->failures;
    stored.deaths = span->deaths;
    stored.isolate = span->isolate;
    stored.error = bsk_to_proto(bsk_text(line));
    write_row(group, row, delay_ms, &stored);
    return row;
}

void bsk_retries_record(bsk_group *group, const bsk_span *span, bsk_bytes error) {
    record(group, span, 0, error);
}

void bsk_retries_wait(bsk_group *group, bsk_span *span, int64_t delay_ms, bsk_bytes error) {
    bsk_retry *row = record(group, span, delay_ms, error);
    if (row) bsk_retries_unload(group, row);
    bsk_span_free(bsk_group_channel(group), span);
}

void bsk_retries_erase(bsk_group *group, bsk_retry *row) {
    bsk_retry_queue *queue = &group->retries;
    set_row(group, bsk_retry_key(&group->prefix, row->place), NULL);
    set_row(group, index_key(group, row->place.id), NULL);
    queue->count--;
    queue->in_use--;
    queue->next_for_key -= row->next_for_key;
    group->redriven_waiting -= (row->place.id & BSK_REDRIVEN) != 0;
    row->state = BSK_RETRY_ERASED;
    row->write = bsk_next_write(&group->writes);
    bsk_list_append(&queue->unloading, &row->unloading);
}

static bsk_row_lookup *add_lookup(bsk_group *group, uint64_t write) {
    bsk_row_lookup *lookup = bsk_channel_alloc(bsk_group_channel(group), sizeof *lookup);
    if (!lookup) return NULL;
    bsk_retry_queue *queue = &group->retries;
    bsk_row_lookup *cause = BSK_OWNER(queue->lookups.first, bsk_row_lookup, item);
    /* A confirmation that waits for a look-up must wait for those that follow from it too. */
    bool follows = cause && cause->is_being_applied;
    *lookup = (bsk_row_lookup){.serial = follows ? cause->serial : ++queue->lookups_begun,
                               .write = write};
    bsk_list_insert(&queue->lookups, follows ? &cause->item : queue->lookups.last, &lookup->item);
    bsk_cursor_wake(&group->cursor);
    return lookup;
}

/* A row must go in the same write as gives the next message for its key a row. */
void bsk_retries_settle(bsk_group *group, bsk_retry *row) {
    if (row->key_hash && group->order.stored) {
        bsk_row_lookup *lookup = add_lookup(group, 0);
        if (lookup) lookup->settled = row;
        row->state = BSK_RETRY_SETTLED;
        return;
    }
    if (row->key_hash) bsk_key_order_unpark(group, row->key_hash);
    bsk_retries_erase(group, row);
}

void bsk_retries_look_up(bsk_group *group, const bsk_span *claim) {
    bsk_row_changed(group->cursor.stream, &group->row);
    bsk_row_lookup *lookup = add_lookup(group, bsk_next_write(&group->writes));
    if (lookup) lookup->claim = *claim;
}

static bool is_before(bsk_retry_place a, bsk_retry_place b) {
    if (a.round != b.round) return a.round < b.round;
    return a.due_ms != b.due_ms ? a.due_ms < b.due_ms : a.id < b.id;
}

static void free_row(bsk_group *group, bsk_retry *row) {
    const bsk_allocator *mem = bsk_group_channel(group)->mem;
    bsk_table_remove(&group->retries.in_memory, mem, &row->entry);
    bsk_free(mem, row);
}

void bsk_retries_free_stored(bsk_group *group) {
    bsk_retry_queue *queue = &group->retries;
    BSK_FOR_EACH (bsk_retry, row, &queue->unloading, unloading) {
        if (row->write > group->writes.stored) return;
        if (row->state == BSK_RETRY_ERASED) {
            queue->lowest_is_stale |= row->place.id <= queue->lowest;
        } else {
            if (is_before(row->place, queue->next)) queue->next = row->place;
            queue->expiring.first = BSK_MIN(queue->expiring.first, row->place.id);
        }
        bsk_list_remove(&queue->unloading, &row->unloading);
        free_row(group, row);
    }
}

void bsk_retries_make_all_due(bsk_group *group) {
    group->retries.round++;
    bsk_group_changed(group);
}

void bsk_retries_free(bsk_group *group) {
    bsk_retry_queue *queue = &group->retries;
    bsk_channel *channel = bsk_group_channel(group);
    bsk_read_cancel(&queue->read);
    bsk_spans_free(channel, &queue->due);
    BSK_FOR_EACH (bsk_row_lookup, each, &queue->lookups, item) bsk_free(channel->mem, each);
    BSK_FOR_EACH (bsk_retry, row, &queue->in_memory.entries, entry.order) free_row(group, row);
    *queue = (bsk_retry_queue){0};
}
