/* How long publishing stalls when a stream's owner ends. The second port is that one's process. */
#include "peer.h"
#include <busker/admin.h>
#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>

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

typedef struct {
    char own_node[BSK_TEXT_MAX];
    bsk_producer **all, **moving;
    int64_t count, moving_count, wanted;
} streams;

static void publish_to_each(bsk_producer **producers, int64_t count, uint64_t offset) {
    const char payload[BROKER_SIZE] = "";
    for (int64_t i = 0; i < count; i++)
        OK(bsk_publish(producers[i], (bsk_bytes){payload, sizeof payload}, NULL, TIMEOUT_MS));
    for (int64_t i = 0; i < count; i++) {
        const bsk_outcome *outcome;
        OK(bsk_next_outcome(producers[i], TIMEOUT_MS, &outcome));
        CHECK(outcome->kind == BSK_ACKED && outcome->offset == offset);
    }
}

static void note_own_node(void *user, const bsk_node_info *node) {
    if (node->asked) snprintf(((streams *)user)->own_node, BSK_TEXT_MAX, "%s", node->name);
}

static void keep_if_it_will_move(void *user, const bsk_channel_info *channel) {
    streams *self = user;
    if (!channel->producers) return; /* one of the brokers' own */
    bsk_producer *producer = self->all[strtol(channel->address + sizeof address, NULL, 10)];
    if (self->moving_count < self->wanted && strcmp(channel->owner, self->own_node) != 0)
        self->moving[self->moving_count++] = producer;
    else bsk_producer_close(producer);
}

/* A hash chooses each stream's owner, so it makes more than twice as many as it needs. */
static streams open_streams_of_other_node(bsk_bus *bus, int64_t wanted) {
    streams self = {.count = wanted * 11 / 5 + 200, .wanted = wanted};
    CHECK(self.all = calloc((size_t)(self.count + wanted), sizeof(bsk_producer *)));
    self.moving = self.all + self.count;
    for (int64_t i = 0; i < self.count; i++) {
        char own[32];
        snprintf(own, sizeof own, "%s.%d", address, (int)i);
        OK(bsk_producer_open(bus, own, NULL, 0, &self.all[i]));
    }
    publish_to_each(self.all, self.count, 0);
    OK(bsk_survey(bus, BSK_OPTIONS(bsk_survey_options, .user = &self, .node = note_own_node),
                  TIMEOUT_MS));
    OK(bsk_survey(bus,
                  BSK_OPTIONS(bsk_survey_options, .user = &self, .channel = keep_if_it_will_move),
                  TIMEOUT_MS));
    CHECK(self.moving_count == wanted);
    return self;
}

/* It publishes only once the old owner has gone, so that the new one gives every ack. */
void hand_over(const setting *run) {
    streams self = open_streams_of_other_node(connect_bus(run), run->n);
    publish_to_each(self.moving, run->n, 1);
    pid_t owner = (pid_t)parse_number(run->second_port);
    struct pollfd ended = {.fd = (int)syscall(SYS_pidfd_open, owner, 0), .events = POLLIN};
    int64_t t0 = now();
    CHECK(ended.fd >= 0 && kill(owner, SIGTERM) == 0 && poll(&ended, 1, TIMEOUT_MS) == 1);
    publish_to_each(self.moving, run->n, 2);
    report((now() - t0) / 1e6);
    free(self.all);
}
