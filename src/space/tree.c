#include "space/tree.h"

#include "base/options.h"
#include "base/text.h"
#include <assert.h>

enum { LEFT, RIGHT };

bsk_tree_entry *bsk_tree_entry_new(const bsk_allocator *mem, bsk_bytes name, bsk_bytes value,
                                   uint64_t version) {
    bsk_tree_entry *entry = bsk_alloc(mem, sizeof *entry + name.size + value.size + 2);
    if (!entry) return NULL;
    *entry = (bsk_tree_entry){
        .refs = 1, .name_size = (uint32_t)name.size, .value_size = value.size, .version = version};
    *bsk_put(entry->text, name) = '\0';
    *bsk_put(entry->text + name.size + 1, value) = '\0';
    return entry;
}

static void unref_entry(const bsk_allocator *mem, bsk_tree_entry *entry) {
    if (!entry || !bsk_refs_drop(&entry->refs)) return;
    bsk_tree_unref(mem, entry->properties);
    bsk_free(mem, entry);
}

bsk_tree *bsk_tree_ref(bsk_tree *tree) {
    if (tree) bsk_refs_take(&tree->refs);
    return tree;
}

void bsk_tree_unref(const bsk_allocator *mem, bsk_tree *tree) {
    if (!tree || !bsk_refs_drop(&tree->refs)) return;
    bsk_tree_unref(mem, tree->child[LEFT]);
    bsk_tree_unref(mem, tree->child[RIGHT]);
    unref_entry(mem, tree->entry);
    bsk_free(mem, tree);
}

const bsk_tree_entry *bsk_tree_find(const bsk_tree *tree, bsk_bytes name) {
    while (tree) {
        int order = bsk_bytes_compare(name, bsk_tree_name(tree->entry));
        if (order == 0) return tree->entry;
        tree = tree->child[order > 0];
    }
    return NULL;
}

const bsk_tree_entry *bsk_tree_at(const bsk_tree *tree, size_t index) {
    while (tree) {
        size_t before = bsk_tree_count(tree->child[LEFT]);
        if (index == before) return tree->entry;
        tree = tree->child[index > before];
        if (index > before) index -= before + 1;
    }
    return NULL;
}

void bsk_tree_visit(const bsk_tree *tree, void (*visit)(void *user, const bsk_tree_entry *entry),
                    void *user) {
    for (; tree; tree = tree->child[RIGHT]) {
        bsk_tree_visit(tree->child[LEFT], visit, user);
        visit(user, tree->entry);
    }
}

static int height_of(const bsk_tree *tree) {
    return tree ? tree->height : 0;
}

static void measure(bsk_tree *node) {
    node->height = 1 + BSK_MAX(height_of(node->child[LEFT]), height_of(node->child[RIGHT]));
    node->count = 1 + bsk_tree_count(node->child[LEFT]) + bsk_tree_count(node->child[RIGHT]);
}

static bsk_tree *new_node(const bsk_allocator *mem) {
    bsk_tree *node = bsk_alloc(mem, sizeof *node);
    if (node) *node = (bsk_tree){.refs = 1, .height = 1, .count = 1};
    return node;
}

/* Makes the node ours alone, given that whatever holds `place` is. */
static bool own(const bsk_allocator *mem, bsk_tree **place) {
    bsk_tree *shared = *place;
    assert(shared);
    /* Acquire: earlier holders' reads, which bsk_refs_drop released, end before our writes. */
    if (atomic_load_explicit(&shared->refs, memory_order_acquire) == 1) return true;
    bsk_tree *copy = new_node(mem);
    if (!copy) return false;
    copy->height = shared->height;
    copy->count = shared->count;
    copy->child[LEFT] = bsk_tree_ref(shared->child[LEFT]);
    copy->child[RIGHT] = bsk_tree_ref(shared->child[RIGHT]);
    copy->entry = shared->entry;
    bsk_refs_take(&copy->entry->refs);
    bsk_tree_unref(mem, shared);
    *place = copy;
    return true;
}

/* Lifts the child on that side above its parent, which is ours. */
static bool lift(const bsk_allocator *mem, bsk_tree **place, int side) {
    bsk_tree *parent = *place;
    if (!own(mem, &parent->child[side])) return false;
    bsk_tree *child = parent->child[side];
    parent->child[side] = child->child[!side];
    child->child[!side] = parent;
    measure(parent);
    measure(child);
    *place = child;
    return true;
}

static bool rebalance(const bsk_allocator *mem, bsk_tree **place) {
    bsk_tree *node = *place;
    measure(node);
    int side = height_of(node->child[RIGHT]) > height_of(node->child[LEFT]);
    bsk_tree **tall = &node->child[side];
    if (!*tall || (*tall)->height <= height_of(node->child[!side]) + 1) return true;
    bool leans_inward = height_of((*tall)->child[!side]) > height_of((*tall)->child[side]);
    if (leans_inward && !(own(mem, tall) && lift(mem, tall, !side))) return false;
    return lift(mem, place, side);
}

/* Exchanges *entry for the one that it replaces, or NULL. */
static bool put(const bsk_allocator *mem, bsk_tree **place, bsk_tree_entry **entry) {
    if (*place && !own(mem, place)) return false;
    if (!*place) *place = new_node(mem);
    bsk_tree *node = *place;
    if (!node) return false;
    bsk_tree_entry *here = node->entry;
    int order = here ? bsk_bytes_compare(bsk_tree_name(*entry), bsk_tree_name(here)) : 0;
    if (order) return put(mem, &node->child[order > 0], entry) && rebalance(mem, place);
    node->entry = *entry;
    *entry = here;
    return true;
}

bsk_err bsk_tree_put(const bsk_allocator *mem, bsk_tree **tree, bsk_tree_entry *entry) {
    bool done = entry && put(mem, tree, &entry);
    unref_entry(mem, entry);
    return done ? BSK_OK : bsk_no_memory();
}

static bool cut(const bsk_allocator *mem, bsk_tree **place, bsk_bytes name) {
    if (!*place) return true;
    if (!own(mem, place)) return false;
    bsk_tree *node = *place;
    int order = bsk_bytes_compare(name, bsk_tree_name(node->entry));
    if (order) return cut(mem, &node->child[order > 0], name) && rebalance(mem, place);
    if (!node->child[LEFT] || !node->child[RIGHT]) {
        *place = bsk_tree_ref(node->child[!node->child[LEFT]]);
        bsk_tree_unref(mem, node);
        return true;
    }
    const bsk_tree *next = node->child[RIGHT];
    while (next->child[LEFT]) next = next->child[LEFT];
    bsk_tree_entry *gone = node->entry;
    node->entry = next->entry;
    bsk_refs_take(&node->entry->refs);
    unref_entry(mem, gone);
    return cut(mem, &node->child[RIGHT], bsk_tree_name(node->entry)) && rebalance(mem, place);
}

bsk_err bsk_tree_remove(const bsk_allocator *mem, bsk_tree **tree, bsk_bytes name) {
    return cut(mem, tree, name) ? BSK_OK : bsk_no_memory();
}

bsk_err bsk_tree_build(const bsk_allocator *mem, bsk_tree **tree, size_t count,
                       bsk_err (*next)(void *user, bsk_tree_entry **out), void *user) {
    *tree = NULL;
    if (count == 0) return BSK_OK;
    bsk_tree *node = *tree = new_node(mem);
    if (!node) return bsk_no_memory();
    bsk_err err = bsk_tree_build(mem, &node->child[LEFT], count / 2, next, user);
    if (!err) err = next(user, &node->entry);
    if (!err) err = bsk_tree_build(mem, &node->child[RIGHT], (count - 1) / 2, next, user);
    measure(node);
    return err;
}
