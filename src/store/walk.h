/* Going through a store's names or a table's rows, with a visitor that may call the store, and
 * whose error ends the walk. Blocks. */
#ifndef BSK_STORE_WALK_H
#define BSK_STORE_WALK_H

#include <busker/host.h>
#include <busker/store.h>

static inline bool bsk_store_can_list(const bsk_store *store) {
    return store->size >= offsetof(bsk_store, next_name) + sizeof store->next_name &&
           store->next_name;
}

/* A visitor's error is prefixed with the name of the log or table. */
bsk_err bsk_store_each_name(bsk_store *store, bsk_name_kind kind, const bsk_allocator *mem,
                            bsk_err (*visit)(void *user, bsk_bytes name), void *user);

/* It costs a scan for each row. */
bsk_err bsk_store_each_row(bsk_store *store, bsk_bytes table, const bsk_allocator *mem,
                           bsk_err (*visit)(void *user, bsk_bytes key, bsk_bytes value),
                           void *user);

/* As the store's `get`, for any engine. This visitor must not call the store. */
bsk_err bsk_store_get_rows(bsk_store *store, bsk_bytes table, const bsk_bytes *keys, size_t count,
                           void (*visit)(void *user, size_t index, bsk_bytes value), void *user);

/* As the store's `scan_ranges`, for any engine. This visitor must not call the store either. */
bsk_err bsk_store_scan_ranges(bsk_store *store, const bsk_row_range *ranges, size_t count,
                              bool (*visit)(void *user, size_t index, bsk_bytes key,
                                            bsk_bytes value),
                              void *user);

/* As the store's `extents`, for any engine. */
bsk_err bsk_store_extents(bsk_store *store, const bsk_bytes *logs, size_t count,
                          bsk_log_extent *out);

#endif
