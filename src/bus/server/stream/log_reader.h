/* Reading the store for a stream. A read blocks, so it runs on a pool's thread. A stream's reads
 * run one at a time, in the order in which they were started.
 *
 * A kind of read is a struct that holds its arguments and its results, and two functions. */
#ifndef BSK_BUS_SERVER_STREAM_LOG_READER_H
#define BSK_BUS_SERVER_STREAM_LOG_READER_H

#include "bus/protocol/filter.h"
#include "bus/server/stream/record.h"
#include "bus/server/stream/stream.h"

/* What `run` may use: the rest of the stream belongs to the channel's thread. */
typedef struct {
    bsk_store *store;
    const bsk_allocator *mem;
    bsk_bytes log; /* the stream's address */
} bsk_read_env;

typedef struct {
    size_t size; /* of the struct that `data` points to */
    /* On the pool's thread. BSK_EFENCED makes the stream reload, and `done` is not called. */
    bsk_err (*run)(const bsk_read_env *env, void *data);
    /* Afterwards, in the channel's handler, unless the read was cancelled. */
    void (*done)(bsk_stream *stream, void *data, const bsk_error *error);
    void (*drop)(const bsk_allocator *mem, void *data); /* optional; frees the results */
    bool quiet;                                         /* a failure is not logged */
} bsk_read_kind;

/* Starts a read on a copy of `data`. *handle, unless `handle` is NULL, points to the read until
 * just before `done`, and is NULL after that. Whoever frees the handle must cancel first. */
void bsk_read_start(bsk_stream *stream, bsk_read **handle, const bsk_read_kind *kind,
                    const void *data);

/* Does nothing if *handle is NULL. */
void bsk_read_cancel(bsk_read **handle);

/* For the stream: call the first with mail that has this tag, and the second at the very end. */
enum { BSK_READ_TAG = 1 };
void bsk_reads_on_result(bsk_stream *stream, bsk_msg result);
void bsk_reads_free(bsk_stream *stream);

/* The data, `run` and `drop` of a read that brings a few hundred KiB of records. After a failure
 * it may still hold the records that came before. */
typedef struct {
    void *owner;                       /* for `done` */
    char address[BSK_ADDRESS_MAX + 1]; /* of another stream; or empty */
    uint64_t offset;
    uint64_t identity;  /* if not 0 and not the stream's, gives no records and BSK_EFENCED */
    size_t most_weight; /* 0 for the usual */
    uint64_t log_start; /* a result, with `identity`, if it found nothing at `offset` */
    bsk_buffer records; /* the result, of bsk_read_record */

    /* With a filter, which the read owns, it stops at `until`, and a record may be cut down to the
     * part that passes. Then whatever of `scanned` is in no record does not pass. */
    bsk_filter *filter;
    uint64_t until;
    bsk_range scanned;
} bsk_records_read;

bsk_err bsk_records_read_run(const bsk_read_env *env, void *data);
void bsk_records_read_drop(const bsk_allocator *mem, void *data);

static inline size_t bsk_records_read_count(const bsk_records_read *read) {
    return read->records.size / sizeof(bsk_read_record);
}

static inline const bsk_read_record *bsk_records_read_at(const bsk_records_read *read, size_t i) {
    return (const bsk_read_record *)(const void *)read->records.data + i;
}

#endif
