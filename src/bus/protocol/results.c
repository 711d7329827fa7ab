#include "bus/protocol/results.h"

#include "base/options.h"
#include <stdlib.h>

bsk_err bsk_results_add(bsk_results *results, const bsk_allocator *mem, bsk_result run) {
    size_t count = bsk_results_count(results);
    bsk_result *last = count ? bsk_results_at(results, count - 1) : NULL;
    if (!last || last->first + last->count != run.first || last->kind != run.kind ||
        bsk_offset_after(last->offset, last->count) != run.offset)
        return bsk_buffer_append(&results->storage, mem, (bsk_bytes){&run, sizeof run});
    last->count += run.count;
    return BSK_OK;
}

static int by_number(const void *a, const void *b) {
    uint64_t left = ((const bsk_result *)a)->first, right = ((const bsk_result *)b)->first;
    return (left > right) - (left < right);
}

void bsk_results_sort(bsk_results *results) {
    if (results->storage.size)
        qsort(results->storage.data, bsk_results_count(results), sizeof(bsk_result), by_number);
}

/* The index of the first run that ends after that number. */
static size_t first_beyond(const bsk_results *results, uint64_t number) {
    size_t low = 0, high = bsk_results_count(results);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const bsk_result *run = bsk_results_at(results, middle);
        if (run->first + run->count <= number) low = middle + 1;
        else high = middle;
    }
    return low;
}

void bsk_results_drop_below(bsk_results *results, uint64_t number) {
    size_t dropped = first_beyond(results, number);
    if (!dropped) return;
    results->storage.size -= dropped * sizeof(bsk_result);
    memmove(results->storage.data, bsk_results_at(results, dropped), results->storage.size);
}

bsk_result bsk_results_find(const bsk_results *results, bsk_range numbers) {
    bsk_result found = {numbers.first, 0, BSK_RESULT(STORED), BSK_NO_OFFSET};
    size_t index = first_beyond(results, numbers.first);
    if (index < bsk_results_count(results)) {
        const bsk_result *run = bsk_results_at(results, index);
        bool covers = run->first <= numbers.first;
        numbers.end = BSK_MIN(numbers.end, covers ? run->first + run->count : run->first);
        if (covers) found.kind = run->kind;
        if (covers) found.offset = bsk_offset_after(run->offset, numbers.first - run->first);
    }
    found.count = numbers.end - numbers.first;
    return found;
}
