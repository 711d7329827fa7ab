#include "bus/server/stream/record.h"

#include "base/text.h"
#include "base/wire.h"

bsk_bytes bsk_record_encode(bsk_change *change, bsk_slice slice, uint64_t producer,
                            uint64_t first) {
    size_t batch_size = bsk_slice_encoded_size(slice);
    uint8_t *data =
        bsk_change_alloc(change, batch_size + (size_t)BSK_RECORD_FIELDS * BSK_FIELD_MAX);
    if (!data) return (bsk_bytes){0};
    uint8_t *end = bsk_put_number(data, BSK_RECORD_PRODUCER, producer);
    end = bsk_put_number(end, BSK_RECORD_FIRST, first);
    end = bsk_slice_encode(bsk_put_length(end, BSK_RECORD_BATCH, batch_size), slice);
    return (bsk_bytes){data, (size_t)(end - data)};
}

bsk_err bsk_record_decode(const bsk_allocator *mem, const bsk_record *record, bsk_batch **out) {
    *out = NULL;
    bsk_field fields[BSK_RECORD_FIELDS];
    /* No writer gives a time of 0, by which a delivery says that it has no offset. */
    bool whole = record->time_ns && bsk_read_fields(record->data, fields, BSK_RECORD_FIELDS);
    bsk_err err = whole ? bsk_batch_decode(mem, fields[BSK_RECORD_BATCH].bytes, out) : BSK_EDAMAGED;
    if (err == BSK_ENOMEM || (!err && (*out)->count == record->count)) return err;
    return bsk_fail(BSK_EDAMAGED, "the record at offset %ju is damaged", (uintmax_t)record->first);
}

uint64_t bsk_record_producer(const bsk_record *record) {
    bsk_field fields[BSK_RECORD_FIELDS];
    bool whole = bsk_read_fields(record->data, fields, BSK_RECORD_FIELDS);
    return whole ? fields[BSK_RECORD_PRODUCER].value : 0;
}

typedef struct {
    const bsk_allocator *mem;
    bsk_read_record *read;
    bsk_err err;
} reading;

static bool take_first(void *user, const bsk_record *record) {
    reading *one = user;
    one->read->first = record->first;
    one->read->producer = bsk_record_producer(record);
    one->read->time_ns = record->time_ns;
    one->err = bsk_record_decode(one->mem, record, &one->read->batch);
    return false;
}

bsk_err bsk_record_read(bsk_store *store, const bsk_allocator *mem, bsk_bytes log, uint64_t offset,
                        bsk_read_record *out) {
    *out = (bsk_read_record){0};
    reading one = {mem, out, BSK_OK};
    bsk_err err = store->read(store, log, offset, take_first, &one);
    if (err || one.err) return err ? err : one.err;
    if (out->batch && offset - out->first < out->batch->count) return BSK_OK;
    bsk_fail(BSK_EDAMAGED, "%.*s has no record at offset %ju", BSK_SHOW(log), (uintmax_t)offset);
    return BSK_EDAMAGED;
}
