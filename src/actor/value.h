/* Copying, dropping, encoding and decoding a value of any message type. */
#ifndef BSK_ACTOR_VALUE_H
#define BSK_ACTOR_VALUE_H

#include "base/proto.h"
#include <busker/message.h>

/* Checks the value, and gives the size of the block that a copy takes. */
static inline bsk_err bsk_value_measure(bsk_msg msg, size_t *size) {
    *size = msg.type->value_size;
    if (!msg.type->proto || !msg.value) return BSK_OK;
    return bsk_proto_measure(msg.type->proto, msg.value, size);
}

bsk_err bsk_value_copy_slowly(bsk_msg measured, void *block);

/* A NULL value gives the type's zero. */
static inline bsk_err bsk_value_copy(bsk_msg measured, void *block) {
    const bsk_type *type = measured.type;
    if (type->proto || type->clone || !measured.value)
        return bsk_value_copy_slowly(measured, block);
    if (type->value_size == sizeof(uint64_t)) memcpy(block, measured.value, sizeof(uint64_t));
    else memcpy(block, measured.value, type->value_size);
    return BSK_OK;
}

static inline void bsk_value_drop(const bsk_type *type, void *value) {
    if (type->drop) type->drop(value);
}

/* A copy in a block of its own, with a reference count that bsk_release lowers. */
bsk_err bsk_shared_new(const bsk_allocator *mem, bsk_msg msg, void **out);
void bsk_shared_ref(const void *shared);

/* For BSK_MESSAGE, when a struct begins with a pointer to a shared value, which may be NULL. */
#define BSK_HOLDS_SHARED_VALUE .clone = bsk_share_first, .drop = bsk_release_first
bsk_err bsk_share_first(void *copy);
void bsk_release_first(void *value);

/* The type's name between nodes, or NULL if it stays local. */
static inline const char *bsk_wire_name(const bsk_type *type) {
    return type->proto ? type->proto->name : type->codec ? type->codec->name : NULL;
}

bsk_err bsk_value_encoded_size(bsk_msg msg, size_t *size);
void bsk_value_encode(bsk_msg sized, uint8_t *out);

/* The value lives in the arena. The caller drops it, then frees the arena. */
bsk_err bsk_value_decode(const bsk_type *type, bsk_bytes wire, bsk_arena *arena, void **out);

#endif
