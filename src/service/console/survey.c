/* The console's API for statistics. Its rows are the JSON objects of the command line. */
#include "program/listing.h"
#include "program/program.h"
#include "program/times.h"
#include "ranking.h"
#include "survey_cache.h"

#include <busker/runtime.h>
#include <inttypes.h>

enum { OWN_STATE_MS = 1000 };

static void put_sums(document *doc, const snapshot *all) {
    json_t *sums = put(doc, doc->root, "sums", json_object());
    put_count(doc, sums, "channels", snapshot_count(&all->channels));
    put_count(doc, sums, "groups", snapshot_count(&all->groups));
    put_count(doc, sums, "backlog", all->sums.backlog);
    put_flag(doc, sums, "backlog_is_bound", all->sums.backlog_is_bound);
    put_count(doc, sums, "dead", all->sums.dead);
    put_count(doc, sums, "bytes", all->sums.bytes);
    put_count(doc, sums, "producers", all->sums.producers);
    put_count(doc, sums, "consumers", all->sums.consumers);
}

static void describe_bus(document *doc, const snapshot *all) {
    listing nodes = {.doc.root = json_array()};
    for (size_t i = 0; i < snapshot_count(&all->nodes); i++)
        list_node(&nodes, snapshot_at(&all->nodes, i));
    if (all->has_store)
        stats_of_store(&all->store,
                       listing_fill(&nodes, put(doc, doc->root, "store", json_object())));
    put(doc, doc->root, "nodes", nodes.doc.root);
    doc->incomplete |= nodes.doc.incomplete;
    put_time_ms(doc, doc->root, "surveyed", all->time_ns);
    put_sums(doc, all);
}

/* Includes the broker's time, so that a browser with a wrong clock still shows the right ages. */
static void describe_broker(document *doc, const http_request *request) {
    json_t *broker = put(doc, doc->root, "broker", json_object());
    put_text(doc, broker, "program", program.name);
    put_text(doc, broker, "name", request->broker.name);
    put_text(doc, broker, "url", request->broker.url);
    put_text(doc, broker, "withheld", request->withheld);
    put_text(doc, broker, "version", bsk_version());
    put_count(doc, broker, "uptime",
              (uint64_t)(bsk_now_ms(request->broker.rt) - request->started_ms));
    put_time_ms(doc, broker, "now", time_now_ns());
}

static void note_cut_off(void *user, const bsk_node_info *node) {
    *(bool *)user = *node->error != '\0';
}

static void put_trouble(document *doc, const char *kind, const char *detail) {
    json_t *trouble = put(doc, doc->root, "trouble", json_object());
    put_text(doc, trouble, "kind", kind);
    put_text(doc, trouble, "detail", detail);
}

/* Says why the snapshot is not up to date, if so. A survey waits long for a silent database, so
 * the node is also asked whether it still has its lease. */
static void describe_trouble(document *doc, bsk_bus *bus, const survey_state *state) {
    bool cut_off = false;
    bsk_err err = bsk_survey(bus,
                             BSK_OPTIONS(bsk_survey_options, .user = &cut_off, .node = note_cut_off,
                                         .counts_only = true),
                             OWN_STATE_MS);
    if (cut_off || state->err == BSK_EUNREACHABLE) put_trouble(doc, "database", state->detail);
    else if (state->err) put_trouble(doc, "failed", state->detail);
    else if (err || state->overdue) put_trouble(doc, "slow", "");
}

/* It answers within about two seconds whatever the bus does, so the page can tell a broker that is
 * in trouble from one that is frozen. Until the first survey has ended, it has no figures. */
bsk_err handle_survey(const http_request *request, bsk_buffer *out) {
    survey_state state = survey_cache_get(request->surveys);
    document doc = {.root = json_object()};
    if (state.latest) describe_bus(&doc, state.latest);
    survey_cache_release(request->surveys, state.latest);
    describe_trouble(&doc, request->broker.bus, &state);
    describe_broker(&doc, request);
    return document_finish(&doc, BSK_OK, out);
}

static sort_key field_key(const json_t *row, const char *field) {
    const json_t *value = json_object_get(row, field);
    return (sort_key){json_number_value(value),
                      json_is_string(value) ? json_string_value(value) : ""};
}

#define CLIENT_KEY(field)                             \
    static sort_key client_##field(const void *row) { \
        return field_key(row, #field);                \
    }
CLIENT_KEY(role)
CLIENT_KEY(group)
CLIENT_KEY(sender)
CLIENT_KEY(pid)
CLIENT_KEY(held)

static const sort_column client_columns[] = {
    {"role", client_role}, {"group", client_group}, {"sender", client_sender},
    {"pid", client_pid},   {"held", client_held},   {0},
};

static void add_client(void *user, const void *row) {
    document *rows = user;
    push(rows, rows->root, json_incref((json_t *)row));
}

/* Replaces the channel's array of clients with one page of it. */
static void page_clients(document *doc, json_t *channel, ranking *ranked) {
    const json_t *all = json_object_get(channel, "clients");
    for (size_t i = 0; i < json_array_size(all); i++) ranking_add(ranked, json_array_get(all, i));
    document rows = {.root = json_array()};
    json_t *page = json_object();
    ranking_finish(ranked, doc, page, add_client, &rows);
    doc->incomplete |= rows.incomplete;
    put(doc, page, "rows", rows.root);
    put(doc, channel, "clients", page);
}

/* The identity is text, because JavaScript's numbers cannot hold it. */
static void list_channel_with_identity(void *user, const bsk_channel_info *channel) {
    listing *found = user;
    list_channel(found, channel);
    if (channel->identity)
        put(&found->doc, found->row, "identity", json_sprintf("%" PRIu64, channel->identity));
}

bsk_err handle_channel(const http_request *request, bsk_buffer *out) {
    if (!request->address) return bsk_fail(BSK_EINVAL, "the query needs an address");
    listing found = {.doc.root = json_array(), .omits_keys = request->withheld};
    ranking clients;
    bsk_err err = ranking_init(&clients, request, client_columns);
    if (!err)
        err =
            bsk_survey(request->broker.bus,
                       BSK_OPTIONS(bsk_survey_options, .user = &found, .address = request->address,
                                   .store = list_store, .channel = list_channel_with_identity,
                                   .group = list_group, .client = list_client),
                       HANDLER_MS);
    if (!err) page_clients(&found.doc, listing_last(&found), &clients);
    ranking_free(&clients);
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
