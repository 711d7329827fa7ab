/* How long publishing stalls when a stream's owner ends. The second port is that one's process. */
#include "peer.h"
#include <signal.h>

enum { BEFORE = 100, AFTER_NS = 1000000000 };

static const char address[] = "stream:b";

static int64_t publish_and_time(bsk_producer *producer, int64_t sequence) {
    int64_t payload[BROKER_SIZE / 8] = {sequence}, t0 = now();
    const bsk_outcome *outcome;
    OK(bsk_publish(producer, (bsk_bytes){payload, sizeof payload}, NULL, TIMEOUT_MS));
    OK(bsk_next_outcome(producer, TIMEOUT_MS, &outcome));
    CHECK(outcome->kind == BSK_ACKED);
    return now() - t0;
}

static void fail_over(const setting *run, int signal_number) {
    bsk_bus *bus = connect_bus(run);
    bsk_producer *producer;
    OK(bsk_producer_open(bus, address, NULL, TIMEOUT_MS, &producer));
    int64_t count = 0, longest = 0;
    while (count < BEFORE) publish_and_time(producer, count++);
    CHECK(kill((pid_t)parse_number(run->second_port), signal_number) == 0);
    for (int64_t t0 = now(); now() < t0 + longest + AFTER_NS;) {
        int64_t waited = publish_and_time(producer, count++);
        if (waited > longest) longest = waited;
    }
    bsk_stream_info info = {.size = sizeof info};
    OK(bsk_stream_get_info(bus, address, TIMEOUT_MS, &info));
    CHECK(info.end == (uint64_t)count);
    report(longest / 1e6);
}

void failover_kill(const setting *run) {
    fail_over(run, SIGKILL);
}

void failover_stop(const setting *run) {
    fail_over(run, SIGTERM);
}
