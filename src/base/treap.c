#include "base/treap.h"

#include "base/clock.h"
#include "base/text.h"

void bsk_treap_add(bsk_treap *tree, bsk_treap_node *node, bsk_bytes key) {
    *node = (bsk_treap_node){.priority = bsk_seeded_random(&tree->random), .key = key};
    bsk_treap_node **link = &tree->root;
    while (*link && (*link)->priority >= node->priority)
        link = bsk_bytes_compare(key, (*link)->key) < 0 ? &(*link)->left : &(*link)->right;
    /* The subtree whose place it takes is split into its two children. */
    bsk_treap_node *rest = *link, **lower = &node->left, **higher = &node->right;
    *link = node;
    while (rest) {
        if (bsk_bytes_compare(rest->key, key) < 0) {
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

static bsk_treap_node **link_to(bsk_treap *tree, bsk_bytes key) {
    bsk_treap_node **link = &tree->root;
    for (int order; *link && (order = bsk_bytes_compare(key, (*link)->key));)
        link = order < 0 ? &(*link)->left : &(*link)->right;
    return link;
}

void bsk_treap_remove(bsk_treap *tree, const bsk_treap_node *node) {
    bsk_treap_node **link = link_to(tree, node->key), *lower = node->left, *higher = node->right;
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

bsk_treap_node *bsk_treap_find(bsk_treap *tree, bsk_bytes key) {
    return *link_to(tree, key);
}

bsk_treap_node *bsk_treap_after(const bsk_treap *tree, bsk_bytes key) {
    bsk_treap_node *best = NULL;
    for (bsk_treap_node *at = tree->root; at;) {
        bool greater = bsk_bytes_compare(at->key, key) > 0;
        if (greater) best = at;
        at = greater ? at->left : at->right;
    }
    return best;
}
