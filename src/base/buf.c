#include "base/memory.h"
#include "base/sync.h"

struct bsk_buf {
    bsk_refs refs;
    bsk_allocator mem; /* a copy, as the block may outlive whoever made it */
    size_t size;
    _Alignas(16) uint8_t data[];
};

bsk_err bsk_buf_new(const bsk_allocator *allocator, bsk_bytes bytes, bsk_buf **out) {
    bsk_buf *buf =
        bytes.size < SIZE_MAX / 2 ? bsk_alloc(allocator, sizeof *buf + bytes.size + 1) : NULL;
    *out = buf;
    if (!buf) return bsk_no_memory();
    atomic_init(&buf->refs, 1);
    buf->mem = allocator ? *allocator : (bsk_allocator){0};
    buf->size = bytes.size;
    *bsk_put(buf->data, bytes) = '\0';
    return BSK_OK;
}

bsk_bytes bsk_buf_bytes(const bsk_buf *buf) {
    return buf ? (bsk_bytes){buf->data, buf->size} : (bsk_bytes){"", 0};
}

bsk_buf *bsk_buf_ref(bsk_buf *buf) {
    if (buf) bsk_refs_take(&buf->refs);
    return buf;
}

void bsk_buf_unref(bsk_buf *buf) {
    if (!buf || !bsk_refs_drop(&buf->refs)) return;
    bsk_allocator mem = buf->mem;
    bsk_free(&mem, buf);
}
