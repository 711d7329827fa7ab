/* Windows of any size, and state that stays bounded whatever clients do. */
#include "support/bus_traffic.h"

#include <busker/inspect.h>
#include <stdio.h>

#define QUEUE "queue:jobs"

static void messages_larger_than_every_window_pass_one_by_one(void **state) {
    static const char *const addresses[] = {"topic:t", QUEUE};
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .max_window_bytes = 1));
    bsk_bytes big = noise(b->w, 300000);
    for (size_t a = 0; a < COUNT_OF(addresses); a++) {
        bsk_consumer *in =
            open_consumer(b, addresses[a], CONSUMER_WITH(.patience_ms = BSK_FOREVER));
        bsk_producer *out = open_producer(b, addresses[a], NULL);
        for (int i = 0; i < 5; i++) {
            bsk_delivery *got;
            assert_ok(bsk_publish(out, big, NULL, PATIENCE_MS));
            assert_ok(bsk_next(in, PATIENCE_MS, &got));
            assert_bytes_equal(bsk_payload(got), big);
            assert_ok(bsk_ack(got, NULL));
        }
        expect_acks(out, 0, 5);
    }
}

static void windows_bound_what_is_in_flight(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, CONSUMER_WITH(.window_bytes = 10000));
    bsk_producer *out = open_producer(b, QUEUE, PRODUCER_WITH(.window_bytes = 100000));
    bsk_bytes payload = noise(b->w, 1000);
    uint64_t sent = 0;
    while (sent < 1000 && !bsk_publish(out, payload, NULL, 0)) sent++;
    assert_contains(bsk_detail(), "the window is full");
    assert_in_range(sent, 75, 100);
    int taken = 0;
    for (bsk_delivery *got; !bsk_next(in, taken < 7 ? PATIENCE_MS : 50, &got);) taken++;
    assert_in_range(taken, 7, 10);
}

static void channels_are_limited_and_freed_when_unused(void **state) {
    test_bus *b =
        bus_start(*state, BSK_OPTIONS(bsk_bus_options, .max_channels = 2, .max_handles = 9));
    bsk_producer *first = open_producer(b, "queue:a", NULL), *third;
    open_consumer(b, "queue:b", NULL);
    assert_err(bsk_producer_open(b->bus, "queue:c", NULL, PATIENCE_MS, &third), BSK_EFULL);
    open_producer(b, "queue:b", NULL);
    close_producer(b, first);
    WAIT_UNTIL(b->w, bsk_producer_open(b->bus, "queue:c", NULL, PATIENCE_MS, &third) == BSK_OK);
    adopt_producer(b, third);
}

static void a_consumer_that_did_not_wait_hears_that_it_was_refused(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .max_channels = 1));
    open_consumer(b, "queue:a", NULL);
    bsk_consumer *in;
    assert_ok(bsk_consumer_open(b->bus, "queue:b", NULL, 0, &in));
    expect_error(adopt_consumer(b, in), BSK_REFUSED);
    assert_err(bsk_next(in, PATIENCE_MS, &(bsk_delivery *){0}), BSK_ECLOSED);
}

/* BSK_EFULL would have its caller wait for room that never comes. */
static void a_producer_refused_for_lack_of_room_does_not_seem_to_have_a_full_window(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .max_channels = 1));
    open_consumer(b, "queue:a", NULL);
    bsk_producer *out;
    assert_ok(bsk_producer_open(b->bus, "queue:b", NULL, 0, &out));
    assert_err(bsk_next_outcome(adopt_producer(b, out), PATIENCE_MS, &(const bsk_outcome *){0}),
               BSK_ECLOSED);
    assert_err(bsk_producer_position(out, 0, &(bsk_bytes){0}), BSK_ECLOSED);
    assert_err(bsk_publish(out, bsk_text("job"), NULL, 0), BSK_ECLOSED);
    assert_contains(bsk_detail(), "the limit of 1 at once is reached");
}

/* Until it is open, a producer goes by the window that it asked for. */
static void what_exceeds_the_granted_window_waits_its_turn(void **state) {
    test_bus *b = bus_start(
        *state, BSK_OPTIONS(bsk_bus_options, .max_payload_bytes = 1000, .max_window_bytes = 10000));
    bsk_producer *out;
    assert_ok(bsk_producer_open(b->bus, QUEUE, NULL, 0, &out));
    int sent = fill_window(adopt_producer(b, out), 0);
    uint64_t kept = stats_of(out).backlog;
    assert_in_range(kept, 1, sent / 2);
    ack_numbers(open_consumer(b, QUEUE, NULL), 0, sent);
    assert_ok(bsk_producer_flush(out, PATIENCE_MS));
    expect_acks(out, 0, (uint64_t)sent);
}

static void count_actor(void *count, const bsk_actor_info *actor) {
    (void)actor;
    ++*(int *)count;
}

static int actors_of(test_bus *b) {
    int count = 0;
    bsk_list_actors(b->server->rt, count_actor, &count);
    bsk_list_actors(b->rt, count_actor, &count);
    return count;
}

static void use_fresh_channels(test_bus *b, int first, int count) {
    for (int i = first; i < first + count; i++) {
        char address[32];
        snprintf(address, sizeof address, "%s:n%d", i % 2 ? "queue" : "topic", i);
        bsk_producer *fresh = open_producer(b, address, NULL), *old = open_producer(b, QUEUE, NULL);
        bsk_consumer *in = open_consumer(b, address, NULL);
        publish_numbers(fresh, 0, 3);
        publish_numbers(old, 0, 3);
        take(in, 0, 1);
        close_consumer(b, in);
        close_producer(b, fresh);
        close_producer(b, old);
    }
    world_pass(b->w, 60000);
}

static void endless_producers_and_channels_leave_nothing_behind(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .counted_channels = 20));
    open_producer(b, QUEUE, NULL);
    open_consumer(b, "topic:other.>", NULL);
    use_fresh_channels(b, 0, 50);
    long bytes = b->w->heap.bytes;
    int actors = actors_of(b);
    use_fresh_channels(b, 50, 1000);
    assert_int_equal(actors_of(b), actors);
    assert_in_range(b->w->heap.bytes, 0, bytes + 8000);
}

static void a_frozen_subscriber_with_a_flapping_link_stays_bounded(void **state) {
    enum { WINDOW = 100000, CUTS = 20 };
    test_bus *b = bus_start(*state, NULL), *far = bus_add_client(b);
    bsk_consumer *in = open_consumer(
        far, "topic:t", CONSUMER_WITH(.window_bytes = WINDOW, .patience_ms = BSK_FOREVER));
    bsk_producer *out = open_producer(b, "topic:t", NULL);
    bsk_bytes payload = noise(b->w, WINDOW);
    for (int i = 0; i < CUTS; i++) {
        assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
        assert_ok(bsk_publish(out, payload, NULL, PATIENCE_MS));
        world_settle(b->w);
        bus_cut(far);
        world_settle(b->w);
        bus_heal(far);
    }
    uint64_t kept = 0;
    for (bsk_delivery *got; !bsk_next(in, 0, &got); kept++) assert_ok(bsk_ack(got, NULL));
    assert_in_range(kept, 1, 3);
    assert_int_equal(expect_error(in, BSK_MESSAGES_LOST)->count, CUTS - kept);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_larger_than_every_window_pass_one_by_one),
        cmocka_unit_test(windows_bound_what_is_in_flight),
        cmocka_unit_test(channels_are_limited_and_freed_when_unused),
        cmocka_unit_test(a_consumer_that_did_not_wait_hears_that_it_was_refused),
        cmocka_unit_test(a_producer_refused_for_lack_of_room_does_not_seem_to_have_a_full_window),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(what_exceeds_the_granted_window_waits_its_turn),
        cmocka_unit_test(endless_producers_and_channels_leave_nothing_behind),
        cmocka_unit_test(a_frozen_subscriber_with_a_flapping_link_stays_bounded),
    };
    return RUN_IN_EVERY_SETTING(tests) + RUN_IN(THROUGH_HUB, simulated);
}
