/* Erasing from the rows of projectors that have left the schema. Without a projector's code, nobody
 * can tell which of its rows came from the entity. So all its rows in the partition are deleted,
 * and its progress is set back, so that it builds them again if it returns. */
#include "app/entity/processor.h"

/* Sets *due if it may still have rows from that erasure. A plain stream's projector has none, and
 * might not be able to build its rows again. */
static bsk_err read_progress(bsk_rows *rows, const bsk_compiled_projector *former, uint64_t erasure,
                             bsk_progress *out, bool *due) {
    const bsk_cached_row *cached;
    *due = false;
    bsk_rows_clear(rows);
    bsk_err err =
        bsk_rows_get(rows, &rows->schema->progress, bsk_text(former->projector.name), &cached);
    if (err || !cached->present) return err;
    err = bsk_progress_unpack(rows->schema, cached->row.value, out);
    *due = !err && !out->identity &&
           (out->erasures < erasure || out->clearing || out->other != BSK_OTHER_SIDE(EMPTY));
    return err;
}

static bsk_err start_afresh(bsk_rows *rows, bsk_progress *progress) {
    bsk_compiled_projector as_stored = {
        .projector = {.version = bsk_edition_version(progress->edition), .lazy = progress->lazy}};
    bool has_rows = progress->offset || progress->live || progress->lazy || progress->clearing;
    if (progress->other == BSK_OTHER_SIDE(IN_USE)) progress->other = BSK_OTHER_SIDE(GARBAGE);
    bsk_err err = bsk_edition_begin(rows, &as_stored, progress->edition, false, progress);
    progress->clearing = has_rows;
    return err;
}

static bsk_err add_step(bsk_processor *self, bsk_rows *rows, const bsk_compiled_projector *former,
                        uint64_t erasure, bsk_progress *progress, bsk_change *change) {
    bool begins = progress->erasures < erasure || progress->other == BSK_OTHER_SIDE(IN_USE);
    bsk_err err = begins ? start_afresh(rows, progress)
                         : bsk_sweep_some(&self->former_sweep, rows, former, progress, change);
    if (!err) err = bsk_progress_set(rows, bsk_text(former->projector.name), progress);
    if (!err) bsk_rows_fill(rows, change);
    return err;
}

/* The partition's last owner may still have the projector in its schema, and a write under way. So
 * this takes the projector's lease first, and only then trusts the stored progress. */
static bsk_err commit_step(bsk_processor *self, bsk_rows *rows,
                           const bsk_compiled_projector *former, uint64_t erasure) {
    const bsk_compiled_schema *schema = self->schema;
    bsk_lease_name lease = bsk_projector_lease(schema, former, rows->partition);
    bsk_change *change = bsk_change_new(schema->mem, bsk_text(lease.text), 0);
    if (!change) return bsk_no_memory();
    bsk_err err = bsk_change_commit(schema->bus.rt, schema->writer, change);
    uint64_t epoch = change->write.epoch;
    bsk_change_unref(change);
    bsk_progress progress;
    bool due = false;
    if (!err) err = read_progress(rows, former, erasure, &progress, &due);
    if (!due) return err;
    change = bsk_change_new(schema->mem, bsk_text(lease.text), epoch);
    err = change ? add_step(self, rows, former, erasure, &progress, change) : bsk_no_memory();
    if (!err) err = bsk_change_commit(schema->bus.rt, schema->writer, change);
    if (change) bsk_change_unref(change);
    return err;
}

bsk_err bsk_processor_clear_former_projectors(bsk_processor *self, uint64_t erasure, bool *done) {
    bsk_rows rows = {.schema = self->schema, .partition = self->rows.partition};
    const bsk_compiled_projector *former;
    bsk_err err = BSK_OK;
    bool due = false;
    for (size_t i = 0; !err && !due && (former = bsk_schema_former_projector(self->schema, i));
         i++) {
        bsk_progress progress;
        err = read_progress(&rows, former, erasure, &progress, &due);
        if (due)
            err = progress.sync
                      ? add_step(self, &rows, former, erasure, &progress, self->writer.change)
                      : commit_step(self, &rows, former, erasure);
    }
    bsk_rows_clear(&rows);
    if (err) bsk_sweep_reset(&self->former_sweep, self->schema->mem);
    *done = !due;
    return err;
}
