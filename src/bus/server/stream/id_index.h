/* What a stream holds in memory of its stored ids: the list of runs, and pages of their filters.
 * Both are read when they are first needed. A page never changes, so it cannot become stale. While
 * a plan is being made, its thread has the index to itself. Zeroed, the index is not loaded. */
#ifndef BSK_BUS_SERVER_STREAM_ID_INDEX_H
#define BSK_BUS_SERVER_STREAM_ID_INDEX_H

#include "bus/server/stream/id_runs.h"

/* The filters of 32 million ids. Of the largest runs, blocks beyond this are read unfiltered. */
enum { BSK_ID_CACHE_BYTES = 64 << 20 };

typedef struct {
    bool loaded;
    bsk_buffer runs;      /* as they are stored, smallest first */
    uint64_t last_number; /* of a run */
    bsk_list caches;      /* one for each run that has been searched */
    size_t cached_bytes;
    bsk_buffer damaged; /* the runs that a merge could not read */
} bsk_id_index;

/* Does nothing the second time. Blocks. */
bsk_err bsk_id_index_load(bsk_id_index *index, const bsk_id_table *table);

/* Adds to `rows` each block that may hold an id with one of those hashes, and keeps about
 * `cache_bytes` of pages at most. Blocks. */
bsk_err bsk_id_index_search(bsk_id_index *index, const bsk_id_table *table, size_t cache_bytes,
                            const uint64_t *hashes, size_t count, bsk_buffer *rows);

/* Takes over a list of runs that has been stored. */
void bsk_id_index_replace(bsk_id_index *index, const bsk_allocator *mem, bsk_buffer *runs);

void bsk_id_index_free(bsk_id_index *index, const bsk_allocator *mem);

#endif
