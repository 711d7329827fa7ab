#include "bus/server/stream/group.h"

enum { MOST_HOLES = 16384 }; /* the row is rewritten whole, so it must stay small */
enum { GRACE_MS = 1000 };

static bsk_channel *channel_of(const bsk_group *group) {
    return &group->cursor.stream->base;
}

static bsk_group *group_of(const bsk_member *member) {
    return BSK_CONTAINER(member->consumer.tracker, bsk_group, tracker);
}

static uint64_t floor_of(const bsk_ranges *acked) {
    return bsk_ranges_first_gap(acked, (bsk_range){0, UINT64_MAX}).first;
}

static void mark_acked(bsk_group *group, bsk_range offsets) {
    bsk_channel *channel = channel_of(group);
    bsk_channel_ok(channel, bsk_ranges_add(&group->acked, channel->mem, offsets));
    bsk_row_changed(group->cursor.stream, &group->row);
    bsk_cursor_wake(&group->cursor);
}

void bsk_group_finish(bsk_group *group, bsk_span *span) {
    if (span->origin) bsk_redrive_finish(group, span);
    else mark_acked(group, (bsk_range){span->number, span->number + span->slice.count});
    bsk_key_order_release(&group->order, channel_of(group), span->slice, &group->ready);
    bsk_span_free(channel_of(group), span);
}

static bsk_span *next_span(bsk_ack_tracker *tracker, bsk_portion portion) {
    bsk_group *group = BSK_CONTAINER(tracker, bsk_group, tracker);
    if (group->ready.first) return bsk_spans_take(tracker->channel, &group->ready, portion);
    size_t limit = tracker->channel->config.max_unsettled;
    /* Holes that lie ahead were stored before a reload, and only reading on can fill them. */
    size_t ranges = bsk_ranges_count(&group->acked);
    bool too_many_holes = ranges >= MOST_HOLES && bsk_ranges_at(&group->acked, ranges - 1)->end <=
                                                      group->cursor.next - group->cursor.count;
    if (too_many_holes || bsk_group_failed_weight(group) >= limit) return NULL;
    if (!group->ordered) return bsk_cursor_take(&group->cursor, portion);
    return bsk_key_order_take(&group->order, &group->cursor, portion,
                              limit - bsk_group_failed_weight(group));
}

static void span_ended(bsk_ack_tracker *tracker, bsk_span *span, bsk_disposition disposition) {
    bsk_group *group = BSK_CONTAINER(tracker, bsk_group, tracker);
    bsk_cursor_wake(&group->cursor);
    if (disposition.kind == BSK_DISPOSITION_FAILED) span->failures++;
    int64_t delay_ms = disposition.final ? -1 : bsk_backoff_ms(&group->retry, span->failures);
    if (delay_ms >= 0 && disposition.delay_ms) delay_ms = BSK_MAX(disposition.delay_ms, 0);
    if (disposition.kind == BSK_DISPOSITION_ACKED) bsk_group_finish(group, span);
    else if (disposition.kind == BSK_DISPOSITION_RETURNED)
        bsk_list_insert(span->redelivery ? &tracker->redeliveries : &group->ready, NULL,
                        &span->item);
    else if (tracker->channel->stopping || group->resetting || disposition.with_others ||
             (disposition.kind == BSK_DISPOSITION_ABANDONED && delay_ms >= 0))
        bsk_list_append(&tracker->redeliveries, &span->item);
    else if (delay_ms < 0) bsk_dead_letters_add(group, span, disposition.data);
    else bsk_group_retry_later(group, span, delay_ms);
}

static const bsk_ack_tracker_ops ops = {next_span, span_ended};

static bool serve(bsk_cursor *cursor) {
    bsk_group *group = BSK_CONTAINER(cursor, bsk_group, cursor);
    bsk_ack_tracker_dispatch(&group->tracker,
                             BSK_MAX(bsk_cursor_backlog(cursor), group->tracker.consumer_count));
    if (group->tracker.consumer_count) bsk_redrive_fetch(group);
    return group->tracker.consumer_count;
}

static void overtaken(bsk_cursor *cursor, bsk_range gone) {
    bsk_group *group = BSK_CONTAINER(cursor, bsk_group, cursor);
    uint64_t lost = bsk_ranges_missing(&group->acked, gone);
    bsk_channel_count(channel_of(group), channel_of(group)->address, BSK_COUNT_LOST, lost);
    mark_acked(group, gone);
    /* One consumer is told, so that the counts add up. */
    bsk_tracked_consumer *first =
        BSK_OWNER(group->tracker.consumers.first, bsk_tracked_consumer, item);
    bsk_subscriber_send_error(channel_of(group), &first->base, BSK_MESSAGES_LOST, lost,
                              (bsk_bytes){0}, (bsk_bytes){0});
}

static void broken(bsk_cursor *cursor, const bsk_error *error) {
    bsk_group *group = BSK_CONTAINER(cursor, bsk_group, cursor);
    if (group->tracker.held) { /* let held messages be settled; the read is tried again then */
        cursor->failure = *error;
        return;
    }
    BSK_FOR_EACH (bsk_tracked_consumer, consumer, &group->tracker.consumers, item)
        bsk_channel_close_session(channel_of(group), &consumer->base.session, error->code,
                                  error->text);
}

static const bsk_cursor_ops cursor_ops = {serve, overtaken, broken};

static void put_row(bsk_stream *stream, bsk_row *row, bsk_change *change) {
    bsk_group *group = BSK_CONTAINER(row, bsk_group, row);
    Busker__V1__GroupRow stored = BUSKER__V1__GROUP_ROW__INIT;
    stored.n_acked_ranges = bsk_ranges_to_wire(&group->acked, &stored.acked_ranges);
    stored.paused = group->tracker.paused;
    stored.dead_identity = group->redrive.identity;
    stored.redriven_end = group->redrive.end;
    stored.n_redone_ranges = bsk_ranges_to_wire(&group->redrive.done, &stored.redone_ranges);
    bsk_row_key key = bsk_row_key_of(stream->address, group->entry.key);
    group->erased = group->removed;
    if (group->erased) bsk_change_erase(change, "groups", (bsk_bytes){key.bytes, key.size});
    else bsk_change_put(change, "groups", (bsk_bytes){key.bytes, key.size}, &stored.base);
    group->writing_floor = floor_of(&group->acked);
    BSK_FOR_EACH (bsk_member, member, &group->tracker.consumers, consumer.item)
        member->writing = member->wanted;
}

/* The consumer held its acks back while it waited for Settled, so they get time to arrive. */
static void resume_deadlines(bsk_member *member) {
    int64_t now_ms = channel_of(group_of(member))->now_ms;
    member->wanted = 0;
    member->consumer.paused_until_ms =
        now_ms + BSK_MIN(now_ms - member->consumer.paused_at_ms, GRACE_MS);
}

static void forget_unsettled(bsk_group *group) {
    bsk_channel *channel = channel_of(group);
    bsk_dead_letters_clear(group);
    bsk_group_release_retries(group, BSK_NEVER);
    bsk_key_order_free(&group->order, channel);
    bsk_spans_free(channel, &group->ready);
    bsk_spans_free(channel, &group->tracker.redeliveries);
    bsk_cursor_close(&group->cursor);
    bsk_read_cancel(&group->redrive.read);
    group->redrive.next = group->redrive.weight = 0;
}

static void free_group(bsk_stream *stream, bsk_group *group) {
    forget_unsettled(group);
    bsk_table_remove(&stream->groups, stream->base.mem, &group->entry);
    bsk_ranges_free(&group->acked, stream->base.mem);
    bsk_ranges_free(&group->redrive.done, stream->base.mem);
    bsk_free(stream->base.mem, group);
}

static void row_stored(bsk_stream *stream, bsk_row *row) {
    bsk_group *group = BSK_CONTAINER(row, bsk_group, row);
    if (group->erased) {
        free_group(stream, group);
        return;
    }
    group->stored_floor = group->writing_floor;
    group->is_new = false;
    BSK_FOR_EACH (bsk_member, member, &group->tracker.consumers, consumer.item) {
        bsk_subscriber_confirm(&stream->base, &member->consumer.base, member->writing);
        if (member->wanted && member->wanted == member->writing) resume_deadlines(member);
        member->writing = 0;
    }
}

bsk_err bsk_group_new(bsk_stream *stream, bsk_bytes name, const Busker__V1__GroupRow *row,
                      bsk_group **out) {
    const bsk_allocator *mem = stream->base.mem;
    bsk_group *group = *out = bsk_zalloc(mem, sizeof *group + name.size);
    if (!group) return bsk_no_memory();
    bsk_put(group->name, name);
    bsk_table_add(&stream->groups, mem, &group->entry, (bsk_bytes){group->name, name.size});
    group->row = (bsk_row){.put = put_row, .stored = row_stored};
    group->tracker =
        (bsk_ack_tracker){.ops = &ops, .channel = &stream->base, .paused = row->paused};
    group->redrive = (bsk_redrive_state){.identity = row->dead_identity, .end = row->redriven_end};
    bsk_cursor_open(stream, &group->cursor, &cursor_ops, 0, &group->acked);
    bsk_err err = bsk_ranges_from_wire(&group->acked, mem, row->acked_ranges, row->n_acked_ranges);
    if (!err)
        err = bsk_ranges_from_wire(&group->redrive.done, mem, row->redone_ranges,
                                   row->n_redone_ranges);
    if (err) free_group(stream, group);
    else group->stored_floor = floor_of(&group->acked);
    return err;
}

bsk_err bsk_group_check_name(const bsk_stream *stream, bsk_bytes name) {
    bsk_err err = bsk_check_part("group", name);
    if (err) return err;
    char dead[BSK_DEAD_ADDRESS_SIZE];
    bsk_dead_letter_address(stream->address, name, dead);
    err = bsk_address_check(dead, false, NULL);
    return err ? bsk_wrap(err, "the group could have no dead-letter stream") : BSK_OK;
}

static void start_afresh(bsk_group *group) {
    forget_unsettled(group);
    bsk_cursor_open(group->cursor.stream, &group->cursor, &cursor_ops, 0, &group->acked);
}

void bsk_group_reset(bsk_group *group, bsk_err code, const char *reason) {
    group->resetting = true;
    BSK_FOR_EACH (bsk_tracked_consumer, consumer, &group->tracker.consumers, item)
        bsk_channel_close_session(channel_of(group), &consumer->base.session, code, reason);
    group->resetting = false;
    start_afresh(group);
}

bsk_err bsk_member_open(bsk_group *group, bsk_member *member, const bsk_open_mail *open) {
    if (group->ordered != (bool)open->ordered) {
        if (group->tracker.consumer_count)
            return bsk_fail(BSK_EINVAL, "the group's other consumers %s order by key",
                            group->ordered ? "use" : "do not use");
        start_afresh(group);
        group->ordered = open->ordered;
    }
    group->retry = (bsk_backoff){open->attempts, open->backoff_ms, open->max_backoff_ms};
    bsk_ack_tracker_join(&group->tracker, &member->consumer, open);
    bsk_cursor_wake(&group->cursor);
    return BSK_OK;
}

void bsk_member_close(bsk_member *member, const bsk_close_mail *close_mail) {
    bsk_cursor_wake(&group_of(member)->cursor);
    bsk_ack_tracker_leave(&member->consumer, close_mail);
}

void bsk_member_settle(bsk_member *member, const bsk_settle_mail *settle) {
    bsk_group *group = group_of(member);
    bsk_stream *stream = group->cursor.stream;
    bsk_ack_tracker_settle(&member->consumer, settle);
    bsk_cursor_wake(&group->cursor);
    if (!settle->serial) return;
    if (bsk_row_is_stored(stream, &group->row)) {
        bsk_subscriber_confirm(&stream->base, &member->consumer.base, settle->serial);
        return;
    }
    member->wanted = settle->serial;
    member->consumer.paused_at_ms = stream->base.now_ms;
    member->consumer.paused_until_ms = BSK_NEVER;
    if (!bsk_list_has(&stream->dirty_rows, &group->row.dirty)) member->writing = settle->serial;
}

void bsk_member_apply_verdict(bsk_member *member, const bsk_verdict_mail *verdict) {
    bsk_ack_tracker_apply_verdict(&member->consumer, verdict);
    bsk_cursor_wake(&group_of(member)->cursor);
}

void bsk_groups_wake(bsk_stream *stream) {
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order) {
        bsk_ack_tracker_enforce_deadlines(&group->tracker);
        bsk_dead_letters_wake(group);
        bsk_group_release_retries(group, stream->base.now_ms);
        bsk_cursor_wake(&group->cursor);
    }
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
