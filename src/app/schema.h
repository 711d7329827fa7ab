/* An application's projectors, views and storages, checked and copied, with the tables that they
 * are kept in. It does not change once its actors run, and outlives them. */
#ifndef BSK_APP_SCHEMA_H
#define BSK_APP_SCHEMA_H

#include "app/projection/event.h"
#include "bus/protocol/bus.h"
#include "bus/server/stream/partition_log.h"
#include <busker/projector.h>

enum { BSK_PART_MAX = 64, BSK_READERS = 4, BSK_MOST_EFFECT_THREADS = 16 };

typedef struct bsk_projector_plan bsk_projector_plan;

/* A table of the store. Each of its rows belongs to one partition. */
typedef struct {
    const char *table;
    const bsk_projector_plan *owner; /* NULL for the library's own */
    const char *topic;               /* only a view has one, and only its rows are merged */
} bsk_sheet;

typedef struct {
    bsk_sheet sheet;
    bsk_view view;
} bsk_view_plan;

struct bsk_projector_plan {
    bsk_projector projector;
    bsk_intake intake; /* with the defaults filled in */
    bsk_backoff retry;
    bsk_sheet records;
    uint32_t partitions;
    bsk_pid emissaries[BSK_MOST_EFFECT_THREADS];
};

typedef struct {
    const bsk_allocator *mem;
    bsk_bus bus;
    bsk_pid writer;
    const char *name;
    uint32_t partitions;
    bsk_buf **logs; /* each partition's address */
    bsk_catalog catalog;
    bsk_view_plan *views;
    bsk_projector_plan *projectors;
    const bsk_storage **storages;
    size_t view_count, projector_count, storage_count;
    bsk_sheet index, snapshots, commands, progress, skips;
    bsk_pid readers[BSK_READERS];
    bsk_arena arena;
} bsk_plan;

/* The lists of a bsk_schema. */
typedef struct {
    const char *name;
    uint32_t partitions;
    const bsk_view *const *views;
    const bsk_projector *const *projectors;
    const bsk_storage *const *storages;
    const bsk_converter *const *converters;
} bsk_plan_parts;

/* The plan starts zeroed, and is freed after a failure too. */
bsk_err bsk_plan_make(bsk_plan *plan, const bsk_bus *bus, const bsk_plan_parts *parts);
void bsk_plan_free(bsk_plan *plan);

/* BSK_EINVAL unless it can be one part of an address, in BSK_PART_MAX bytes. */
bsk_err bsk_plan_check_name(const char *what, bsk_bytes name);

/* Each gives NULL if there is none. */
const bsk_view_plan *bsk_plan_view(const bsk_plan *plan, bsk_bytes name);
const bsk_projector_plan *bsk_plan_projector(const bsk_plan *plan, bsk_bytes name);
const bsk_storage *bsk_plan_storage(const bsk_plan *plan, const char *name);

/* Of a list that may be NULL. */
#define BSK_LIST_COUNT(count, list) \
    for ((count) = 0; (list) && (list)[count];) (count)++

#endif
