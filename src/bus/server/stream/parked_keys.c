#include "bus/server/stream/parked_keys.h"

#include "busker/v1/store.pb-c.h"

enum { BUCKET_BITS = 12, BUCKETS = 1 << BUCKET_BITS };

static uint64_t bucket_of(uint64_t hash) {
    return hash >> (64 - BUCKET_BITS);
}

static bsk_parked_key *keys_in(const bsk_buffer *bucket) {
    return (bsk_parked_key *)(void *)bucket->data;
}

static size_t count_in(const bsk_buffer *bucket) {
    return bucket->size / sizeof(bsk_parked_key);
}

/* The index of the first key whose hash is not lower. Hashes are spread evenly, so the search
 * begins where this one should be, and touches less memory than halving would. */
static size_t place_of(const bsk_buffer *bucket, uint64_t hash) {
    size_t count = count_in(bucket), at = (size_t)((hash << BUCKET_BITS >> 32) * count >> 32);
    while (at > 0 && keys_in(bucket)[at - 1].hash >= hash) at--;
    while (at < count && keys_in(bucket)[at].hash < hash) at++;
    return at;
}

bsk_parked_key *bsk_parked_find(const bsk_parked_keys *keys, uint64_t hash) {
    if (!keys->count) return NULL;
    const bsk_buffer *bucket = &keys->buckets[bucket_of(hash)];
    size_t at = place_of(bucket, hash);
    return at < count_in(bucket) && keys_in(bucket)[at].hash == hash ? &keys_in(bucket)[at] : NULL;
}

static bsk_parked_key *insert(bsk_parked_keys *keys, const bsk_allocator *mem, uint64_t hash) {
    if (!keys->buckets) keys->buckets = bsk_zalloc(mem, BUCKETS * sizeof *keys->buckets);
    bsk_buffer *bucket = keys->buckets ? &keys->buckets[bucket_of(hash)] : NULL;
    if (!bucket || !bsk_buffer_reserve(bucket, mem, sizeof(bsk_parked_key))) return NULL;
    size_t at = place_of(bucket, hash);
    bsk_parked_key *key = &keys_in(bucket)[at];
    memmove(key + 1, key, (count_in(bucket) - at) * sizeof *key);
    *key = (bsk_parked_key){.hash = hash};
    bucket->size += sizeof *key;
    keys->count++;
    return key;
}

static bsk_err note_change(bsk_parked_keys *keys, const bsk_allocator *mem, uint64_t hash) {
    return bsk_ranges_add(&keys->changed, mem, (bsk_range){bucket_of(hash), bucket_of(hash) + 1});
}

bsk_parked_key *bsk_parked_add(bsk_parked_keys *keys, const bsk_allocator *mem, uint64_t hash) {
    return note_change(keys, mem, hash) ? NULL : insert(keys, mem, hash);
}

bsk_err bsk_parked_remove(bsk_parked_keys *keys, const bsk_allocator *mem, bsk_parked_key *key) {
    uint64_t hash = key->hash;
    bsk_buffer *bucket = &keys->buckets[bucket_of(hash)];
    bucket->size -= sizeof *key;
    memmove(key, key + 1, bucket->size - (size_t)(key - keys_in(bucket)) * sizeof *key);
    keys->count--;
    return note_change(keys, mem, hash);
}

static bsk_err write_bucket(const bsk_buffer *bucket, const bsk_allocator *mem,
                            bsk_pending_writes *writes, const bsk_pending_key *key) {
    Busker__V1__ParkedKeysRow row = BUSKER__V1__PARKED_KEYS_ROW__INIT;
    row.n_hashes = count_in(bucket);
    if (!row.n_hashes) return bsk_pending_set(writes, mem, key, NULL);
    if (!(row.hashes = bsk_alloc(mem, row.n_hashes * sizeof *row.hashes))) return bsk_no_memory();
    for (size_t i = 0; i < row.n_hashes; i++) row.hashes[i] = keys_in(bucket)[i].hash;
    bsk_err err = bsk_pending_set(writes, mem, key, &row.base);
    bsk_free(mem, row.hashes);
    return err;
}

bsk_err bsk_parked_write(bsk_parked_keys *keys, const bsk_allocator *mem,
                         bsk_pending_writes *writes, const bsk_pending_key *prefix) {
    bsk_err err = BSK_OK;
    for (size_t i = 0; keys->buckets && i < bsk_ranges_count(&keys->changed); i++) {
        bsk_range run = *bsk_ranges_at(&keys->changed, i);
        for (; !err && run.first < run.end; run.first++) {
            bsk_pending_key key = bsk_pending_key_of(prefix, BSK_ROW_PARKED_KEYS, 1, &run.first);
            err = write_bucket(&keys->buckets[run.first], mem, writes, &key);
        }
    }
    bsk_ranges_clear(&keys->changed);
    if (!keys->count) bsk_parked_free(keys, mem);
    return err;
}

typedef struct {
    bsk_parked_keys *keys;
    const bsk_allocator *mem;
} reading;

static bsk_err read_bucket(void *user, bsk_bytes name, const void *stored) {
    const reading *into = user;
    const Busker__V1__ParkedKeysRow *row = stored;
    for (size_t i = 0; i < row->n_hashes; i++) {
        if (bucket_of(row->hashes[i]) != bsk_pending_number(name, 0)) return BSK_EBADMSG;
        if (!insert(into->keys, into->mem, row->hashes[i])) return bsk_no_memory();
    }
    return BSK_OK;
}

bsk_err bsk_parked_read(bsk_parked_keys *keys, const bsk_read_env *env,
                        const bsk_pending_key *prefix) {
    bsk_pending_key within = bsk_pending_key_of(prefix, BSK_ROW_PARKED_KEYS, 0, NULL);
    return bsk_pending_scan(env, &within, NULL,
                            (bsk_table_scan){.type = &busker__v1__parked_keys_row__descriptor,
                                             .read = read_bucket,
                                             .user = &(reading){keys, env->mem}});
}

void bsk_parked_free(bsk_parked_keys *keys, const bsk_allocator *mem) {
    for (size_t i = 0; keys->buckets && i < BUCKETS; i++) bsk_buffer_free(&keys->buckets[i], mem);
    bsk_free(mem, keys->buckets);
    bsk_ranges_free(&keys->changed, mem);
    *keys = (bsk_parked_keys){0};
}
