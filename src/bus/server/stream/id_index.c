#include "bus/server/stream/id_index.h"

enum { PAGE_BYTES = BSK_ID_BLOCKS_PER_PAGE * BSK_ID_FILTER_BYTES };

typedef struct {
    bsk_item item;
    bsk_id_run run;
    bsk_range allowed; /* the pages that may be held */
    uint8_t *pages[];  /* NULL until read */
} run_cache;

bsk_err bsk_id_index_load(bsk_id_index *index, const bsk_id_table *table) {
    if (index->loaded) return BSK_OK;
    bsk_err err = bsk_id_runs_get(table, &index->runs);
    index->loaded = !err;
    BSK_EACH_ID_RUN (run, &index->runs)
        index->last_number = BSK_MAX(index->last_number, run->number);
    return err;
}

static run_cache *cache_of(bsk_id_index *index, const bsk_allocator *mem, const bsk_id_run *run) {
    BSK_FOR_EACH (run_cache, cache, &index->caches, item)
        if (cache->run.number == run->number) return cache;
    size_t pages = (size_t)bsk_id_pages(run->blocks);
    run_cache *added = bsk_zalloc(mem, sizeof *added + pages * sizeof *added->pages);
    if (added) bsk_list_append(&index->caches, &added->item);
    return added;
}

static void drop_pages(bsk_id_index *index, const bsk_allocator *mem, run_cache *cache,
                       uint64_t first, uint64_t end) {
    for (uint64_t page = first; page < end; page++) {
        if (!cache->pages[page]) continue;
        index->cached_bytes -= bsk_id_page_bytes(&cache->run, page);
        bsk_free(mem, cache->pages[page]);
        cache->pages[page] = NULL;
    }
}

/* Lets the cache hold as many of its run's pages as `pages_left` has, and takes them from that. */
static void allow_pages(bsk_id_index *index, const bsk_allocator *mem, run_cache *cache,
                        uint64_t *pages_left) {
    const bsk_id_run *run = &cache->run;
    uint64_t first = bsk_id_block_at(run, run->from) / BSK_ID_BLOCKS_PER_PAGE;
    uint64_t end = BSK_MIN(bsk_id_pages(bsk_id_block_at(run, run->until)), first + *pages_left);
    drop_pages(index, mem, cache, cache->allowed.first, first);
    drop_pages(index, mem, cache, end, cache->allowed.end);
    cache->allowed = (bsk_range){first, end};
    *pages_left -= end - first;
}

static bsk_err copy_page(void *user, bsk_id_row row, bsk_bytes value) {
    run_cache *cache = user;
    if (value.size != bsk_id_page_bytes(&cache->run, row.index))
        return bsk_fail(BSK_EDAMAGED, "a filter of ids has the wrong size");
    bsk_put(cache->pages[row.index], value);
    return BSK_OK;
}

static bsk_err read_pages(bsk_id_index *index, const bsk_id_table *table, run_cache *cache,
                          const uint64_t *hashes, size_t count) {
    const bsk_id_run *run = &cache->run;
    bsk_buffer rows = {0};
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < count; i++) {
        uint64_t page = bsk_id_block_at(run, bsk_id_position(hashes[i])) / BSK_ID_BLOCKS_PER_PAGE;
        if (cache->pages[page] || page < cache->allowed.first || page >= cache->allowed.end)
            continue;
        size_t size = bsk_id_page_bytes(run, page);
        bsk_id_row row = {run->number, page};
        cache->pages[page] = bsk_zalloc(table->mem, size);
        if (cache->pages[page]) index->cached_bytes += size;
        err = cache->pages[page] ? bsk_buffer_append(&rows, table->mem, BSK_KEY(row))
                                 : bsk_no_memory();
    }
    if (!err) err = bsk_id_rows_get(table, BSK_ROW_ID_FILTERS, &rows, copy_page, cache);
    /* A page that was not read is blank, and would hide ids. */
    if (err) drop_pages(index, table->mem, cache, cache->allowed.first, cache->allowed.end);
    bsk_buffer_free(&rows, table->mem);
    return err;
}

static bsk_err list_blocks(const run_cache *cache, const bsk_allocator *mem, const uint64_t *hashes,
                           size_t count, bsk_buffer *rows) {
    const bsk_id_run *run = &cache->run;
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < count; i++) {
        if (!bsk_id_run_covers(run, hashes[i])) continue;
        bsk_id_row block = {run->number, bsk_id_block_at(run, bsk_id_position(hashes[i]))};
        const uint8_t *page = cache->pages[block.index / BSK_ID_BLOCKS_PER_PAGE];
        if (!page || bsk_id_page_may_hold(page, block.index, hashes[i]))
            err = bsk_buffer_append(rows, mem, BSK_KEY(block));
    }
    return err;
}

bsk_err bsk_id_index_search(bsk_id_index *index, const bsk_id_table *table, size_t cache_bytes,
                            const uint64_t *hashes, size_t count, bsk_buffer *rows) {
    uint64_t pages_left = cache_bytes / PAGE_BYTES;
    BSK_EACH_ID_RUN (run, &index->runs) {
        run_cache *cache = cache_of(index, table->mem, run);
        if (!cache) return bsk_no_memory();
        cache->run = *run;
        allow_pages(index, table->mem, cache, &pages_left);
        bsk_err err = read_pages(index, table, cache, hashes, count);
        if (!err) err = list_blocks(cache, table->mem, hashes, count, rows);
        if (err) return err;
    }
    return BSK_OK;
}

void bsk_id_index_replace(bsk_id_index *index, const bsk_allocator *mem, bsk_buffer *runs) {
    bsk_buffer_free(&index->runs, mem);
    index->runs = *runs;
    *runs = (bsk_buffer){0};
    BSK_FOR_EACH (run_cache, cache, &index->caches, item) {
        if (bsk_id_run_find(&index->runs, cache->run.number)) continue;
        drop_pages(index, mem, cache, cache->allowed.first, cache->allowed.end);
        bsk_list_remove(&index->caches, &cache->item);
        bsk_free(mem, cache);
    }
}

void bsk_id_index_free(bsk_id_index *index, const bsk_allocator *mem) {
    bsk_id_index_replace(index, mem, &(bsk_buffer){0});
    bsk_buffer_free(&index->damaged, mem);
    *index = (bsk_id_index){0};
}
