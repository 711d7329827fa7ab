/* src/base holds what every other folder uses: errors, memory, containers, clocks and protobuf
 * helpers. It uses only the public headers. It runs on its caller's thread, and a container is not
 * thread-safe unless it says so. The engines and programs link a copy of it, so no file but error.c
 * may keep state that the copies would have to share.
 *
 * This header is allocation through the host's allocator. NULL means that there is no memory. */
#ifndef BSK_BASE_MEMORY_H
#define BSK_BASE_MEMORY_H

#include "base/error.h"
#include <busker/bytes.h>

#define BSK_CONTAINER(pointer, T, member) ((T *)(void *)((char *)(pointer)-offsetof(T, member)))
#define BSK_COUNT_OF(array) (sizeof(array) / sizeof *(array))

static inline size_t bsk_align_up(size_t size) {
    return (size + 15) & ~(size_t)15;
}

/* In each of these, a NULL or zeroed allocator means malloc. */
void *bsk_resize(const bsk_allocator *mem, void *block, size_t size);
void *bsk_alloc(const bsk_allocator *mem, size_t size);
void *bsk_zalloc(const bsk_allocator *mem, size_t size);
void bsk_free(const bsk_allocator *mem, void *block);

/* A copy that ends in a NUL. */
char *bsk_duplicate(const bsk_allocator *mem, bsk_bytes bytes);

/* Copies, and returns the end of the copy. Unlike memcpy, it takes a NULL of no bytes. */
static inline uint8_t *bsk_put(void *out, bsk_bytes bytes) {
    if (bytes.size) memcpy(out, bytes.data, bytes.size);
    return (uint8_t *)out + bytes.size;
}

#endif
