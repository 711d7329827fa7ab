#include "bus/server/stream/row_cache.h"

#include "store/walk.h"

bsk_cached_row *bsk_row_cache_add(bsk_row_cache *cache, const bsk_side_key *key) {
    bsk_cached_row *row = bsk_row_cache_find(cache, key);
    if (row || !(row = (void *)bsk_change_alloc(cache->change, sizeof *row + key->size)))
        return row;
    *row = (bsk_cached_row){0};
    bsk_put(row + 1, bsk_side_bytes(key));
    bsk_table_add(&cache->rows, cache->change->arena.mem, &row->entry,
                  (bsk_bytes){row + 1, key->size});
    return row;
}

static bool take_numbers(const bsk_row_cache *cache, bsk_cached_row *row, bsk_bytes value) {
    row->known = row->present = true;
    row->numbers[0] = row->numbers[1] = 0;
    bsk_reader reader = bsk_reader_of(value);
    for (bsk_field field; bsk_read_field(&reader, &field);)
        if (field.number - cache->first_field < 2)
            row->numbers[field.number - cache->first_field] = field.value;
    return !reader.broken;
}

typedef struct {
    bsk_row_cache *cache;
    bsk_cached_row **rows;
    bool damaged;
} fetching;

static void on_row(void *user, size_t index, bsk_bytes value) {
    fetching *fetch = user;
    fetch->damaged |= !take_numbers(fetch->cache, fetch->rows[index], value);
}

bsk_err bsk_row_cache_fetch(bsk_row_cache *cache, bsk_store *store) {
    const bsk_allocator *mem = cache->change->arena.mem;
    size_t most = cache->rows.count, count = 0;
    if (!most) return BSK_OK;
    bsk_bytes *keys = bsk_alloc(mem, most * (sizeof *keys + sizeof(bsk_cached_row *)));
    if (!keys) return bsk_no_memory();
    fetching fetch = {.cache = cache, .rows = (void *)(keys + most)};
    BSK_FOR_EACH (bsk_cached_row, row, &cache->rows.entries, entry.order) {
        if (row->known) continue;
        row->known = true;
        keys[count] = row->entry.key;
        fetch.rows[count++] = row;
    }
    bsk_err err = bsk_store_get_rows(store, bsk_text(cache->table), keys, count, on_row, &fetch);
    bsk_free(mem, keys);
    if (err || !fetch.damaged) return err;
    return bsk_fail(BSK_EDAMAGED, "a row of the table '%s' is damaged", cache->table);
}

void bsk_row_cache_put(bsk_row_cache *cache, bsk_cached_row *row, bsk_bytes value) {
    take_numbers(cache, row, value);
    bsk_change_add(cache->change, (bsk_op){BSK_OP_PUT, bsk_text(cache->table),
                                           .key = row->entry.key, .value = value});
}

void bsk_row_cache_put_numbers(bsk_row_cache *cache, bsk_cached_row *row, uint64_t first,
                               uint64_t second) {
    uint8_t *value = bsk_change_alloc(cache->change, (size_t)2 * BSK_FIELD_MAX);
    if (!value) return;
    uint8_t *end = bsk_put_number(value, cache->first_field, first);
    end = bsk_put_number(end, cache->first_field + 1, second);
    bsk_row_cache_put(cache, row, (bsk_bytes){value, (size_t)(end - value)});
}

void bsk_row_cache_erase(bsk_row_cache *cache, bsk_cached_row *row) {
    row->known = true;
    row->present = false;
    bsk_change_add(cache->change,
                   (bsk_op){BSK_OP_ERASE, bsk_text(cache->table), .key = row->entry.key});
}

void bsk_row_cache_free(bsk_row_cache *cache) {
    bsk_table_forget_all(&cache->rows, cache->change->arena.mem);
}
