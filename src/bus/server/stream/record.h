/* The StreamRecord of proto/busker/v1/store.proto. */
#ifndef BSK_BUS_SERVER_STREAM_RECORD_H
#define BSK_BUS_SERVER_STREAM_RECORD_H

#include "bus/protocol/batch.h"
#include "store/writer.h"

/* All of it but its batch. */
typedef struct {
    uint64_t producer, first;
    int64_t expires_ms; /* if 0, it is encoded as the batch has it */
    uint64_t settled_end;
    bool was_delayed;
    uint64_t offset;
    int64_t time_ns;
    bsk_bytes encoded_batch; /* only as read */
} bsk_record_head;

enum { BSK_RECORD_OFFSET = 7 }; /* the number of that field */

/* The bytes are the change's. */
bsk_bytes bsk_record_encode(bsk_change *change, bsk_slice slice, bsk_record_head head);

/* False if it is malformed. */
bool bsk_record_head_of(bsk_bytes data, bsk_record_head *out);

/* For a record of a log, and for one that is a row of a table.
 * Owner: the caller, after a failure too. */
bsk_err bsk_record_decode(const bsk_allocator *mem, const bsk_record *record, bsk_batch **out);
bsk_err bsk_record_row_decode(const bsk_allocator *mem, bsk_bytes row, bsk_record_head *head,
                              bsk_batch **out);

/* 0 if the record names none, or is damaged. */
uint64_t bsk_record_producer(const bsk_record *record);

typedef struct {
    bsk_batch *batch; /* the caller's, after a failure too */
    uint64_t first, producer;
    int64_t time_ns;
} bsk_read_record;

/* The record that holds that offset. It is damage if there is none. Blocks. */
bsk_err bsk_record_read(bsk_store *store, const bsk_allocator *mem, bsk_bytes log, uint64_t offset,
                        bsk_read_record *out);

#endif
