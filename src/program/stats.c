#include "program/stats.h"

#include <inttypes.h>
#include <stdio.h>

static stats_value text(const char *value) {
    return (stats_value){value && *value ? STATS_TEXT : STATS_ABSENT, .text = value};
}

static stats_value count(uint64_t value) {
    return (stats_value){STATS_COUNT, .count = value};
}

static stats_value nonzero(uint64_t value) {
    return (stats_value){value ? STATS_COUNT : STATS_ABSENT, .count = value};
}

static stats_value flag(bool value) {
    return (stats_value){STATS_FLAG, .count = value};
}

static stats_value time_ns(int64_t value) {
    return (stats_value){value ? STATS_TIME : STATS_ABSENT, .count = (uint64_t)value};
}

static void visit(stats_visitor to, stats_field field) {
    if (field.value.type != STATS_ABSENT) to.visit(to.user, &field);
}

/* A row of a table: the name in JSON, the value, and perhaps a metric's name and help. */
#define FIELD(name, ...) visit(to, (stats_field){.json = name, __VA_ARGS__})

/* A counter's name in JSON is bsk_counter_name. */
#define COUNTER(name, help) \
    { name "_total", "channel_" name "_total", help }
static const struct {
    const char *node_metric, *channel_metric, *help;
} counters[] = {
    [BSK_COUNT_PUBLISHED] = COUNTER("published_messages", "Messages published."),
    [BSK_COUNT_PUBLISHED_BYTES] = COUNTER("published_bytes", "Bytes published."),
    [BSK_COUNT_DELIVERED] = COUNTER("delivered_messages", "Messages handed to consumers."),
    [BSK_COUNT_ACKED] = COUNTER("acked_messages", "Messages that a consumer acked."),
    [BSK_COUNT_FAILED] = COUNTER("failed_messages", "Deliveries that failed or were abandoned."),
    [BSK_COUNT_LOST] = COUNTER("lost_messages", "Messages that a slow consumer missed."),
    [BSK_COUNT_DEAD] = COUNTER("dead_messages", "Messages sent to the dead letters."),
    [BSK_COUNT_FAILED_PUBLISHES] =
        COUNTER("failed_publishes", "Messages that the bus refused or gave up on."),
    [BSK_COUNT_DUPLICATES] =
        COUNTER("duplicate_messages", "Messages not stored, since their stream had their id."),
};
_Static_assert(sizeof counters / sizeof *counters == BSK_COUNTS, "each counter needs a row");

static void stats_of_counters(const bsk_count *counts, bool of_channel, stats_visitor to) {
    for (bsk_counter i = 0; i < BSK_COUNTS; i++) {
        const char *metric = of_channel ? counters[i].channel_metric : counters[i].node_metric;
        FIELD(bsk_counter_name(i), count(counts[i].total), metric, counters[i].help, "totals");
        FIELD(bsk_counter_name(i), {STATS_RATE, .rate = counts[i].per_second},
              .json_parent = "per_second");
    }
}

static void stats_of_stream(const bsk_channel_info *stream, stats_visitor to) {
    FIELD("start", count(stream->start), "stream_start_offset", "The oldest offset that it holds.");
    FIELD("end", count(stream->end), "stream_end_offset",
          "The offset that the next message will get.");
    FIELD("messages", count(stream->end - stream->start));
    FIELD("bytes", count(stream->bytes), "stream_size_bytes", "What it holds.");
    FIELD("dead", count(stream->dead));
    FIELD("retain_age_ms", nonzero((uint64_t)stream->retain_age_ms));
    FIELD("retain_bytes", nonzero(stream->retain_bytes));
    FIELD("retain_acked", flag(stream->retain_acked));
    FIELD("keeps_latest", flag(stream->keeps_latest));
    FIELD("id_window_ms", nonzero((uint64_t)stream->id_window_ms));
    FIELD("delayed", count(stream->delayed), "stream_delayed_messages", "Waiting to be appended.");
    FIELD("backlog_is_bound", flag(stream->backlog_is_bound));
}

static void stats_of_queue(const bsk_channel_info *queue, stats_visitor to) {
    FIELD("retrying", count(queue->retrying), "queue_retrying_messages", "Put off until a time.");
    FIELD("next_retry", time_ns(queue->next_retry_ns), "queue_next_retry_timestamp_seconds",
          "When the first of those is due.");
}

void stats_of_channel(const bsk_channel_info *channel, stats_visitor to) {
    static const char *const kinds[] = {
        [BSK_TOPIC] = "topic", [BSK_QUEUE] = "queue", [BSK_STREAM] = "stream"};
    bool topic = channel->kind == BSK_TOPIC;
    FIELD("address", text(channel->address));
    FIELD("kind", text(kinds[channel->kind]));
    FIELD("owner", text(channel->owner));
    FIELD("producers", count(channel->producers), "channel_producers", "Open producers.");
    FIELD("consumers", count(channel->consumers), "channel_consumers", "Open consumers.");
    FIELD("backlog", count(channel->backlog), topic ? NULL : "channel_backlog_messages",
          "Unacked; in a stream, by the group that is furthest behind.");
    FIELD("held", count(channel->held), topic ? NULL : "channel_held_messages",
          "With consumers now.");
    FIELD("oldest", time_ns(channel->oldest_ns), topic ? NULL : "channel_oldest_timestamp_seconds",
          "When the oldest of the backlog was published.");
    FIELD("paused", flag(channel->paused), topic ? NULL : "channel_paused",
          "1 if the queue, or a group, is paused.");
    stats_of_counters(channel->counts, true, to);
    if (channel->kind == BSK_QUEUE) stats_of_queue(channel, to);
    if (channel->kind == BSK_STREAM) stats_of_stream(channel, to);
}

void stats_of_group(const bsk_group_info *group, stats_visitor to) {
    FIELD("name", text(group->name));
    FIELD("consumers", count(group->consumers), "group_consumers", "Open consumers.");
    FIELD("offset", count(group->offset), "group_offset",
          "Every message below it is acked, or gone.");
    FIELD("backlog", count(group->backlog), "group_lag_messages",
          "Unacked, with those redriven; with a filter, an upper bound.");
    FIELD("backlog_is_bound", flag(group->filtered && group->backlog));
    FIELD("filtered", flag(group->filtered), "group_filtered", "1 if it has a filter.");
    FIELD("expired", count(group->expired), "group_expired_messages_total",
          "Skipped because they had expired.");
    FIELD("held", count(group->held), "group_held_messages", "With consumers now.");
    FIELD("retrying", count(group->retrying), "group_retrying_messages", "Waiting for a retry.");
    FIELD("next_retry", time_ns(group->next_retry_ns), "group_next_retry_timestamp_seconds",
          "When the next retry is due.");
    FIELD("blocked", count(group->blocked), "group_blocked_messages",
          "Waiting behind an earlier message with their key.");
    FIELD("blocking_key", text(group->blocking_key));
    FIELD("dead", count(group->dead), "group_dead_letters",
          "Dead letters that have not been redriven.");
    FIELD("oldest", time_ns(group->oldest_ns), "group_oldest_timestamp_seconds",
          "When its oldest unacked message was stored.");
    FIELD("paused", flag(group->paused), "group_paused", "1 if it is paused.");
}

void stats_of_pending(const bsk_pending_info *message, stats_visitor to) {
    static const char *const states[] = {[BSK_PENDING_HELD] = "held",
                                         [BSK_PENDING_RETRYING] = "retrying",
                                         [BSK_PENDING_BLOCKED] = "blocked"};
    FIELD("offset", count(message->offset));
    FIELD("state", text(states[message->state]));
    FIELD("attempts", count(message->attempts));
    FIELD("due", time_ns(message->due_ns));
    FIELD("redriven", flag(message->redriven));
    if (message->holder.node) FIELD("client", text(bsk_pid_print(message->holder).text));
    FIELD("key", text(message->key));
    FIELD("error", text(message->error));
}

void stats_of_client(const bsk_client_info *client, stats_visitor to) {
    FIELD("pid", text(bsk_pid_print(client->pid).text));
    FIELD("role", text(client->consumes ? "consumer" : "producer"));
    FIELD("group", text(client->group));
    FIELD("sender", text(client->sender_name));
    FIELD("held", count(client->held));
}

void stats_of_node(const bsk_node_info *node, stats_visitor to) {
    char id[17];
    snprintf(id, sizeof id, "%016" PRIx64, node->id);
    FIELD("id", text(id));
    FIELD("name", text(node->name));
    FIELD("url", text(node->url));
    FIELD("asked", flag(node->asked));
    FIELD("error", text(node->error));
    FIELD("lapsed", time_ns(node->lapsed_ns));
    if (*node->error) return;
    FIELD("actors", nonzero(node->actors), "actors", "Actors on this node.");
    FIELD("dead_letters", count(node->dead_letters), "actor_dead_letters_total",
          "Actors' mail that no handler got.");
    stats_of_counters(node->counts, false, to);
}

void stats_of_actor(const bsk_actor_info *actor, stats_visitor to) {
    FIELD("pid", text(bsk_pid_print(actor->pid).text));
    if (actor->parent.node) FIELD("parent", text(bsk_pid_print(actor->parent).text));
    FIELD("type", text(actor->type));
    FIELD("name", text(actor->name));
    FIELD("queued", count(actor->queued));
}

void stats_of_dead_letter(const bsk_dead_letter *dead, stats_visitor to) {
    FIELD("time", time_ns(dead->time_ns));
    if (dead->from.node) FIELD("from", text(bsk_pid_print(dead->from).text));
    if (dead->to.node) FIELD("to", text(bsk_pid_print(dead->to).text));
    FIELD("type", text(dead->type));
    FIELD("reason", text(bsk_err_name(dead->reason)));
}

void stats_of_store(const bsk_store_usage *usage, stats_visitor to) {
    FIELD("bytes", count(usage->bytes), "store_size_bytes", "What the store has in use.");
    FIELD("limit", nonzero(usage->limit), "store_limit_bytes", "The size at which it is full.");
    FIELD("full", flag(usage->full), "store_full",
          "1 while it refuses publishes for lack of room.");
}

static const char *state_of(const bsk_projection_info *projection) {
    if (!projection->answered) return "unknown";
    if (projection->status->error) return "stuck";
    return projection->status->rebuilding ? "rebuilding" : "running";
}

void stats_of_projection(const bsk_projection_info *projection, stats_visitor to) {
    const bsk_projection_status *status = projection->status;
    FIELD("app", text(projection->app));
    FIELD("name", text(projection->name));
    FIELD("partition", count(projection->partition));
    FIELD("state", text(state_of(projection)));
    FIELD("error", text(status->error_text));
    FIELD(NULL, flag(projection->answered), "projection_up", "1 if the partition answered.");
    if (!projection->answered) return;
    FIELD("offset", count(status->offset));
    FIELD("lag", count(status->lag), "projection_lag_events", "Events that it has yet to apply.");
    FIELD("skipped", count(status->skipped), "projection_skipped_events_total",
          "Skipped on an operator's order.");
    FIELD("dead_letters", count(status->dead_letters), "projection_dead_letters",
          "Intents that were refused for good, up to 10,000.");
    FIELD(NULL, flag(status->error), "projection_stuck", "1 while an event keeps failing.");
    if (!status->error) return;
    FIELD("error_offset", count(status->error_offset));
    FIELD("attempts", count(status->attempts));
}
