/* What the writer would otherwise read in every commit: leases' epochs and logs' tail records. No
 * other connection changes them. It includes the open transaction's changes, so whoever undoes any
 * must clear it. Zeroed, it is empty. */
#ifndef BSK_SQLITE_CACHE_H
#define BSK_SQLITE_CACHE_H

#include "store/sqlite/records.h"

enum { BSK_SQL_CACHE_SLOTS = 256, BSK_SQL_CACHE_NAME_BYTES = 128 };

/* Of the lease and the log with one name. */
typedef struct {
    uint64_t epoch;    /* 0 if it is not known */
    bsk_sql_head tail; /* with an id of 0 if it is not known */
} bsk_sql_known;

typedef struct {
    bsk_sql_known known;
    uint64_t generation;
    size_t name_size;
    uint8_t name[BSK_SQL_CACHE_NAME_BYTES];
} bsk_sql_cache_slot;

typedef struct {
    uint64_t generation;
    bsk_sql_known unkept; /* for a name that is too long */
    bsk_sql_cache_slot slots[BSK_SQL_CACHE_SLOTS];
} bsk_sql_cache;

/* For the caller to read and update until its next call, which may put another name there. */
bsk_sql_known *bsk_sql_cached(bsk_sql_cache *cache, bsk_bytes name);

void bsk_sql_cache_clear(bsk_sql_cache *cache);

#endif
