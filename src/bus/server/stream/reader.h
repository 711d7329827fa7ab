/* A stream's consumer that has no group. */
#ifndef BSK_BUS_SERVER_STREAM_READER_H
#define BSK_BUS_SERVER_STREAM_READER_H

#include "bus/server/stream/cursor.h"

/* The latest values that a reader is sent before the log. They are read a page at a time while the
 * table changes, so those from the cursor's offset on are left out: they will come from the log. */
typedef struct {
    uint64_t generation;
    bsk_side_key from; /* of the next page; empty after the last */
    bsk_list spans;
    bsk_read *read;
} bsk_snapshot;

typedef struct {
    bsk_subscriber base;
    bsk_cursor cursor;
    bsk_filter *filter;
    bsk_snapshot *snapshot; /* NULL once that has been sent */
    uint64_t told;          /* it knows that it has had all that it wants below this */
    int64_t tell_ms;
    uint64_t awaited_end; /* the log's end at its Open, until it is told that it is there; or 0 */
} bsk_stream_reader;

bsk_err bsk_reader_open(bsk_stream *stream, bsk_stream_reader *reader, const bsk_open_mail *open);
void bsk_reader_close(bsk_stream_reader *reader);

#endif
