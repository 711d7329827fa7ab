/* What one link may carry: the size of a message, and the number of handles. */
#include "support/bus_stream.h"

enum { SMALL_LIMIT = 2 << 20, LARGE = 3 << 20 };

static void close_bus(void *block) {
    test_bus *b = block;
    for (size_t i = 0; i < BUS_HANDLES; i++) {
        bsk_producer_abandon(b->producers[i]);
        bsk_consumer_close(b->consumers[i]);
    }
    bsk_bus_close(b->bus);
}

static test_bus *add_small_client(test_bus *b) {
    test_bus *small = world_alloc(b->w, sizeof *small, close_bus);
    small->w = b->w;
    small->rt =
        world_add_runtime(b->w, BSK_OPTIONS(bsk_runtime_options, .max_message_bytes = SMALL_LIMIT));
    assert_ok(bsk_net_start(small->rt, NULL, &small->net));
    assert_ok(bsk_bus_connect(small->net, b->server->url, PATIENCE_MS, &small->bus));
    return small;
}

static void a_message_too_large_for_a_consumer_is_named_and_the_link_lives(void **state) {
    test_bus *b = bus_start(*state, NULL), *small = add_small_client(b);
    bsk_consumer *other = open_consumer(small, "topic:other", NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    publish_numbers(out, 0, 1);
    assert_ok(bsk_publish(out, noise(b->w, LARGE), NULL, PATIENCE_MS));
    assert_ok(bsk_producer_flush(out, PATIENCE_MS));
    bsk_consumer *in = open_consumer(small, STREAM, NULL);
    ack_numbers(in, 0, 1);
    assert_refusal(bsk_next(in, PATIENCE_MS, &(bsk_delivery *){0}), BSK_ETOOBIG,
                   "max_message_bytes of 2097152");
    publish_numbers(open_producer(b, "topic:other", NULL), 0, 1);
    ack_numbers(other, 0, 1);
    expect_no_error(small, other);
}

static void a_reply_too_large_for_its_producer_ends_unknown(void **state) {
    test_bus *b = bus_start(*state, NULL), *small = add_small_client(b);
    bsk_consumer *in = open_consumer(b, "queue:q", NULL);
    bsk_producer *out = open_producer(small, "queue:q", NULL);
    bsk_bytes reply = noise(b->w, LARGE);
    publish_numbers(out, 0, 2);
    assert_ok(bsk_ack(take(in, 0, 1), &reply));
    expect_outcomes(out, BSK_UNKNOWN, 0, 1, "the reply is too large for this client");
    ack_numbers(in, 1, 1);
    expect_acks(out, 1, 1);
}

static void a_link_has_as_many_handles_as_the_bus_has_channels(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .max_channels = 3));
    open_producer(b, "topic:t", NULL);
    open_consumer(b, "queue:q", NULL);
    bsk_consumer *third = open_consumer(b, STREAM, NULL), *more;
    const char *addresses[] = {"topic:t", "queue:q", STREAM};
    for (size_t i = 0; i < COUNT_OF(addresses); i++)
        assert_refusal(bsk_consumer_open(b->bus, addresses[i], NULL, PATIENCE_MS, &more), BSK_EFULL,
                       "this link has its limit of 3 producers and consumers");
    open_consumer(bus_add_client(b), "topic:t", NULL);
    close_consumer(b, third);
    open_consumer(b, STREAM, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_too_large_for_a_consumer_is_named_and_the_link_lives),
        cmocka_unit_test(a_reply_too_large_for_its_producer_ends_unknown),
        cmocka_unit_test(a_link_has_as_many_handles_as_the_bus_has_channels),
    };
    return RUN_IN(THROUGH_BROKER, tests);
}
