/* Lists a cluster's nodes and what each owns. A stream has an owner even at rest, which the hash
 * gives. Queues and partitions exist only where they run, so each node is asked for those. */
#include "base/buffer.h"
#include "bus/placement.h"
#include "bus/stream/clerk.h"
#include "bus/stream/follower.h"
#include "cluster/keeper.h"
#include <busker/ask.h>
#include <stdlib.h>

enum { ANSWER_MS = 1000 };

typedef struct {
    bsk_cluster_node shown;
    bsk_buffer owned;
} entry;

typedef struct {
    bsk_cluster *cluster;
    bsk_arena arena;
    entry *entries;
    size_t count;
} census;

static const char *keep(census *self, bsk_bytes text) {
    char *copy = bsk_arena_alloc(&self->arena, text.size + 1);
    if (copy) bsk_copy_line(copy, text.size + 1, text);
    return copy;
}

static bsk_err add_owned(census *self, entry *owner, bsk_bytes name) {
    const char *kept = keep(self, name);
    return kept ? bsk_buffer_append(&owner->owned, self->arena.mem, BSK_KEY(kept))
                : bsk_no_memory();
}

static bsk_err add_stream(void *user, bsk_bytes address) {
    census *self = user;
    if (bsk_partition_log_app(address).size) return BSK_OK; /* its partition stands for it */
    bsk_node owner = bsk_channel_owner(self->cluster, address).node;
    for (entry *each = self->entries; each < self->entries + self->count; each++)
        if (each->shown.id == owner) return add_owned(self, each, address);
    return BSK_OK;
}

static bsk_err add_node(census *self, const bsk_card *card) {
    entry *added = &self->entries[self->count++];
    *added = (entry){.shown = {.id = card->node,
                               .name = keep(self, bsk_from_proto(card->name)),
                               .url = keep(self, bsk_from_proto(card->url))}};
    if (!added->shown.name || !added->shown.url) return bsk_no_memory();
    bsk_holdings *held = NULL;
    added->shown.answered =
        !bsk_ask(self->cluster->rt, (bsk_pid){card->node, card->keeper},
                 BSK_MSG(bsk_holdings, &(bsk_holdings)BUSKER__V1__HOLDINGS__INIT), ANSWER_MS,
                 BSK_OUT_NEW(bsk_holdings, &held));
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && held && i < held->n_names; i++)
        err = add_owned(self, added, bsk_from_proto(held->names[i]));
    bsk_release(held);
    return err;
}

static int by_text(const void *a, const void *b) {
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

static int by_name(const void *a, const void *b) {
    return by_text(&((const entry *)a)->shown.name, &((const entry *)b)->shown.name);
}

static bsk_err take_census(census *self, const bsk_roster *roster) {
    self->entries = bsk_arena_alloc(&self->arena, (roster->n_members + 1) * sizeof(entry));
    bsk_err err = self->entries ? BSK_OK : bsk_no_memory();
    for (size_t i = 0; !err && i < roster->n_members; i++) err = add_node(self, roster->members[i]);
    if (!err) err = bsk_streams_all(self->cluster->store, self->arena.mem, add_stream, self);
    if (!err) qsort(self->entries, self->count, sizeof(entry), by_name);
    return err;
}

bsk_err bsk_cluster_list(bsk_cluster *cluster,
                         bsk_err (*visit)(void *user, const bsk_cluster_node *node), void *user) {
    bsk_err err = bsk_may_block(BSK_FOREVER);
    if (err) return err;
    if (!bsk_cluster_in_touch(cluster)) return bsk_fail(BSK_EUNREACHABLE, BSK_OUT_OF_TOUCH);
    census self = {.cluster = cluster};
    bsk_arena_init(&self.arena, &cluster->rt->mem);
    bsk_roster *roster = bsk_cluster_roster(cluster);
    err = take_census(&self, roster);
    for (size_t i = 0; i < self.count; i++) {
        entry *each = &self.entries[i];
        each->shown.owned = (const void *)each->owned.data;
        each->shown.owned_count = each->owned.size / sizeof(char *);
        if (each->owned.size)
            qsort(each->owned.data, each->shown.owned_count, sizeof(char *), by_text);
        if (!err) err = visit(user, &each->shown);
        bsk_buffer_free(&each->owned, self.arena.mem);
    }
    bsk_release(roster);
    bsk_arena_free(&self.arena);
    return err;
}
