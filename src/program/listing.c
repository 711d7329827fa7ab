#include "program/listing.h"

#include "program/times.h"

#include <math.h>
#include <stdlib.h>

static json_t *member(listing *self, json_t *object, const char *name, json_t *(*make)(void)) {
    json_t *found = json_object_get(object, name);
    return found ? found : put(&self->doc, object, name, make());
}

static void put_field(void *user, const stats_field *field) {
    listing *self = user;
    document *doc = &self->doc;
    const char *name = field->json, *parent = field->json_parent;
    if (!name) return;
    json_t *row = parent ? member(self, self->row, parent, json_object) : self->row;
    stats_value value = field->value;
    switch (value.type) {
    case STATS_ABSENT: break;
    case STATS_TEXT: put_text(doc, row, name, value.text); break;
    case STATS_COUNT: put_count(doc, row, name, value.count); break;
    case STATS_FLAG: put_flag(doc, row, name, value.count); break;
    case STATS_TIME: put_text(doc, row, name, print_time((int64_t)value.count).text); break;
    case STATS_RATE: /* another node may send a NaN, which JSON cannot hold */
        put(doc, row, name, json_real(isfinite(value.rate * 10) ? round(value.rate * 10) / 10 : 0));
    }
}

stats_visitor listing_fill(listing *self, json_t *row) {
    self->row = row;
    return (stats_visitor){put_field, self};
}

json_t *listing_last(const listing *self) {
    return json_array_get(self->doc.root, json_array_size(self->doc.root) - 1);
}

static stats_visitor add_row(listing *self) {
    if (!self->doc.root) self->doc.root = json_array();
    return listing_fill(self, push(&self->doc, self->doc.root, json_object()));
}

static stats_visitor add_to_last_channel(listing *self, const char *field) {
    json_t *rows = member(self, listing_last(self), field, json_array);
    return listing_fill(self, push(&self->doc, rows, json_object()));
}

void list_channel(void *user, const bsk_channel_info *channel) {
    listing *self = user;
    stats_of_channel(channel, add_row(self));
    if (channel->kind != BSK_STREAM) return;
    put(&self->doc, self->row, "groups", json_array());
    put_flag(&self->doc, self->row, "store_full", self->store_full);
}

static void put_texts(listing *self, const char *name, const char *const *texts, size_t count) {
    for (size_t i = 0; i < count; i++)
        push(&self->doc, member(self, self->row, name, json_array), json_string(texts[i]));
}

static void fill_group(listing *self, const bsk_group_info *group, stats_visitor row) {
    bsk_group_info shown = *group;
    if (self->omits_keys) shown.blocking_key = "";
    stats_of_group(&shown, row);
    if (!self->omits_keys) {
        put_texts(self, "match_keys", group->match_keys, group->match_key_count);
        put_texts(self, "match_types", group->match_types, group->match_type_count);
    }
    for (size_t i = 0; i < group->redriven_count; i++) {
        json_t *range =
            push(&self->doc, member(self, self->row, "redriven", json_array), json_object());
        put_count(&self->doc, range, "from", group->redriven[2 * i]);
        put_count(&self->doc, range, "to", group->redriven[2 * i + 1]);
    }
}

void list_group(void *user, const bsk_group_info *group) {
    fill_group(user, group, add_to_last_channel(user, "groups"));
}

void list_group_alone(listing *self, const bsk_group_info *group) {
    fill_group(self, group, add_row(self));
    put_text(&self->doc, self->row, "address", group->address);
}

void list_client(void *user, const bsk_client_info *client) {
    stats_of_client(client, add_to_last_channel(user, "clients"));
}

void list_node(void *user, const bsk_node_info *node) {
    stats_of_node(node, add_row(user));
}

void list_actor(void *user, const bsk_actor_info *actor) {
    stats_of_actor(actor, add_row(user));
}

void list_dead_letter(void *user, const bsk_dead_letter *dead) {
    stats_of_dead_letter(dead, add_row(user));
}

void list_store(void *user, const bsk_store_usage *usage) {
    ((listing *)user)->store_full = usage->full;
}

void list_projection(void *user, const bsk_projection_info *projection) {
    stats_of_projection(projection, add_row(user));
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
    size_t count = json_array_size(self->doc.root);
    sort_key *keys = calloc(count + 1, sizeof *keys);
    self->doc.incomplete |= !keys;
    if (!keys) return;
    for (size_t i = 0; i < count; i++) {
        json_t *row = json_incref(json_array_get(self->doc.root, i));
        const char *text = json_string_value(json_object_get(row, field));
        keys[i] = (sort_key){text ? text : "", row};
    }
    qsort(keys, count, sizeof *keys, by_text);
    for (size_t i = 0; i < count; i++) json_array_set_new(self->doc.root, i, keys[i].row);
    free(keys);
}

bsk_err listing_check(const listing *self, bsk_err err) {
    return err || !self->doc.incomplete ? err : bsk_fail(BSK_ENOMEM, "out of memory for the list");
}

void listing_free(listing *self) {
    json_decref(self->doc.root);
}
