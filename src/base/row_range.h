/* Scans one range of rows with a store's plain `scan`. The library and the engines share this. */
#ifndef BSK_BASE_ROW_RANGE_H
#define BSK_BASE_ROW_RANGE_H

#include "base/text.h"
#include <busker/store.h>

typedef struct {
    bsk_row_range range;
    size_t index; /* for the visitor */
    bool (*visit)(void *user, size_t index, bsk_bytes key, bsk_bytes value);
    void *user;
    bool stopped; /* by the visitor */
} bsk_range_scan;

static inline bool bsk_range_scan_visit(void *user, bsk_bytes key, bsk_bytes value) {
    bsk_range_scan *scan = user;
    if (bsk_bytes_compare(key, scan->range.to) >= 0) return false;
    scan->stopped = !scan->visit(scan->user, scan->index, key, value);
    return !scan->stopped;
}

static inline bsk_err bsk_range_scan_run(bsk_store *store, bsk_range_scan *scan) {
    return store->scan(store, scan->range.table, scan->range.from, bsk_range_scan_visit, scan);
}

#endif
