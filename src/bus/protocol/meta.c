#include "bus/protocol/meta.h"

#include "base/text.h"
#include "base/wire.h"

enum { KEY = BSK_META_KEY, TYPE = BSK_META_TYPE, HEADERS };
enum { NAME = 1, VALUE, HEADER_FIELDS };

static size_t optional_size(bsk_bytes field) {
    return field.size ? bsk_bytes_field_size(field.size) : 0;
}

static uint8_t *put_optional(uint8_t *out, unsigned number, bsk_bytes field) {
    return field.size ? bsk_put_bytes(out, number, field) : out;
}

static size_t header_size(bsk_header header) {
    return optional_size(header.name) + optional_size(header.value);
}

static bool header_is_valid(bsk_header header) {
    return header.name.size && bsk_is_utf8(header.name) && bsk_is_utf8(header.value);
}

static bsk_err too_big(void) {
    return bsk_fail(BSK_ETOOBIG, "the key, type and headers are past their limit of 64 KiB");
}

bsk_err bsk_meta_measure(const bsk_meta *meta, size_t *size) {
    *size = optional_size(meta->key) + optional_size(meta->type);
    if (meta->key.size > BSK_META_MAX || *size > BSK_META_MAX) return too_big();
    if (!bsk_is_utf8(meta->type)) return bsk_fail(BSK_EINVAL, "the type name is not UTF-8");
    for (size_t i = 0; i < meta->header_count; i++) {
        bsk_header header = meta->headers[i];
        *size += bsk_bytes_field_size(header_size(header));
        if (header.name.size > BSK_META_MAX || header.value.size > BSK_META_MAX ||
            *size > BSK_META_MAX)
            return too_big();
        if (!header_is_valid(header))
            return bsk_fail(BSK_EINVAL, "header %zu has no name, or is not UTF-8", i + 1);
    }
    return BSK_OK;
}

static uint8_t *put_header(uint8_t *out, bsk_header header) {
    out = bsk_put_length(out, HEADERS, header_size(header));
    return put_optional(put_optional(out, NAME, header.name), VALUE, header.value);
}

uint8_t *bsk_meta_put(uint8_t *out, const bsk_meta *measured) {
    out = put_optional(put_optional(out, KEY, measured->key), TYPE, measured->type);
    for (size_t i = 0; i < measured->header_count; i++) out = put_header(out, measured->headers[i]);
    return out;
}

static bool read_header(bsk_bytes encoded, bsk_header *out) {
    bsk_field fields[HEADER_FIELDS];
    bool whole = bsk_read_fields(encoded, fields, HEADER_FIELDS);
    *out = (bsk_header){fields[NAME].bytes, fields[VALUE].bytes};
    return whole;
}

bool bsk_meta_is_valid(bsk_bytes encoded) {
    bsk_reader reader = bsk_reader_of(encoded);
    bsk_header header;
    for (bsk_field field; bsk_read_field(&reader, &field);) {
        if (field.number == TYPE && !bsk_is_utf8(field.bytes)) return false;
        if (field.number == HEADERS &&
            !(read_header(field.bytes, &header) && header_is_valid(header)))
            return false;
    }
    return !reader.broken;
}

static bsk_bytes singular(bsk_bytes encoded, unsigned number) {
    bsk_field fields[HEADERS];
    bsk_read_fields(encoded, fields, HEADERS);
    return fields[number].bytes.size ? fields[number].bytes : bsk_text("");
}

bsk_bytes bsk_meta_key(bsk_bytes encoded) {
    return singular(encoded, KEY);
}

bsk_bytes bsk_meta_type(bsk_bytes encoded) {
    return singular(encoded, TYPE);
}

bool bsk_meta_next_header(bsk_bytes encoded, size_t *cursor, bsk_header *out) {
    if (*cursor >= encoded.size) return false;
    bsk_reader reader = {(const uint8_t *)encoded.data + *cursor, encoded.size - *cursor, false};
    for (bsk_field field; bsk_read_field(&reader, &field);) {
        *cursor = encoded.size - reader.left;
        if (field.number == HEADERS) return read_header(field.bytes, out);
    }
    return false;
}

bsk_bytes bsk_meta_before(bsk_bytes encoded, const char *header) {
    bsk_reader reader = bsk_reader_of(encoded);
    bsk_bytes before = encoded;
    bsk_field field;
    for (size_t at = 0; bsk_read_field(&reader, &field); at = encoded.size - reader.left) {
        bsk_header each;
        if (field.number == HEADERS && read_header(field.bytes, &each) &&
            bsk_bytes_equal(each.name, bsk_text(header)))
            before.size = at;
    }
    return before;
}
