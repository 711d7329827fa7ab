/* A channel's counts. It adds to plain numbers of its own, and hands them to the metrics actor once
 * a second, so they cost no atomics and outlive it. With no memory for one, a count is dropped. */
#ifndef BSK_BUS_SERVER_COUNTER_DELTAS_H
#define BSK_BUS_SERVER_COUNTER_DELTAS_H

#include "base/table.h"
#include <busker/admin.h>

typedef struct {
    bsk_buf *address;
    uint64_t counts[BSK_COUNTS];
    bool removed; /* its counts so far are to be forgotten */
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
    int64_t due_ms; /* 0 until it has been set */
} bsk_counter_deltas;

bsk_counter_delta *bsk_counter_delta_find(bsk_counter_deltas *counter_deltas,
                                          const bsk_allocator *mem, bsk_buf *address);

static inline void bsk_counter_delta_add(bsk_counter_deltas *counter_deltas,
                                         const bsk_allocator *mem, bsk_buf *address,
                                         bsk_counter counter, uint64_t count) {
    bsk_counter_delta *counter_delta = counter_deltas->latest;
    if (!counter_delta || counter_delta->address != address)
        counter_delta = bsk_counter_delta_find(counter_deltas, mem, address);
    if (counter_delta) counter_delta->counts[counter] += count;
}

void bsk_counter_deltas_flush(bsk_counter_deltas *counter_deltas, bsk_ctx *ctx, bsk_pid metrics);

/* Hands them in if they are due, and returns when they next are. */
int64_t bsk_counter_deltas_tick(bsk_counter_deltas *counter_deltas, bsk_ctx *ctx, bsk_pid metrics,
                                int64_t now_ms);

#endif
