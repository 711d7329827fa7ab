#include "bus/server/stream/record.h"

#include "base/text.h"
#include "base/wire.h"

enum { BATCH = 1, PRODUCER, FIRST, EXPIRES, SETTLED_END, WAS_DELAYED };
enum { OFFSET = BSK_RECORD_OFFSET, TIME, FIELDS };

bsk_bytes bsk_record_encode(bsk_change *change, bsk_slice slice, bsk_record_head head) {
    size_t batch_size = bsk_slice_encoded_size(slice);
    uint8_t *data = bsk_change_alloc(change, batch_size + (size_t)FIELDS * BSK_FIELD_MAX);
    if (!data) return (bsk_bytes){0};
    uint8_t *end = bsk_put_number(data, PRODUCER, head.producer);
    end = bsk_put_number(end, FIRST, head.first);
    end = bsk_put_number(end, EXPIRES, (uint64_t)BSK_OR(head.expires_ms, slice.batch->expires_ms));
    end = bsk_put_number(end, SETTLED_END, head.settled_end);
    end = bsk_put_number(end, WAS_DELAYED, head.was_delayed);
    end = bsk_put_number(end, OFFSET, head.offset);
    end = bsk_put_number(end, TIME, (uint64_t)head.time_ns);
    end = bsk_slice_encode(bsk_put_length(end, BATCH, batch_size), slice);
    return (bsk_bytes){data, (size_t)(end - data)};
}

bool bsk_record_head_of(bsk_bytes data, bsk_record_head *out) {
    bsk_field fields[FIELDS];
    bool whole = bsk_read_fields(data, fields, FIELDS);
    *out = (bsk_record_head){.producer = fields[PRODUCER].value,
                             .first = fields[FIRST].value,
                             .expires_ms = (int64_t)BSK_MIN(fields[EXPIRES].value, INT64_MAX),
                             .settled_end = fields[SETTLED_END].value,
                             .was_delayed = fields[WAS_DELAYED].value,
                             .offset = fields[OFFSET].value,
                             .time_ns = (int64_t)fields[TIME].value,
                             .encoded_batch = fields[BATCH].bytes};
    return whole;
}

bsk_err bsk_record_row_decode(const bsk_allocator *mem, bsk_bytes row, bsk_record_head *head,
                              bsk_batch **out) {
    *out = NULL;
    bsk_err err = bsk_record_head_of(row, head) ? bsk_batch_decode(mem, head->encoded_batch, out)
                                                : BSK_EDAMAGED;
    if (!err) (*out)->expires_ms = head->expires_ms;
    if (!err || err == BSK_ENOMEM) return err;
    bsk_fail(BSK_EDAMAGED, "a stored message is damaged");
    return BSK_EDAMAGED;
}

bsk_err bsk_record_decode(const bsk_allocator *mem, const bsk_record *record, bsk_batch **out) {
    bsk_err err = bsk_record_row_decode(mem, record->data, &(bsk_record_head){0}, out);
    /* No writer gives a time of 0, by which a delivery says that it has no offset. */
    if (err == BSK_ENOMEM || (!err && record->time_ns && (*out)->count == record->count))
        return err;
    return bsk_fail(BSK_EDAMAGED, "the record at offset %ju is damaged", (uintmax_t)record->first);
}

uint64_t bsk_record_producer(const bsk_record *record) {
    bsk_record_head head;
    return bsk_record_head_of(record->data, &head) ? head.producer : 0;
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
