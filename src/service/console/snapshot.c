#include "snapshot.h"

#include "program/times.h"
#include "search.h"

#include <stdlib.h>

static void *keep(snapshot *self, const void *data, size_t size) {
    void *copy = bsk_arena_alloc(&self->arena, size);
    self->incomplete |= !copy;
    return copy ? memcpy(copy, data, size) : NULL;
}

static const char *keep_text(snapshot *self, const char *text) {
    const char *copy = *text ? keep(self, text, strlen(text) + 1) : NULL;
    return copy ? copy : "";
}

static const char *const *keep_texts(snapshot *self, const char *const *texts, size_t count) {
    const char **copy = count ? keep(self, texts, count * sizeof *texts) : NULL;
    for (size_t i = 0; copy && i < count; i++) copy[i] = keep_text(self, texts[i]);
    return copy;
}

/* Most names are folded already, and need no second copy. */
static const char *keep_folded(snapshot *self, const char *kept) {
    char *folded = search_fold(kept);
    self->incomplete |= !folded;
    if (folded && strcmp(folded, kept) != 0) kept = keep_text(self, folded);
    free(folded);
    return kept;
}

/* Of very many channels, most have had no traffic. Those share one array of zeros. */
static const bsk_count *keep_counts(snapshot *self, const bsk_count *counts) {
    static const bsk_count none[BSK_COUNTS];
    for (size_t i = 0; i < BSK_COUNTS; i++)
        if (counts[i].total) return keep(self, counts, sizeof none);
    return none;
}

static void add(snapshot *self, bsk_buffer *list, const void *row, size_t size) {
    void *copy = keep(self, row, size);
    if (copy && bsk_buffer_append(list, NULL, (bsk_bytes){&copy, sizeof copy}))
        self->incomplete = true;
}

static void note_channel(void *user, const bsk_channel_info *channel) {
    snapshot *self = user;
    snapshot_channel row = {.info = *channel, .first_group = snapshot_count(&self->groups)};
    row.info.address = keep_text(self, channel->address);
    row.info.owner = keep_text(self, channel->owner);
    row.info.counts = keep_counts(self, channel->counts);
    row.folded_address = keep_folded(self, row.info.address);
    add(self, &self->channels, &row, sizeof row);
    self->sums.backlog += channel->backlog;
    self->sums.backlog_is_bound |= channel->backlog_is_bound;
    self->sums.dead += channel->dead;
    self->sums.bytes += channel->bytes;
    self->sums.producers += channel->producers;
    self->sums.consumers += channel->consumers;
}

static void note_group(void *user, const bsk_group_info *group) {
    snapshot *self = user;
    if (self->incomplete) return;
    snapshot_channel *stream = snapshot_at(&self->channels, snapshot_count(&self->channels) - 1);
    snapshot_group row = {.info = *group, .stream = stream};
    row.info.address = stream->info.address;
    row.info.name = keep_text(self, group->name);
    row.info.blocking_key = keep_text(self, group->blocking_key);
    row.info.match_keys = keep_texts(self, group->match_keys, group->match_key_count);
    row.info.match_types = keep_texts(self, group->match_types, group->match_type_count);
    row.info.redriven_count = 0;
    row.folded_name = keep_folded(self, row.info.name);
    add(self, &self->groups, &row, sizeof row);
    stream->group_count++;
}

static void note_node(void *user, const bsk_node_info *node) {
    snapshot *self = user;
    bsk_node_info row = *node;
    row.name = keep_text(self, node->name);
    row.url = keep_text(self, node->url);
    row.error = keep_text(self, node->error);
    row.counts = keep_counts(self, node->counts);
    add(self, &self->nodes, &row, sizeof row);
}

static void note_store(void *user, const bsk_store_usage *usage) {
    snapshot *self = user;
    self->has_store = true;
    self->store = *usage;
}

bsk_err snapshot_take(bsk_bus *bus, int64_t timeout_ms, snapshot **out) {
    *out = NULL;
    snapshot *self = calloc(1, sizeof *self);
    if (!self) return bsk_fail(BSK_ENOMEM, "out of memory");
    bsk_arena_init(&self->arena, NULL);
    self->time_ns = time_now_ns();
    bsk_err err = bsk_survey(bus,
                             BSK_OPTIONS(bsk_survey_options, .user = self, .node = note_node,
                                         .channel = note_channel, .group = note_group,
                                         .store = note_store, .lapsed_nodes = true),
                             timeout_ms);
    if (!err && self->incomplete) err = bsk_fail(BSK_ENOMEM, "out of memory for the survey");
    if (err) snapshot_free(self);
    else *out = self;
    return err;
}

void snapshot_free(snapshot *self) {
    if (!self) return;
    bsk_buffer_free(&self->nodes, NULL);
    bsk_buffer_free(&self->channels, NULL);
    bsk_buffer_free(&self->groups, NULL);
    bsk_arena_free(&self->arena);
    free(self);
}
