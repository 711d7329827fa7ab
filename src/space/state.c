/* A snapshot as a message: shared within a node, and encoded as Space in space.proto for stores and
 * for other nodes. */
#include "base/text.h"
#include "base/wire.h"
#include "space/snapshot.h"

enum {
    SPACE_VERSION = 1,
    SPACE_TIME,
    SPACE_THINGS,
    SPACE_RECENTLY_DELETED,
    SPACE_DELETED_EARLIER,
    SPACE_EARLIER_UNTIL,
    SPACE_FORGOTTEN_UNTIL,
    SPACE_FIELDS,
};

/* Of SpaceThing and SpaceEntry together. */
enum { ENTRY_NAME = 1, ENTRY_VALUE, ENTRY_VERSION, ENTRY_PROPERTIES };

static size_t list_size(const bsk_tree *list);

static size_t entry_size(const bsk_tree_entry *entry) {
    return bsk_bytes_field_size(entry->name_size) +
           (entry->value_size ? bsk_bytes_field_size(entry->value_size) : 0) +
           bsk_number_size(entry->version) + list_size(entry->properties);
}

static void add_size(void *sum, const bsk_tree_entry *entry) {
    *(size_t *)sum += bsk_bytes_field_size(entry_size(entry));
}

static size_t list_size(const bsk_tree *list) {
    size_t size = 0;
    bsk_tree_visit(list, add_size, &size);
    return size;
}

static size_t encoded_size(const void *state) {
    const bsk_snapshot *space = bsk_snapshot_of(state);
    return bsk_number_size(space->version) + bsk_number_size((uint64_t)space->time_ns) +
           list_size(space->things) + list_size(space->recently_deleted) +
           list_size(space->deleted_earlier) + bsk_number_size(space->earlier_until) +
           bsk_number_size(space->forgotten_until);
}

typedef struct {
    uint8_t *out;
    unsigned number;
} list_writer;

static uint8_t *put_list(uint8_t *out, unsigned number, const bsk_tree *list);

static void put_entry(void *user, const bsk_tree_entry *entry) {
    list_writer *writer = user;
    uint8_t *out = bsk_put_length(writer->out, writer->number, entry_size(entry));
    out = bsk_put_bytes(out, ENTRY_NAME, bsk_tree_name(entry));
    if (entry->value_size) out = bsk_put_bytes(out, ENTRY_VALUE, bsk_tree_value(entry));
    out = bsk_put_number(out, ENTRY_VERSION, entry->version);
    writer->out = put_list(out, ENTRY_PROPERTIES, entry->properties);
}

static uint8_t *put_list(uint8_t *out, unsigned number, const bsk_tree *list) {
    list_writer writer = {.number = number};
    writer.out = out;
    bsk_tree_visit(list, put_entry, &writer);
    return writer.out;
}

static void encode(const void *state, uint8_t *out) {
    const bsk_snapshot *space = bsk_snapshot_of(state);
    out = bsk_put_number(out, SPACE_VERSION, space->version);
    out = bsk_put_number(out, SPACE_TIME, (uint64_t)space->time_ns);
    out = put_list(out, SPACE_THINGS, space->things);
    out = put_list(out, SPACE_RECENTLY_DELETED, space->recently_deleted);
    out = put_list(out, SPACE_DELETED_EARLIER, space->deleted_earlier);
    out = bsk_put_number(out, SPACE_EARLIER_UNTIL, space->earlier_until);
    bsk_put_number(out, SPACE_FORGOTTEN_UNTIL, space->forgotten_until);
}

static size_t revert_size(const void *revert) {
    const bsk_snapshot *to = bsk_snapshot_of(revert);
    return bsk_number_size(to->version) + list_size(to->things);
}

static void encode_revert(const void *revert, uint8_t *out) {
    const bsk_snapshot *to = bsk_snapshot_of(revert);
    put_list(bsk_put_number(out, SPACE_VERSION, to->version), SPACE_THINGS, to->things);
}

typedef enum { THINGS, PROPERTIES, TOMBSTONES } list_kind;

typedef struct {
    bsk_snapshot *space;
    list_kind kind;
    unsigned number;
    bsk_reader fields;
    bsk_bytes last_name;
} list_reader;

static bsk_err malformed(const char *why) {
    return bsk_fail(BSK_EBADMSG, "a Space's snapshot %s", why);
}

static bool next_of_list(bsk_reader *fields, unsigned number, bsk_field *out) {
    while (bsk_read_field(fields, out))
        if (out->number == number) return true;
    return false;
}

static bsk_err read_list(bsk_snapshot *space, bsk_bytes message, unsigned number, list_kind kind,
                         bsk_tree **out);

static bsk_err read_entry(void *user, bsk_tree_entry **out) {
    list_reader *list = user;
    bsk_field entry, parts[ENTRY_PROPERTIES];
    if (!next_of_list(&list->fields, list->number, &entry) ||
        !bsk_read_fields(entry.bytes, parts, BSK_COUNT_OF(parts)))
        return malformed("has a malformed entry");
    bsk_bytes name = parts[ENTRY_NAME].bytes, value = parts[ENTRY_VALUE].bytes;
    uint64_t version = parts[ENTRY_VERSION].value;
    if (bsk_check_name("name", name)) return malformed("has an invalid name");
    if (bsk_bytes_compare(list->last_name, name) >= 0) return malformed("is out of order");
    list->last_name = name;
    if (list->kind == PROPERTIES ? version != 0
                                 : value.size || version == 0 || version > list->space->version)
        return malformed("has an entry with an impossible version or value");
    *out = bsk_tree_entry_new(&list->space->mem, name, value, version);
    if (!*out) return bsk_no_memory();
    if (list->kind != TOMBSTONES) list->space->size += bsk_snapshot_cost(*out);
    if (list->kind != THINGS) return BSK_OK;
    return read_list(list->space, entry.bytes, ENTRY_PROPERTIES, PROPERTIES, &(*out)->properties);
}

static bsk_err read_list(bsk_snapshot *space, bsk_bytes message, unsigned number, list_kind kind,
                         bsk_tree **out) {
    list_reader list = {space, kind, number, bsk_reader_of(message), {NULL, 0}};
    bsk_reader ahead = list.fields;
    size_t count = 0;
    for (bsk_field entry; next_of_list(&ahead, number, &entry);) count++;
    if (kind == TOMBSTONES && count > BSK_SPACE_GENERATION)
        return malformed("has too many tombstones");
    return bsk_tree_build(&space->mem, out, count, read_entry, &list);
}

static bsk_err read_space(bsk_bytes wire, bsk_snapshot *space) {
    bsk_field parts[SPACE_FIELDS];
    if (!bsk_read_fields(wire, parts, SPACE_FIELDS)) return malformed("is malformed");
    space->version = parts[SPACE_VERSION].value;
    space->time_ns = (int64_t)parts[SPACE_TIME].value;
    space->earlier_until = parts[SPACE_EARLIER_UNTIL].value;
    space->forgotten_until = parts[SPACE_FORGOTTEN_UNTIL].value;
    if (space->forgotten_until > space->earlier_until || space->earlier_until > space->version)
        return malformed("has impossible versions");
    bsk_err err = read_list(space, wire, SPACE_THINGS, THINGS, &space->things);
    if (!err)
        err = read_list(space, wire, SPACE_RECENTLY_DELETED, TOMBSTONES, &space->recently_deleted);
    if (!err)
        err = read_list(space, wire, SPACE_DELETED_EARLIER, TOMBSTONES, &space->deleted_earlier);
    return err;
}

static bsk_err decode(bsk_bytes wire, const bsk_allocator *mem, void *state) {
    bsk_snapshot *space = bsk_snapshot_new(mem);
    bsk_err err = space ? read_space(wire, space) : bsk_no_memory();
    if (err) bsk_snapshot_unref(space);
    else ((bsk_space_state *)state)->snapshot = space;
    return err;
}

static bsk_err share(void *copy) {
    bsk_snapshot_ref(((bsk_space_state *)copy)->snapshot);
    return BSK_OK;
}

static void drop(void *state) {
    bsk_snapshot_unref(((bsk_space_state *)state)->snapshot);
}

static const bsk_codec codec = {"busker.v1.Space", encoded_size, encode, decode};
BSK_MESSAGE(bsk_space_state, .clone = share, .drop = drop, .codec = &codec);

static const bsk_codec revert_codec = {"busker.v1.RevertSpace", revert_size, encode_revert, decode};
BSK_MESSAGE(bsk_revert_space, .clone = share, .drop = drop, .codec = &revert_codec);
