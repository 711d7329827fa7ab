/* Looking after a stream. docs/guide/streams.md explains streams. Only the calls that set rules
 * make a stream.
 * Blocks: up to timeout_ms. */
#ifndef BUSKER_STREAM_H
#define BUSKER_STREAM_H

#include <busker/consumer.h>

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

/* Has the stream keep each key's last message, whatever its rules remove, beginning with what it
 * holds. With false it stops, and the values are deleted. bsk_retain leaves this as it is. */
BSK_API bsk_err bsk_retain_latest(bsk_bus *bus, const char *address, bool keep, int64_t timeout_ms);

/* Sets how long the stream remembers an id: a day with 0, or BSK_FOREVER. It holds for the ids that
 * it has too. bsk_retain leaves this as it is. */
BSK_API bsk_err bsk_retain_ids(bsk_bus *bus, const char *address, int64_t window_ms,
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
    int64_t id_window_ms; /* 0 only from a broker that is too old for this and what follows */
    uint64_t delayed;     /* messages that wait to be appended */
    bool keeps_latest;
} bsk_stream_info;

/* Fills `out`, whose size the caller has set. */
BSK_API bsk_err bsk_stream_get_info(bsk_bus *bus, const char *address, int64_t timeout_ms,
                                    bsk_stream_info *out);

/* Gives the offset at which a reader would begin with BSK_FROM_TIME. */
BSK_API bsk_err bsk_stream_find_time(bsk_bus *bus, const char *address, int64_t time_ns,
                                     int64_t timeout_ms, uint64_t *offset);

/* Gives the key's latest value, which reflects every publish that was acked before this call.
 * BSK_ENOTFOUND if it has none, and BSK_EINVAL if the stream does not keep them.
 * Owner: the caller, who reads it as any delivery, and passes it to bsk_latest_free, not to
 *   bsk_ack, before closing the bus. */
BSK_API bsk_err bsk_get_latest(bsk_bus *bus, const char *address, bsk_bytes key, int64_t timeout_ms,
                               bsk_delivery **out);
BSK_API void bsk_latest_free(bsk_delivery *latest);

/* Withdraws the delayed message that was published with that `schedule`. BSK_ENOTFOUND if none
 * waits, as when it has been appended. `sender` is NULL for the caller's own name. The right
 * `admin` may give any sender, and with NULL also finds a name that only one other sender has. */
BSK_API bsk_err bsk_cancel_scheduled(bsk_bus *bus, const char *address, const char *name,
                                     const char *sender, int64_t timeout_ms);

/* Later versions may add fields at the end. Absent parts are empty. */
typedef struct {
    int64_t due_ns; /* since 1970, UTC */
    bsk_bytes name, sender, id;
    bsk_bytes key; /* its first 256 bytes */
    size_t size;   /* of the payload */
} bsk_scheduled_info;

/* Shows each delayed message in order of its due time, until `visit` returns false. A key that may
 * only publish to the stream is shown its own. The timeout is for each page of them. */
BSK_API bsk_err bsk_list_scheduled(bsk_bus *bus, const char *address, int64_t timeout_ms,
                                   bool (*visit)(void *user, const bsk_scheduled_info *message),
                                   void *user);

#endif
