/* An application's projectors, views and storages, checked and copied, with the tables that they
 * are kept in. It does not change once its actors run, and outlives them. */
#ifndef BSK_APP_SCHEMA_H
#define BSK_APP_SCHEMA_H

#include "app/partitions.h"
#include "app/projection/event.h"
#include "bus/protocol/bus.h"
#include <busker/projector.h>
#include <stdatomic.h>

enum { BSK_PART_MAX = 64, BSK_MOST_EFFECT_THREADS = 16 };

typedef struct bsk_compiled_projector bsk_compiled_projector;

/* A table of the store. Each of its rows belongs to one partition. */
typedef struct {
    const char *table;
    const bsk_compiled_projector *owner; /* NULL for the library's own */
    const char *topic;                   /* only for a view, whose partitions' rows a read merges */
} bsk_app_table;

typedef struct {
    bsk_app_table table;
    bsk_view view;
} bsk_compiled_view;

struct bsk_compiled_projector {
    bsk_projector projector;
    bsk_intake intake; /* with the defaults filled in */
    bsk_backoff retry;
    bsk_app_table records;
    bsk_app_table built; /* if it is lazy: the ids whose rows exist */
    uint32_t partitions;
    bsk_pid effect_runners[BSK_MOST_EFFECT_THREADS];
};

typedef struct {
    const bsk_allocator *mem;
    bsk_bus bus;
    bsk_pid writer;
    const char *name;
    uint32_t partitions;
    bsk_buf **logs; /* each partition's address */
    bsk_catalog catalog;
    bsk_compiled_view *views;
    bsk_compiled_projector *projectors;
    /* These two are filled by bsk_schema_find_former_tables. */
    bsk_buffer former_views;      /* of bsk_app_table, with empty topics */
    bsk_buffer former_projectors; /* of pointers to projectors, with only their names and tables */
    const bsk_storage **storages;
    size_t view_count, projector_count, storage_count;
    bsk_app_table index, snapshots, commands, progress, skips, dead_letters;
    bsk_app_table history, timers, due, erasures, erased;
    atomic_bool tries_suspect; /* see projection/crashes.c; it orders nothing */
    bsk_arena arena;
} bsk_compiled_schema;

/* The lists of a bsk_schema. */
typedef struct {
    const char *name;
    uint32_t partitions;
    const bsk_view *const *views;
    const bsk_projector *const *projectors;
    const bsk_storage *const *storages;
    const bsk_converter *const *converters;
} bsk_schema_parts;

/* The compiled schema starts zeroed, and is freed after a failure too. */
bsk_err bsk_schema_compile(bsk_compiled_schema *schema, const bsk_bus *bus,
                           const bsk_schema_parts *parts);
void bsk_schema_free(bsk_compiled_schema *schema);

/* Adds the stored tables of views and projectors that have left the schema, so that erasures and
 * rebuilds delete their rows too. Blocks. */
bsk_err bsk_schema_find_former_tables(bsk_compiled_schema *schema);

/* BSK_EINVAL unless the name can be one part of an address, in BSK_PART_MAX bytes. */
bsk_err bsk_schema_check_name(const char *what, bsk_bytes name);

/* Each gives NULL if there is none. */
const bsk_compiled_view *bsk_schema_view(const bsk_compiled_schema *schema, bsk_bytes name);
const bsk_compiled_projector *bsk_schema_projector(const bsk_compiled_schema *schema,
                                                   bsk_bytes name);
const bsk_compiled_projector *bsk_schema_former_projector(const bsk_compiled_schema *schema,
                                                          size_t index);
const bsk_storage *bsk_schema_storage(const bsk_compiled_schema *schema, const char *name);

/* Steps through the tables that the projector writes, from a cursor of 0. NULL after the last. */
const bsk_app_table *bsk_schema_next_table(const bsk_compiled_schema *schema,
                                           const bsk_compiled_projector *projector, size_t *cursor);

/* The address of the log that the projector reads in that partition. It ends in a NUL. */
bsk_bytes bsk_schema_log(const bsk_compiled_schema *schema, const bsk_compiled_projector *projector,
                         uint32_t partition);

/* Counts the items of a NULL-terminated list, which may itself be NULL. */
#define BSK_LIST_COUNT(count, list) \
    for ((count) = 0; (list) && (list)[count];) (count)++

#endif
