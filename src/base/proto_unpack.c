#include "base/options.h"
#include "base/proto.h"
#include "base/wire.h"

/* Besides a struct for each sub-message, honest messages swell up to 68 times. A sub-message sent
 * over and over is merged in quadratic time and memory, so a budget on memory bounds both. */
enum { SWELLING = 80, SWELLING_LIMIT = 256 << 20, SLACK = 64 << 10 };

static void *allocate(void *arena, size_t size) {
    return bsk_arena_alloc(arena, size);
}

static void keep(void *arena, void *block) {
    (void)arena;
    (void)block;
}

/* protobuf-c recurses with no limit, so the depth is checked first. On the way, this adds up
 * the sizes of the structs that it will need. */
static bool is_shallow(const ProtobufCMessageDescriptor *type, bsk_bytes wire, int depth,
                       uint64_t *struct_bytes) {
    if (depth > BSK_PROTO_MAX_DEPTH) return false;
    *struct_bytes += type->sizeof_message;
    bsk_reader reader = bsk_reader_of(wire);
    for (bsk_field field; bsk_read_field(&reader, &field);) {
        if (!field.bytes.data) continue;
        const ProtobufCFieldDescriptor *known =
            protobuf_c_message_descriptor_get_field(type, field.number);
        if (known && known->type == PROTOBUF_C_TYPE_MESSAGE &&
            !is_shallow(known->descriptor, field.bytes, depth + 1, struct_bytes))
            return false;
    }
    return !reader.broken;
}

bsk_err bsk_proto_unpack(const ProtobufCMessageDescriptor *type, bsk_bytes wire, bsk_arena *arena,
                         void **out) {
    *out = NULL;
    uint64_t swelling = (uint64_t)wire.size * SWELLING;
    if (!is_shallow(type, wire, 1, &swelling))
        return bsk_fail(BSK_EBADMSG, "a %s is malformed or nests too deeply", type->name);
    arena->budget = SLACK + wire.size + (size_t)BSK_MIN(swelling, SWELLING_LIMIT);
    ProtobufCAllocator allocator = {allocate, keep, arena};
    *out = protobuf_c_message_unpack(type, &allocator, wire.size, wire.data);
    arena->budget = SIZE_MAX / 2;
    if (*out) return BSK_OK;
    if (arena->exhausted) return bsk_no_memory();
    return bsk_fail(BSK_EBADMSG, "a %s is malformed or swells too much", type->name);
}
