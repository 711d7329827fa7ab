/* Values of sample.proto, honest and hostile. */
#ifndef SUPPORT_TREES_H
#define SUPPORT_TREES_H

#include "support/sample.pb-c.h"

#include <busker/message.h>

BSK_EXTERN_MESSAGE(Sample__Tree);
BSK_EXTERN_MESSAGE(Sample__Letter);

/* A tree with every kind of field, and an unknown one. Free it with tree_free. */
Sample__Tree *tree_new(void);
void tree_free(Sample__Tree *tree);
bool tree_is_like_new(const Sample__Tree *tree);

/* Encoded trees, written into the end of `room`: one whose trunks nest `depth` deep, and one that
 * repeats its trunk for as long as there is room, which protobuf-c merges in quadratic time. */
bsk_bytes tree_nested(uint8_t *room, size_t size, int depth);
bsk_bytes tree_repeating(uint8_t *room, size_t size);

#endif
