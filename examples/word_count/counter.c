#include "counter.h"

#include <ctype.h>

BSK_PROTO_MESSAGE(Words__Piece, words__piece);
BSK_PROTO_MESSAGE(Words__Count, words__count);

static bsk_err on_piece(bsk_ctx *ctx, bsk_none *none, const Words__Piece *piece) {
    (void)none;
    Words__Count count = WORDS__COUNT__INIT;
    count.bytes = piece->text.len;
    bool inside_word = piece->begins_inside_word;
    for (size_t i = 0; i < piece->text.len; i++) {
        uint8_t byte = piece->text.data[i];
        count.lines += byte == '\n';
        count.words += !inside_word && !isspace(byte);
        inside_word = !isspace(byte);
    }
    return bsk_reply(ctx, BSK_MSG(Words__Count, &count));
}
BSK_ACTOR(counter, bsk_none, (Words__Piece, on_piece));
