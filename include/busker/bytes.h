/* Runs of bytes: borrowed views, and blocks shared by reference count. */
#ifndef BUSKER_BYTES_H
#define BUSKER_BYTES_H

#include <busker/error.h>
#include <busker/host.h>
#include <string.h>

/* A view of someone else's bytes. They need not end in NUL. */
typedef struct {
    const void *data;
    size_t size;
} bsk_bytes;

static inline bsk_bytes bsk_text(const char *text) {
    return BSK_LITERAL_(bsk_bytes, text, text ? strlen(text) : 0);
}

static inline bool bsk_bytes_equal(bsk_bytes a, bsk_bytes b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

/* Immutable bytes with a reference count. A message that holds one, with a clone that takes a
 * reference and a drop that gives it back, crosses between actors without being copied. */
typedef struct bsk_buf bsk_buf;

/* Copies bytes into a new block, followed by a NUL that its size does not count.
 * Owner: the caller has one reference. The allocator may be NULL. */
BSK_API bsk_err bsk_buf_new(const bsk_allocator *allocator, bsk_bytes bytes, bsk_buf **out);

/* Owner: the block; valid while a reference to it is held. */
BSK_API bsk_bytes bsk_buf_bytes(const bsk_buf *buf);

/* Ref returns its argument. The last unref frees the block. */
BSK_API bsk_buf *bsk_buf_ref(bsk_buf *buf);
BSK_API void bsk_buf_unref(bsk_buf *buf);

#endif
