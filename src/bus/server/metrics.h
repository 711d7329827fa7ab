/* The actor that keeps a bus's counts and takes its surveys. It ends with the bus's router. */
#ifndef BSK_BUS_SERVER_METRICS_H
#define BSK_BUS_SERVER_METRICS_H

#include "actor/internal.h"
#include "bus/protocol/bus.h"
#include "bus/protocol/stats_reply.h"

#define BSK_METRICS_NAME "busker.admin"

/* It is made before the router, whose channels need its PID, and let go of after. */
bsk_err bsk_metrics_hold(const bsk_bus *bus, uint32_t counted_channels, bsk_actor **out);
bsk_err bsk_metrics_start(bsk_actor *held, const bsk_bus *bus);

/* The loaded channels that one page of a survey covers. */
typedef struct {
    bsk_bytes pids; /* an array of bsk_pid */
    bsk_bytes last; /* the address at which the page ends; empty if no more follow */
} bsk_page_channels;

/* In stats collector.c: spawns a child of the metrics actor to answer the Survey in hand. */
bsk_err bsk_stats_collector_spawn(bsk_ctx *ctx, const bsk_bus *bus, bsk_page_channels page,
                                  bsk_pid *out);

/* In stored.c: notes the streams, groups and applications that the store has, and its usage.
 * Blocks. */
bsk_err bsk_survey_store(bsk_stats_reply *found, bsk_store *store);

#endif
