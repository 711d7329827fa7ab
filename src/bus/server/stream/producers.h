/* What a stream remembers of its producers, so that it stores each one's messages once and in
 * order, and answers a resend as it answered the first time.
 *
 * Every record names its producer and its first number, so most commits need no other row. Now and
 * then the whole list is stored, to bound what a load has to read. */
#ifndef BSK_BUS_SERVER_STREAM_PRODUCERS_H
#define BSK_BUS_SERVER_STREAM_PRODUCERS_H

#include "bus/protocol/results.h"
#include "bus/server/stream/record.h"
#include "bus/server/stream/stream.h"
#include "bus/server/stream/tables.h"

#define BSK_RESULTS_TABLE "results"

/* A producer's name, and the position that is stored under it. */
typedef struct {
    bsk_entry entry;
    bsk_row row;
    uint64_t holder;  /* the id of the one handle that may use the name */
    size_t unwritten; /* appends */
    bsk_buf *position;
    bsk_buf *unstored_position; /* goes with the messages being written, or is dropped with them */
    char name[];
} bsk_named_producer;

typedef struct {
    bsk_entry entry; /* least recently stored first */
    uint64_t id;
    uint64_t sender;                     /* whose id it is, as a hash of the name */
    uint64_t stored_next, accepted_next; /* numbers */
    uint64_t end_offset; /* 0 if it has stored nothing; else beyond where the log was when it did */
    uint64_t settled_end; /* see StreamRecord */
    bsk_results results;  /* those that it may not have heard */
    size_t unwritten;     /* appends */
    size_t orphaned;      /* their weight when its session closed */
    struct bsk_appender *session;
} bsk_producer_state;

/* One run of ResultsRow. */
typedef struct {
    uint64_t producer, sender, settled_end;
    bsk_result result;
} bsk_stored_result;
enum { BSK_STORED_RESULT_NUMBERS = sizeof(bsk_stored_result) / sizeof(uint64_t) };

uint64_t bsk_sender_hash(bsk_bytes sender);

/* Finds or adds it. NULL if there is no memory. */
bsk_producer_state *bsk_producer_state_of(bsk_stream *stream, uint64_t id);

/* Notes a result that has been stored, in a write after which the log ended below `end_offset`. */
bsk_err bsk_producer_note(bsk_stream *stream, bsk_producer_state *producer, bsk_result result,
                          uint64_t settled_end, uint64_t end_offset);

void bsk_producer_forget(bsk_stream *stream, bsk_producer_state *producer);
void bsk_producers_forget_oldest(bsk_stream *stream);

/* Adds a row with those runs, of bsk_stored_result, to the write in progress. */
void bsk_results_row_put(bsk_stream *stream, bsk_bytes runs, uint64_t end_offset);
void bsk_results_rows_erase(bsk_stream *stream, bsk_change *change);

/* The hooks of the stream's `producers_row`. */
void bsk_producers_put(bsk_stream *stream, bsk_row *row, bsk_change *change);
void bsk_producers_stored(bsk_stream *stream, bsk_row *row);

/* Loading reads the stream's row in "producers", then its rows of results, and then any records
 * after the checkpoint that the first row gives. The scans lack their prefixes. */
bsk_table_scan bsk_producers_list_scan(bsk_stream *stream);
bsk_table_scan bsk_producers_results_scan(bsk_stream *stream);
bool bsk_producers_need_replay(const bsk_stream *stream);
bsk_err bsk_producers_replay(bsk_stream *stream, bsk_store *store); /* blocks */
void bsk_producers_loaded(bsk_stream *stream);

bsk_err bsk_name_load(bsk_stream *stream, bsk_bytes name, const Busker__V1__NameRow *row,
                      bsk_named_producer **out);

void bsk_producers_free(bsk_stream *stream);

#endif
