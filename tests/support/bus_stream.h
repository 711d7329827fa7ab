/* What the tests of streams share. Most use one stream, whose message n has the offset n. */
#ifndef SUPPORT_BUS_STREAM_H
#define SUPPORT_BUS_STREAM_H

#include "support/bus_traffic.h"

#include <busker/stream.h>

#define STREAM "stream:s"
#define DEAD_LETTERS "stream:s.dead.g"

/* Each takes the client, and then any fields of its options. */
#define open_reader(...) open_reader_(__VA_ARGS__, )
#define join_group(...) join_group_(__VA_ARGS__, )
#define retain(...) retain_(__VA_ARGS__, )
#define open_reader_(b, ...) \
    open_consumer(b, STREAM, BSK_OPTIONS_(bsk_consumer_options, __VA_ARGS__))
#define join_group_(b, ...) open_reader_(b, .group = "g", __VA_ARGS__)
#define retain_(b, ...) \
    assert_ok(bsk_retain((b)->bus, STREAM, BSK_OPTIONS_(bsk_retention, __VA_ARGS__), PATIENCE_MS))

bsk_stream_info info_of(test_bus *b, const char *address);

/* Straight from the store, so it does not wake the stream. */
bsk_log_extent extent_of(test_bus *b);

/* Stores the numbers through a producer of its own: together, or each in a record of its own. */
void store_numbers(test_bus *b, int first, int count);
void store_singly(test_bus *b, int first, int count);

/* The stream holds these numbers and nothing more. */
#define expect_stream(b, ...) \
    bus_expect_stream(HERE, b, (const int[]){__VA_ARGS__}, COUNT_OF(((const int[]){__VA_ARGS__})))
void bus_expect_stream(source_line at, test_bus *b, const int *numbers, size_t count);

#define expect_position(producer, wanted) bus_expect_position(HERE, producer, wanted)
void bus_expect_position(source_line at, bsk_producer *producer, const char *wanted);

/* The outcomes of the next messages, however they are split, as text: "3" if one is stored at
 * offset 3, "=3" for a duplicate of that, "!3" for a conflict with it, "-" for no offset. "x" is
 * any other failure, and "?" is unknown. */
#define expect_results(producer, wanted) bus_expect_results(HERE, producer, wanted)
void bus_expect_results(source_line at, bsk_producer *producer, const char *wanted);

/* Publishes the number with any fields of its options. */
#define send_with(producer, number, ...) \
    assert_ok(publish_number(producer, number, MESSAGE_WITH(__VA_ARGS__), PATIENCE_MS))

size_t rows_in(test_bus *b, const char *table);

/* Flushes the consumer's acks, and closes it. */
void leave_group(test_bus *b, bsk_consumer *consumer);

/* The value of the message's last header with that name; empty if there is none. */
bsk_bytes header_of(const bsk_delivery *delivery, const char *name);

#endif
