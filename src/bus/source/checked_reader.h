/* A consumer checked reader to one stream. It hands out no message of another that has taken the
 * same name, whose offsets would mean something else. */
#ifndef BSK_BUS_SOURCE_CHECKED_READER_H
#define BSK_BUS_SOURCE_CHECKED_READER_H

#include "base/text.h"
#include <busker/consumer.h>

enum { BSK_CHECKED_READER_BATCH = 1024 };

typedef struct {
    bsk_bus *bus;
    char address[BSK_NAME_MAX + 1];
    uint64_t identity;
} bsk_stream_id;

/* Zeroed, it is closed. */
typedef struct {
    const bsk_stream_id *stream;
    bsk_consumer *consumer;
    bsk_delivery *batch[BSK_CHECKED_READER_BATCH];
    size_t next, count;
    bool verified;    /* the batch is known to be the stream's */
    uint64_t session; /* of the consumer, that brought the batch */
    bool reconnected; /* a batch has come by a new session; for the owner to clear */
} bsk_checked_reader;

/* `stream` must outlive it. */
bsk_err bsk_checked_reader_open(bsk_checked_reader *self, const bsk_stream_id *stream,
                                const bsk_consumer_options *options, int64_t timeout_ms);
void bsk_checked_reader_close(bsk_checked_reader *self);

/* Gives the next message without taking it, or NULL if none is at hand.
 * Blocks: up to timeout_ms, and for a round trip at each new batch. */
bsk_err bsk_checked_reader_peek(bsk_checked_reader *self, int64_t timeout_ms,
                                const bsk_delivery **out);

/* Acks the message that bsk_checked_reader_peek gave. */
void bsk_checked_reader_advance(bsk_checked_reader *self);

#endif
