#include "store/sqlite/cache.h"

bsk_sql_known *bsk_sql_cached(bsk_sql_cache *cache, bsk_bytes name) {
    if (name.size > BSK_SQL_CACHE_NAME_BYTES) {
        cache->unkept = (bsk_sql_known){0};
        return &cache->unkept;
    }
    bsk_sql_cache_slot *slot = &cache->slots[bsk_sql_sum(name, 0) % BSK_SQL_CACHE_SLOTS];
    if (slot->generation != cache->generation ||
        !bsk_bytes_equal(name, (bsk_bytes){slot->name, slot->name_size})) {
        *slot = (bsk_sql_cache_slot){.generation = cache->generation, .name_size = name.size};
        bsk_put(slot->name, name);
    }
    return &slot->known;
}

void bsk_sql_cache_clear(bsk_sql_cache *cache) {
    cache->generation++;
}
