/* Busker's side of the benchmarks. It uses the public headers, one call for each message, and
 * default options except where a comment gives the reason. */
#ifndef BENCH_BUSKER_PEER_H
#define BENCH_BUSKER_PEER_H

#include "../shapes.h"
#include <busker/busker.h>

enum { TIMEOUT_MS = 30000 };

#define OK(call)                                                                      \
    do {                                                                              \
        if ((call) != BSK_OK) {                                                       \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, bsk_detail()); \
            _Exit(1);                                                                 \
        }                                                                             \
    } while (0)

/* What a role is given: the workload's N, and where its server listens. */
typedef struct {
    bsk_runtime *rt;
    int64_t n;
    const char *url;
    const char *second_port;
} setting;

/* A role that serves returns once it is ready; any other, once it has done its part. */
typedef void role(const setting *run);

role pingpong, ring, pairs, fanin, skynet, idle;
role remote_sink, remote_stream, remote_echo, remote_rtt;
role topic_subscribe, topic_publish, queue_consume, queue_produce, broker_echo, broker_rtt;
role gateway_push;
role durable_publish, durable_publish_sync, durable_consume, crowd_publish, spread_publish;
role wait_for_retries, wait_for_ordered_retries, wait_behind_key, work_beside_waiting;
role failover_kill, failover_stop;
role entity_commands, async_projection, many_entities;

bsk_bus *connect_bus(const setting *run);

/* Waits for an actor that stops itself once its checks have passed. */
void await_success(bsk_runtime *rt, bsk_pid pid);

#endif
