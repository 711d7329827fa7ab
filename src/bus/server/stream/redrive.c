/* Giving a group its dead letters back. Nothing is copied: the group reads them from their own log,
 * beside its stream's, and its row says which it has settled. */
#include "bus/server/stream/group.h"

enum { READ_BELOW = 1 << 20, RETRY_MS = 1000, ROUNDS = 1 << 15 };

static bsk_range held_part(const bsk_stored_stream *dead, bsk_range offsets) {
    uint64_t end = BSK_MIN(offsets.end, dead->extent.end);
    return (bsk_range){BSK_MIN(BSK_MAX(offsets.first, dead->extent.start), end), end};
}

uint64_t bsk_not_redriven(const bsk_redrive_state *redrive, const bsk_stored_stream *dead,
                          bsk_range offsets) {
    offsets = held_part(dead, offsets);
    uint64_t count = offsets.end - offsets.first;
    if (redrive->identity != dead->identity) return count;
    offsets.end = BSK_MIN(offsets.end, redrive->end);
    return count - bsk_ranges_missing(&redrive->kept, offsets);
}

static void add(bsk_group *group, bsk_ranges *set, bsk_range offsets) {
    bsk_channel *channel = bsk_group_channel(group);
    if (offsets.first < offsets.end)
        bsk_channel_ok(channel, bsk_ranges_add(set, channel->mem, offsets));
}

static void take_out(bsk_group *group, bsk_ranges *set, bsk_range offsets) {
    bsk_channel *channel = bsk_group_channel(group);
    bsk_channel_ok(channel, bsk_ranges_remove(set, channel->mem, offsets));
}

void bsk_redrive_mark_done(bsk_group *group, bsk_range offsets) {
    if (offsets.first >= offsets.end) return;
    add(group, &group->redrive.done.offsets, offsets);
    take_out(group, &group->redrive.unread, offsets);
    bsk_group_changed(group);
}

void bsk_redrive_begin(bsk_group *group, const bsk_stored_stream *dead, bsk_range offsets) {
    bsk_redrive_state *redrive = &group->redrive;
    offsets = held_part(dead, offsets);
    if (redrive->identity != dead->identity) {
        bsk_ranges_clear(&redrive->done.offsets);
        bsk_ranges_clear(&redrive->kept);
        bsk_ranges_clear(&redrive->unread);
        redrive->round = (redrive->round + 1) % ROUNDS;
        redrive->end = redrive->inherited_end = 0;
    }
    bsk_read_cancel(&redrive->read); /* a read in progress may have stopped at the old end */
    redrive->identity = dead->identity;
    /* All that is new counts as kept first, and then the wanted part is given back. */
    add(group, &redrive->done.offsets, (bsk_range){redrive->end, offsets.end});
    add(group, &redrive->kept, (bsk_range){redrive->end, offsets.end});
    take_out(group, &redrive->kept, (bsk_range){0, dead->extent.start});
    redrive->end = BSK_MAX(redrive->end, offsets.end);
    while (offsets.first < offsets.end) {
        bsk_range run = bsk_ranges_first_run(&redrive->kept, offsets);
        take_out(group, &redrive->kept, run);
        take_out(group, &redrive->done.offsets, run);
        add(group, &redrive->unread, run);
        offsets.first = run.end;
    }
    bsk_group_changed(group);
}

void bsk_redrive_rewind(bsk_group *group) {
    bsk_redrive_state *redrive = &group->redrive;
    for (bsk_range rest = {0, redrive->end}; rest.first < rest.end;) {
        bsk_range gap = bsk_ranges_first_gap(&redrive->done.offsets, rest);
        add(group, &redrive->unread, gap);
        rest.first = gap.end;
    }
}

/* The unread letters among those have been trimmed or removed. */
static void skip_gone(bsk_group *group, bsk_range offsets) {
    while (offsets.first < offsets.end) {
        bsk_range run = bsk_ranges_first_run(&group->redrive.unread, offsets);
        bsk_redrive_mark_done(group, run);
        offsets.first = run.end;
    }
}

static void take_letter(bsk_group *group, const bsk_read_record *record, uint64_t dead_offset) {
    bsk_channel *channel = bsk_group_channel(group);
    bsk_batch *message;
    bsk_message_place letter = {group->redrive.identity, dead_offset}, original;
    if (!bsk_channel_ok(channel, bsk_dead_letter_restore(channel->mem, record->batch,
                                                         (uint32_t)(dead_offset - record->first),
                                                         letter, &message, &original)))
        return;
    bsk_span *span = bsk_span_new(channel, bsk_whole(message), original.offset);
    bsk_batch_unref(message);
    if (!span) return;
    span->origin = bsk_redriven_id(group->redrive.round, dead_offset);
    span->identity = original.identity;
    span->time_ns = record->time_ns;
    bsk_cursor_add(&group->cursor, span);
}

static void take_record(bsk_group *group, const bsk_read_record *record) {
    for (bsk_range rest = {record->first, record->first + record->batch->count};
         rest.first < rest.end;) {
        bsk_range run = bsk_ranges_first_run(&group->redrive.unread, rest);
        for (uint64_t offset = run.first; offset < run.end; offset++)
            take_letter(group, record, offset);
        take_out(group, &group->redrive.unread, run);
        rest.first = run.end;
    }
}

/* If the dead-letter stream has been removed or replaced, there is nothing more to read. */
static bsk_err read_letters(const bsk_read_env *env, void *data) {
    bsk_err err = bsk_records_read_run(env, data);
    return err == BSK_EFENCED ? BSK_OK : err;
}

static void on_letters(bsk_stream *stream, void *data, const bsk_error *error) {
    const bsk_records_read *read = data;
    bsk_group *group = read->owner;
    size_t count = bsk_records_read_count(read);
    if (count) skip_gone(group, (bsk_range){read->offset, bsk_records_read_at(read, 0)->first});
    for (size_t i = 0; i < count; i++) take_record(group, bsk_records_read_at(read, i));
    if (error->code) group->redrive.retry_ms = stream->base.now_ms + RETRY_MS;
    else if (!count) skip_gone(group, (bsk_range){read->offset, group->redrive.end});
    bsk_cursor_wake(&group->cursor);
}

void bsk_redrive_fetch(bsk_group *group) {
    static const bsk_read_kind kind = {sizeof(bsk_records_read), read_letters, on_letters,
                                       .drop = bsk_records_read_drop};
    bsk_redrive_state *redrive = &group->redrive;
    bsk_stream *stream = group->cursor.stream;
    if (!bsk_ranges_count(&redrive->unread) || redrive->read || stream->base.draining ||
        group->cursor.added_weight >= READ_BELOW)
        return;
    if (stream->base.now_ms < redrive->retry_ms) {
        bsk_channel_wake_by(&stream->base, redrive->retry_ms);
        return;
    }
    char address[BSK_DEAD_ADDRESS_SIZE];
    bsk_dead_letter_address(stream->address, group->entry.key, address);
    bsk_records_read read = {group, .offset = bsk_ranges_at(&redrive->unread, 0)->first,
                             .identity = redrive->identity};
    bsk_copy_line(read.address, sizeof read.address, bsk_text(address));
    bsk_read_start(stream, &redrive->read, &kind, &read);
}

void bsk_redrive_free(bsk_redrive_state *redrive, const bsk_allocator *mem) {
    bsk_done_set_free(&redrive->done, mem);
    bsk_ranges_free(&redrive->kept, mem);
    bsk_ranges_free(&redrive->unread, mem);
}
