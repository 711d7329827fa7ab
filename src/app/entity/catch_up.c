#include "app/entity/processor.h"
#include "app/projection/progress.h"
#include "bus/server/stream/record.h"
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

static bsk_err project_record(bsk_processor *self, bsk_projection *projection, uint64_t *offset) {
    bsk_read_record read;
    bsk_err err = bsk_record_read(self->schema->bus.store, self->schema->mem,
                                  bsk_buf_bytes(bsk_processor_log(self)), *offset, &read);
    for (; !err && *offset - read.first < read.batch->count; ++*offset) {
        uint32_t index = (uint32_t)(*offset - read.first);
        bsk_stored_event event = {bsk_batch_meta(read.batch, index),
                                  bsk_batch_payload(read.batch, index), *offset, read.time_ns};
        err = bsk_project(projection, &event);
        if (err)
            bsk_wrap(err, "projector %s cannot catch up past offset %" PRIu64,
                     projection->projector->projector.name, *offset);
        else bsk_rows_merge(&projection->rows);
    }
    bsk_batch_unref(read.batch);
    return err;
}

static bsk_err catch_up(bsk_processor *self, bsk_projection *projection) {
    bsk_progress progress;
    bsk_err err = bsk_progress_get(&self->rows, projection->projector, &progress);
    if (err || progress.live) return err;
    for (uint64_t from = progress.offset; !err && progress.offset < self->log.end;) {
        err = project_record(self, projection, &progress.offset);
        if (progress.offset - from >= EVENTS_AT_ONCE ||
            self->rows.changed_weight >= CHANGES_AT_ONCE)
            break;
    }
    progress.live = progress.offset >= self->log.end;
    return err ? err
               : bsk_progress_set(&self->rows, bsk_text(projection->projector->projector.name),
                                  &progress);
}

bsk_err bsk_processor_catch_up(bsk_processor *self) {
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < self->projection_count; i++)
        err = catch_up(self, &self->projections[i]);
    return err;
}
