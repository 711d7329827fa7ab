#include "bus/server/stream/done_set.h"

#include "busker/v1/store.pb-c.h"

enum { RANGES_IN_ROW = 32 };

static bsk_err find_gaps(const bsk_ranges *offsets, const bsk_allocator *mem, bsk_ranges *gaps) {
    size_t count = bsk_ranges_count(offsets);
    if (count <= RANGES_IN_ROW) return BSK_OK;
    if (!bsk_buffer_reserve(&gaps->storage, mem, count * sizeof(bsk_range))) return bsk_no_memory();
    bsk_range *out = bsk_ranges_at(gaps, 0);
    for (size_t i = 0; i < count; i++) {
        bsk_range gap = {i ? bsk_ranges_at(offsets, i - 1)->end : 0,
                         bsk_ranges_at(offsets, i)->first};
        if (gap.first < gap.end) *out++ = gap;
    }
    bsk_buffer_end_at(&gaps->storage, (uint8_t *)out);
    return BSK_OK;
}

static bsk_range gap_at(const bsk_ranges *gaps, size_t index) {
    return index < bsk_ranges_count(gaps) ? *bsk_ranges_at(gaps, index)
                                          : (bsk_range){UINT64_MAX, UINT64_MAX};
}

/* A gap's key is its end, since acks mostly shorten a gap from the front. */
bsk_err bsk_done_set_write(bsk_done_set *set, const bsk_allocator *mem, bsk_pending_writes *writes,
                           const bsk_pending_key *prefix, char kind, uint64_t **field,
                           size_t *count) {
    bsk_ranges gaps = {0};
    bsk_err err = find_gaps(&set->offsets, mem, &gaps);
    for (size_t old_at = 0, new_at = 0; !err;) {
        bsk_range was = gap_at(&set->gap_rows, old_at), is = gap_at(&gaps, new_at);
        uint64_t end = BSK_MIN(was.end, is.end);
        if (end == UINT64_MAX) break;
        old_at += was.end == end;
        new_at += is.end == end;
        if (was.end == is.end && was.first == is.first) continue;
        Busker__V1__GapRow row = BUSKER__V1__GAP_ROW__INIT;
        row.first = is.first;
        bsk_pending_key key = bsk_pending_key_of(prefix, kind, 1, &end);
        err = bsk_pending_set(writes, mem, &key, is.end == end ? &row.base : NULL);
    }
    bsk_ranges_free(&set->gap_rows, mem);
    set->gap_rows = gaps;
    *count = bsk_ranges_to_wire(&set->offsets, field);
    if (bsk_ranges_count(&gaps)) {
        set->outline[1] = (*field)[*count - 1];
        *field = set->outline;
        *count = 2;
    }
    return err;
}

typedef struct {
    bsk_done_set *set;
    const bsk_allocator *mem;
} reading;

static bsk_err read_gap(void *user, bsk_bytes name, const void *row) {
    const reading *into = user;
    bsk_range gap = {((const Busker__V1__GapRow *)row)->first, bsk_pending_number(name, 0)};
    if (gap.first >= gap.end) return BSK_EBADMSG;
    bsk_err err = bsk_ranges_add(&into->set->gap_rows, into->mem, gap);
    return err ? err : bsk_ranges_remove(&into->set->offsets, into->mem, gap);
}

bsk_err bsk_done_set_read_gaps(bsk_done_set *set, const bsk_read_env *env,
                               const bsk_pending_key *prefix, char kind) {
    bsk_pending_key within = bsk_pending_key_of(prefix, kind, 0, NULL);
    return bsk_pending_scan(env, &within, NULL,
                            (bsk_table_scan){.type = &busker__v1__gap_row__descriptor,
                                             .read = read_gap,
                                             .user = &(reading){set, env->mem}});
}

void bsk_done_set_free(bsk_done_set *set, const bsk_allocator *mem) {
    bsk_ranges_free(&set->offsets, mem);
    bsk_ranges_free(&set->gap_rows, mem);
}
