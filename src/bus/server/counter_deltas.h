/* A channel's counts. It adds to plain numbers of its own, and hands them to the steward once a
 * second, so they cost no atomics and outlive it. With no memory for one, a count is dropped. */
#ifndef BSK_BUS_SERVER_COUNTER_DELTAS_H
#define BSK_BUS_SERVER_COUNTER_DELTAS_H

#include "base/table.h"
#include <busker/admin.h>

typedef struct {
    bsk_buf *address;
    uint64_t counts[BSK_COUNTS];
    bool removed; /* its counts so far are to be forgotten */
} bsk_tally;
BSK_EXTERN_MESSAGE(bsk_tally);

/* A channel tells the steward when it begins and ends, so that a survey can find it by address. */
typedef struct {
    bsk_buf *address;
    bool loaded;
} bsk_presence;
BSK_EXTERN_MESSAGE(bsk_presence);
bsk_err bsk_report_presence(bsk_ctx *ctx, bsk_pid steward, bsk_buf *address, bool loaded);

/* Zeroed, it is empty. */
typedef struct {
    bsk_table table;
    bsk_tally *latest;
    int64_t due_ms; /* 0 until it has been set */
} bsk_tallies;

bsk_tally *bsk_tally_find(bsk_tallies *tallies, const bsk_allocator *mem, bsk_buf *address);

static inline void bsk_tally_add(bsk_tallies *tallies, const bsk_allocator *mem, bsk_buf *address,
                                 bsk_counter counter, uint64_t count) {
    bsk_tally *tally = tallies->latest;
    if (!tally || tally->address != address) tally = bsk_tally_find(tallies, mem, address);
    if (tally) tally->counts[counter] += count;
}

void bsk_tallies_hand_in(bsk_tallies *tallies, bsk_ctx *ctx, bsk_pid steward);

/* Hands them in if they are due, and returns when they next are. */
int64_t bsk_tallies_tend(bsk_tallies *tallies, bsk_ctx *ctx, bsk_pid steward, int64_t now_ms);

#endif
