/* A stream's producers: storing each one's messages once and in order, however often they come.
 *
 * Every record names its producer and its first number, so a commit needs no other row. Now and
 * then the whole list is stored, to bound what a load has to read. */
#ifndef BSK_BUS_SERVER_STREAM_APPENDS_H
#define BSK_BUS_SERVER_STREAM_APPENDS_H

#include "bus/server/stream/record.h"
#include "bus/server/stream/stream.h"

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
    bsk_publisher base;
    struct bsk_producer_state *producer_state;
    bsk_named_producer *named;
    bool resuming;
    bool uses_reserve; /* it writes dead letters */
    bsk_outcome_kind refused_as;
    char refusal[BSK_TEXT_MAX]; /* once set, all that it sends is refused */
} bsk_appender;

/* A producer as the stream remembers it. */
typedef struct bsk_producer_state {
    bsk_entry entry; /* least recently stored first */
    uint64_t id;
    uint64_t sender;                     /* whose id it is, as a hash of the name */
    uint64_t stored_next, accepted_next; /* numbers */
    uint64_t end_offset;                 /* of its last record, or 0 */
    size_t unwritten;                    /* appends */
    size_t orphaned;                     /* their weight when its session closed */
    bsk_appender *session;
} bsk_producer_state;

uint64_t bsk_sender_hash(bsk_bytes sender);

/* For loading. */
bsk_err bsk_producer_state_load(bsk_stream *stream, uint64_t id, uint64_t next, uint64_t end_offset,
                                uint64_t sender);
bsk_err bsk_name_load(bsk_stream *stream, bsk_bytes name, const Busker__V1__NameRow *row,
                      bsk_named_producer **out);
void bsk_producer_states_put(bsk_stream *stream, bsk_row *row, bsk_change *change);

void bsk_appender_close(bsk_stream *stream, bsk_appender *appender);
bsk_err bsk_appender_open(bsk_stream *stream, bsk_appender *appender, const bsk_open_mail *open);
void bsk_appender_publish(bsk_stream *stream, bsk_appender *from, const bsk_publish_mail *mail);

/* Moves queued appends, of which there must be one, into the change, and then acts on its result.
 */
void bsk_appends_add(bsk_stream *stream, bsk_change *change, int64_t time_ns);
void bsk_appends_stored(bsk_stream *stream);
void bsk_appends_refused(bsk_stream *stream, const bsk_write *write);

void bsk_appends_free(bsk_stream *stream);

#endif
