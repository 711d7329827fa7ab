/* A hash table of entries that live inside their owners. Zeroed, it is empty. Adding cannot fail:
 * with no memory to grow, it only gets slower. */
#ifndef BSK_BASE_TABLE_H
#define BSK_BASE_TABLE_H

#include "base/list.h"

typedef struct bsk_entry {
    bsk_item order; /* first, so that an entry and its item convert freely */
    struct bsk_entry *chain;
    uint64_t hash;
    bsk_bytes key; /* the owner keeps these bytes */
} bsk_entry;

typedef struct {
    bsk_list entries; /* oldest first: BSK_FOR_EACH(T, each, &table.entries, entry.order) */
    bsk_entry **buckets;
    size_t bucket_count;
    size_t count;
} bsk_table;

/* A value with no padding, as a key. */
#define BSK_KEY(value) ((bsk_bytes){&(value), sizeof(value)})

/* The T whose member `entry` has that key, or NULL. */
#define BSK_TABLE_FIND(table, key, T) \
    BSK_OWNER((bsk_item *)bsk_table_find(table, key), T, entry.order)

bsk_entry *bsk_table_find(const bsk_table *table, bsk_bytes key);

/* Begins to load what a find of this key will read, so that several can wait for memory at once. */
void bsk_table_prefetch(const bsk_table *table, bsk_bytes key);

/* The key must not be there yet. */
void bsk_table_add(bsk_table *table, const bsk_allocator *mem, bsk_entry *entry, bsk_bytes key);

/* An emptied table holds no memory, so it needs no destructor. */
void bsk_table_remove(bsk_table *table, const bsk_allocator *mem, bsk_entry *entry);

/* Empties it without touching its entries. */
void bsk_table_forget_all(bsk_table *table, const bsk_allocator *mem);

#endif
