/* Answers calls on a broker's queue, in a protobuf schema of its own. Run as many as you like.
 *
 *     statistics_worker tcp://127.0.0.1:7460 */
#include "statistics.pb-c.h"

#include <busker/busker.h>
#include <stdio.h>

enum { TIMEOUT_MS = 10000 };

static bsk_err reply_with_summary(bsk_delivery *job, const Stats__Sample *sample) {
    Stats__Summary summary = STATS__SUMMARY__INIT;
    summary.count = sample->n_values;
    summary.min = summary.max = sample->values[0];
    for (size_t i = 0; i < sample->n_values; i++) {
        double value = sample->values[i];
        if (value < summary.min) summary.min = value;
        if (value > summary.max) summary.max = value;
        summary.mean += value / (double)sample->n_values;
    }
    uint8_t wire[64]; /* four numbers take at most 38 bytes */
    return bsk_ack(job, &(bsk_bytes){wire, stats__summary__pack(&summary, wire)});
}

static void settle(bsk_delivery *job) {
    bsk_bytes wire = bsk_payload(job);
    Stats__Sample *sample = stats__sample__unpack(NULL, wire.size, wire.data);
    bsk_err err;
    if (!sample) err = bsk_nack(job, "that is no stats.Sample");
    else if (sample->n_values == 0) err = bsk_nack(job, "the sample is empty");
    else err = reply_with_summary(job, sample);
    /* If the link broke, the caller is told. The consumer reconnects by itself. */
    if (err) fprintf(stderr, "statistics_worker: %s\n", bsk_detail());
    stats__sample__free_unpacked(sample, NULL);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: statistics_worker BROKER_URL\n", stderr);
        return 2;
    }
    bsk_runtime *rt;
    bsk_net *net;
    bsk_bus *bus = NULL;
    bsk_consumer *jobs = NULL;
    bsk_err err = bsk_start(NULL, &rt);
    if (!err) err = bsk_net_start(rt, NULL, &net);
    if (!err) err = bsk_bus_connect(net, argv[1], TIMEOUT_MS, &bus);
    if (!err) err = bsk_consumer_open(bus, "queue:statistics", NULL, TIMEOUT_MS, &jobs);
    if (!err) fputs("subscribed\n", stderr);

    bsk_delivery *job;
    while (!err && bsk_next(jobs, BSK_FOREVER, &job) == BSK_OK) settle(job);

    fprintf(stderr, "statistics_worker: %s\n", bsk_detail());
    bsk_consumer_close(jobs);
    bsk_bus_close(bus);
    bsk_shutdown(rt, TIMEOUT_MS);
    return 1;
}
