#include "bus/protocol/batch.h"

#include "base/options.h"
#include "base/text.h"
#include "base/wire.h"

enum { LENGTHS = 1, META_LENGTHS, DATA, SENDER, PRODUCER, BATCH_FIELDS };

static uint8_t *inner_data(bsk_batch *batch) {
    return (uint8_t *)&batch->extents[batch->count + 1];
}

static bsk_batch *new_batch(const bsk_allocator *mem, uint32_t count, size_t data_size) {
    bsk_batch *batch =
        bsk_alloc(mem, sizeof *batch + (count + 1) * sizeof(bsk_extent) + data_size + 1);
    if (!batch) return NULL;
    *batch = (bsk_batch){.refs = 1, .mem = mem, .count = count};
    batch->data = inner_data(batch);
    return batch;
}

void bsk_batch_unref(bsk_batch *batch) {
    if (!batch || !bsk_refs_drop(&batch->refs)) return;
    if (batch->data != inner_data(batch)) bsk_free(batch->mem, batch->data);
    bsk_buf_unref(batch->producer);
    bsk_free(batch->mem, batch);
}

bsk_err bsk_producer_name_new(const bsk_allocator *mem, bsk_bytes name, bsk_buf **out) {
    *out = NULL;
    if (!name.size) return BSK_OK;
    bsk_err err = bsk_check_name("producer's name", name);
    return err ? err : bsk_buf_new(mem, name, out);
}

void bsk_batch_set_producer(bsk_batch *batch, bsk_buf *name) {
    bsk_buf_unref(batch->producer);
    batch->producer = bsk_buf_ref(name);
}

static void close_extents(bsk_batch *batch, size_t data_size) {
    batch->extents[batch->count] = (bsk_extent){(uint32_t)data_size, (uint32_t)data_size};
    uint32_t largest = 0, meta_bits = 0;
    for (const bsk_extent *at = batch->extents; at < batch->extents + batch->count; at++) {
        largest = BSK_MAX(largest, at[1].meta - at->payload);
        meta_bits |= at->payload - at->meta;
    }
    batch->largest_payload = largest;
    batch->has_meta = meta_bits;
}

/* Copies extents, so that the first begins at `start`. */
static void shift_extents(bsk_extent *out, const bsk_extent *in, uint32_t count, size_t start) {
    uint32_t shift = (uint32_t)start - in->meta;
    for (uint32_t i = 0; i < count; i++)
        out[i] = (bsk_extent){in[i].meta + shift, in[i].payload + shift};
}

bsk_err bsk_slice_copy(bsk_slice slice, bsk_batch **out) {
    bsk_bytes data = bsk_slice_data(slice);
    bsk_batch *copy = *out = new_batch(slice.batch->mem, slice.count, data.size);
    if (!copy) return bsk_no_memory();
    shift_extents(copy->extents, &slice.batch->extents[slice.first], slice.count, 0);
    close_extents(copy, data.size);
    memcpy(copy->sender, slice.batch->sender, sizeof copy->sender);
    bsk_batch_set_producer(copy, slice.batch->producer);
    copy->expires_ms = slice.batch->expires_ms;
    bsk_put(copy->data, data);
    return BSK_OK;
}

static bsk_err add_messages(bsk_open_batch *open_batch, const bsk_allocator *mem,
                            const bsk_extent *extents, uint32_t count, bsk_bytes data) {
    uint8_t *out = bsk_buffer_reserve(&open_batch->data, mem, data.size);
    void *extents_out = bsk_buffer_reserve(&open_batch->extents, mem, count * sizeof *extents);
    if (!out || !extents_out) return bsk_no_memory();
    shift_extents(extents_out, extents, count, open_batch->data.size);
    open_batch->extents.size += count * sizeof *extents;
    open_batch->count += count;
    bsk_buffer_end_at(&open_batch->data, bsk_put(out, data));
    return BSK_OK;
}

bsk_err bsk_open_batch_add_slice(bsk_open_batch *open_batch, const bsk_allocator *mem,
                                 bsk_slice slice) {
    return add_messages(open_batch, mem, &slice.batch->extents[slice.first], slice.count,
                        bsk_slice_data(slice));
}

bsk_err bsk_open_batch_move(bsk_open_batch *open_batch, const bsk_allocator *mem,
                            bsk_open_batch *from) {
    bsk_err err = add_messages(open_batch, mem, (const void *)from->extents.data, from->count,
                               bsk_buffer_bytes(&from->data));
    if (!err) from->data.size = from->extents.size = from->count = 0;
    return err;
}

bsk_err bsk_open_batch_seal(bsk_open_batch *open_batch, const bsk_allocator *mem, bsk_batch **out) {
    bsk_bytes data = bsk_buffer_bytes(&open_batch->data);
    bool hand_over = data.size > (size_t)2 * BSK_BATCH_BYTES; /* too large to copy, or to keep */
    bsk_batch *batch = *out = new_batch(mem, open_batch->count, hand_over ? 0 : data.size);
    if (!batch) return bsk_no_memory();
    bsk_put(batch->extents, bsk_buffer_bytes(&open_batch->extents));
    close_extents(batch, data.size);
    if (hand_over) {
        batch->data = open_batch->data.data;
        open_batch->data = (bsk_buffer){0};
    } else {
        bsk_put(batch->data, data);
    }
    open_batch->data.size = open_batch->extents.size = open_batch->count = 0;
    return BSK_OK;
}

void bsk_open_batch_free(bsk_open_batch *open_batch, const bsk_allocator *mem) {
    bsk_buffer_free(&open_batch->data, mem);
    bsk_buffer_free(&open_batch->extents, mem);
    open_batch->count = 0;
}

uint32_t bsk_slice_fitting(bsk_slice slice, size_t room) {
    if (bsk_slice_weight(slice) <= room) return slice.count;
    uint32_t fits = 1, too_many = slice.count;
    while (fits + 1 < too_many) {
        uint32_t middle = fits + (too_many - fits) / 2;
        if (bsk_slice_weight(bsk_subslice(slice, 0, middle)) <= room) fits = middle;
        else too_many = middle;
    }
    return fits;
}

static inline uint32_t length_at(const bsk_extent *at, unsigned column) {
    return column == LENGTHS ? at[1].meta - at->payload : at->payload - at->meta;
}

static inline size_t column_size(bsk_slice slice, unsigned column) {
    const bsk_extent *extents = &slice.batch->extents[slice.first];
    uint32_t size = 0;
    for (uint32_t i = 0; i < slice.count; i++) { /* with no branch, so that it is vectorised */
        uint32_t length = length_at(&extents[i], column);
        size += 1U + (length >= 1U << 7) + (length >= 1U << 14) + (length >= 1U << 21) +
                (length >= 1U << 28);
    }
    return size;
}

static inline uint8_t *put_column(uint8_t *out, bsk_slice slice, unsigned column) {
    const bsk_extent *extents = &slice.batch->extents[slice.first];
    out = bsk_put_length(out, column, column_size(slice, column));
    for (uint32_t i = 0; i < slice.count; i++)
        out = bsk_put_varint(out, length_at(&extents[i], column));
    return out;
}

size_t bsk_slice_encoded_size(bsk_slice slice) {
    size_t sender_size = strlen(slice.batch->sender);
    const bsk_buf *producer = slice.batch->producer;
    return (sender_size ? bsk_bytes_field_size(sender_size) : 0) +
           (producer ? bsk_bytes_field_size(bsk_buf_bytes(producer).size) : 0) +
           bsk_bytes_field_size(column_size(slice, LENGTHS)) +
           (slice.batch->has_meta ? bsk_bytes_field_size(column_size(slice, META_LENGTHS)) : 0) +
           bsk_bytes_field_size(bsk_slice_data(slice).size);
}

uint8_t *bsk_slice_encode(uint8_t *out, bsk_slice slice) {
    out = put_column(out, slice, LENGTHS);
    if (slice.batch->has_meta) out = put_column(out, slice, META_LENGTHS);
    if (*slice.batch->sender) out = bsk_put_bytes(out, SENDER, bsk_text(slice.batch->sender));
    if (slice.batch->producer)
        out = bsk_put_bytes(out, PRODUCER, bsk_buf_bytes(slice.batch->producer));
    return bsk_put_bytes(out, DATA, bsk_slice_data(slice));
}

static size_t count_varints(bsk_bytes packed) {
    size_t count = 0;
    for (size_t i = 0; i < packed.size; i++) count += ((const uint8_t *)packed.data)[i] < 0x80;
    return count;
}

static bool read_extents(bsk_batch *batch, const bsk_field *fields) {
    bsk_reader lengths = bsk_reader_of(fields[LENGTHS].bytes);
    bsk_reader meta_lengths = bsk_reader_of(fields[META_LENGTHS].bytes);
    bsk_bytes data = fields[DATA].bytes;
    bool has_meta = meta_lengths.left;
    size_t at = 0;
    for (uint32_t i = 0; i < batch->count; i++) {
        uint64_t length, meta = 0;
        if (!bsk_read_varint(&lengths, &length) ||
            (has_meta && !bsk_read_varint(&meta_lengths, &meta)))
            return false;
        if (meta > BSK_COPIED_META_MAX || meta > data.size - at || length > data.size - at - meta)
            return false;
        if (meta && !bsk_meta_is_valid((bsk_bytes){(const uint8_t *)data.data + at, (size_t)meta}))
            return false;
        batch->extents[i] = (bsk_extent){(uint32_t)at, (uint32_t)(at + meta)};
        at += (size_t)(meta + length);
    }
    return at == data.size && !lengths.left && !meta_lengths.left;
}

bsk_err bsk_batch_decode(const bsk_allocator *mem, bsk_bytes wire, bsk_batch **out) {
    *out = NULL;
    bsk_field fields[BATCH_FIELDS];
    size_t count =
        bsk_read_fields(wire, fields, BATCH_FIELDS) ? count_varints(fields[LENGTHS].bytes) : 0;
    bsk_bytes data = fields[DATA].bytes;
    if (count == 0 || count > BSK_BATCH_MESSAGES || data.size > INT32_MAX)
        return bsk_fail(BSK_EBADMSG, "a batch is malformed, empty or too long");
    bsk_batch *batch = new_batch(mem, (uint32_t)count, data.size);
    if (!batch) return bsk_no_memory();
    if (!read_extents(batch, fields)) {
        bsk_batch_unref(batch);
        return bsk_fail(BSK_EBADMSG, "a batch's lengths or metadata are malformed");
    }
    close_extents(batch, data.size);
    bsk_put(batch->data, data);
    if (fields[SENDER].number)
        bsk_copy_line(batch->sender, sizeof batch->sender, fields[SENDER].bytes);
    bsk_err err = bsk_producer_name_new(mem, fields[PRODUCER].bytes, &batch->producer);
    if (err) bsk_batch_unref(batch);
    else *out = batch;
    return err && err != BSK_ENOMEM ? bsk_wrap(BSK_EBADMSG, "a batch is malformed") : err;
}

bsk_bytes bsk_batch_sender_in(bsk_bytes wire) {
    bsk_field fields[BATCH_FIELDS];
    bsk_read_fields(wire, fields, BATCH_FIELDS);
    return fields[SENDER].bytes;
}
