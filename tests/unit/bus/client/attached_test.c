/* Producers and consumers that belong to actors. */
#include "support/bus_traffic.h"
#include "support/bus_worker.h"
#include "support/probe.h"

#define QUEUE "queue:jobs"

enum { TOTAL = 2000 };

typedef struct {
    bsk_bus *bus;
    atomic_int acked, failed, rooms;
} upstream_report;

typedef struct {
    upstream_report *report;
    bsk_producer *out;
    int sent;
} upstream_state;
static BSK_MESSAGE(upstream_state);

static bsk_err feed(upstream_state *self) {
    for (; self->sent < TOTAL; self->sent++) {
        bsk_err err = publish_number(self->out, self->sent, NULL, 0);
        if (err) return err == BSK_EFULL ? BSK_OK : err;
    }
    return BSK_OK;
}

static bsk_err on_started(bsk_ctx *ctx, upstream_state *self, const bsk_started *started) {
    (void)started;
    bsk_err err = bsk_producer_open(self->report->bus, QUEUE, PRODUCER_WITH(.window_bytes = 2048),
                                    0, &self->out);
    if (!err) err = bsk_producer_attach(self->out, ctx);
    return err ? err : feed(self);
}

static bsk_err on_room(bsk_ctx *ctx, upstream_state *self, const bsk_producer_room *room) {
    (void)ctx;
    self->report->rooms += room->producer == self->out;
    return feed(self);
}

static bsk_err on_outcome(bsk_ctx *ctx, upstream_state *self, const bsk_outcome *outcome) {
    (void)ctx;
    if (outcome->kind == BSK_ACKED) self->report->acked += (int)outcome->count;
    else if (strcmp(outcome->reason, "no") == 0) self->report->failed += (int)outcome->count;
    return BSK_OK;
}

BSK_ACTOR(upstream, upstream_state, (bsk_started, on_started), (bsk_producer_room, on_room),
          (bsk_outcome, on_outcome));

static bsk_pid spawn_upstream(test_bus *b, upstream_report **report) {
    *report = world_alloc(b->w, sizeof **report, NULL);
    (*report)->bus = b->bus;
    bsk_pid pid;
    assert_ok(bsk_spawn(b->rt, BSK_STATE(upstream, &(upstream_state){.report = *report}),
                        BSK_NO_MSG, NULL, &pid));
    return pid;
}

static void an_actor_hears_of_room_and_of_every_outcome(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *observer = open_producer(b, QUEUE, NULL);
    upstream_report *report;
    bsk_pid pid = spawn_upstream(b, &report);
    WAIT_UNTIL(b->w, stats_of(observer).backlog > 0);
    bsk_consumer *in = open_consumer(b, QUEUE, NULL);
    assert_ok(bsk_nack(take(in, 0, 1), "no"));
    ack_numbers(in, 1, TOTAL - 1);
    WAIT_UNTIL(b->w, report->acked + report->failed >= TOTAL);
    assert_ok(bsk_stop(b->rt, pid));
    assert_true(report->acked == TOTAL - 1 && report->failed == 1 && report->rooms > 0);
}

static bsk_err attach(bsk_ctx *ctx, void *producer) {
    return bsk_producer_attach(producer, ctx);
}

static void an_outcome_reaches_an_actor_whose_mailbox_is_full(void **state) {
    test_bus *b = bus_start(*state, NULL);
    probe *owner = probe_new(b->w, b->rt, BSK_OPTIONS(bsk_spawn_options, .mailbox = 4));
    bsk_consumer *in = open_consumer(b, QUEUE, NULL);
    bsk_producer *out;
    assert_ok(bsk_producer_open(b->bus, QUEUE, NULL, PATIENCE_MS, &out));
    assert_ok(probe_run(owner, attach, out));
    assert_refusal(probe_run(owner, attach, out), BSK_EINVAL, "attached already");
    for (int fails = 0; fails < 2; fails++) {
        probe_hold(owner);
        probe_fill(owner);
        publish_numbers(out, 0, 1);
        bsk_delivery *job = take(in, 0, 1);
        assert_ok(fails ? bsk_nack(job, "no") : bsk_ack(job, NULL));
        assert_err(bsk_producer_flush(out, PATIENCE_MS), fails ? BSK_EFAILED : BSK_OK);
        assert_err(bsk_send(b->rt, owner->pid, NOTE(1)), BSK_EFULL);
        probe_release(owner);
        expect_only(owner, fails ? "outcome(failed)" : "outcome(acked)");
    }
    assert_ok(bsk_stop(b->rt, owner->pid));
}

static void a_producer_closes_when_its_actor_stops(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *observer = open_producer(b, QUEUE, NULL);
    upstream_report *report;
    bsk_pid pid = spawn_upstream(b, &report);
    WAIT_UNTIL(b->w, stats_of(observer).backlog > 0);
    assert_ok(bsk_stop(b->rt, pid));
    WAIT_UNTIL(b->w, stats_of(observer).backlog == 0);
}

static void an_actor_gets_messages_and_errors(void **state) {
    test_bus *b = bus_start(*state, NULL);
    worker *subscriber =
        worker_start(b, "topic:>", CONSUMER_WITH(.window_bytes = 2048, .patience_ms = BSK_FOREVER));
    bsk_producer *out = open_producer(b, "topic:t", NULL);
    publish_numbers(out, 0, TOTAL);
    assert_ok(bsk_publish_error(out, "oh", PATIENCE_MS));
    WAIT_UNTIL(b->w, subscriber->messages == TOTAL && subscriber->errors == 1);
}

static void what_an_actor_never_saw_is_returned_when_it_closes(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    assert_ok(bsk_publish(out, bsk_text(ORDER_CLOSE), NULL, 0));
    publish_numbers(out, 1, 50);
    assert_int_equal(stats_of(out).backlog, 51);
    worker *leaver = worker_start(b, QUEUE, NULL);
    expect_outcomes(out, BSK_ACKED, 0, 1, ORDER_CLOSE);
    WAIT_UNTIL(b->w, stats_of(out).consumers == 0);
    ack_numbers(open_consumer(b, QUEUE, NULL), 1, 50);
    assert_int_equal(leaver->messages, 1);
}

static void a_message_that_kills_each_actor_alone_runs_out_of_attempts(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out =
        open_producer(b, QUEUE, PRODUCER_WITH(.max_deliveries = 3, .counts_only = true));
    publish_numbers(out, 0, 10);
    assert_ok(bsk_publish(out, bsk_text(ORDER_DIE), NULL, 0));
    publish_numbers(out, 11, 10);
    for (int i = 0; i < 4; i++) worker_start(b, QUEUE, NULL);
    assert_refusal(bsk_producer_flush(out, PATIENCE_MS), BSK_EFAILED, "ran out of attempts");
    bsk_producer_stats stats = stats_of(out);
    assert_true(stats.acked == 20 && stats.failed == 1 && stats.consumers == 1);
}

/* Gives BSK_EBLOCKING only if every wait is refused. */
static bsk_err try_to_wait(bsk_ctx *ctx, void *arg) {
    (void)ctx;
    test_bus *b = arg;
    bsk_producer *out = b->producers[0];
    bsk_consumer *in = b->consumers[0];
    bsk_err results[] = {
        bsk_producer_open(b->bus, QUEUE, NULL, 1, &(bsk_producer *){0}),
        bsk_consumer_open(b->bus, QUEUE, NULL, 1, &(bsk_consumer *){0}),
        publish_number(out, 0, NULL, 1),
        bsk_publish_error(out, "oh", 1),
        bsk_call(out, bsk_text("?"), NULL, 1, NULL),
        bsk_next_outcome(out, 1, &(const bsk_outcome *){0}),
        bsk_producer_flush(out, 1),
        bsk_producer_get_stats(out, 1, BSK_OPTIONS(bsk_producer_stats)),
        bsk_next(in, 1, &(bsk_delivery *){0}),
        bsk_next_error(in, 1, &(const bsk_channel_error *){0}),
        bsk_consumer_flush(in, 1),
        bsk_bus_drain(b->server->bus, 1),
    };
    for (size_t i = 0; i < COUNT_OF(results); i++)
        if (results[i] != BSK_EBLOCKING) return bsk_fail(BSK_EFAILED, "call %zu was allowed", i);
    return BSK_EBLOCKING;
}

static void a_handler_may_not_wait(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    open_consumer(b, QUEUE, NULL);
    assert_err(probe_run(probe_new(b->w, b->rt, NULL), try_to_wait, b), BSK_EBLOCKING);
    assert_int_equal(stats_of(out).published, 0);
    assert_err(bsk_producer_attach(out, bsk_outside(b->rt)), BSK_EINVAL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_actor_hears_of_room_and_of_every_outcome),
        cmocka_unit_test(an_outcome_reaches_an_actor_whose_mailbox_is_full),
        cmocka_unit_test(a_producer_closes_when_its_actor_stops),
        cmocka_unit_test(an_actor_gets_messages_and_errors),
        cmocka_unit_test(what_an_actor_never_saw_is_returned_when_it_closes),
        cmocka_unit_test(a_message_that_kills_each_actor_alone_runs_out_of_attempts),
        cmocka_unit_test(a_handler_may_not_wait),
    };
    return RUN_IN_EVERY_SETTING(tests);
}
