/* Messages in columns, shared by reference and never changed. All that the bus moves is a slice of
 * one. They are one producer's, unless the mail is a Bundle or a Deliver with addresses. */
#ifndef BSK_BUS_PROTOCOL_BATCH_H
#define BSK_BUS_PROTOCOL_BATCH_H

#include "actor/internal.h"
#include "base/buffer.h"
#include "base/sync.h"
#include "bus/protocol/meta.h"

enum {
    BSK_BATCH_BYTES = 128 << 10, /* a batch is full at this, but may end in one larger message */
    BSK_BATCH_MESSAGES = 1 << 16,
    /* What bookkeeping is reckoned to take of a window. */
    BSK_MESSAGE_COST = 24,
    BSK_SLICE_COST = 256,
};

/* Where a message's meta and its payload begin. It ends where the next begins. */
typedef struct {
    uint32_t meta, payload;
} bsk_extent;

typedef struct {
    bsk_refs refs;
    const bsk_allocator *mem;
    uint32_t count;
    uint32_t largest_payload;
    bool has_meta;
    char sender[BSK_SENDER_MAX + 1]; /* a channel sets it, before the batch is shared */
    bsk_buf *producer;               /* its name, or NULL; set before the batch is shared too */
    int64_t expires_ms;              /* since 1970, or 0; only a stream sets it and reads it */
    uint8_t *data;
    bsk_extent extents[]; /* count + 1 */
} bsk_batch;

typedef struct {
    bsk_batch *batch;
    uint32_t first, count;
} bsk_slice;

static inline bsk_batch *bsk_batch_ref(bsk_batch *batch) {
    if (batch) bsk_refs_take(&batch->refs);
    return batch;
}

void bsk_batch_unref(bsk_batch *batch);

/* Checks and copies a producer's name. An empty one gives NULL. */
bsk_err bsk_producer_name_new(const bsk_allocator *mem, bsk_bytes name, bsk_buf **out);
void bsk_batch_set_producer(bsk_batch *batch, bsk_buf *name);

static inline bsk_bytes bsk_batch_payload(const bsk_batch *batch, uint32_t index) {
    const bsk_extent *at = &batch->extents[index];
    return (bsk_bytes){batch->data + at->payload, at[1].meta - at->payload};
}

static inline bsk_bytes bsk_batch_meta(const bsk_batch *batch, uint32_t index) {
    const bsk_extent *at = &batch->extents[index];
    return (bsk_bytes){batch->data + at->meta, at->payload - at->meta};
}

static inline bsk_slice bsk_whole(bsk_batch *batch) {
    return (bsk_slice){batch, 0, batch->count};
}

/* It shares the slice's reference. */
static inline bsk_slice bsk_subslice(bsk_slice slice, uint64_t skip, uint64_t count) {
    return (bsk_slice){slice.batch, slice.first + (uint32_t)skip, (uint32_t)count};
}

static inline bsk_bytes bsk_slice_data(bsk_slice slice) {
    const bsk_extent *at = &slice.batch->extents[slice.first];
    return (bsk_bytes){slice.batch->data + at->meta, at[slice.count].meta - at->meta};
}

/* What its messages take of a window, however they are sliced. */
static inline size_t bsk_slice_weight(bsk_slice slice) {
    return bsk_slice_data(slice).size + (size_t)slice.count * BSK_MESSAGE_COST;
}

/* How many of its first messages weigh no more than `room`; always at least one. */
uint32_t bsk_slice_fitting(bsk_slice slice, size_t room);

/* As the Batch of proto/busker/v1/bus.proto. */
size_t bsk_slice_encoded_size(bsk_slice slice);
uint8_t *bsk_slice_encode(uint8_t *out, bsk_slice slice);
bsk_err bsk_batch_decode(const bsk_allocator *mem, bsk_bytes wire, bsk_batch **out);

bsk_bytes bsk_batch_sender_in(bsk_bytes wire);

/* A batch of just these messages, copied, which keeps no more memory than they weigh. */
bsk_err bsk_slice_copy(bsk_slice slice, bsk_batch **out);

/* A batch in the making. Zeroed, it is empty. */
typedef struct {
    bsk_buffer data, extents;
    uint32_t count;
} bsk_open_batch;

/* Adds a message, and returns where to write its meta, or NULL if there is no memory. */
static inline uint8_t *bsk_open_batch_add(bsk_open_batch *open_batch, const bsk_allocator *mem,
                                          size_t meta_size, bsk_bytes payload) {
    uint8_t *out = bsk_buffer_reserve(&open_batch->data, mem, meta_size + payload.size);
    uint8_t *extent = bsk_buffer_reserve(&open_batch->extents, mem, sizeof(bsk_extent));
    if (!out || !extent) return NULL;
    uint32_t start = (uint32_t)open_batch->data.size;
    memcpy(extent, &(bsk_extent){start, start + (uint32_t)meta_size}, sizeof(bsk_extent));
    open_batch->extents.size += sizeof(bsk_extent);
    open_batch->count++;
    bsk_buffer_end_at(&open_batch->data, bsk_put(out + meta_size, payload));
    return out;
}

/* These two copy messages to the end of an open batch, which after a failure is as it was. The
 * second empties `from`. */
bsk_err bsk_open_batch_add_slice(bsk_open_batch *open_batch, const bsk_allocator *mem,
                                 bsk_slice slice);
bsk_err bsk_open_batch_move(bsk_open_batch *open_batch, const bsk_allocator *mem,
                            bsk_open_batch *from);

static inline size_t bsk_open_batch_weight(const bsk_open_batch *open_batch) {
    return open_batch->data.size + (size_t)open_batch->count * BSK_MESSAGE_COST;
}

/* Empties the open batch into a batch that takes no more memory than it needs. After a failure the
 * open batch is as it was. */
bsk_err bsk_open_batch_seal(bsk_open_batch *open_batch, const bsk_allocator *mem, bsk_batch **out);
void bsk_open_batch_free(bsk_open_batch *open_batch, const bsk_allocator *mem);

#endif
