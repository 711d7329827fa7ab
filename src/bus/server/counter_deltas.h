/* A channel counts in plain numbers of its own, and sends the deltas to the metrics actor once a
 * second. So counting needs no atomics, and the totals outlive the channel. If there is no memory
 * for a delta, that count is dropped. */
#ifndef BSK_BUS_SERVER_COUNTER_DELTAS_H
#define BSK_BUS_SERVER_COUNTER_DELTAS_H

#include "base/table.h"
#include <busker/admin.h>

typedef struct {
    bsk_buf *address;
    uint64_t counts[BSK_COUNTS];
    bool removed; /* the channel was removed: forget its totals */
} bsk_counter_delta;
BSK_EXTERN_MESSAGE(bsk_counter_delta);

/* A channel tells the metrics actor when it begins and ends, so that a survey can find it by
 * address. */
typedef struct {
    bsk_buf *address;
    bool loaded;
} bsk_presence;
BSK_EXTERN_MESSAGE(bsk_presence);
bsk_err bsk_report_presence(bsk_ctx *ctx, bsk_pid metrics, bsk_buf *address, bool loaded);

/* Zeroed, it is empty. */
typedef struct {
    bsk_table table;
    bsk_counter_delta *latest;
    uint64_t flushes;
    int64_t due_ms; /* of the next flush; 0 until the first tick */
} bsk_counter_deltas;

bsk_counter_delta *bsk_counter_delta_find(bsk_counter_deltas *deltas, const bsk_allocator *mem,
                                          bsk_buf *address);

static inline void bsk_counter_delta_add(bsk_counter_deltas *deltas, const bsk_allocator *mem,
                                         bsk_buf *address, bsk_counter counter, uint64_t count) {
    bsk_counter_delta *delta = deltas->latest;
    if (!delta || delta->address != address) delta = bsk_counter_delta_find(deltas, mem, address);
    if (delta) delta->counts[counter] += count;
}

/* Where an address's delta was found. Zeroed, it has not been. */
typedef struct {
    bsk_counter_delta *delta;
    uint64_t flushes; /* it holds until the next */
} bsk_counter_hint;

/* Saves the adds that follow a look-up, for a channel that goes round many addresses. */
static inline void bsk_counter_deltas_expect(bsk_counter_deltas *deltas, const bsk_allocator *mem,
                                             bsk_buf *address, bsk_counter_hint *hint) {
    if (hint->delta && hint->flushes == deltas->flushes) deltas->latest = hint->delta;
    else *hint = (bsk_counter_hint){bsk_counter_delta_find(deltas, mem, address), deltas->flushes};
}

void bsk_counter_deltas_flush(bsk_counter_deltas *deltas, bsk_ctx *ctx, bsk_pid metrics);

/* Flushes the deltas if that is due, and returns the time of the next flush. */
int64_t bsk_counter_deltas_tick(bsk_counter_deltas *deltas, bsk_ctx *ctx, bsk_pid metrics,
                                int64_t now_ms);

#endif
