/* Store and forward: a source that copies a stream of one bus into a stream of another, once and in
 * order. docs/guide/forwarding.md explains it. */
#ifndef BUSKER_FORWARDER_H
#define BUSKER_FORWARDER_H

#include <busker/source.h>

typedef struct bsk_forwarder bsk_forwarder;

typedef struct {
    size_t size;
    /* Under which the destination keeps its position. The default is random, and is stored with the
     * stream that it reads at that stream's first message or first forwarder. */
    const char *name;
    /* If set, this group of the stream that it reads acks what the destination has stored, for
     * retention to go by. Nobody else may consume in it. */
    const char *group;
    bool once;        /* it is complete once it has copied what the stream held when it opened */
    int64_t drain_ms; /* as in bsk_source_options */
    /* Told when retention has removed messages before they were forwarded. It goes on after them.
     * Threads: as a source's callbacks. */
    void (*lost)(void *user, uint64_t count);
    void *user;
    /* Told how many more it has skipped because they had expired. Threads: as `lost`. */
    void (*expired)(void *user, uint64_t count);
} bsk_forwarder_options;

/* Prepares to forward the stream `from` of `bus`, and makes that and the group if need be.
 * Owner: the caller, who closes it after its source has ended and before the bus.
 * Blocks: up to timeout_ms, twice with a group. */
BSK_API bsk_err bsk_forwarder_open(bsk_bus *bus, const char *from,
                                   const bsk_forwarder_options *options, int64_t timeout_ms,
                                   bsk_forwarder **out);
BSK_API void bsk_forwarder_close(bsk_forwarder *forwarder);

/* Adds it as the source `name`, which feeds the stream `to` of the coordinator's bus and outlasts
 * any absence of either bus. Once that source has ended, for whatever cause, this may be called
 * again to go on from where it was; never before. */
BSK_API bsk_err bsk_forwarder_add(bsk_forwarder *forwarder, bsk_coordinator *coordinator,
                                  const char *name, const char *to);

#endif
