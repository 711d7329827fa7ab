/* What an edit does to a Space, and when it bounces. The host and every proxy run the same code. */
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

static bsk_err change_property(bsk_snapshot *open_batch, bsk_tree **properties,
                               const bsk_space_change *change) {
    const bsk_tree_entry *old = bsk_tree_find(*properties, change->name);
    if (old) open_batch->size -= bsk_snapshot_cost(old);
    if (change->kind == BSK_CHANGE_REMOVE)
        return old ? bsk_tree_remove(&open_batch->mem, properties, change->name)
                   : bsk_fail(BSK_ENOTFOUND, "'%.*s' has no property '%.*s'",
                              BSK_SHOW(change->thing), BSK_SHOW(change->name));
    bsk_tree_entry *property = bsk_tree_entry_new(&open_batch->mem, change->name, change->value, 0);
    if (property) open_batch->size += bsk_snapshot_cost(property);
    return bsk_tree_put(&open_batch->mem, properties, property);
}

static bsk_err change_thing(bsk_snapshot *open_batch, const bsk_space_change *change) {
    const bsk_tree_entry *old = bsk_tree_find(open_batch->things, change->thing);
    if (!old && change->kind == BSK_CHANGE_REMOVE) return no_such_thing(change->thing);
    bsk_tree_entry *thing =
        bsk_tree_entry_new(&open_batch->mem, change->thing, nothing, open_batch->version);
    if (!thing) return bsk_no_memory();
    if (old) thing->properties = bsk_tree_ref(old->properties);
    else open_batch->size += bsk_snapshot_cost(thing);
    /* The old one goes first, so that a run of changes to one Thing copies its nodes only once. */
    bsk_err err = bsk_tree_put(&open_batch->mem, &open_batch->things, thing);
    return err ? err : change_property(open_batch, &thing->properties, change);
}

static void age_tombstones(bsk_snapshot *open_batch) {
    bsk_tree_unref(&open_batch->mem, open_batch->deleted_earlier);
    open_batch->forgotten_until = open_batch->earlier_until;
    open_batch->deleted_earlier = open_batch->recently_deleted;
    open_batch->earlier_until = open_batch->version;
    open_batch->recently_deleted = NULL;
}

static bsk_err delete_thing(bsk_snapshot *open_batch, bsk_bytes name) {
    const bsk_tree_entry *old = bsk_tree_find(open_batch->things, name);
    if (!old) return no_such_thing(name);
    open_batch->size -= bsk_snapshot_cost(old);
    bsk_err err = bsk_tree_remove(&open_batch->mem, &open_batch->things, name);
    if (err) return err;
    err = bsk_tree_put(&open_batch->mem, &open_batch->recently_deleted,
                       bsk_tree_entry_new(&open_batch->mem, name, nothing, open_batch->version));
    if (bsk_tree_count(open_batch->recently_deleted) >= BSK_SPACE_GENERATION)
        age_tombstones(open_batch);
    return err;
}

bsk_err bsk_snapshot_edit(const bsk_snapshot *from, bsk_bytes changes, int64_t time_ns,
                          const bsk_snapshot **out) {
    *out = NULL;
    if (from->version == UINT64_MAX) return bsk_fail(BSK_ETOOBIG, "the Space has no versions left");
    bsk_snapshot *open_batch = bsk_snapshot_new(&from->mem);
    if (!open_batch) return bsk_no_memory();
    open_batch->version = from->version + 1;
    open_batch->time_ns = time_ns;
    open_batch->size = from->size;
    open_batch->things = bsk_tree_ref(from->things);
    open_batch->recently_deleted = bsk_tree_ref(from->recently_deleted);
    open_batch->deleted_earlier = bsk_tree_ref(from->deleted_earlier);
    open_batch->earlier_until = from->earlier_until;
    open_batch->forgotten_until = from->forgotten_until;
    bsk_err err = BSK_OK;
    bsk_space_change change;
    for (size_t cursor = 0; !err && bsk_next_change(changes, &cursor, &change);)
        err = change.kind == BSK_CHANGE_DELETE ? delete_thing(open_batch, change.thing)
                                               : change_thing(open_batch, &change);
    if (err) bsk_snapshot_unref(open_batch);
    else *out = open_batch;
    return err;
}

static bsk_err check_thing(const bsk_snapshot *snapshot, bsk_bytes name, uint64_t base,
                           uint64_t *version) {
    const bsk_tree_entry *last = bsk_tree_find(snapshot->things, name);
    const char *disposition = last ? "changed at" : "was deleted at";
    if (!last) last = bsk_tree_find(snapshot->recently_deleted, name);
    if (!last) last = bsk_tree_find(snapshot->deleted_earlier, name);
    if (!last) disposition = "may have been deleted as late as";
    *version = last ? last->version : snapshot->forgotten_until;
    if (*version <= base) return BSK_OK;
    char shown[96]; /* so that a receipt's text has room for the versions */
    bsk_copy_line(shown, sizeof shown, name);
    return bsk_fail(BSK_ECONFLICT, "bounced: '%s' %s version %" PRIu64 ", after the base %" PRIu64,
                    shown, disposition, *version, base);
}

bsk_err bsk_snapshot_check_base(const bsk_snapshot *snapshot, bsk_bytes changes, uint64_t base,
                                uint64_t *thing_version) {
    bsk_err err = BSK_OK;
    bsk_space_change change;
    for (size_t cursor = 0; !err && bsk_next_change(changes, &cursor, &change);)
        err = check_thing(snapshot, change.thing, base, thing_version);
    return err;
}
