/* How a stream's ids are stored. A row for each id would make random ids change a page each, so ids
 * are packed in runs, whose rows are written once and in order.
 *
 * Each write that takes ids adds a run, and runs are merged later (id_merges.c). An id's hash says
 * which of a run's blocks it lies in. Each block has a Bloom filter, so a new id is seldom looked
 * for in a block. A row that is absent is empty. proto/busker/v1/store.proto has the rows. */
#ifndef BSK_BUS_SERVER_STREAM_ID_RUNS_H
#define BSK_BUS_SERVER_STREAM_ID_RUNS_H

#include "base/ranges.h"
#include "bus/server/stream/side_tables.h"

enum { BSK_ROW_ID_BLOCK = 'b', BSK_ROW_ID_FILTERS = 'f', BSK_ROW_ID_RUNS = 'r' };
enum { BSK_IDS_PER_BLOCK = 64 };      /* on average */
enum { BSK_ID_FILTER_BYTES = 128 };   /* of one block */
enum { BSK_ID_BLOCKS_PER_PAGE = 32 }; /* a page is a row of the filters of so many blocks */

/* An id's position is the top half of its hash, and lies below this. */
#define BSK_ID_POSITIONS (UINT64_C(1) << 32)

typedef struct {
    bsk_bytes key; /* the sender, a NUL and the id */
    uint64_t hash;
    uint64_t end;     /* one past its message's offset; 0 while the message is delayed */
    int64_t since_ms; /* when its window began */
} bsk_stored_id;

/* As in IdRunsRow. */
typedef struct {
    uint64_t number, blocks, count, oldest_ms;
    uint64_t from, until; /* the positions that it answers for: all, except during a merge */
    uint64_t into;        /* the run that it is being merged into, or 0 */
} bsk_id_run;

/* Over a bsk_buffer of runs, which must not grow meanwhile. */
#define BSK_EACH_ID_RUN(run, list)                  \
    for (bsk_id_run * (run) = (void *)(list)->data; \
         (run) && (uint8_t *)(run) < (list)->data + (list)->size; (run)++)

/* Where one stream's ids are. */
typedef struct {
    bsk_store *store;
    const bsk_allocator *mem;
    bsk_bytes address;
    uint64_t generation;
} bsk_id_table;

/* Names a block or a page. */
typedef struct {
    uint64_t run, index;
} bsk_id_row;

uint64_t bsk_id_hash(uint64_t generation, bsk_bytes key);

static inline uint64_t bsk_id_position(uint64_t hash) {
    return hash >> 32;
}

static inline uint64_t bsk_id_block_at(const bsk_id_run *run, uint64_t position) {
    return position * run->blocks >> 32;
}

/* The number of pages that hold so many blocks' filters. */
static inline uint64_t bsk_id_pages(uint64_t blocks) {
    return (blocks + BSK_ID_BLOCKS_PER_PAGE - 1) / BSK_ID_BLOCKS_PER_PAGE;
}

static inline size_t bsk_id_page_bytes(const bsk_id_run *run, uint64_t page) {
    uint64_t blocks = run->blocks - page * BSK_ID_BLOCKS_PER_PAGE;
    return (size_t)BSK_MIN(blocks, BSK_ID_BLOCKS_PER_PAGE) * BSK_ID_FILTER_BYTES;
}

static inline bool bsk_id_run_covers(const bsk_id_run *run, uint64_t hash) {
    return run->from <= bsk_id_position(hash) && bsk_id_position(hash) < run->until;
}

/* False if the block, whose filter is in that page, has no id with this hash. */
bool bsk_id_page_may_hold(const uint8_t *page, uint64_t block, uint64_t hash);

/* An empty run with room for so many ids, which answers for no position yet. */
bsk_id_run bsk_id_run_new(uint64_t number, uint64_t ids);

bsk_id_run *bsk_id_run_find(const bsk_buffer *runs, uint64_t number);

/* The position at which a run will end once so many more of its pages are written. */
uint64_t bsk_id_run_next_end(const bsk_id_run *run, uint64_t pages);

/* These add to the change. The first makes the run answer up to `until`, which is from
 * bsk_id_run_next_end; `ids` is a buffer of the bsk_stored_ids in the new part. The second makes
 * the run answer only from `from`. */
bsk_err bsk_id_run_extend(const bsk_id_table *table, bsk_change *change, bsk_id_run *run,
                          uint64_t until, const bsk_buffer *ids);
void bsk_id_run_shorten(const bsk_id_table *table, bsk_change *change, bsk_id_run *run,
                        uint64_t from);
void bsk_id_runs_put(const bsk_id_table *table, bsk_change *change, const bsk_buffer *runs);

/* The rest block, and their visitors must not call the store. `rows` is a buffer of bsk_id_rows, in
 * any order and with any repeats; it is left sorted. */
bsk_err bsk_id_runs_get(const bsk_id_table *table, bsk_buffer *runs);
bsk_err bsk_id_rows_get(const bsk_id_table *table, char letter, bsk_buffer *rows,
                        bsk_err (*visit)(void *user, bsk_id_row row, bsk_bytes value), void *user);
bsk_err bsk_id_blocks_get(const bsk_id_table *table, bsk_buffer *rows,
                          bsk_err (*visit)(void *user, bsk_id_row row, const bsk_stored_id *id),
                          void *user);

#endif
