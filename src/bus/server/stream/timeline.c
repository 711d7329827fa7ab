#include "bus/server/stream/timeline.h"

#include "base/clock.h"
#include "base/options.h"
#include "bus/server/stream/tables.h"

#define HOUR_NS (3600 * BSK_SECOND_NS)
#define YEAR_2020_NS (1577836800 * BSK_SECOND_NS) /* a clock before this has never been set */

bsk_err bsk_timeline_read(bsk_timeline *out, const Busker__V1__StreamRow *row) {
    size_t breaks = row->n_break_offsets, leaps = row->n_leap_starts;
    if (breaks != row->n_break_times || breaks > BSK_BREAKS_MAX || leaps != row->n_leap_ends ||
        leaps > BSK_LEAPS_MAX)
        return bsk_fail(BSK_EBADMSG, "its breaks or leaps in time are out of step");
    *out = (bsk_timeline){breaks, leaps, .first_break_is_merged = row->first_break_is_merged};
    for (size_t i = 0; i < breaks; i++) {
        out->break_offsets[i] = row->break_offsets[i];
        out->break_times[i] = row->break_times[i];
    }
    for (size_t i = 0; i < leaps; i++) {
        out->leap_starts[i] = row->leap_starts[i];
        out->leap_ends[i] = row->leap_ends[i];
    }
    return BSK_OK;
}

void bsk_timeline_lend(bsk_timeline *timeline, Busker__V1__StreamRow *row) {
    row->n_break_offsets = row->n_break_times = timeline->break_count;
    row->break_offsets = timeline->break_offsets;
    row->break_times = timeline->break_times;
    row->first_break_is_merged = timeline->first_break_is_merged;
    row->n_leap_starts = row->n_leap_ends = timeline->leap_count;
    row->leap_starts = timeline->leap_starts;
    row->leap_ends = timeline->leap_ends;
}

/* From two lists of 64-bit numbers that run in step. */
static void drop_first(size_t *count, void *one, void *other) {
    size_t kept = --*count * sizeof(uint64_t);
    memmove(one, (uint64_t *)one + 1, kept);
    memmove(other, (uint64_t *)other + 1, kept);
}

bool bsk_is_leap(int64_t last_ns, int64_t now_ns) {
    return last_ns < now_ns - HOUR_NS;
}

static uint64_t distance(int64_t from_ns, int64_t to_ns) {
    return (uint64_t)to_ns - (uint64_t)from_ns;
}

/* A clock that falls is judged by the longest leap that it undoes, so a leap is of no more use once
 * a longer one follows it. */
void bsk_timeline_add_leap(bsk_timeline *timeline, int64_t last_ns, int64_t now_ns) {
    size_t *count = &timeline->leap_count;
    int64_t *starts = timeline->leap_starts, *ends = timeline->leap_ends;
    while (*count && distance(starts[*count - 1], ends[*count - 1]) <= distance(last_ns, now_ns))
        --*count;
    if (*count == BSK_LEAPS_MAX) drop_first(count, starts, ends);
    starts[*count] = last_ns;
    ends[(*count)++] = now_ns;
}

/* The first leap that ends after now_ns, if there is one, is the longest that such a clock
 * undoes. */
static size_t first_leap_after(const bsk_timeline *timeline, int64_t now_ns) {
    size_t i = 0;
    while (i < timeline->leap_count && timeline->leap_ends[i] <= now_ns) i++;
    return i;
}

bool bsk_timeline_needs_break(const bsk_timeline *timeline, int64_t last_ns, int64_t now_ns) {
    if (last_ns <= now_ns || !bsk_is_leap(now_ns, last_ns) || now_ns < YEAR_2020_NS) return false;
    size_t leap = first_leap_after(timeline, now_ns);
    return leap == timeline->leap_count || timeline->leap_starts[leap] <= now_ns;
}

void bsk_timeline_add_break(bsk_timeline *timeline, uint64_t offset, int64_t now_ns) {
    timeline->leap_count = first_leap_after(timeline, now_ns);
    if (timeline->break_count == BSK_BREAKS_MAX) {
        drop_first(&timeline->break_count, timeline->break_offsets, timeline->break_times);
        timeline->first_break_is_merged = true;
    }
    for (size_t i = 0; i < timeline->break_count; i++)
        timeline->break_times[i] = BSK_MIN(timeline->break_times[i], now_ns);
    timeline->break_offsets[timeline->break_count] = offset;
    timeline->break_times[timeline->break_count++] = now_ns;
}

bool bsk_timeline_trim(bsk_timeline *timeline, uint64_t start) {
    size_t before = timeline->break_count;
    while (timeline->break_count && timeline->break_offsets[0] <= start) {
        drop_first(&timeline->break_count, timeline->break_offsets, timeline->break_times);
        timeline->first_break_is_merged = false;
    }
    return timeline->break_count < before;
}

bool bsk_timeline_may_fall_at(const bsk_timeline *timeline, uint64_t offset) {
    for (size_t i = 0; i < timeline->break_count; i++)
        if (timeline->break_offsets[i] == offset) return true;
    return timeline->first_break_is_merged && offset < timeline->break_offsets[0];
}

/* These times never fall along the log, so they can be bisected. */
static int64_t corrected_time(const bsk_timeline *timeline, const bsk_record *record) {
    for (size_t i = 0; i < timeline->break_count; i++) {
        if (timeline->break_offsets[i] <= record->first) continue;
        bool merged = i == 0 && timeline->first_break_is_merged;
        return BSK_MIN(timeline->break_times[i], merged ? INT64_MAX : record->time_ns);
    }
    return record->time_ns;
}

static bsk_err read_row(void *timeline, bsk_bytes name, const void *row) {
    (void)name;
    return bsk_timeline_read(timeline, row);
}

bsk_err bsk_timeline_load(bsk_store *store, const bsk_allocator *mem, bsk_bytes address,
                          bsk_timeline *out) {
    *out = (bsk_timeline){0};
    return bsk_scan_table(store, mem,
                          (bsk_table_scan){"streams", &busker__v1__stream_row__descriptor, address,
                                           true, .read = read_row, .user = out});
}

static bool note_head(void *head, const bsk_record *record) {
    *(bsk_record *)head = (bsk_record){record->first, record->count, record->time_ns, {0}};
    return false;
}

/* The oldest record is tried first: for retention, that is often the one. */
static bsk_err bisect(bsk_store *store, bsk_bytes address, const bsk_timeline *timeline,
                      int64_t time_ns, uint64_t *offset) {
    bsk_log_extent log;
    bsk_err err = store->extent(store, address, &log);
    if (err) return err;
    uint64_t low = log.start, high = log.end;
    for (uint64_t at = low; low < high; at = low + (high - low) / 2) {
        bsk_record head = {0};
        if ((err = store->read(store, address, at, note_head, &head))) return err;
        if (!head.count) high = at; /* it has just been trimmed */
        else if (corrected_time(timeline, &head) >= time_ns) high = BSK_MIN(head.first, at);
        else low = BSK_MAX(head.first + head.count, at + 1);
    }
    *offset = low;
    return BSK_OK;
}

bsk_err bsk_stream_seek_time(bsk_store *store, const bsk_allocator *mem, bsk_bytes address,
                             int64_t time_ns, uint64_t *offset) {
    bsk_timeline timeline;
    bsk_err err = bsk_timeline_load(store, mem, address, &timeline);
    if (err) return err;
    return timeline.break_count ? bisect(store, address, &timeline, time_ns, offset)
                                : store->seek(store, address, BSK_SEEK_TIME, time_ns, offset);
}

bsk_err bsk_stream_time_at(bsk_store *store, const bsk_allocator *mem, bsk_bytes address,
                           uint64_t offset, int64_t *time_ns) {
    bsk_timeline timeline;
    bsk_record head = {0};
    bsk_err err = bsk_timeline_load(store, mem, address, &timeline);
    if (!err) err = store->read(store, address, offset, note_head, &head);
    if (!err && head.count) *time_ns = corrected_time(&timeline, &head);
    return err;
}
