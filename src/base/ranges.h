/* A set of numbers, kept as sorted ranges that neither overlap nor touch. Zeroed, it is empty. */
#ifndef BSK_BASE_RANGES_H
#define BSK_BASE_RANGES_H

#include "base/buffer.h"

typedef struct {
    uint64_t first;
    uint64_t end; /* one past the last */
} bsk_range;

typedef struct {
    bsk_buffer storage;
} bsk_ranges;

static inline size_t bsk_ranges_count(const bsk_ranges *set) {
    return set->storage.size / sizeof(bsk_range);
}

static inline bsk_range *bsk_ranges_at(const bsk_ranges *set, size_t index) {
    return (bsk_range *)(void *)set->storage.data + index;
}

bsk_err bsk_ranges_insert(bsk_ranges *set, const bsk_allocator *mem, bsk_range range);

static inline bsk_err bsk_ranges_add(bsk_ranges *set, const bsk_allocator *mem, bsk_range range) {
    size_t count = bsk_ranges_count(set);
    if (count == 0 || bsk_ranges_at(set, count - 1)->end != range.first)
        return bsk_ranges_insert(set, mem, range);
    bsk_ranges_at(set, count - 1)->end = range.end;
    return BSK_OK;
}

/* Fails only if it must split a range and finds no memory; the set is then as it was. */
bsk_err bsk_ranges_remove(bsk_ranges *set, const bsk_allocator *mem, bsk_range range);

/* The first run of numbers within `range` that the set has; empty if there is none. */
bsk_range bsk_ranges_first_run(const bsk_ranges *set, bsk_range range);

static inline bool bsk_ranges_has(const bsk_ranges *set, uint64_t number) {
    return bsk_ranges_first_run(set, (bsk_range){number, number + 1}).first == number;
}

/* The first run of numbers within `range` that the set lacks; empty if there is none. */
bsk_range bsk_ranges_first_gap(const bsk_ranges *set, bsk_range range);

/* How many numbers within `range` the set lacks. */
uint64_t bsk_ranges_missing(const bsk_ranges *set, bsk_range range);

/* Removes the lowest range, which must exist. */
bsk_range bsk_ranges_pop(bsk_ranges *set);

static inline void bsk_ranges_clear(bsk_ranges *set) {
    set->storage.size = 0;
}

static inline void bsk_ranges_free(bsk_ranges *set, const bsk_allocator *mem) {
    bsk_buffer_free(&set->storage, mem);
}

#endif
