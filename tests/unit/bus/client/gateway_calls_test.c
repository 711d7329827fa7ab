/* What a program needs to use the bus for others, from one event loop. */
#include "support/bus_stream.h"

#include <busker/loop.h>

static bsk_place_in_stream place_of(bsk_consumer *consumer) {
    bsk_place_in_stream place = {.size = sizeof place};
    assert_ok(bsk_consumer_get_place(consumer, &place));
    return place;
}

/* Goes through one round of events. */
static bool is_ready(test_bus *b) {
    bool ready = false;
    for (const bsk_bus_event *event; !bsk_bus_next_event(b->bus, &event);)
        ready |= event->kind == BSK_BUS_READY;
    return ready;
}

static void a_place_gives_all_that_was_not_taken(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 3);
    bsk_consumer *first = open_reader(b);
    ack_numbers(first, 0, 2);
    bsk_place_in_stream place = place_of(first);
    assert_false(place.caught_up);
    bsk_consumer *second = open_reader(b, .from = BSK_FROM_OFFSET, .from_offset = place.offset,
                                       .from_identity = place.identity);
    ack_numbers(second, 2, 1);
    assert_true(place_of(second).caught_up);
    expect_no_error(b, second);
}

static void a_place_in_another_stream_is_a_gap(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 3);
    bsk_consumer *reader = open_reader(b, .from = BSK_FROM_OFFSET, .from_offset = 2,
                                       .from_identity = info_of(b, STREAM).identity + 2);
    expect_error(reader, BSK_GAP);
    ack_numbers(reader, 0, 3);
}

static void only_a_reader_has_a_place(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_place_in_stream place = {.size = sizeof place};
    assert_err(bsk_consumer_get_place(join_group(b), &place), BSK_EINVAL);
    assert_err(bsk_consumer_open(b->bus, STREAM, CONSUMER_WITH(.from_identity = 1), PATIENCE_MS,
                                 &(bsk_consumer *){0}),
               BSK_EINVAL);
}

static void a_loop_hears_once_that_a_filtered_reader_has_caught_up(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_singly(b, 0, 3);
    const char *nothing = "no.such.key";
    bsk_consumer *reader;
    assert_ok(bsk_consumer_open(
        b->bus, STREAM, CONSUMER_WITH(.match_keys = &nothing, .match_key_count = 1), 0, &reader));
    assert_ok(bsk_bus_watch_consumer(b->bus, adopt_consumer(b, reader), NULL));
    assert_false(place_of(reader).caught_up);
    WAIT_UNTIL(b->w, is_ready(b));
    assert_false(is_ready(b));
    assert_true(place_of(reader).caught_up);
    assert_int_equal(place_of(reader).offset, 3);
}

static void latest_values_have_no_place_until_all_are_taken(void **state) {
    test_bus *b = bus_start(*state, NULL);
    assert_ok(bsk_retain_latest(b->bus, STREAM, true, PATIENCE_MS));
    bsk_producer *producer = open_producer(b, STREAM, NULL);
    for (int i = 0; i < 2; i++) send_with(producer, i, .key = bsk_text("lamp"));
    assert_ok(bsk_producer_flush(producer, PATIENCE_MS));
    bsk_consumer *reader = open_reader(b, .from = BSK_FROM_LATEST);
    world_settle(b->w);
    assert_int_equal(place_of(reader).identity, 0);
    ack_numbers(reader, 1, 1);
    WAIT_UNTIL(b->w, place_of(reader).caught_up);
    assert_int_equal(place_of(reader).offset, 2);
}

static void a_loop_hears_once_that_a_flush_is_complete(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 1);
    bsk_consumer *worker = join_group(b);
    assert_ok(bsk_bus_watch_consumer(b->bus, worker, NULL));
    ack_numbers(worker, 0, 1);
    assert_err(bsk_consumer_flush(worker, 0), BSK_ETIMEOUT);
    assert_false(is_ready(b));
    WAIT_UNTIL(b->w, is_ready(b));
    assert_false(is_ready(b));
    assert_ok(bsk_consumer_flush(worker, 0));
}

static void a_drained_worker_can_go_on(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *worker = join_group(b);
    bsk_consumer_drain(worker);
    store_numbers(b, 0, 2);
    expect_no_message(b, worker);
    bsk_consumer_end_drain(worker);
    ack_numbers(worker, 0, 2);
}

static void expect_sender(bsk_consumer *consumer, int number, const char *sender) {
    bsk_delivery *delivery = take(consumer, number, 1);
    assert_string_equal(bsk_sender_name(delivery), sender);
    assert_ok(bsk_ack(delivery, NULL));
}

static void each_producer_in_the_runtime_has_its_own_sender(void **state) {
    test_bus *b = bus_start(*state, NULL);
    const char *senders[] = {"ann", NULL, "bob"}, *addresses[] = {"topic:t", "queue:q", STREAM};
    for (size_t a = 0; a < COUNT_OF(addresses); a++) {
        bsk_consumer *consumer = open_consumer(b, addresses[a], NULL);
        for (int i = 0; i < 3; i++) {
            publish_numbers(open_producer(b, addresses[a], PRODUCER_WITH(.sender = senders[i])), i,
                            1);
            expect_sender(consumer, i, senders[i] ? senders[i] : "");
        }
    }
}

static void a_producer_elsewhere_cannot_name_its_sender(void **state) {
    test_bus *b = bus_start(*state, NULL);
    assert_err(bsk_producer_open(b->bus, STREAM, PRODUCER_WITH(.sender = "ann"), PATIENCE_MS,
                                 &(bsk_producer *){0}),
               BSK_EINVAL);
}

static void rights_can_be_checked_with_no_link(void **state) {
    (void)state;
    const bsk_curve_key pump = {{1}}, stranger = {{2}};
    bsk_rights *rights;
    assert_ok(bsk_rights_new(&rights));
    assert_ok(bsk_rights_add(rights, BSK_OPTIONS(bsk_access, .name = "pump", .keys = &pump,
                                                 .key_count = 1, .publish = "stream:r",
                                                 .own_keys = "stream:r", .consume = "topic:a.*")));
    assert_string_equal(bsk_rights_name(rights, &pump), "pump");
    assert_null(bsk_rights_name(rights, &stranger));
    assert_ok(bsk_rights_check_publish(rights, &pump, "stream:r", bsk_text("pump.speed")));
    assert_err(bsk_rights_check_publish(rights, &pump, "stream:r", bsk_text("fan")), BSK_EDENIED);
    assert_err(bsk_rights_check_publish(rights, &pump, "stream:x", bsk_text("")), BSK_EDENIED);
    assert_err(bsk_rights_check_publish(rights, &stranger, "stream:r", bsk_text("")), BSK_EDENIED);
    assert_ok(bsk_rights_check_consume(rights, &pump, "topic:a.b"));
    assert_err(bsk_rights_check_consume(rights, &pump, "topic:a.>"), BSK_EDENIED);
    assert_err(bsk_rights_check_consume(rights, &stranger, "topic:a.b"), BSK_EDENIED);
    bsk_rights_free(rights);
}

int main(void) {
    const struct CMUnitTest everywhere[] = {
        cmocka_unit_test(a_place_gives_all_that_was_not_taken),
        cmocka_unit_test(a_place_in_another_stream_is_a_gap),
        cmocka_unit_test(latest_values_have_no_place_until_all_are_taken),
        cmocka_unit_test(a_drained_worker_can_go_on),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(only_a_reader_has_a_place),
        cmocka_unit_test(a_loop_hears_once_that_a_filtered_reader_has_caught_up),
        cmocka_unit_test(a_loop_hears_once_that_a_flush_is_complete),
        cmocka_unit_test(a_producer_elsewhere_cannot_name_its_sender),
    };
    const struct CMUnitTest local[] = {
        cmocka_unit_test(each_producer_in_the_runtime_has_its_own_sender),
        cmocka_unit_test(rights_can_be_checked_with_no_link),
    };
    return RUN_IN_EVERY_SETTING(everywhere) + RUN_IN(THROUGH_HUB, simulated) +
           RUN_IN(IN_PROCESS, local);
}
