#include "bus/server/stream/id_runs.h"

#include "base/wire.h"
#include "bus/server/stream/tables.h"
#include "store/walk.h"
#include <stdlib.h>
#include <xxhash.h>

enum { MOST_BLOCKS = 1 << 26, RUN_NUMBERS = sizeof(bsk_id_run) / sizeof(uint64_t) };

uint64_t bsk_id_hash(uint64_t generation, bsk_bytes key) {
    return XXH3_64bits_withSeed(key.data, key.size, generation);
}

/* Filters. An id sets one bit in each word of one half of its block's filter, so that a test reads
 * one cache line. */

enum { WORDS = 8, WORD_BITS = 64 };

static size_t filter_bit(uint64_t block, uint64_t hash, unsigned word) {
    uint64_t half = block % BSK_ID_BLOCKS_PER_PAGE * 2 + (hash & 1);
    uint64_t mixed = (hash & UINT32_MAX) * UINT64_C(0x9e3779b97f4a7c15);
    return (size_t)((half * WORDS + word) * WORD_BITS + (mixed >> (58 - 6 * word)) % WORD_BITS);
}

static void add_to_page(uint8_t *page, uint64_t block, uint64_t hash) {
    for (unsigned word = 0; word < WORDS; word++) {
        size_t bit = filter_bit(block, hash, word);
        page[bit / 8] |= (uint8_t)(1 << bit % 8);
    }
}

bool bsk_id_page_may_hold(const uint8_t *page, uint64_t block, uint64_t hash) {
    unsigned all = 1;
    for (unsigned word = 0; word < WORDS; word++) {
        size_t bit = filter_bit(block, hash, word);
        all &= (unsigned)page[bit / 8] >> bit % 8;
    }
    return all;
}

/* Runs. */

bsk_id_run bsk_id_run_new(uint64_t number, uint64_t ids) {
    uint64_t blocks = BSK_MIN(ids / BSK_IDS_PER_BLOCK + 1, MOST_BLOCKS);
    return (bsk_id_run){number, blocks, .oldest_ms = INT64_MAX};
}

bsk_id_run *bsk_id_run_find(const bsk_buffer *runs, uint64_t number) {
    BSK_EACH_ID_RUN (run, runs)
        if (run->number == number) return run;
    return NULL;
}

uint64_t bsk_id_run_next_end(const bsk_id_run *run, uint64_t pages) {
    uint64_t block = bsk_id_block_at(run, run->until) + pages * BSK_ID_BLOCKS_PER_PAGE;
    return (BSK_MIN(block, run->blocks) * BSK_ID_POSITIONS + run->blocks - 1) / run->blocks;
}

static bsk_bytes key_of(const bsk_id_table *table, char letter, bsk_id_row row, bsk_side_key *out) {
    bsk_id_row_key(out, table->address, table->generation, letter, row.run, row.index);
    return bsk_side_bytes(out);
}

static void change_row(const bsk_id_table *table, bsk_change *change, char letter, bsk_id_row row,
                       bsk_bytes value) {
    bsk_side_key key;
    bsk_change_add(change,
                   (bsk_op){value.size ? BSK_OP_PUT : BSK_OP_ERASE, bsk_text(BSK_IDS_TABLE),
                            .key = bsk_change_copy(change, key_of(table, letter, row, &key)),
                            .value = value});
}

/* Writing. */

typedef struct {
    size_t size;
    uint8_t *end, *page;
} new_block;

static size_t encoded_size(const bsk_stored_id *id) {
    return bsk_varint_size(id->key.size) + id->key.size + bsk_varint_size(id->end) +
           bsk_varint_size((uint64_t)id->since_ms);
}

static uint8_t *encode(uint8_t *out, const bsk_stored_id *id) {
    out = bsk_put(bsk_put_varint(out, id->key.size), id->key);
    return bsk_put_varint(bsk_put_varint(out, id->end), (uint64_t)id->since_ms);
}

/* Adds the rows of the blocks that have a size, and of their pages, for the caller to fill. */
static bsk_err add_blank_rows(const bsk_id_table *table, bsk_change *change, const bsk_id_run *run,
                              bsk_range range, new_block *blocks) {
    uint8_t *page = NULL;
    for (uint64_t index = range.first; index < range.end; index++, blocks++) {
        if (index % BSK_ID_BLOCKS_PER_PAGE == 0) page = NULL;
        if (!blocks->size) continue;
        if (!page) {
            bsk_id_row row = {run->number, index / BSK_ID_BLOCKS_PER_PAGE};
            size_t size = bsk_id_page_bytes(run, row.index);
            if (!(page = bsk_change_alloc(change, size))) return bsk_no_memory();
            change_row(table, change, BSK_ROW_ID_FILTERS, row,
                       (bsk_bytes){memset(page, 0, size), size});
        }
        blocks->page = page;
        if (!(blocks->end = bsk_change_alloc(change, blocks->size))) return bsk_no_memory();
        change_row(table, change, BSK_ROW_ID_BLOCK, (bsk_id_row){run->number, index},
                   (bsk_bytes){blocks->end, blocks->size});
    }
    return BSK_OK;
}

bsk_err bsk_id_run_extend(const bsk_id_table *table, bsk_change *change, bsk_id_run *run,
                          uint64_t until, const bsk_buffer *ids) {
    const bsk_stored_id *all = (const void *)ids->data;
    size_t count = ids->size / sizeof *all;
    bsk_range range = {bsk_id_block_at(run, run->until), bsk_id_block_at(run, until)};
    new_block *blocks = bsk_zalloc(table->mem, (size_t)(range.end - range.first) * sizeof *blocks);
    if (!blocks) return bsk_no_memory();
    for (size_t i = 0; i < count; i++)
        blocks[bsk_id_block_at(run, bsk_id_position(all[i].hash)) - range.first].size +=
            encoded_size(&all[i]);
    bsk_err err = add_blank_rows(table, change, run, range, blocks);
    for (size_t i = 0; !err && i < count; i++) {
        uint64_t index = bsk_id_block_at(run, bsk_id_position(all[i].hash));
        new_block *block = &blocks[index - range.first];
        block->end = encode(block->end, &all[i]);
        add_to_page(block->page, index, all[i].hash);
        run->oldest_ms = BSK_MIN(run->oldest_ms, (uint64_t)all[i].since_ms);
    }
    run->count += count;
    run->until = until;
    bsk_free(table->mem, blocks);
    return err;
}

void bsk_id_run_shorten(const bsk_id_table *table, bsk_change *change, bsk_id_run *run,
                        uint64_t from) {
    uint64_t end = bsk_id_block_at(run, from);
    for (uint64_t index = bsk_id_block_at(run, run->from); index < end; index++) {
        change_row(table, change, BSK_ROW_ID_BLOCK, (bsk_id_row){run->number, index},
                   (bsk_bytes){0});
        if ((index + 1) % BSK_ID_BLOCKS_PER_PAGE == 0 || index + 1 == run->blocks)
            change_row(table, change, BSK_ROW_ID_FILTERS,
                       (bsk_id_row){run->number, index / BSK_ID_BLOCKS_PER_PAGE}, (bsk_bytes){0});
    }
    run->from = from;
}

void bsk_id_runs_put(const bsk_id_table *table, bsk_change *change, const bsk_buffer *runs) {
    bsk_side_key storage;
    bsk_bytes key = key_of(table, BSK_ROW_ID_RUNS, (bsk_id_row){0}, &storage);
    Busker__V1__IdRunsRow row = BUSKER__V1__ID_RUNS_ROW__INIT;
    row.runs = (void *)runs->data;
    row.n_runs = runs->size / sizeof(uint64_t);
    if (runs->size) bsk_change_put(change, BSK_IDS_TABLE, key, &row.base);
    else bsk_change_erase(change, BSK_IDS_TABLE, key);
}

/* Reading. */

static bool is_sound(const bsk_buffer *runs, const bsk_id_run *run) {
    if (!run->number || bsk_id_run_find(runs, run->number) != run || !run->blocks ||
        run->blocks > MOST_BLOCKS || run->oldest_ms > INT64_MAX || run->from >= run->until ||
        run->until > BSK_ID_POSITIONS)
        return false;
    if (!run->into)
        return !run->from && bsk_id_run_next_end(run, 0) == run->until &&
               (run->until == BSK_ID_POSITIONS ||
                bsk_id_block_at(run, run->until) % BSK_ID_BLOCKS_PER_PAGE == 0);
    const bsk_id_run *output = bsk_id_run_find(runs, run->into);
    return output && output->until == run->from && run->until == BSK_ID_POSITIONS;
}

typedef struct {
    const bsk_allocator *mem;
    bsk_buffer *runs;
} list_reading;

static bsk_err read_list(void *user, bsk_bytes name, const void *stored) {
    (void)name;
    const list_reading *list = user;
    const Busker__V1__IdRunsRow *row = stored;
    if (row->n_runs % RUN_NUMBERS) return BSK_EBADMSG;
    bsk_err err = bsk_buffer_append(list->runs, list->mem,
                                    (bsk_bytes){row->runs, row->n_runs * sizeof(uint64_t)});
    BSK_EACH_ID_RUN (run, list->runs)
        if (!is_sound(list->runs, run)) return BSK_EBADMSG;
    return err;
}

bsk_err bsk_id_runs_get(const bsk_id_table *table, bsk_buffer *runs) {
    bsk_side_key key;
    bsk_err err = bsk_scan_table(
        table->store, table->mem,
        (bsk_table_scan){BSK_IDS_TABLE, &busker__v1__id_runs_row__descriptor,
                         key_of(table, BSK_ROW_ID_RUNS, (bsk_id_row){0}, &key), true, .limit = 1,
                         .read = read_list, .user = &(list_reading){table->mem, runs}});
    if (err) bsk_buffer_free(runs, table->mem);
    return err;
}

static int by_row(const void *a, const void *b) {
    const bsk_id_row *x = a, *y = b;
    if (x->run != y->run) return x->run < y->run ? -1 : 1;
    return (x->index > y->index) - (x->index < y->index);
}

static size_t sort_and_drop_repeats(bsk_buffer *rows) {
    bsk_id_row *all = (void *)rows->data;
    size_t count = rows->size / sizeof *all, kept = 1;
    qsort(all, count, sizeof *all, by_row);
    for (size_t i = 1; i < count; i++)
        if (by_row(&all[kept - 1], &all[i])) all[kept++] = all[i];
    rows->size = kept * sizeof *all;
    return kept;
}

typedef struct {
    const bsk_id_row *rows;
    bsk_err (*visit)(void *user, bsk_id_row row, bsk_bytes value);
    void *user;
    bsk_err err;
} row_reading;

static void on_row(void *user, size_t index, bsk_bytes value) {
    row_reading *read = user;
    if (!read->err) read->err = read->visit(read->user, read->rows[index], value);
}

bsk_err bsk_id_rows_get(const bsk_id_table *table, char letter, bsk_buffer *rows,
                        bsk_err (*visit)(void *user, bsk_id_row row, bsk_bytes value), void *user) {
    if (!rows->size) return BSK_OK;
    size_t count = sort_and_drop_repeats(rows);
    row_reading read = {(const void *)rows->data, visit, user, BSK_OK};
    bsk_side_key key;
    size_t key_size = key_of(table, letter, read.rows[0], &key).size;
    bsk_bytes *keys = bsk_alloc(table->mem, count * (sizeof *keys + key_size));
    if (!keys) return bsk_no_memory();
    uint8_t *end = (uint8_t *)(keys + count);
    for (size_t i = 0; i < count; i++) {
        keys[i] = (bsk_bytes){end, key_size};
        end = bsk_put(end, key_of(table, letter, read.rows[i], &key));
    }
    bsk_err err =
        bsk_store_get_rows(table->store, bsk_text(BSK_IDS_TABLE), keys, count, on_row, &read);
    bsk_free(table->mem, keys);
    return BSK_OR(err, read.err);
}

typedef struct {
    uint64_t generation;
    bsk_err (*visit)(void *user, bsk_id_row row, const bsk_stored_id *id);
    void *user;
} block_reading;

static bsk_err on_block(void *user, bsk_id_row row, bsk_bytes value) {
    const block_reading *read = user;
    bsk_err err = BSK_OK;
    for (bsk_reader reader = bsk_reader_of(value); !err && reader.left;) {
        bsk_stored_id id;
        uint64_t size, since_ms;
        if (!bsk_read_varint(&reader, &size) || !bsk_read_bytes(&reader, size, &id.key) ||
            !bsk_read_varint(&reader, &id.end) || !bsk_read_varint(&reader, &since_ms) ||
            since_ms > INT64_MAX)
            return bsk_fail(BSK_EDAMAGED, "a block of ids is malformed");
        id.since_ms = (int64_t)since_ms;
        id.hash = bsk_id_hash(read->generation, id.key);
        err = read->visit(read->user, row, &id);
    }
    return err;
}

bsk_err bsk_id_blocks_get(const bsk_id_table *table, bsk_buffer *rows,
                          bsk_err (*visit)(void *user, bsk_id_row row, const bsk_stored_id *id),
                          void *user) {
    return bsk_id_rows_get(table, BSK_ROW_ID_BLOCK, rows, on_block,
                           &(block_reading){table->generation, visit, user});
}
