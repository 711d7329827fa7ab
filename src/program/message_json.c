#include "program/message_json.h"

#include "base/text.h"
#include "program/document.h"
#include "program/program.h"

#include <nettle/base64.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistr.h>

/* A field that holds any bytes: as text if they are UTF-8, else under its second name. */
typedef struct {
    const char *text;
    const char *base64;
} bytes_field;

static const bytes_field payload_field = {"payload", "payload_base64"};
static const bytes_field key_field = {"key", "key_base64"};
static const bytes_field id_field = {"id", "id_base64"};

/* The last five describe a delivery, and are not published. */
static const char *const known_fields[] = {
    "payload",    "payload_base64", "key",    "key_base64", "type",     "headers",
    "id",         "id_base64",      "delay",  "at",         "schedule", "expires",
    "expires_at", "expect",         "delete", "expired",    "sender",   "address",
    "attempt",    "offset",         "time",   NULL,
};

size_t message_json_limit(size_t max_payload) {
    const size_t escape = strlen("\\u0000");
    return max_payload > SIZE_MAX / 8 ? SIZE_MAX : max_payload * escape + ENVELOPE_BYTES;
}

/* The library has checked names, types and headers. */
static json_t *string_of(bsk_bytes utf8) {
    return json_stringn_nocheck(utf8.size ? utf8.data : "", utf8.size);
}

/* These return 0 on success, as jansson does. */
static int put_bytes(json_t *object, bytes_field field, bsk_bytes bytes) {
    if (!bytes.size || !u8_check(bytes.data, bytes.size))
        return json_object_set_new(object, field.text, string_of(bytes));
    size_t size = BASE64_ENCODE_RAW_LENGTH(bytes.size);
    char *encoded = malloc(size);
    if (!encoded) return -1;
    base64_encode_raw(encoded, bytes.size, bytes.data);
    int result = json_object_set_new(object, field.base64, json_stringn_nocheck(encoded, size));
    free(encoded);
    return result;
}

int json_put_bytes(json_t *object, const char *name, bsk_bytes bytes) {
    char base64[32];
    snprintf(base64, sizeof base64, "%s_base64", name);
    return put_bytes(object, (bytes_field){name, base64}, bytes);
}

label_text print_label(bsk_bytes bytes) {
    label_text out;
    bsk_copy_line(out.text, sizeof out.text, bytes);
    return out;
}

json_t *json_of_bytes(bsk_bytes bytes) {
    if (!bytes.size || !u8_check(bytes.data, bytes.size)) return string_of(bytes);
    json_t *object = json_object();
    if (put_bytes(object, (bytes_field){NULL, "base64"}, bytes) == 0) return object;
    json_decref(object);
    return NULL;
}

/* A name that repeats gets an array of its values. */
static int put_header(json_t *headers, bsk_header header) {
    json_t *value = string_of(header.value);
    json_t *earlier = json_object_getn(headers, header.name.data, header.name.size);
    if (json_is_array(earlier)) return json_array_append_new(earlier, value);
    if (earlier) value = json_pack("[Oo]", earlier, value);
    return json_object_setn_new(headers, header.name.data, header.name.size, value);
}

/* NULL if there is no memory. */
static json_t *headers_of(const bsk_delivery *delivery) {
    json_t *headers = json_object();
    bsk_header header;
    for (size_t cursor = 0; bsk_next_header(delivery, &cursor, &header);) {
        if (put_header(headers, header) == 0) continue;
        json_decref(headers);
        return NULL;
    }
    return headers;
}

static int put_headers(json_t *object, const bsk_delivery *delivery) {
    if (!bsk_next_header(delivery, &(size_t){0}, &(bsk_header){0})) return 0;
    return json_object_set_new(object, "headers", headers_of(delivery));
}

bsk_err message_json_print_headers(const bsk_delivery *delivery, bsk_buffer *out) {
    json_t *headers = headers_of(delivery);
    bsk_err err = json_print(headers, out);
    json_decref(headers);
    return err;
}

static int put_place(json_t *object, const bsk_delivery *delivery) {
    if (!bsk_time_ns(delivery)) return 0; /* it is not from a stream */
    return json_object_set_new(object, "offset", json_integer((json_int_t)bsk_offset(delivery))) ||
           json_object_set_new(object, "time", json_string(print_time(bsk_time_ns(delivery)).text));
}

bool message_expiry(const bsk_delivery *delivery, time_text *out) {
    const int64_t ms_ns = 1000000;
    int64_t left_ms = bsk_expires_in_ms(delivery);
    if (left_ms == BSK_FOREVER || !bsk_time_ns(delivery)) return false;
    int64_t now_ms = time_now_ns() / ms_ns;
    *out =
        print_time(left_ms < INT64_MAX / ms_ns - now_ms ? (now_ms + left_ms) * ms_ns : INT64_MAX);
    return true;
}

static int put_terms(json_t *object, const bsk_delivery *delivery) {
    bsk_bytes id = bsk_id(delivery);
    time_text expiry;
    bool expires = message_expiry(delivery, &expiry);
    return (bsk_is_deletion(delivery) && json_object_set_new(object, "delete", json_true())) ||
           (id.size && put_bytes(object, id_field, id)) ||
           (expires && json_object_set_new(object, "expires_at", json_string(expiry.text))) ||
           (expires && !bsk_expires_in_ms(delivery) &&
            json_object_set_new(object, "expired", json_true()));
}

json_t *message_to_json(const bsk_delivery *delivery) {
    bsk_bytes payload = bsk_payload(delivery);
    bool has_payload = payload.size || !bsk_is_deletion(delivery);
    bsk_bytes key = bsk_key(delivery);
    bsk_bytes type = bsk_type_name(delivery);
    const char *sender = bsk_sender_name(delivery);
    json_t *object = json_object();
    bool failed = json_object_set_new(object, "address", json_string(bsk_address(delivery))) ||
                  (has_payload && put_bytes(object, payload_field, payload)) ||
                  (key.size && put_bytes(object, key_field, key)) ||
                  (type.size && json_object_set_new(object, "type", string_of(type))) ||
                  put_headers(object, delivery) || put_terms(object, delivery) ||
                  (*sender && json_object_set_new(object, "sender", json_string(sender))) ||
                  json_object_set_new(object, "attempt", json_integer(bsk_attempt(delivery))) ||
                  put_place(object, delivery);
    if (failed) json_decref(object);
    return failed ? NULL : object;
}

static bsk_err print_object(const bsk_delivery *delivery, bsk_buffer *out) {
    json_t *object = message_to_json(delivery);
    bsk_err err = json_print(object, out);
    json_decref(object);
    return err ? bsk_fail(BSK_ENOMEM, "out of memory for a message as JSON") : BSK_OK;
}

bsk_err message_format_check(message_format format) {
    return format.json && format.raw ? bsk_fail(BSK_EINVAL, "give --json or --raw, not both")
                                     : BSK_OK;
}

bsk_err message_print(const bsk_delivery *delivery, message_format format, bsk_buffer *out) {
    bsk_err err = format.json ? print_object(delivery, out)
                              : bsk_buffer_append(out, NULL, bsk_payload(delivery));
    return err || format.raw ? err : bsk_buffer_append(out, NULL, (bsk_bytes){"\n", 1});
}

static bsk_bytes bytes_of(const json_t *string) {
    return (bsk_bytes){json_string_value(string), json_string_length(string)};
}

/* A null counts as absent, and leaves out->data NULL. */
static bsk_err get_text(const json_t *object, const char *name, bsk_bytes *out) {
    const json_t *value = json_object_get(object, name);
    *out = bytes_of(value);
    if (!value || json_is_null(value) || json_is_string(value)) return BSK_OK;
    return bsk_fail(BSK_EBADMSG, "\"%s\" must be a string", name);
}

static bsk_err get_bytes(const json_t *object, bytes_field field, bsk_buffer *decoded,
                         bsk_bytes *out) {
    bsk_bytes encoded;
    bsk_err err = get_text(object, field.text, out);
    if (!err) err = get_text(object, field.base64, &encoded);
    if (err || !encoded.data) return err;
    if (out->data)
        return bsk_fail(BSK_EBADMSG, "it has both \"%s\" and \"%s\"", field.text, field.base64);
    decoded->size = 0;
    if (!bsk_buffer_reserve(decoded, NULL, encoded.size)) return bsk_no_memory();
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    size_t size = encoded.size; /* Nettle 4 reads the room from it; all versions write the size */
    if (!base64_decode_update(&decoder, &size, decoded->data, encoded.size, encoded.data) ||
        !base64_decode_final(&decoder))
        return bsk_fail(BSK_EBADMSG, "\"%s\" is not base64", field.base64);
    decoded->size = size;
    *out = bsk_buffer_bytes(decoded);
    return BSK_OK;
}

static bsk_err get_string(const json_t *object, const char *name, const char **out) {
    bsk_bytes text;
    bsk_err err = get_text(object, name, &text);
    *out = text.data;
    if (err || !*out || strlen(*out) == text.size) return err;
    return bsk_fail(BSK_EBADMSG, "\"%s\" holds a NUL", name);
}

static bsk_err parse_delay(const char *text, int64_t *out_ms) {
    bsk_err err = parse_duration_ms(text, out_ms);
    if (!err && !*out_ms) *out_ms = BSK_NONE;
    return err;
}

static bsk_err parse_life(const char *text, int64_t *out_ms) {
    bsk_err err = parse_duration_ms(text, out_ms);
    return err || *out_ms ? err : bsk_fail(BSK_EINVAL, "must be more than 0");
}

static bsk_err get_time(const json_t *object, const char *name,
                        bsk_err (*parse)(const char *text, int64_t *out), int64_t *out) {
    const char *text;
    bsk_err err = get_string(object, name, &text);
    if (err || !text) return err;
    return parse(text, out) ? bsk_fail(BSK_EBADMSG, "\"%s\": %s", name, bsk_detail()) : BSK_OK;
}

static bsk_err get_flag(const json_t *object, const char *name, bool *out) {
    const json_t *value = json_object_get(object, name);
    *out = json_is_true(value);
    if (!value || json_is_null(value) || json_is_boolean(value)) return BSK_OK;
    return bsk_fail(BSK_EBADMSG, "\"%s\" must be true or false", name);
}

/* A null is refused, since it could mean either `none` or no expectation. */
static bsk_err get_expect(const json_t *object, append_terms *out) {
    const json_t *value = json_object_get(object, "expect");
    out->has_expect = value != NULL;
    out->expect = (uint64_t)json_integer_value(value);
    if (!value || (json_is_integer(value) && json_integer_value(value) >= 0)) return BSK_OK;
    if (json_is_string(value) && !append_terms_parse_expect(out, json_string_value(value)))
        return BSK_OK;
    return bsk_fail(BSK_EBADMSG, "\"expect\" must be an offset or \"none\"");
}

static bsk_err get_terms(json_message *self) {
    const json_t *object = self->root;
    append_terms *out = &self->terms;
    *out = (append_terms){0};
    bsk_err err = get_bytes(object, id_field, &self->decoded_id, &out->id);
    if (!err && out->id.data && !out->id.size) err = bsk_fail(BSK_EBADMSG, "\"id\" is empty");
    if (!err) err = get_time(object, "delay", parse_delay, &out->delay_ms);
    if (!err) err = get_time(object, "at", parse_term_time, &out->at_ns);
    if (!err) err = get_string(object, "schedule", &out->schedule);
    if (!err) err = get_time(object, "expires", parse_life, &out->expires_ms);
    if (!err) err = get_time(object, "expires_at", parse_term_time, &out->expires_at_ns);
    if (!err) err = get_expect(object, out);
    if (!err) err = get_flag(object, "expired", &self->expired);
    return err ? err : get_flag(object, "delete", &out->deletes);
}

bsk_err message_json_add_header(json_message *self, bsk_header header) {
    if (self->header_count == self->header_capacity) {
        size_t capacity = 2 * self->header_capacity + 8;
        bsk_header *headers = reallocarray(self->headers, capacity, sizeof *headers);
        if (!headers) return bsk_fail(BSK_ENOMEM, "out of memory");
        self->headers = headers;
        self->header_capacity = capacity;
    }
    self->headers[self->header_count++] = header;
    return BSK_OK;
}

static bsk_err get_header(json_message *self, const char *name, const json_t *values) {
    bool repeated = json_is_array(values);
    size_t count = repeated ? json_array_size(values) : 1;
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < count; i++) {
        const json_t *value = repeated ? json_array_get(values, i) : values;
        if (!json_is_string(value))
            return bsk_fail(BSK_EBADMSG, "the header \"%s\" must be a string", name);
        err = message_json_add_header(self, (bsk_header){bsk_text(name), bytes_of(value)});
    }
    return err;
}

static bsk_err get_headers(json_message *self) {
    json_t *headers = json_object_get(self->root, "headers");
    if (headers && !json_is_null(headers) && !json_is_object(headers))
        return bsk_fail(BSK_EBADMSG, "\"headers\" must be an object");
    bsk_err err = BSK_OK;
    for (void *at = json_object_iter(headers); !err && at; at = json_object_iter_next(headers, at))
        err = get_header(self, json_object_iter_key(at), json_object_iter_value(at));
    return err;
}

/* A misspelt field would otherwise be lost in silence. */
static bsk_err check_fields(json_t *object) {
    if (!json_is_object(object)) return bsk_fail(BSK_EBADMSG, "not a JSON object");
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *name = json_object_iter_key(at);
        const char *const *known = known_fields;
        while (*known && strcmp(*known, name) != 0) known++;
        if (!*known) return bsk_fail(BSK_EBADMSG, "unknown field \"%s\"", name);
    }
    return BSK_OK;
}

/* jansson spends up to 200 bytes on a value that takes three of the text, so values are counted
 * first. Each but the outermost follows one of four marks. A message has room for about 13,000
 * headers, of at most three marks each. */
static bsk_err check_value_count(bsk_bytes text) {
    enum { MOST_MARKS = 65536 };
    const char *chars = text.data;
    bool quoted = false;
    for (size_t i = 0, marks = 0; text.size > MOST_MARKS && i < text.size; i++) {
        char c = chars[i];
        if (c == '"') quoted = !quoted;
        else if (quoted) i += c == '\\';
        else if ((c == '[' || c == '{' || c == ',' || c == ':') && ++marks > MOST_MARKS)
            return bsk_fail(BSK_EBADMSG, "it has more JSON values than any message: over %d",
                            MOST_MARKS);
    }
    return BSK_OK;
}

bsk_err message_json_parse(bsk_bytes text, json_message *out) {
    json_error_t error;
    bsk_err err = check_value_count(text);
    if (err) return err;
    json_decref(out->root);
    out->header_count = 0;
    out->root = json_loadb(text.data, text.size,
                           JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &error);
    if (!out->root) return bsk_fail(BSK_EBADMSG, "not JSON: %s", error.text);
    err = check_fields(out->root);
    if (!err) err = get_bytes(out->root, payload_field, &out->decoded_payload, &out->payload);
    if (!err) err = get_bytes(out->root, key_field, &out->decoded_key, &out->key);
    if (!err) err = get_string(out->root, "type", &out->type);
    if (!err) err = get_terms(out);
    out->is_copy = json_object_get(out->root, "offset") != NULL;
    out->sender = bytes_of(json_object_get(out->root, "sender"));
    return err ? err : get_headers(out);
}

void message_json_free(json_message *self) {
    json_decref(self->root);
    bsk_buffer_free(&self->decoded_payload, NULL);
    bsk_buffer_free(&self->decoded_key, NULL);
    bsk_buffer_free(&self->decoded_id, NULL);
    free(self->headers);
    *self = (json_message){0};
}
