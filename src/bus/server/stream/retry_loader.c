/* Bringing a group's rows into memory: when they fall due, when an ack needs them, and when
 * retention wants their messages gone. A group has one such read in progress at a time. */
#include "bus/server/stream/group.h"

#include <stdio.h>

enum { ROWS_PER_READ = 1024, BYTES_PER_READ = 1 << 20, KEYS_PER_READ = 64 };
enum { LOWEST_EVERY_MS = 100 };                          /* each change of it costs a write */
enum { READ_AGAIN_MS = 1000, LONGEST_SLEEP_MS = 60000 }; /* the wall clock may be stepped */

typedef struct {
    bsk_retry_rows rows;
    bsk_group *group;
    bsk_retry_place next, end; /* by time, or only by their ids */
    size_t count;              /* of the rows whose messages have been read */
} rows_read;

static bsk_err read_messages(const bsk_read_env *env, rows_read *read) {
    bsk_err err = bsk_retry_rows_read_messages(env, &read->rows, BYTES_PER_READ, &read->count);
    if (!err && read->count < bsk_retry_rows_count(&read->rows))
        read->next = bsk_retry_rows_at(&read->rows, read->count)->place;
    return err;
}

static bsk_err read_by_time(const bsk_read_env *env, void *data) {
    rows_read *read = data;
    bsk_err err = bsk_retry_rows_by_time(env, &read->rows, &read->next, read->end, ROWS_PER_READ);
    return err ? err : read_messages(env, read);
}

static bsk_err read_by_id(const bsk_read_env *env, void *data) {
    rows_read *read = data;
    bsk_err err =
        bsk_retry_rows_by_id(env, &read->rows, &read->next.id, read->end.id, ROWS_PER_READ);
    return err ? err : read_messages(env, read);
}

static void drop_rows(const bsk_allocator *mem, void *data) {
    bsk_retry_rows_free(&((rows_read *)data)->rows, mem);
}

static void start_rows_read(bsk_group *group, const bsk_read_kind *kind, bsk_retry_place from,
                            bsk_retry_place end) {
    rows_read read = {.rows = {.prefix = group->prefix,
                               .dead_identity = group->redrive.identity,
                               .redrive_round = group->redrive.round},
                      .group = group,
                      .next = from,
                      .end = end};
    bsk_dead_letter_address(group->cursor.stream->address, group->entry.key,
                            read.rows.dead_address);
    bsk_read_start(group->cursor.stream, &group->retries.read, kind, &read);
}

static bool succeeded(bsk_group *group, const bsk_error *error) {
    if (error->code) group->retries.resume_ms = bsk_group_channel(group)->now_ms + READ_AGAIN_MS;
    bsk_cursor_wake(&group->cursor);
    return !error->code;
}

static bsk_span *span_of(bsk_group *group, const bsk_stored_retry *stored) {
    bsk_span *span =
        bsk_span_new(bsk_group_channel(group), (bsk_slice){stored->message, 0, 1}, stored->offset);
    if (!span) return NULL;
    span->origin = stored->place.id & BSK_REDRIVEN ? stored->place.id : 0;
    const bsk_identity_history *history = &group->cursor.stream->identity_history;
    span->identity =
        span->origin ? stored->identity : bsk_identity_history_at(history, stored->offset);
    span->failures = stored->attempts;
    span->deaths = stored->deaths;
    span->redelivery = span->isolate = stored->isolate;
    span->time_ns = stored->time_ns;
    span->stamp = (uint32_t)(stored->producer >> 32);
    return span;
}

/* NULL if the row is in memory already, or its message is gone, which settles it. */
static bsk_span *load_span(bsk_group *group, const bsk_stored_retry *stored) {
    if (bsk_retry_of(&group->retries, stored->place.id)) return NULL;
    bsk_retry *row = bsk_retries_load(group, stored);
    if (row && stored->message) return span_of(group, stored);
    if (!row) return NULL;
    bsk_group_report_lost(group, 1);
    bsk_retries_settle(group, row);
    return NULL;
}

/* A record that cannot be read must not hold up the retries behind it. */
static void put_off_damaged(bsk_group *group, const bsk_stored_retry *stored) {
    bsk_channel *channel = bsk_group_channel(group);
    if (bsk_retry_of(&group->retries, stored->place.id) || !bsk_retries_load(group, stored)) return;
    bsk_log(channel->ctx, BSK_LOG_ERROR, "%.*s: group %.*s cannot read a message to retry it: %s",
            BSK_SHOW(group->cursor.stream->address), BSK_SHOW(group->entry.key), stored->error);
    bsk_span *span = span_of(group, stored);
    if (span) bsk_retries_wait(group, span, LONGEST_SLEEP_MS, bsk_text(stored->error));
}

static void on_due_rows(bsk_stream *stream, void *data, const bsk_error *error) {
    (void)stream;
    const rows_read *read = data;
    bsk_group *group = read->group;
    if (!succeeded(group, error)) return;
    group->retries.next = read->next;
    for (size_t i = 0; i < read->count; i++) {
        const bsk_stored_retry *stored = bsk_retry_rows_at(&read->rows, i);
        if (stored->damaged) put_off_damaged(group, stored);
        bsk_span *span = stored->damaged ? NULL : load_span(group, stored);
        if (!span) continue;
        if (stored->place.due_ms <= group->suspects.since_ms) bsk_group_suspect_other(group, span);
        bsk_list_append(&group->retries.due, &span->item);
    }
}

static void read_due_rows(bsk_group *group) {
    static const bsk_read_kind kind = {sizeof(rows_read), read_by_time, on_due_rows,
                                       .drop = drop_rows};
    const bsk_retry_queue *queue = &group->retries;
    const bsk_ack_tracker *tracker = &group->tracker;
    if (!queue->count || queue->due.first || queue->next.round == UINT32_MAX ||
        !tracker->consumer_count || tracker->paused || tracker->awaited)
        return;
    int64_t now_ms = bsk_group_wall_ms(group);
    if (queue->next.round < queue->round || queue->next.due_ms <= now_ms)
        start_rows_read(group, &kind, queue->next, (bsk_retry_place){queue->round, now_ms + 1, 0});
    else if (queue->next.due_ms != BSK_NEVER)
        bsk_channel_wake_by(tracker->channel,
                            tracker->channel->now_ms +
                                BSK_MIN(queue->next.due_ms - now_ms, LONGEST_SLEEP_MS));
}

static void give_up_to_retention(bsk_group *group, bsk_span *span, const char *last_error) {
    char reason[BSK_REASON_MAX];
    snprintf(reason, sizeof reason, "retention was about to remove it%s%s",
             *last_error ? "; its last error: " : "", last_error);
    bsk_dead_letters_add(group, span, bsk_text(reason));
}

static void on_expiring_rows(bsk_stream *stream, void *data, const bsk_error *error) {
    (void)stream;
    const rows_read *read = data;
    bsk_group *group = read->group;
    if (!succeeded(group, error)) return;
    group->retries.expiring.first = read->next.id;
    for (size_t i = 0; i < read->count; i++) {
        const bsk_stored_retry *stored = bsk_retry_rows_at(&read->rows, i);
        bsk_span *span = load_span(group, stored);
        if (span) give_up_to_retention(group, span, stored->error);
    }
}

/* A message that got its row only so that its key could be parked may share a span with others. */
static void expire_loaded(bsk_group *group, bsk_list *spans, uint64_t below) {
    for (bsk_span *span = BSK_OWNER(spans->first, bsk_span, item), *next; span; span = next) {
        bool wanted = bsk_message_id(span) < below &&
                      bsk_span_split(bsk_group_channel(group), spans, span, 1) &&
                      bsk_retry_of(&group->retries, span->number);
        next = BSK_OWNER(span->item.next, bsk_span, item);
        if (!wanted) continue;
        bsk_list_remove(spans, &span->item);
        give_up_to_retention(group, span, "");
    }
}

void bsk_retries_expire(bsk_group *group, uint64_t below) {
    group->retries.expiring.end = below;
    if (!group->retries.count || group->retries.lowest >= below) return;
    expire_loaded(group, &group->retries.due, below);
    expire_loaded(group, &group->ready, below);
    expire_loaded(group, &group->tracker.redeliveries, below);
    bsk_cursor_wake(&group->cursor);
}

static void on_lowest_row(bsk_stream *stream, void *data, const bsk_error *error) {
    const rows_read *read = data;
    bsk_retry_queue *queue = &read->group->retries;
    if (!succeeded(read->group, error)) return;
    queue->lowest_is_stale = false;
    queue->lowest_ms = stream->base.now_ms + LOWEST_EVERY_MS;
    queue->lowest = read->next.id;
    BSK_FOR_EACH (bsk_retry, row, &queue->in_memory.entries, entry.order)
        queue->lowest = BSK_MIN(queue->lowest, row->place.id);
    bsk_row_changed(stream, &read->group->row);
}

static void end_lookup(bsk_group *group, bsk_row_lookup *lookup) {
    bsk_list_remove(&group->retries.lookups, &lookup->item);
    bsk_free(bsk_group_channel(group)->mem, lookup);
    bsk_group_changed(group); /* a confirmation may have waited for it */
}

static bool any_is_leaving_memory(const rows_read *read) {
    for (size_t i = 0; i < read->count; i++) {
        uint64_t id = bsk_retry_rows_at(&read->rows, i)->place.id;
        const bsk_retry *row = bsk_retry_of(&read->group->retries, id);
        if (row && row->state == BSK_RETRY_WAITING) return true;
    }
    return false;
}

/* A row that is leaving memory has no span, and cannot be loaded, until a write has been stored. */
static void on_claimed_rows(bsk_stream *stream, void *data, const bsk_error *error) {
    const rows_read *read = data;
    bsk_group *group = read->group;
    if (!succeeded(group, error)) return;
    bsk_row_lookup *lookup = BSK_OWNER(group->retries.lookups.first, bsk_row_lookup, item);
    if (any_is_leaving_memory(read)) {
        lookup->write = bsk_next_write(&group->writes);
        bsk_group_changed(group);
        return;
    }
    lookup->is_being_applied = true;
    bsk_list found = {0};
    for (size_t i = 0; i < read->count; i++) {
        const bsk_stored_retry *stored = bsk_retry_rows_at(&read->rows, i);
        bsk_span *span = stored->damaged ? NULL : load_span(group, stored);
        if (!span) continue;
        if (stored->place.round == group->retries.round)
            span->postponed_ms = BSK_MAX(stored->place.due_ms - bsk_group_wall_ms(group), 0);
        bsk_list_append(&found, &span->item);
    }
    bsk_ack_tracker_match(&group->tracker, &found);
    BSK_FOR_EACH (bsk_span, span, &found, item)
        bsk_retries_unload(group, bsk_retry_of(&group->retries, bsk_message_id(span)));
    bsk_spans_free(&stream->base, &found);

    bsk_span looked_at = lookup->claim;
    if (read->next.id < read->end.id)
        looked_at.slice.count = (uint32_t)(read->next.id - bsk_message_id(&looked_at));
    bsk_group_match_in_memory(group, &looked_at);
    bsk_ack_tracker_forget(&group->tracker, &looked_at);
    lookup->is_being_applied = false;
    lookup->claim.number += looked_at.slice.count;
    lookup->claim.slice.count -= looked_at.slice.count;
    if (!lookup->claim.slice.count) end_lookup(group, lookup);
}

typedef struct {
    bsk_group *group;
    bsk_pending_key prefix;
    size_t count;
    bsk_blocked_row *rows; /* one for each of the first look-ups */
} blocked_read;

static bsk_err read_blocked(const bsk_read_env *env, void *data) {
    blocked_read *read = data;
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < read->count; i++)
        err = bsk_blocked_row_read(env, &read->prefix, &read->rows[i]);
    return err;
}

static void drop_blocked(const bsk_allocator *mem, void *data) {
    bsk_free(mem, ((blocked_read *)data)->rows);
}

/* A key that has gained a message since the read began must be read again. */
static void on_blocked_rows(bsk_stream *stream, void *data, const bsk_error *error) {
    (void)stream;
    const blocked_read *read = data;
    bsk_group *group = read->group;
    if (!succeeded(group, error)) return;
    size_t at = 0;
    BSK_FOR_EACH (bsk_row_lookup, lookup, &group->retries.lookups, item) {
        if (at == read->count) break;
        const bsk_blocked_row *row = &read->rows[at++];
        if (!row->count && bsk_key_order_last_write(group, row->key_hash) > lookup->write) {
            lookup->write = 0;
            continue;
        }
        bsk_retries_erase(group, lookup->settled);
        if (row->count) bsk_key_order_promote(group, row);
        else bsk_key_order_unpark(group, row->key_hash);
        end_lookup(group, lookup);
    }
}

/* A key's rows are read once what it had gained by the time of the ack is stored. */
static bool can_look_up(bsk_group *group, bsk_row_lookup *lookup) {
    if (lookup->settled && !lookup->write)
        lookup->write = bsk_key_order_last_write(group, lookup->settled->key_hash);
    return lookup->write <= group->writes.stored;
}

static void read_next_for_keys(bsk_group *group) {
    static const bsk_read_kind kind = {sizeof(blocked_read), read_blocked, on_blocked_rows,
                                       .drop = drop_blocked};
    bsk_channel *channel = bsk_group_channel(group);
    blocked_read read = {.group = group, .prefix = group->prefix};
    BSK_FOR_EACH (bsk_row_lookup, lookup, &group->retries.lookups, item) {
        if (!lookup->settled || !can_look_up(group, lookup) || read.count == KEYS_PER_READ) break;
        read.count++;
    }
    if (!(read.rows = bsk_channel_alloc(channel, read.count * sizeof *read.rows))) return;
    const bsk_item *item = group->retries.lookups.first;
    for (size_t i = 0; i < read.count; i++, item = item->next)
        read.rows[i].key_hash = BSK_OWNER(item, bsk_row_lookup, item)->settled->key_hash;
    bsk_read_start(group->cursor.stream, &group->retries.read, &kind, &read);
    if (!group->retries.read) drop_blocked(channel->mem, &read);
}

static void read_ids(bsk_group *group, const bsk_read_kind *kind, bsk_range ids) {
    start_rows_read(group, kind, (bsk_retry_place){.id = ids.first},
                    (bsk_retry_place){.id = ids.end});
}

void bsk_retries_advance(bsk_group *group) {
    static const bsk_read_kind claimed = {sizeof(rows_read), read_by_id, on_claimed_rows,
                                          .drop = drop_rows},
                               lowest = {sizeof(rows_read), read_by_id, on_lowest_row,
                                         .drop = drop_rows},
                               expiring = {sizeof(rows_read), read_by_id, on_expiring_rows,
                                           .drop = drop_rows};
    bsk_retry_queue *queue = &group->retries;
    bsk_stream *stream = group->cursor.stream;
    if (queue->read) return;
    bsk_retries_free_stored(group);
    if (stream->base.now_ms < queue->resume_ms) {
        bsk_channel_wake_by(&stream->base, queue->resume_ms);
        return;
    }
    bsk_row_lookup *lookup = BSK_OWNER(queue->lookups.first, bsk_row_lookup, item);
    if (lookup && can_look_up(group, lookup)) {
        uint64_t id = bsk_message_id(&lookup->claim);
        if (lookup->settled) read_next_for_keys(group);
        else read_ids(group, &claimed, (bsk_range){id, id + lookup->claim.slice.count});
        return;
    }
    if (!queue->count || stream->base.draining) return;
    if (queue->lowest_is_stale && stream->base.now_ms >= queue->lowest_ms) {
        read_ids(group, &lowest, (bsk_range){queue->lowest, queue->lowest});
        return;
    }
    if (queue->lowest_is_stale) bsk_channel_wake_by(&stream->base, queue->lowest_ms);
    bsk_range gone = {BSK_MAX(queue->expiring.first, queue->lowest),
                      BSK_MAX(queue->expiring.end, stream->log.start)};
    if (gone.first < gone.end && !bsk_group_is_congested(group)) read_ids(group, &expiring, gone);
    else read_due_rows(group);
}
