/* Publishing and calling with no producer of one's own. */
#include "support/bus_stream.h"
#include "support/bus_worker.h"
#include "support/folder.h"

#include <busker/client.h>
#include <busker/sqlite.h>
#include <pthread.h>
#include <stdio.h>

enum { KEPT = 256, THREADS = 3, ADDRESSES = 100, ROUNDS = 3 };

typedef struct {
    char text[32];
} label;

static label numbered(const char *prefix, int number) {
    label out;
    snprintf(out.text, sizeof out.text, "%s%d", prefix, number);
    return out;
}

static bsk_err send_number(bsk_bus *bus, const char *address, int number, int64_t timeout_ms) {
    return bsk_bus_send(bus, address, bsk_text(numbered("", number).text), NULL, timeout_ms);
}

static bsk_err publish_text(bsk_bus *bus, const char *address, const char *text) {
    return bsk_bus_publish(bus, address, bsk_text(text), NULL, PATIENCE_MS);
}

/* The world must not close it again. */
static bsk_err close_bus(test_bus *b) {
    bsk_err err = bsk_bus_close(b->bus);
    if (b->setting == IN_PROCESS) b->server->bus = NULL;
    b->bus = NULL;
    return err;
}

static void a_publish_gives_its_own_outcome(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .max_payload_bytes = 8));
    assert_err(publish_text(b->bus, STREAM, "more than eight"), BSK_ETOOBIG);
    assert_ok(send_number(b->bus, STREAM, 0, 0));
    assert_ok(publish_text(b->bus, STREAM, "1"));
    expect_stream(b, 0, 1);
    worker_start(b, "queue:q", NULL);
    assert_ok(bsk_bus_send(b->bus, "queue:q", bsk_text(ORDER_NACK), NULL, 0));
    assert_ok(publish_text(b->bus, "queue:q", "fine"));
    assert_refusal(publish_text(b->bus, "queue:q", ORDER_NACK), BSK_EFAILED, NACK_REASON);
    assert_refusal(bsk_bus_flush(b->bus, PATIENCE_MS), BSK_EFAILED, "1 message failed: queue:q");
    assert_ok(bsk_bus_flush(b->bus, 0));
    assert_err(publish_text(b->bus, "topic:*", ""), BSK_EINVAL);
    assert_err(publish_text(b->bus, NULL, ""), BSK_EINVAL);
    assert_err(bsk_bus_publish(b->bus, STREAM, bsk_text(""), NULL, 0), BSK_EINVAL);
    assert_err(bsk_bus_send(b->bus, "queue:q", bsk_text(""), MESSAGE_WITH(.call = true), 0),
               BSK_EINVAL);
}

static void a_call_gives_the_reply(void **state) {
    test_bus *b = bus_start(*state, NULL);
    worker_start(b, "queue:q", NULL);
    bsk_buf *reply;
    assert_ok(bsk_bus_call(b->bus, "queue:q", bsk_text("echo"), NULL, PATIENCE_MS, &reply));
    assert_text_equal(bsk_buf_bytes(reply), "echo");
    bsk_buf_unref(reply);
    assert_err(bsk_bus_call(b->bus, STREAM, bsk_text(""), NULL, PATIENCE_MS, &reply), BSK_EINVAL);
    assert_null(reply);
}

static void a_flush_covers_every_producer_and_reports_each_loss_once(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, "queue:q", NULL);
    bsk_producer *out = open_producer(b, "queue:q", NULL);
    publish_numbers(out, 0, 1);
    bsk_delivery *job = take(in, 0, 1);
    assert_err(bsk_bus_flush(b->bus, 1), BSK_ETIMEOUT);
    assert_ok(bsk_nack(job, "no good"));
    assert_err(bsk_bus_flush(b->bus, PATIENCE_MS), BSK_EFAILED);
    assert_contains(bsk_detail(), "queue:q: no good");
    assert_ok(bsk_producer_flush(out, 0));

    bsk_producer *closed = open_producer(b, "queue:nobody", NULL);
    publish_numbers(closed, 0, 1);
    close_producer(b, closed);
    assert_ok(bsk_producer_open(b->bus, STREAM, NULL, 0, &closed));
    publish_numbers(closed, 0, 3);
    bsk_producer_close(closed);
    assert_err(bsk_bus_flush(b->bus, PATIENCE_MS), BSK_EUNKNOWN);
    assert_contains(bsk_detail(), "queue:nobody");
    bsk_stream_info info = {.size = sizeof info};
    assert_ok(bsk_stream_get_info(b->bus, STREAM, PATIENCE_MS, &info));
    assert_int_equal(info.end, 3);
    assert_ok(bsk_bus_flush(b->bus, 0));
}

static void closing_waits_for_what_was_sent(void **state) {
    test_bus *b = bus_start(*state, NULL);
    worker_start(b, "queue:q", NULL);
    for (int i = 0; i < 200; i++) {
        assert_ok(send_number(b->bus, STREAM, i, 0));
        assert_ok(send_number(b->bus, "queue:q", i, 0));
    }
    assert_ok(close_bus(b));
    assert_int_equal(extent_of(b).end, 200);
}

static void a_refused_producer_is_replaced_and_its_loss_is_reported(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .declared = "topic:t"));
    bus_cut(b);
    assert_ok(send_number(b->bus, STREAM, 0, 0));
    bus_heal(b);
    assert_int_not_equal(publish_text(b->bus, STREAM, "1"), BSK_OK);
    b->server->options.declared = NULL;
    bus_restart(b);
    assert_ok(publish_text(b->bus, STREAM, "2"));
    assert_refusal(bsk_bus_flush(b->bus, PATIENCE_MS), BSK_EFAILED, "1 message failed: stream:s");
    expect_stream(b, 2);
}

static void a_busy_producer_is_never_evicted(void **state) {
    test_bus *b = bus_start(*state, NULL);
    for (int i = 0; i < KEPT; i++) assert_ok(send_number(b->bus, numbered("queue:", i).text, i, 0));
    assert_refusal(send_number(b->bus, STREAM, 0, 100), BSK_EFULL, "256 other addresses");
    assert_err(bsk_bus_flush(b->bus, 100), BSK_ETIMEOUT);
    assert_ok(bsk_nack(take(open_consumer(b, "queue:7", NULL), 7, 1), "no good"));
    assert_ok(publish_text(b->bus, STREAM, "0"));
    ack_numbers(open_consumer(b, "queue:0", NULL), 0, 1);
    assert_refusal(close_bus(b), BSK_EUNKNOWN, "failed: queue:7: no good; 254 messages ended");
}

static void a_publish_that_was_never_taken_does_not_give_a_timeout(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bus_cut(b);
    assert_err(bsk_bus_publish(b->bus, STREAM, bsk_text("0"), NULL, 1000), BSK_EUNREACHABLE);
    assert_ok(bsk_bus_flush(b->bus, 0));
}

static void a_flush_covers_a_publish_that_timed_out(void **state) {
    test_bus *b = bus_start(*state, NULL);
    assert_err(bsk_bus_publish(b->bus, "queue:q", bsk_text("0"), NULL, 1000), BSK_ETIMEOUT);
    assert_ok(bsk_nack(take(open_consumer(b, "queue:q", NULL), 0, 1), "late"));
    assert_refusal(bsk_bus_flush(b->bus, PATIENCE_MS), BSK_EFAILED, "late");
}

typedef struct {
    pthread_t thread;
    bsk_bus *bus;
    int first;
    bsk_err err;
} sender;

static void *send_rounds(void *argument) {
    sender *self = argument;
    for (int n = 0; n < ROUNDS * ADDRESSES && !self->err; n++) {
        int topic = self->first + n % ADDRESSES;
        self->err = send_number(self->bus, numbered("topic:t.", topic).text,
                                topic * ROUNDS + n / ADDRESSES, PATIENCE_MS);
        if (!self->err && n % 10 == 0) self->err = publish_text(self->bus, STREAM, "shared");
    }
    if (!self->err) self->err = bsk_bus_flush(self->bus, PATIENCE_MS);
    return NULL;
}

static void threads_lose_and_reorder_nothing_across_evictions(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, "topic:t.>", NULL);
    sender senders[THREADS];
    for (int i = 0; i < THREADS; i++) {
        senders[i] = (sender){.bus = b->bus, .first = i * ADDRESSES};
        assert_int_equal(pthread_create(&senders[i].thread, NULL, send_rounds, &senders[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(senders[i].thread, NULL);
    for (int i = 0; i < THREADS; i++) assert_ok(senders[i].err);
    int seen[THREADS * ADDRESSES] = {0};
    for (int i = 0; i < THREADS * ADDRESSES * ROUNDS; i++) {
        bsk_delivery *message;
        assert_ok(bsk_next(in, PATIENCE_MS, &message));
        int number = number_of(message);
        assert_ok(bsk_ack(message, NULL));
        assert_int_equal(number % ROUNDS, seen[number / ROUNDS]++);
    }
    assert_int_equal(extent_of(b).end, THREADS * ADDRESSES * ROUNDS / 10);
}

static void one_call_connects(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_bus *bus;
    assert_refusal(bsk_connect(b->server->url, BSK_OPTIONS(bsk_connect_options, .key = "k"),
                               PATIENCE_MS, &bus),
                   BSK_EINVAL, "both key and server_key");
    assert_null(bus);
    assert_ok(bsk_connect(b->server->url, NULL, PATIENCE_MS, &bus));
    assert_ok(send_number(bus, STREAM, 5, 0));
    assert_ok(bsk_bus_close(bus));
    expect_stream(b, 5);
}

static void closing_an_embedded_bus_frees_its_directory(void **state) {
    (void)state;
    test_folder folder = folder_make();
    bsk_bus *bus, *second;
    assert_err(bsk_sqlite_open_bus(folder.path, BSK_OPTIONS(bsk_bus_options, .serve = true), &bus),
               BSK_EINVAL);
    for (int i = 0; i < 2; i++) {
        assert_ok(bsk_sqlite_open_bus(folder.path, NULL, &bus));
        assert_err(bsk_sqlite_open_bus(folder.path, NULL, &second), BSK_EEXISTS);
        assert_ok(publish_text(bus, STREAM, "kept"));
        assert_ok(bsk_bus_close(bus));
    }
    folder_remove(&folder);
}

int main(void) {
    const struct CMUnitTest everywhere[] = {
        cmocka_unit_test(a_publish_gives_its_own_outcome),
        cmocka_unit_test(a_call_gives_the_reply),
        cmocka_unit_test(a_flush_covers_every_producer_and_reports_each_loss_once),
        cmocka_unit_test(closing_waits_for_what_was_sent),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(a_refused_producer_is_replaced_and_its_loss_is_reported),
        cmocka_unit_test(a_busy_producer_is_never_evicted),
        cmocka_unit_test(a_publish_that_was_never_taken_does_not_give_a_timeout),
        cmocka_unit_test(a_flush_covers_a_publish_that_timed_out),
    };
    const struct CMUnitTest threaded[] = {
        cmocka_unit_test(threads_lose_and_reorder_nothing_across_evictions),
    };
    const struct CMUnitTest standalone[] = {
        cmocka_unit_test(one_call_connects),
        cmocka_unit_test(closing_an_embedded_bus_frees_its_directory),
    };
    return RUN_IN_EVERY_SETTING(everywhere) + RUN_IN(THROUGH_HUB, simulated) +
           RUN_IN(IN_PROCESS | THROUGH_BROKER, threaded) + RUN_IN(THROUGH_BROKER, standalone);
}
