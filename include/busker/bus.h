/* A message bus, in this process or in a broker. docs/guide/bus.md explains it, and
 * docs/reference/guarantees.md has the guarantees.
 *
 * An address is topic:NAME, queue:NAME or stream:NAME, at most 255 bytes of UTF-8. A name is parts
 * joined by dots, with no spaces or control characters. A topic's consumer may use the parts `*`
 * (any one part) and, last, `>` (one or more). */
#ifndef BUSKER_BUS_H
#define BUSKER_BUS_H

#include <busker/cluster.h>
#include <busker/net.h>
#include <busker/store.h>

typedef struct bsk_bus bsk_bus;

typedef struct {
    size_t size;
    bool serve; /* other nodes may use it, as they would a broker; one per runtime */
    /* Default 16 MiB. The runtime's max_message_bytes must be 1 MiB more. */
    size_t max_payload_bytes;
    size_t max_window_bytes; /* the most that a producer or consumer is granted; default 64 MiB */
    uint32_t max_channels;   /* queues and streams in use at once; default 100,000 */
    bsk_store *store;        /* where its streams are kept; without one it has none */
    uint32_t remembered_producers; /* by each stream, besides those connected; default 4,096 */
    size_t max_unsettled_bytes;    /* bounds a group's memory, not its backlog; default 16 MiB */
    bsk_cluster *cluster; /* makes it one bus with the other members'; needs `serve` and `store` */
    /* If set, it refuses channels that match none of these patterns, which have spaces between:
     * "topic:plant.> queue:jobs". A stream's dead letters are declared with it. */
    const char *declared;
    uint32_t counted_channels; /* the most recently used, whose counts it keeps; default 10,000 */
    uint64_t max_handles; /* producers and consumers open over one link; default: max_channels */
} bsk_bus_options;

/* Starts a bus in this runtime.
 * Owner: the caller, who closes it after its producers and consumers and before the runtime.
 * Blocks: with a store, to read which streams have retention to apply. */
BSK_API bsk_err bsk_bus_open(bsk_runtime *rt, const bsk_bus_options *options, bsk_bus **out);

/* Uses the bus of the first broker to answer among `urls`, separated by commas. Whenever the link
 * ends it finds a broker again, and its handles carry on. Gives BSK_EUNREACHABLE at the timeout,
 * and BSK_EDENIED if every broker refuses the keys. With a timeout of 0 it returns at once and
 * connects meanwhile.
 * Owner: as for bsk_bus_open.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_bus_connect(bsk_net *net, const char *urls, int64_t timeout_ms, bsk_bus **out);

/* The same for the bus that a known node serves, over any dispatcher. With this node, it gives
 * a part of a program its own bsk_bus_fd, flush and close. */
BSK_API bsk_err bsk_bus_connect_node(bsk_runtime *rt, bsk_node node, int64_t timeout_ms,
                                     bsk_bus **out);

/* Winds down a bus from bsk_bus_open: it opens nothing more and hands out no more queued work, and
 * this returns once consumers have settled what they hold and subscribers have been sent the rest.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_bus_drain(bsk_bus *bus, int64_t timeout_ms);

/* Waits for its closed producers to finish sending, and returns when the bus is gone. Gives
 * BSK_EFAILED or BSK_EUNKNOWN, with the counts, if any of their messages was not acked and the
 * program has not been told. In a handler it waits for nothing, and the bus goes once they are
 * done. Threads: no other may be using the bus. Blocks: while they make progress. Each gives up
 * after 5 s without, or 30 s if it has a broker.
 * It also waits for what bsk_bus_send took, and ends all that bsk_connect or bsk_embed started.
 * A handler cannot close a bus from those two: it gets BSK_EBLOCKING, and the bus stays open. */
BSK_API bsk_err bsk_bus_close(bsk_bus *bus);

typedef enum { BSK_TOPIC, BSK_QUEUE, BSK_STREAM } bsk_channel_kind;

/* BSK_EINVAL, saying why, unless the address is well formed. `kind` may be NULL. */
BSK_API bsk_err bsk_address_check(const char *address, bool allow_pattern, bsk_channel_kind *kind);

/* In place of a stream's offset, where there is none. */
#define BSK_NO_OFFSET UINT64_MAX

/* A message's header. The name is not empty; both are UTF-8. Names may repeat. */
typedef struct {
    bsk_bytes name;
    bsk_bytes value;
} bsk_header;

#endif
