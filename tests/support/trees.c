#include "support/trees.h"

#include "base/wire.h"
#include "support/check.h"

BSK_PROTO_MESSAGE(Sample__Tree, sample__tree);
BSK_PROTO_MESSAGE(Sample__Letter, sample__letter);

enum { TRUNK = 2 };

static const char full_tree[] = "\x0a\x03oak"                 /* label */
                                "\x12\x06\x3a\x04pear"        /* a trunk with a name */
                                "\x1a\x00\x1a\x03\x0a\x01x"   /* an empty branch, and another */
                                "\x22\x00\x22\x03old"         /* tags */
                                "\x2a\x03\x01\x80\x01"        /* numbers */
                                "\x32\x02\x00\xff\x32\x00"    /* blobs */
                                "\x42\x07\x10\x07\x1a\x03xyz" /* a letter */
                                "\x7a\x03new";                /* field 15, unknown */
enum { FULL_TREE_SIZE = sizeof full_tree - 1 };

Sample__Tree *tree_new(void) {
    Sample__Tree *tree = sample__tree__unpack(NULL, FULL_TREE_SIZE, (const uint8_t *)full_tree);
    if (!tree) fail_at(HERE, "the sample tree does not unpack");
    return tree;
}

void tree_free(Sample__Tree *tree) {
    sample__tree__free_unpacked(tree, NULL);
}

bool tree_is_like_new(const Sample__Tree *tree) {
    uint8_t wire[FULL_TREE_SIZE];
    if (sample__tree__get_packed_size(tree) != sizeof wire) return false;
    sample__tree__pack(tree, wire);
    return memcmp(wire, full_tree, sizeof wire) == 0;
}

bsk_bytes tree_nested(uint8_t *room, size_t size, int depth) {
    size_t used = 0;
    for (int level = 1; level < depth; level++) {
        size_t wrapped = bsk_bytes_field_size(used);
        if (wrapped > size) fail_at(HERE, "no room for %d levels", depth);
        bsk_put_length(room + size - wrapped, TRUNK, used);
        used = wrapped;
    }
    return (bsk_bytes){room + size - used, used};
}

bsk_bytes tree_repeating(uint8_t *room, size_t size) {
    static const uint8_t trunk_with_a_number[] = {0x12, 0x02, 0x28, 0x01};
    size_t used = 0;
    while (size - used >= sizeof trunk_with_a_number) {
        used += sizeof trunk_with_a_number;
        memcpy(room + size - used, trunk_with_a_number, sizeof trunk_with_a_number);
    }
    return (bsk_bytes){room + size - used, used};
}
