/* /metrics: the fields of program/stats.c that have a metric's name, and the broker's own. */
#include "exposition.h"
#include "handlers.h"
#include "program/stats.h"

#include <stdio.h>

/* Less than the 10 s after which Prometheus gives up, so that it still gets the node's counters. */
enum { SCRAPE_MS = 7000 };

typedef struct {
    exposition text;
    const char *const *labels; /* of the fields that are being visited */
    uint64_t nodes, unreachable, down;
    bool shows_keys;
    bool cut_off; /* from the database */
    /* This node's: */
    bsk_count counts[BSK_COUNTS];
    uint64_t actors, dead_letters;
} scrape;

static void expose_field(void *user, const stats_field *field) {
    scrape *self = user;
    if (!field->metric) return;
    stats_value value = field->value;
    expose(&self->text, (metric){field->metric, field->help}, self->labels,
           value.type == STATS_TIME   ? (double)(int64_t)value.count / 1e9
           : value.type == STATS_RATE ? value.rate
                                      : (double)value.count);
}

static stats_visitor labelled(scrape *self, const char *const *labels) {
    self->labels = labels;
    return (stats_visitor){expose_field, self};
}

static void note_channel(void *user, const bsk_channel_info *channel) {
    stats_of_channel(channel, labelled(user, LABELS("address", channel->address)));
}

static void note_group(void *user, const bsk_group_info *group) {
    stats_of_group(group, labelled(user, LABELS("address", group->address, "group", group->name)));
    scrape *self = user;
    if (self->shows_keys && *group->blocking_key)
        expose(&self->text,
               (metric){"group_blocking_key_info", "Always 1; names the key that blocks the most."},
               LABELS("address", group->address, "group", group->name, "key", group->blocking_key),
               1);
}

static void note_store(void *user, const bsk_store_usage *usage) {
    stats_of_store(usage, labelled(user, NULL));
}

static void note_projection(void *user, const bsk_projection_info *projection) {
    char partition[16];
    snprintf(partition, sizeof partition, "%u", (unsigned)projection->partition);
    stats_of_projection(projection,
                        labelled(user, LABELS("app", projection->app, "projector", projection->name,
                                              "partition", partition)));
}

static void note_node(void *user, const bsk_node_info *node) {
    scrape *self = user;
    if (node->lapsed_ns) {
        self->down++;
        return;
    }
    self->nodes++;
    self->unreachable += *node->error != '\0';
    if (!node->asked) return;
    self->cut_off = *node->error != '\0';
    memcpy(self->counts, node->counts, sizeof self->counts);
    self->actors = node->actors;
    self->dead_letters = node->dead_letters;
}

#define EXPOSE(name, labels, value, help) \
    expose(&self->text, (metric){name, help}, labels, (double)(value))

/* Only this node's counters, so that those of a cluster's nodes can be added up. */
static void note_broker(scrape *self, const http_request *request, bool complete) {
    bsk_node_info own = {.error = "",
                         .counts = self->counts,
                         .actors = complete ? self->actors : 0,
                         .dead_letters = self->dead_letters};
    stats_of_node(&own, labelled(self, NULL));
    EXPOSE("scrape_complete", NULL, complete, "0 if only this node's counters could be read.");
    EXPOSE("uptime_seconds", NULL,
           (double)(bsk_now_ms(request->broker.rt) - request->started_ms) / 1e3,
           "Since the broker began to serve.");
    EXPOSE("build_info", LABELS("version", bsk_version()), 1, "Always 1.");
}

/* Everything that needs the store or the other nodes. */
static bsk_err note_bus(scrape *self, bsk_bus *bus) {
    self->nodes = self->unreachable = 0;
    bsk_err err = bsk_survey(bus,
                             BSK_OPTIONS(bsk_survey_options, .user = self, .node = note_node,
                                         .channel = note_channel, .group = note_group,
                                         .store = note_store, .lapsed_nodes = true),
                             SCRAPE_MS);
    if (!err) err = bsk_list_projections(bus, NULL, SCRAPE_MS, note_projection, self);
    EXPOSE("nodes", NULL, self->nodes, "Members of the cluster, or 1.");
    EXPOSE("nodes_unreachable", NULL, self->unreachable, "Members that did not answer this node.");
    EXPOSE("nodes_down", NULL, self->down,
           "Nodes whose leases ran out in the last hour, and that are not back.");
    return err;
}

bsk_err handle_metrics(const http_request *request, bsk_buffer *out) {
    scrape self = {.shows_keys = !request->withheld};
    bsk_bus *bus = request->broker.bus;
    bsk_err err = bsk_survey(
        bus, BSK_OPTIONS(bsk_survey_options, .user = &self, .node = note_node, .counts_only = true),
        SCRAPE_MS);
    if (err) return err;
    bool complete = !self.cut_off && note_bus(&self, bus) == BSK_OK;
    if (!complete) exposition_clear(&self.text);
    note_broker(&self, request, complete);
    return exposition_finish(&self.text, out);
}
