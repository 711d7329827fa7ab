/* A stream's child on the blocking pool, which reads the store for it. */
#ifndef BSK_BUS_SERVER_STREAM_LOG_READER_H
#define BSK_BUS_SERVER_STREAM_LOG_READER_H

#include "bus/server/stream/stream.h"
#include <busker/send.h>

typedef enum {
    BSK_CLERK_PROBE,
    BSK_CLERK_LOAD,
    BSK_CLERK_READ,
    BSK_CLERK_READ_ONE,
    BSK_CLERK_READ_DEAD,
    BSK_CLERK_FIND_TIME,
    BSK_CLERK_FIND_TRIM,
    BSK_CLERK_MEASURE,
    BSK_CLERK_MEASURE_DEAD,
} bsk_clerk_job;

/* A job ends in one report with no batch. Before that, a read sends one for each record. The
 * one report of READ_ONE has the record. */
typedef struct bsk_clerk_report {
    bsk_clerk_job job;
    uint64_t errand;
    bsk_batch *batch;
    uint64_t offset;   /* of the batch, or the one that was found */
    uint64_t producer; /* of the batch */
    int64_t time_ns; /* of the batch; after FIND_TRIM, how long the rule of age has nothing to do */
    bsk_stored_stream measured; /* after either MEASURE */
    bool exists;                /* after PROBE */
    bsk_error error;
} bsk_clerk_report;
BSK_EXTERN_MESSAGE(bsk_clerk_report);

/* Finds whether the stream exists. The first probe spawns the clerk. */
void bsk_clerk_probe(bsk_stream *stream, uint64_t errand);

/* The clerk has the stream to itself until it reports. */
void bsk_clerk_load(bsk_stream *stream);

/* BSK_EFENCED, with no records, if another node has removed the stream. */
void bsk_clerk_read(bsk_stream *stream, uint64_t errand, uint64_t offset);
void bsk_clerk_read_one(bsk_stream *stream, uint64_t errand, uint64_t offset);
void bsk_clerk_find_time(bsk_stream *stream, uint64_t errand, int64_t time_ns);
void bsk_clerk_measure(bsk_stream *stream, uint64_t errand);
void bsk_clerk_measure_dead(bsk_stream *stream, uint64_t errand, bsk_bytes address);

/* Reads nothing unless the stream at that address has that identity. */
void bsk_clerk_read_dead(bsk_stream *stream, uint64_t errand, bsk_bytes address, uint64_t identity,
                         uint64_t offset);

/* Finds how much the rules of age and bytes let go. */
void bsk_clerk_find_trim(bsk_stream *stream, uint64_t errand);

/* In load.c. Blocks. */
bsk_err bsk_stream_load(bsk_stream *stream, bsk_store *store);

/* A partition's log exists once its application does. Blocks. */
bsk_err bsk_stream_exists(bsk_store *store, const bsk_allocator *mem, bsk_bytes address, bool *out);

/* Calls visit with the address of each stream that has rules of retention. Blocks. */
bsk_err bsk_streams_with_retention(bsk_store *store, const bsk_allocator *mem,
                                   bsk_err (*visit)(void *user, bsk_bytes address), void *user);

#endif
