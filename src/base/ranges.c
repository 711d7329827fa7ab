#include "base/ranges.h"

#include "base/options.h"

/* The index of the first range that ends at or after number. */
static size_t first_reaching(const bsk_ranges *set, uint64_t number) {
    size_t low = 0, high = bsk_ranges_count(set);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (bsk_ranges_at(set, middle)->end < number) low = middle + 1;
        else high = middle;
    }
    return low;
}

/* Moves the ranges from index `from` onwards so that they begin at index `to`. */
static void shift(bsk_ranges *set, size_t from, size_t to) {
    size_t moved = bsk_ranges_count(set) - from;
    memmove(bsk_ranges_at(set, to), bsk_ranges_at(set, from), moved * sizeof(bsk_range));
    set->storage.size = (to + moved) * sizeof(bsk_range);
}

bsk_err bsk_ranges_insert(bsk_ranges *set, const bsk_allocator *mem, bsk_range range) {
    if (range.first >= range.end) return BSK_OK;
    size_t at = first_reaching(set, range.first), past = at;
    for (; past < bsk_ranges_count(set) && bsk_ranges_at(set, past)->first <= range.end; past++) {
        range.first = BSK_MIN(range.first, bsk_ranges_at(set, past)->first);
        range.end = BSK_MAX(range.end, bsk_ranges_at(set, past)->end);
    }
    if (past == at && !bsk_buffer_reserve(&set->storage, mem, sizeof range)) return bsk_no_memory();
    shift(set, past, at + 1);
    *bsk_ranges_at(set, at) = range;
    return BSK_OK;
}

bsk_err bsk_ranges_remove(bsk_ranges *set, const bsk_allocator *mem, bsk_range range) {
    if (range.first >= range.end) return BSK_OK;
    size_t at = first_reaching(set, range.first + 1), past = at;
    while (past < bsk_ranges_count(set) && bsk_ranges_at(set, past)->first < range.end) past++;
    if (past == at) return BSK_OK;
    bsk_range left = {bsk_ranges_at(set, at)->first, range.first};
    bsk_range right = {range.end, bsk_ranges_at(set, past - 1)->end};
    size_t kept = (size_t)(left.first < left.end) + (right.first < right.end);
    if (kept > past - at && !bsk_buffer_reserve(&set->storage, mem, sizeof range))
        return bsk_no_memory();
    shift(set, past, at + kept);
    if (left.first < left.end) *bsk_ranges_at(set, at++) = left;
    if (right.first < right.end) *bsk_ranges_at(set, at) = right;
    return BSK_OK;
}

bsk_range bsk_ranges_first_run(const bsk_ranges *set, bsk_range range) {
    size_t at = first_reaching(set, range.first + 1);
    const bsk_range *found = at < bsk_ranges_count(set) ? bsk_ranges_at(set, at) : NULL;
    if (!found || found->first >= range.end) return (bsk_range){range.end, range.end};
    return (bsk_range){BSK_MAX(found->first, range.first), BSK_MIN(found->end, range.end)};
}

bsk_range bsk_ranges_first_gap(const bsk_ranges *set, bsk_range range) {
    size_t at = first_reaching(set, range.first), count = bsk_ranges_count(set);
    if (at < count && bsk_ranges_at(set, at)->first <= range.first) {
        range.first = BSK_MIN(bsk_ranges_at(set, at)->end, range.end);
        at++;
    }
    if (at < count) range.end = BSK_MIN(range.end, bsk_ranges_at(set, at)->first);
    return range;
}

bsk_range bsk_ranges_pop(bsk_ranges *set) {
    bsk_range lowest = *bsk_ranges_at(set, 0);
    shift(set, 1, 0);
    return lowest;
}

uint64_t bsk_ranges_missing(const bsk_ranges *set, bsk_range range) {
    uint64_t missing = 0;
    while (range.first < range.end) {
        bsk_range gap = bsk_ranges_first_gap(set, range);
        missing += gap.end - gap.first;
        range.first = gap.end;
    }
    return missing;
}
