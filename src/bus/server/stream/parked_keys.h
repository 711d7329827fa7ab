/* The hashes of an ordered group's parked keys (key_order.h). Every new message is checked against
 * them, so they all stay in memory. They are kept and stored in buckets, so that a million keys
 * take little room, and load from a few thousand rows. */
#ifndef BSK_BUS_SERVER_STREAM_PARKED_KEYS_H
#define BSK_BUS_SERVER_STREAM_PARKED_KEYS_H

#include "bus/server/stream/pending_table.h"

typedef struct {
    uint64_t hash;
    uint64_t last_write; /* the last of the group's writes that adds to its blocked rows */
} bsk_parked_key;

/* Zeroed, it is empty. */
typedef struct {
    bsk_buffer *buckets; /* each in order of hash */
    bsk_ranges changed;  /* the buckets that have yet to be written */
    size_t count;
} bsk_parked_keys;

/* These two give NULL, if there is no such key or no memory, or a pointer that is good until the
 * next change. The key to add must not be there yet. */
bsk_parked_key *bsk_parked_find(const bsk_parked_keys *keys, uint64_t hash);
bsk_parked_key *bsk_parked_add(bsk_parked_keys *keys, const bsk_allocator *mem, uint64_t hash);

bsk_err bsk_parked_remove(bsk_parked_keys *keys, const bsk_allocator *mem, bsk_parked_key *key);

bsk_err bsk_parked_write(bsk_parked_keys *keys, const bsk_allocator *mem,
                         bsk_pending_writes *writes, const bsk_pending_key *prefix);

/* Blocks. */
bsk_err bsk_parked_read(bsk_parked_keys *keys, const bsk_read_env *env,
                        const bsk_pending_key *prefix);

void bsk_parked_free(bsk_parked_keys *keys, const bsk_allocator *mem);

#endif
