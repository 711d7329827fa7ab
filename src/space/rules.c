/* What an edit does to a Space, and when it conflicts with a newer edit. The host and every proxy
 * run the same code. */
#include "base/text.h"
#include "space/snapshot.h"
#include <inttypes.h>

static const bsk_bytes nothing = {NULL, 0};

static void add_cost(void *sum, const bsk_tree_entry *entry) {
    *(uint64_t *)sum += bsk_snapshot_cost(entry);
}

uint64_t bsk_snapshot_cost(const bsk_tree_entry *entry) {
    uint64_t cost = BSK_SPACE_ENTRY_COST + entry->name_size + entry->value_size;
    bsk_tree_visit(entry->properties, add_cost, &cost);
    return cost;
}

static bsk_err no_such_thing(bsk_bytes name) {
    return bsk_fail(BSK_ENOTFOUND, "there is no Thing '%.*s'", BSK_SHOW(name));
}

static bsk_err change_property(bsk_snapshot *next, bsk_tree **properties,
                               const bsk_space_change *change) {
    const bsk_tree_entry *old = bsk_tree_find(*properties, change->name);
    if (old) next->size -= bsk_snapshot_cost(old);
    if (change->kind == BSK_CHANGE_REMOVE)
        return old ? bsk_tree_remove(&next->mem, properties, change->name)
                   : bsk_fail(BSK_ENOTFOUND, "'%.*s' has no property '%.*s'",
                              BSK_SHOW(change->thing), BSK_SHOW(change->name));
    bsk_tree_entry *property = bsk_tree_entry_new(&next->mem, change->name, change->value, 0);
    if (property) next->size += bsk_snapshot_cost(property);
    return bsk_tree_put(&next->mem, properties, property);
}

static bsk_err change_thing(bsk_snapshot *next, const bsk_space_change *change) {
    const bsk_tree_entry *old = bsk_tree_find(next->things, change->thing);
    if (!old && change->kind == BSK_CHANGE_REMOVE) return no_such_thing(change->thing);
    if (old && change->kind == BSK_CHANGE_CREATE)
        return bsk_fail(BSK_EEXISTS, "there is a Thing '%.*s' already", BSK_SHOW(change->thing));
    bsk_tree_entry *thing = bsk_tree_entry_new(&next->mem, change->thing, nothing, next->version);
    if (!thing) return bsk_no_memory();
    if (old) thing->properties = bsk_tree_ref(old->properties);
    else next->size += bsk_snapshot_cost(thing);
    /* Replace the old Thing before changing the properties. That drops its reference to them, so a
     * series of changes to one Thing copies the properties' nodes only once. */
    bsk_err err = bsk_tree_put(&next->mem, &next->things, thing);
    if (err || change->kind == BSK_CHANGE_CREATE) return err;
    return change_property(next, &thing->properties, change);
}

static void age_tombstones(bsk_snapshot *next) {
    bsk_tree_unref(&next->mem, next->deleted_earlier);
    next->forgotten_until = next->earlier_until;
    next->deleted_earlier = next->recently_deleted;
    next->earlier_until = next->version;
    next->recently_deleted = NULL;
}

static bsk_err delete_thing(bsk_snapshot *next, bsk_bytes name) {
    const bsk_tree_entry *old = bsk_tree_find(next->things, name);
    if (!old) return no_such_thing(name);
    next->size -= bsk_snapshot_cost(old);
    bsk_err err = bsk_tree_remove(&next->mem, &next->things, name);
    if (err) return err;
    err = bsk_tree_put(&next->mem, &next->recently_deleted,
                       bsk_tree_entry_new(&next->mem, name, nothing, next->version));
    if (bsk_tree_count(next->recently_deleted) >= BSK_SPACE_GENERATION) age_tombstones(next);
    return err;
}

bsk_err bsk_snapshot_edit(const bsk_snapshot *from, bsk_bytes changes, int64_t time_ns,
                          const bsk_snapshot **out) {
    *out = NULL;
    if (from->version == UINT64_MAX) return bsk_fail(BSK_ETOOBIG, "the Space has no versions left");
    bsk_snapshot *next = bsk_snapshot_new(&from->mem);
    if (!next) return bsk_no_memory();
    next->version = from->version + 1;
    next->time_ns = time_ns;
    next->size = from->size;
    next->things = bsk_tree_ref(from->things);
    next->recently_deleted = bsk_tree_ref(from->recently_deleted);
    next->deleted_earlier = bsk_tree_ref(from->deleted_earlier);
    next->earlier_until = from->earlier_until;
    next->forgotten_until = from->forgotten_until;
    bsk_err err = BSK_OK;
    bsk_space_change change;
    for (size_t cursor = 0; !err && bsk_next_change(changes, &cursor, &change);)
        err = change.kind == BSK_CHANGE_DELETE ? delete_thing(next, change.thing)
                                               : change_thing(next, &change);
    if (err) bsk_snapshot_unref(next);
    else *out = next;
    return err;
}

static bsk_err check_thing(const bsk_snapshot *snapshot, bsk_bytes name, uint64_t base,
                           uint64_t *version) {
    const bsk_tree_entry *last = bsk_tree_find(snapshot->things, name);
    const char *what_happened = last ? "changed at" : "was deleted at";
    if (!last) last = bsk_tree_find(snapshot->recently_deleted, name);
    if (!last) last = bsk_tree_find(snapshot->deleted_earlier, name);
    if (!last) what_happened = "may have been deleted as late as";
    *version = last ? last->version : snapshot->forgotten_until;
    if (*version <= base) return BSK_OK;
    char shown[96]; /* so that a receipt's text has room for the versions */
    bsk_copy_line(shown, sizeof shown, name);
    return bsk_fail(BSK_ECONFLICT, "bounced: '%s' %s version %" PRIu64 ", after the base %" PRIu64,
                    shown, what_happened, *version, base);
}

bsk_err bsk_snapshot_check_base(const bsk_snapshot *snapshot, bsk_bytes changes, uint64_t base,
                                uint64_t *thing_version) {
    bsk_err err = BSK_OK;
    bsk_space_change change;
    for (size_t cursor = 0; !err && bsk_next_change(changes, &cursor, &change);)
        err = check_thing(snapshot, change.thing, base, thing_version);
    return err;
}
