/* What a stream remembers of its clock's steps. A leap is a large step forward. A break is a step
 * back that undoes one, and the only place where messages' times fall. docs/guide/streams.md,
 * "Time", has the rules. */
#ifndef BSK_BUS_SERVER_STREAM_TIMELINE_H
#define BSK_BUS_SERVER_STREAM_TIMELINE_H

#include "busker/v1/store.pb-c.h"
#include <busker/store.h>

enum { BSK_BREAKS_MAX = 32, BSK_LEAPS_MAX = 16 };

/* The lists are those of StreamRow in proto/busker/v1/store.proto. Zeroed, it is empty. */
typedef struct {
    size_t break_count, leap_count;
    uint64_t break_offsets[BSK_BREAKS_MAX];
    int64_t break_times[BSK_BREAKS_MAX];
    bool first_break_is_merged;
    int64_t leap_starts[BSK_LEAPS_MAX], leap_ends[BSK_LEAPS_MAX];
} bsk_timeline;

/* BSK_EBADMSG if the row's lists make no sense. */
bsk_err bsk_timeline_read(bsk_timeline *out, const Busker__V1__StreamRow *row);

/* The row borrows the lists. */
void bsk_timeline_lend(bsk_timeline *timeline, Busker__V1__StreamRow *row);

/* Whether a step from one record's time to the next one's is a leap. */
bool bsk_is_leap(int64_t last_ns, int64_t now_ns);
void bsk_timeline_add_leap(bsk_timeline *timeline, int64_t last_ns, int64_t now_ns);

/* Whether a clock that says now_ns has been corrected, and the last record's time is wrong. */
bool bsk_timeline_needs_break(const bsk_timeline *timeline, int64_t last_ns, int64_t now_ns);
void bsk_timeline_add_break(bsk_timeline *timeline, uint64_t offset, int64_t now_ns);

/* Forgets the breaks that have no record before them any more. Returns whether there were any. */
bool bsk_timeline_trim(bsk_timeline *timeline, uint64_t start);

/* Whether the record at that offset may be earlier than the one before it. */
bool bsk_timeline_may_fall_at(const bsk_timeline *timeline, uint64_t offset);

/* These three read the store, and block. The last two go by a record's own time, or by that of a
 * later break if that is earlier. */

bsk_err bsk_timeline_load(bsk_store *store, const bsk_allocator *mem, bsk_bytes address,
                          bsk_timeline *out);

/* The first message with that time or a later one, or else the end. */
bsk_err bsk_stream_seek_time(bsk_store *store, const bsk_allocator *mem, bsk_bytes address,
                             int64_t time_ns, uint64_t *offset);

/* Leaves *time_ns alone if there is no message at that offset or after it. */
bsk_err bsk_stream_time_at(bsk_store *store, const bsk_allocator *mem, bsk_bytes address,
                           uint64_t offset, int64_t *time_ns);

#endif
