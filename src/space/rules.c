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

static bsk_err change_property(bsk_snapshot *draft, bsk_tree **properties,
                               const bsk_space_change *change) {
    const bsk_tree_entry *old = bsk_tree_find(*properties, change->name);
    if (old) draft->size -= bsk_snapshot_cost(old);
    if (change->kind == BSK_CHANGE_REMOVE)
        return old ? bsk_tree_remove(&draft->mem, properties, change->name)
                   : bsk_fail(BSK_ENOTFOUND, "'%.*s' has no property '%.*s'",
                              BSK_SHOW(change->thing), BSK_SHOW(change->name));
    bsk_tree_entry *property = bsk_tree_entry_new(&draft->mem, change->name, change->value, 0);
    if (property) draft->size += bsk_snapshot_cost(property);
    return bsk_tree_put(&draft->mem, properties, property);
}

static bsk_err change_thing(bsk_snapshot *draft, const bsk_space_change *change) {
    const bsk_tree_entry *old = bsk_tree_find(draft->things, change->thing);
    if (!old && change->kind == BSK_CHANGE_REMOVE) return no_such_thing(change->thing);
    bsk_tree_entry *thing = bsk_tree_entry_new(&draft->mem, change->thing, nothing, draft->version);
    if (!thing) return bsk_no_memory();
    if (old) thing->properties = bsk_tree_ref(old->properties);
    else draft->size += bsk_snapshot_cost(thing);
    /* The old one goes first, so that a run of changes to one Thing copies its nodes only once. */
    bsk_err err = bsk_tree_put(&draft->mem, &draft->things, thing);
    return err ? err : change_property(draft, &thing->properties, change);
}

static void age_tombstones(bsk_snapshot *draft) {
    bsk_tree_unref(&draft->mem, draft->deleted_earlier);
    draft->forgotten_until = draft->earlier_until;
    draft->deleted_earlier = draft->recently_deleted;
    draft->earlier_until = draft->version;
    draft->recently_deleted = NULL;
}

static bsk_err delete_thing(bsk_snapshot *draft, bsk_bytes name) {
    const bsk_tree_entry *old = bsk_tree_find(draft->things, name);
    if (!old) return no_such_thing(name);
    draft->size -= bsk_snapshot_cost(old);
    bsk_err err = bsk_tree_remove(&draft->mem, &draft->things, name);
    if (err) return err;
    err = bsk_tree_put(&draft->mem, &draft->recently_deleted,
                       bsk_tree_entry_new(&draft->mem, name, nothing, draft->version));
    if (bsk_tree_count(draft->recently_deleted) >= BSK_SPACE_GENERATION) age_tombstones(draft);
    return err;
}

bsk_err bsk_snapshot_edit(const bsk_snapshot *from, bsk_bytes changes, int64_t time_ns,
                          const bsk_snapshot **out) {
    *out = NULL;
    if (from->version == UINT64_MAX) return bsk_fail(BSK_ETOOBIG, "the Space has no versions left");
    bsk_snapshot *draft = bsk_snapshot_new(&from->mem);
    if (!draft) return bsk_no_memory();
    draft->version = from->version + 1;
    draft->time_ns = time_ns;
    draft->size = from->size;
    draft->things = bsk_tree_ref(from->things);
    draft->recently_deleted = bsk_tree_ref(from->recently_deleted);
    draft->deleted_earlier = bsk_tree_ref(from->deleted_earlier);
    draft->earlier_until = from->earlier_until;
    draft->forgotten_until = from->forgotten_until;
    bsk_err err = BSK_OK;
    bsk_space_change change;
    for (size_t cursor = 0; !err && bsk_next_change(changes, &cursor, &change);)
        err = change.kind == BSK_CHANGE_DELETE ? delete_thing(draft, change.thing)
                                               : change_thing(draft, &change);
    if (err) bsk_snapshot_unref(draft);
    else *out = draft;
    return err;
}

static bsk_err check_thing(const bsk_snapshot *snapshot, bsk_bytes name, uint64_t base,
                           uint64_t *version) {
    const bsk_tree_entry *last = bsk_tree_find(snapshot->things, name);
    const char *fate = last ? "changed at" : "was deleted at";
    if (!last) last = bsk_tree_find(snapshot->recently_deleted, name);
    if (!last) last = bsk_tree_find(snapshot->deleted_earlier, name);
    if (!last) fate = "may have been deleted as late as";
    *version = last ? last->version : snapshot->forgotten_until;
    if (*version <= base) return BSK_OK;
    char shown[96]; /* so that a receipt's text has room for the versions */
    bsk_copy_line(shown, sizeof shown, name);
    return bsk_fail(BSK_ECONFLICT, "bounced: '%s' %s version %" PRIu64 ", after the base %" PRIu64,
                    shown, fate, *version, base);
}

bsk_err bsk_snapshot_check_base(const bsk_snapshot *snapshot, bsk_bytes changes, uint64_t base,
                                uint64_t *thing_version) {
    bsk_err err = BSK_OK;
    bsk_space_change change;
    for (size_t cursor = 0; !err && bsk_next_change(changes, &cursor, &change);)
        err = check_thing(snapshot, change.thing, base, thing_version);
    return err;
}
