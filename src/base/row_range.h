/* A visitor for a store's `scan` that stops before a key. The library and the engines share it. */
#ifndef BSK_BASE_ROW_RANGE_H
#define BSK_BASE_ROW_RANGE_H

#include "base/text.h"

typedef struct {
    bsk_bytes to;
    size_t index; /* for the visitor */
    bool (*visit)(void *user, size_t index, bsk_bytes key, bsk_bytes value);
    void *user;
    bool stopped; /* by the visitor */
} bsk_range_scan;

static inline bool bsk_range_scan_visit(void *user, bsk_bytes key, bsk_bytes value) {
    bsk_range_scan *scan = user;
    if (bsk_bytes_compare(key, scan->to) >= 0) return false;
    scan->stopped = !scan->visit(scan->user, scan->index, key, value);
    return !scan->stopped;
}

#endif
