#include "app/schema.h"

#include "actor/internal.h"
#include "app/projection/view.h"
#include "bus/protocol/address.h"
#include "store/walk.h"
#include "store/writer.h"
#include <stdarg.h>
#include <stdio.h>

enum {
    DEFAULT_BUFFER = 1000,
    DEFAULT_FLUSH_MS = 100,
    DEFAULT_MAX_INTENTS = 10000,
};

bsk_err bsk_schema_check_name(const char *what, bsk_bytes name) {
    if (name.size > BSK_PART_MAX)
        return bsk_fail(BSK_EINVAL, "the %s is over %d bytes", what, BSK_PART_MAX);
    return bsk_check_part(what, name);
}

const bsk_compiled_view *bsk_schema_view(const bsk_compiled_schema *schema, bsk_bytes name) {
    for (size_t i = 0; i < schema->view_count; i++)
        if (bsk_bytes_equal(bsk_text(schema->views[i].view.name), name)) return &schema->views[i];
    return NULL;
}

const bsk_compiled_projector *bsk_schema_projector(const bsk_compiled_schema *schema,
                                                   bsk_bytes name) {
    for (size_t i = 0; i < schema->projector_count; i++)
        if (bsk_bytes_equal(bsk_text(schema->projectors[i].projector.name), name))
            return &schema->projectors[i];
    return NULL;
}

const bsk_compiled_projector *bsk_schema_former_projector(const bsk_compiled_schema *schema,
                                                          size_t index) {
    const bsk_compiled_projector *const *all = (const void *)schema->former_projectors.data;
    return index < schema->former_projectors.size / sizeof *all ? all[index] : NULL;
}

const bsk_storage *bsk_schema_storage(const bsk_compiled_schema *schema, const char *name) {
    for (size_t i = 0; i < schema->storage_count; i++)
        if (strcmp(schema->storages[i]->name, name) == 0) return schema->storages[i];
    return NULL;
}

const bsk_app_table *bsk_schema_next_table(const bsk_compiled_schema *schema,
                                           const bsk_compiled_projector *projector,
                                           size_t *cursor) {
    const bsk_app_table *former = (const void *)schema->former_views.data;
    size_t views = schema->view_count + schema->former_views.size / sizeof *former;
    while (*cursor < views) {
        size_t at = (*cursor)++;
        const bsk_app_table *table =
            at < schema->view_count ? &schema->views[at].table : &former[at - schema->view_count];
        if (table->owner == projector) return table;
    }
    size_t past_views = (*cursor)++ - views;
    return past_views == 0 ? &projector->records : past_views == 1 ? &projector->built : NULL;
}

bsk_bytes bsk_schema_log(const bsk_compiled_schema *schema, const bsk_compiled_projector *projector,
                         uint32_t partition) {
    const char *stream = projector->intake.stream;
    return stream ? bsk_text(stream) : bsk_buf_bytes(schema->logs[partition]);
}

/* A lack of memory shows in the arena, and is reported once at the end. */
BSK_PRINTF(2, 3)
static const char *keep_text(bsk_compiled_schema *schema, const char *format, ...) {
    char text[BSK_ADDRESS_MAX + 1];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    const char *kept = bsk_arena_text(&schema->arena, bsk_text(text));
    return kept ? kept : "";
}

static bsk_err check_storage_name(const bsk_compiled_schema *schema, const char *what,
                                  const char *name) {
    bsk_err err = bsk_schema_check_name(what, bsk_text(name));
    if (err) return err;
    bool taken = strcmp(name, BSK_RECORDS) == 0 || strcmp(name, BSK_BUS) == 0 ||
                 bsk_schema_storage(schema, name) || bsk_schema_view(schema, bsk_text(name));
    return taken ? bsk_fail(BSK_EINVAL, "two storages are named '%s'", name) : BSK_OK;
}

static bsk_err add_storage(bsk_compiled_schema *schema, const bsk_storage *storage) {
    if (storage->size < sizeof *storage || !storage->apply)
        return bsk_fail(BSK_EINVAL, "a storage needs its size and an apply function");
    bsk_err err = check_storage_name(schema, "storage's name", storage->name);
    if (!err) schema->storages[schema->storage_count++] = storage;
    return err;
}

static bsk_err add_converter(bsk_compiled_schema *schema, const bsk_converter *given) {
    bsk_converter converter;
    bsk_known_type *known;
    bsk_err err = BSK_READ_OPTIONS(&converter, given);
    if (err) return err;
    if (!converter.from || !converter.convert)
        return bsk_fail(BSK_EINVAL, "a converter needs a type and a function");
    err = bsk_catalog_add(&schema->catalog, &schema->arena, converter.from, &known);
    if (err) return err;
    if (known->convert) return bsk_fail(BSK_EINVAL, "%s has two converters", converter.from->name);
    known->convert = converter.convert;
    return BSK_OK;
}

static bsk_err keep_wanted_types(bsk_compiled_schema *schema, bsk_intake *intake) {
    size_t count;
    BSK_LIST_COUNT(count, intake->events);
    const bsk_type **kept = bsk_arena_alloc(&schema->arena, (count + 1) * sizeof *kept);
    if (!kept) return bsk_no_memory();
    memcpy(kept, intake->events, (count + 1) * sizeof *kept);
    intake->events = kept;
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < count; i++)
        err = bsk_catalog_add(&schema->catalog, &schema->arena, kept[i], NULL);
    return err;
}

static bsk_err read_intake(bsk_compiled_schema *schema, bsk_compiled_projector *added) {
    bsk_intake *intake = &added->intake;
    bsk_channel_kind kind = BSK_STREAM;
    bsk_err err = BSK_READ_OPTIONS(intake, added->projector.intake);
    if (!err && intake->events) err = keep_wanted_types(schema, intake);
    if (!err && intake->stream) err = bsk_address_check(intake->stream, false, &kind);
    if (err) return err;
    if (kind != BSK_STREAM) return bsk_fail(BSK_EINVAL, "%s is not a stream", intake->stream);
    if (added->projector.lazy && (intake->sync || intake->stream))
        return bsk_fail(BSK_EINVAL, "only an async projector of entities' events can be lazy");
    if (intake->stream && intake->sync)
        return bsk_fail(BSK_EINVAL, "only an async projector can read a plain stream");
    if (intake->effect_threads > BSK_MOST_EFFECT_THREADS)
        return bsk_fail(BSK_EINVAL, "effect_threads is at most %d", BSK_MOST_EFFECT_THREADS);
    if (intake->stream) intake->stream = keep_text(schema, "%s", intake->stream);
    intake->buffer = BSK_OR(intake->buffer, DEFAULT_BUFFER);
    intake->flush_ms = bsk_time_or(intake->flush_ms, DEFAULT_FLUSH_MS);
    if (intake->retry) added->retry = *intake->retry;
    added->retry.attempts = BSK_UNBOUNDED;
    added->partitions = intake->stream ? 1 : schema->partitions;
    return BSK_OK;
}

static void name_own_tables(bsk_compiled_schema *schema, bsk_compiled_projector *owner) {
    const char *name = owner->projector.name;
    owner->records =
        (bsk_app_table){keep_text(schema, "@%s.records.%s", schema->name, name), owner, NULL};
    owner->built =
        (bsk_app_table){keep_text(schema, "@%s.built.%s", schema->name, name), owner, NULL};
}

static bsk_err add_projector(bsk_compiled_schema *schema, const bsk_projector *given) {
    bsk_compiled_projector *added = &schema->projectors[schema->projector_count];
    *added = (bsk_compiled_projector){0};
    bsk_projector *own = &added->projector;
    bsk_err err = BSK_READ_OPTIONS(own, given);
    if (!err) err = bsk_schema_check_name("projector's name", bsk_text(own->name));
    if (err) return err;
    if (bsk_schema_projector(schema, bsk_text(own->name)))
        return bsk_fail(BSK_EINVAL, "two projectors are named '%s'", own->name);
    err = own->project ? read_intake(schema, added) : bsk_fail(BSK_EINVAL, "it has no function");
    if (err) return bsk_wrap(err, "projector %s", own->name);
    name_own_tables(schema, added);
    own->by_entity |= own->lazy;
    own->name = keep_text(schema, "%s", own->name);
    own->max_intents = BSK_OR(own->max_intents, DEFAULT_MAX_INTENTS);
    schema->projector_count++;
    return BSK_OK;
}

static bsk_err find_owner(bsk_compiled_schema *schema, bsk_compiled_view *added) {
    const bsk_view *view = &added->view;
    if (view->projector &&
        (view->intake || view->key || view->value || view->amount || view->version || view->lazy))
        return bsk_fail(BSK_EINVAL, "view %s has both a projector and rules", view->name);
    if (view->lazy && view->key)
        return bsk_fail(BSK_EINVAL, "view %s is lazy, so it must have the default key", view->name);
    if (!view->projector && view->fold == BSK_SUM && !view->amount)
        return bsk_fail(BSK_EINVAL, "view %s is a sum, so it needs an amount", view->name);
    const char *owner = BSK_OR(view->projector, view->name);
    bsk_projector made = {sizeof made,
                          view->name,
                          bsk_project_view,
                          view->intake,
                          .user = added,
                          .version = view->version,
                          .by_entity = !view->key,
                          .lazy = view->lazy};
    bsk_err err = view->projector ? BSK_OK : add_projector(schema, &made);
    if (err) return err;
    const bsk_compiled_projector *found = added->table.owner =
        bsk_schema_projector(schema, bsk_text(owner));
    if (!found || (view->projector && found->projector.project == bsk_project_view))
        return bsk_fail(BSK_EINVAL, "view %s: there is no projector '%s'", view->name, owner);
    added->table.table = keep_text(schema, "@%s.view.%s.%s", schema->name, owner, view->name);
    return BSK_OK;
}

static bsk_err add_view(bsk_compiled_schema *schema, const bsk_view *given) {
    bsk_compiled_view *added = &schema->views[schema->view_count];
    bsk_err err = BSK_READ_OPTIONS(&added->view, given);
    if (!err) err = check_storage_name(schema, "view's name", added->view.name);
    if (!err && (unsigned)added->view.fold > BSK_SUM)
        err = bsk_fail(BSK_EINVAL, "view %s has an unknown fold", added->view.name);
    if (!err) err = find_owner(schema, added);
    if (err) return err;
    added->table.topic = keep_text(schema, "topic:@%s.%s", schema->name, added->view.name);
    added->view.name = keep_text(schema, "%s", added->view.name);
    schema->view_count++;
    return BSK_OK;
}

static bsk_err add_parts(bsk_compiled_schema *schema, const bsk_schema_parts *parts) {
    size_t views, projectors, storages, converters;
    BSK_LIST_COUNT(views, parts->views);
    BSK_LIST_COUNT(projectors, parts->projectors);
    BSK_LIST_COUNT(storages, parts->storages);
    BSK_LIST_COUNT(converters, parts->converters);
    schema->views = bsk_arena_alloc(&schema->arena, views * sizeof *schema->views);
    schema->projectors =
        bsk_arena_alloc(&schema->arena, (projectors + views) * sizeof *schema->projectors);
    schema->storages = bsk_arena_alloc(&schema->arena, storages * sizeof *schema->storages);
    bsk_err err = schema->arena.exhausted ? bsk_no_memory() : BSK_OK;
    for (size_t i = 0; !err && i < storages; i++) err = add_storage(schema, parts->storages[i]);
    for (size_t i = 0; !err && i < converters; i++)
        err = add_converter(schema, parts->converters[i]);
    for (size_t i = 0; !err && i < projectors; i++)
        err = add_projector(schema, parts->projectors[i]);
    for (size_t i = 0; !err && i < views; i++) err = add_view(schema, parts->views[i]);
    return err;
}

static bsk_err name_logs(bsk_compiled_schema *schema) {
    schema->logs = bsk_zalloc(schema->mem, schema->partitions * sizeof *schema->logs);
    bsk_err err = schema->logs ? BSK_OK : bsk_no_memory();
    for (uint32_t i = 0; !err && i < schema->partitions; i++) {
        bsk_partition_address address = bsk_partition_address_of(bsk_text(schema->name), i);
        err = bsk_buf_new(schema->mem, bsk_text(address.text), &schema->logs[i]);
    }
    return err;
}

static void name_tables(bsk_compiled_schema *schema) {
    const struct {
        bsk_app_table *table;
        const char *name;
    } all[] = {{&schema->index, "index"},
               {&schema->snapshots, "snapshots"},
               {&schema->history, "history"},
               {&schema->commands, "commands"},
               {&schema->timers, "timers"},
               {&schema->due, "due"},
               {&schema->erasures, "erasures"},
               {&schema->erased, "erased"},
               {&schema->progress, "progress"},
               {&schema->skips, "skips"},
               {&schema->dead_letters, "dead_letters"}};
    for (size_t i = 0; i < BSK_COUNT_OF(all); i++)
        all[i].table->table = keep_text(schema, "@%s.%s", schema->name, all[i].name);
}

bsk_err bsk_schema_compile(bsk_compiled_schema *schema, const bsk_bus *bus,
                           const bsk_schema_parts *parts) {
    schema->mem = bsk_allocator_of(bus->rt);
    schema->bus = *bus;
    schema->bus.closing = NULL;
    schema->bus.sequencer = NULL;
    schema->partitions = parts->partitions;
    bsk_arena_init(&schema->arena, schema->mem);
    bsk_err err = bsk_schema_check_name("application's name", bsk_text(parts->name));
    if (err) return err;
    schema->name = keep_text(schema, "%s", parts->name);
    name_tables(schema);
    err = add_parts(schema, parts);
    if (!err) err = name_logs(schema);
    if (!err) err = bsk_writer_of(bus->rt, bus->store, &schema->writer);
    return schema->arena.exhausted ? bsk_no_memory() : err;
}

/* The projector's name, if the table is "@APP.KIND.PROJECTOR" or below that. Otherwise empty. */
static bsk_bytes owner_in(const bsk_compiled_schema *schema, const char *kind, bsk_bytes table) {
    char prefix[BSK_ADDRESS_MAX + 1];
    size_t size = (size_t)snprintf(prefix, sizeof prefix, "@%s.%s.", schema->name, kind);
    if (table.size <= size || memcmp(table.data, prefix, size) != 0) return (bsk_bytes){0};
    const char *name = (const char *)table.data + size, *dot = memchr(name, '.', table.size - size);
    return (bsk_bytes){name, dot ? (size_t)(dot - name) : table.size - size};
}

/* The projector of that name, which is added as a former one if need be. NULL with no memory. */
static const bsk_compiled_projector *find_or_add_former(bsk_compiled_schema *schema,
                                                        bsk_bytes name) {
    const bsk_compiled_projector *found = bsk_schema_projector(schema, name);
    for (size_t i = 0; !found && bsk_schema_former_projector(schema, i); i++) {
        const bsk_compiled_projector *each = bsk_schema_former_projector(schema, i);
        if (bsk_bytes_equal(bsk_text(each->projector.name), name)) found = each;
    }
    if (found) return found;
    bsk_compiled_projector *added = bsk_arena_alloc(&schema->arena, sizeof *added);
    if (!added) return NULL;
    *added = (bsk_compiled_projector){.projector.name = keep_text(schema, "%.*s", BSK_SHOW(name))};
    name_own_tables(schema, added);
    bsk_err err = bsk_buffer_append(&schema->former_projectors, schema->mem, BSK_KEY(added));
    return err || schema->arena.exhausted ? NULL : added;
}

static bsk_err add_if_former(void *user, bsk_bytes table) {
    bsk_compiled_schema *schema = user;
    for (size_t i = 0; i < schema->view_count; i++)
        if (bsk_bytes_equal(table, bsk_text(schema->views[i].table.table))) return BSK_OK;
    bsk_bytes name = owner_in(schema, "view", table);
    bool is_view = name.size;
    if (!name.size) name = owner_in(schema, "records", table);
    if (!name.size) name = owner_in(schema, "built", table);
    if (!name.size) return BSK_OK;
    const bsk_compiled_projector *owner = find_or_add_former(schema, name);
    if (!owner || !is_view) return owner ? BSK_OK : bsk_no_memory();
    bsk_app_table former = {bsk_arena_text(&schema->arena, table), owner, ""};
    return former.table ? bsk_buffer_append(&schema->former_views, schema->mem, BSK_KEY(former))
                        : bsk_no_memory();
}

bsk_err bsk_schema_find_former_tables(bsk_compiled_schema *schema) {
    bsk_store *store = schema->bus.store;
    if (!bsk_store_can_list(store)) return BSK_OK;
    return bsk_store_each_name(store, BSK_TABLE_NAMES, schema->mem, add_if_former, schema);
}

void bsk_schema_free(bsk_compiled_schema *schema) {
    bsk_buffer_free(&schema->former_views, schema->mem);
    bsk_buffer_free(&schema->former_projectors, schema->mem);
    for (uint32_t i = 0; schema->logs && i < schema->partitions; i++)
        bsk_buf_unref(schema->logs[i]);
    bsk_free(schema->mem, schema->logs);
    bsk_catalog_free(&schema->catalog, schema->mem);
    bsk_arena_free(&schema->arena);
}
