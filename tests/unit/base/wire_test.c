#include "base/wire.h"

#include "support/check.h"
#include "support/sample.pb-c.h"
#include "support/seed.h"

#include <stdlib.h>

static void varints_of_every_width_come_back(void **unused) {
    (void)unused;
    for (unsigned bits = 0; bits < 64; bits++)
        for (uint64_t below = 0; below <= 1; below++) {
            uint64_t value = (UINT64_C(1) << bits) - below;
            uint8_t wire[10];
            size_t size = (size_t)(bsk_put_varint(wire, value) - wire);
            assert_int_equal(size, bsk_varint_size(value));
            uint64_t got;
            bsk_reader whole = bsk_reader_of((bsk_bytes){wire, size});
            assert_true(bsk_read_varint(&whole, &got));
            assert_int_equal(got, value);
            bsk_reader cut = bsk_reader_of((bsk_bytes){wire, size - 1});
            assert_false(bsk_read_varint(&cut, &got));
            assert_true(cut.broken);
        }
}

static void it_reads_and_writes_what_protobuf_c_does(void **unused) {
    (void)unused;
    uint8_t padding[200] = {1, 2, 3};
    Sample__Letter letter = SAMPLE__LETTER__INIT;
    letter.value = 300;
    letter.padding = (ProtobufCBinaryData){sizeof padding, padding};
    uint8_t theirs[256];
    size_t size = sample__letter__pack(&letter, theirs);

    uint8_t ours[256];
    uint8_t *end = bsk_put_number(bsk_put_number(ours, 1, 0), 2, 300);
    end = bsk_put_bytes(end, 3, (bsk_bytes){padding, sizeof padding});
    assert_int_equal(end - ours, size);
    assert_int_equal(bsk_number_size(300) + bsk_bytes_field_size(sizeof padding), size);
    assert_memory_equal(ours, theirs, size);

    bsk_field fields[4];
    assert_true(bsk_read_fields((bsk_bytes){theirs, size}, fields, COUNT_OF(fields)));
    assert_int_equal(fields[1].bytes.size, 0);
    assert_int_equal(fields[2].value, 300);
    assert_true(bsk_bytes_equal(fields[3].bytes, (bsk_bytes){padding, sizeof padding}));
    assert_false(bsk_read_fields((bsk_bytes){theirs, size - 1}, fields, COUNT_OF(fields)));
}

static void no_field_reaches_outside_random_bytes(void **unused) {
    (void)unused;
    dice d = {test_seed()};
    for (int round = 0; round < 50000; round++) {
        size_t size = 1 + dice_roll(&d, 24);
        uint8_t *wire = malloc(size); /* exactly, so that a sanitizer sees an overrun */
        for (size_t i = 0; i < size; i++) wire[i] = (uint8_t)dice_roll(&d, round % 2 ? 24 : 256);
        bsk_reader reader = bsk_reader_of((bsk_bytes){wire, size});
        for (bsk_field field; bsk_read_field(&reader, &field);)
            if (field.bytes.size)
                assert_in_range((const uint8_t *)field.bytes.data - wire, 1,
                                size - field.bytes.size);
        assert_int_equal(reader.left, 0);
        free(wire);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(varints_of_every_width_come_back),
        cmocka_unit_test(it_reads_and_writes_what_protobuf_c_does),
        cmocka_unit_test(no_field_reaches_outside_random_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
