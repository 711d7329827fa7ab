/* Spaces, Things and edits as JSON. */
#include "cli/space.h"
#include "program/message_json.h"
#include "program/times.h"

/* NULL once anything has failed, so that calls can be chained. */
static json_t *with(json_t *object, const char *name, json_t *value) {
    if (json_object_set_new(object, name, value) == 0) return object;
    json_decref(object);
    return NULL;
}

json_t *space_thing_json(const bsk_thing *thing) {
    json_t *object = json_object();
    const char *name;
    bsk_bytes value;
    for (size_t i = 0; object && bsk_thing_at(thing, i, &name, &value); i++)
        object = with(object, name, json_of_bytes(value));
    return object;
}

json_t *space_json(const bsk_snapshot *snapshot) {
    json_t *object = json_object();
    for (size_t i = 0; object && i < bsk_snapshot_count(snapshot); i++) {
        const bsk_thing *thing = bsk_snapshot_at(snapshot, i);
        object = with(object, bsk_thing_name(thing), space_thing_json(thing));
    }
    return object;
}

static json_t *version_json(uint64_t version, int64_t time_ns) {
    json_t *object = with(json_object(), "version", json_integer((json_int_t)version));
    return version ? with(object, "time", json_string(print_time(time_ns).text)) : object;
}

json_t *space_versioned_json(const bsk_snapshot *snapshot, const char *field, json_t *value) {
    return with(version_json(bsk_snapshot_version(snapshot), bsk_snapshot_time_ns(snapshot)), field,
                value);
}

static json_t *change_json(const bsk_space_change *change) {
    static const char *const ops[] = {[BSK_CHANGE_PUT] = "put",
                                      [BSK_CHANGE_REMOVE] = "remove",
                                      [BSK_CHANGE_DELETE] = "delete",
                                      [BSK_CHANGE_CREATE] = "create"};
    json_t *object = with(json_object(), "op", json_string(ops[change->kind]));
    object = with(object, "thing", json_of_bytes(change->thing));
    if (change->kind == BSK_CHANGE_DELETE || change->kind == BSK_CHANGE_CREATE) return object;
    object = with(object, "name", json_of_bytes(change->name));
    if (change->kind == BSK_CHANGE_REMOVE) return object;
    return with(object, "value", json_of_bytes(change->value));
}

json_t *space_edit_json(const bsk_event *edit) {
    json_t *changes = json_array();
    bsk_space_change change;
    for (size_t cursor = 0; bsk_next_change(edit->payload, &cursor, &change);) {
        if (json_array_append_new(changes, change_json(&change)) == 0) continue;
        json_decref(changes);
        return NULL;
    }
    return with(version_json(edit->version, edit->time_ns), "changes", changes);
}
