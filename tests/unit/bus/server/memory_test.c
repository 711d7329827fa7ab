/* Each allocation on a message's way fails in turn. Whatever was taken still gets one outcome, the
 * bus works afterwards, and the world checks that nothing leaks. */
#include "support/bus_stream.h"

enum { MESSAGES = 4, QUIET_MS = 40000 };

typedef struct {
    const char *address;
    bool is_stream;
    bsk_producer *out;
    bsk_consumer *in;
    int published;
    bool handled[MESSAGES + 1];
} attempt;

/* One fails, one has a reply, and the rest are plain acks. */
static void consume_all(attempt *run) {
    for (bsk_delivery *got; !bsk_next(run->in, QUIET_MS, &got);) {
        int number = number_of(got);
        assert_in_range(number, 0, run->published - 1);
        run->handled[number] = true;
        if (number == 1) bsk_nack(got, "no");
        else bsk_ack(got, number == 2 ? &(bsk_bytes){"yes", 3} : NULL);
    }
}

static void publish_and_consume(test_bus *b, attempt *run) {
    bsk_consumer_options *group =
        CONSUMER_WITH(.group = "g", .ordered = true, .from = BSK_FROM_TIME,
                      .retry = &(bsk_backoff){.attempts = 2});
    if (run->is_stream)
        bsk_retain(b->bus, STREAM, BSK_OPTIONS(bsk_retention, .bytes = 1 << 20), PATIENCE_MS);
    if (!bsk_consumer_open(b->bus, run->address, run->is_stream ? group : NULL, PATIENCE_MS,
                           &run->in))
        adopt_consumer(b, run->in);
    if (!bsk_producer_open(b->bus, run->address, PRODUCER_WITH(.name = "n"), PATIENCE_MS,
                           &run->out))
        adopt_producer(b, run->out);
    if (!run->in || !run->out) return;
    for (int i = 0; i < MESSAGES; i++) {
        bsk_publish_options *options = MESSAGE_WITH(.key = bsk_text("k"));
        if (run->is_stream) options->position = bsk_text("p");
        bsk_err err = publish_number(run->out, run->published, options, 0);
        if (err) assert_err(err, BSK_ENOMEM);
        else run->published++;
    }
    consume_all(run);
}

/* A handle whose own actor ran out of memory says so from then on. */
static bool still_works(bsk_consumer *in) {
    return bsk_next(in, 0, &(bsk_delivery *){0}) != BSK_ENOMEM;
}

/* Marks the numbers that a stream holds, and returns whether they rise. */
static bool list_stored(test_bus *b, const char *address, bool stored[MESSAGES]) {
    bsk_consumer *in = open_consumer(b, address, NULL);
    int last = -1;
    bool rising = true;
    for (bsk_delivery *got; !bsk_next(in, 1, &got); stored[last] = true) {
        rising &= number_of(got) > last;
        last = number_of(got);
    }
    return rising;
}

static void check_stream(test_bus *b, const attempt *run, const bsk_outcome_kind *kinds) {
    bool stored[MESSAGES] = {0}, dead[MESSAGES] = {0};
    assert_true(list_stored(b, STREAM, stored));
    list_stored(b, DEAD_LETTERS, dead);
    for (int n = 0; n < run->published; n++) {
        if (kinds[n] != BSK_UNKNOWN) assert_int_equal(stored[n], kinds[n] == BSK_ACKED);
        assert_int_equal(stored[n], dead[n] || (n != 1 && run->handled[n]));
    }
}

static void check_outcomes(test_bus *b, attempt *run, long nth) {
    /* A hub has no heartbeat, and needs memory to report a link's end. Any mail finds it out. */
    local_stats_of(run->out);
    consume_all(run);
    if (!still_works(run->in)) return;
    bsk_err flushed = bsk_producer_flush(run->out, PATIENCE_MS);
    if (flushed && flushed != BSK_EFAILED && flushed != BSK_EUNKNOWN)
        fail_at(HERE, "after allocation %ld: %s", nth, bsk_detail());
    int outcomes[MESSAGES] = {0};
    bsk_outcome_kind kinds[MESSAGES] = {0};
    bool is_queue = run->address[0] == 'q';
    for (const bsk_outcome *got; !bsk_next_outcome(run->out, 0, &got);) {
        for (uint64_t n = got->first; n < got->first + got->count; n++) {
            assert_in_range(n, 0, run->published - 1);
            outcomes[n]++;
            kinds[n] = got->kind;
            if (is_queue && got->kind == BSK_ACKED) assert_true(run->handled[n]);
        }
    }
    for (int n = 0; n < run->published; n++) assert_int_equal(outcomes[n], 1);
    if (run->is_stream) check_stream(b, run, kinds);
}

static void check_recovery(test_bus *b) {
    bsk_consumer *in = open_consumer(b, "queue:after", NULL);
    bsk_producer *out = open_producer(b, "queue:after", NULL);
    publish_numbers(out, 0, 1);
    ack_numbers(in, 0, 1);
    expect_acks(out, 0, 1);
}

static void fail_each_allocation(world *w, const char *address,
                                 void (*fail_heap)(test_heap *, long)) {
    for (long nth = 1;; nth++) {
        world_renew(w);
        test_bus *b = bus_start(w, NULL);
        attempt run = {.address = address, .is_stream = address[0] == 's'};
        fail_heap(&w->heap, nth);
        publish_and_consume(b, &run);
        heap_heal(&w->heap);
        if (run.in && run.out) check_outcomes(b, &run, nth);
        check_recovery(b);
        if (w->heap.refused) continue;
        assert_int_equal(run.published, MESSAGES);
        assert_true(nth > 20);
        return;
    }
}

static void a_queue_survives_any_one_failure(void **state) {
    fail_each_allocation(*state, "queue:q", heap_fail_nth);
}

static void a_topic_survives_any_one_failure(void **state) {
    fail_each_allocation(*state, "topic:t", heap_fail_nth);
}

static void a_stream_survives_any_one_failure(void **state) {
    fail_each_allocation(*state, STREAM, heap_fail_nth);
}

static void a_stream_survives_a_long_shortage(void **state) {
    fail_each_allocation(*state, STREAM, heap_fail_from);
}

static void a_queue_survives_a_long_shortage(void **state) {
    fail_each_allocation(*state, "queue:q", heap_fail_from);
}

static void a_topic_survives_a_long_shortage(void **state) {
    fail_each_allocation(*state, "topic:t", heap_fail_from);
}

enum { WITH_ID, AGAIN, REPLACED, DELAYED, CANCELLED, WINNER, LOSER, OPTIONS };

static bool ignore_scheduled(void *user, const bsk_scheduled_info *message) {
    (void)user, (void)message;
    return true;
}

static void read_filtered(test_bus *b, const char *group, bsk_from from) {
    bsk_consumer *in;
    bsk_consumer_options *options =
        CONSUMER_WITH(.group = group, .from = from, .match_keys = (const char *[]){"k"},
                      .match_key_count = 1);
    if (bsk_consumer_open(b->bus, STREAM, options, 1000, &in)) return;
    for (bsk_delivery *got; !bsk_next(in, 10, &got); bsk_ack(got, NULL))
        assert_text_equal(bsk_key(got), "k");
    bsk_consumer_close(in);
}

/* `numbers` gets the producer's number for each message that it took. Returns the result of the
 * cancellation. */
static bsk_err use_side_tables(test_bus *b, bsk_producer *out, uint64_t numbers[OPTIONS]) {
    uint64_t none = BSK_NO_OFFSET;
    bsk_publish_options options[OPTIONS] = {
        [WITH_ID] = {.id = bsk_text("i")},
        [AGAIN] = {.id = bsk_text("i")},
        [REPLACED] = {.schedule = "a", .delay_ms = NEVER_MS},
        [DELAYED] = {.schedule = "a", .delay_ms = 100, .id = bsk_text("j")},
        [CANCELLED] = {.schedule = "b", .delay_ms = NEVER_MS},
        [WINNER] = {.key = bsk_text("k"), .expect = &none},
        [LOSER] = {.key = bsk_text("k"), .expect = &none}};
    for (int i = 0; i < OPTIONS; i++) {
        numbers[i] = UINT64_MAX;
        options[i].size = sizeof *options;
        options[i].number = &numbers[i];
        publish_number(out, i, &options[i], 0);
    }
    bsk_producer_flush(out, 1000);
    bsk_list_scheduled(b->bus, STREAM, 1000, ignore_scheduled, NULL);
    bsk_err cancelled = bsk_cancel_scheduled(b->bus, STREAM, "b", NULL, 1000);
    world_pass(b->w, 200);
    bsk_delivery *value;
    if (!bsk_get_latest(b->bus, STREAM, bsk_text("k"), 1000, &value)) bsk_latest_free(value);
    read_filtered(b, NULL, BSK_FROM_LATEST);
    read_filtered(b, "g", BSK_FROM_START);
    bsk_retain_ids(b->bus, STREAM, BSK_FOREVER, 1000);
    return cancelled;
}

static void check_side_tables(test_bus *b, bsk_producer *out, const uint64_t numbers[OPTIONS],
                              bool cancelled) {
    local_stats_of(out);
    assert_int_not_equal(bsk_producer_flush(out, PATIENCE_MS), BSK_ETIMEOUT);
    world_pass(b->w, 6000);
    int copies[OPTIONS] = {0};
    bsk_consumer *in = open_reader(b);
    for (bsk_delivery *got; !bsk_next(in, 1, &got); bsk_ack(got, NULL)) copies[number_of(got)]++;
    for (const bsk_outcome *got; !bsk_next_outcome(out, 0, &got);) {
        for (int i = 0; i < OPTIONS; i++) {
            if (numbers[i] - got->first >= got->count || got->kind == BSK_UNKNOWN) continue;
            bool appended = got->kind == BSK_ACKED && !got->duplicate;
            assert_int_equal(copies[i], appended && i != REPLACED && i != CANCELLED);
        }
    }
    assert_true(copies[WITH_ID] + copies[AGAIN] <= 1 && copies[WINNER] + copies[LOSER] <= 1);
    if (cancelled && copies[DELAYED]) assert_int_equal(info_of(b, STREAM).delayed, 0);
    bsk_delivery *value;
    bsk_err err = bsk_get_latest(b->bus, STREAM, bsk_text("k"), PATIENCE_MS, &value);
    assert_err(err, copies[WINNER] + copies[LOSER] ? BSK_OK : BSK_ENOTFOUND);
    if (!err) bsk_latest_free(value);
}

static void ids_delays_filters_and_latest_values_survive_any_failure(void **state) {
    world *w = *state;
    for (long round = 2;; round++) {
        world_renew(w);
        test_bus *b = bus_start(w, NULL);
        assert_ok(bsk_retain_latest(b->bus, STREAM, true, PATIENCE_MS));
        bsk_producer *out = open_producer(b, STREAM, NULL);
        uint64_t numbers[OPTIONS];
        (round % 2 ? heap_fail_from : heap_fail_nth)(&w->heap, round / 2);
        bsk_err cancelled = use_side_tables(b, out, numbers);
        heap_heal(&w->heap);
        check_side_tables(b, out, numbers, !cancelled);
        if (w->heap.refused) continue;
        assert_true(!cancelled && round > 100);
        return;
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_queue_survives_any_one_failure),
        cmocka_unit_test(a_topic_survives_any_one_failure),
        cmocka_unit_test(a_stream_survives_any_one_failure),
        cmocka_unit_test(a_stream_survives_a_long_shortage),
        cmocka_unit_test(a_queue_survives_a_long_shortage),
        cmocka_unit_test(a_topic_survives_a_long_shortage),
        cmocka_unit_test(ids_delays_filters_and_latest_values_survive_any_failure),
    };
    return RUN_IN(THROUGH_HUB, tests);
}
