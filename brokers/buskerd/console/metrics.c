/* /metrics: which figures there are, and what they are called. docs/console.md lists them. */
#include "answers.h"
#include "exposition.h"

#include <busker/admin.h>
#include <busker/app.h>
#include <stdio.h>

/* Less than the 10 s after which Prometheus gives up, so that it still gets the node's counters. */
enum { SCRAPE_MS = 7000 };

/* Of this node, and of a channel. */
#define COUNTER(name, help)                    \
    {                                          \
        {name "_total", help "."}, {           \
            "channel_" name "_total", help "." \
        }                                      \
    }
static const metric counters[BSK_COUNTS][2] = {
    [BSK_COUNT_PUBLISHED] = COUNTER("published_messages", "Messages published"),
    [BSK_COUNT_PUBLISHED_BYTES] = COUNTER("published_bytes", "Bytes published"),
    [BSK_COUNT_DELIVERED] = COUNTER("delivered_messages", "Messages handed to consumers"),
    [BSK_COUNT_ACKED] = COUNTER("acked_messages", "Messages that a consumer acked"),
    [BSK_COUNT_FAILED] = COUNTER("failed_messages", "Deliveries that failed or were abandoned"),
    [BSK_COUNT_LOST] = COUNTER("lost_messages", "Messages that a slow consumer missed"),
    [BSK_COUNT_DEAD] = COUNTER("dead_messages", "Messages sent to the dead letters"),
    [BSK_COUNT_FAILED_PUBLISHES] =
        COUNTER("failed_publishes", "Messages that the bus refused or gave up on"),
};

typedef struct {
    exposition text;
    uint64_t nodes, unreachable;
    bool cut_off; /* from the database */
    /* This node's: */
    uint64_t totals[BSK_COUNTS], actors, dead_letters;
} scrape;

#define EXPOSE(name, value, help) \
    expose(&((scrape *)user)->text, (metric){name, help}, labels, (double)(value))

static void note_channel(void *user, const bsk_channel_info *channel) {
    const char *const *labels = LABELS("address", channel->address);
    for (bsk_counter i = 0; i < BSK_COUNTS; i++)
        expose(&((scrape *)user)->text, counters[i][1], labels, (double)channel->counts[i].total);
    EXPOSE("channel_producers", channel->producers, "Open producers.");
    EXPOSE("channel_consumers", channel->consumers, "Open consumers.");
    if (channel->kind == BSK_TOPIC) return;
    EXPOSE("channel_backlog_messages", channel->backlog,
           "Unacked; in a stream, by the group that is furthest behind.");
    EXPOSE("channel_held_messages", channel->held, "With consumers now.");
    EXPOSE("channel_paused", channel->paused, "1 if the queue, or a group, is paused.");
    if (channel->oldest_ns)
        EXPOSE("channel_oldest_timestamp_seconds", (double)channel->oldest_ns / 1e9,
               "When the oldest of the backlog was published.");
    if (channel->kind != BSK_STREAM) return;
    EXPOSE("stream_start_offset", channel->start, "The oldest offset that it holds.");
    EXPOSE("stream_end_offset", channel->end, "The offset that the next message will get.");
    EXPOSE("stream_size_bytes", channel->bytes, "What it holds.");
}

static void note_group(void *user, const bsk_group_info *group) {
    const char *const *labels = LABELS("address", group->address, "group", group->name);
    EXPOSE("group_consumers", group->consumers, "Open consumers.");
    EXPOSE("group_offset", group->offset, "Every message below it is acked, or gone.");
    EXPOSE("group_lag_messages", group->backlog, "Unacked, with those redriven.");
    EXPOSE("group_held_messages", group->held, "With consumers now.");
    EXPOSE("group_dead_letters", group->dead, "Dead letters that have not been redriven.");
    EXPOSE("group_paused", group->paused, "1 if it is paused.");
    if (group->oldest_ns)
        EXPOSE("group_oldest_timestamp_seconds", (double)group->oldest_ns / 1e9,
               "When its oldest unacked message was stored.");
}

static void note_node(void *user, const bsk_node_info *node) {
    scrape *self = user;
    self->nodes++;
    self->unreachable += *node->error != '\0';
    if (!node->asked) return;
    self->cut_off = *node->error != '\0';
    for (bsk_counter i = 0; i < BSK_COUNTS; i++) self->totals[i] = node->counts[i].total;
    self->actors = node->actors;
    self->dead_letters = node->dead_letters;
}

static void note_store(void *user, const bsk_store_usage *usage) {
    const char *const *labels = NULL;
    EXPOSE("store_size_bytes", usage->bytes, "What the store has in use.");
    EXPOSE("store_full", usage->full, "1 while it refuses publishes for lack of room.");
    if (usage->limit) EXPOSE("store_limit_bytes", usage->limit, "The size at which it is full.");
}

static void note_projection(void *user, const bsk_projection_info *projection) {
    const bsk_projection_status *status = projection->status;
    char partition[16];
    snprintf(partition, sizeof partition, "%u", (unsigned)projection->partition);
    const char *const *labels =
        LABELS("app", projection->app, "projector", projection->name, "partition", partition);
    EXPOSE("projection_up", projection->answered, "1 if the partition answered.");
    if (!projection->answered) return;
    EXPOSE("projection_lag_events", status->lag, "Events that it has yet to apply.");
    EXPOSE("projection_stuck", status->error != BSK_OK, "1 while an event keeps failing.");
    EXPOSE("projection_skipped_events_total", status->skipped, "Skipped on an operator's order.");
}

/* Only its own counts, so that those of a cluster's nodes can be added up. */
static void note_broker(scrape *user, const question *asked, bool complete) {
    const char *const *labels = NULL;
    for (bsk_counter i = 0; i < BSK_COUNTS; i++)
        expose(&user->text, counters[i][0], labels, (double)user->totals[i]);
    EXPOSE("actor_dead_letters_total", user->dead_letters, "Actors' mail that no handler got.");
    EXPOSE("scrape_complete", complete, "0 if only this node's counters could be read.");
    EXPOSE("uptime_seconds", (double)(bsk_now_ms(asked->broker.rt) - asked->started_ms) / 1e3,
           "Since the broker began to serve.");
    labels = LABELS("version", bsk_version());
    EXPOSE("build_info", 1, "Always 1.");
}

/* All that needs the store or the other nodes. */
static bsk_err note_bus(scrape *user, bsk_bus *bus) {
    user->nodes = user->unreachable = 0;
    bsk_err err =
        bsk_survey(bus,
                   BSK_OPTIONS(bsk_survey_options, .user = user, .node = note_node,
                               .channel = note_channel, .group = note_group, .store = note_store),
                   SCRAPE_MS);
    if (!err) err = bsk_list_projections(bus, NULL, SCRAPE_MS, note_projection, user);
    const char *const *labels = NULL;
    EXPOSE("actors", user->actors, "Actors on this node.");
    EXPOSE("nodes", user->nodes, "Members of the cluster, or 1.");
    EXPOSE("nodes_unreachable", user->unreachable, "Members that did not answer this node.");
    return err;
}

bsk_err answer_metrics(const question *asked, buffer *out) {
    scrape self = {0};
    bsk_bus *bus = asked->broker.bus;
    bsk_err err = bsk_survey(
        bus, BSK_OPTIONS(bsk_survey_options, .user = &self, .node = note_node, .counts_only = true),
        SCRAPE_MS);
    if (err) return err;
    bool complete = !self.cut_off && note_bus(&self, bus) == BSK_OK;
    if (!complete) exposition_clear(&self.text);
    note_broker(&self, asked, complete);
    return exposition_finish(&self.text, out);
}
