#include "program/listing.h"

#include "program/times.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static json_t *add_top_row(listing *self) {
    if (!self->root) self->root = json_array();
    return push(self, self->root, json_object());
}

static json_t *add_to_last_channel(listing *self, const char *field) {
    json_t *channel = json_array_get(self->root, json_array_size(self->root) - 1);
    if (!json_object_get(channel, field)) put(self, channel, field, json_array());
    return push(self, json_object_get(channel, field), json_object());
}

/* An absent text or time has no field. */
static void put_any_text(listing *self, json_t *row, const char *field, const char *text) {
    if (text && *text) put_text(self, row, field, text);
}

static void put_any_time(listing *self, json_t *row, const char *field, int64_t ns) {
    if (ns) put_text(self, row, field, print_time(ns).text);
}

static void put_counts(listing *self, json_t *row, const bsk_count *counts) {
    json_t *totals = json_object(), *rates = json_object();
    for (bsk_counter each = 0; each < BSK_COUNTS; each++) {
        put_count(self, totals, bsk_counter_name(each), counts[each].total);
        put(self, rates, bsk_counter_name(each),
            json_real(round(counts[each].per_second * 10) / 10));
    }
    put(self, row, "totals", totals);
    put(self, row, "per_second", rates);
}

static void put_stream(listing *self, json_t *row, const bsk_channel_info *stream) {
    put_count(self, row, "start", stream->start);
    put_count(self, row, "end", stream->end);
    put_count(self, row, "messages", stream->end - stream->start);
    put_count(self, row, "bytes", stream->bytes);
    put_count(self, row, "dead", stream->dead);
    if (stream->retain_age_ms)
        put_count(self, row, "retain_age_ms", (uint64_t)stream->retain_age_ms);
    if (stream->retain_bytes) put_count(self, row, "retain_bytes", stream->retain_bytes);
    put_flag(self, row, "retain_acked", stream->retain_acked);
    put(self, row, "groups", json_array());
}

void list_channel(void *user, const bsk_channel_info *channel) {
    static const char *const kinds[] = {
        [BSK_TOPIC] = "topic", [BSK_QUEUE] = "queue", [BSK_STREAM] = "stream"};
    listing *self = user;
    json_t *row = add_top_row(self);
    put_any_text(self, row, "address", channel->address);
    put_any_text(self, row, "kind", kinds[channel->kind]);
    put_any_text(self, row, "owner", channel->owner);
    put_count(self, row, "producers", channel->producers);
    put_count(self, row, "consumers", channel->consumers);
    put_count(self, row, "backlog", channel->backlog);
    put_count(self, row, "held", channel->held);
    put_any_time(self, row, "oldest", channel->oldest_ns);
    put_flag(self, row, "paused", channel->paused);
    put_counts(self, row, channel->counts);
    if (channel->kind == BSK_STREAM) put_stream(self, row, channel);
}

void list_group(void *user, const bsk_group_info *group) {
    listing *self = user;
    json_t *row = add_to_last_channel(self, "groups");
    put_any_text(self, row, "name", group->name);
    put_count(self, row, "consumers", group->consumers);
    put_count(self, row, "offset", group->offset);
    put_count(self, row, "backlog", group->backlog);
    put_count(self, row, "held", group->held);
    put_count(self, row, "dead", group->dead);
    put_any_time(self, row, "oldest", group->oldest_ns);
    put_flag(self, row, "paused", group->paused);
}

void list_client(void *user, const bsk_client_info *client) {
    listing *self = user;
    json_t *row = add_to_last_channel(self, "clients");
    put_any_text(self, row, "pid", bsk_pid_print(client->pid).text);
    put_any_text(self, row, "role", client->consumes ? "consumer" : "producer");
    put_any_text(self, row, "group", client->group);
    put_any_text(self, row, "sender", client->sender_name);
    put_count(self, row, "held", client->held);
}

void list_node(void *user, const bsk_node_info *node) {
    listing *self = user;
    json_t *row = add_top_row(self);
    put(self, row, "id", json_sprintf("%016" PRIx64, node->id));
    put_any_text(self, row, "name", node->name);
    put_any_text(self, row, "url", node->url);
    put_flag(self, row, "asked", node->asked);
    put_any_text(self, row, "error", node->error);
    if (*node->error) return;
    put_count(self, row, "actors", node->actors);
    put_count(self, row, "dead_letters", node->dead_letters);
    put_counts(self, row, node->counts);
}

void list_actor(void *user, const bsk_actor_info *actor) {
    listing *self = user;
    json_t *row = add_top_row(self);
    put_any_text(self, row, "pid", bsk_pid_print(actor->pid).text);
    if (actor->parent.node) put_any_text(self, row, "parent", bsk_pid_print(actor->parent).text);
    put_any_text(self, row, "type", actor->type);
    put_any_text(self, row, "name", actor->name);
    put_count(self, row, "queued", actor->queued);
}

static const char *state_of(const bsk_projection_info *projection) {
    if (!projection->answered) return "unknown";
    if (projection->status->error) return "stuck";
    return projection->status->rebuilding ? "rebuilding" : "running";
}

void list_projection(void *user, const bsk_projection_info *projection) {
    listing *self = user;
    const bsk_projection_status *status = projection->status;
    json_t *row = add_top_row(self);
    put_any_text(self, row, "app", projection->app);
    put_any_text(self, row, "name", projection->name);
    put_count(self, row, "partition", projection->partition);
    put_any_text(self, row, "state", state_of(projection));
    put_any_text(self, row, "error", status->error_text);
    if (!projection->answered) return;
    put_count(self, row, "offset", status->offset);
    put_count(self, row, "lag", status->lag);
    put_count(self, row, "skipped", status->skipped);
    if (!status->error) return;
    put_count(self, row, "error_offset", status->error_offset);
    put_count(self, row, "attempts", status->attempts);
}

typedef struct {
    const char *text;
    json_t *row;
} sort_key;

static int by_text(const void *left, const void *right) {
    const char *a = ((const sort_key *)left)->text, *b = ((const sort_key *)right)->text;
    int order = strncmp(a, b, strcspn(a, ".") + 1);
    if (!order) order = (strlen(a) > strlen(b)) - (strlen(a) < strlen(b));
    return order ? order : strcmp(a, b);
}

void listing_sort(listing *self, const char *field) {
    size_t count = json_array_size(self->root);
    sort_key *keys = calloc(count + 1, sizeof *keys);
    self->incomplete |= !keys;
    if (!keys) return;
    for (size_t i = 0; i < count; i++) {
        json_t *row = json_incref(json_array_get(self->root, i));
        const char *text = json_string_value(json_object_get(row, field));
        keys[i] = (sort_key){text ? text : "", row};
    }
    qsort(keys, count, sizeof *keys, by_text);
    for (size_t i = 0; i < count; i++) json_array_set_new(self->root, i, keys[i].row);
    free(keys);
}

bsk_err listing_check(const listing *self, bsk_err err) {
    return err || !self->incomplete ? err : bsk_fail(BSK_ENOMEM, "out of memory for the list");
}

void listing_free(listing *self) {
    json_decref(self->root);
}
