/* Nodes in the order of their keys, living inside their owners. Zeroed, it is empty. Each call
 * takes logarithmic time, and adding cannot fail. */
#ifndef BSK_BASE_TREAP_H
#define BSK_BASE_TREAP_H

#include <busker/bytes.h>

typedef struct bsk_treap_node {
    struct bsk_treap_node *left, *right;
    uint64_t serial;   /* from 1; equal keys stay in the order they were added */
    uint64_t priority; /* random; no lower than its children's */
    bsk_bytes key;     /* the owner keeps these bytes */
} bsk_treap_node;

typedef struct {
    bsk_treap_node *root;
    uint64_t added, random;
} bsk_treap;

void bsk_treap_add(bsk_treap *tree, bsk_treap_node *node, bsk_bytes key);
void bsk_treap_remove(bsk_treap *tree, const bsk_treap_node *node);

/* The first node with that key, the first with a greater one, and a node's successor; or NULL. */
bsk_treap_node *bsk_treap_find(const bsk_treap *tree, bsk_bytes key);
bsk_treap_node *bsk_treap_after(const bsk_treap *tree, bsk_bytes key);
bsk_treap_node *bsk_treap_next(const bsk_treap *tree, const bsk_treap_node *node);

#endif
