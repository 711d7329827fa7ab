/* Sources: code of yours that feeds a channel, and the coordinator that starts, stops and watches
 * them. docs/guide/sources.md explains both. */
#ifndef BUSKER_SOURCE_H
#define BUSKER_SOURCE_H

#include <busker/producer.h>
#include <busker/send.h>

/* Serves only the call of `next` that was given it. */
typedef struct bsk_source bsk_source;

/* All but `next` may be NULL. Any result but BSK_OK fails the source.
 * Threads: one call at a time for each source, on any thread of the blocking pool.
 * Blocks: they may, but the source hears of no outcome and no stop meanwhile. */
typedef struct {
    size_t size;
    /* The first call, once the channel has answered. The position, borrowed for the call, is the
     * last one stored under the producer's name, or empty. */
    bsk_err (*open)(void *user, bsk_bytes position);
    /* Emits any number of messages. It is called again at once, unless it called bsk_source_idle
     * or bsk_source_complete, or the window is full. */
    bsk_err (*next)(void *user, bsk_source *source);
    /* Messages are numbered from 0 in the order emitted. */
    bsk_err (*acked)(void *user, uint64_t first, uint64_t count);
    /* Gets the outcomes `failed` and `unknown`. After BSK_OK, `next` is called again, even if it
     * was idle or complete, so that it can emit them anew. Without this callback, or with a named
     * producer on a stream, such an outcome fails the source; but a `conflict` needs only this
     * callback, and its message's position is stored all the same. */
    bsk_err (*failed)(void *user, const bsk_outcome *outcome);
    /* If `open` succeeded: every flush_ms while it runs, and once more after the last outcome. */
    bsk_err (*flush)(void *user);
    /* The last call, if the source came as far as `open`, even if that failed. */
    void (*close)(void *user);
} bsk_source_type;

/* As bsk_publish with a timeout of 0. After BSK_EFULL nothing more is taken in this call: keep the
 * message, and return. `next` may return that BSK_EFULL, and is called again when there is room. */
BSK_API bsk_err bsk_emit(bsk_source *source, bsk_bytes payload, const bsk_publish_options *options);

/* There is nothing now: `next` is called again after ms, which may be BSK_FOREVER, or once fd is
 * readable. The descriptor is -1 or one that epoll takes, and must stay open until then or until
 * `close`. Gives BSK_OK, for `next` to return. */
BSK_API bsk_err bsk_source_idle(bsk_source *source, int64_t ms, int fd);

/* There will be no more. Gives BSK_OK, for `next` to return. */
BSK_API bsk_err bsk_source_complete(bsk_source *source);

typedef struct bsk_coordinator bsk_coordinator;

typedef struct {
    size_t size;
    /* Sources past this wait their turn, oldest first; default 256, or BSK_UNBOUNDED. */
    uint32_t max_running;
} bsk_coordinator_options;

/* Starts a coordinator, whose sources feed channels of this bus.
 * Owner: the caller, who closes it before the bus. */
BSK_API bsk_err bsk_coordinator_open(bsk_bus *bus, const bsk_coordinator_options *options,
                                     bsk_coordinator **out);

/* Stops every source, waits for their ends, and frees it. After BSK_ETIMEOUT, which names a source
 * that has not ended, it is not freed but takes no more sources, and this may be called again.
 * Threads: no other thread may be using it, callbacks apart.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_coordinator_close(bsk_coordinator *coordinator, int64_t timeout_ms);

typedef struct {
    size_t size;
    /* With a name, on a stream, it may emit positions, and halt_on_failure is always on.
     * counts_only is always off. */
    const bsk_producer_options *producer;
    /* How long it waits for outcomes once it is stopped or has failed, or for each next outcome
     * once it is complete, which then fails it. The rest are given up. Default 30 s, or
     * BSK_FOREVER. */
    int64_t drain_ms;
    int64_t flush_ms; /* between calls of `flush`; default 1 s, or BSK_FOREVER for only the last */
} bsk_source_options;

/* Adds a source that feeds `address`. Its name, at most 255 bytes, is taken until it is removed,
 * even after its end: BSK_EEXISTS.
 * Owner: `user` stays the caller's, and must be valid until the source has ended. */
BSK_API bsk_err bsk_source_add(bsk_coordinator *coordinator, const char *name, const char *address,
                               const bsk_source_type *type, void *user,
                               const bsk_source_options *options);

typedef enum {
    BSK_SOURCE_WAITING,  /* for its turn */
    BSK_SOURCE_OPENING,  /* it waits for the channel, or is in `open` */
    BSK_SOURCE_RUNNING,  /* or idle */
    BSK_SOURCE_DRAINING, /* it emits no more, and is on its way to one of the three ends */
    BSK_SOURCE_COMPLETE,
    BSK_SOURCE_STOPPED,
    BSK_SOURCE_FAILED,
} bsk_source_state;

/* "waiting", "opening" and so on. */
BSK_API const char *bsk_source_state_name(bsk_source_state state);

typedef struct {
    size_t size;
    char name[256];
    char address[256];
    bsk_source_state state;
    uint64_t emitted;
    uint64_t acked;
    uint64_t failed;
    uint64_t unknown;
    bsk_err code; /* its first failure, if any */
    char text[BSK_TEXT_MAX];
    bool reported; /* the channel has confirmed the published error */
} bsk_source_status;

/* Waits for a source's end. Gives BSK_EFAILED, with the cause, if it failed; BSK_ETIMEOUT if it
 * has not ended; or BSK_ENOTFOUND. Unless it is not found, this fills `out`, which is NULL or has
 * its size set.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_source_wait(bsk_coordinator *coordinator, const char *name, int64_t timeout_ms,
                                bsk_source_status *out);

/* Stops a source, waits as bsk_source_wait does, and forgets it. After BSK_ETIMEOUT it goes on
 * stopping, and stays listed until this is called again.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_source_remove(bsk_coordinator *coordinator, const char *name,
                                  int64_t timeout_ms, bsk_source_status *out);

/* Calls `visit` for each source as it was at one moment, oldest first. It may use the coordinator,
 * and borrows the status. */
BSK_API bsk_err bsk_list_sources(bsk_coordinator *coordinator,
                                 void (*visit)(void *user, const bsk_source_status *status),
                                 void *user);

#endif
