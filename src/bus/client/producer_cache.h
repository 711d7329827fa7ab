/* The producers behind bsk_bus_publish, bsk_bus_send and bsk_bus_call: one for each address that
 * was used lately. Any thread may use it. */
#ifndef BSK_BUS_CLIENT_PRODUCER_CACHE_H
#define BSK_BUS_CLIENT_PRODUCER_CACHE_H

#include "bus/client/outcomes.h"
#include "bus/protocol/bus.h"

typedef struct bsk_producer_cache bsk_producer_cache;

/* NULL if there is no memory. An empty cache is freed with bsk_free. */
bsk_producer_cache *bsk_producer_cache_new(bsk_runtime *rt);

/* Moves what evicted producers lost to `out`, for the caller to report. */
void bsk_producer_cache_take_losses(bsk_producer_cache *cache, bsk_losses *out);

/* For bsk_bus_close: closes the producers, and passes what they lost to the bus's `closing`. If it
 * may block, it first waits for queues' jobs, which closing withdraws. */
void bsk_producer_cache_empty(bsk_bus *bus, bool may_block);

#endif
