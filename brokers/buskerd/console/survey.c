/* Surveys of the bus, as JSON for the console's pages. */
#include "answers.h"
#include "program/document.h"

#include <busker/admin.h>
#include <busker/runtime.h>
#include <stdlib.h>
#include <time.h>

/* A page asks every second, and a bus may have any number of streams. */
enum { MOST_CHANNELS = 500, MOST_CLIENTS = 500 };

typedef struct {
    json_t *row;
    double concern;
} listed_channel;

typedef struct {
    document doc;
    const char *match;
    json_t *nodes, *actors, *clients;
    json_t *groups; /* of the channel in hand; NULL if that is not listed */
    uint64_t channels, matched, backlog, dead, stored_bytes, producers, consumers;
    size_t listed_count;
    bool crowded; /* some have been left out, and any of no more than `least_concern` will be */
    double least_concern;
    listed_channel listed[2 * MOST_CHANNELS];
} findings;

static void put_counts(document *doc, json_t *row, const bsk_count *counts) {
    json_t *totals = put(doc, row, "totals", json_object());
    json_t *rates = put(doc, row, "rates", json_object());
    for (bsk_counter i = 0; i < BSK_COUNTS; i++) {
        put_count(doc, totals, bsk_counter_name(i), counts[i].total);
        json_t *rate = json_real(counts[i].per_second); /* NULL for another node's NaN */
        put(doc, rates, bsk_counter_name(i), rate ? rate : json_integer(0));
    }
}

static void describe_channel(document *doc, json_t *row, const bsk_channel_info *channel) {
    put_text(doc, row, "address", channel->address);
    put_text(doc, row, "owner", channel->owner);
    put_count(doc, row, "producers", channel->producers);
    put_count(doc, row, "consumers", channel->consumers);
    put_count(doc, row, "backlog", channel->backlog);
    put_count(doc, row, "held", channel->held);
    put_time_ms(doc, row, "oldest", channel->oldest_ns);
    put_flag(doc, row, "paused", channel->paused);
    put_count(doc, row, "dead", channel->dead);
    put_counts(doc, row, channel->counts);
    if (channel->kind != BSK_STREAM) return;
    put_count(doc, row, "start", channel->start);
    put_count(doc, row, "end", channel->end);
    put_count(doc, row, "bytes", channel->bytes);
    put_count(doc, row, "retain_age", (uint64_t)channel->retain_age_ms);
    put_count(doc, row, "retain_bytes", channel->retain_bytes);
    put_flag(doc, row, "retain_acked", channel->retain_acked);
}

static int by_concern(const void *a, const void *b) {
    double first = ((const listed_channel *)a)->concern;
    double second = ((const listed_channel *)b)->concern;
    return (first < second) - (first > second);
}

static void keep_those_of_most_concern(findings *found) {
    if (found->listed_count <= MOST_CHANNELS) return;
    qsort(found->listed, found->listed_count, sizeof *found->listed, by_concern);
    while (found->listed_count > MOST_CHANNELS)
        json_decref(found->listed[--found->listed_count].row);
    found->crowded = true;
    found->least_concern = found->listed[MOST_CHANNELS - 1].concern;
}

static void note_channel(void *user, const bsk_channel_info *channel) {
    findings *found = user;
    found->channels++;
    found->backlog += channel->backlog;
    found->dead += channel->dead;
    found->stored_bytes += channel->bytes;
    found->producers += channel->producers;
    found->consumers += channel->consumers;
    found->groups = NULL;
    if (found->match && !strcasestr(channel->address, found->match)) return;
    found->matched++;
    if (found->listed_count == 2 * MOST_CHANNELS) keep_those_of_most_concern(found);
    double rate = channel->counts[BSK_COUNT_PUBLISHED].per_second +
                  channel->counts[BSK_COUNT_FAILED_PUBLISHES].per_second;
    double concern =
        (double)(channel->dead + channel->backlog + channel->paused) + (rate > 0 ? rate : 0);
    if (found->crowded && concern <= found->least_concern) return;
    json_t *row = json_object();
    describe_channel(&found->doc, row, channel);
    found->groups = put(&found->doc, row, "groups", json_array());
    found->listed[found->listed_count++] = (listed_channel){row, concern};
}

static void note_group(void *user, const bsk_group_info *group) {
    findings *found = user;
    if (!found->groups) return;
    document *doc = &found->doc;
    json_t *row = push(doc, found->groups, json_object());
    put_text(doc, row, "address", group->address);
    put_text(doc, row, "name", group->name);
    put_count(doc, row, "consumers", group->consumers);
    put_count(doc, row, "offset", group->offset);
    put_count(doc, row, "backlog", group->backlog);
    put_count(doc, row, "held", group->held);
    put_count(doc, row, "dead", group->dead);
    put_time_ms(doc, row, "oldest", group->oldest_ns);
    put_flag(doc, row, "paused", group->paused);
}

static void note_client(void *user, const bsk_client_info *client) {
    findings *found = user;
    if (json_array_size(found->clients) == MOST_CLIENTS) return;
    document *doc = &found->doc;
    json_t *row = push(doc, found->clients, json_object());
    put_text(doc, row, "pid", bsk_pid_print(client->pid).text);
    put_flag(doc, row, "consumes", client->consumes);
    put_text(doc, row, "group", client->group);
    put_text(doc, row, "sender", client->sender_name);
    put_count(doc, row, "held", client->held);
}

static void note_node(void *user, const bsk_node_info *node) {
    findings *found = user;
    document *doc = &found->doc;
    json_t *row = push(doc, found->nodes, json_object());
    bsk_pid_text id = bsk_pid_print((bsk_pid){node->id, 0});
    *strchrnul(id.text, '.') = '\0'; /* as its actors' PIDs begin */
    put_text(doc, row, "id", id.text);
    put_text(doc, row, "name", node->name);
    put_text(doc, row, "url", node->url);
    put_flag(doc, row, "asked", node->asked);
    put_text(doc, row, "error", node->error);
    put_count(doc, row, "actors", node->actors);
    put_count(doc, row, "dead_letters", node->dead_letters);
    put_counts(doc, row, node->counts);
}

static void note_store(void *user, const bsk_store_usage *usage) {
    document *doc = &((findings *)user)->doc;
    json_t *store = put(doc, doc->root, "store", json_object());
    put_count(doc, store, "bytes", usage->bytes);
    put_count(doc, store, "limit", usage->limit);
    put_flag(doc, store, "full", usage->full);
}

static void note_actor(void *user, const bsk_actor_info *actor) {
    findings *found = user;
    document *doc = &found->doc;
    json_t *row = push(doc, found->actors, json_object());
    put_text(doc, row, "pid", bsk_pid_print(actor->pid).text);
    put_text(doc, row, "parent", bsk_pid_print(actor->parent).text);
    put_text(doc, row, "type", actor->type);
    put_text(doc, row, "name", actor->name);
    put_count(doc, row, "queued", actor->queued);
}

static json_t *new_list(findings *found, const char *name) {
    return put(&found->doc, found->doc.root, name, json_array());
}

static void list_channels(findings *found) {
    keep_those_of_most_concern(found);
    json_t *channels = new_list(found, "channels");
    for (size_t i = 0; i < found->listed_count; i++)
        push(&found->doc, channels, found->listed[i].row);
}

static void sum_up(findings *found) {
    document *doc = &found->doc;
    json_t *sums = put(doc, doc->root, "sums", json_object());
    put_count(doc, sums, "channels", found->channels);
    put_count(doc, sums, "matched", found->matched);
    put_count(doc, sums, "backlog", found->backlog);
    put_count(doc, sums, "dead", found->dead);
    put_count(doc, sums, "bytes", found->stored_bytes);
    put_count(doc, sums, "producers", found->producers);
    put_count(doc, sums, "consumers", found->consumers);
}

/* With its own clock, so that ages are right in a browser whose clock is not. */
static void describe_broker(document *doc, const question *asked) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    json_t *broker = put(doc, doc->root, "broker", json_object());
    put_text(doc, broker, "name", asked->broker.name);
    put_text(doc, broker, "url", asked->broker.url);
    put_text(doc, broker, "withheld", asked->withheld);
    put_text(doc, broker, "version", bsk_version());
    put_count(doc, broker, "uptime", (uint64_t)(bsk_now_ms(asked->broker.rt) - asked->started_ms));
    put_time_ms(doc, broker, "now", now.tv_sec * INT64_C(1000000000) + now.tv_nsec);
}

bsk_err answer_survey(const question *asked, buffer *out) {
    findings found = {.doc.root = json_object(), .match = asked->match};
    found.nodes = new_list(&found, "nodes");
    bsk_err err =
        bsk_survey(asked->broker.bus,
                   BSK_OPTIONS(bsk_survey_options, .user = &found, .node = note_node,
                               .channel = note_channel, .group = note_group, .store = note_store),
                   ANSWER_MS);
    list_channels(&found);
    sum_up(&found);
    describe_broker(&found.doc, asked);
    return document_finish(&found.doc, err, out);
}

bsk_err answer_channel(const question *asked, buffer *out) {
    if (!asked->address) return bsk_fail(BSK_EINVAL, "the query needs an address");
    findings found = {.doc.root = json_object()};
    found.clients = new_list(&found, "clients");
    bsk_err err =
        bsk_survey(asked->broker.bus,
                   BSK_OPTIONS(bsk_survey_options, .user = &found, .address = asked->address,
                               .channel = note_channel, .group = note_group, .client = note_client),
                   ANSWER_MS);
    list_channels(&found);
    return document_finish(&found.doc, err, out);
}

bsk_err answer_actors(const question *asked, buffer *out) {
    findings found = {.doc.root = json_object()};
    found.actors = new_list(&found, "actors");
    bsk_err err =
        bsk_survey(asked->broker.bus,
                   BSK_OPTIONS(bsk_survey_options, .user = &found, .actor = note_actor), ANSWER_MS);
    return document_finish(&found.doc, err, out);
}
