/* The console's API for statistics. Its rows are the JSON objects of the command line. */
#include "handlers.h"
#include "program/listing.h"
#include "program/program.h"

#include <busker/runtime.h>
#include <stdlib.h>
#include <time.h>

/* An answer is bounded, since a page asks every second and a bus may have any number of streams. */
enum { MOST_CHANNELS = 500, MOST_CLIENTS = 500 };

typedef struct {
    json_t *row;
    double priority; /* dead letters, backlog and traffic: the highest are listed */
} listed_channel;

typedef struct {
    document doc;
    listing nodes;
    listing current; /* the channel whose groups come next; empty if that one is left out */
    const char *match;
    uint64_t channels, matched, backlog, dead, stored_bytes, producers, consumers;
    bool backlog_is_bound;
    size_t listed_count;
    bool truncated; /* some channels have been left out, as will any up to `least_priority` */
    double least_priority;
    listed_channel listed[2 * MOST_CHANNELS];
} overview;

static int by_priority(const void *a, const void *b) {
    double first = ((const listed_channel *)a)->priority;
    double second = ((const listed_channel *)b)->priority;
    return (first < second) - (first > second);
}

static void keep_highest_priority(overview *found) {
    if (found->listed_count <= MOST_CHANNELS) return;
    qsort(found->listed, found->listed_count, sizeof *found->listed, by_priority);
    while (found->listed_count > MOST_CHANNELS)
        json_decref(found->listed[--found->listed_count].row);
    found->truncated = true;
    found->least_priority = found->listed[MOST_CHANNELS - 1].priority;
}

static void note_channel(void *user, const bsk_channel_info *channel) {
    overview *found = user;
    found->channels++;
    found->backlog += channel->backlog;
    found->backlog_is_bound |= channel->backlog_is_bound;
    found->dead += channel->dead;
    found->stored_bytes += channel->bytes;
    found->producers += channel->producers;
    found->consumers += channel->consumers;
    json_array_clear(found->current.doc.root);
    if (found->match && !strcasestr(channel->address, found->match)) return;
    found->matched++;
    if (found->listed_count == 2 * MOST_CHANNELS) keep_highest_priority(found);
    double rate = channel->counts[BSK_COUNT_PUBLISHED].per_second +
                  channel->counts[BSK_COUNT_FAILED_PUBLISHES].per_second;
    double priority =
        (double)(channel->dead + channel->backlog + channel->paused) + (rate > 0 ? rate : 0);
    if (found->truncated && priority <= found->least_priority) return;
    list_channel(&found->current, channel);
    json_t *row = json_incref(listing_last(&found->current));
    found->listed[found->listed_count++] = (listed_channel){row, priority};
}

static void note_group(void *user, const bsk_group_info *group) {
    overview *found = user;
    if (listing_last(&found->current)) list_group(&found->current, group);
}

static void note_node(void *user, const bsk_node_info *node) {
    list_node(&((overview *)user)->nodes, node);
}

static void note_store(void *user, const bsk_store_usage *usage) {
    overview *found = user;
    json_t *row = put(&found->doc, found->doc.root, "store", json_object());
    stats_of_store(usage, listing_fill(&found->current, row));
    list_store(&found->current, usage);
}

static void put_channels(overview *found) {
    keep_highest_priority(found);
    json_t *channels = put(&found->doc, found->doc.root, "channels", json_array());
    for (size_t i = 0; i < found->listed_count; i++)
        push(&found->doc, channels, found->listed[i].row);
}

static void sum_up(overview *found) {
    document *doc = &found->doc;
    json_t *sums = put(doc, doc->root, "sums", json_object());
    put_count(doc, sums, "channels", found->channels);
    put_count(doc, sums, "matched", found->matched);
    put_count(doc, sums, "backlog", found->backlog);
    put_flag(doc, sums, "backlog_is_bound", found->backlog_is_bound);
    put_count(doc, sums, "dead", found->dead);
    put_count(doc, sums, "bytes", found->stored_bytes);
    put_count(doc, sums, "producers", found->producers);
    put_count(doc, sums, "consumers", found->consumers);
}

/* Includes the broker's time, so that a browser with a wrong clock still shows the right ages. */
static void describe_broker(document *doc, const http_request *request) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    json_t *broker = put(doc, doc->root, "broker", json_object());
    put_text(doc, broker, "program", program.name);
    put_text(doc, broker, "name", request->broker.name);
    put_text(doc, broker, "url", request->broker.url);
    put_text(doc, broker, "withheld", request->withheld);
    put_text(doc, broker, "version", bsk_version());
    put_count(doc, broker, "uptime",
              (uint64_t)(bsk_now_ms(request->broker.rt) - request->started_ms));
    put_time_ms(doc, broker, "now", now.tv_sec * INT64_C(1000000000) + now.tv_nsec);
}

bsk_err handle_survey(const http_request *request, bsk_buffer *out) {
    overview found = {.doc.root = json_object(),
                      .current.omits_keys = request->withheld,
                      .match = request->match};
    bsk_err err =
        bsk_survey(request->broker.bus,
                   BSK_OPTIONS(bsk_survey_options, .user = &found, .node = note_node,
                               .channel = note_channel, .group = note_group, .store = note_store),
                   HANDLER_MS);
    put(&found.doc, found.doc.root, "nodes", found.nodes.doc.root);
    put_channels(&found);
    sum_up(&found);
    describe_broker(&found.doc, request);
    err = listing_check(&found.nodes, listing_check(&found.current, err));
    listing_free(&found.current);
    return document_finish(&found.doc, err, out);
}

static void list_first_clients(void *user, const bsk_client_info *client) {
    if (json_array_size(json_object_get(listing_last(user), "clients")) < MOST_CLIENTS)
        list_client(user, client);
}

bsk_err handle_channel(const http_request *request, bsk_buffer *out) {
    if (!request->address) return bsk_fail(BSK_EINVAL, "the query needs an address");
    listing found = {.doc.root = json_array(), .omits_keys = request->withheld};
    bsk_err err =
        bsk_survey(request->broker.bus,
                   BSK_OPTIONS(bsk_survey_options, .user = &found, .address = request->address,
                               .store = list_store, .channel = list_channel, .group = list_group,
                               .client = list_first_clients),
                   HANDLER_MS);
    return document_finish(&found.doc, err, out);
}

bsk_err handle_actors(const http_request *request, bsk_buffer *out) {
    listing found = {.doc.root = json_array()};
    bsk_err err = bsk_survey(request->broker.bus,
                             BSK_OPTIONS(bsk_survey_options, .user = &found, .actor = list_actor),
                             HANDLER_MS);
    return document_finish(&found.doc, err, out);
}

/* A projector's error may quote its event. */
static void list_projection_without_error(void *user, const bsk_projection_info *projection) {
    listing *found = user;
    list_projection(found, projection);
    if (projection->answered && *projection->status->error_text)
        put_text(&found->doc, found->row, "error", "`busker projections` shows why");
}

bsk_err handle_projections(const http_request *request, bsk_buffer *out) {
    listing found = {.doc.root = json_array()};
    bsk_err err = bsk_list_projections(
        request->broker.bus, NULL, HANDLER_MS,
        request->withheld ? list_projection_without_error : list_projection, &found);
    return document_finish(&found.doc, err, out);
}
