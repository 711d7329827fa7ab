/* Looking after a stream. docs/streams.md has the guarantees. Only bsk_retain makes a stream.
 * Blocks: up to timeout_ms. */
#ifndef BUSKER_STREAM_H
#define BUSKER_STREAM_H

#include <busker/bus.h>

/* A message is removed, oldest first, once any rule that is set lets it go. With none, all stay. */
typedef struct {
    size_t size;
    int64_t age_ms;
    uint64_t bytes; /* whole batches go, until the rest is no larger */
    bool acked;     /* it has at least one group, and every group has acked the message */
} bsk_retention;

/* Replaces the stream's rules, and returns once they are stored. They act within a second. */
BSK_API bsk_err bsk_retain(bsk_bus *bus, const char *address, const bsk_retention *rules,
                           int64_t timeout_ms);

typedef struct {
    size_t size;
    uint64_t identity; /* 0 if there is no such stream; it differs for one that was made again */
    uint64_t start;    /* the oldest offset that it holds */
    uint64_t end;      /* the offset that the next message will get */
    uint64_t bytes;
    int64_t retain_age_ms;
    uint64_t retain_bytes;
    bool retain_acked;
} bsk_stream_info;

/* Fills `out`, whose size the caller has set. */
BSK_API bsk_err bsk_stream_get_info(bsk_bus *bus, const char *address, int64_t timeout_ms,
                                    bsk_stream_info *out);

/* Gives the offset at which a reader would begin with BSK_FROM_TIME. */
BSK_API bsk_err bsk_stream_find_time(bsk_bus *bus, const char *address, int64_t time_ns,
                                     int64_t timeout_ms, uint64_t *offset);

#endif
