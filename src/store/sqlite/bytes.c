#include "store/sqlite/bytes.h"

#include <endian.h>
#include <stdlib.h>
#include <xxhash.h>

void *bsk_sql_resize(const bsk_allocator *mem, void *block, size_t size) {
    if (!block && !size) return NULL;
    if (mem->resize) return mem->resize(mem->user, block, size);
    if (size) return realloc(block, size);
    free(block);
    return NULL;
}

bsk_err bsk_sql_buffer_add(bsk_sql_buffer *buffer, const bsk_bytes *parts, size_t count) {
    size_t needed = buffer->size;
    for (size_t i = 0; i < count; i++) needed += parts[i].size;
    if (needed > buffer->capacity) {
        size_t capacity = needed + buffer->size + 64;
        uint8_t *data =
            bsk_sql_resize(buffer->mem, buffer->borrowed ? NULL : buffer->data, capacity);
        if (!data) return bsk_fail(BSK_ENOMEM, "out of memory");
        if (buffer->borrowed) memcpy(data, buffer->data, buffer->size);
        buffer->borrowed = false;
        buffer->data = data;
        buffer->capacity = capacity;
    }
    for (size_t i = 0; i < count; i++) {
        if (parts[i].size) memcpy(buffer->data + buffer->size, parts[i].data, parts[i].size);
        buffer->size += parts[i].size;
    }
    return BSK_OK;
}

void bsk_sql_buffer_free(bsk_sql_buffer *buffer) {
    if (!buffer->borrowed) bsk_sql_resize(buffer->mem, buffer->data, 0);
    *buffer = (bsk_sql_buffer){.mem = buffer->mem};
}

void bsk_sql_swap(uint64_t *numbers, size_t count) {
    for (size_t i = 0; i < count; i++) numbers[i] = htole64(numbers[i]);
}

uint64_t bsk_sql_sum(bsk_bytes bytes, uint64_t seed) {
    return XXH3_64bits_withSeed(bytes.data, bytes.size, seed);
}
