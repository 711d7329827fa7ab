/* What a message can be, and what the handles refuse. */
#include "support/bus_traffic.h"

enum { MAX_PAYLOAD = 16 << 20, MAX_META = 64 << 10 };

static const char *const addresses[] = {"topic:eu.orders", "queue:résumé"};

static bsk_delivery *pass(bsk_producer *out, bsk_consumer *in, bsk_bytes payload,
                          const bsk_publish_options *options) {
    bsk_delivery *got;
    assert_ok(bsk_publish(out, payload, options, PATIENCE_MS));
    assert_ok(bsk_next(in, PATIENCE_MS, &got));
    assert_bytes_equal(bsk_payload(got), payload);
    return got;
}

static void key_type_and_headers_arrive(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_header headers[] = {{bsk_text("to"), bsk_text("Zoë")},
                            {bsk_text("empty"), {0}},
                            {bsk_text("to"), bsk_text("Al")}};
    bsk_bytes key = {"k\0\xff", 3};
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        bsk_consumer *in = open_consumer(b, addresses[i], NULL);
        bsk_producer *out = open_producer(b, addresses[i], PRODUCER_WITH(.name = "shop"));
        bsk_delivery *got = pass(out, in, bsk_text("hello"),
                                 MESSAGE_WITH(.key = key, .type = "shop.Order", .headers = headers,
                                              .header_count = COUNT_OF(headers)));
        assert_string_equal(bsk_address(got), addresses[i]);
        assert_int_equal(bsk_attempt(got), 1);
        assert_bytes_equal(bsk_key(got), key);
        assert_text_equal(bsk_type_name(got), "shop.Order");
        size_t cursor = 0;
        bsk_header header;
        for (size_t h = 0; h < COUNT_OF(headers); h++) {
            assert_true(bsk_next_header(got, &cursor, &header));
            assert_bytes_equal(header.name, headers[h].name);
            assert_bytes_equal(header.value, headers[h].value);
        }
        assert_false(bsk_next_header(got, &cursor, &header));
        assert_ok(bsk_ack(got, NULL));
        expect_acks(out, 0, 1);
    }
}

static void the_parts_of_a_delivery_come_in_one_call(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, "stream:s", NULL);
    bsk_producer *out = open_producer(b, "stream:s", NULL);
    bsk_header header = {bsk_text("to"), bsk_text("Al")};
    for (size_t n = 0; n < 2; n++) {
        bsk_delivery *got = pass(
            out, in, bsk_text("hello"),
            MESSAGE_WITH(.key = bsk_text("k"), .type = "T", .headers = &header, .header_count = n));
        bsk_delivery_parts parts = {.size = sizeof parts};
        assert_ok(bsk_delivery_get_parts(got, &parts));
        assert_text_equal(parts.payload, "hello");
        assert_text_equal(parts.key, "k");
        assert_text_equal(parts.type, "T");
        assert_string_equal(parts.address, "stream:s");
        assert_string_equal(parts.sender_name, "");
        assert_true(parts.attempt == 1 && parts.has_headers == n && parts.offset == n);
        assert_int_equal(parts.time_ns, bsk_time_ns(got));
    }
}

static void any_bytes_pass_unchanged(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_bytes payloads[] = {{0}, {"\0\n\xc3\0", 4}, noise(b->w, MAX_PAYLOAD), bsk_text("after")};
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        bsk_consumer *in = open_consumer(b, addresses[i], NULL);
        bsk_producer *out = open_producer(b, addresses[i], NULL);
        for (size_t p = 0; p < COUNT_OF(payloads); p++) {
            bsk_delivery *got = pass(out, in, payloads[p], NULL);
            assert_int_equal(bsk_key(got).size + bsk_type_name(got).size, 0);
            assert_false(bsk_next_header(got, &(size_t){0}, &(bsk_header){0}));
            assert_ok(bsk_ack(got, NULL));
        }
        expect_acks(out, 0, COUNT_OF(payloads));
    }
}

static void the_largest_payload_fits_with_the_largest_key(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, "queue:q", NULL);
    bsk_producer *out = open_producer(b, "queue:q", NULL);
    bsk_bytes payload = noise(b->w, MAX_PAYLOAD), key = {payload.data, MAX_META - 4};
    bsk_delivery *got = pass(out, in, payload, MESSAGE_WITH(.key = key));
    assert_bytes_equal(bsk_key(got), key);
    assert_ok(bsk_ack(got, &payload));
    const bsk_outcome *outcome;
    assert_ok(bsk_next_outcome(out, PATIENCE_MS, &outcome));
    assert_bytes_equal(outcome->reply, payload);
}

static void a_refused_message_takes_no_number(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .max_payload_bytes = 100));
    bsk_producer *out = open_producer(b, "topic:t", NULL);
    bsk_bytes big = noise(b->w, MAX_META + 1);
    bsk_header nameless = {{0}, bsk_text("v")}, garbled = {bsk_text("n"), bsk_text("\xff")};
    assert_int_equal(stats_of(out).max_payload_bytes, 100);
    assert_err(bsk_publish(out, (bsk_bytes){big.data, 101}, NULL, 0), BSK_ETOOBIG);
    assert_contains(bsk_detail(), "101 bytes is past the limit of 100");
    assert_err(publish_number(out, 0, MESSAGE_WITH(.key = big), 0), BSK_ETOOBIG);
    const bsk_publish_options *invalid[] = {
        MESSAGE_WITH(.type = "\xc3"), MESSAGE_WITH(.headers = &nameless, .header_count = 1),
        MESSAGE_WITH(.headers = &garbled, .header_count = 1), MESSAGE_WITH(.call = true),
        MESSAGE_WITH(.expires_ms = 5)};
    for (size_t i = 0; i < COUNT_OF(invalid); i++)
        assert_err(publish_number(out, 0, invalid[i], 0), BSK_EINVAL);
    assert_err(bsk_call(out, bsk_text("?"), NULL, PATIENCE_MS, NULL), BSK_EINVAL);

    uint64_t number = 9;
    assert_ok(bsk_publish(out, (bsk_bytes){big.data, 100}, MESSAGE_WITH(.number = &number), 0));
    assert_int_equal(number, 0);
    expect_acks(out, 0, 1);
    expect_no_outcome(b, out);
}

static void bad_addresses_open_nothing(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out;
    bsk_consumer *in;
    assert_err(bsk_producer_open(b->bus, "topic:a.*", NULL, PATIENCE_MS, &out), BSK_EINVAL);
    assert_null(out);
    assert_err(bsk_consumer_open(b->bus, "queue:>", NULL, PATIENCE_MS, &in), BSK_EINVAL);
    assert_null(in);
    assert_err(bsk_consumer_open(b->bus, NULL, NULL, PATIENCE_MS, &in), BSK_EINVAL);
    assert_err(bsk_producer_open(b->bus, "queue:q", PRODUCER_WITH(.name = "a\nb"), 0, &out),
               BSK_EINVAL);
    bsk_bus *bare;
    assert_ok(bsk_bus_open(b->rt, NULL, &bare));
    assert_err(bsk_producer_open(bare, "stream:s", NULL, PATIENCE_MS, &out), BSK_EINVAL);
    assert_contains(bsk_detail(), "no store");
    bsk_bus_close(bare);
}

static void a_payload_limit_must_fit_in_the_runtimes_mail(void **state) {
    world *w = *state;
    bsk_bus *bus;
    assert_err(
        bsk_bus_open(w->rt, BSK_OPTIONS(bsk_bus_options, .max_payload_bytes = 17 << 20), &bus),
        BSK_EINVAL);
    assert_null(bus);
    assert_contains(bsk_detail(), "max_message_bytes");
}

static void handles_opened_without_waiting_catch_up(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out;
    bsk_consumer *in;
    assert_ok(bsk_consumer_open(b->bus, "topic:t", NULL, 0, &in));
    assert_ok(bsk_consumer_flush(adopt_consumer(b, in), PATIENCE_MS));
    assert_ok(bsk_producer_open(b->bus, "topic:t", NULL, 0, &out));
    publish_numbers(adopt_producer(b, out), 0, 100);
    ack_numbers(in, 0, 100);
    expect_acks(out, 0, 100);
}

static void a_batch_takes_what_is_at_hand_in_order(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, "queue:q", NULL);
    publish_numbers(out, 0, 1000);
    assert_int_equal(stats_of(out).backlog, 1000);
    bsk_consumer *in = open_consumer(b, "queue:q", NULL);
    bsk_delivery *batch[7];
    size_t count, largest = 0;
    for (int next = 0; next < 1000;) {
        assert_ok(bsk_next_batch(in, PATIENCE_MS, batch, COUNT_OF(batch), &count));
        assert_in_range(count, 1, COUNT_OF(batch));
        if (count > largest) largest = count;
        for (size_t i = 0; i < count; i++) assert_int_equal(number_of(batch[i]), next++);
        while (count) assert_ok(bsk_ack(batch[--count], NULL));
    }
    assert_int_equal(largest, COUNT_OF(batch));
    assert_err(bsk_next_batch(in, 1, batch, COUNT_OF(batch), &count), BSK_ETIMEOUT);
    assert_err(bsk_next_batch(in, 1, batch, 0, &count), BSK_EINVAL);
    expect_acks(out, 0, 1000);
}

static void a_published_error_reaches_only_present_consumers(void **state) {
    test_bus *b = bus_start(*state, NULL);
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        bsk_consumer *present[] = {open_consumer(b, addresses[i], NULL),
                                   open_consumer(b, addresses[i], NULL)};
        bsk_producer *out = open_producer(b, addresses[i], NULL);
        assert_ok(bsk_publish_error(out, "the feed is down", PATIENCE_MS));
        expect_acks(out, 0, 1);
        for (size_t c = 0; c < COUNT_OF(present); c++) {
            const bsk_channel_error *error = expect_error(present[c], BSK_PUBLISHED_ERROR);
            assert_string_equal(error->text, "the feed is down");
            assert_string_equal(error->address, addresses[i]);
            expect_no_message(b, present[c]);
        }
        bsk_consumer *late = open_consumer(b, addresses[i], NULL);
        expect_no_error(b, late);
    }
}

static void an_error_is_at_most_a_kibibyte_of_text(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *in = open_consumer(b, "topic:t", NULL);
    bsk_producer *out = open_producer(b, "topic:t", NULL);
    char text[1026] = {0};
    memset(text, 'x', 1025);
    assert_err(bsk_publish_error(out, text, 0), BSK_ETOOBIG);
    assert_err(bsk_publish_error(out, "\xff", 0), BSK_EINVAL);
    assert_ok(bsk_publish_error(out, text + 1, 0));
    assert_string_equal(expect_error(in, BSK_PUBLISHED_ERROR)->text, text + 1);
}

static void a_delivery_gives_its_producers_name(void **state) {
    test_bus *b = bus_start(*state, NULL);
    static const char *const kinds[] = {"topic:t", "queue:q", "stream:s"};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        bsk_consumer *in = open_consumer(b, kinds[i], NULL);
        publish_numbers(open_producer(b, kinds[i], PRODUCER_WITH(.name = "till 4")), 0, 1);
        bsk_delivery *named = take(in, 0, 1);
        bsk_delivery_parts parts = {.size = sizeof parts};
        assert_ok(bsk_delivery_get_parts(named, &parts));
        assert_string_equal(parts.producer_name, "till 4");
        assert_string_equal(bsk_producer_name(named), "till 4");
        publish_numbers(open_producer(b, kinds[i], NULL), 1, 1);
        assert_string_equal(bsk_producer_name(take(in, 1, 1)), "");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(key_type_and_headers_arrive),
        cmocka_unit_test(the_parts_of_a_delivery_come_in_one_call),
        cmocka_unit_test(any_bytes_pass_unchanged),
        cmocka_unit_test(the_largest_payload_fits_with_the_largest_key),
        cmocka_unit_test(a_refused_message_takes_no_number),
        cmocka_unit_test(bad_addresses_open_nothing),
        cmocka_unit_test(a_payload_limit_must_fit_in_the_runtimes_mail),
        cmocka_unit_test(handles_opened_without_waiting_catch_up),
        cmocka_unit_test(a_batch_takes_what_is_at_hand_in_order),
        cmocka_unit_test(a_published_error_reaches_only_present_consumers),
        cmocka_unit_test(an_error_is_at_most_a_kibibyte_of_text),
        cmocka_unit_test(a_delivery_gives_its_producers_name),
    };
    return RUN_IN_EVERY_SETTING(tests);
}
