/* Published errors: none is dropped for a consumer that reads them. */
#include "support/bus_traffic.h"

#include <stdio.h>
#include <stdlib.h>

#define QUEUE "queue:q"
static const char *const addresses[] = {"topic:t", QUEUE, "stream:s"};

enum { LONG = 1000, FLOOD = 3000 }; /* together, more than a channel keeps for one consumer */

static void publish_errors(bsk_producer *out, int first, int count, int length) {
    for (int i = first; i < first + count; i++) {
        char text[LONG + 1];
        (void)snprintf(text, sizeof text, "%0*d", length, i);
        assert_ok(bsk_publish_error(out, text, PATIENCE_MS));
    }
}

static void read_errors(bsk_consumer *in, int first, int count) {
    for (int i = first; i < first + count; i++)
        assert_int_equal(strtol(expect_error(in, BSK_PUBLISHED_ERROR)->text, NULL, 10), i);
}

static void a_burst_waits_for_a_consumer_that_reads_it_late(void **state) {
    test_bus *b = bus_start(*state, NULL);
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        bsk_consumer *in = open_consumer(b, addresses[i], NULL);
        bsk_producer *out = open_producer(b, addresses[i], NULL);
        publish_errors(out, 0, 500, 1);
        expect_acks(out, 0, 500);
        if (b->w->sim) world_pass(b->w, 60000);
        read_errors(in, 0, 500);
        expect_no_error(b, in);
    }
}

static void a_flood_is_held_back_for_a_slow_reader_even_after_its_producer_closes(void **state) {
    test_bus *b = bus_start(*state, NULL);
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        bsk_consumer *in = open_consumer(b, addresses[i], NULL);
        bsk_producer *out = open_producer(b, addresses[i], NULL);
        publish_errors(out, 0, FLOOD, LONG);
        for (int read = 0; read < 1000; read += 100) {
            world_pass(b->w, 500);
            read_errors(in, read, 100);
        }
        assert_true(local_stats_of(out).acked < FLOOD);
        if (strcmp(addresses[i], QUEUE) != 0) close_producer(b, out); /* a queue's would withdraw */
        world_settle(b->w);
        read_errors(in, 1000, FLOOD - 1000);
        expect_no_error(b, in);
    }
}

static void one_that_never_reads_holds_nothing_up_and_is_told_what_it_lost(void **state) {
    test_bus *b = bus_start(*state, NULL);
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        bsk_consumer *in = open_consumer(b, addresses[i], NULL);
        bsk_producer *out = open_producer(b, addresses[i], NULL);
        publish_errors(out, 0, FLOOD, LONG);
        int64_t began_ms = bsk_now_ms(b->rt);
        publish_numbers(out, 0, 1);
        ack_numbers(in, 0, 1);
        assert_true(bsk_now_ms(b->rt) - began_ms < 100);
        publish_errors(out, FLOOD, FLOOD, LONG);
        assert_ok(bsk_producer_flush(out, 1500));
        uint64_t heard = 0, lost = 0;
        for (const bsk_channel_error *error; !bsk_next_error(in, 1000, &error);)
            *(error->kind == BSK_ERRORS_LOST ? &lost : &heard) += error->count;
        assert_true(heard < FLOOD / 2);
        assert_int_equal(heard + lost, 2 * FLOOD);
        publish_errors(out, 7, 1, 1);
        read_errors(in, 7, 1);
    }
}

static void on_a_queue_they_wait_for_a_consumer_as_messages_do(void **state) {
    test_bus *b = bus_start(*state, NULL), *other = bus_add_client(b);
    bsk_producer *gone = open_producer(b, QUEUE, NULL), *out = open_producer(b, QUEUE, NULL);
    publish_errors(gone, 1000, 1, 1);
    abandon_producer(b, gone);
    publish_errors(out, 0, 100, 1);
    world_pass(b->w, 60000);
    bus_restart(b);
    world_pass(b->w, 1000);
    bus_cut(b);
    bus_heal(b);
    world_pass(b->w, 1000);
    expect_no_outcome(b, out);
    bsk_consumer *in = open_consumer(other, QUEUE, NULL);
    read_errors(in, 0, 100);
    expect_no_error(b, in);
    expect_acks(out, 0, 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_burst_waits_for_a_consumer_that_reads_it_late),
    };
    const struct CMUnitTest timed[] = {
        cmocka_unit_test(a_flood_is_held_back_for_a_slow_reader_even_after_its_producer_closes),
        cmocka_unit_test(one_that_never_reads_holds_nothing_up_and_is_told_what_it_lost),
        cmocka_unit_test(on_a_queue_they_wait_for_a_consumer_as_messages_do),
    };
    return RUN_IN_EVERY_SETTING(tests) + RUN_IN(THROUGH_HUB, timed);
}
