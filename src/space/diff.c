/* The changes that lead from one snapshot's Things to another's. */
#include "base/text.h"
#include "space/edit.h"
#include "space/snapshot.h"

typedef struct {
    const bsk_allocator *mem;
    bsk_buffer *changes;
    bsk_err err;
    const bsk_tree *from, *to; /* Things, or the properties of `thing` */
    bsk_bytes thing;
} comparison;

static void add(comparison *self, bsk_space_change change) {
    if (!self->err) self->err = bsk_changes_append(self->changes, self->mem, &change);
}

static void remove_if_gone(void *user, const bsk_tree_entry *property) {
    comparison *self = user;
    bsk_bytes name = bsk_tree_name(property);
    if (!bsk_tree_find(self->to, name))
        add(self, (bsk_space_change){BSK_CHANGE_REMOVE, self->thing, .name = name});
}

static void put_if_different(void *user, const bsk_tree_entry *property) {
    comparison *self = user;
    bsk_bytes name = bsk_tree_name(property), value = bsk_tree_value(property);
    const bsk_tree_entry *old = bsk_tree_find(self->from, name);
    if (!old || !bsk_bytes_equal(bsk_tree_value(old), value))
        add(self, (bsk_space_change){BSK_CHANGE_PUT, self->thing, name, value});
}

static void delete_if_gone(void *user, const bsk_tree_entry *thing) {
    comparison *self = user;
    if (!bsk_tree_find(self->to, bsk_tree_name(thing)))
        add(self, (bsk_space_change){BSK_CHANGE_DELETE, .thing = bsk_tree_name(thing)});
}

static void compare_thing(void *user, const bsk_tree_entry *thing) {
    comparison *self = user;
    bsk_bytes name = bsk_tree_name(thing);
    const bsk_tree_entry *old = bsk_tree_find(self->from, name);
    if (!old && !thing->properties) add(self, (bsk_space_change){BSK_CHANGE_CREATE, .thing = name});
    comparison inner = {self->mem,         self->changes, self->err, old ? old->properties : NULL,
                        thing->properties, name};
    bsk_tree_visit(inner.from, remove_if_gone, &inner);
    bsk_tree_visit(inner.to, put_if_different, &inner);
    self->err = inner.err;
}

bsk_err bsk_snapshot_diff(const bsk_snapshot *from, const bsk_snapshot *to,
                          const bsk_allocator *mem, bsk_buffer *changes) {
    comparison self = {mem, changes, .from = from->things, .to = to->things};
    bsk_tree_visit(self.from, delete_if_gone, &self);
    bsk_tree_visit(self.to, compare_thing, &self);
    return self.err;
}
