/* Erasing an entity, or its history up to a version.
 *
 * One commit begins it: the entity's head gives way to a tombstone, and an ErasureRow records the
 * work that is left, so that any later owner goes on with it. Further commits, between those of
 * commands, rewrite its events from the newest back, and delete its rows. Then the projectors drop
 * or rebuild theirs, and last the ErasureRow goes, and with it the entity's name. */
#include "app/child.h"
#include "app/entity/erasure_steps.h"
#include "app/projection/erasures.h"
#include <inttypes.h>

static const bsk_backoff wait_again = {.attempts = BSK_UNBOUNDED, .first_ms = 5, .max_ms = 1000};

typedef bool progress_test(const bsk_progress *progress, uint64_t goal);

static bool has_passed(const bsk_progress *progress, uint64_t end) {
    return progress->sync || BSK_MAX(progress->offset, progress->quiet_below) >= end;
}

static bool has_erased(const bsk_progress *progress, uint64_t number) {
    return progress->erasures_done >= number;
}

/* Wakes each projector that fails the test, and gives the name of one, or NULL. */
static bsk_err find_behind(bsk_ctx *ctx, const bsk_processor *self, progress_test *test,
                           uint64_t goal, const char **out) {
    bsk_rows rows = {.schema = self->schema, .partition = self->rows.partition};
    bsk_err err = BSK_OK;
    *out = NULL;
    for (size_t i = 0; !err && i < self->schema->projector_count; i++) {
        const bsk_compiled_projector *each = &self->schema->projectors[i];
        bsk_progress progress;
        if (each->intake.stream || (err = bsk_progress_get(&rows, each, &progress)) ||
            test(&progress, goal))
            continue;
        *out = each->projector.name;
        bsk_request_mail wake =
            bsk_child_request(self->schema, BSK_REQUEST(WAKE), each, rows.partition);
        if (!each->intake.sync) bsk_child_tell(ctx, &wake);
    }
    bsk_rows_clear(&rows);
    return err;
}

/* The caller asks again after BSK_EUNREACHABLE, and so waits until the erasure has finished. */
static bsk_err under_way(const bsk_processor *self, bsk_bytes entity) {
    return bsk_fail(BSK_EUNREACHABLE, "the erasure of %.*s has begun, and will go on%s%s",
                    BSK_SHOW(entity), *self->erasure_text ? ": " : "", self->erasure_text);
}

static bsk_err check_not_under_way(bsk_processor *self, const bsk_erasure_counts *counts,
                                   bsk_bytes entity) {
    bsk_err err = BSK_OK;
    for (uint64_t number = counts->finished + 1; !err && number <= counts->begun; number++) {
        bsk_arena arena;
        bsk_arena_init(&arena, self->schema->mem);
        bsk_erasure *erasure;
        err = bsk_erasure_get(&self->rows, number, &arena, &erasure);
        if (!err && erasure && bsk_bytes_equal(bsk_from_proto(erasure->entity), entity))
            err = under_way(self, entity);
        bsk_arena_free(&arena);
    }
    return err;
}

static bsk_err check_whole_erasure(bsk_ctx *ctx, const bsk_processor *self,
                                   const bsk_entity_log *log, bsk_place head) {
    bsk_entity_row_key space;
    bsk_bytes prefix = bsk_entity_row_key_of(&space, log->entity, bsk_text(""));
    bool exists = head.version;
    bsk_err err = BSK_OK;
    if (!exists)
        err = bsk_app_table_has_row(log->schema, &log->schema->timers, log->partition, prefix,
                                    &exists);
    if (!err && !exists)
        err = bsk_app_table_has_row(log->schema, &log->schema->commands, log->partition, prefix,
                                    &exists);
    if (!err && !exists) return bsk_fail(BSK_ENOTFOUND, "there is no %.*s", BSK_SHOW(log->entity));
    const char *behind = NULL;
    if (!err) err = find_behind(ctx, self, has_passed, head.end, &behind);
    if (err || !behind) return err;
    return bsk_fail(BSK_EUNREACHABLE,
                    "nothing is erased yet: projector %s has not passed the last event of %.*s",
                    behind, BSK_SHOW(log->entity));
}

static bsk_err note_place(void *place, const bsk_stored_event *event) {
    *(bsk_place *)place = (bsk_place){0, event->offset + 1, event->time_ns};
    return BSK_OK;
}

/* Puts the state at that version in the proposal, and gives the place of its event: all zeros if
 * that has been dropped already. */
static bsk_err prepare_drop(const bsk_processor *self, const bsk_entity_log *log,
                            bsk_proposal *proposal, bsk_place *place) {
    uint64_t version = proposal->up_to;
    if (self->schema->projector_count)
        return bsk_fail(BSK_EINVAL, "the projectors of %s need all of its history",
                        self->schema->name);
    if (version > place->version)
        return bsk_fail(BSK_ENOTFOUND, "%.*s is only at version %" PRIu64, BSK_SHOW(log->entity),
                        place->version);
    *place = (bsk_place){0};
    bsk_err err = bsk_entity_log_read(log, version - 1, version, note_place, place);
    if (err) return err == BSK_ENOTFOUND ? BSK_OK : err;
    bsk_loaded_state loaded;
    err = bsk_loaded_state_load(self->host, log->entity,
                                (bsk_load_limit){version, .time_ns = INT64_MAX}, &loaded);
    if (!err) err = bsk_snapshot_take(&loaded, self->host, &proposal->data);
    bsk_release(loaded.state);
    return err;
}

static bsk_err write_beginning(bsk_processor *self, const bsk_proposal *proposal,
                               bsk_erasure_counts *counts, bsk_place newest) {
    const bsk_compiled_schema *schema = self->schema;
    bsk_bytes entity = bsk_text(proposal->entity), snapshot = bsk_buffer_bytes(&proposal->data);
    bsk_erasure erasure = BUSKER__V1__ERASURE_ROW__INIT;
    erasure.entity = bsk_to_proto(entity);
    erasure.next_end = newest.end;
    erasure.up_to = proposal->up_to;
    bsk_entity_row_key key;
    bsk_err err = bsk_erasure_set(&self->rows, ++counts->begun, &erasure);
    if (!err) err = bsk_erasure_counts_set(&self->rows, counts);
    if (!err) err = bsk_rows_set(&self->rows, &schema->snapshots, entity, NULL, 0);
    if (err) return err;
    if (erasure.up_to)
        return bsk_rows_set(&self->rows, &schema->history,
                            bsk_history_key(&key, entity, erasure.up_to), &snapshot,
                            newest.time_ns);
    err = bsk_entity_log_remove_head(&self->rows, entity);
    return err ? err : bsk_tombstone_set(&self->rows, entity, self->time_ns);
}

bsk_err bsk_processor_begin_erasure(bsk_ctx *ctx, bsk_processor *self, bsk_proposal *proposal) {
    bsk_entity_log log = {self->schema, self->rows.partition, bsk_text(proposal->entity)};
    bsk_erasure_counts counts;
    bsk_place newest = {0};
    bool done = false;
    bsk_err err = bsk_erasure_counts_get(&self->rows, &counts);
    if (!err) err = check_not_under_way(self, &counts, log.entity);
    if (!err) err = bsk_entity_find(&log, &newest, &done);
    if (!err && proposal->up_to) {
        err = done ? bsk_was_erased(log.entity) : prepare_drop(self, &log, proposal, &newest);
        done = !newest.end;
    } else if (!err && !done) {
        err = check_whole_erasure(ctx, self, &log, newest);
    }
    if (err) bsk_proposal_refuse(proposal, err);
    if (err || done) return BSK_OK;
    proposal->depends_on_write = true;
    bsk_proposal_refuse(proposal, under_way(self, log.entity));
    self->erasure_ms = self->erasure_waits = 0;
    return write_beginning(self, proposal, &counts, newest);
}

static bsk_err clear_some(bsk_processor *self, bsk_erasure_counts *counts) {
    bsk_arena arena;
    bsk_arena_init(&arena, self->schema->mem);
    bsk_erasure *erasure;
    bool done = false;
    bsk_err err = bsk_erasure_get(&self->rows, counts->cleared + 1, &arena, &erasure);
    if (!err && !erasure) {
        err = bsk_fail(BSK_EDAMAGED, "an ErasureRow is missing");
    } else if (!err && erasure->next_end) {
        err = bsk_erase_some_events(self, bsk_from_proto(erasure->entity), &erasure->next_end);
        if (!err) err = bsk_erasure_set(&self->rows, counts->cleared + 1, erasure);
    } else if (!err) {
        err = bsk_erase_some_rows(self, bsk_from_proto(erasure->entity), erasure->up_to, &done);
    }
    bsk_arena_free(&arena);
    counts->cleared += done;
    return err || !done ? err : bsk_erasure_counts_set(&self->rows, counts);
}

/* An entity whose type has left the schema cannot refuse its commands, so it is not waited for. */
static bsk_err await_commands(bsk_processor *self, uint64_t number, bool *done) {
    bsk_arena arena;
    bsk_arena_init(&arena, self->schema->mem);
    bsk_erasure *erasure;
    bsk_err err = bsk_erasure_get(&self->rows, number, &arena, &erasure);
    *done = !erasure || erasure->up_to ||
            bsk_entity_type_of(self->host, bsk_from_proto(erasure->entity),
                               &(const bsk_entity_type *){NULL});
    if (!*done) err = bsk_hasten_command(self, bsk_from_proto(erasure->entity), done);
    bsk_arena_free(&arena);
    return err;
}

/* Gives BSK_EUNREACHABLE while it must wait. */
static bsk_err finish_one(bsk_ctx *ctx, bsk_processor *self, bsk_erasure_counts *counts) {
    const char *behind;
    bsk_err err = find_behind(ctx, self, has_erased, counts->finished + 1, &behind);
    if (err) return err;
    if (behind) return bsk_fail(BSK_EUNREACHABLE, "projector %s still has rows from it", behind);
    bool done;
    err = bsk_processor_clear_former_projectors(self, counts->finished + 1, &done);
    if (!err && done) err = await_commands(self, counts->finished + 1, &done);
    if (err || !done) return err;
    err = bsk_erasure_set(&self->rows, ++counts->finished, NULL);
    return err ? err : bsk_erasure_counts_set(&self->rows, counts);
}

void bsk_processor_erase_some(bsk_ctx *ctx, bsk_processor *self) {
    bsk_erasure_counts counts;
    bsk_err err = bsk_erasure_counts_get(&self->rows, &counts);
    if (!err && counts.cleared < counts.begun) err = clear_some(self, &counts);
    else if (!err && counts.finished < counts.cleared) err = finish_one(ctx, self, &counts);
    else if (!err) self->erasure_ms = BSK_NEVER;
    bsk_copy_line(self->erasure_text, sizeof self->erasure_text,
                  bsk_text(err ? bsk_detail_of(err) : ""));
    self->erasure_waits = err ? self->erasure_waits + 1 : 0;
    if (!err) return;
    if (err != BSK_EUNREACHABLE && self->erasure_waits == 1)
        bsk_log(ctx, BSK_LOG_WARNING, "an erasure in %.*s is held up: %s",
                BSK_SHOW(bsk_buf_bytes(bsk_processor_log(self))), self->erasure_text);
    self->erasure_ms = bsk_now_ms(ctx) + bsk_backoff_ms(&wait_again, self->erasure_waits);
    self->writer.change->ops.size = 0;
    if (self->rows.changed_count) bsk_rows_clear(&self->rows);
}
