/* Busker's side of the benchmarks. It uses the public headers, one call for each message, and
 * default options except where a comment gives the reason. */
#ifndef BENCH_BUSKER_PEER_H
#define BENCH_BUSKER_PEER_H

#include "../shapes.h"
#include <busker/busker.h>

enum { TIMEOUT_MS = 30000 };

#define STREAM "stream:b"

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
role gateway_push, http_publish;
role durable_publish, durable_publish_sync, durable_consume, crowd_publish, spread_publish;
role wait_for_retries, wait_for_ordered_retries, wait_behind_key, work_beside_waiting;
role dedup_publish, dedup_uuid_publish, latest_publish, filtered_read;
role delayed, delayed_in_order, wait_until_due;
role failover_kill, failover_stop, hand_over;
role entity_commands, async_projection, many_entities, many_timers, past_reads;

bsk_bus *connect_bus(const setting *run);

/* Gives each number another that looks random. */
static inline uint64_t scramble(uint64_t number) {
    for (int round = 0; round < 3; round++)
        number = (number ^ number >> 29) * UINT64_C(0x9E3779B97F4A7C15) + 1;
    return number ^ number >> 32;
}

/* These are for STREAM. */
bsk_producer *open_stream_producer(bsk_bus *bus);
uint64_t stored(bsk_bus *bus);

/* Gives a message's options, which last until the next call. */
typedef const bsk_publish_options *describer(int64_t sequence);

/* Publishes n numbered messages, and awaits their acks. Returns when it began. */
int64_t fill_with(bsk_producer *producer, int64_t n, int64_t most_unconfirmed, describer *describe);

/* Waits for an actor that stops itself once its checks have passed. */
void await_success(bsk_runtime *rt, bsk_pid pid);

#endif
