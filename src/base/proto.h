/* protobuf-c messages: deep copies, and unpacking that hostile bytes cannot abuse. */
#ifndef BSK_BASE_PROTO_H
#define BSK_BASE_PROTO_H

#include "base/memory.h"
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

/* Holds an unpacked message. Only bsk_arena_init need precede its use. */
typedef struct {
    const bsk_allocator *mem;
    void *blocks;
    uint8_t *unused;
    size_t unused_size;
    size_t budget;
    bool exhausted; /* the allocator failed, as against the budget */
    _Alignas(16) uint8_t first[1024];
} bsk_arena;

void bsk_arena_init(bsk_arena *arena, const bsk_allocator *mem);
void *bsk_arena_alloc(bsk_arena *arena, size_t size);
/* A copy that ends in a NUL, or NULL. */
char *bsk_arena_text(bsk_arena *arena, bsk_bytes bytes);
void bsk_arena_free(bsk_arena *arena);

/* BSK_EBADMSG if the bytes are malformed, nest too deeply, or swell out of proportion. */
bsk_err bsk_proto_unpack(const ProtobufCMessageDescriptor *type, bsk_bytes wire, bsk_arena *arena,
                         void **out);

#endif
