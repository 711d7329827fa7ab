#include "base/heap.h"

/* Joins two roots; the later becomes the earlier's first child. */
static bsk_due *meld(bsk_due *a, bsk_due *b) {
    if (!a || !b) return a ? a : b;
    bool a_first = a->at != b->at ? a->at < b->at : a->serial < b->serial;
    bsk_due *root = a_first ? a : b, *child = a_first ? b : a;
    child->before = root;
    child->next = root->child;
    if (root->child) root->child->before = child;
    root->child = child;
    return root;
}

static bsk_due *detach_first(bsk_due **siblings) {
    bsk_due *first = *siblings;
    if (!first) return NULL;
    *siblings = first->next;
    first->next = first->before = NULL;
    return first;
}

/* Pairs siblings from the left, then joins the pairs from the right. */
static bsk_due *meld_all(bsk_due *siblings) {
    bsk_due *pairs = NULL, *root = NULL;
    while (siblings) {
        bsk_due *left = detach_first(&siblings);
        bsk_due *pair = meld(left, detach_first(&siblings));
        pair->next = pairs;
        pairs = pair;
    }
    while (pairs) root = meld(root, detach_first(&pairs));
    return root;
}

void bsk_heap_add(bsk_heap *heap, bsk_due *due, int64_t at) {
    *due = (bsk_due){.at = at, .serial = heap->added++};
    heap->top = meld(heap->top, due);
}

void bsk_heap_remove(bsk_heap *heap, bsk_due *due) {
    if (due == heap->top) {
        heap->top = NULL;
    } else if (due->before) {
        *(due->before->child == due ? &due->before->child : &due->before->next) = due->next;
        if (due->next) due->next->before = due->before;
    } else {
        return;
    }
    heap->top = meld(heap->top, meld_all(due->child));
    due->child = due->next = due->before = NULL;
}

bsk_due *bsk_heap_pop(bsk_heap *heap, int64_t now) {
    bsk_due *due = heap->top;
    if (!due || due->at > now) return NULL;
    bsk_heap_remove(heap, due);
    return due;
}
