/* Reading the tables of proto/busker/v1/store.proto. Each call blocks. */
#ifndef BSK_BUS_SERVER_STREAM_TABLES_H
#define BSK_BUS_SERVER_STREAM_TABLES_H

#include "base/buffer.h"
#include "base/proto.h"
#include "base/text.h"
#include <busker/store.h>

/* The key of a group or a name: the stream's address, a NUL, and its own name. */
typedef struct {
    char bytes[2 * (BSK_NAME_MAX + 1)];
    size_t size;
} bsk_row_key;
bsk_row_key bsk_row_key_of(bsk_bytes address, bsk_bytes name);

typedef struct {
    const char *table;
    const ProtobufCMessageDescriptor *type;
    bsk_bytes prefix; /* of the keys */
    bool exact;       /* it is the whole key */
    bsk_bytes from;   /* by default, the prefix */
    size_t limit;     /* by default, none */
    /* `name` is what follows the prefix in the row's key. It must not call the store. */
    bsk_err (*read)(void *user, bsk_bytes name, const void *row);
    void *user;
    const bool *stop; /* optional; `read` sets it to end the scan */
} bsk_table_scan;

bsk_err bsk_scan_table(bsk_store *store, const bsk_allocator *mem, bsk_table_scan scan);

/* Scans that go to the store together, in as few trips as it can manage. */
typedef struct {
    bsk_arena keys;
    bsk_buffer ranges, scans;
    bsk_err err;
} bsk_scan_batch;

void bsk_scan_batch_init(bsk_scan_batch *batch, const bsk_allocator *mem);

/* Copies the prefix, which must end in a NUL unless the scan is `exact`. The scan cannot have
 * `from`, `limit` or `stop`. */
void bsk_scan_batch_add(bsk_scan_batch *batch, bsk_table_scan scan);

/* Runs the scans in turn until one fails, and frees the batch. */
bsk_err bsk_scan_batch_finish(bsk_scan_batch *batch, bsk_store *store);

/* Gives 0 if there is no such stream. */
bsk_err bsk_stored_identity(bsk_store *store, const bsk_allocator *mem, bsk_bytes address,
                            uint64_t *out);

typedef struct {
    bsk_log_extent extent;
    uint64_t identity; /* 0 if there is no such stream */
} bsk_stored_stream;

bsk_err bsk_stored_stream_read(bsk_store *store, const bsk_allocator *mem, bsk_bytes address,
                               bsk_stored_stream *out);

#endif
