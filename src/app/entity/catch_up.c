#include "app/entity/processor.h"
#include "app/projection/erasures.h"
#include <inttypes.h>

enum { EVENTS_AT_ONCE = 16384, CHANGES_AT_ONCE = 4 << 20 };

typedef struct {
    bsk_processor *self;
    bsk_err err;
} progress_scan;

static bool mark_if_omitted(void *user, const bsk_app_table_row *row) {
    progress_scan *call = user;
    bsk_processor *self = call->self;
    const bsk_compiled_projector *declared = bsk_schema_projector(self->schema, row->key);
    bsk_progress progress;
    call->err = bsk_progress_unpack(self->schema, row->value, &progress);
    if (call->err || !progress.live || (declared && declared->intake.sync)) return !call->err;
    progress.live = false;
    progress.offset = self->log.end;
    call->err = bsk_progress_set(&self->rows, row->key, &progress);
    return !call->err;
}

bsk_err bsk_processor_mark_omitted(bsk_processor *self) {
    progress_scan call = {.self = self};
    bsk_err err = bsk_app_table_scan(self->schema, &self->schema->progress, self->rows.partition,
                                     (bsk_bytes){0}, mark_if_omitted, &call);
    return err ? err : call.err;
}

/* After an erasure an event may fail for lack of the rows that the erased ones made. It was
 * accepted once, and must not stop the partition for ever. */
static bsk_err excuse(bsk_ctx *ctx, const bsk_progress *progress, bsk_err err) {
    bool follows_erasure =
        progress->other == BSK_OTHER_SIDE(IN_USE) || progress->erasures_done < progress->erasures;
    if (!follows_erasure || err == BSK_ENOMEM || err == BSK_EUNREACHABLE) return err;
    bsk_log(ctx, BSK_LOG_WARNING, "%s; it goes on without that event", bsk_detail_of(err));
    return BSK_OK;
}

static bsk_err project_record(bsk_ctx *ctx, bsk_processor *self, bsk_projection *projection,
                              bsk_progress *progress) {
    bsk_read_record read;
    bsk_err err = bsk_record_read(self->schema->bus.store, self->schema->mem,
                                  bsk_buf_bytes(bsk_processor_log(self)), progress->offset, &read);
    for (; !err && progress->offset - read.first < read.batch->count; progress->offset++) {
        bsk_stored_event event = bsk_stored_event_in(&read, progress->offset);
        err = bsk_project(projection, &event);
        if (!err) bsk_rows_merge(&projection->rows);
        else if (bsk_entity_of_event_is_erased(&self->rows, &event)) err = BSK_OK;
        else
            err = excuse(ctx, progress,
                         bsk_wrap(err, "projector %s cannot catch up past offset %" PRIu64,
                                  projection->projector->projector.name, event.offset));
        bsk_projection_discard(projection);
    }
    bsk_batch_unref(read.batch);
    return err;
}

static bsk_err project_some(bsk_ctx *ctx, bsk_processor *self, bsk_projection *projection,
                            bsk_progress *progress) {
    bsk_err err = BSK_OK;
    projection->quiet_below = progress->quiet_below;
    self->rows_replaced |= progress->offset < self->log.end;
    for (uint64_t from = progress->offset; !err && progress->offset < self->log.end;) {
        err = project_record(ctx, self, projection, progress);
        if (progress->offset - from >= EVENTS_AT_ONCE ||
            self->rows.changed_weight >= CHANGES_AT_ONCE)
            break;
    }
    progress->live = progress->offset >= self->log.end;
    return err;
}

/* The cached rows are those of the side that it wrote until now. */
static bsk_err rebuild(bsk_processor *self, const bsk_compiled_projector *projector,
                       uint64_t edition, bsk_progress *progress) {
    bsk_rows_clear(&self->rows);
    return bsk_edition_begin(&self->rows, projector, edition, true, progress);
}

static bsk_err take_step(bsk_ctx *ctx, bsk_processor *self, bsk_projection *projection,
                         bsk_progress *progress, bool *changed) {
    const bsk_compiled_projector *projector = projection->projector;
    *changed = true;
    if (bsk_is_outdated(progress, projector))
        return rebuild(self, projector, bsk_edition(projector->projector.version, 0), progress);
    if (bsk_has_rows_to_sweep(progress))
        return bsk_sweep_some(&self->sweep, &self->rows, projector, progress, self->writer.change);
    if (!progress->live) return project_some(ctx, self, projection, progress);
    if (progress->other == BSK_OTHER_SIDE(IN_USE)) {
        progress->other = BSK_OTHER_SIDE(GARBAGE);
        return BSK_OK;
    }
    uint64_t done = progress->erasures_done;
    bool must_rebuild;
    bsk_err err = bsk_erasures_apply(&self->rows, projector, progress, &must_rebuild);
    *changed = must_rebuild || progress->erasures_done != done;
    if (err || !must_rebuild) return err;
    progress->erasures_done = done;
    return rebuild(self, projector, progress->edition, progress);
}

bsk_err bsk_processor_catch_up(bsk_ctx *ctx, bsk_processor *self) {
    bsk_err err = BSK_OK;
    bool changed = false;
    bsk_progress progress;
    for (size_t i = 0; !err && i < self->projection_count; i++) {
        const bsk_compiled_projector *projector = self->projections[i].projector;
        err = bsk_progress_get(&self->rows, projector, &progress);
        self->sides[projector - self->schema->projectors] = progress.side;
    }
    for (size_t i = 0; !err && !changed && i < self->projection_count; i++) {
        const bsk_compiled_projector *projector = self->projections[i].projector;
        err = bsk_progress_get(&self->rows, projector, &progress);
        if (!err) err = take_step(ctx, self, &self->projections[i], &progress, &changed);
        if (!err && changed)
            err = bsk_progress_set(&self->rows, bsk_text(projector->projector.name), &progress);
    }
    return err;
}
