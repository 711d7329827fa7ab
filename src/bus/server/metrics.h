/* The metrics actor keeps a bus's counters, which channels send it as counter deltas, and spawns a
 * stats collector for each survey. It stops when the bus's router does. */
#ifndef BSK_BUS_SERVER_METRICS_H
#define BSK_BUS_SERVER_METRICS_H

#include "actor/internal.h"
#include "bus/protocol/bus.h"
#include "bus/protocol/stats_reply.h"

/* As bsk_spawn_held. Before it is started, it must be given the bus again, with its router. */
bsk_err bsk_metrics_hold(const bsk_bus *bus, uint32_t counted_channels, bsk_actor **out);
void bsk_metrics_set_bus(bsk_actor *held, const bsk_bus *bus);

/* The loaded channels that one page of a survey covers. */
typedef struct {
    bsk_bytes pids; /* an array of bsk_pid */
    bsk_bytes last; /* the address at which the page ends; empty if no more follow */
} bsk_page_channels;

/* In stats_collector.c: spawns a child of the metrics actor, and forwards it the current Survey. */
bsk_err bsk_stats_collector_spawn(bsk_ctx *ctx, const bsk_bus *bus, bsk_page_channels page,
                                  bsk_pid *out);

/* In stored_stats.c: adds rows for the streams, groups and applications that the store has, and its
 * usage. Blocks. */
bsk_err bsk_survey_store(bsk_stats_reply *reply, bsk_store *store);

#endif
