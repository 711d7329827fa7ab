#include "program/buffer.h"

#include <stdlib.h>

bsk_err buffer_reserve(buffer *self, size_t more) {
    if (self->data && more <= self->capacity - self->size) return BSK_OK;
    bool fits = more < SIZE_MAX / 2 && self->size < SIZE_MAX / 4;
    size_t capacity = 2 * self->size + more + 1;
    char *data = fits ? realloc(self->data, capacity) : NULL;
    if (!data) {
        bsk_fail(BSK_ENOMEM, "out of memory");
        return BSK_ENOMEM;
    }
    self->data = data;
    self->capacity = capacity;
    return BSK_OK;
}

bsk_err buffer_append(buffer *self, bsk_bytes bytes) {
    bsk_err err = buffer_reserve(self, bytes.size);
    if (err || !bytes.size) return err;
    memcpy(self->data + self->size, bytes.data, bytes.size);
    self->size += bytes.size;
    return BSK_OK;
}

void buffer_free(buffer *self) {
    free(self->data);
    *self = (buffer){0};
}
