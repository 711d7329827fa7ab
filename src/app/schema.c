#include "app/schema.h"

#include "actor/core.h"
#include "app/projection/view.h"
#include "bus/protocol/address.h"
#include "store/writer.h"
#include <stdarg.h>
#include <stdio.h>

enum {
    DEFAULT_BUFFER = 1000,
    DEFAULT_FLUSH_MS = 100,
    DEFAULT_EFFECT_THREADS = 2,
    DEFAULT_MAX_INTENTS = 10000,
};

bsk_err bsk_plan_check_name(const char *what, bsk_bytes name) {
    if (name.size > BSK_PART_MAX)
        return bsk_fail(BSK_EINVAL, "the %s is over %d bytes", what, BSK_PART_MAX);
    return bsk_check_part(what, name);
}

const bsk_view_plan *bsk_plan_view(const bsk_plan *plan, bsk_bytes name) {
    for (size_t i = 0; i < plan->view_count; i++)
        if (bsk_bytes_equal(bsk_text(plan->views[i].view.name), name)) return &plan->views[i];
    return NULL;
}

const bsk_projector_plan *bsk_plan_projector(const bsk_plan *plan, bsk_bytes name) {
    for (size_t i = 0; i < plan->projector_count; i++)
        if (bsk_bytes_equal(bsk_text(plan->projectors[i].projector.name), name))
            return &plan->projectors[i];
    return NULL;
}

const bsk_storage *bsk_plan_storage(const bsk_plan *plan, const char *name) {
    for (size_t i = 0; i < plan->storage_count; i++)
        if (strcmp(plan->storages[i]->name, name) == 0) return plan->storages[i];
    return NULL;
}

/* A lack of memory shows in the arena, and is reported once at the end. */
BSK_PRINTF(2, 3) static const char *keep_text(bsk_plan *plan, const char *format, ...) {
    char text[BSK_ADDRESS_MAX + 1];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    const char *kept = bsk_arena_text(&plan->arena, bsk_text(text));
    return kept ? kept : "";
}

static bsk_err check_storage_name(const bsk_plan *plan, const char *what, const char *name) {
    bsk_err err = bsk_plan_check_name(what, bsk_text(name));
    if (err) return err;
    bool taken = strcmp(name, BSK_RECORDS) == 0 || strcmp(name, BSK_BUS) == 0 ||
                 bsk_plan_storage(plan, name) || bsk_plan_view(plan, bsk_text(name));
    return taken ? bsk_fail(BSK_EINVAL, "two storages are named '%s'", name) : BSK_OK;
}

static bsk_err add_storage(bsk_plan *plan, const bsk_storage *storage) {
    if (storage->size < sizeof *storage || !storage->apply)
        return bsk_fail(BSK_EINVAL, "a storage needs its size and an apply function");
    bsk_err err = check_storage_name(plan, "storage's name", storage->name);
    if (!err) plan->storages[plan->storage_count++] = storage;
    return err;
}

static bsk_err add_converter(bsk_plan *plan, const bsk_converter *given) {
    bsk_converter converter;
    bsk_known_type *known;
    bsk_err err = BSK_READ_OPTIONS(&converter, given);
    if (err) return err;
    if (!converter.from || !converter.convert)
        return bsk_fail(BSK_EINVAL, "a converter needs a type and a function");
    err = bsk_catalog_add(&plan->catalog, &plan->arena, converter.from, &known);
    if (err) return err;
    if (known->convert) return bsk_fail(BSK_EINVAL, "%s has two converters", converter.from->name);
    known->convert = converter.convert;
    return BSK_OK;
}

static bsk_err keep_wanted_types(bsk_plan *plan, bsk_intake *intake) {
    size_t count;
    BSK_LIST_COUNT(count, intake->events);
    const bsk_type **kept = bsk_arena_alloc(&plan->arena, (count + 1) * sizeof *kept);
    if (!kept) return bsk_no_memory();
    memcpy(kept, intake->events, (count + 1) * sizeof *kept);
    intake->events = kept;
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < count; i++)
        err = bsk_catalog_add(&plan->catalog, &plan->arena, kept[i], NULL);
    return err;
}

static bsk_err read_intake(bsk_plan *plan, bsk_projector_plan *added) {
    bsk_intake *intake = &added->intake;
    bsk_channel_kind kind = BSK_STREAM;
    bsk_err err = BSK_READ_OPTIONS(intake, added->projector.intake);
    if (!err && intake->events) err = keep_wanted_types(plan, intake);
    if (!err && intake->stream) err = bsk_address_check(intake->stream, false, &kind);
    if (err) return err;
    if (kind != BSK_STREAM) return bsk_fail(BSK_EINVAL, "%s is not a stream", intake->stream);
    if (intake->stream && intake->sync)
        return bsk_fail(BSK_EINVAL, "only an async projector can read a plain stream");
    if (intake->effect_threads > BSK_MOST_EFFECT_THREADS)
        return bsk_fail(BSK_EINVAL, "effect_threads is at most %d", BSK_MOST_EFFECT_THREADS);
    if (intake->stream) intake->stream = keep_text(plan, "%s", intake->stream);
    intake->buffer = BSK_OR(intake->buffer, DEFAULT_BUFFER);
    intake->flush_ms = bsk_time_or(intake->flush_ms, DEFAULT_FLUSH_MS);
    intake->effect_threads = BSK_OR(intake->effect_threads, DEFAULT_EFFECT_THREADS);
    if (intake->retry) added->retry = *intake->retry;
    added->retry.attempts = BSK_UNBOUNDED;
    added->partitions = intake->stream ? 1 : plan->partitions;
    return BSK_OK;
}

static bsk_err add_projector(bsk_plan *plan, const bsk_projector *given) {
    bsk_projector_plan *added = &plan->projectors[plan->projector_count];
    *added = (bsk_projector_plan){0};
    bsk_projector *own = &added->projector;
    bsk_err err = BSK_READ_OPTIONS(own, given);
    if (!err) err = bsk_plan_check_name("projector's name", bsk_text(own->name));
    if (err) return err;
    if (bsk_plan_projector(plan, bsk_text(own->name)))
        return bsk_fail(BSK_EINVAL, "two projectors are named '%s'", own->name);
    err = own->project ? read_intake(plan, added) : bsk_fail(BSK_EINVAL, "it has no function");
    if (err) return bsk_wrap(err, "projector %s", own->name);
    added->records =
        (bsk_sheet){keep_text(plan, "@%s.records.%s", plan->name, own->name), added, NULL};
    own->name = keep_text(plan, "%s", own->name);
    own->max_intents = BSK_OR(own->max_intents, DEFAULT_MAX_INTENTS);
    plan->projector_count++;
    return BSK_OK;
}

static bsk_err find_owner(bsk_plan *plan, bsk_view_plan *added) {
    const bsk_view *view = &added->view;
    if (view->projector && (view->intake || view->key || view->value || view->amount))
        return bsk_fail(BSK_EINVAL, "view %s has both a projector and rules", view->name);
    if (!view->projector && view->fold == BSK_SUM && !view->amount)
        return bsk_fail(BSK_EINVAL, "view %s is a sum, so it needs an amount", view->name);
    const char *owner = BSK_OR(view->projector, view->name);
    bsk_projector made = {sizeof made, view->name, bsk_project_view, view->intake, .user = added};
    bsk_err err = view->projector ? BSK_OK : add_projector(plan, &made);
    if (err) return err;
    const bsk_projector_plan *found = added->sheet.owner =
        bsk_plan_projector(plan, bsk_text(owner));
    if (!found || (view->projector && found->projector.project == bsk_project_view))
        return bsk_fail(BSK_EINVAL, "view %s: there is no projector '%s'", view->name, owner);
    added->sheet.table = keep_text(plan, "@%s.view.%s.%s", plan->name, owner, view->name);
    return BSK_OK;
}

static bsk_err add_view(bsk_plan *plan, const bsk_view *given) {
    bsk_view_plan *added = &plan->views[plan->view_count];
    bsk_err err = BSK_READ_OPTIONS(&added->view, given);
    if (!err) err = check_storage_name(plan, "view's name", added->view.name);
    if (!err && (unsigned)added->view.fold > BSK_SUM)
        err = bsk_fail(BSK_EINVAL, "view %s has an unknown fold", added->view.name);
    if (!err) err = find_owner(plan, added);
    if (err) return err;
    added->sheet.topic = keep_text(plan, "topic:@%s.%s", plan->name, added->view.name);
    added->view.name = keep_text(plan, "%s", added->view.name);
    plan->view_count++;
    return BSK_OK;
}

static bsk_err add_parts(bsk_plan *plan, const bsk_plan_parts *parts) {
    size_t views, projectors, storages, converters;
    BSK_LIST_COUNT(views, parts->views);
    BSK_LIST_COUNT(projectors, parts->projectors);
    BSK_LIST_COUNT(storages, parts->storages);
    BSK_LIST_COUNT(converters, parts->converters);
    plan->views = bsk_arena_alloc(&plan->arena, views * sizeof *plan->views);
    plan->projectors =
        bsk_arena_alloc(&plan->arena, (projectors + views) * sizeof *plan->projectors);
    plan->storages = bsk_arena_alloc(&plan->arena, storages * sizeof *plan->storages);
    bsk_err err = plan->arena.exhausted ? bsk_no_memory() : BSK_OK;
    for (size_t i = 0; !err && i < storages; i++) err = add_storage(plan, parts->storages[i]);
    for (size_t i = 0; !err && i < converters; i++) err = add_converter(plan, parts->converters[i]);
    for (size_t i = 0; !err && i < projectors; i++) err = add_projector(plan, parts->projectors[i]);
    for (size_t i = 0; !err && i < views; i++) err = add_view(plan, parts->views[i]);
    return err;
}

static bsk_err name_logs(bsk_plan *plan) {
    plan->logs = bsk_zalloc(plan->mem, plan->partitions * sizeof *plan->logs);
    bsk_err err = plan->logs ? BSK_OK : bsk_no_memory();
    for (uint32_t i = 0; !err && i < plan->partitions; i++) {
        char address[BSK_ADDRESS_MAX + 1];
        snprintf(address, sizeof address, "stream:@%s.%u", plan->name, i);
        err = bsk_buf_new(plan->mem, bsk_text(address), &plan->logs[i]);
    }
    return err;
}

bsk_err bsk_plan_make(bsk_plan *plan, const bsk_bus *bus, const bsk_plan_parts *parts) {
    plan->mem = &bus->rt->mem;
    plan->bus = *bus;
    plan->bus.closing = NULL;
    plan->partitions = parts->partitions;
    bsk_arena_init(&plan->arena, plan->mem);
    bsk_err err = bsk_plan_check_name("application's name", bsk_text(parts->name));
    if (err) return err;
    plan->name = keep_text(plan, "%s", parts->name);
    plan->index.table = keep_text(plan, "@%s.index", plan->name);
    plan->snapshots.table = keep_text(plan, "@%s.snapshots", plan->name);
    plan->commands.table = keep_text(plan, "@%s.commands", plan->name);
    plan->progress.table = keep_text(plan, "@%s.progress", plan->name);
    plan->skips.table = keep_text(plan, "@%s.skips", plan->name);
    err = add_parts(plan, parts);
    if (!err) err = name_logs(plan);
    if (!err) err = bsk_writer_of(bus->rt, bus->store, &plan->writer);
    return plan->arena.exhausted ? bsk_no_memory() : err;
}

void bsk_plan_free(bsk_plan *plan) {
    for (uint32_t i = 0; plan->logs && i < plan->partitions; i++) bsk_buf_unref(plan->logs[i]);
    bsk_free(plan->mem, plan->logs);
    bsk_catalog_free(&plan->catalog, plan->mem);
    bsk_arena_free(&plan->arena);
}
