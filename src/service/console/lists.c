/* The lists of channels and of groups. Each searches and sorts the whole snapshot, and gives one
 * page as {"rows", "matched", "skip", "limit"}. Rows are the JSON objects of the command line. */
#include "program/listing.h"
#include "ranking.h"
#include "search.h"
#include "survey_cache.h"

#define RATE(counter) row->info.counts[BSK_COUNT_##counter].per_second

/* Rises with the age. */
static double age_of(int64_t time_ns) {
    return time_ns ? (double)INT64_MAX - (double)time_ns : 0;
}

/* Channels with no traffic follow all that have some, in the order of their backlogs. */
static double traffic_of(const snapshot_channel *row) {
    double rate = RATE(PUBLISHED) + RATE(DELIVERED) + RATE(FAILED_PUBLISHES);
    return rate > 0 ? rate : -1 / ((double)row->info.backlog + 1);
}

#define CHANNEL_KEY(name, ...) SORT_KEY(channel_##name, snapshot_channel, __VA_ARGS__)
CHANNEL_KEY(address, .text = row->folded_address)
CHANNEL_KEY(traffic, .number = traffic_of(row))
CHANNEL_KEY(published, .number = RATE(PUBLISHED))
CHANNEL_KEY(delivered, .number = RATE(DELIVERED))
CHANNEL_KEY(backlog, .number = (double)row->info.backlog)
CHANNEL_KEY(oldest, .number = age_of(row->info.oldest_ns))
CHANNEL_KEY(delayed, .number = (double)row->info.delayed)
CHANNEL_KEY(producers, .number = (double)row->info.producers)
CHANNEL_KEY(consumers, .number = (double)row->info.consumers)
CHANNEL_KEY(dead, .number = (double)row->info.dead)
CHANNEL_KEY(bytes, .number = (double)row->info.bytes)
CHANNEL_KEY(owner, .text = row->info.owner)

static const sort_column channel_columns[] = {
    {"address", channel_address},
    {"traffic", channel_traffic},
    {"published", channel_published},
    {"delivered", channel_delivered},
    {"backlog", channel_backlog},
    {"oldest", channel_oldest},
    {"delayed", channel_delayed},
    {"producers", channel_producers},
    {"consumers", channel_consumers},
    {"dead", channel_dead},
    {"bytes", channel_bytes},
    {"owner", channel_owner},
    {0},
};

#define GROUP_KEY(name, ...) SORT_KEY(group_##name, snapshot_group, __VA_ARGS__)
GROUP_KEY(name, .text = row->folded_name)
GROUP_KEY(address, .text = row->stream->folded_address)
GROUP_KEY(backlog, .number = (double)row->info.backlog)
GROUP_KEY(oldest, .number = age_of(row->info.oldest_ns))
GROUP_KEY(offset, .number = (double)row->info.offset)
GROUP_KEY(held, .number = (double)row->info.held)
GROUP_KEY(retrying, .number = (double)row->info.retrying)
GROUP_KEY(blocked, .number = (double)row->info.blocked)
GROUP_KEY(expired, .number = (double)row->info.expired)
GROUP_KEY(consumers, .number = (double)row->info.consumers)
GROUP_KEY(dead, .number = (double)row->info.dead)

static const sort_column group_columns[] = {
    {"address", group_address},     {"name", group_name},       {"backlog", group_backlog},
    {"oldest", group_oldest},       {"offset", group_offset},   {"held", group_held},
    {"retrying", group_retrying},   {"blocked", group_blocked}, {"expired", group_expired},
    {"consumers", group_consumers}, {"dead", group_dead},       {0},
};

typedef struct {
    const http_request *request;
    const snapshot *all;
    search wanted;
    ranking ranked;
    listing rows;
} query;

typedef struct {
    const sort_column *columns;
    void (*choose)(query *self);
    void (*add_row)(void *user, const void *row);
} list_kind;

/* An application's logs and views are left out, unless the user searches or asks for them. With
 * internal=used, only those that are empty and have no group are left out. */
static bool is_hidden(const query *self, const bsk_channel_info *channel) {
    const char *internal = self->request->internal;
    const char *colon = strchr(channel->address, ':');
    if (!self->wanted.is_empty || !colon || colon[1] != '@') return false;
    return !internal || (strcmp(internal, "used") == 0 && !channel->end && !channel->groups);
}

static bool matches_address(const query *self, const snapshot_channel *channel) {
    return search_matches(&self->wanted, channel->folded_address, "");
}

static bool matches_group(const query *self, const snapshot_group *group) {
    return search_matches(&self->wanted, group->stream->folded_address, group->folded_name);
}

static const snapshot_group *first_matching_group(const query *self,
                                                  const snapshot_channel *channel) {
    for (size_t i = 0; i < channel->group_count; i++) {
        const snapshot_group *group = snapshot_at(&self->all->groups, channel->first_group + i);
        if (matches_group(self, group)) return group;
    }
    return NULL;
}

static void choose_channels(query *self) {
    for (size_t i = 0; i < snapshot_count(&self->all->channels); i++) {
        const snapshot_channel *channel = snapshot_at(&self->all->channels, i);
        if (is_hidden(self, &channel->info)) continue;
        if (matches_address(self, channel) || first_matching_group(self, channel))
            ranking_add(&self->ranked, channel);
    }
}

static void choose_groups(query *self) {
    for (size_t i = 0; i < snapshot_count(&self->all->groups); i++) {
        const snapshot_group *group = snapshot_at(&self->all->groups, i);
        if (matches_group(self, group)) ranking_add(&self->ranked, group);
    }
}

static void add_channel(void *user, const void *row) {
    query *self = user;
    const snapshot_channel *channel = row;
    listing *rows = &self->rows;
    list_channel(rows, &channel->info);
    json_object_del(rows->row, "groups"); /* they have their own list */
    if (!matches_address(self, channel))
        put_text(&rows->doc, rows->row, "matching_group",
                 first_matching_group(self, channel)->info.name);
}

static void add_group(void *user, const void *row) {
    list_group_alone(&((query *)user)->rows, &((const snapshot_group *)row)->info);
}

static bsk_err write_page(query *self, const list_kind *kind, bsk_buffer *out) {
    document doc = {.root = json_object()};
    self->rows = (listing){.doc.root = json_array(),
                           .store_full = self->all->store.full,
                           .omits_keys = self->request->withheld};
    kind->choose(self);
    ranking_finish(&self->ranked, &doc, doc.root, kind->add_row, self);
    put(&doc, doc.root, "rows", self->rows.doc.root);
    return document_finish(&doc, listing_check(&self->rows, BSK_OK), out);
}

static bsk_err handle_list(const http_request *request, const list_kind *kind, bsk_buffer *out) {
    survey_state state = survey_cache_get(request->surveys);
    query self = {.request = request, .all = state.latest};
    bsk_err err = ranking_init(&self.ranked, request, kind->columns);
    if (!err) err = search_init(&self.wanted, request->match);
    if (!err && state.latest) err = write_page(&self, kind, out);
    else if (!err)
        err = bsk_fail(BSK_EFAILED, "%s", state.err ? state.detail : "the survey is under way");
    search_free(&self.wanted);
    ranking_free(&self.ranked);
    survey_cache_release(request->surveys, state.latest);
    return err;
}

bsk_err handle_channels(const http_request *request, bsk_buffer *out) {
    return handle_list(request, &(list_kind){channel_columns, choose_channels, add_channel}, out);
}

bsk_err handle_groups(const http_request *request, bsk_buffer *out) {
    return handle_list(request, &(list_kind){group_columns, choose_groups, add_group}, out);
}
