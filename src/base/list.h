/* A doubly linked list of items that live inside their owners. Zeroed, it is empty. */
#ifndef BSK_BASE_LIST_H
#define BSK_BASE_LIST_H

#include "base/memory.h"

typedef struct bsk_item {
    struct bsk_item *prev, *next;
} bsk_item;

typedef struct {
    bsk_item *first, *last;
} bsk_list;

static inline void *bsk_item_owner(const bsk_item *item, size_t offset) {
    return item ? (char *)item - offset : NULL;
}

/* The T whose `member` is item, or NULL if item is. */
#define BSK_OWNER(item, T, member) ((T *)bsk_item_owner(item, offsetof(T, member)))

/* The body may remove or free `each`, but no other item. */
#define BSK_FOR_EACH(T, each, list, member)                                     \
    for (T *each = BSK_OWNER((list)->first, T, member), *each##_next;           \
         each && (each##_next = BSK_OWNER(each->member.next, T, member), true); \
         each = each##_next)

/* With a NULL `after`, the item goes first. */
static inline void bsk_list_insert(bsk_list *list, bsk_item *after, bsk_item *item) {
    item->prev = after;
    item->next = after ? after->next : list->first;
    *(after ? &after->next : &list->first) = item;
    *(item->next ? &item->next->prev : &list->last) = item;
}

static inline void bsk_list_append(bsk_list *list, bsk_item *item) {
    bsk_list_insert(list, list->last, item);
}

static inline void bsk_list_remove(bsk_list *list, bsk_item *item) {
    *(item->prev ? &item->prev->next : &list->first) = item->next;
    *(item->next ? &item->next->prev : &list->last) = item->prev;
    item->prev = item->next = NULL;
}

/* Whether an item that is in this list or in none is in it. */
static inline bool bsk_list_has(const bsk_list *list, const bsk_item *item) {
    return item->prev || list->first == item;
}

#endif
