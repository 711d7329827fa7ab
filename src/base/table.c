#include "base/table.h"

#include <sys/auxv.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { FEW = 4 }; /* up to this many entries, walking the list beats hashing */

/* Clients choose keys, so they must not be able to tell which collide. The seed comes from the 16
 * random bytes that the kernel gives each process, so all threads agree on it. No replay depends
 * on it, since tables are walked in the order of adding. */
static uint64_t hash_of(bsk_bytes key) {
    static _Thread_local uint64_t seed;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    if (!seed) seed = XXH3_64bits((const void *)getauxval(AT_RANDOM), 16) | 1;
    return XXH3_64bits_withSeed(key.data, key.size, seed);
}

static bsk_entry **bucket_of(const bsk_table *table, uint64_t hash) {
    return &table->buckets[hash & (table->bucket_count - 1)];
}

static void chain(bsk_table *table, bsk_entry *entry) {
    bsk_entry **bucket = bucket_of(table, entry->hash);
    entry->chain = *bucket;
    *bucket = entry;
}

static bool grow(bsk_table *table, const bsk_allocator *mem) {
    size_t bucket_count = table->bucket_count ? table->bucket_count * 2 : (size_t)FEW * 4;
    bsk_entry **buckets = bsk_zalloc(mem, bucket_count * sizeof(bsk_entry *));
    if (!buckets) return false;
    bsk_free(mem, table->buckets);
    table->buckets = buckets;
    table->bucket_count = bucket_count;
    BSK_FOR_EACH (bsk_entry, entry, &table->entries, order) chain(table, entry);
    return true;
}

/* Most keys are one number, for which a call of memcmp is most of the cost. */
static bool same_key(bsk_bytes a, bsk_bytes b) {
    if (a.size != sizeof(uint64_t) || b.size != a.size) return bsk_bytes_equal(a, b);
    return memcmp(a.data, b.data, sizeof(uint64_t)) == 0;
}

bsk_entry *bsk_table_find(const bsk_table *table, bsk_bytes key) {
    if (!table->buckets) {
        BSK_FOR_EACH (bsk_entry, entry, &table->entries, order)
            if (same_key(entry->key, key)) return entry;
        return NULL;
    }
    uint64_t hash = hash_of(key);
    bsk_entry *entry = *bucket_of(table, hash);
    while (entry && (entry->hash != hash || !same_key(entry->key, key))) entry = entry->chain;
    return entry;
}

void bsk_table_prefetch(const bsk_table *table, bsk_bytes key) {
    if (table->buckets) __builtin_prefetch(*bucket_of(table, hash_of(key)));
}

void bsk_table_add(bsk_table *table, const bsk_allocator *mem, bsk_entry *entry, bsk_bytes key) {
    entry->key = key;
    entry->hash = hash_of(key);
    bsk_list_append(&table->entries, &entry->order);
    table->count++;
    if (table->count > FEW && table->count > table->bucket_count && grow(table, mem)) return;
    if (table->buckets) chain(table, entry);
}

void bsk_table_forget_all(bsk_table *table, const bsk_allocator *mem) {
    bsk_free(mem, table->buckets);
    *table = (bsk_table){0};
}

void bsk_table_remove(bsk_table *table, const bsk_allocator *mem, bsk_entry *entry) {
    bsk_list_remove(&table->entries, &entry->order);
    if (--table->count == 0) bsk_table_forget_all(table, mem);
    if (!table->buckets) return;
    bsk_entry **link = bucket_of(table, entry->hash);
    while (*link != entry) link = &(*link)->chain;
    *link = entry->chain;
}
