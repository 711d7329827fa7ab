#include "program/document.h"

json_t *put(document *doc, json_t *object, const char *name, json_t *value) {
    if (json_object_set_new(object, name, value) == 0) return value;
    doc->incomplete = true;
    return NULL;
}

json_t *push(document *doc, json_t *array, json_t *value) {
    if (json_array_append_new(array, value) == 0) return value;
    doc->incomplete = true;
    return NULL;
}

void put_text(document *doc, json_t *object, const char *name, const char *text) {
    json_t *string = json_string(text ? text : "");
    put(doc, object, name, string ? string : json_string("(not UTF-8)"));
}

void put_count(document *doc, json_t *object, const char *name, uint64_t count) {
    put(doc, object, name, json_integer(count > INT64_MAX ? INT64_MAX : (json_int_t)count));
}

void put_flag(document *doc, json_t *object, const char *name, bool flag) {
    put(doc, object, name, json_boolean(flag));
}

void put_time_ms(document *doc, json_t *object, const char *name, int64_t ns) {
    put(doc, object, name, json_integer(ns / 1000000));
}

static int append_piece(const char *data, size_t size, void *out) {
    return bsk_buffer_append(out, NULL, (bsk_bytes){data, size}) ? -1 : 0;
}

bsk_err json_print(const json_t *value, bsk_buffer *out) {
    size_t flags = JSON_COMPACT | JSON_REAL_PRECISION(15);
    if (value && !json_dump_callback(value, append_piece, out, flags)) return BSK_OK;
    return bsk_fail(BSK_ENOMEM, "out of memory for JSON");
}

bsk_err document_finish(document *doc, bsk_err err, bsk_buffer *out) {
    if (!err) err = json_print(doc->incomplete ? NULL : doc->root, out);
    json_decref(doc->root);
    return err;
}
