/* Rights and keys that are taken away and given back while their clients are connected. */
#include "support/bus_traffic.h"
#include "support/rights_broker.h"

#include "bus/client/handle.h"
#include "net/resolver.h"
#include <busker/client.h>
#include <busker/loop.h>

static void new_rights_apply_at_once_and_disturb_nobody_else(void **state) {
    bsk_access steady = ACCESS(.name = "b", .publish = "topic:>", .consume = "topic:>");
    broker *s = start_broker(*state, ACCESS(.name = "a", .consume = "topic:x topic:y"), steady);
    test_bus *a = &connect_as(s, FIRST)->b, *b = &connect_as(s, SECOND)->b;
    bsk_consumer *x = open_consumer(a, "topic:x", NULL), *y = open_consumer(a, "topic:y", NULL),
                 *undisturbed = open_consumer(b, "topic:y", NULL);
    change_rights(s, ACCESS(.name = "a", .consume = "topic:y"), steady);
    expect_error(x, BSK_GAP);
    assert_contains(expect_error(x, BSK_DENIED)->text, "'consume'");
    expect_error(y, BSK_GAP);
    WAIT_UNTIL(s->w, bsk_consumer_is_connected(y));

    change_rights(s, ACCESS(.name = NULL), steady);
    WAIT_UNTIL(s->w, !bsk_consumer_is_connected(y));
    expect_error(y, BSK_GAP);
    assert_contains(expect_error(y, BSK_DENIED)->text, "our key was refused");
    assert_err(bsk_net_connect(a->net, s->node->url, PATIENCE_MS, NULL), BSK_EDENIED);
    publish_numbers(open_producer(b, "topic:y", NULL), 0, 1);
    take(undisturbed, 0, 1);
    expect_no_error(b, undisturbed);
    assert_false(bsk_consumer_is_connected(y));
}

static void what_is_taken_away_is_logged_once_and_handles_go_on_when_it_returns(void **state) {
    bsk_access whole = ACCESS(.name = "a", .publish = "queue:q", .consume = "queue:q"),
               other = ACCESS(.name = "b");
    broker *s = start_broker(*state, whole, other);
    test_bus *a = &connect_as(s, FIRST)->b;
    bsk_consumer *in = open_consumer(a, "queue:q", NULL);
    bsk_producer *out = open_producer(a, "queue:q", NULL);
    bsk_access taken_away[] = {ACCESS(.name = "a"), ACCESS(.name = NULL)};
    for (int i = 0; i < 2; i++) {
        change_rights(s, taken_away[i], other);
        expect_error(in, BSK_DENIED);
        publish_numbers(out, i, 1);
        world_pass(s->w, 600); /* past the first pause */
        change_rights(s, whole, other);
        ack_numbers(in, i, 1);
        expect_acks(out, (uint64_t)i, 1);
        expect_no_error(a, in);
    }
    assert_int_equal(log_count(&s->w->log, "'consume'"), 1);
    assert_int_equal(log_count(&s->w->log, "our key was refused"), 1);
    assert_int_equal(log_count(&s->w->log, "refused the key"), 1);
}

static void a_topic_whose_right_is_taken_away_stops_no_other(void **state) {
    bsk_access whole = ACCESS(.name = "a", .publish = "topic:>"),
               other = ACCESS(.name = "b", .consume = "topic:>");
    broker *s = start_broker(*state, whole, other);
    test_bus *a = &connect_as(s, FIRST)->b;
    bsk_consumer *in = open_consumer(&connect_as(s, SECOND)->b, "topic:>", NULL);
    bsk_producer *denied = open_producer(a, "topic:x", NULL),
                 *out = open_producer(a, "topic:y", NULL);
    change_rights(s, ACCESS(.name = "a", .publish = "topic:y"), other);
    WAIT_UNTIL(s->w, log_count(&s->w->log, "'publish'"));
    for (int i = 0; i < 10; i++) {
        publish_numbers(denied, 10 + i, 1);
        publish_numbers(out, i, 1);
    }
    ack_numbers(in, 0, 10);
    expect_acks(out, 0, 10);
    change_rights(s, whole, other);
    for (int i = 10; i < 20; i++) {
        bsk_delivery *got = take(in, i, 1);
        assert_string_equal(bsk_sender_name(got), "a");
        assert_ok(bsk_ack(got, NULL));
    }
}

static void an_event_loop_hears_of_a_denial_once_and_of_its_end(void **state) {
    bsk_access whole = ACCESS(.name = "a", .publish = "queue:q"), other = ACCESS(.name = "b");
    broker *s = start_broker(*state, whole, other);
    test_bus *a = &connect_as(s, FIRST)->b;
    assert_ok(bsk_bus_watch_producer(a->bus, open_producer(a, "queue:q", NULL), NULL));
    const bsk_bus_event *event;
    assert_ok(bsk_bus_next_event(a->bus, &event));
    bsk_access taken_away[] = {ACCESS(.name = "a"), ACCESS(.name = NULL)};
    for (int i = 0; i < 2; i++) {
        change_rights(s, taken_away[i], other);
        WAIT_UNTIL(s->w, !bsk_bus_next_event(a->bus, &event));
        assert_int_equal(event->kind, BSK_BUS_DISCONNECTED);
        WAIT_UNTIL(s->w, !bsk_bus_next_event(a->bus, &event));
        assert_int_equal(event->kind, BSK_BUS_REFUSED);
        assert_int_equal(event->code, BSK_EDENIED);
        assert_true(event->retries);
        change_rights(s, whole, other);
        WAIT_UNTIL(s->w, !bsk_bus_next_event(a->bus, &event));
        assert_int_equal(event->kind, BSK_BUS_CONNECTED);
    }
}

static void an_event_loop_hears_that_the_key_of_its_bus_is_refused(void **state) {
    bsk_access known = ACCESS(.name = "a"), other = ACCESS(.name = "b");
    broker *s = start_broker(*state, known, other);
    bsk_bus *bus = connect_as(s, FIRST)->b.bus;
    assert_ok(bsk_bus_watch_connection(bus, NULL));
    bsk_bus_event_kind kinds[] = {BSK_BUS_CONNECTED, BSK_BUS_DISCONNECTED, BSK_BUS_REFUSED,
                                  BSK_BUS_CONNECTED};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (i % 2) change_rights(s, i == 1 ? ACCESS(.name = NULL) : known, other);
        const bsk_bus_event *event;
        WAIT_UNTIL(s->w, !bsk_bus_next_event(bus, &event));
        assert_int_equal(event->kind, kinds[i]);
        assert_int_equal(event->retries, kinds[i] == BSK_BUS_REFUSED);
    }
}

static void pauses_after_a_refusal_grow_and_differ(void **state) {
    world *w = *state;
    bool differ = false;
    for (int i = 0; i < 20; i++) {
        assert_in_range(bsk_refusal_pause_ms(w->rt, 1), 250, 500);
        assert_in_range(bsk_refusal_pause_ms(w->rt, 100), 4000, 8000);
        differ |= bsk_refusal_pause_ms(w->rt, 9) != bsk_refusal_pause_ms(w->rt, 10);
    }
    assert_true(differ);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(new_rights_apply_at_once_and_disturb_nobody_else),
        cmocka_unit_test(what_is_taken_away_is_logged_once_and_handles_go_on_when_it_returns),
        cmocka_unit_test(a_topic_whose_right_is_taken_away_stops_no_other),
        cmocka_unit_test(an_event_loop_hears_of_a_denial_once_and_of_its_end),
        cmocka_unit_test(an_event_loop_hears_that_the_key_of_its_bus_is_refused),
        cmocka_unit_test(pauses_after_a_refusal_grow_and_differ),
    };
    return RUN_ON_THREADS(tests);
}
