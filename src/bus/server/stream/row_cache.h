/* The rows of one side table that a write reads or changes, as they will be after it. Of each it
 * keeps two numbers, from neighbouring fields. Its memory is the change's. */
#ifndef BSK_BUS_SERVER_STREAM_ROW_CACHE_H
#define BSK_BUS_SERVER_STREAM_ROW_CACHE_H

#include "bus/server/stream/side_tables.h"

typedef struct {
    bsk_entry entry;
    bool known; /* it has been fetched or changed */
    bool present;
    uint64_t numbers[2];
} bsk_cached_row;

typedef struct {
    const char *table;
    unsigned first_field;
    bsk_change *change;
    bsk_table rows;
} bsk_row_cache;

/* Finds the row, or adds it as not yet known. NULL if there is no memory. */
bsk_cached_row *bsk_row_cache_add(bsk_row_cache *cache, const bsk_side_key *key);

static inline bsk_cached_row *bsk_row_cache_find(const bsk_row_cache *cache,
                                                 const bsk_side_key *key) {
    return BSK_TABLE_FIND(&cache->rows, bsk_side_bytes(key), bsk_cached_row);
}

/* Reads all the rows that are not yet known, at once. Blocks. */
bsk_err bsk_row_cache_fetch(bsk_row_cache *cache, bsk_store *store);

/* These add to the change. The value must be the change's too. */
void bsk_row_cache_put(bsk_row_cache *cache, bsk_cached_row *row, bsk_bytes value);
void bsk_row_cache_put_numbers(bsk_row_cache *cache, bsk_cached_row *row, uint64_t first,
                               uint64_t second);
void bsk_row_cache_erase(bsk_row_cache *cache, bsk_cached_row *row);

/* While the change is alive. */
void bsk_row_cache_free(bsk_row_cache *cache);

#endif
