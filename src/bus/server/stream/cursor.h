/* A place in a stream's log, with a little read ahead. At the tail it shares the batches as they
 * are committed; further back, the log reader reads for it. */
#ifndef BSK_BUS_SERVER_STREAM_CURSOR_H
#define BSK_BUS_SERVER_STREAM_CURSOR_H

#include "bus/protocol/filter.h"
#include "bus/server/stream/log_reader.h"

typedef struct bsk_cursor bsk_cursor;

typedef struct {
    /* Delivers what it can, and returns whether the cursor has a consumer. */
    bool (*serve)(bsk_cursor *cursor);
    /* Retention removed these offsets before the cursor came to them. */
    void (*overtaken)(bsk_cursor *cursor, bsk_range gone);
    /* What comes next cannot be read. The cursor may be closed in this. */
    void (*broken)(bsk_cursor *cursor, const bsk_error *error);
    /* Optional. Its filter has left these out. */
    void (*left_out)(bsk_cursor *cursor, bsk_range offsets);
} bsk_cursor_ops;

struct bsk_cursor {
    const bsk_cursor_ops *ops;
    bsk_stream *stream;
    const bsk_ranges *skipped; /* offsets that it leaves out */
    const bsk_filter *filter;  /* NULL, unless its owner sets it after opening */
    bsk_item item, ready_item;
    uint64_t next; /* the first offset that it has yet to read */
    bsk_list spans;
    size_t weight, added_weight; /* of all the spans, and of those that are not from its log */
    uint64_t count;
    bool in_use;
    bsk_read *read;
    bsk_error failure; /* reported once every message before it has been taken */
};

void bsk_cursor_open(bsk_stream *stream, bsk_cursor *cursor, const bsk_cursor_ops *ops,
                     uint64_t offset, const bsk_ranges *skipped);
void bsk_cursor_close(bsk_cursor *cursor);

/* Marks the cursor as ready, to be served at the end of this handler. */
void bsk_cursor_wake(bsk_cursor *cursor);

bsk_span *bsk_cursor_take(bsk_cursor *cursor, bsk_portion portion);

/* Moves the messages that `like` names, of those that it has read, to the list. */
void bsk_cursor_extract(bsk_cursor *cursor, const bsk_span *like, bsk_list *empty);

/* A span of stored messages; NULL, with the failure noted, if there is no memory. */
bsk_span *bsk_stored_span(bsk_stream *stream, bsk_slice slice, uint64_t offset, int64_t time_ns,
                          uint64_t producer);

/* Adds a span that is not from its log. */
void bsk_cursor_add(bsk_cursor *cursor, bsk_span *span);

/* How many messages lie ahead of it. */
uint64_t bsk_cursor_backlog(const bsk_cursor *cursor);

void bsk_cursors_offer(bsk_stream *stream, bsk_slice committed, uint64_t offset, int64_t time_ns,
                       uint64_t producer);
void bsk_cursors_serve(bsk_stream *stream);

#endif
