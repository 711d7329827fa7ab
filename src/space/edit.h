/* An edit, as a command and as an event: its changes, kept as the bytes that space.proto gives. */
#ifndef BSK_SPACE_EDIT_H
#define BSK_SPACE_EDIT_H

#include "base/buffer.h"
#include <busker/space.h>

typedef struct {
    bsk_buf *changes;
} bsk_edit_space, bsk_space_edited;
BSK_EXTERN_MESSAGE(bsk_edit_space);
BSK_EXTERN_MESSAGE(bsk_space_edited);

/* Checks a user's changes and encodes them. */
bsk_err bsk_changes_encode(const bsk_allocator *mem, const bsk_space_change *changes, size_t count,
                           bsk_buf **out);

/* Encodes one more change, which must be valid. */
bsk_err bsk_changes_append(bsk_buffer *changes, const bsk_allocator *mem,
                           const bsk_space_change *change);

/* BSK_EINVAL, saying why, unless bsk_next_change gives a valid edit and stops only at its end. */
bsk_err bsk_changes_check(bsk_bytes changes);

#endif
