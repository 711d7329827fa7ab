#include "base/buffer.h"

#include "base/options.h"

enum { SMALLEST = 128 };

bool bsk_buffer_grow(bsk_buffer *buffer, const bsk_allocator *mem, size_t more) {
    if (more > SIZE_MAX / 4 || buffer->size > SIZE_MAX / 4) return false;
    size_t capacity = buffer->size + BSK_MAX(more, buffer->size) + SMALLEST;
    uint8_t *data = bsk_resize(mem, buffer->data, capacity);
    if (!data) return false;
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

bsk_err bsk_buffer_append(bsk_buffer *buffer, const bsk_allocator *mem, bsk_bytes bytes) {
    uint8_t *end = bsk_buffer_reserve(buffer, mem, bytes.size);
    if (!end) return bsk_no_memory();
    bsk_buffer_end_at(buffer, bsk_put(end, bytes));
    return BSK_OK;
}

bsk_err bsk_buffer_append_all(bsk_buffer *buffer, const bsk_allocator *mem, const bsk_bytes *parts,
                              size_t count) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++) size += parts[i].size;
    uint8_t *end = bsk_buffer_reserve(buffer, mem, size);
    if (!end) return bsk_no_memory();
    for (size_t i = 0; i < count; i++) end = bsk_put(end, parts[i]);
    bsk_buffer_end_at(buffer, end);
    return BSK_OK;
}

void bsk_buffer_clear(bsk_buffer *buffer, const bsk_allocator *mem, size_t keep) {
    buffer->size = 0;
    if (buffer->capacity <= keep) return;
    bsk_free(mem, buffer->data);
    *buffer = (bsk_buffer){0};
}
