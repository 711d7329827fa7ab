#include "app/registration.h"

#include "app/projection/editions.h"
#include "app/projection/erasures.h"
#include "store/walk.h"
#include <busker/runtime.h>
#include <inttypes.h>

typedef Busker__V1__AppRow app_row;
typedef Busker__V1__AsyncProjector listed_projector;

typedef struct {
    const bsk_compiled_schema *schema;
    bsk_change *change;
    bool logs;       /* the change is the one that will be committed */
    app_row *stored; /* NULL for a new application */
    bsk_err err;
} plan;

static void take_row(void *user, size_t index, bsk_bytes value) {
    (void)index;
    plan *self = user;
    void *row = NULL;
    self->err = bsk_row_unpack(value, &busker__v1__app_row__descriptor, &self->change->arena, &row);
    self->stored = row;
}

/* Gives the number of events that the partition has from before the projector. */
static bsk_err add_progress(const plan *self, const bsk_compiled_projector *projector,
                            uint32_t partition, uint64_t *earlier) {
    const bsk_projector *own = &projector->projector;
    bsk_store *store = self->schema->bus.store;
    bsk_rows rows = {.schema = self->schema, .partition = partition};
    bsk_erasure_counts erasures;
    bsk_log_extent log = {0};
    bsk_err err = bsk_erasure_counts_get(&rows, &erasures);
    if (!err) err = store->extent(store, bsk_schema_log(self->schema, projector, partition), &log);
    *earlier = log.end - log.start;
    bsk_progress progress = BUSKER__V1__PROGRESS_ROW__INIT;
    progress.sync = projector->intake.sync;
    progress.lazy = own->lazy;
    progress.edition = bsk_edition(own->version, 0);
    progress.erasures = progress.erasures_done = erasures.cleared;
    progress.whole_at = *earlier ? log.end : 0;
    progress.quiet_below = self->stored && !own->sends_history ? progress.whole_at : 0;
    progress.offset = own->lazy ? log.end : 0;
    if (!err) err = bsk_progress_set(&rows, bsk_text(own->name), &progress);
    bsk_rows_fill(&rows, self->change);
    bsk_rows_clear(&rows);
    return err;
}

static bsk_err add_if_new(const plan *self, const bsk_compiled_projector *projector) {
    const bsk_projector *own = &projector->projector;
    bsk_progress *all;
    bool known;
    bsk_err err = bsk_progress_get_all(self->schema, bsk_text(own->name), projector->partitions,
                                       &all, &known);
    bsk_free(self->schema->mem, all);
    uint64_t earlier = 0;
    for (uint32_t i = 0; !err && !known && i < projector->partitions; i++) {
        uint64_t count;
        err = add_progress(self, projector, i, &count);
        earlier += count;
    }
    if (!err && earlier && self->logs && self->stored && !own->sends_history)
        bsk_log(self->schema->bus.rt, BSK_LOG_INFO,
                "projector %s is new to %s, so it sends nothing for the %" PRIu64
                " events before it",
                own->name, self->schema->name, earlier);
    return err;
}

static bsk_err warn_if_lagging(const plan *self, const listed_projector *gone) {
    const bsk_compiled_schema *schema = self->schema;
    bsk_bytes name = bsk_from_proto(gone->name);
    if (name.size > BSK_PART_MAX) return bsk_fail(BSK_EDAMAGED, "an AppRow is damaged");
    uint32_t count = gone->stream.len ? 1 : schema->partitions;
    bsk_progress *all;
    bsk_err err = bsk_progress_get_all(schema, name, count, &all, &(bool){false});
    uint64_t lag = 0;
    for (uint32_t i = 0; !err && i < count; i++) {
        bsk_log_extent log = {0};
        err = schema->bus.store->extent(
            schema->bus.store,
            gone->stream.len ? bsk_from_proto(gone->stream) : bsk_buf_bytes(schema->logs[i]), &log);
        lag += log.end -
               BSK_MIN(log.end, BSK_MAX(log.start, BSK_MAX(all[i].offset, all[i].quiet_below)));
    }
    bsk_free(schema->mem, all);
    if (!err && lag)
        bsk_log(schema->bus.rt, BSK_LOG_WARNING,
                "projector %.*s has left the schema of %s with %" PRIu64
                " events to go: nothing is sent for them unless it returns",
                BSK_SHOW(name), schema->name, lag);
    return err;
}

static bool lists_the_same(const app_row *a, const app_row *b) {
    bool same = a->n_projectors == b->n_projectors;
    for (size_t i = 0; same && i < a->n_projectors; i++)
        same = bsk_bytes_equal(bsk_from_proto(a->projectors[i]->name),
                               bsk_from_proto(b->projectors[i]->name)) &&
               bsk_bytes_equal(bsk_from_proto(a->projectors[i]->stream),
                               bsk_from_proto(b->projectors[i]->stream));
    return same;
}

static bsk_err add_app_row(const plan *self) {
    const bsk_compiled_schema *schema = self->schema;
    bsk_arena *arena = &self->change->arena;
    app_row row = BUSKER__V1__APP_ROW__INIT;
    row.partitions = schema->partitions;
    row.projectors = bsk_arena_alloc(arena, (schema->projector_count + 1) * sizeof *row.projectors);
    listed_projector *listed =
        bsk_arena_alloc(arena, (schema->projector_count + 1) * sizeof *listed);
    if (!row.projectors || !listed) return bsk_no_memory();
    for (size_t i = 0; i < schema->projector_count; i++) {
        const bsk_compiled_projector *each = &schema->projectors[i];
        if (each->intake.sync) continue;
        busker__v1__async_projector__init(&listed[i]);
        listed[i].name = bsk_to_proto(bsk_text(each->projector.name));
        listed[i].stream = bsk_to_proto(bsk_text(each->intake.stream));
        row.projectors[row.n_projectors++] = &listed[i];
    }
    if (!self->stored || !lists_the_same(&row, self->stored))
        bsk_change_put(self->change, BSK_APPS_TABLE, bsk_text(schema->name), &row.base);
    return BSK_OK;
}

static bsk_err make_plan(plan *self) {
    const bsk_compiled_schema *schema = self->schema;
    bsk_bytes name = bsk_text(schema->name);
    bsk_err err =
        bsk_store_get_rows(schema->bus.store, bsk_text(BSK_APPS_TABLE), &name, 1, take_row, self);
    if (err || self->err) return err ? err : self->err;
    const app_row *stored = self->stored;
    if (stored && stored->partitions != schema->partitions)
        return bsk_fail(BSK_EINVAL, "%s has %u partitions in this store, not %u", schema->name,
                        stored->partitions, schema->partitions);
    for (size_t i = 0; !err && i < schema->projector_count; i++)
        err = add_if_new(self, &schema->projectors[i]);
    for (size_t i = 0; !err && self->logs && stored && i < stored->n_projectors; i++)
        if (!bsk_schema_projector(schema, bsk_from_proto(stored->projectors[i]->name)))
            err = warn_if_lagging(self, stored->projectors[i]);
    if (!err) err = add_app_row(self);
    return err || !self->change->incomplete ? err : bsk_no_memory();
}

/* With an epoch of 0 it writes none of the plan, and only takes the lease if there is something to
 * write. The plan is then made again, so of several nodes that start together only one writes. */
static bsk_err try_once(const bsk_compiled_schema *schema, uint64_t *epoch, bool *done) {
    plan self = {schema, bsk_change_new(schema->mem, bsk_text(BSK_APPS_TABLE), *epoch),
                 .logs = *epoch};
    if (!self.change) return bsk_no_memory();
    bsk_err err = make_plan(&self);
    bool needed = self.change->ops.size;
    *done = !needed || *epoch;
    if (!*epoch) self.change->ops.size = 0;
    if (!err && needed) err = bsk_change_commit(schema->bus.rt, schema->writer, self.change);
    *epoch = err ? 0 : self.change->write.epoch;
    bsk_change_unref(self.change);
    return err;
}

bsk_err bsk_app_register(const bsk_compiled_schema *schema) {
    uint64_t epoch = 0;
    for (bool done = false;;) {
        bsk_err err = try_once(schema, &epoch, &done);
        if (err != BSK_EFENCED && (err || done)) return err;
    }
}
