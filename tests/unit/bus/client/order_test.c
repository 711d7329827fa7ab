/* What one thread publishes to topics through one bus reaches each subscriber in that order. */
#include "bus/client/producer.h"
#include "support/bus_traffic.h"
#include "support/cluster_world.h"

#include <busker/client.h>

enum { TOPICS = 6, PRODUCERS = 9, READERS = 5, MESSAGES = 1500, LARGEST = 40000, QUIET_MS = 40000 };

static const char *const topics[TOPICS] = {"topic:a.x", "topic:a.y", "topic:b.x",
                                           "topic:b.y", "topic:b.z", "topic:held"};
enum { HELD = TOPICS - 1 };

static const struct {
    const char *address;
    unsigned topics; /* a bit for each that it matches */
} patterns[READERS] = {
    {"topic:>", 077}, {"topic:a.*", 003}, {"topic:*.x", 005}, {"topic:b.y", 010}, {"topic:>", 077}};

typedef struct {
    bsk_consumer *consumer;
    unsigned topics;
    int next;
} reader;

typedef struct {
    test_bus *b;
    bsk_producer *producers[PRODUCERS];
    reader readers[READERS];
    int published;
    struct {
        int topic;
        const char *name;
        size_t size;
    } sent[MESSAGES];
    char payload[LARGEST];
} history;

static bool is_behind(const history *h, reader *r) {
    while (r->next < h->published && !(r->topics >> h->sent[r->next].topic & 1)) r->next++;
    return r->next < h->published;
}

static void read_from(const history *h, reader *r, int64_t timeout_ms) {
    for (bsk_delivery *got; is_behind(h, r); r->next++) {
        bsk_err err = bsk_next(r->consumer, timeout_ms, &got);
        if (err && !timeout_ms) return;
        assert_ok(err);
        int number;
        memcpy(&number, bsk_payload(got).data, sizeof number);
        assert_int_equal(number, r->next);
        assert_int_equal(bsk_payload(got).size, h->sent[number].size);
        assert_string_equal(bsk_address(got), topics[h->sent[number].topic]);
        assert_string_equal(bsk_producer_name(got), h->sent[number].name);
        assert_text_equal(bsk_key(got), number % 3 ? "" : "k");
        assert_ok(bsk_ack(got, NULL));
    }
}

static void read_what_has_come(history *h) {
    for (int i = 0; i < READERS; i++) read_from(h, &h->readers[i], 0);
}

static const char *name_of(int producer) {
    return producer < TOPICS ? "" : producer % 2 ? "ann" : "bob";
}

/* Some are left to open meanwhile. */
static void open_producers(history *h) {
    dice *d = &h->b->w->dice;
    for (int i = 0; i < PRODUCERS; i++) {
        size_t window = i == HELD ? 8192 : (size_t)4096 << dice_roll(d, 10);
        bsk_producer_options *options =
            PRODUCER_WITH(.name = *name_of(i) ? name_of(i) : NULL, .window_bytes = window);
        assert_ok(bsk_producer_open(h->b->bus, topics[i % TOPICS], options,
                                    dice_roll(d, 2) ? PATIENCE_MS : 0, &h->producers[i]));
        adopt_producer(h->b, h->producers[i]);
    }
}

/* Past the producers come the bus's own, for each topic that is not held. */
static bsk_err try_publish(history *h, int by, size_t size) {
    int number = h->published, topic = by < PRODUCERS ? by % TOPICS : by - PRODUCERS;
    memcpy(h->payload, &number, sizeof number);
    bsk_bytes payload = {h->payload, size};
    bsk_publish_options *options = MESSAGE_WITH(.key = bsk_text(number % 3 ? "" : "k"));
    bsk_err err = by < PRODUCERS ? bsk_publish(h->producers[by], payload, options, 0)
                                 : bsk_bus_send(h->b->bus, topics[topic], payload, options, 0);
    if (err) return err;
    h->sent[number].topic = topic;
    h->sent[number].name = by < PRODUCERS ? name_of(by) : "";
    h->sent[number].size = size;
    h->published++;
    return BSK_OK;
}

static bool publish_or_read(history *h, int by, size_t size) {
    bsk_err err = try_publish(h, by, size);
    if (err) assert_err(err, BSK_EFULL);
    if (err) read_what_has_come(h);
    return !err || by == HELD;
}

/* The last reader has a limit, so it gets one mail for each run, as an older client does. */
static void check_order(test_bus *b, test_bus *subscribers) {
    history *h = world_alloc(b->w, sizeof *h, NULL);
    dice *d = &b->w->dice;
    h->b = b;
    for (int i = 0; i < READERS; i++) {
        bsk_consumer_options *options =
            CONSUMER_WITH(.patience_ms = BSK_FOREVER, .limit = i == READERS - 1 ? MESSAGES : 0,
                          .window_bytes = (size_t)2048 << dice_roll(d, 12));
        h->readers[i] = (reader){open_consumer(subscribers, patterns[i].address, options),
                                 .topics = patterns[i].topics};
    }
    bsk_consumer *frozen = open_consumer(
        subscribers, topics[HELD], CONSUMER_WITH(.patience_ms = BSK_FOREVER, .window_bytes = 1024));
    open_producers(h);
    for (int by = 0; h->published < MESSAGES;) {
        if (dice_roll(d, 4)) by = (int)dice_roll(d, PRODUCERS + HELD);
        size_t size = sizeof(int) + dice_roll(d, dice_roll(d, 50) ? 300 : LARGEST - sizeof(int));
        WAIT_UNTIL(b->w, publish_or_read(h, by, size));
        if (!dice_roll(d, 200)) world_settle(b->w);
        if (!dice_roll(d, 100)) read_what_has_come(h);
    }
    for (int i = 0; i < READERS; i++) read_from(h, &h->readers[i], PATIENCE_MS);
    for (int i = 0; i < PRODUCERS; i++)
        if (i != HELD) assert_ok(bsk_producer_flush(h->producers[i], PATIENCE_MS));
    assert_err(bsk_producer_flush(h->producers[HELD], 0), BSK_ETIMEOUT);
    read_from(h, &(reader){frozen, .topics = 1U << HELD}, PATIENCE_MS);
    assert_ok(bsk_bus_flush(b->bus, PATIENCE_MS));
    assert_ok(bsk_producer_flush(h->producers[HELD], 0));
}

static void order_holds_across_topics_and_a_held_topic_blocks_no_other(void **state) {
    test_bus *b = bus_start(*state, NULL);
    check_order(b, b->setting == IN_PROCESS ? b : bus_add_client(b));
}

static void order_holds_for_a_subscriber_on_another_node(void **state) {
    test_cluster *c = cluster_start(*state, 2);
    check_order(&c->nodes[0].bus, &c->nodes[1].bus);
}

static void publish_in_turn(bsk_producer *const out[2], int first, int count) {
    for (int i = first; i < first + count; i++) publish_numbers(out[i % 2], i, 1);
}

static void order_holds_with_a_broker_that_takes_no_bundles(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, "topic:>", NULL);
    bsk_producer *out[] = {open_producer(b, "topic:a", NULL), open_producer(b, "topic:b", NULL)};
    out[0]->may_bundle = out[1]->may_bundle = false;
    publish_in_turn(out, 0, 200);
    ack_numbers(in, 0, 200);
    expect_acks(out[0], 0, 100);
    expect_acks(out[1], 0, 100);
}

static void after_a_broken_link_what_was_not_sent_goes_on_in_order(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(bus_add_client(b), "topic:>", NULL);
    bsk_producer *out[] = {open_producer(b, "topic:a", NULL), open_producer(b, "topic:b", NULL)};
    publish_in_turn(out, 0, 100);
    while (dice_roll(&b->w->dice, 8)) world_advance(b->w, world_deadline_from_now(b->w));
    bus_cut(b);
    world_pass(b->w, 1000);
    publish_in_turn(out, 100, 100);
    bus_heal(b);
    uint64_t arrived = 0;
    for (int last = -1; last < 199; arrived++) {
        bsk_delivery *got;
        assert_ok(bsk_next(in, PATIENCE_MS, &got));
        assert_in_range(number_of(got), last + 1, last < 100 ? 100 : last + 1);
        last = number_of(got);
    }
    world_settle(b->w);
    bsk_producer_stats a = local_stats_of(out[0]), z = local_stats_of(out[1]);
    assert_int_equal(a.acked + z.acked + a.unknown + z.unknown, 200);
    assert_in_range(arrived, a.acked + z.acked, 200);
}

static void closed_producers_still_send_in_order(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, "topic:>", NULL);
    for (int i = 0; i < 60; i++) {
        bsk_producer *out;
        assert_ok(bsk_producer_open(b->bus, topics[i % TOPICS], NULL, 0, &out));
        publish_numbers(out, i, 1);
        bsk_producer_close(out);
    }
    ack_numbers(in, 0, 60);
}

static void a_refused_producer_or_message_stops_no_others(void **state) {
    test_bus *b = bus_start(
        *state, BSK_OPTIONS(bsk_bus_options, .declared = "topic:a.*", .max_payload_bytes = 100));
    bsk_consumer *in = open_consumer(b, "topic:>", NULL);
    const char *addresses[] = {"topic:a.x", "topic:undeclared", "topic:a.large", "topic:a.y"};
    bsk_producer *out[4];
    for (int i = 0; i < 4; i++) {
        assert_ok(bsk_producer_open(b->bus, addresses[i], NULL, 0, &out[i]));
        adopt_producer(b, out[i]);
    }
    for (int i = 0; i < 10; i++) {
        publish_numbers(out[0], 2 * i, 1);
        publish_numbers(out[1], 99, 1);
        assert_ok(bsk_publish(out[2], noise(b->w, 101), NULL, 0));
        publish_numbers(out[3], 2 * i + 1, 1);
    }
    ack_numbers(in, 0, 20);
    expect_outcomes(out[1], BSK_FAILED, 0, 10, "declares");
    expect_outcomes(out[2], BSK_FAILED, 0, 10, "payload limit");
}

static bsk_err decode_with_batch(const bsk_type *type, bsk_bytes rest) {
    uint8_t wire[64];
    uint8_t *end =
        bsk_put(bsk_put(wire, bsk_text("\n\10\n\2\1\1\32\2ab")), rest); /* two messages */
    union {
        bsk_bundle_mail bundle;
        bsk_deliver_mail deliver;
    } value;
    memset(&value, 0, sizeof value);
    bsk_err err = type->codec->decode((bsk_bytes){wire, (size_t)(end - wire)}, NULL, &value);
    if (!err) bsk_value_drop(type, &value);
    return err;
}
#define DECODE(T, rest) decode_with_batch(BSK_TYPE(T), (bsk_bytes){rest, sizeof(rest) - 1})

static void runs_and_addresses_must_match_their_batch(void **state) {
    (void)state;
    assert_ok(DECODE(bsk_bundle_mail, "\22\6\7\0\1\6\0\1"));
    assert_err(DECODE(bsk_bundle_mail, "\22\3\7\0\1"), BSK_EBADMSG);
    assert_err(DECODE(bsk_bundle_mail, "\22\3\7\0\3"), BSK_EBADMSG);
    assert_err(DECODE(bsk_bundle_mail, "\22\6\7\0\0\6\0\2"), BSK_EBADMSG);
    assert_err(DECODE(bsk_bundle_mail, "\22\4\7\0\2\6"), BSK_EBADMSG);
    assert_ok(DECODE(bsk_deliver_mail, "\32\1t\142\3\0u\0"));
    assert_err(DECODE(bsk_deliver_mail, "\32\1t\142\2\0u"), BSK_EBADMSG);
    assert_err(DECODE(bsk_deliver_mail, "\32\1t\142\3\0\n\0"), BSK_EINVAL);
}

/* Returns whether the allocation was reached. */
static bool survives_failure(world *w, long nth, void (*fail_heap)(test_heap *, long)) {
    world_renew(w);
    test_bus *b = bus_start(w, NULL);
    bsk_consumer *in = open_consumer(b, "topic:>", CONSUMER_WITH(.window_bytes = 600));
    bsk_producer *out[] = {open_producer(b, "topic:a", NULL),
                           open_producer(b, "topic:b", PRODUCER_WITH(.name = "n"))};
    fail_heap(&w->heap, nth);
    int last = -1;
    for (int i = 0; i < 8; i++) publish_number(out[i % 2], i, NULL, 0);
    for (int healed = 0; healed < 2; healed++) {
        for (bsk_delivery *got; !bsk_next(in, QUIET_MS, &got); bsk_ack(got, NULL)) {
            assert_true(number_of(got) > last);
            last = number_of(got);
        }
        heap_heal(&w->heap);
        /* A hub has no heartbeat, and needs memory to report a link's end. Any mail finds it out.
         */
        for (int i = 0; i < 2; i++) local_stats_of(out[i]);
    }
    close_consumer(b, in);
    for (int i = 0; i < 2; i++) {
        bsk_err err = bsk_producer_flush(out[i], PATIENCE_MS);
        if (err == BSK_ENOMEM) continue; /* its own actor ran out, and it says so from then on */
        bsk_producer_stats stats = local_stats_of(out[i]);
        assert_int_equal(stats.acked + stats.failed + stats.unknown, stats.published);
    }
    return w->heap.refused;
}

static void a_lack_of_memory_breaks_no_order_and_loses_no_outcome(void **state) {
    for (long nth = 1; survives_failure(*state, nth, heap_fail_nth); nth++) continue;
    for (long nth = 1; survives_failure(*state, nth, heap_fail_from); nth++) continue;
}

int main(void) {
    const struct CMUnitTest everywhere[] = {
        cmocka_unit_test(order_holds_across_topics_and_a_held_topic_blocks_no_other),
        cmocka_unit_test(closed_producers_still_send_in_order),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(order_holds_with_a_broker_that_takes_no_bundles),
        cmocka_unit_test(after_a_broken_link_what_was_not_sent_goes_on_in_order),
        cmocka_unit_test(a_refused_producer_or_message_stops_no_others),
        cmocka_unit_test(runs_and_addresses_must_match_their_batch),
        cmocka_unit_test(a_lack_of_memory_breaks_no_order_and_loses_no_outcome),
    };
    const struct CMUnitTest clustered[] = {
        cmocka_unit_test(order_holds_for_a_subscriber_on_another_node)};
    return RUN_IN_EVERY_SETTING(everywhere) + RUN_IN(THROUGH_HUB, simulated) +
           RUN_ON_SIM(clustered);
}
