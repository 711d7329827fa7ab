/* Numbered messages, and what a test expects of them. A payload is its number in decimal. */
#ifndef SUPPORT_BUS_TRAFFIC_H
#define SUPPORT_BUS_TRAFFIC_H

#include "support/bus_world.h"

/* These two assert nothing, so any thread may call them. */
bsk_err publish_number(bsk_producer *producer, int number, const bsk_publish_options *options,
                       int64_t timeout_ms);
int number_of(const bsk_delivery *delivery);

#define publish_numbers(producer, first, count) bus_publish_numbers(HERE, producer, first, count)
void bus_publish_numbers(source_line at, bsk_producer *producer, int first, int count);

/* Publishes from `first` on without waiting, until the window is full. Returns how many fitted. */
int fill_window(bsk_producer *producer, int first);

/* Waits for the next message, which must be that attempt at that number. */
#define take(consumer, number, attempt) bus_take(HERE, consumer, number, attempt)
bsk_delivery *bus_take(source_line at, bsk_consumer *consumer, int number, uint32_t attempt);

/* Takes and acks first attempts at these numbers, in order. */
#define ack_numbers(consumer, first, count) bus_ack_numbers(HERE, consumer, first, count)
void bus_ack_numbers(source_line at, bsk_consumer *consumer, int first, int count);

/* Reads outcomes, however they are split, until those messages have each had one of that kind,
 * with `said` in its reason or as its reply. */
#define expect_outcomes(producer, kind, first, count, said) \
    bus_expect_outcomes(HERE, producer, kind, first, count, said)
#define expect_acks(producer, first, count) expect_outcomes(producer, BSK_ACKED, first, count, "")
void bus_expect_outcomes(source_line at, bsk_producer *producer, bsk_outcome_kind kind,
                         uint64_t first, uint64_t count, const char *said);

#define expect_error(consumer, kind) bus_expect_error(HERE, consumer, kind)
const bsk_channel_error *bus_expect_error(source_line at, bsk_consumer *consumer,
                                          bsk_channel_error_kind kind);

/* Each gives the thing its chance first, as world_settle does. */
#define expect_no_message(b, consumer) \
    (world_settle((b)->w), assert_err(bsk_next(consumer, 0, &(bsk_delivery *){0}), BSK_ETIMEOUT))
#define expect_no_error(b, consumer) \
    (world_settle((b)->w),           \
     assert_err(bsk_next_error(consumer, 0, &(const bsk_channel_error *){0}), BSK_ETIMEOUT))
#define expect_no_outcome(b, producer) \
    (world_settle((b)->w),             \
     assert_err(bsk_next_outcome(producer, 0, &(const bsk_outcome *){0}), BSK_ETIMEOUT))

#define assert_bytes_equal(got, wanted) bus_check_bytes(HERE, got, wanted)
#define assert_text_equal(got, wanted) assert_bytes_equal(got, bsk_text(wanted))
void bus_check_bytes(source_line at, bsk_bytes got, bsk_bytes wanted);

/* Random bytes that the world owns. */
bsk_bytes noise(world *w, size_t size);

/* The first asks the channel, which by then has all that was published. The second never waits. */
bsk_producer_stats stats_of(bsk_producer *producer);
bsk_producer_stats local_stats_of(bsk_producer *producer);

#endif
