/* A link outlasts its timeout while the bus has nothing else to send over it. */
#include "support/bus_stream.h"
#include "support/probe.h"

#include <unistd.h>

enum { LINK_TIMEOUT_MS = 1500, STALL_MS = 1800, WINDOW = 64 << 10 };

static test_bus *start(world *w) {
    return bus_start_impatient(w, BSK_OPTIONS(bsk_bus_options, .max_window_bytes = WINDOW),
                               LINK_TIMEOUT_MS);
}

/* Returns how many it published. A handle would hide a broken link, but a watch does not. */
static int flood_over_one_link(test_bus *b, bsk_producer *out) {
    probe *far = probe_new(b->w, b->server->rt, NULL), *near = probe_new(b->w, b->rt, NULL);
    assert_ok(probe_watch(near, far->pid));
    int sent = 0;
    for (int64_t end = real_ms() + STALL_MS; real_ms() < end; world_pass(b->w, 50))
        sent += fill_window(out, sent);
    assert_ok(bsk_stop(b->server->rt, far->pid));
    expect(near, "down(stopped)");
    assert_int_equal(local_stats_of(out).acked, 0);
    return sent;
}

static void heartbeats_flow_while_a_consumer_stalls_under_a_flood(void **state) {
    test_bus *b = start(*state);
    bsk_consumer *in = open_consumer(b, "queue:q", NULL);
    bsk_producer *out = open_producer(b, "queue:q", NULL);
    int sent = flood_over_one_link(b, out);
    ack_numbers(in, 0, sent);
    expect_acks(out, 0, (uint64_t)sent);
}

static store_fault hold_appends(void *held, const bsk_write *write) {
    if (!write_touches(write, BSK_OP_APPEND, NULL)) return STORE_WORKS;
    while (*(atomic_bool *)held) usleep(1000);
    return STORE_WORKS;
}

static void let_go(void *held) {
    *(atomic_bool *)held = false;
}

static void heartbeats_flow_while_the_disk_is_slow(void **state) {
    test_bus *b = start(*state);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    atomic_bool *held = world_alloc(b->w, sizeof *held, let_go);
    *held = true;
    memory_store_judge(b->store, hold_appends, held);
    int sent = flood_over_one_link(b, out);
    let_go(held);
    expect_acks(out, 0, (uint64_t)sent);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(heartbeats_flow_while_a_consumer_stalls_under_a_flood),
        cmocka_unit_test(heartbeats_flow_while_the_disk_is_slow),
    };
    return RUN_IN(THROUGH_BROKER, tests);
}
