/* A copy of one survey of the whole bus, which the console's lists search, sort and page. It does
 * not change once it is taken, so any number of threads may read it. */
#ifndef SERVICE_CONSOLE_SNAPSHOT_H
#define SERVICE_CONSOLE_SNAPSHOT_H

#include "base/arena.h"
#include "base/buffer.h"

#include <busker/admin.h>

/* The texts named `folded` are as search_fold gives them. */
typedef struct {
    bsk_channel_info info;
    const char *folded_address;
    size_t first_group, group_count; /* its part of the snapshot's groups */
} snapshot_channel;

typedef struct {
    bsk_group_info info;
    const char *folded_name;
    const snapshot_channel *stream;
} snapshot_group;

typedef struct {
    bsk_arena arena;
    /* Of pointers to bsk_node_info, snapshot_channel and snapshot_group. The last two are in the
     * order of their addresses. */
    bsk_buffer nodes, channels, groups;
    bool has_store;
    bsk_store_usage store;
    bsk_channel_info sums; /* backlog, backlog_is_bound, dead, bytes, producers and consumers */
    int64_t time_ns;       /* when the survey began */
    bool incomplete;       /* memory ran out while it was taken */
    unsigned users;        /* for the survey cache to count */
} snapshot;

static inline size_t snapshot_count(const bsk_buffer *list) {
    return list->size / sizeof(void *);
}

static inline void *snapshot_at(const bsk_buffer *list, size_t index) {
    return ((void **)(void *)list->data)[index];
}

/* Blocks, for a time in proportion to the channels. */
bsk_err snapshot_take(bsk_bus *bus, int64_t timeout_ms, snapshot **out);

/* Accepts NULL. */
void snapshot_free(snapshot *self);

#endif
