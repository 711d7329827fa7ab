#include "store/sqlite/room.h"

#include "base/clock.h"
#include "base/options.h"
#include <inttypes.h>
#include <sys/statvfs.h>

enum {
    DEFAULT_FREE_BYTES = 1 << 30,
    DEFAULT_FREE_SHARE = 20,
    RESERVE_BYTES = 32 << 20, /* beyond max_bytes */
    RESERVE_SHARE = 8,
    NEAR_BYTES = 4 << 20, /* more than the pages that a group of small writes can add */
    MEASURE_MS = 100,
};

#define NO_LIMIT (UINT64_MAX / 2)

bsk_err bsk_sql_get_size(bsk_sql *sql, bsk_sql_size *out) {
    *out = (bsk_sql_size){0};
    bsk_err err = bsk_sql_number(sql, SQL_PAGES, &out->pages);
    return err ? err : bsk_sql_number(sql, SQL_FREE_PAGES, &out->free_pages);
}

static uint64_t used_bytes(bsk_sql_size size) {
    return (size.pages - size.free_pages) * BSK_SQL_PAGE_BYTES;
}

static void measure(bsk_sql_room *room) {
    struct statvfs disk;
    room->measured_ns = bsk_real_ns();
    room->unmeasured_bytes = 0;
    room->disk_limit = NO_LIMIT;
    if (fstatvfs(room->directory_fd, &disk) != 0 || !disk.f_blocks) return;
    uint64_t share = (uint64_t)disk.f_blocks * disk.f_frsize / DEFAULT_FREE_SHARE;
    uint64_t kept =
        room->min_free_bytes ? room->min_free_bytes : BSK_MIN(share, DEFAULT_FREE_BYTES);
    uint64_t reach =
        room->size.pages * BSK_SQL_PAGE_BYTES + (uint64_t)disk.f_bavail * disk.f_frsize;
    room->kept_free_bytes = kept;
    room->disk_limit = reach > kept ? reach - kept : 1; /* 0 would read as unknown */
}

void bsk_sql_room_expect(bsk_sql_room *room, uint64_t bytes) {
    room->unmeasured_bytes += bytes + BSK_SQL_PAGE_BYTES;
    /* What is written takes room in the WAL as well. */
    bool is_short = used_bytes(room->size) + 4 * room->unmeasured_bytes > room->disk_limit;
    if (is_short || bsk_real_ns() - room->measured_ns > MEASURE_MS * BSK_MS_NS) measure(room);
}

static uint64_t cap_of(const bsk_sql_room *room, bool uses_reserve) {
    uint64_t cap = room->max_bytes ? BSK_MIN(room->max_bytes, NO_LIMIT) : NO_LIMIT;
    return uses_reserve ? cap + BSK_MAX(cap / RESERVE_SHARE, RESERVE_BYTES) : cap;
}

bsk_err bsk_sql_room_check(const bsk_sql_room *room, bsk_sql *sql, uint64_t pending, uint64_t bytes,
                           bool uses_reserve) {
    if (uses_reserve) bytes = 0; /* while any of the reserve is left, a record of any size fits */
    uint64_t cap = cap_of(room, uses_reserve);
    uint64_t limit = uses_reserve ? cap : BSK_MIN(cap, room->disk_limit);
    if (used_bytes(room->size) + 2 * pending + bytes + NEAR_BYTES <= limit) return BSK_OK;
    bsk_sql_size size;
    bsk_err err = bsk_sql_get_size(sql, &size);
    if (err || used_bytes(size) + bytes <= limit) return err;
    if (limit < cap)
        return bsk_fail(
            BSK_EFULL, "the store's disk is full, but for the %" PRIu64 " bytes that are kept free",
            room->kept_free_bytes);
    return bsk_fail(BSK_EFULL, "the store is full: its limit is %" PRIu64 " bytes%s",
                    room->max_bytes, uses_reserve ? ", and its reserve is used up" : "");
}

void bsk_sql_room_set_size(bsk_sql_room *room, bsk_sql_size size) {
    if (used_bytes(size) < used_bytes(room->size)) room->disk_refused = false;
    room->size = size;
}

bsk_store_usage bsk_sql_room_usage(bsk_sql_room room) {
    measure(&room);
    uint64_t bytes = used_bytes(room.size), limit = BSK_MIN(cap_of(&room, false), room.disk_limit);
    /* A record that is too large for any store of this size does not make an empty one full. */
    bool full = room.disk_refused || bytes + BSK_MIN(room.refused_bytes, limit / 2) >= limit;
    return (bsk_store_usage){bytes, limit == NO_LIMIT ? 0 : limit, full};
}
