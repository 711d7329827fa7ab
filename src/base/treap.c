#include "base/treap.h"

#include "base/clock.h"
#include "base/text.h"

static bool precedes(const bsk_treap_node *a, const bsk_treap_node *b) {
    int order = bsk_bytes_compare(a->key, b->key);
    return order ? order < 0 : a->serial < b->serial;
}

void bsk_treap_add(bsk_treap *tree, bsk_treap_node *node, bsk_bytes key) {
    *node = (bsk_treap_node){
        .serial = ++tree->added, .priority = bsk_seeded_random(&tree->random), .key = key};
    bsk_treap_node **link = &tree->root;
    while (*link && (*link)->priority >= node->priority)
        link = precedes(node, *link) ? &(*link)->left : &(*link)->right;
    /* The subtree whose place it takes is split into its two children. */
    bsk_treap_node *rest = *link, **lower = &node->left, **higher = &node->right;
    *link = node;
    while (rest) {
        if (precedes(rest, node)) {
            *lower = rest;
            lower = &rest->right;
            rest = rest->right;
        } else {
            *higher = rest;
            higher = &rest->left;
            rest = rest->left;
        }
    }
    *lower = *higher = NULL;
}

void bsk_treap_remove(bsk_treap *tree, const bsk_treap_node *node) {
    bsk_treap_node **link = &tree->root, *lower = node->left, *higher = node->right;
    while (*link != node) link = precedes(node, *link) ? &(*link)->left : &(*link)->right;
    while (lower && higher) {
        if (lower->priority >= higher->priority) {
            *link = lower;
            link = &lower->right;
            lower = lower->right;
        } else {
            *link = higher;
            link = &higher->left;
            higher = higher->left;
        }
    }
    *link = lower ? lower : higher;
}

bsk_treap_node *bsk_treap_next(const bsk_treap *tree, const bsk_treap_node *node) {
    bsk_treap_node *best = NULL;
    for (bsk_treap_node *at = tree->root; at;) {
        bool later = precedes(node, at);
        if (later) best = at;
        at = later ? at->left : at->right;
    }
    return best;
}

bsk_treap_node *bsk_treap_find(const bsk_treap *tree, bsk_bytes key) {
    bsk_treap_node *first = bsk_treap_next(tree, &(bsk_treap_node){.key = key});
    return first && bsk_bytes_equal(first->key, key) ? first : NULL;
}

bsk_treap_node *bsk_treap_after(const bsk_treap *tree, bsk_bytes key) {
    return bsk_treap_next(tree, &(bsk_treap_node){.serial = UINT64_MAX, .key = key});
}
