#include "app/projection/entity_log.h"

#include "base/wire.h"
#include <endian.h>
#include <inttypes.h>
#include <stdio.h>

enum { INDEX_EVERY = 64 };
enum { VERSION = 1, END, PLACE_FIELDS };

#define HEAD UINT64_MAX /* as the version in a key, so that the head sorts last */

bsk_bytes bsk_entity_row_key_of(bsk_entity_row_key *space, bsk_bytes entity, bsk_bytes rest) {
    bsk_put(bsk_put(bsk_put(space->bytes, entity), (bsk_bytes){"", 1}), rest);
    return (bsk_bytes){space->bytes, entity.size + 1 + rest.size};
}

bsk_entity_name bsk_entity_name_of(const char *type, bsk_bytes id) {
    bsk_entity_name name;
    snprintf(name.text, sizeof name.text, "%s/%.*s", type, BSK_SHOW(id));
    return name;
}

bsk_bytes bsk_entity_id_in(bsk_bytes entity) {
    const char *start = entity.data, *slash = entity.size ? memchr(start, '/', entity.size) : NULL;
    return slash ? (bsk_bytes){slash + 1, entity.size - (size_t)(slash + 1 - start)} : entity;
}

static bsk_bytes index_key(bsk_entity_row_key *space, bsk_bytes entity, uint64_t version) {
    uint64_t ordered = htobe64(version);
    return bsk_entity_row_key_of(space, entity, BSK_KEY(ordered));
}

bsk_err bsk_place_read(const bsk_app_table_row *row, bsk_place *out) {
    bsk_field fields[PLACE_FIELDS];
    bool whole = bsk_read_fields(row->value, fields, PLACE_FIELDS);
    *out = (bsk_place){fields[VERSION].value, fields[END].value, row->time_ns};
    return whole ? BSK_OK : bsk_fail(BSK_EDAMAGED, "a PlaceRow is damaged");
}

bsk_err bsk_place_write(bsk_rows *rows, const bsk_app_table *table, bsk_bytes key,
                        bsk_place place) {
    uint8_t value[PLACE_FIELDS * BSK_FIELD_MAX];
    uint8_t *end = bsk_put_number(bsk_put_number(value, VERSION, place.version), END, place.end);
    return bsk_rows_set(rows, table, key, &(bsk_bytes){value, (size_t)(end - value)},
                        place.time_ns);
}

bsk_err bsk_entity_log_index(bsk_rows *rows, bsk_bytes entity, bsk_place event, bool is_last) {
    bsk_entity_row_key key;
    const bsk_app_table *index = &rows->schema->index;
    bsk_err err = BSK_OK;
    if (event.version % INDEX_EVERY == 0)
        err = bsk_place_write(rows, index, index_key(&key, entity, event.version), event);
    return err || !is_last ? err
                           : bsk_place_write(rows, index, index_key(&key, entity, HEAD), event);
}

bsk_err bsk_entity_log_remove_head(bsk_rows *rows, bsk_bytes entity) {
    bsk_entity_row_key key;
    return bsk_rows_set(rows, &rows->schema->index, index_key(&key, entity, HEAD), NULL, 0);
}

bool bsk_entity_log_grew(const bsk_rows *rows, bsk_bytes entity) {
    bsk_entity_row_key key;
    return bsk_rows_peek(rows, &rows->schema->index, index_key(&key, entity, HEAD));
}

typedef struct {
    bsk_bytes prefix;
    bsk_place *place;
    bsk_err err;
} index_lookup;

static bool take_if_same_entity(void *user, const bsk_app_table_row *row) {
    index_lookup *wanted = user;
    if (bsk_row_has_prefix(row, wanted->prefix)) wanted->err = bsk_place_read(row, wanted->place);
    return false;
}

/* Finds the first indexed event at or after that version. */
static bsk_err find(const bsk_entity_log *log, uint64_t version, bsk_place *out) {
    *out = (bsk_place){0};
    bsk_entity_row_key space;
    bsk_bytes key = index_key(&space, log->entity, version);
    index_lookup wanted = {{key.data, log->entity.size + 1}, out, BSK_OK};
    bsk_err err = bsk_app_table_scan(log->schema, &log->schema->index, log->partition, key,
                                     take_if_same_entity, &wanted);
    return err ? err : wanted.err;
}

bsk_err bsk_entity_log_head(const bsk_entity_log *log, bsk_place *out) {
    return find(log, HEAD, out);
}

bsk_err bsk_entity_log_bound_by_time(const bsk_entity_log *log, int64_t time_ns,
                                     uint64_t *version) {
    for (uint64_t low = 1, high = *version / INDEX_EVERY; low <= high;) {
        uint64_t middle = low + (high - low) / 2;
        bsk_place place;
        bsk_err err = find(log, middle * INDEX_EVERY, &place);
        if (err) return err;
        if (place.time_ns <= time_ns) {
            low = middle + 1;
        } else {
            high = middle - 1;
            *version = middle * INDEX_EVERY;
        }
    }
    return BSK_OK;
}

/* The events between two indexed ones, newest first, and the records that they lie in. */
typedef struct {
    const bsk_entity_log *log;
    bsk_stored_event events[INDEX_EVERY];
    bsk_read_record records[INDEX_EVERY];
    size_t event_count, record_count;
} segment;

static bsk_err broken_chain(const bsk_entity_log *log, uint64_t version) {
    return bsk_fail(BSK_EDAMAGED, "the log of %.*s is damaged at version %" PRIu64,
                    BSK_SHOW(log->entity), version);
}

bool bsk_event_is_of(bsk_bytes entity, const bsk_event_label *label) {
    const char *name = entity.data;
    size_t type_size = label->entity_type.size;
    return entity.size > type_size &&
           bsk_bytes_equal((bsk_bytes){name, type_size}, label->entity_type) &&
           bsk_bytes_equal((bsk_bytes){name + type_size + 1, entity.size - type_size - 1},
                           label->id);
}

bsk_stored_event bsk_stored_event_in(const bsk_read_record *record, uint64_t offset) {
    uint32_t index = (uint32_t)(offset - record->first);
    return (bsk_stored_event){bsk_batch_meta(record->batch, index),
                              bsk_batch_payload(record->batch, index), offset, record->time_ns,
                              NULL};
}

/* Adds the event at that place, and moves the place to the one before. */
static bsk_err step_back(segment *walk, bsk_place *place) {
    const bsk_entity_log *log = walk->log;
    uint64_t offset = place->end - 1;
    if (place->end == 0) return broken_chain(log, place->version);
    if (walk->record_count == 0 || offset < walk->records[walk->record_count - 1].first) {
        bsk_err err = bsk_record_read(log->schema->bus.store, log->schema->mem,
                                      bsk_buf_bytes(log->schema->logs[log->partition]), offset,
                                      &walk->records[walk->record_count++]);
        if (err) return err;
    }
    const bsk_read_record *record = &walk->records[walk->record_count - 1];
    bsk_stored_event *event = &walk->events[walk->event_count++];
    *event = bsk_stored_event_in(record, offset);
    bsk_event_label label = bsk_event_label_of(event->meta);
    if (bsk_event_is_erased(&label))
        return bsk_fail(BSK_ENOTFOUND, "the history of %.*s has been dropped at version %" PRIu64,
                        BSK_SHOW(log->entity), place->version);
    if (label.version != place->version || label.previous_end > offset ||
        !bsk_event_is_of(log->entity, &label))
        return broken_chain(log, place->version);
    *place = (bsk_place){place->version - 1, label.previous_end, 0};
    return BSK_OK;
}

static bsk_err read_segment(const bsk_entity_log *log, uint64_t *after, uint64_t last,
                            bsk_event_visitor *visit, void *user) {
    segment walk = {.log = log};
    bsk_place place;
    bsk_err err = find(log, *after + 1, &place);
    if (!err && (place.version <= *after || place.version - *after > INDEX_EVERY))
        err = broken_chain(log, *after + 1);
    while (!err && place.version > *after) err = step_back(&walk, &place);
    for (; !err && walk.event_count > 0 && *after < last; ++*after)
        err = visit(user, &walk.events[--walk.event_count]);
    for (size_t i = 0; i < walk.record_count; i++) bsk_batch_unref(walk.records[i].batch);
    return err;
}

bsk_err bsk_entity_log_read(const bsk_entity_log *log, uint64_t after, uint64_t last,
                            bsk_event_visitor *visit, void *user) {
    bsk_err err = BSK_OK;
    while (!err && after < last) err = read_segment(log, &after, last, visit, user);
    return err == BSK_ENOUGH ? BSK_OK : err;
}
