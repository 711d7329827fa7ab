#include "fuzz/driver/fuzz.h"

#include <stdlib.h>

/* Each block is its own allocation, of the exact size, so that ASan sees an overrun. */
static void **blocks;
static size_t block_count, block_room;

void *scratch(size_t size) {
    if (block_count == block_room) {
        block_room = 2 * block_room + 64;
        void **more = reallocarray(blocks, block_room, sizeof *blocks);
        if (!more) abort();
        blocks = more;
    }
    void *block = malloc(size + !size);
    if (!block) abort();
    return blocks[block_count++] = block;
}

char *scratch_text(bsk_bytes bytes) {
    char *text = scratch(bytes.size + 1);
    *bsk_put(text, bytes) = 0;
    return text;
}

void scratch_clear(void) {
    while (block_count) free(blocks[--block_count]);
}

static void *lend(void *unused, size_t size) {
    (void)unused;
    return scratch(size);
}

static void leave(void *unused, void *block) {
    (void)unused, (void)block;
}

void *unpack(const ProtobufCMessageDescriptor *type, bsk_bytes wire) {
    return protobuf_c_message_unpack(type, &(ProtobufCAllocator){lend, leave, NULL}, wire.size,
                                     wire.data);
}

ProtobufCBinaryData pack(const void *message) {
    uint8_t *wire = scratch(protobuf_c_message_get_packed_size(message));
    return (ProtobufCBinaryData){protobuf_c_message_pack(message, wire), wire};
}

const Fuzz__Script *script_of(bsk_bytes input) {
    static const Fuzz__Script empty = FUZZ__SCRIPT__INIT;
    const Fuzz__Script *script = unpack(&fuzz__script__descriptor, input);
    return script ? script : &empty;
}

bsk_bytes pack_script(Fuzz__Step **steps, size_t count) {
    return bsk_from_proto(
        pack(MESSAGE_OF(Fuzz__Script, fuzz__script__descriptor, .n_steps = count, .steps = steps)));
}

world *fuzz_world(void) {
    static world w;
    world_begin(&w, true, 1);
    return &w;
}

void assert_same_bytes(bsk_bytes got, bsk_bytes wanted) {
    assert_int_equal(got.size, wanted.size);
    assert_true(bsk_bytes_equal(got, wanted));
}
