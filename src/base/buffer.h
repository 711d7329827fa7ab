/* Bytes that grow at the end. Zeroed, it is empty. */
#ifndef BSK_BASE_BUFFER_H
#define BSK_BASE_BUFFER_H

#include "base/memory.h"

typedef struct {
    uint8_t *data;
    size_t size;
    size_t capacity;
} bsk_buffer;

bool bsk_buffer_grow(bsk_buffer *buffer, const bsk_allocator *mem, size_t more);

/* Where `more` bytes can be written, or NULL. The caller adds what it wrote to `size`. */
static inline uint8_t *bsk_buffer_reserve(bsk_buffer *buffer, const bsk_allocator *mem,
                                          size_t more) {
    bool fits = buffer->data && buffer->capacity - buffer->size >= more;
    return fits || bsk_buffer_grow(buffer, mem, more) ? buffer->data + buffer->size : NULL;
}

/* Ends the bytes where writing stopped. */
static inline void bsk_buffer_end_at(bsk_buffer *buffer, const uint8_t *end) {
    buffer->size = (size_t)(end - buffer->data);
}

static inline bsk_bytes bsk_buffer_bytes(const bsk_buffer *buffer) {
    return (bsk_bytes){buffer->data, buffer->size};
}

bsk_err bsk_buffer_append(bsk_buffer *buffer, const bsk_allocator *mem, bsk_bytes bytes);

/* Appends all of the parts, or none. */
bsk_err bsk_buffer_append_all(bsk_buffer *buffer, const bsk_allocator *mem, const bsk_bytes *parts,
                              size_t count);

/* Empties it, and keeps its memory only if that is at most `keep` bytes. */
void bsk_buffer_clear(bsk_buffer *buffer, const bsk_allocator *mem, size_t keep);

static inline void bsk_buffer_free(bsk_buffer *buffer, const bsk_allocator *mem) {
    bsk_buffer_clear(buffer, mem, 0);
}

#endif
