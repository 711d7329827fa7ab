/* The actor that answers a piece of text with its count. Both programs know its type. */
#ifndef COUNTER_H
#define COUNTER_H

#include "words.pb-c.h"

#include <busker/busker.h>

BSK_EXTERN_MESSAGE(Words__Piece);
BSK_EXTERN_MESSAGE(Words__Count);
BSK_EXTERN_ACTOR(counter, bsk_none);

#endif
