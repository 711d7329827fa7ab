#include "app/entity/erasure_steps.h"

#include "app/projection/dead_intents.h"
#include "base/clock.h"
#include <endian.h>
#include <inttypes.h>

enum { REWRITTEN_AT_ONCE = 1 << 20, DELETED_AT_ONCE = 4096 };

/* Marks the entity's events in the record, by following their chain. An event that is erased
 * already is where its history was dropped before. */
static bsk_err mark_events(const bsk_read_record *record, bsk_bytes entity, uint64_t *next_end,
                           bool *marks) {
    while (*next_end > record->first) {
        uint64_t offset = *next_end - 1;
        bsk_event_label label = bsk_event_label_of(bsk_stored_event_in(record, offset).meta);
        if (!bsk_event_is_erased(&label) &&
            (!bsk_event_is_of(entity, &label) || label.previous_end > offset))
            return bsk_fail(BSK_EDAMAGED, "its log is damaged at offset %" PRIu64, offset);
        marks[offset - record->first] = !bsk_event_is_erased(&label);
        *next_end = label.previous_end;
    }
    return BSK_OK;
}

static bsk_err copy_unmarked(const bsk_batch *old, const bool *marks, bsk_batch **out) {
    uint8_t space[sizeof BSK_ERASED_TYPE + 2];
    bsk_bytes erased = {
        space,
        (size_t)(bsk_meta_put(space, &(bsk_meta){.type = bsk_text(BSK_ERASED_TYPE)}) - space)};
    bsk_open_batch kept = {0};
    bsk_err err = BSK_OK;
    for (uint32_t i = 0; !err && i < old->count; i++) {
        bsk_bytes meta = marks[i] ? erased : bsk_batch_meta(old, i);
        uint8_t *place = bsk_open_batch_add(&kept, old->mem, meta.size,
                                            marks[i] ? bsk_text("") : bsk_batch_payload(old, i));
        if (place) bsk_put(place, meta);
        else err = bsk_no_memory();
    }
    if (!err) err = bsk_open_batch_seal(&kept, old->mem, out);
    bsk_open_batch_free(&kept, old->mem);
    return err;
}

/* The store takes no larger record, and an erased event is always the shorter. */
static bsk_err add_rewrite(bsk_processor *self, const bsk_read_record *old, bsk_batch *batch) {
    bsk_change *change = self->writer.change;
    bsk_bytes data = bsk_record_encode(change, bsk_whole(batch), (bsk_record_head){0});
    bsk_record record = {old->first, batch->count, old->time_ns, data};
    bsk_bytes log = bsk_change_copy(change, bsk_buf_bytes(bsk_processor_log(self)));
    bsk_change_add(change, (bsk_op){.kind = BSK_OP_REWRITE, .name = log, .record = record});
    return change->incomplete ? bsk_no_memory() : BSK_OK;
}

static bsk_err rewrite(bsk_processor *self, const bsk_read_record *record, bsk_bytes entity,
                       uint64_t *next_end) {
    uint64_t newest = *next_end - 1 - record->first;
    bool *marks = bsk_zalloc(self->schema->mem, record->batch->count);
    if (!marks) return bsk_no_memory();
    bsk_batch *batch = NULL;
    bsk_err err = mark_events(record, entity, next_end, marks);
    if (!err && marks[newest]) err = copy_unmarked(record->batch, marks, &batch);
    if (!err && batch) err = add_rewrite(self, record, batch);
    bsk_batch_unref(batch);
    bsk_free(self->schema->mem, marks);
    return err;
}

bsk_err bsk_erase_some_events(bsk_processor *self, bsk_bytes entity, uint64_t *next_end) {
    bsk_err err = BSK_OK;
    for (size_t size = 0; !err && *next_end && size < REWRITTEN_AT_ONCE;) {
        bsk_read_record record;
        err = bsk_record_read(self->schema->bus.store, self->schema->mem,
                              bsk_buf_bytes(bsk_processor_log(self)), *next_end - 1, &record);
        if (!err) err = rewrite(self, &record, entity, next_end);
        if (!err) size += bsk_slice_data(bsk_whole(record.batch)).size;
        bsk_batch_unref(record.batch);
    }
    return err;
}

typedef struct {
    bsk_processor *self;
    const bsk_app_table *table;
    bsk_bytes entity, prefix;
    size_t count;
    bsk_err err;
} deleting;

/* A projector's command is left for the entity to refuse, so that its compensation is given. */
static bool delete_row(void *user, const bsk_app_table_row *row) {
    deleting *pass = user;
    bsk_rows *rows = &pass->self->rows;
    if (!bsk_row_has_prefix(row, pass->prefix)) return false;
    bsk_bytes rest = {(const char *)row->key.data + pass->prefix.size,
                      row->key.size - pass->prefix.size};
    bool is_timer = pass->table == &rows->schema->timers && rest.size <= BSK_NAME_MAX;
    if (is_timer && bsk_timer_is_intended(rest)) return true;
    pass->err = is_timer ? bsk_timer_remove(rows, (bsk_timer_key){pass->entity, rest, row->time_ns})
                         : bsk_rows_set(rows, pass->table, row->key, NULL, 0);
    return !pass->err && ++pass->count < DELETED_AT_ONCE;
}

static bsk_err delete_rows(deleting *pass, const bsk_app_table *table, bsk_bytes from) {
    if (pass->count >= DELETED_AT_ONCE) return BSK_OK;
    pass->table = table;
    bsk_err err = bsk_app_table_scan(pass->self->schema, table, pass->self->rows.partition, from,
                                     delete_row, pass);
    return err ? err : pass->err;
}

typedef struct {
    bsk_rows found;
    bsk_err err;
} skip_scan;

static bool collect_skip(void *user, const bsk_app_table_row *row) {
    skip_scan *pass = user;
    if (row->value.size && row->key.size > sizeof(uint64_t))
        pass->err = bsk_rows_set(&pass->found, &pass->found.schema->skips, row->key,
                                 &(bsk_bytes){"", 0}, row->time_ns);
    return !pass->err;
}

bsk_err bsk_is_erased_at(const bsk_processor *self, uint64_t offset, bool *out) {
    bsk_read_record record;
    bsk_err err = bsk_record_read(self->schema->bus.store, self->schema->mem,
                                  bsk_buf_bytes(bsk_processor_log(self)), offset, &record);
    if (!err) {
        bsk_event_label label = bsk_event_label_of(bsk_stored_event_in(&record, offset).meta);
        *out = bsk_event_is_erased(&label);
    }
    bsk_batch_unref(record.batch);
    return err;
}

static bsk_err is_skip_of_erased_event(const bsk_processor *self, bsk_bytes key, bool *out) {
    uint64_t offset;
    size_t name_size = key.size - sizeof offset - 1;
    memcpy(&offset, (const char *)key.data + name_size + 1, sizeof offset);
    offset = be64toh(offset);
    const bsk_compiled_projector *projector =
        bsk_schema_projector(self->schema, (bsk_bytes){key.data, name_size});
    *out = false;
    if (offset >= self->log.end || (projector && projector->intake.stream)) return BSK_OK;
    return bsk_is_erased_at(self, offset, out);
}

/* The error that is stored with a skip may quote its event. The rows are collected first, since
 * nothing may call the store during a scan. */
static bsk_err blank_skips(bsk_processor *self) {
    const bsk_app_table *skips = &self->schema->skips;
    skip_scan pass = {.found = {.schema = self->schema, .partition = self->rows.partition}};
    bsk_err err = bsk_app_table_scan(self->schema, skips, self->rows.partition, bsk_text(""),
                                     collect_skip, &pass);
    err = BSK_OR(err, pass.err);
    BSK_FOR_EACH (bsk_cached_row, each, &pass.found.changed, changed) {
        bool erased = false;
        if (!err) err = is_skip_of_erased_event(self, each->row.key, &erased);
        if (erased) bsk_app_table_put(skips, self->writer.change, &each->row);
    }
    bsk_rows_clear(&pass.found);
    return err;
}

bsk_err bsk_erase_some_rows(bsk_processor *self, bsk_bytes entity, uint64_t up_to, bool *done) {
    const bsk_compiled_schema *schema = self->schema;
    bsk_entity_row_key prefix, older;
    deleting pass = {self, .entity = entity,
                     .prefix = bsk_entity_row_key_of(&prefix, entity, bsk_text(""))};
    bsk_err err = delete_rows(&pass, &schema->history,
                              up_to ? bsk_history_key(&older, entity, up_to - 1) : pass.prefix);
    const bsk_app_table *tables[] = {&schema->index, &schema->commands, &schema->timers};
    for (size_t i = 0; !err && !up_to && i < BSK_COUNT_OF(tables); i++)
        err = delete_rows(&pass, tables[i], pass.prefix);
    *done = pass.count < DELETED_AT_ONCE;
    if (err || up_to || !*done) return err;
    err = bsk_dead_intents_erase_entity(schema, self->rows.partition, entity, self->writer.change);
    return err ? err : blank_skips(self);
}

typedef struct {
    bsk_bytes prefix;
    bsk_timer_key key;
    char name[BSK_NAME_MAX];
} first_timer;

static bool take_first_timer(void *user, const bsk_app_table_row *row) {
    first_timer *first = user;
    size_t size = row->key.size - first->prefix.size;
    if (!bsk_row_has_prefix(row, first->prefix) || size > sizeof first->name) return false;
    memcpy(first->name, (const char *)row->key.data + first->prefix.size, size);
    first->key.name = (bsk_bytes){first->name, size};
    first->key.due_ns = row->time_ns;
    return false;
}

bsk_err bsk_hasten_command(bsk_processor *self, bsk_bytes entity, bool *none_left) {
    const bsk_compiled_schema *schema = self->schema;
    bsk_entity_row_key space;
    first_timer first = {.prefix = bsk_entity_row_key_of(&space, entity, bsk_text("")),
                         .key.entity = entity};
    bsk_err err = bsk_app_table_scan(schema, &schema->timers, self->rows.partition, first.prefix,
                                     take_first_timer, &first);
    *none_left = !first.key.name.size;
    if (err || *none_left) return err;
    bool changed;
    err = bsk_timer_bring_forward(&self->rows, first.key, bsk_wall_ns(schema->bus.rt), &changed);
    return err || changed ? err
                          : bsk_fail(BSK_EUNREACHABLE, "a projector's command still waits for it");
}
