/* Events as a log holds them, and reading them as the types that an application knows today. */
#ifndef BSK_APP_PROJECTION_EVENT_H
#define BSK_APP_PROJECTION_EVENT_H

#include "base/buffer.h"
#include "base/proto.h"
#include "base/table.h"
#include <busker/event.h>

/* A message of a log. It borrows its bytes. */
typedef struct {
    bsk_bytes meta, payload;
    uint64_t offset;
    int64_t time_ns;
    const char *sender; /* may be NULL */
} bsk_stored_event;

/* What an entity's event says of itself in its meta. */
typedef struct {
    bsk_bytes entity_type, id, type, command_id;
    uint64_t version;
    uint64_t previous_end; /* one past the offset of the entity's event before it, or 0 */
} bsk_event_label;

/* Leaves `previous_end` to bsk_event_put_previous, which takes BSK_FIELD_MAX at most. */
bsk_err bsk_event_label_append(bsk_buffer *out, const bsk_allocator *mem,
                               const bsk_event_label *label);
uint8_t *bsk_event_put_previous(uint8_t *out, uint64_t previous_end);
bsk_event_label bsk_event_label_of(bsk_bytes meta);

static inline bool bsk_event_is_erased(const bsk_event_label *label) {
    return !label->version && bsk_bytes_equal(label->type, bsk_text(BSK_ERASED_TYPE));
}

typedef struct {
    bsk_entry entry; /* by the name that it is stored under */
    const bsk_type *type;
    bsk_err (*convert)(const void *old, bsk_conversion *out);
} bsk_known_type;

/* The types that events can be read as. Its entries live in an arena. Zeroed, it is empty. */
typedef bsk_table bsk_catalog;

bsk_err bsk_catalog_add(bsk_catalog *catalog, bsk_arena *arena, const bsk_type *type,
                        bsk_known_type **out);
void bsk_catalog_free(bsk_catalog *catalog, const bsk_allocator *mem);

/* Fills in all but the message. With `of_entity`, the meta is an entity's label. */
bsk_err bsk_event_open(const bsk_stored_event *stored, uint32_t partition, bool of_entity,
                       bsk_arena *arena, bsk_event *out);

/* Decodes and converts the message into the arena, if the catalog has its type. */
bsk_err bsk_event_decode(bsk_event *event, const bsk_catalog *catalog, bsk_arena *arena);
void bsk_event_close(bsk_event *event);

#endif
