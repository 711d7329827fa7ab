/* A partition's log is written by its command processor. Its stream only follows
 * it: that has readers and groups, and refuses producers and retention. */
#ifndef BSK_BUS_SERVER_STREAM_PARTITION_LOG_H
#define BSK_BUS_SERVER_STREAM_PARTITION_LOG_H

#include "bus/protocol/batch.h"
#include <busker/message.h>

/* To the bus's router, after each commit. It starts no stream. */
typedef struct {
    bsk_buf *address;
    bsk_batch *batch; /* the last events, or NULL */
    uint64_t end;
    int64_t time_ns;
} bsk_log_grew;
BSK_EXTERN_MESSAGE(bsk_log_grew);

struct bsk_stream;
void bsk_stream_on_growth(struct bsk_stream *stream, const bsk_log_grew *grew);

/* Moves the log's end to where it was last heard to be, by that mail or from the log reader. */
void bsk_stream_follow(struct bsk_stream *stream);

/* Reads the end from the store when no bsk_log_grew has come for a while. Call it after admitting
 * readers, since nothing else may ever wake the stream. */
void bsk_stream_poll_if_silent(struct bsk_stream *stream);

#endif
