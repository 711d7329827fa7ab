/* Sources and their coordinator. */
#include "support/bus_traffic.h"

#include <busker/source.h>
#include <busker/stream.h>
#include <stdio.h>

#define SOURCE_WITH(...) BSK_OPTIONS(bsk_source_options, __VA_ARGS__)
#define ONE_FLUSH SOURCE_WITH(.flush_ms = BSK_FOREVER)
#define NAMED(window) \
    SOURCE_WITH(.producer = PRODUCER_WITH(.name = "feed", .window_bytes = (window)))

typedef enum { NOWHERE, IN_OPEN, IN_NEXT, IN_ACKED, IN_FLUSH } callback;

/* Emits the numbers below `end`, each with the next one as its position. */
typedef struct {
    atomic_int end;
    int at, resumed_at;
    bool positions, endless, resends;
    int64_t idle_ms;
    callback fails;
    atomic_int opens, nexts, fulls, acked, lost, flushes, closes;
    int settled_at_flush;
    char reason[BSK_TEXT_MAX];
} counter;

static bsk_err maybe_fail(const counter *self, callback in) {
    return self->fails == in ? bsk_fail(BSK_EDAMAGED, "the tape snapped") : BSK_OK;
}

static bsk_err count_open(void *user, bsk_bytes position) {
    counter *self = user;
    if (position.size) memcpy(&self->at, position.data, sizeof self->at);
    self->resumed_at = self->at;
    self->opens++;
    return maybe_fail(self, IN_OPEN);
}

static bsk_err count_next(void *user, bsk_source *source) {
    counter *self = user;
    self->nexts++;
    for (; self->at < self->end; self->at++) {
        char text[16];
        (void)snprintf(text, sizeof text, "%d", self->at);
        bsk_bytes position = {&(int){self->at + 1}, self->positions ? sizeof(int) : 0};
        bsk_err err = bsk_emit(source, bsk_text(text), MESSAGE_WITH(.position = position));
        self->fulls += err == BSK_EFULL;
        if (err) return err;
    }
    if (self->endless) return bsk_source_idle(source, self->idle_ms, -1);
    return self->fails == IN_NEXT ? maybe_fail(self, IN_NEXT) : bsk_source_complete(source);
}

static bsk_err count_acked(void *user, uint64_t first, uint64_t count) {
    (void)first;
    ((counter *)user)->acked += (int)count;
    return maybe_fail(user, IN_ACKED);
}

static bsk_err count_failed(void *user, const bsk_outcome *outcome) {
    counter *self = user;
    self->lost += (int)outcome->count;
    (void)snprintf(self->reason, sizeof self->reason, "%s", outcome->reason);
    if (self->resends) self->at -= (int)outcome->count;
    return BSK_OK;
}

static bsk_err count_flush(void *user) {
    counter *self = user;
    self->flushes += !self->closes;
    self->settled_at_flush = self->acked + self->lost;
    return maybe_fail(self, IN_FLUSH);
}

static void count_close(void *user) {
    ((counter *)user)->closes++;
}

static const bsk_source_type counting = {sizeof counting, count_open,  count_next, count_acked,
                                         count_failed,    count_flush, count_close};
static const bsk_source_type only_next = {sizeof only_next, .next = count_next};

static counter *count_to(test_bus *b, int end) {
    counter *made = world_alloc(b->w, sizeof *made, NULL);
    made->end = end;
    made->idle_ms = BSK_FOREVER;
    return made;
}

static counter *count_and_idle(test_bus *b, int end) {
    counter *made = count_to(b, end);
    made->endless = true;
    return made;
}

static void close_coordinator(void *block) {
    assert_ok(bsk_coordinator_close(*(bsk_coordinator **)block, NEVER_MS));
}

static bsk_coordinator **coordinator_place(test_bus *b) {
    return world_alloc(b->w, sizeof(void *), close_coordinator);
}

static bsk_coordinator *coordinate(test_bus *b, uint32_t cap) {
    bsk_coordinator **place = coordinator_place(b);
    assert_ok(bsk_coordinator_open(b->bus, BSK_OPTIONS(bsk_coordinator_options, .max_running = cap),
                                   place));
    return *place;
}

static bsk_source_status status_of(bsk_coordinator *c, const char *name) {
    bsk_source_status status = {.size = sizeof status};
    assert_int_not_equal(bsk_source_wait(c, name, 0, &status), BSK_ENOTFOUND);
    return status;
}

static bsk_source_status expect_end(bsk_coordinator *c, const char *name, bsk_source_state state) {
    assert_err(bsk_source_wait(c, name, PATIENCE_MS, NULL),
               state == BSK_SOURCE_FAILED ? BSK_EFAILED : BSK_OK);
    assert_string_equal(bsk_source_state_name(status_of(c, name).state),
                        bsk_source_state_name(state));
    return status_of(c, name);
}

static void expect_one_report(test_bus *b, bsk_consumer *in, const char *cause) {
    const char *text = expect_error(in, BSK_PUBLISHED_ERROR)->text;
    assert_contains(text, "source 's' failed: ");
    assert_contains(text, cause);
    expect_no_error(b, in);
}

static void it_waits_for_room_and_ends_after_the_last_outcome(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_coordinator *c = coordinate(b, 0);
    counter *feed = count_to(b, 3000);
    bsk_producer_options *small = PRODUCER_WITH(.window_bytes = 2048, .counts_only = true);
    assert_ok(bsk_source_add(c, "s", "queue:q", &counting, feed,
                             SOURCE_WITH(.producer = small, .flush_ms = BSK_FOREVER)));
    WAIT_UNTIL(b->w, feed->fulls);
    world_pass(b->w, 20);
    assert_int_equal(feed->nexts, 1);
    bsk_consumer *in = open_consumer(b, "queue:q", NULL);
    ack_numbers(in, 0, 2999);
    bsk_delivery *last = take(in, 2999, 1);
    WAIT_UNTIL(b->w, status_of(c, "s").state == BSK_SOURCE_DRAINING);
    world_settle(b->w);
    assert_int_equal(feed->flushes + feed->closes, 0);
    assert_ok(bsk_ack(last, NULL));
    bsk_source_status end = expect_end(c, "s", BSK_SOURCE_COMPLETE);
    assert_true(end.emitted == 3000 && end.acked == 3000 && feed->settled_at_flush == 3000);
    assert_true(feed->opens == 1 && feed->flushes == 1 && feed->closes == 1);
    expect_no_error(b, in);
}

static void a_refused_write_halts_it_and_the_next_run_leaves_no_gap(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_coordinator *c = coordinate(b, 0);
    bsk_consumer *in = open_consumer(b, "stream:s", NULL);
    counter *first = count_to(b, 5000), *second = count_to(b, 5000);
    first->positions = second->positions = true;
    memory_store_fail(b->store, STORE_FULL, 3, 1);
    assert_ok(bsk_source_add(c, "s", "stream:s", &counting, first, NAMED(2048)));
    bsk_source_status end = expect_end(c, "s", BSK_SOURCE_FAILED);
    assert_true(end.reported && end.acked > 0 && end.failed > 0);
    assert_int_equal(first->settled_at_flush, end.emitted);
    expect_one_report(b, in, STORE_FULL_REASON);

    assert_err(bsk_source_remove(c, "s", 0, NULL), BSK_EFAILED);
    assert_ok(bsk_source_add(c, "s", "stream:s", &counting, second, NAMED(0)));
    expect_end(c, "s", BSK_SOURCE_COMPLETE);
    assert_int_equal(second->resumed_at, end.acked);
    ack_numbers(in, 0, 5000);
    expect_no_message(b, in);
}

static void a_failure_in_any_callback_is_reported_once(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_coordinator *c = coordinate(b, 0);
    static const char *const addresses[] = {"topic:t", "queue:q", "stream:s"};
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        bsk_consumer *in = open_consumer(b, addresses[i], NULL);
        for (callback fails = IN_OPEN; fails <= IN_FLUSH; fails++) {
            counter *feed = count_to(b, 3);
            feed->fails = fails;
            assert_ok(bsk_source_add(c, "s", addresses[i], &counting, feed, ONE_FLUSH));
            if (fails != IN_OPEN) ack_numbers(in, 0, 3);
            bsk_source_status end = expect_end(c, "s", BSK_SOURCE_FAILED);
            assert_true(end.code == BSK_EDAMAGED && end.reported && end.acked == end.emitted);
            assert_true(feed->flushes == (fails != IN_OPEN) && feed->closes == 1);
            assert_err(bsk_source_remove(c, "s", 0, NULL), BSK_EFAILED);
            assert_contains(bsk_detail(), "the tape snapped");
            expect_one_report(b, in, "the tape snapped");
        }
    }
}

static void a_failed_message_is_emitted_anew_or_fails_the_source(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_coordinator *c = coordinate(b, 0);
    bsk_consumer *in = open_consumer(b, "queue:q", NULL);
    counter *feed = count_to(b, 1);
    feed->resends = true;
    assert_ok(bsk_source_add(c, "again", "queue:q", &counting, feed, NULL));
    assert_ok(bsk_nack(take(in, 0, 1), "not now"));
    ack_numbers(in, 0, 1);
    bsk_source_status end = expect_end(c, "again", BSK_SOURCE_COMPLETE);
    assert_true(end.emitted == 2 && end.failed == 1 && end.acked == 1);
    assert_string_equal(feed->reason, "not now");

    assert_ok(bsk_source_add(c, "s", "queue:q", &only_next, count_to(b, 1), NULL));
    assert_ok(bsk_nack(take(in, 0, 1), "never"));
    expect_end(c, "s", BSK_SOURCE_FAILED);
    expect_one_report(b, in, "message 0 ended failed: never");
}

static void a_retry_policy_is_copied_and_spares_the_source_a_failure(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_coordinator *c = coordinate(b, 1);
    bsk_consumer *in = open_consumer(b, "queue:q", NULL);
    assert_ok(bsk_source_add(c, "ahead", "topic:t", &counting, count_and_idle(b, 0), NULL));
    bsk_backoff retry = {.attempts = 3, .first_ms = BSK_NONE};
    assert_ok(bsk_source_add(c, "s", "queue:q", &only_next, count_to(b, 1),
                             SOURCE_WITH(.producer = PRODUCER_WITH(.retry = &retry))));
    retry.attempts = 1; /* while it waits its turn */
    assert_ok(bsk_source_remove(c, "ahead", PATIENCE_MS, NULL));
    for (uint32_t attempt = 1; attempt < 3; attempt++)
        assert_ok(bsk_nack(take(in, 0, attempt), "not now"));
    assert_ok(bsk_ack(take(in, 0, 3), NULL));
    bsk_source_status end = expect_end(c, "s", BSK_SOURCE_COMPLETE);
    assert_true(end.emitted == 1 && end.acked == 1 && end.failed == 0);
}

static void the_wait_for_outcomes_is_bounded(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_coordinator *c = coordinate(b, 0);
    counter *stopped = count_and_idle(b, 5), *complete = count_to(b, 5);
    assert_ok(bsk_source_add(c, "a", "queue:q", &counting, stopped, SOURCE_WITH(.drain_ms = 20)));
    assert_ok(bsk_source_add(c, "b", "queue:q", &counting, complete, SOURCE_WITH(.drain_ms = 20)));
    WAIT_UNTIL(b->w, status_of(c, "a").emitted == 5);
    bsk_source_status end = {.size = sizeof end};
    assert_ok(bsk_source_remove(c, "a", PATIENCE_MS, &end));
    assert_true(end.state == BSK_SOURCE_STOPPED && end.unknown == 5);
    assert_int_equal(stopped->settled_at_flush, 5);
    assert_contains(stopped->reason, "the source ended");
    end = expect_end(c, "b", BSK_SOURCE_FAILED);
    assert_true(end.code == BSK_ETIMEOUT && end.unknown == 5 && complete->settled_at_flush == 5);
}

static void a_close_that_times_out_can_be_repeated(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_coordinator *c = coordinate(b, 0);
    bsk_consumer *in = open_consumer(b, "queue:q", NULL);
    assert_ok(bsk_source_add(c, "s", "queue:q", &counting, count_and_idle(b, 1), NULL));
    bsk_delivery *held = take(in, 0, 1);
    assert_err(bsk_coordinator_close(c, 1), BSK_ETIMEOUT);
    assert_contains(bsk_detail(), "source 's' is still");
    assert_err(bsk_source_add(c, "late", "queue:q", &counting, NULL, NULL), BSK_ECLOSED);
    assert_ok(bsk_ack(held, NULL));
    assert_int_equal(expect_end(c, "s", BSK_SOURCE_STOPPED).acked, 1);
}

static void describe_source(void *user, const bsk_source_status *status) {
    char *text = user;
    (void)snprintf(text + strlen(text), 64, "%.16s %s %d; ", status->name,
                   bsk_source_state_name(status->state), (int)status->acked);
}

static bool lists(bsk_coordinator *c, const char *wanted) {
    char text[512] = "";
    assert_ok(bsk_list_sources(c, describe_source, text));
    return strcmp(text, wanted) == 0;
}

static void sources_past_the_cap_wait_their_turn(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_coordinator *c = coordinate(b, 2);
    counter *feeds[5];
    for (int i = 0; i < 5; i++) {
        feeds[i] = count_and_idle(b, i);
        assert_ok(
            bsk_source_add(c, (char[]){(char)('a' + i), 0}, "topic:t", &counting, feeds[i], NULL));
    }
    WAIT_UNTIL(b->w, lists(c, "a running 0; b running 1; c waiting 0; d waiting 0; e waiting 0; "));
    assert_ok(bsk_source_remove(c, "c", 0, NULL));
    assert_ok(bsk_source_remove(c, "a", PATIENCE_MS, NULL));
    WAIT_UNTIL(b->w, lists(c, "b running 1; d running 3; e waiting 0; "));
    assert_int_equal(feeds[2]->opens + feeds[2]->closes + feeds[4]->opens, 0);
    assert_int_equal(feeds[0]->closes, 1);

    assert_err(bsk_source_wait(c, "a", 0, NULL), BSK_ENOTFOUND);
    assert_err(bsk_source_wait(c, "b", 1, NULL), BSK_ETIMEOUT);
    assert_err(bsk_source_add(c, "b", "topic:t", &counting, NULL, NULL), BSK_EEXISTS);
    assert_err(bsk_source_add(c, "", "topic:t", &counting, NULL, NULL), BSK_EINVAL);
    assert_err(bsk_source_add(c, "x", "topic:*", &counting, NULL, NULL), BSK_EINVAL);
    assert_err(bsk_source_add(c, "x", "topic:t", NULL, NULL, NULL), BSK_EINVAL);
}

/* Many more of each than the pool has threads. */
static void idle_and_blocked_sources_hold_no_thread(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_coordinator **c = coordinator_place(b);
    assert_ok(bsk_coordinator_open(b->bus, NULL, c));
    counter *feeds[80];
    for (int i = 0; i < 80; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "%d", i);
        feeds[i] = count_and_idle(b, i % 2 ? 1000 : 0);
        assert_ok(bsk_source_add(
            *c, name, "queue:unread", &counting, feeds[i],
            SOURCE_WITH(.producer = PRODUCER_WITH(.window_bytes = 64), .drain_ms = BSK_NONE)));
        WAIT_UNTIL(b->w, feeds[i]->nexts);
    }
    assert_ok(bsk_coordinator_close(*c, PATIENCE_MS));
    *c = NULL;
    for (int i = 0; i < 80; i++) assert_true(feeds[i]->nexts == 1 && feeds[i]->closes == 1);
}

static void an_idle_source_learns_that_its_name_was_taken(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_coordinator *c = coordinate(b, 0);
    bsk_consumer *in = open_consumer(b, "stream:s", NULL);
    counter *feed = count_and_idle(b, 0);
    assert_ok(bsk_source_add(c, "s", "stream:s", &counting, feed, NAMED(0)));
    WAIT_UNTIL(b->w, feed->nexts);
    bsk_producer *successor = open_producer(b, "stream:s", PRODUCER_WITH(.name = "feed"));
    assert_int_equal(expect_end(c, "s", BSK_SOURCE_FAILED).code, BSK_EFENCED);
    expect_one_report(b, in, "taken the name");
    publish_numbers(successor, 0, 1);
    expect_acks(successor, 0, 1);
}

/* Copies one stream to another. Its position is the next offset, and its waits are on a descriptor.
 */
typedef struct {
    bsk_bus *bus;
    bsk_consumer *in;
    int fd;
    bsk_delivery *held;
} copier;

static bsk_err copy_open(void *user, bsk_bytes position) {
    copier *self = user;
    bsk_consumer_options *from = CONSUMER_WITH(.from = BSK_FROM_OFFSET);
    if (position.size) memcpy(&from->from_offset, position.data, sizeof(uint64_t));
    bsk_err err = bsk_consumer_open(self->bus, "stream:from", from, 0, &self->in);
    return err ? err : bsk_consumer_fd(self->in, &self->fd);
}

static bsk_err copy_next(void *user, bsk_source *source) {
    copier *self = user;
    while (self->held || bsk_next(self->in, 0, &self->held) == BSK_OK) {
        bsk_bytes position = {&(uint64_t){bsk_offset(self->held) + 1}, sizeof(uint64_t)};
        bsk_err err = bsk_emit(source, bsk_payload(self->held),
                               MESSAGE_WITH(.key = bsk_key(self->held), .position = position));
        if (err) return err;
        bsk_ack(self->held, NULL);
        self->held = NULL;
    }
    return bsk_source_idle(source, BSK_FOREVER, self->fd);
}

static void copy_close(void *user) {
    copier *self = user;
    bsk_consumer_close(self->in);
    *self = (copier){.bus = self->bus};
}

static void a_source_copies_a_stream_across_its_own_restarts(void **state) {
    static const bsk_source_type copying = {sizeof copying, .open = copy_open, .next = copy_next,
                                            .close = copy_close};
    test_bus *b = bus_start(*state, NULL);
    copier *copy = world_alloc(b->w, sizeof *copy, NULL);
    copy->bus = b->bus;
    bsk_coordinator *c = coordinate(b, 0);
    bsk_producer *from = open_producer(b, "stream:from", NULL);
    bsk_consumer *to = open_consumer(b, "stream:to", NULL);
    for (int run = 0; run < 3; run++) {
        assert_ok(bsk_source_add(c, "s", "stream:to", &copying, copy, NAMED(4096)));
        for (int first = run * 4000; first < (run + 1) * 4000; first += 2000) {
            publish_numbers(from, first, 2000);
            ack_numbers(to, first, 2000);
        }
        assert_ok(bsk_source_remove(c, "s", PATIENCE_MS, NULL));
    }
    expect_no_message(b, to);
}

/* The rest need the fake clock. */

static void it_is_asked_again_when_it_said(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_coordinator *c = coordinate(b, 0);
    counter *feed = count_and_idle(b, 10);
    feed->idle_ms = 1000;
    assert_ok(bsk_source_add(c, "s", "topic:t", &counting, feed, NULL));
    WAIT_UNTIL(b->w, feed->nexts);
    world_pass(b->w, 990);
    assert_true(feed->nexts == 1 && feed->acked == 10);
    world_pass(b->w, 2500);
    assert_int_equal(feed->nexts, 4);
}

static void progress_renews_the_wait_of_a_complete_source_but_not_of_a_stopped_one(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_coordinator *c = coordinate(b, 0);
    bsk_consumer *in = open_consumer(b, "queue:q", NULL);
    assert_ok(bsk_source_add(c, "s", "queue:q", &counting, count_to(b, 10),
                             SOURCE_WITH(.drain_ms = 1000)));
    for (int i = 0; i < 6; i++) {
        world_pass(b->w, 600);
        if (i == 4) assert_err(bsk_source_remove(c, "s", 0, NULL), BSK_ETIMEOUT);
        ack_numbers(in, i, 1);
    }
    world_pass(b->w, 600);
    bsk_source_status end = status_of(c, "s");
    assert_true(end.state == BSK_SOURCE_STOPPED && end.acked == 6 && end.unknown == 4);
}

static void with_no_broker_it_waits_to_open_and_still_ends(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_coordinator *c = coordinate(b, 0);
    counter *early = count_to(b, 0), *feed = count_and_idle(b, 0);
    feed->idle_ms = 100;
    bus_cut(b);
    assert_ok(bsk_source_add(c, "early", "stream:s", &counting, early, NULL));
    assert_ok(bsk_source_add(c, "s", "stream:s", &counting, feed, NAMED(0)));
    world_pass(b->w, 60000);
    assert_true(lists(c, "early opening 0; s opening 0; "));
    assert_ok(bsk_source_remove(c, "early", PATIENCE_MS, NULL));
    assert_int_equal(early->opens + early->closes, 0);
    bus_heal(b);
    WAIT_UNTIL(b->w, feed->nexts);
    bus_cut(b);
    feed->end = 1;
    world_pass(b->w, 60000);
    assert_false(expect_end(c, "s", BSK_SOURCE_FAILED).reported);
}

static void flush_is_called_while_a_complete_source_awaits_its_outcomes(void **state) {
    test_bus *b = bus_start(*state, NULL);
    counter *feed = count_to(b, 5);
    assert_ok(bsk_source_add(coordinate(b, 0), "a", "queue:q", &counting, feed,
                             SOURCE_WITH(.drain_ms = 60000)));
    world_pass(b->w, 3200);
    assert_int_equal(feed->flushes, 3);
    ack_numbers(open_consumer(b, "queue:q", NULL), 0, 5);
    WAIT_UNTIL(b->w, feed->closes == 1);
}

static void flush_is_called_on_a_timer_while_it_runs(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_coordinator *c = coordinate(b, 0);
    counter *idle = count_and_idle(b, 1), *full = count_to(b, 3000), *never = count_and_idle(b, 1);
    bsk_source_options *quick =
        SOURCE_WITH(.producer = PRODUCER_WITH(.window_bytes = 2048), .flush_ms = 500);
    assert_ok(bsk_source_add(c, "idle", "topic:t", &counting, idle, NULL));
    assert_ok(bsk_source_add(c, "full", "queue:q", &counting, full, quick));
    assert_ok(bsk_source_add(c, "never", "topic:t", &counting, never, ONE_FLUSH));
    world_pass(b->w, 3200);
    assert_true(idle->flushes == 3 && full->flushes == 6 && never->flushes == 0);
    assert_true(idle->nexts == 1 && full->nexts == 1);
    idle->fails = IN_FLUSH;
    assert_int_equal(expect_end(c, "idle", BSK_SOURCE_FAILED).code, BSK_EDAMAGED);
}

static void on_a_queue_the_report_waits_for_a_consumer_until_the_source_is_removed(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_coordinator *c = coordinate(b, 0);
    counter *feed = count_to(b, 0);
    feed->fails = IN_OPEN;
    assert_ok(bsk_source_add(c, "removed", "queue:q", &counting, feed, NULL));
    assert_ok(bsk_source_add(c, "s", "queue:q", &counting, feed, NULL));
    assert_false(expect_end(c, "s", BSK_SOURCE_FAILED).reported);
    assert_err(bsk_source_remove(c, "removed", PATIENCE_MS, NULL), BSK_EFAILED);
    world_pass(b->w, 60000);
    expect_one_report(b, open_consumer(b, "queue:q", NULL), "the tape snapped");
    assert_true(status_of(c, "s").reported);
}

enum { FEW = 4 };

/* Whatever failed, it ends, accounts for each message, and a second run completes the stream. */
static void check_after_shortage(test_bus *b, bsk_coordinator *c, const counter *feed) {
    bsk_source_status end = {.size = sizeof end};
    bsk_err err = bsk_source_remove(c, "s", NEVER_MS, &end);
    if (err != BSK_EFAILED && err != BSK_ENOTFOUND) assert_ok(err);
    assert_int_equal(end.emitted, end.acked + end.failed + end.unknown);
    assert_int_equal(feed->closes, feed->opens);
    counter *again = count_to(b, FEW);
    again->positions = true;
    assert_ok(bsk_source_add(c, "s", "stream:s", &counting, again, NAMED(0)));
    expect_end(c, "s", BSK_SOURCE_COMPLETE);
    bsk_consumer *in = open_consumer(b, "stream:s", NULL);
    ack_numbers(in, 0, FEW);
    expect_no_message(b, in);
}

static void fail_each_allocation(world *w, void (*fail_heap)(test_heap *, long)) {
    for (long nth = 1;; nth++) {
        world_renew(w);
        test_bus *b = bus_start(w, NULL);
        counter *feed = count_to(b, FEW);
        feed->positions = true;
        feed->fails = IN_FLUSH; /* so that the report is covered too */
        bsk_coordinator **c = coordinator_place(b);
        fail_heap(&w->heap, nth);
        bsk_err err = bsk_coordinator_open(b->bus, NULL, c);
        if (!err) err = bsk_source_add(*c, "s", "stream:s", &counting, feed, NAMED(0));
        if (!err) err = bsk_list_sources(*c, describe_source, (char[64]){0});
        if (err) assert_err(err, BSK_ENOMEM);
        else bsk_source_wait(*c, "s", 60000, NULL);
        heap_heal(&w->heap);
        if (!w->heap.refused) {
            assert_true(nth > 20 && status_of(*c, "s").reported && feed->acked == FEW);
            return;
        }
        if (*c) check_after_shortage(b, *c, feed);
    }
}

static void it_survives_any_one_failed_allocation(void **state) {
    fail_each_allocation(*state, heap_fail_nth);
}

static void it_survives_a_long_shortage(void **state) {
    fail_each_allocation(*state, heap_fail_from);
}

/* Each expects the key to have no value, so only the first is stored. */
static bsk_err claim_next(void *user, bsk_source *source) {
    counter *self = user;
    if (self->acked + self->lost < self->at) return bsk_source_idle(source, 1, -1);
    if (self->at++ == self->end) return bsk_source_complete(source);
    return bsk_emit(source, bsk_text("mine"),
                    MESSAGE_WITH(.key = bsk_text("k"), .expect = &(uint64_t){BSK_NO_OFFSET}));
}

static void a_conflict_does_not_end_a_named_source(void **state) {
    static const bsk_source_type claiming = {sizeof claiming, .next = claim_next,
                                             .acked = count_acked, .failed = count_failed};
    test_bus *b = bus_start(*state, NULL);
    assert_ok(bsk_retain_latest(b->bus, "stream:s", true, PATIENCE_MS));
    bsk_coordinator *c = coordinate(b, 0);
    assert_ok(bsk_source_add(c, "s", "stream:s", &claiming, count_to(b, 3), NAMED(0)));
    bsk_source_status end = expect_end(c, "s", BSK_SOURCE_COMPLETE);
    assert_true(end.acked == 1 && end.failed == 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_waits_for_room_and_ends_after_the_last_outcome),
        cmocka_unit_test(a_refused_write_halts_it_and_the_next_run_leaves_no_gap),
        cmocka_unit_test(a_failure_in_any_callback_is_reported_once),
        cmocka_unit_test(a_failed_message_is_emitted_anew_or_fails_the_source),
        cmocka_unit_test(a_retry_policy_is_copied_and_spares_the_source_a_failure),
        cmocka_unit_test(the_wait_for_outcomes_is_bounded),
        cmocka_unit_test(a_close_that_times_out_can_be_repeated),
        cmocka_unit_test(sources_past_the_cap_wait_their_turn),
        cmocka_unit_test(idle_and_blocked_sources_hold_no_thread),
        cmocka_unit_test(an_idle_source_learns_that_its_name_was_taken),
        cmocka_unit_test(a_source_copies_a_stream_across_its_own_restarts),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(a_conflict_does_not_end_a_named_source),
        cmocka_unit_test(it_is_asked_again_when_it_said),
        cmocka_unit_test(flush_is_called_while_a_complete_source_awaits_its_outcomes),
        cmocka_unit_test(flush_is_called_on_a_timer_while_it_runs),
        cmocka_unit_test(on_a_queue_the_report_waits_for_a_consumer_until_the_source_is_removed),
        cmocka_unit_test(progress_renews_the_wait_of_a_complete_source_but_not_of_a_stopped_one),
        cmocka_unit_test(with_no_broker_it_waits_to_open_and_still_ends),
        cmocka_unit_test(it_survives_any_one_failed_allocation),
        cmocka_unit_test(it_survives_a_long_shortage),
    };
    return RUN_IN_EVERY_SETTING(tests) + RUN_IN(THROUGH_HUB, simulated);
}
