/* Protobuf fields, read and written in place. protobuf-c copies every bytes field that it unpacks,
 * so the few messages that carry payloads use this instead. */
#ifndef BSK_BASE_WIRE_H
#define BSK_BASE_WIRE_H

#include "base/memory.h"

enum { BSK_WIRE_VARINT = 0, BSK_WIRE_FIXED64 = 1, BSK_WIRE_BYTES = 2, BSK_WIRE_FIXED32 = 5 };

/* The most that a field numbered below 16 takes, apart from its bytes. */
enum { BSK_FIELD_MAX = 11 };

typedef struct {
    const uint8_t *at;
    size_t left;
    bool broken; /* reading stopped at something malformed, not at the end */
} bsk_reader;

/* Of `value` and `bytes`, the one that the field's wire type does not have is empty. */
typedef struct {
    uint32_t number;
    uint64_t value;
    bsk_bytes bytes;
} bsk_field;

static inline bsk_reader bsk_reader_of(bsk_bytes bytes) {
    return (bsk_reader){bytes.data, bytes.size, false};
}

static inline bool bsk_reader_break(bsk_reader *reader) {
    *reader = (bsk_reader){.broken = true};
    return false;
}

static inline bool bsk_read_varint(bsk_reader *reader, uint64_t *out) {
    uint64_t value = 0;
    *out = 0;
    for (unsigned shift = 0; shift < 64 && reader->left > 0; shift += 7) {
        uint8_t byte = *reader->at++;
        reader->left--;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            *out = value;
            return true;
        }
    }
    return bsk_reader_break(reader);
}

static inline bool bsk_read_bytes(bsk_reader *reader, uint64_t size, bsk_bytes *out) {
    if (size > reader->left) return bsk_reader_break(reader);
    *out = (bsk_bytes){reader->at, (size_t)size};
    reader->at += size;
    reader->left -= (size_t)size;
    return true;
}

/* False at the end, and if the reader breaks. Fixed-width fields come out empty. */
static inline bool bsk_read_field(bsk_reader *reader, bsk_field *field) {
    uint64_t tag, size;
    bsk_bytes skipped;
    if (reader->left == 0 || !bsk_read_varint(reader, &tag)) return false;
    if (tag >> 3 == 0 || tag > UINT32_MAX) return bsk_reader_break(reader);
    *field = (bsk_field){.number = (uint32_t)(tag >> 3)};
    switch (tag & 7) {
    case BSK_WIRE_VARINT: return bsk_read_varint(reader, &field->value);
    case BSK_WIRE_BYTES:
        return bsk_read_varint(reader, &size) && bsk_read_bytes(reader, size, &field->bytes);
    case BSK_WIRE_FIXED64: return bsk_read_bytes(reader, 8, &skipped);
    case BSK_WIRE_FIXED32: return bsk_read_bytes(reader, 4, &skipped);
    default: return bsk_reader_break(reader);
    }
}

/* Reads a message of singular fields into fields[number], skipping numbers of `count` and over. */
static inline bool bsk_read_fields(bsk_bytes message, bsk_field *fields, size_t count) {
    memset(fields, 0, count * sizeof *fields);
    bsk_reader reader = bsk_reader_of(message);
    for (bsk_field field; bsk_read_field(&reader, &field);)
        if (field.number < count) fields[field.number] = field;
    return !reader.broken;
}

/* The writers return the end of what they wrote, and take field numbers below 16. */

static inline size_t bsk_varint_size(uint64_t value) {
    return (size_t)(70 - __builtin_clzll(value | 1)) / 7;
}

static inline uint8_t *bsk_put_varint(uint8_t *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7) *out++ = (uint8_t)(value | 0x80);
    *out = (uint8_t)value;
    return out + 1;
}

/* As proto3 does, these leave out a zero. */
static inline size_t bsk_number_size(uint64_t value) {
    return value ? 1 + bsk_varint_size(value) : 0;
}

static inline uint8_t *bsk_put_number(uint8_t *out, unsigned number, uint64_t value) {
    if (value == 0) return out;
    *out = (uint8_t)(number << 3 | BSK_WIRE_VARINT);
    return bsk_put_varint(out + 1, value);
}

static inline size_t bsk_bytes_field_size(size_t size) {
    return 1 + bsk_varint_size(size) + size;
}

/* Begins a field whose `size` bytes the caller writes next. */
static inline uint8_t *bsk_put_length(uint8_t *out, unsigned number, size_t size) {
    *out = (uint8_t)(number << 3 | BSK_WIRE_BYTES);
    return bsk_put_varint(out + 1, size);
}

static inline uint8_t *bsk_put_bytes(uint8_t *out, unsigned number, bsk_bytes bytes) {
    return bsk_put(bsk_put_length(out, number, bytes.size), bytes);
}

#endif
