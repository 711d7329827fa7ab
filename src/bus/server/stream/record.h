/* The StreamRecord of proto/busker/v1/store.proto. */
#ifndef BSK_BUS_SERVER_STREAM_RECORD_H
#define BSK_BUS_SERVER_STREAM_RECORD_H

#include "bus/protocol/batch.h"
#include "store/writer.h"

enum { BSK_RECORD_BATCH = 1, BSK_RECORD_PRODUCER, BSK_RECORD_FIRST, BSK_RECORD_FIELDS };

/* The bytes are the change's. */
bsk_bytes bsk_record_encode(bsk_change *change, bsk_slice slice, uint64_t producer, uint64_t first);

/* Owner: the caller, after a failure too. */
bsk_err bsk_record_decode(const bsk_allocator *mem, const bsk_record *record, bsk_batch **out);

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
