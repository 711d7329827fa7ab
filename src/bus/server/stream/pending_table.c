#include "bus/server/stream/pending_table.h"

#include <endian.h>

enum { KEPT_BYTES = 16 << 10 }; /* of the buffer, between writes */

/* In the buffer, the key and the value follow it. */
typedef struct {
    uint32_t key_size, value_size;
    bool erases;
} op_head;

static void add_number(bsk_pending_key *key, uint64_t number) {
    number = htobe64(number);
    memcpy(key->bytes + key->size, &number, sizeof number);
    key->size += sizeof number;
}

bsk_pending_key bsk_pending_prefix(bsk_bytes address, uint64_t generation) {
    bsk_pending_key key = {.size = address.size + 1};
    bsk_put(key.bytes, address);
    add_number(&key, generation);
    return key;
}

bsk_pending_key bsk_pending_key_of(const bsk_pending_key *prefix, char kind, size_t count,
                                   const uint64_t *numbers) {
    bsk_pending_key key = *prefix;
    key.bytes[key.size++] = kind;
    for (size_t i = 0; i < count; i++) add_number(&key, numbers[i]);
    return key;
}

uint64_t bsk_pending_number(bsk_bytes name, size_t index) {
    uint64_t number = 0;
    if (name.size >= (index + 1) * sizeof number)
        memcpy(&number, (const char *)name.data + index * sizeof number, sizeof number);
    return be64toh(number);
}

bsk_err bsk_pending_scan(const bsk_read_env *env, const bsk_pending_key *within,
                         const bsk_pending_key *from, bsk_table_scan scan) {
    scan.table = BSK_PENDING_TABLE;
    scan.prefix = bsk_pending_bytes(within);
    if (from) scan.from = bsk_pending_bytes(from);
    return bsk_scan_table(env->store, env->mem, scan);
}

bsk_err bsk_pending_set(bsk_pending_writes *writes, const bsk_allocator *mem,
                        const bsk_pending_key *key, const ProtobufCMessage *row) {
    size_t value_size = row ? protobuf_c_message_get_packed_size(row) : 0;
    op_head head = {(uint32_t)key->size, (uint32_t)value_size, !row};
    uint8_t *out = bsk_buffer_reserve(&writes->ops, mem, sizeof head + key->size + value_size);
    if (!out) return bsk_no_memory();
    out = bsk_put(bsk_put(out, BSK_KEY(head)), bsk_pending_bytes(key));
    bsk_buffer_end_at(&writes->ops, out + (row ? protobuf_c_message_pack(row, out) : 0));
    return BSK_OK;
}

void bsk_pending_add_to(bsk_pending_writes *writes, bsk_change *change) {
    writes->begun++;
    writes->writing = writes->ops.size;
    if (!writes->writing) return;
    const uint8_t *at = bsk_change_copy(change, bsk_buffer_bytes(&writes->ops)).data;
    if (!at) return;
    for (const uint8_t *end = at + writes->writing; at < end;) {
        op_head head;
        memcpy(&head, at, sizeof head);
        at += sizeof head;
        bsk_change_add(change, (bsk_op){.kind = head.erases ? BSK_OP_ERASE : BSK_OP_PUT,
                                        .name = bsk_text(BSK_PENDING_TABLE),
                                        .key = {at, head.key_size},
                                        .value = {at + head.key_size, head.value_size}});
        at += head.key_size + head.value_size;
    }
}

void bsk_pending_stored(bsk_pending_writes *writes, const bsk_allocator *mem) {
    writes->stored = writes->begun;
    writes->ops.size -= writes->writing;
    if (writes->ops.size)
        memmove(writes->ops.data, writes->ops.data + writes->writing, writes->ops.size);
    else bsk_buffer_clear(&writes->ops, mem, KEPT_BYTES);
    writes->writing = 0;
}
