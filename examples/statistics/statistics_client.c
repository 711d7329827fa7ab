/* Calls a statistics_worker through a broker.
 *
 *     statistics_client tcp://127.0.0.1:7460 3 4 8 */
#include "statistics.pb-c.h"

#include <busker/busker.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_VALUES = 1000, TIMEOUT_MS = 10000 };

static bsk_err read_sample(char **words, Stats__Sample *sample) {
    for (; *words; words++) {
        if (sample->n_values == MAX_VALUES) return bsk_fail(BSK_ETOOBIG, "too many numbers");
        char *end;
        sample->values[sample->n_values++] = strtod(*words, &end);
        if (end == *words || *end) return bsk_fail(BSK_EINVAL, "'%s' is not a number", *words);
    }
    return BSK_OK;
}

static bsk_err print_summary(bsk_bytes wire) {
    Stats__Summary *summary = stats__summary__unpack(NULL, wire.size, wire.data);
    if (!summary) return bsk_fail(BSK_EBADMSG, "the reply is no stats.Summary");
    printf("count %" PRIu64 ", min %g, mean %g, max %g\n", summary->count, summary->min,
           summary->mean, summary->max);
    stats__summary__free_unpacked(summary, NULL);
    return BSK_OK;
}

static bsk_err call_worker(bsk_bus *bus, const Stats__Sample *sample) {
    uint8_t wire[MAX_VALUES * sizeof(double) + 16];
    bsk_bytes request = {wire, stats__sample__pack(sample, wire)};
    bsk_publish_options *typed = BSK_OPTIONS(bsk_publish_options, .type = "stats.Sample");
    bsk_producer *calls;
    bsk_buf *reply = NULL;
    bsk_err err = bsk_producer_open(bus, "queue:statistics", NULL, TIMEOUT_MS, &calls);
    if (!err) err = bsk_call(calls, request, typed, TIMEOUT_MS, &reply);
    if (!err) err = print_summary(bsk_buf_bytes(reply));
    bsk_buf_unref(reply);
    bsk_producer_close(calls);
    return err;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fputs("usage: statistics_client BROKER_URL NUMBER...\n", stderr);
        return 2;
    }
    double values[MAX_VALUES];
    Stats__Sample sample = STATS__SAMPLE__INIT;
    sample.values = values;
    bsk_runtime *rt = NULL;
    bsk_net *net;
    bsk_bus *bus = NULL;
    bsk_err err = read_sample(argv + 2, &sample);
    if (!err) err = bsk_start(NULL, &rt);
    if (!err) err = bsk_net_start(rt, NULL, &net);
    if (!err) err = bsk_bus_connect(net, argv[1], TIMEOUT_MS, &bus);
    if (!err) err = call_worker(bus, &sample);
    if (err) fprintf(stderr, "statistics_client: %s\n", bsk_detail());
    bsk_bus_close(bus);
    bsk_shutdown(rt, TIMEOUT_MS);
    return err != BSK_OK;
}
