/* Checksums. Each covers where a thing belongs as well as what it holds. */
#ifndef BSK_POSTGRES_SUMS_H
#define BSK_POSTGRES_SUMS_H

#include <busker/store.h>
#include <endian.h>
#include <xxhash.h>

static inline uint64_t bsk_pg_sum(bsk_bytes bytes, uint64_t seed) {
    return XXH3_64bits_withSeed(bytes.data, bytes.size, seed);
}

static inline uint64_t bsk_pg_record_sum(bsk_bytes log, const bsk_record *record) {
    uint64_t head[] = {htole64(record->first), htole64(record->count),
                       htole64((uint64_t)record->time_ns)};
    return bsk_pg_sum(record->data, bsk_pg_sum((bsk_bytes){head, sizeof head}, bsk_pg_sum(log, 0)));
}

static inline uint64_t bsk_pg_row_sum(bsk_bytes table, bsk_bytes key, bsk_bytes value) {
    return bsk_pg_sum(value, bsk_pg_sum(key, bsk_pg_sum(table, 0)));
}

#endif
