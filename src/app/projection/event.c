#include "app/projection/event.h"

#include "actor/internal.h"
#include "base/text.h"
#include "base/wire.h"
#include "bus/protocol/append_options.h"
#include "bus/protocol/meta.h"

enum { PREVIOUS_END = 4, META_FIELDS };

bsk_err bsk_event_label_append(bsk_buffer *out, const bsk_allocator *mem,
                               const bsk_event_label *label) {
    bsk_digits digits;
    bsk_bytes version = bsk_write_integer((int64_t)label->version, &digits);
    const bsk_header headers[] = {{bsk_text("entity"), label->entity_type},
                                  {bsk_text("version"), version},
                                  {bsk_text("command"), label->command_id}};
    bsk_meta meta = {label->id, label->type, headers, label->command_id.size ? 3 : 2};
    size_t size;
    bsk_err err = bsk_meta_measure(&meta, &size);
    if (err) return err;
    uint8_t *place = bsk_buffer_reserve(out, mem, size);
    if (!place) return bsk_no_memory();
    bsk_buffer_end_at(out, bsk_meta_put(place, &meta));
    return BSK_OK;
}

uint8_t *bsk_event_put_previous(uint8_t *out, uint64_t previous_end) {
    return bsk_put_number(out, PREVIOUS_END, previous_end);
}

bsk_event_label bsk_event_label_of(bsk_bytes meta) {
    bsk_field fields[META_FIELDS];
    bsk_read_fields(meta, fields, META_FIELDS);
    bsk_event_label label = {.id = fields[BSK_META_KEY].bytes,
                             .type = fields[BSK_META_TYPE].bytes,
                             .previous_end = fields[PREVIOUS_END].value};
    bsk_header header;
    int64_t version;
    for (size_t cursor = 0; bsk_meta_next_header(meta, &cursor, &header);) {
        if (bsk_bytes_equal(header.name, bsk_text("entity"))) label.entity_type = header.value;
        if (bsk_bytes_equal(header.name, bsk_text("version")) &&
            bsk_read_integer(header.value, &version))
            label.version = (uint64_t)version;
    }
    return label;
}

bool bsk_event_next_header(const bsk_event *event, size_t *cursor, bsk_header *out) {
    return bsk_meta_next_header(event->meta_, cursor, out);
}

bsk_err bsk_catalog_add(bsk_catalog *catalog, bsk_arena *arena, const bsk_type *type,
                        bsk_known_type **out) {
    const char *name = bsk_wire_name(type);
    if (!name) return bsk_fail(BSK_EINVAL, "the event type %s has no codec", type->name);
    bsk_known_type *known = BSK_TABLE_FIND(catalog, bsk_text(name), bsk_known_type);
    if (known && known->type != type)
        return bsk_fail(BSK_EINVAL, "two event types have the name %s", name);
    if (!known) {
        known = bsk_arena_alloc(arena, sizeof *known);
        if (!known) return bsk_no_memory();
        *known = (bsk_known_type){.type = type};
        bsk_table_add(catalog, arena->mem, &known->entry, bsk_text(name));
    }
    if (out) *out = known;
    return BSK_OK;
}

void bsk_catalog_free(bsk_catalog *catalog, const bsk_allocator *mem) {
    BSK_FOR_EACH (bsk_known_type, each, &catalog->entries, entry.order)
        bsk_table_remove(catalog, mem, &each->entry);
}

bsk_err bsk_event_open(const bsk_stored_event *stored, uint32_t partition, bool of_entity,
                       bsk_arena *arena, bsk_event *out) {
    bsk_event_label label = bsk_event_label_of(stored->meta);
    *out = (bsk_event){.entity_type = of_entity ? bsk_arena_text(arena, label.entity_type) : "",
                       .key = label.id.size ? label.id : bsk_text(""),
                       .version = of_entity ? label.version : 0,
                       .partition = partition,
                       .offset = stored->offset,
                       .time_ns = stored->time_ns,
                       .type = label.type.size ? label.type : bsk_text(""),
                       .payload = stored->payload,
                       .meta_ = stored->meta,
                       .is_deletion = !of_entity && bsk_append_options_of(stored->meta).deletes,
                       .sender = stored->sender ? stored->sender : ""};
    return out->entity_type ? BSK_OK : bsk_no_memory();
}

struct bsk_conversion {
    bsk_arena *arena;
    bsk_event newer;
};

bsk_err bsk_convert_to(bsk_conversion *conversion, bsk_msg event) {
    if (conversion->newer.msg.type || !event.type || !event.value)
        return bsk_fail(BSK_EINVAL, "a converter gives exactly one event");
    size_t size;
    bsk_err err = bsk_value_measure(event, &size);
    if (err) return err;
    void *copy = bsk_arena_alloc(conversion->arena, size);
    err = copy ? bsk_value_copy(event, copy) : bsk_no_memory();
    if (!err) conversion->newer.msg = (bsk_msg){event.type, copy};
    return err;
}

static bsk_err convert(bsk_event *event, const bsk_known_type *old, bsk_arena *arena) {
    bsk_conversion conversion = {.arena = arena};
    bsk_err err = old->convert(event->msg.value, &conversion);
    if (!err && !conversion.newer.msg.type) {
        err = BSK_EINVAL;
        bsk_fail(err, "its converter gave no event");
    }
    if (err) bsk_event_close(&conversion.newer);
    bsk_event_close(event);
    event->msg = conversion.newer.msg;
    if (err) bsk_wrap(err, "converting a %s", old->type->name);
    return err;
}

bsk_err bsk_event_decode(bsk_event *event, const bsk_catalog *catalog, bsk_arena *arena) {
    const bsk_known_type *known = BSK_TABLE_FIND(catalog, event->type, bsk_known_type);
    if (!known) return BSK_OK;
    void *value;
    bsk_err err = bsk_value_decode(known->type, event->payload, arena, &value);
    if (err) return err;
    event->msg = (bsk_msg){known->type, value};
    for (size_t steps = 0; known && known->convert; steps++) {
        if (steps == catalog->count) return bsk_fail(BSK_EINVAL, "the converters form a loop");
        err = convert(event, known, arena);
        if (err) return err;
        known = BSK_TABLE_FIND(catalog, bsk_text(bsk_wire_name(event->msg.type)), bsk_known_type);
        if (known && known->type != event->msg.type) known = NULL;
    }
    return BSK_OK;
}

void bsk_event_close(bsk_event *event) {
    if (event->msg.type) bsk_value_drop(event->msg.type, (void *)event->msg.value);
    event->msg = BSK_NO_MSG;
}
