#include "base/memory.h"

#include <stdlib.h>

void *bsk_resize(const bsk_allocator *mem, void *block, size_t size) {
    if (size == 0) size = 1;
    return mem && mem->resize ? mem->resize(mem->user, block, size) : realloc(block, size);
}

void *bsk_alloc(const bsk_allocator *mem, size_t size) {
    return bsk_resize(mem, NULL, size);
}

void *bsk_zalloc(const bsk_allocator *mem, size_t size) {
    void *block = bsk_alloc(mem, size);
    return block ? memset(block, 0, size) : NULL;
}

void bsk_free(const bsk_allocator *mem, void *block) {
    if (!block) return;
    if (mem && mem->resize) mem->resize(mem->user, block, 0);
    else free(block);
}

char *bsk_duplicate(const bsk_allocator *mem, bsk_bytes bytes) {
    char *copy = bsk_alloc(mem, bytes.size + 1);
    if (copy) *bsk_put(copy, bytes) = '\0';
    return copy;
}
