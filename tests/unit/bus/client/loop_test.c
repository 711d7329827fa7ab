/* One descriptor for a whole bus, and its events. */
#include "support/bus_traffic.h"

#include <busker/loop.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <unistd.h>

static bool is_readable(bsk_bus *bus, int timeout_ms) {
    struct pollfd wanted = {.events = POLLIN};
    assert_ok(bsk_bus_fd(bus, &wanted.fd));
    return poll(&wanted, 1, timeout_ms) == 1;
}

static const bsk_bus_event *expect_event(test_bus *b, bsk_bus_event_kind kind, const void *user) {
    const bsk_bus_event *event = NULL;
    while (!event) {
        WAIT_UNTIL(b->w, is_readable(b->bus, 0));
        bsk_bus_next_event(b->bus, &event);
    }
    assert_int_equal(event->kind, kind);
    assert_ptr_equal(event->user, user);
    return event;
}

static void expect_quiet(test_bus *b) {
    assert_false(is_readable(b->bus, 0));
    assert_err(bsk_bus_next_event(b->bus, &(const bsk_bus_event *){0}), BSK_ETIMEOUT);
}

static bsk_consumer *watched_consumer(test_bus *b, const char *address) {
    bsk_consumer *consumer = open_consumer(b, address, NULL);
    assert_ok(bsk_bus_watch_consumer(b->bus, consumer, consumer));
    assert_string_equal(expect_event(b, BSK_BUS_CONNECTED, consumer)->address, address);
    return consumer;
}

static void it_tells_which_handle_is_ready_until_that_is_emptied(void **state) {
    test_bus *b = bus_start(*state, NULL);
    watched_consumer(b, "queue:idle");
    bsk_consumer *consumer = watched_consumer(b, "queue:jobs");
    bsk_producer *producer = open_producer(b, "queue:jobs", NULL);
    assert_ok(bsk_bus_watch_producer(b->bus, producer, NULL));
    expect_event(b, BSK_BUS_CONNECTED, NULL);
    assert_ok(bsk_bus_watch_producer(b->bus, producer, b));
    expect_quiet(b);
    publish_numbers(producer, 0, 1);
    for (int round = 0; round < 2; round++)
        assert_ptr_equal(expect_event(b, BSK_BUS_READY, consumer)->consumer, consumer);
    ack_numbers(consumer, 0, 1);
    assert_ptr_equal(expect_event(b, BSK_BUS_READY, b)->producer, producer);
    expect_acks(producer, 0, 1);
    expect_quiet(b);
}

static void busy_handles_take_turns_and_each_round_ends_with_a_new_edge(void **state) {
    test_bus *b = bus_start(*state, NULL);
    for (int i = 0; i < 3; i++) watched_consumer(b, "topic:news");
    expect_quiet(b);
    publish_numbers(open_producer(b, "topic:news", NULL), 0, 1);
    world_settle(b->w);
    int fd, edges = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event edge = {.events = EPOLLIN | EPOLLET};
    assert_ok(bsk_bus_fd(b->bus, &fd));
    assert_int_equal(epoll_ctl(edges, EPOLL_CTL_ADD, fd, &edge), 0);
    for (int round = 0; round < 3; round++) {
        assert_int_equal(epoll_wait(edges, &edge, 1, 0), 1);
        const bsk_bus_event *event;
        void *turns[3];
        for (int i = 0; i < 3; i++) {
            assert_ok(bsk_bus_next_event(b->bus, &event));
            turns[i] = event->user;
        }
        assert_true(turns[0] != turns[1] && turns[1] != turns[2] && turns[0] != turns[2]);
        assert_err(bsk_bus_next_event(b->bus, &event), BSK_ETIMEOUT);
    }
    close(edges);
}

static void room_is_told_once(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *producer =
        open_producer(b, "queue:jobs", PRODUCER_WITH(.window_bytes = 1024, .counts_only = true));
    assert_ok(bsk_bus_watch_producer(b->bus, producer, b));
    expect_event(b, BSK_BUS_CONNECTED, b);
    int count = fill_window(producer, 0);
    expect_quiet(b);
    ack_numbers(open_consumer(b, "queue:jobs", NULL), 0, count);
    expect_event(b, BSK_BUS_READY, b);
    expect_quiet(b);
}

static void a_loss_is_told_even_if_the_handle_is_back_by_then(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *consumer = watched_consumer(b, "queue:jobs");
    for (int outage = 0; outage < 2; outage++) {
        bus_cut(b);
        WAIT_UNTIL(b->w, !bsk_consumer_is_connected(consumer));
        bus_heal(b);
        WAIT_UNTIL(b->w, bsk_consumer_is_connected(consumer));
    }
    const bsk_bus_event *event = expect_event(b, BSK_BUS_DISCONNECTED, consumer);
    assert_int_equal(event->code, BSK_EUNREACHABLE);
    assert_string_not_equal(event->reason, "");
    assert_string_equal(expect_event(b, BSK_BUS_CONNECTED, consumer)->reason, "");
    expect_quiet(b);
}

static void a_bus_with_no_handles_tells_of_its_connection(void **state) {
    test_bus *b = bus_start(*state, NULL);
    assert_ok(bsk_bus_watch_connection(b->bus, NULL));
    assert_ok(bsk_bus_watch_connection(b->bus, b));
    const bsk_bus_event *event = expect_event(b, BSK_BUS_CONNECTED, b);
    assert_true(!event->consumer && !event->producer && !*event->address);
    expect_quiet(b);
    if (b->setting == IN_PROCESS) {
        assert_ok(bsk_bus_drain(b->bus, PATIENCE_MS));
        expect_event(b, BSK_BUS_DISCONNECTED, b);
        assert_false(expect_event(b, BSK_BUS_REFUSED, b)->retries);
        return;
    }
    if (b->setting == THROUGH_HUB) bus_cut(b);
    else bus_restart(b);
    assert_int_equal(expect_event(b, BSK_BUS_DISCONNECTED, b)->code, BSK_EUNREACHABLE);
    if (b->setting == THROUGH_HUB) {
        world_pass(b->w, 5000);
        expect_quiet(b);
        bus_heal(b);
    }
    expect_event(b, BSK_BUS_CONNECTED, b);
    expect_quiet(b);
}

static void a_refusal_is_told_once(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .declared = "queue:jobs"));
    bsk_consumer *consumer;
    assert_ok(bsk_consumer_open(b->bus, "queue:other", NULL, 0, &consumer));
    assert_ok(bsk_bus_watch_consumer(b->bus, adopt_consumer(b, consumer), b));
    const bsk_bus_event *event = expect_event(b, BSK_BUS_REFUSED, b);
    assert_false(event->retries);
    assert_refusal(bsk_next(consumer, 0, &(bsk_delivery *){0}), event->code, event->reason);
    expect_quiet(b);
}

static void a_closed_handle_takes_its_events_along(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *first = open_consumer(b, "topic:a", NULL);
    bsk_consumer *second = open_consumer(b, "topic:b", NULL);
    assert_ok(bsk_bus_watch_consumer(b->bus, first, first));
    assert_ok(bsk_bus_watch_consumer(b->bus, second, second));
    const bsk_bus_event *event = expect_event(b, BSK_BUS_CONNECTED, first);
    close_consumer(b, first);
    close_consumer(b, second);
    world_settle(b->w);
    assert_string_equal(event->address, "topic:a");
    expect_quiet(b);
}

static void a_bus_closes_with_events_pending_and_watches_only_its_own(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_bus *other;
    bsk_consumer *consumer;
    assert_ok(bsk_bus_open(b->rt, NULL, &other));
    assert_ok(bsk_consumer_open(other, "topic:a", NULL, PATIENCE_MS, &consumer));
    assert_refusal(bsk_bus_watch_consumer(b->bus, consumer, NULL), BSK_EINVAL, "another bus");
    assert_ok(bsk_bus_watch_consumer(other, consumer, NULL));
    assert_true(is_readable(other, 0));
    assert_ok(bsk_bus_close(other));
    WAIT_UNTIL(b->w, !bsk_consumer_is_connected(consumer));
    bsk_consumer_close(consumer);
}

enum { MESSAGES = 1000, SUBSCRIBERS = 4 };

static void *publish_one_by_one(void *producer) {
    for (int i = 0; i < MESSAGES; i++)
        if (publish_number(producer, i, NULL, PATIENCE_MS) ||
            bsk_producer_flush(producer, PATIENCE_MS))
            break;
    return NULL;
}

static void no_wake_up_is_lost_between_threads(void **state) {
    test_bus *b = bus_start(*state, NULL);
    for (int i = 0; i < SUBSCRIBERS; i++) watched_consumer(b, "topic:news");
    pthread_t thread;
    bsk_producer *producer = open_producer(b, "topic:news", NULL);
    assert_int_equal(pthread_create(&thread, NULL, publish_one_by_one, producer), 0);
    int taken = 0;
    while (taken < MESSAGES * SUBSCRIBERS && is_readable(b->bus, PATIENCE_MS)) {
        bsk_delivery *delivery;
        for (const bsk_bus_event *event; !bsk_bus_next_event(b->bus, &event);)
            if (!bsk_next(event->consumer, 0, &delivery)) taken += !bsk_ack(delivery, NULL);
    }
    pthread_join(thread, NULL);
    assert_int_equal(taken, MESSAGES * SUBSCRIBERS);
}

int main(void) {
    const struct CMUnitTest everywhere[] = {
        cmocka_unit_test(it_tells_which_handle_is_ready_until_that_is_emptied),
        cmocka_unit_test(a_bus_with_no_handles_tells_of_its_connection),
        cmocka_unit_test(a_refusal_is_told_once),
        cmocka_unit_test(a_closed_handle_takes_its_events_along),
        cmocka_unit_test(a_bus_closes_with_events_pending_and_watches_only_its_own),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(busy_handles_take_turns_and_each_round_ends_with_a_new_edge),
        cmocka_unit_test(room_is_told_once),
        cmocka_unit_test(a_loss_is_told_even_if_the_handle_is_back_by_then),
    };
    const struct CMUnitTest threaded[] = {cmocka_unit_test(no_wake_up_is_lost_between_threads)};
    return RUN_IN_EVERY_SETTING(everywhere) + RUN_IN(THROUGH_HUB, simulated) +
           RUN_IN(IN_PROCESS, threaded);
}
