/* protobuf-c messages: deep copies, and unpacking that hostile bytes cannot abuse. */
#ifndef BSK_BASE_PROTO_H
#define BSK_BASE_PROTO_H

#include "base/arena.h"
#include <protobuf-c/protobuf-c.h>

enum { BSK_PROTO_MAX_DEPTH = 64 };

static inline bsk_bytes bsk_from_proto(ProtobufCBinaryData field) {
    return (bsk_bytes){field.data, field.len};
}

/* protobuf-c has no const, but packing and copying only read. */
static inline ProtobufCBinaryData bsk_to_proto(bsk_bytes bytes) {
    return (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
}

/* Checks a user's message, and gives the size of the one block that a deep copy takes. */
bsk_err bsk_proto_measure(const ProtobufCMessageDescriptor *type, const ProtobufCMessage *message,
                          size_t *size);
void bsk_proto_copy(const ProtobufCMessage *measured, void *block);

/* BSK_EBADMSG if the bytes are malformed, nest too deeply, or swell out of proportion. */
bsk_err bsk_proto_unpack(const ProtobufCMessageDescriptor *type, bsk_bytes wire, bsk_arena *arena,
                         void **out);

#endif
