/* Holding and reading snapshots. */
#include "space/snapshot.h"

const bsk_snapshot bsk_empty_snapshot = {0};

bsk_snapshot *bsk_snapshot_new(const bsk_allocator *mem) {
    bsk_snapshot *snapshot = bsk_alloc(mem, sizeof *snapshot);
    if (snapshot) *snapshot = (bsk_snapshot){.refs = 1, .mem = mem ? *mem : (bsk_allocator){0}};
    return snapshot;
}

/* The count is the one part that a holder changes. */
static bsk_snapshot *counted(const bsk_snapshot *snapshot) {
    return snapshot == &bsk_empty_snapshot ? NULL : (bsk_snapshot *)snapshot;
}

const bsk_snapshot *bsk_snapshot_ref(const bsk_snapshot *snapshot) {
    bsk_snapshot *self = counted(snapshot);
    if (self) bsk_refs_take(&self->refs);
    return snapshot;
}

void bsk_snapshot_unref(const bsk_snapshot *snapshot) {
    bsk_snapshot *self = counted(snapshot);
    if (!self || !bsk_refs_drop(&self->refs)) return;
    bsk_allocator mem = self->mem;
    bsk_tree_unref(&mem, self->things);
    bsk_tree_unref(&mem, self->recently_deleted);
    bsk_tree_unref(&mem, self->deleted_earlier);
    bsk_free(&mem, self);
}

const bsk_snapshot *bsk_snapshot_in(const bsk_entity_state *state) {
    const bsk_space_state *space = BSK_AS(bsk_space_state, state->state);
    return space ? bsk_snapshot_of(space) : NULL;
}

uint64_t bsk_snapshot_version(const bsk_snapshot *snapshot) {
    return snapshot->version;
}

int64_t bsk_snapshot_time_ns(const bsk_snapshot *snapshot) {
    return snapshot->time_ns;
}

uint64_t bsk_snapshot_size(const bsk_snapshot *snapshot) {
    return snapshot->size;
}

size_t bsk_snapshot_count(const bsk_snapshot *snapshot) {
    return bsk_tree_count(snapshot->things);
}

const bsk_thing *bsk_snapshot_at(const bsk_snapshot *snapshot, size_t index) {
    return bsk_tree_at(snapshot->things, index);
}

const bsk_thing *bsk_snapshot_find(const bsk_snapshot *snapshot, const char *thing) {
    return bsk_tree_find(snapshot->things, bsk_text(thing));
}

static const bsk_tree *properties_of(const bsk_thing *thing) {
    return thing ? thing->properties : NULL;
}

const char *bsk_thing_name(const bsk_thing *thing) {
    return thing ? thing->text : "";
}

uint64_t bsk_thing_version(const bsk_thing *thing) {
    return thing ? thing->version : 0;
}

size_t bsk_thing_count(const bsk_thing *thing) {
    return bsk_tree_count(properties_of(thing));
}

bool bsk_thing_at(const bsk_thing *thing, size_t index, const char **name, bsk_bytes *value) {
    const bsk_tree_entry *property = bsk_tree_at(properties_of(thing), index);
    if (!property) return false;
    *name = property->text;
    *value = bsk_tree_value(property);
    return true;
}

bool bsk_thing_get(const bsk_thing *thing, const char *name, bsk_bytes *value) {
    const bsk_tree_entry *property = bsk_tree_find(properties_of(thing), bsk_text(name));
    if (property) *value = bsk_tree_value(property);
    return property != NULL;
}
