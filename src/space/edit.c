#include "space/edit.h"

#include "base/text.h"
#include "base/wire.h"

enum { EDIT_CHANGES = 1 };
enum { CHANGE_KIND = 1, CHANGE_THING, CHANGE_NAME, CHANGE_VALUE, CHANGE_FIELDS };

static bsk_err check_change(const bsk_space_change *change) {
    if ((unsigned)change->kind > BSK_CHANGE_CREATE)
        return bsk_fail(BSK_EINVAL, "a change has the unknown kind %d", (int)change->kind);
    if (change->kind != BSK_CHANGE_PUT && change->value.size)
        return bsk_fail(BSK_EINVAL, "a creation, removal or deletion takes no value");
    bool of_a_thing = change->kind == BSK_CHANGE_DELETE || change->kind == BSK_CHANGE_CREATE;
    if (of_a_thing && change->name.size)
        return bsk_fail(BSK_EINVAL, "a creation or deletion takes no property");
    bsk_err err = bsk_check_name("Thing's name", change->thing);
    if (err || of_a_thing) return err;
    return bsk_check_name("property's name", change->name);
}

static size_t change_size(const bsk_space_change *change) {
    return bsk_number_size(change->kind) + bsk_bytes_field_size(change->thing.size) +
           bsk_bytes_field_size(change->name.size) + bsk_bytes_field_size(change->value.size);
}

static uint8_t *put_change(uint8_t *out, const bsk_space_change *change) {
    out = bsk_put_length(out, EDIT_CHANGES, change_size(change));
    out = bsk_put_number(out, CHANGE_KIND, change->kind);
    out = bsk_put_bytes(out, CHANGE_THING, change->thing);
    out = bsk_put_bytes(out, CHANGE_NAME, change->name);
    return bsk_put_bytes(out, CHANGE_VALUE, change->value);
}

bsk_err bsk_changes_append(bsk_buffer *changes, const bsk_allocator *mem,
                           const bsk_space_change *change) {
    uint8_t *out = bsk_buffer_reserve(changes, mem, bsk_bytes_field_size(change_size(change)));
    if (!out) return bsk_no_memory();
    bsk_buffer_end_at(changes, put_change(out, change));
    return BSK_OK;
}

static bsk_err no_changes(void) {
    return bsk_fail(BSK_EINVAL, "an edit needs at least one change");
}

bsk_err bsk_changes_encode(const bsk_allocator *mem, const bsk_space_change *changes, size_t count,
                           bsk_buf **out) {
    *out = NULL;
    if (count == 0) return no_changes();
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        bsk_err err = check_change(&changes[i]);
        if (err) return err;
        if (changes[i].value.size > INT32_MAX || size > INT32_MAX)
            return bsk_fail(BSK_ETOOBIG, "the edit is larger than any message can be");
        size += bsk_bytes_field_size(change_size(&changes[i]));
    }
    uint8_t *block = bsk_alloc(mem, size), *end = block;
    if (!block) return bsk_no_memory();
    for (size_t i = 0; i < count; i++) end = put_change(end, &changes[i]);
    bsk_err err = bsk_buf_new(mem, (bsk_bytes){block, size}, out);
    bsk_free(mem, block);
    return err;
}

/* The reader breaks at a change that is malformed. */
static bool read_change(bsk_reader *reader, bsk_space_change *out) {
    for (bsk_field field; bsk_read_field(reader, &field);) {
        if (field.number != EDIT_CHANGES) continue;
        bsk_field parts[CHANGE_FIELDS];
        if (!bsk_read_fields(field.bytes, parts, CHANGE_FIELDS) ||
            parts[CHANGE_KIND].value > BSK_CHANGE_CREATE)
            return bsk_reader_break(reader);
        *out = (bsk_space_change){(bsk_space_change_kind)parts[CHANGE_KIND].value,
                                  parts[CHANGE_THING].bytes, parts[CHANGE_NAME].bytes,
                                  parts[CHANGE_VALUE].bytes};
        return true;
    }
    return false;
}

bool bsk_next_change(bsk_bytes payload, size_t *cursor, bsk_space_change *out) {
    if (*cursor >= payload.size) return false;
    bsk_reader reader = {.at = (const uint8_t *)payload.data + *cursor,
                         .left = payload.size - *cursor};
    bool any = read_change(&reader, out);
    *cursor = payload.size - reader.left;
    return any;
}

bsk_err bsk_changes_check(bsk_bytes changes) {
    bsk_reader reader = bsk_reader_of(changes);
    bool any = false;
    for (bsk_space_change change; read_change(&reader, &change); any = true) {
        bsk_err err = check_change(&change);
        if (err) return err;
    }
    if (reader.broken) return bsk_fail(BSK_EINVAL, "an edit is malformed");
    return any ? BSK_OK : no_changes();
}

static bsk_err share(void *copy) {
    bsk_buf_ref(((bsk_edit_space *)copy)->changes);
    return BSK_OK;
}

static void drop(void *edit) {
    bsk_buf_unref(((bsk_edit_space *)edit)->changes);
}

static size_t encoded_size(const void *edit) {
    return bsk_buf_bytes(((const bsk_edit_space *)edit)->changes).size;
}

static void encode(const void *edit, uint8_t *out) {
    bsk_put(out, bsk_buf_bytes(((const bsk_edit_space *)edit)->changes));
}

static bsk_err decode(bsk_bytes wire, const bsk_allocator *mem, void *edit) {
    if (bsk_changes_check(wire)) return bsk_wrap(BSK_EBADMSG, "a Space's edit");
    return bsk_buf_new(mem, wire, &((bsk_edit_space *)edit)->changes);
}

static const bsk_codec command_codec = {"busker.v1.EditSpace", encoded_size, encode, decode};
static const bsk_codec event_codec = {"busker.v1.SpaceEdited", encoded_size, encode, decode};
BSK_MESSAGE(bsk_edit_space, .clone = share, .drop = drop, .codec = &command_codec);
BSK_MESSAGE(bsk_space_edited, .clone = share, .drop = drop, .codec = &event_codec);
