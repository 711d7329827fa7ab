/* A persistent map from names to entries: an AVL tree whose nodes and entries are shared by
 * reference count. A change copies the shared nodes on its path and alters the others in place, so
 * no other holder sees it. NULL is the empty tree. Trees that share nodes share an allocator. */
#ifndef BSK_SPACE_TREE_H
#define BSK_SPACE_TREE_H

#include "base/memory.h"
#include "base/sync.h"

typedef struct bsk_tree bsk_tree;

/* A Thing, a property or a tombstone. It does not change once its tree is shared. */
typedef struct bsk_thing {
    bsk_refs refs;
    uint32_t name_size;
    size_t value_size;
    uint64_t version;
    bsk_tree *properties;
    char text[]; /* the name and the value, each followed by a NUL */
} bsk_tree_entry;

struct bsk_tree {
    bsk_refs refs;
    int height;
    size_t count;
    bsk_tree *child[2];
    bsk_tree_entry *entry;
};

/* NULL if there is no memory. */
bsk_tree_entry *bsk_tree_entry_new(const bsk_allocator *mem, bsk_bytes name, bsk_bytes value,
                                   uint64_t version);

static inline bsk_bytes bsk_tree_name(const bsk_tree_entry *entry) {
    return (bsk_bytes){entry->text, entry->name_size};
}

static inline bsk_bytes bsk_tree_value(const bsk_tree_entry *entry) {
    return (bsk_bytes){entry->text + entry->name_size + 1, entry->value_size};
}

bsk_tree *bsk_tree_ref(bsk_tree *tree);
void bsk_tree_unref(const bsk_allocator *mem, bsk_tree *tree);

static inline size_t bsk_tree_count(const bsk_tree *tree) {
    return tree ? tree->count : 0;
}

const bsk_tree_entry *bsk_tree_find(const bsk_tree *tree, bsk_bytes name);
const bsk_tree_entry *bsk_tree_at(const bsk_tree *tree, size_t index);

/* In the order of the names. */
void bsk_tree_visit(const bsk_tree *tree, void (*visit)(void *user, const bsk_tree_entry *entry),
                    void *user);

/* After a failure of any of these, *tree is fit only for bsk_tree_unref. */

/* Takes over the entry, whatever the result. A NULL one is BSK_ENOMEM. */
bsk_err bsk_tree_put(const bsk_allocator *mem, bsk_tree **tree, bsk_tree_entry *entry);
bsk_err bsk_tree_remove(const bsk_allocator *mem, bsk_tree **tree, bsk_bytes name);

/* Makes a tree, in linear time, of `count` entries that `next` gives in order. It takes over
 * whatever `next` leaves in *out, even with a failure. */
bsk_err bsk_tree_build(const bsk_allocator *mem, bsk_tree **tree, size_t count,
                       bsk_err (*next)(void *user, bsk_tree_entry **out), void *user);

#endif
