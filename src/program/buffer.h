/* Bytes that grow. Start from a zeroed buffer. */
#ifndef PROGRAM_BUFFER_H
#define PROGRAM_BUFFER_H

#include <busker/bytes.h>

typedef struct {
    char *data;
    size_t size;
    size_t capacity;
} buffer;

/* Makes room for `more` bytes after data + size. */
bsk_err buffer_reserve(buffer *self, size_t more);

bsk_err buffer_append(buffer *self, bsk_bytes bytes);
void buffer_free(buffer *self);

static inline bsk_bytes buffer_bytes(const buffer *self) {
    return (bsk_bytes){self->data, self->size};
}

#endif
