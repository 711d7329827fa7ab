/* What a stream has done with a producer's messages, in runs: Progress.results, in
 * proto/busker/v1/bus.proto. */
#ifndef BSK_BUS_PROTOCOL_RESULTS_H
#define BSK_BUS_PROTOCOL_RESULTS_H

#include "base/ranges.h"
#include "busker/v1/bus.pb-c.h"
#include <busker/bus.h>

#define BSK_RESULT(name) BUSKER__V1__PROGRESS__RESULT__##name

typedef struct {
    uint64_t first, count; /* the producer's numbers */
    uint64_t kind;
    uint64_t offset; /* of the first, or BSK_NO_OFFSET */
} bsk_result;
enum { BSK_RESULT_NUMBERS = sizeof(bsk_result) / sizeof(uint64_t) };

static inline bool bsk_result_is_ack(const bsk_result *result) {
    return result->kind <= BSK_RESULT(DELAYED);
}

/* The offset of the message that is `count` further on in a run. */
static inline uint64_t bsk_offset_after(uint64_t offset, uint64_t count) {
    return offset == BSK_NO_OFFSET ? offset : offset + count;
}

/* Zeroed, it is empty. */
typedef struct {
    bsk_buffer storage;
} bsk_results;

static inline size_t bsk_results_count(const bsk_results *results) {
    return results->storage.size / sizeof(bsk_result);
}

static inline bsk_result *bsk_results_at(const bsk_results *results, size_t index) {
    return (bsk_result *)(void *)results->storage.data + index;
}

static inline void bsk_results_free(bsk_results *results, const bsk_allocator *mem) {
    bsk_buffer_free(&results->storage, mem);
}

/* Adds at the end, to the last run if it continues that. */
bsk_err bsk_results_add(bsk_results *results, const bsk_allocator *mem, bsk_result run);

void bsk_results_sort(bsk_results *results);

/* These two need the runs in order. The first drops those that lie wholly below the number. */
void bsk_results_drop_below(bsk_results *results, uint64_t number);

/* The result of the first of those numbers, and of as many more as share its run. A number that is
 * in no run counts as stored, at an unknown offset. */
bsk_result bsk_results_find(const bsk_results *results, bsk_range numbers);

#endif
