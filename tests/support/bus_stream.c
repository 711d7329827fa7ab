#include "support/bus_stream.h"

#include <stdio.h>

bsk_stream_info info_of(test_bus *b, const char *address) {
    bsk_stream_info info = {.size = sizeof info};
    assert_ok(bsk_stream_get_info(b->bus, address, PATIENCE_MS, &info));
    return info;
}

bsk_log_extent extent_of(test_bus *b) {
    bsk_log_extent extent;
    assert_ok(b->store->extent(b->store, bsk_text(STREAM), &extent));
    return extent;
}

static void store_in_steps(test_bus *b, int first, int count, int step) {
    bsk_producer *out = open_producer(b, STREAM, NULL);
    for (int done = 0; done < count; done += step) {
        publish_numbers(out, first + done, step);
        expect_acks(out, (uint64_t)done, (uint64_t)step);
    }
    close_producer(b, out);
}

void store_numbers(test_bus *b, int first, int count) {
    store_in_steps(b, first, count, count);
}

void store_singly(test_bus *b, int first, int count) {
    store_in_steps(b, first, count, 1);
}

void bus_expect_stream(source_line at, test_bus *b, const int *numbers, size_t count) {
    bsk_consumer *in = open_consumer(b, STREAM, NULL);
    for (size_t i = 0; i < count; i++) bsk_ack(bus_take(at, in, numbers[i], 1), NULL);
    close_consumer(b, in);
    bsk_stream_info info = info_of(b, STREAM);
    if (info.end - info.start != count)
        fail_at(at, "wanted %zu messages, but there are %zu", count,
                (size_t)(info.end - info.start));
}

void bus_expect_position(source_line at, bsk_producer *producer, const char *wanted) {
    bsk_bytes position;
    check_result(at, "the position", bsk_producer_position(producer, PATIENCE_MS, &position),
                 BSK_OK);
    bus_check_bytes(at, position, bsk_text(wanted));
}

void leave_group(test_bus *b, bsk_consumer *consumer) {
    assert_ok(bsk_consumer_flush(consumer, PATIENCE_MS));
    close_consumer(b, consumer);
}

bsk_bytes header_of(const bsk_delivery *delivery, const char *name) {
    bsk_bytes value = bsk_text("");
    size_t cursor = 0;
    for (bsk_header header; bsk_next_header(delivery, &cursor, &header);)
        if (bsk_bytes_equal(header.name, bsk_text(name))) value = header.value;
    return value;
}

static void describe_result(char *out, size_t size, const bsk_outcome *outcome, uint64_t index) {
    const char *mark = outcome->duplicate ? "=" : outcome->conflict ? "!" : "";
    if (outcome->kind != BSK_ACKED && !outcome->conflict)
        snprintf(out, size, " %s", outcome->kind == BSK_FAILED ? "x" : "?");
    else if (outcome->offset == BSK_NO_OFFSET) snprintf(out, size, " %s-", mark);
    else snprintf(out, size, " %s%ju", mark, (uintmax_t)(outcome->offset + index));
}

void bus_expect_results(source_line at, bsk_producer *producer, const char *wanted) {
    char got[512] = "";
    uint64_t left = 1;
    for (const char *each = wanted; *each; each++) left += *each == ' ';
    while (left) {
        const bsk_outcome *outcome;
        check_result(at, "bsk_next_outcome", bsk_next_outcome(producer, PATIENCE_MS, &outcome),
                     BSK_OK);
        if (outcome->count > left) fail_at(at, "more outcomes than '%s' after '%s'", wanted, got);
        for (uint64_t i = 0; i < outcome->count; i++, left--)
            describe_result(got + strlen(got), sizeof got - strlen(got), outcome, i);
    }
    if (strcmp(got + 1, wanted) != 0)
        fail_at(at, "the results are '%s', not '%s'", got + 1, wanted);
}

static bool count_row(void *count, bsk_bytes key, bsk_bytes value) {
    (void)key, (void)value;
    ++*(size_t *)count;
    return true;
}

size_t rows_in(test_bus *b, const char *table) {
    size_t count = 0;
    assert_ok(b->store->scan(b->store, bsk_text(table), (bsk_bytes){0}, count_row, &count));
    return count;
}
