/* Memory, and numbers as the store keeps them. */
#ifndef BSK_SQLITE_BYTES_H
#define BSK_SQLITE_BYTES_H

#include <busker/bytes.h>

/* As bsk_allocator's resize, with malloc for a zeroed one. */
void *bsk_sql_resize(const bsk_allocator *mem, void *block, size_t size);

typedef struct {
    const bsk_allocator *mem;
    uint8_t *data;
    size_t size, capacity;
    bool borrowed; /* the data is in space that its maker lent, until it outgrows that */
} bsk_sql_buffer;

/* Appends all of the parts, or none. */
bsk_err bsk_sql_buffer_add(bsk_sql_buffer *buffer, const bsk_bytes *parts, size_t count);
void bsk_sql_buffer_free(bsk_sql_buffer *buffer);

/* Converts between the host's byte order and little-endian, either way. */
void bsk_sql_swap(uint64_t *numbers, size_t count);

uint64_t bsk_sql_sum(bsk_bytes bytes, uint64_t seed);

#endif
