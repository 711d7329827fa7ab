/* Producers and consumers that are polled, and never wait. */
#include "support/bus_traffic.h"

#include <poll.h>

#define QUEUE "queue:jobs"

static bool readable(int fd) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1;
}

static void a_consumer_is_readable_while_a_message_or_error_waits(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, NULL);
    int fd;
    assert_ok(bsk_consumer_fd(in, &fd));
    assert_false(readable(fd));
    publish_numbers(out, 0, 1);
    WAIT_UNTIL(b->w, readable(fd));
    bsk_delivery *got;
    assert_ok(bsk_next(in, 0, &got));
    assert_false(readable(fd));
    assert_ok(bsk_ack(got, NULL));
    WAIT_UNTIL(b->w, bsk_consumer_flush(in, 0) == BSK_OK);

    assert_ok(bsk_publish_error(out, "oh", 0));
    WAIT_UNTIL(b->w, readable(fd));
    assert_ok(bsk_next_error(in, 0, &(const bsk_channel_error *){0}));
    assert_false(readable(fd));
}

static void a_descriptor_made_late_shows_what_waits(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, "topic:t", NULL);
    publish_numbers(out, 0, 1);
    WAIT_UNTIL(b->w, bsk_producer_flush(out, 0) == BSK_OK);
    int fd;
    assert_ok(bsk_producer_fd(out, &fd));
    assert_true(readable(fd));
    expect_acks(out, 0, 1);
    assert_false(readable(fd));
}

static void a_producer_is_readable_from_room_until_the_next_publish(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out =
        open_producer(b, QUEUE, PRODUCER_WITH(.window_bytes = 1024, .counts_only = true));
    int fd, sent = fill_window(out, 0);
    assert_ok(bsk_producer_fd(out, &fd));
    WAIT_UNTIL(b->w, local_stats_of(out).backlog == (uint64_t)sent);
    assert_false(readable(fd));
    ack_numbers(open_consumer(b, QUEUE, NULL), 0, sent);
    WAIT_UNTIL(b->w, readable(fd));
    assert_ok(publish_number(out, sent, NULL, 0));
    assert_false(readable(fd));
}

static void a_poll_loop_misses_nothing(void **state) {
    enum { TOTAL = 2000 };
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, QUEUE, PRODUCER_WITH(.window_bytes = 4096));
    bsk_consumer *in = open_consumer(b, QUEUE, CONSUMER_WITH(.window_bytes = 1024));
    int out_fd, in_fd, got = 0, sent = fill_window(out, 0);
    assert_ok(bsk_producer_fd(out, &out_fd));
    assert_ok(bsk_consumer_fd(in, &in_fd));
    for (uint64_t acked = 0; acked < TOTAL;) {
        WAIT_UNTIL(b->w, readable(out_fd) || readable(in_fd));
        while (readable(in_fd)) ack_numbers(in, got++, 1);
        if (!readable(out_fd)) continue;
        for (const bsk_outcome *outcome; !bsk_next_outcome(out, 0, &outcome);)
            acked += outcome->kind == BSK_ACKED ? outcome->count : 0;
        while (sent < TOTAL && !publish_number(out, sent, NULL, 0)) sent++;
    }
    assert_int_equal(got, TOTAL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_consumer_is_readable_while_a_message_or_error_waits),
        cmocka_unit_test(a_descriptor_made_late_shows_what_waits),
        cmocka_unit_test(a_producer_is_readable_from_room_until_the_next_publish),
        cmocka_unit_test(a_poll_loop_misses_nothing),
    };
    return RUN_IN_EVERY_SETTING(tests);
}
