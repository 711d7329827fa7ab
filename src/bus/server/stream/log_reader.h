/* A stream's child on the blocking pool, which reads the store for it. */
#ifndef BSK_BUS_SERVER_STREAM_LOG_READER_H
#define BSK_BUS_SERVER_STREAM_LOG_READER_H

#include "bus/server/stream/stream.h"
#include <busker/send.h>

typedef enum {
    BSK_LOG_READER_PROBE,
    BSK_LOG_READER_LOAD,
    BSK_LOG_READER_READ,
    BSK_LOG_READER_READ_ONE,
    BSK_LOG_READER_READ_DEAD,
    BSK_LOG_READER_FIND_TIME,
    BSK_LOG_READER_FIND_TRIM,
    BSK_LOG_READER_MEASURE,
    BSK_LOG_READER_MEASURE_DEAD,
} bsk_log_reader_job;

/* A job ends in one report with no batch. Before that, a read sends one for each record. The
 * one report of READ_ONE has the record. */
typedef struct bsk_log_reader_report {
    bsk_log_reader_job job;
    uint64_t request_id;
    bsk_batch *batch;
    uint64_t offset;   /* of the batch, or the one that was found */
    uint64_t producer; /* of the batch */
    int64_t time_ns; /* of the batch; after FIND_TRIM, how long the rule of age has nothing to do */
    bsk_stored_stream measured; /* after either MEASURE */
    bool exists;                /* after PROBE */
    bsk_error error;
} bsk_log_reader_report;
BSK_EXTERN_MESSAGE(bsk_log_reader_report);

/* Finds whether the stream exists. The first probe spawns the log reader. */
void bsk_log_reader_probe(bsk_stream *stream, uint64_t request_id);

/* The log reader has the stream to itself until it reports. */
void bsk_log_reader_load(bsk_stream *stream);

/* BSK_EFENCED, with no records, if another node has removed the stream. */
void bsk_log_reader_read(bsk_stream *stream, uint64_t request_id, uint64_t offset);
void bsk_log_reader_read_one(bsk_stream *stream, uint64_t request_id, uint64_t offset);
void bsk_log_reader_find_time(bsk_stream *stream, uint64_t request_id, int64_t time_ns);
void bsk_log_reader_measure(bsk_stream *stream, uint64_t request_id);
void bsk_log_reader_measure_dead(bsk_stream *stream, uint64_t request_id, bsk_bytes address);

/* Reads nothing unless the stream at that address has that identity. */
void bsk_log_reader_read_dead(bsk_stream *stream, uint64_t request_id, bsk_bytes address,
                              uint64_t identity, uint64_t offset);

/* Finds how much the rules of age and bytes let go. */
void bsk_log_reader_find_trim(bsk_stream *stream, uint64_t request_id);

/* In load.c. Blocks. */
bsk_err bsk_stream_load(bsk_stream *stream, bsk_store *store);

/* A partition's log exists once its application does. Blocks. */
bsk_err bsk_stream_exists(bsk_store *store, const bsk_allocator *mem, bsk_bytes address, bool *out);

/* Calls visit with the address of each stream that has rules of retention. Blocks. */
bsk_err bsk_streams_with_retention(bsk_store *store, const bsk_allocator *mem,
                                   bsk_err (*visit)(void *user, bsk_bytes address), void *user);

#endif
