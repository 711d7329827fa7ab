/* Publishers' messages on their way into a stream: queued, in a write, and then answered. */
#ifndef BSK_BUS_SERVER_STREAM_APPENDS_H
#define BSK_BUS_SERVER_STREAM_APPENDS_H

#include "bus/server/stream/producers.h"

/* A producer's session. */
typedef struct bsk_appender {
    bsk_publisher base;
    bsk_producer_state *producer_state;
    bsk_named_producer *named;
    bool resuming;
    bool uses_reserve; /* it writes dead letters */
    bool wants_results, own_keys_only;
    bsk_results results; /* for its next Progress */
    bsk_outcome_kind refused_as;
    char refusal[BSK_TEXT_MAX]; /* once set, all that it sends is refused */
} bsk_appender;

/* The new messages of one Publish. */
typedef struct {
    bsk_item item;
    bsk_producer_state *producer_state;
    bsk_named_producer *named;
    bsk_buf *position;
    bsk_slice slice;
    uint64_t producer, first, settled_end;
    bool uses_reserve, has_options, expects;
    /* Once it is in a write: from the plan if it `has_options`, and otherwise just the one. */
    bsk_results results;
    bsk_result only_result;
} bsk_append;

/* In appender.c. */
bsk_err bsk_appender_open(bsk_stream *stream, bsk_appender *appender, const bsk_open_mail *open);
void bsk_appender_close(bsk_stream *stream, bsk_appender *appender,
                        const bsk_close_mail *close_mail);
void bsk_appender_publish(bsk_stream *stream, bsk_appender *from, const bsk_publish_mail *mail);

/* These take a NULL appender, whose session has ended. The slice has the result's messages. */
void bsk_appender_answer(bsk_stream *stream, bsk_appender *to, bsk_result result, bsk_slice slice);
void bsk_appender_refuse(bsk_stream *stream, bsk_appender *to, uint64_t first, bsk_slice slice,
                         const char *reason);

/* In appends.c. */

/* Takes queued appends for the write in progress. Returns whether they need a plan. */
bool bsk_appends_take(bsk_stream *stream);

/* Queues those again, but for the first `kept`. */
void bsk_appends_put_back(bsk_stream *stream, size_t kept);

/* Whether the write has a record for the log. */
bool bsk_appends_have_records(const bsk_stream *stream);

/* Adds the plan's due messages and the appends to the write, and then acts on its result. */
void bsk_appends_add(bsk_stream *stream, int64_t time_ns);
void bsk_appends_stored(bsk_stream *stream);
void bsk_appends_refused(bsk_stream *stream, const bsk_write *write);

void bsk_appends_free(bsk_stream *stream);

#endif
