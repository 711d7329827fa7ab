/* An entity's own log: an index into its partition's. Each event points to the one before it, so
 * the built-in projector keeps only the entity's head, and every 64th event to read
 * forward from. */
#ifndef BSK_APP_PROJECTION_ENTITY_LOG_H
#define BSK_APP_PROJECTION_ENTITY_LOG_H

#include "app/projection/rows.h"
#include "base/text.h"
#include "bus/server/stream/record.h"

enum { BSK_ENTITY_NAME_MAX = BSK_PART_MAX + 1 + BSK_NAME_MAX };

typedef struct {
    const bsk_compiled_schema *schema;
    uint32_t partition;
    bsk_bytes entity; /* TYPE/ID */
} bsk_entity_log;

/* All zeros before the first event. */
typedef struct {
    uint64_t version;
    uint64_t end; /* one past its offset */
    int64_t time_ns;
} bsk_place;

/* A row key: the entity's name, a NUL, and the rest. */
typedef struct {
    uint8_t bytes[BSK_ENTITY_NAME_MAX + 1 + BSK_NAME_MAX];
} bsk_entity_row_key;
bsk_bytes bsk_entity_row_key_of(bsk_entity_row_key *space, bsk_bytes entity, bsk_bytes rest);

typedef struct {
    char text[BSK_ENTITY_NAME_MAX + 1];
} bsk_entity_name;
bsk_entity_name bsk_entity_name_of(const char *type, bsk_bytes id);

/* What follows the type in an entity's name. */
bsk_bytes bsk_entity_id_in(bsk_bytes entity);

bsk_err bsk_place_read(const bsk_app_table_row *row, bsk_place *out);
bsk_err bsk_place_write(bsk_rows *rows, const bsk_app_table *table, bsk_bytes key, bsk_place place);

/* The built-in projector. `is_last` marks the last event of a command. */
bsk_err bsk_entity_log_index(bsk_rows *rows, bsk_bytes entity, bsk_place event, bool is_last);

bsk_err bsk_entity_log_remove_head(bsk_rows *rows, bsk_bytes entity);

/* Whether `rows` holds a new head for the entity. */
bool bsk_entity_log_grew(const bsk_rows *rows, bsk_bytes entity);

/* It borrows from the record, which holds that offset. */
bsk_stored_event bsk_stored_event_in(const bsk_read_record *record, uint64_t offset);
bool bsk_event_is_of(bsk_bytes entity, const bsk_event_label *label);

/* The rest block. */
bsk_err bsk_entity_log_head(const bsk_entity_log *log, bsk_place *out);

/* Lowers *version, which the entity has reached, to within 64 of the last one at that time. */
bsk_err bsk_entity_log_bound_by_time(const bsk_entity_log *log, int64_t time_ns, uint64_t *version);

/* Visits the events after one version and up to another, which the entity has reached. A visitor
 * ends it with BSK_ENOUGH, which is no failure. BSK_ENOTFOUND if they have been erased. */
#define BSK_ENOUGH ((bsk_err)255)
typedef bsk_err bsk_event_visitor(void *user, const bsk_stored_event *event);
bsk_err bsk_entity_log_read(const bsk_entity_log *log, uint64_t after, uint64_t last,
                            bsk_event_visitor *visit, void *user);

#endif
