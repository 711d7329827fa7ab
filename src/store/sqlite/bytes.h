/* Numbers and checksums as the store keeps them. */
#ifndef BSK_SQLITE_BYTES_H
#define BSK_SQLITE_BYTES_H

#include <busker/bytes.h>
#include <endian.h>
#include <xxhash.h>

/* Converts between the host's byte order and little-endian, either way. */
static inline void bsk_sql_swap(uint64_t *numbers, size_t count) {
    for (size_t i = 0; i < count; i++) numbers[i] = htole64(numbers[i]);
}

/* The order of keys, as a result of memcmp. */
static inline int bsk_sql_compare(bsk_bytes a, bsk_bytes b) {
    size_t shared = a.size < b.size ? a.size : b.size;
    int order = shared ? memcmp(a.data, b.data, shared) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static inline uint64_t bsk_sql_sum(bsk_bytes bytes, uint64_t seed) {
    return XXH3_64bits_withSeed(bytes.data, bytes.size, seed);
}

#endif
