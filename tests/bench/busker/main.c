#include "peer.h"

static const struct {
    const char *name;
    role *play;
    bool serves;
} roles[] = {
    {"pingpong", pingpong, false},
    {"ring", ring, false},
    {"pairs", pairs, false},
    {"fanin", fanin, false},
    {"skynet", skynet, false},
    {"idle", idle, false},
    {"sink", remote_sink, true},
    {"remote_stream", remote_stream, false},
    {"remote_echo", remote_echo, true},
    {"remote_rtt", remote_rtt, false},
    {"subscribe", topic_subscribe, false},
    {"publish", topic_publish, false},
    {"consume", queue_consume, false},
    {"produce", queue_produce, false},
    {"push", gateway_push, false},
    {"broker_echo", broker_echo, true},
    {"broker_rtt", broker_rtt, false},
    {"durable_publish", durable_publish, false},
    {"durable_publish_sync", durable_publish_sync, false},
    {"durable_consume", durable_consume, false},
    {"wait_for_retries", wait_for_retries, false},
    {"wait_for_ordered_retries", wait_for_ordered_retries, false},
    {"wait_behind_key", wait_behind_key, false},
    {"work_beside_waiting", work_beside_waiting, false},
    {"dedup_publish", dedup_publish, false},
    {"dedup_uuid_publish", dedup_uuid_publish, false},
    {"latest_publish", latest_publish, false},
    {"filtered_read", filtered_read, false},
    {"delayed", delayed, false},
    {"delayed_in_order", delayed_in_order, false},
    {"wait_until_due", wait_until_due, false},
    {"crowd_publish", crowd_publish, false},
    {"http_publish", http_publish, false},
    {"spread_publish", spread_publish, false},
    {"cluster_publish", durable_publish, false},
    {"failover_kill", failover_kill, false},
    {"failover_stop", failover_stop, false},
    {"hand_over", hand_over, false},
    {"commands", entity_commands, false},
    {"projection", async_projection, false},
    {"many_entities", many_entities, false},
    {"many_timers", many_timers, false},
    {"past_reads", past_reads, false},
};

void await_success(bsk_runtime *rt, bsk_pid pid) {
    bsk_down down;
    OK(bsk_join(rt, pid, BSK_FOREVER, &down));
    CHECK(down.reason == BSK_END_STOPPED || down.reason == BSK_END_ABSENT);
}

int main(int argc, char **argv) {
    CHECK(argc == 5); /* ROLE N PORT PORT2 */
    char url[64];
    if (unix_socket()) snprintf(url, sizeof url, "ipc://%s", unix_socket());
    else snprintf(url, sizeof url, "tcp://127.0.0.1:%s", argv[3]);
    setting run = {.n = parse_number(argv[2]), .url = url, .second_port = argv[4]};
    /* Two workers whatever the machine, as the other actor runtimes are given. */
    OK(bsk_start(BSK_OPTIONS(bsk_runtime_options, .workers = 2), &run.rt));
    for (size_t i = 0; i < sizeof roles / sizeof *roles; i++) {
        if (strcmp(argv[1], roles[i].name) != 0) continue;
        roles[i].play(&run);
        if (roles[i].serves) {
            ready();
            pause();
        }
        _Exit(0); /* tearing actors down is no part of any workload */
    }
    CHECK(!"known role");
}
