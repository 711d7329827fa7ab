#include "actor/value.h"

#include "base/sync.h"

BSK_MESSAGE(bsk_none);

typedef struct {
    bsk_refs refs;
    bsk_allocator mem;
    const bsk_type *type;
    _Alignas(16) uint8_t value[];
} shared_value;

bsk_err bsk_value_copy_slowly(bsk_msg measured, void *block) {
    const bsk_type *type = measured.type;
    if (type->proto) {
        if (measured.value) bsk_proto_copy(measured.value, block);
        else protobuf_c_message_init(type->proto, block);
    } else if (measured.value) {
        memcpy(block, measured.value, type->value_size);
        if (type->clone) return type->clone(block);
    } else {
        memset(block, 0, type->value_size);
    }
    return BSK_OK;
}

bsk_err bsk_shared_new(const bsk_allocator *mem, bsk_msg msg, void **out) {
    *out = NULL;
    size_t size;
    bsk_err err = bsk_value_measure(msg, &size);
    if (err) return err;
    shared_value *made = bsk_alloc(mem, sizeof *made + size);
    if (!made) return bsk_no_memory();
    atomic_init(&made->refs, 1);
    made->mem = *mem;
    made->type = msg.type;
    err = bsk_value_copy(msg, made->value);
    if (err) bsk_free(mem, made);
    else *out = made->value;
    return err;
}

void bsk_shared_ref(const void *shared) {
    bsk_refs_take(&BSK_CONTAINER(shared, shared_value, value)->refs);
}

void bsk_release(void *value) {
    if (!value) return;
    shared_value *held = BSK_CONTAINER(value, shared_value, value);
    if (!bsk_refs_drop(&held->refs)) return;
    bsk_value_drop(held->type, value);
    bsk_allocator mem = held->mem;
    bsk_free(&mem, held);
}

static void *first_pointer(const void *value) {
    void *shared;
    memcpy(&shared, value, sizeof shared);
    return shared;
}

bsk_err bsk_share_first(void *copy) {
    if (first_pointer(copy)) bsk_shared_ref(first_pointer(copy));
    return BSK_OK;
}

void bsk_release_first(void *value) {
    bsk_release(first_pointer(value));
}

bsk_err bsk_value_encoded_size(bsk_msg msg, size_t *size) {
    *size = 0;
    if (!bsk_wire_name(msg.type))
        return bsk_fail(BSK_EINVAL, "%s has no codec, so it cannot go to another node",
                        msg.type->name);
    bsk_err err = bsk_value_measure(msg, size);
    if (err) return err;
    *size = msg.type->proto ? protobuf_c_message_get_packed_size(msg.value)
                            : msg.type->codec->size(msg.value);
    return BSK_OK;
}

void bsk_value_encode(bsk_msg sized, uint8_t *out) {
    if (sized.type->proto) protobuf_c_message_pack(sized.value, out);
    else sized.type->codec->encode(sized.value, out);
}

bsk_err bsk_value_decode(const bsk_type *type, bsk_bytes wire, bsk_arena *arena, void **out) {
    if (type->proto) return bsk_proto_unpack(type->proto, wire, arena, out);
    *out = bsk_arena_alloc(arena, type->value_size);
    if (!*out) return bsk_no_memory();
    memset(*out, 0, type->value_size);
    return type->codec->decode(wire, arena->mem, *out);
}
