/* Links that end, and buses that restart. */
#include "support/bus_traffic.h"

#include <stdio.h>

#define QUEUE "queue:jobs"

static void cut_and_notice(test_bus *b) {
    bus_cut(b);
    world_settle(b->w);
}

static void unsettled_topic_publishes_end_unknown_and_are_not_resent(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(bus_add_client(b), "topic:t", NULL);
    bsk_producer *out = open_producer(b, "topic:t", NULL);
    publish_numbers(out, 0, 1);
    bus_cut(b);
    expect_outcomes(out, BSK_UNKNOWN, 0, 1, "");
    assert_false(local_stats_of(out).connected);
    publish_numbers(out, 1, 5);
    bus_heal(b);
    ack_numbers(in, 1, 5);
    expect_acks(out, 1, 5);
    expect_no_error(b, in);
}

static void a_lossless_subscriber_that_is_cut_off_is_told_of_a_gap(void **state) {
    test_bus *b = bus_start(*state, NULL), *far = bus_add_client(b);
    bsk_consumer *in =
        open_consumer(far, "topic:t", CONSUMER_WITH(.window_bytes = 1, .patience_ms = BSK_FOREVER));
    bsk_producer *out = open_producer(b, "topic:t", NULL);
    publish_numbers(out, 0, 10);
    expect_acks(out, 0, 1);
    expect_no_outcome(b, out);
    bus_cut(far);
    expect_acks(out, 1, 9);
    assert_contains(expect_error(in, BSK_GAP)->text, "gap");
    bus_heal(far);
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    expect_error(in, BSK_GAP); /* for what was published since it read the first */
    ack_numbers(in, 0, 1);
    publish_numbers(out, 10, 1);
    ack_numbers(in, 10, 1);
    expect_no_error(b, in);
}

static void a_queue_knows_the_jobs_that_a_producer_resends(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(bus_add_client(b), QUEUE, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    publish_numbers(out, 0, 6);
    ack_numbers(in, 0, 1);
    bsk_delivery *replied = take(in, 1, 1);
    ack_numbers(in, 2, 1);
    bsk_delivery *failed = take(in, 3, 1), *running = take(in, 4, 1);
    expect_acks(out, 0, 1);
    expect_acks(out, 2, 1);
    cut_and_notice(b);
    assert_ok(bsk_ack(replied, &(bsk_bytes){"yes", 3}));
    assert_ok(bsk_nack(failed, "no"));
    world_pass(b->w, 10000);
    bus_heal(b);
    expect_outcomes(out, BSK_ACKED, 1, 1, "yes");
    expect_outcomes(out, BSK_FAILED, 3, 1, "no");
    ack_numbers(in, 5, 1);
    expect_acks(out, 5, 1);
    expect_no_message(b, in);
    assert_ok(bsk_ack(running, NULL));
    expect_acks(out, 4, 1);
}

static void a_retry_outlives_the_link(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(bus_add_client(b), QUEUE, NULL);
    bsk_producer *out = open_producer(b, QUEUE, PRODUCER_WITH(.retry = &(bsk_backoff){0}));
    publish_numbers(out, 0, 1);
    assert_ok(bsk_nack(take(in, 0, 1), "no"));
    world_settle(b->w);
    cut_and_notice(b);
    bus_heal(b);
    assert_ok(bsk_ack(take(in, 0, 2), NULL));
    expect_acks(out, 0, 1);
    world_pass(b->w, 5000);
    expect_no_message(b, in);
}

static void a_job_in_hand_outlasts_its_link(void **state) {
    test_bus *b = bus_start(*state, NULL), *far = bus_add_client(b);
    bsk_consumer *in = open_consumer(far, QUEUE, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    publish_numbers(out, 0, 1);
    bsk_delivery *old = take(in, 0, 1);
    cut_and_notice(far);
    bus_heal(far);
    world_pass(b->w, 10000);
    expect_no_message(b, in);
    assert_ok(bsk_extend(old, 0));
    assert_ok(bsk_ack(old, NULL));
    expect_acks(out, 0, 1);
    expect_no_error(b, in);
}

static void a_flush_waits_for_acks_to_be_sent_again(void **state) {
    test_bus *b = bus_start(*state, NULL), *far = bus_add_client(b);
    bsk_consumer *in = open_consumer(far, QUEUE, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    publish_numbers(out, 0, 1);
    ack_numbers(in, 0, 1);
    bus_cut(far);
    assert_err(bsk_consumer_flush(in, 100), BSK_ETIMEOUT);
    bus_heal(far);
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    expect_acks(out, 0, 1);
    expect_no_message(b, in);
}

static void a_limit_holds_across_links(void **state) {
    test_bus *b = bus_start(*state, NULL), *far = bus_add_client(b);
    bsk_consumer *in = open_consumer(far, QUEUE, CONSUMER_WITH(.limit = 2));
    publish_numbers(open_producer(b, QUEUE, NULL), 0, 10);
    ack_numbers(in, 0, 1);
    world_settle(b->w);
    cut_and_notice(far);
    bus_heal(far);
    ack_numbers(in, 1, 1);
    expect_no_message(b, in);
}

static void without_a_broker_messages_end_after_thirty_seconds_and_for_good(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(bus_add_client(b), QUEUE, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    publish_numbers(out, 0, 1);
    bsk_delivery *in_hand = take(in, 0, 1);
    assert_ok(bsk_extend(in_hand, BSK_FOREVER));
    cut_and_notice(b);
    publish_numbers(out, 1, 1);
    world_pass(b->w, 29900);
    expect_no_outcome(b, out);
    world_pass(b->w, 200);
    assert_refusal(bsk_producer_flush(out, 0), BSK_EUNKNOWN, "1 message ended unknown");
    expect_outcomes(out, BSK_UNKNOWN, 0, 1, "");
    expect_outcomes(out, BSK_FAILED, 1, 1, ""); /* it never left */

    bus_heal(b);
    assert_true(stats_of(out).connected);
    assert_ok(bsk_ack(in_hand, NULL));
    publish_numbers(out, 2, 1);
    ack_numbers(in, 2, 1);
    expect_acks(out, 2, 1);
    expect_no_outcome(b, out);
}

static void a_producer_may_wait_for_a_broker_for_ever(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, QUEUE, PRODUCER_WITH(.unknown_after_ms = BSK_FOREVER));
    publish_numbers(out, 0, 3);
    bus_cut(b);
    world_pass(b->w, 300000);
    bus_heal(b);
    ack_numbers(open_consumer(b, QUEUE, NULL), 0, 3);
    expect_acks(out, 0, 3);
}

static void a_message_expires_without_a_broker_too(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(bus_add_client(b), QUEUE, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    cut_and_notice(b);
    assert_ok(publish_number(out, 0, MESSAGE_WITH(.expires_ms = 100), 0));
    assert_err(bsk_call(out, bsk_text("1"), NULL, 100, NULL), BSK_ETIMEOUT);
    assert_ok(publish_number(out, 2, MESSAGE_WITH(.expires_ms = 100), 0));
    world_pass(b->w, 1000);
    bus_heal(b);
    expect_outcomes(out, BSK_FAILED, 0, 1, "expired");
    expect_outcomes(out, BSK_FAILED, 2, 1, "expired");
    expect_no_message(b, in);
}

/* A dead consumer's buffer goes out singly, since the queue cannot know what it had taken. */
static void a_message_that_kills_each_node_alone_runs_out_of_attempts(void **state) {
    enum { POISON = 5, TOTAL = 12 };
    test_bus *b = bus_start(*state, NULL), *far = bus_add_client(b);
    bsk_producer *out =
        open_producer(b, QUEUE, PRODUCER_WITH(.max_deliveries = 3, .counts_only = true));
    bsk_consumer *in = open_consumer(far, QUEUE, NULL);
    publish_numbers(out, 0, TOTAL);
    int deaths = 0;
    for (bsk_delivery *got; !bsk_next(in, PATIENCE_MS, &got);) {
        if (number_of(got) != POISON) {
            assert_ok(bsk_ack(got, NULL));
            continue;
        }
        deaths++;
        cut_and_notice(far);
        in = open_consumer(far = bus_add_client(b), QUEUE, NULL);
    }
    bsk_producer_stats stats = stats_of(out);
    assert_int_equal(deaths, 1 + 3); /* at the first, it was not alone */
    assert_true(stats.failed == 1 && stats.acked == TOTAL - 1);
}

static void connecting_gives_up_at_its_timeout(void **state) {
    test_bus *b = bus_start(*state, NULL);
    cut_and_notice(b);
    bsk_bus *bus;
    assert_err(bsk_bus_connect_node(b->rt, bsk_this_node(b->server->rt), 500, &bus),
               BSK_EUNREACHABLE);
    assert_null(bus);
    assert_contains(bsk_detail(), "no broker");
    assert_err(bsk_consumer_open(b->bus, QUEUE, NULL, 500, &(bsk_consumer *){0}), BSK_ETIMEOUT);
}

static void after_a_restart_jobs_go_on_and_calls_end_unknown(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, NULL), *sub = open_consumer(b, "topic:>", NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    assert_ok(publish_number(out, 0, MESSAGE_WITH(.call = true), 0));
    publish_numbers(out, 1, 1);
    bsk_delivery *old[] = {take(in, 0, 1), take(in, 1, 1)};
    bus_restart(b);
    expect_outcomes(out, BSK_UNKNOWN, 0, 1, "");
    assert_true(stats_of(out).connected);
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    expect_no_message(b, in);
    for (size_t i = 0; i < COUNT_OF(old); i++) assert_ok(bsk_ack(old[i], NULL));
    expect_acks(out, 1, 1);
    expect_no_message(b, in);

    expect_error(sub, BSK_GAP);
    assert_ok(bsk_consumer_flush(sub, PATIENCE_MS));
    publish_numbers(open_producer(b, "topic:t", NULL), 7, 1);
    ack_numbers(sub, 7, 1);
}

static void stop_server(test_bus *b) {
    bsk_bus_close(b->server->bus);
    b->server->bus = NULL;
    world_shut_down(b->w, b->server->rt);
}

static void a_client_moves_on_to_its_next_broker(void **state) {
    world *w = *state;
    test_bus *brokers[] = {bus_start(w, NULL), bus_start(w, NULL)};
    test_bus *b = bus_add_client(brokers[0]);
    char urls[128];
    snprintf(urls, sizeof urls, "%s,%s", brokers[0]->server->url, brokers[1]->server->url);
    bsk_bus_close(b->bus);
    assert_ok(bsk_bus_connect(b->net, urls, PATIENCE_MS, &b->bus));
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    publish_numbers(out, 0, 10);
    assert_int_equal(stats_of(out).backlog, 10);
    bool first_in_use = stats_of(open_producer(brokers[0], QUEUE, NULL)).backlog;
    stop_server(brokers[!first_in_use]);
    ack_numbers(open_consumer(brokers[first_in_use], QUEUE, NULL), 0, 10);
    expect_acks(out, 0, 10);
}

static void the_handles_of_a_drained_local_bus_are_refused(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, "topic:t", NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    publish_numbers(out, 0, 1);
    assert_ok(bsk_bus_drain(b->bus, PATIENCE_MS));
    expect_outcomes(out, BSK_UNKNOWN, 0, 1, "closed");
    assert_err(publish_number(out, 1, NULL, PATIENCE_MS), BSK_ECLOSED);
    assert_err(bsk_next(in, PATIENCE_MS, &(bsk_delivery *){0}), BSK_ECLOSED);
    expect_error(in, BSK_GAP);
    expect_error(in, BSK_REFUSED);
}

int main(void) {
    const struct CMUnitTest cuts[] = {
        cmocka_unit_test(unsettled_topic_publishes_end_unknown_and_are_not_resent),
        cmocka_unit_test(a_lossless_subscriber_that_is_cut_off_is_told_of_a_gap),
        cmocka_unit_test(a_queue_knows_the_jobs_that_a_producer_resends),
        cmocka_unit_test(a_retry_outlives_the_link),
        cmocka_unit_test(a_job_in_hand_outlasts_its_link),
        cmocka_unit_test(a_flush_waits_for_acks_to_be_sent_again),
        cmocka_unit_test(a_limit_holds_across_links),
        cmocka_unit_test(without_a_broker_messages_end_after_thirty_seconds_and_for_good),
        cmocka_unit_test(a_producer_may_wait_for_a_broker_for_ever),
        cmocka_unit_test(a_message_expires_without_a_broker_too),
        cmocka_unit_test(a_message_that_kills_each_node_alone_runs_out_of_attempts),
        cmocka_unit_test(connecting_gives_up_at_its_timeout),
    };
    const struct CMUnitTest restarts[] = {
        cmocka_unit_test(after_a_restart_jobs_go_on_and_calls_end_unknown)};
    const struct CMUnitTest brokers[] = {cmocka_unit_test(a_client_moves_on_to_its_next_broker)};
    const struct CMUnitTest local[] = {
        cmocka_unit_test(the_handles_of_a_drained_local_bus_are_refused)};
    return RUN_IN(THROUGH_HUB, cuts) + RUN_IN(THROUGH_HUB | THROUGH_BROKER, restarts) +
           RUN_IN(THROUGH_BROKER, brokers) + RUN_IN(IN_PROCESS, local);
}
