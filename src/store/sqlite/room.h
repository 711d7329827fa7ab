/* How much may be appended: up to max_bytes, and while the filesystem keeps min_free_bytes. Writes
 * with uses_reserve may go some way beyond the first, and use all of the second. */
#ifndef BSK_SQLITE_ROOM_H
#define BSK_SQLITE_ROOM_H

#include "store/sqlite/connection.h"
#include <busker/store.h>

typedef struct {
    uint64_t pages, free_pages;
} bsk_sql_size;

bsk_err bsk_sql_get_size(bsk_sql *sql, bsk_sql_size *out);

typedef struct {
    uint64_t max_bytes, min_free_bytes; /* as in the options */
    int directory_fd;
    bsk_sql_size size; /* after the last commit */

    uint64_t disk_limit, kept_free_bytes; /* as last measured */
    int64_t measured_ns;
    uint64_t unmeasured_bytes; /* offered since then */

    /* About the latest ordinary append. */
    uint64_t refused_bytes; /* if one of the limits refused it */
    bool disk_refused;      /* by the filesystem, and nothing has been freed since */
} bsk_sql_room;

/* Call it before appending that many bytes. It measures the filesystem, but only every tenth of a
 * second unless room is short. */
void bsk_sql_room_expect(bsk_sql_room *room, uint64_t bytes);

/* BSK_EFULL unless `bytes` more fit. The open transaction has appended `pending` bytes already. */
bsk_err bsk_sql_room_check(const bsk_sql_room *room, bsk_sql *sql, uint64_t pending, uint64_t bytes,
                           bool uses_reserve);

void bsk_sql_room_set_size(bsk_sql_room *room, bsk_sql_size size);

/* Measures the filesystem afresh. */
bsk_store_usage bsk_sql_room_usage(bsk_sql_room room);

#endif
