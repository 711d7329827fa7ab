/* Joins a target to libFuzzer. Changing bytes blindly breaks the lengths of every protobuf message
 * around them, so this changes one field, at any depth, and writes the lengths anew.
 * If BUSKER_FUZZ_SEEDS names a folder, the target's seeds are first written there. */
#include "base/wire.h"
#include "fuzz/driver/fuzz.h"

#include <stdio.h>
#include <stdlib.h>

enum { GROWTH_BYTES = 64, HEAD_BYTES = 20 };

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    the_target.run((bsk_bytes){data, size});
    scratch_clear();
    return 0;
}

static void write_seed(bsk_bytes input) {
    static int count;
    char path[4096];
    snprintf(path, sizeof path, "%s/seed-%d", getenv("BUSKER_FUZZ_SEEDS"), count++);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_int_equal(fwrite(input.data, 1, input.size, file), input.size);
    assert_int_equal(fclose(file), 0);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    setenv("CMOCKA_TEST_ABORT", "1", 1); /* or a failed assertion says nothing */
    if (getenv("BUSKER_FUZZ_SEEDS")) the_target.seed(write_seed);
    scratch_clear();
    return 0;
}

/* A field, and all of its bytes in the message. */
typedef struct {
    bsk_field field;
    bsk_bytes whole;
} place;

/* False unless it is a message with at least one field. */
static bool pick_field(dice *d, bsk_bytes message, place *out) {
    bsk_reader reader = bsk_reader_of(message);
    uint32_t seen = 0;
    bsk_field field;
    for (const uint8_t *at = reader.at; bsk_read_field(&reader, &field); at = reader.at)
        if (dice_roll(d, ++seen) == 0) *out = (place){field, {at, (size_t)(reader.at - at)}};
    return seen && !reader.broken;
}

static bsk_bytes join(bsk_bytes first, bsk_bytes second) {
    uint8_t *both = scratch(first.size + second.size);
    if (first.data) bsk_put(both, first);
    if (second.data) bsk_put(both + first.size, second);
    return (bsk_bytes){both, first.size + second.size};
}

static bsk_bytes replace(bsk_bytes message, bsk_bytes part, bsk_bytes with) {
    size_t before = (size_t)((const char *)part.data - (const char *)message.data);
    bsk_bytes after = {(const char *)part.data + part.size, message.size - before - part.size};
    return join(join((bsk_bytes){message.data, before}, with), after);
}

static bsk_bytes head_of(uint32_t number, unsigned wire_type, uint64_t value) {
    uint8_t *head = scratch(HEAD_BYTES);
    uint8_t *end = bsk_put_varint(bsk_put_varint(head, (uint64_t)number << 3 | wire_type), value);
    return (bsk_bytes){head, (size_t)(end - head)};
}

static bsk_bytes bytes_field(uint32_t number, bsk_bytes content) {
    return join(head_of(number, BSK_WIRE_BYTES, content.size), content);
}

/* One that is small, near the old one, or at the edge of some width. */
static uint64_t pick_number(dice *d, uint64_t old) {
    static const unsigned widths[] = {7, 16, 31, 32, 62, 63};
    uint64_t nudge = (uint64_t)dice_roll(d, 5) - 2;
    switch (dice_roll(d, 6)) {
    case 0: return old + nudge;
    case 1: return (UINT64_C(1) << widths[dice_roll(d, COUNT_OF(widths))]) + nudge;
    case 2: return dice_next(d) >> dice_roll(d, 64);
    case 3: return nudge;
    default: return dice_roll(d, 10);
    }
}

static bsk_bytes mutate_blindly(bsk_bytes bytes) {
    uint8_t *copy = scratch(bytes.size + GROWTH_BYTES);
    bsk_put(copy, bytes);
    return (bsk_bytes){copy, LLVMFuzzerMutate(copy, bytes.size, bytes.size + GROWTH_BYTES)};
}

static bsk_bytes mutate(dice *d, bsk_bytes message) {
    place at = {0}, other = {0};
    if (!pick_field(d, message, &at) || dice_roll(d, 32) == 0) return mutate_blindly(message);
    pick_field(d, message, &other);
    uint32_t number = at.field.number;
    bool has_bytes = at.field.bytes.data;
    switch (dice_roll(d, has_bytes ? 20 : 8)) {
    case 0: return replace(message, at.whole, bsk_text(""));
    case 1: return replace(message, at.whole, join(other.whole, at.whole));
    case 2:
        return join(message,
                    bytes_field(1 + dice_roll(d, 30), has_bytes ? at.field.bytes : at.whole));
    case 3:
    case 4:
        number = 1 + dice_roll(d, dice_roll(d, 2) ? 8 : 30);
        return join(message, head_of(number, BSK_WIRE_VARINT, pick_number(d, 0)));
    default:
        return replace(message, at.whole,
                       has_bytes
                           ? bytes_field(number, mutate(d, at.field.bytes))
                           : head_of(number, BSK_WIRE_VARINT, pick_number(d, at.field.value)));
    }
}

/* Returns 0, which libFuzzer takes as no change, if it does not fit. */
static size_t hand_back(bsk_bytes result, uint8_t *out, size_t max_size) {
    size_t size = result.size <= max_size ? result.size : 0;
    memmove(out, result.data, size);
    scratch_clear();
    return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    if (!the_target.is_protobuf) return LLVMFuzzerMutate(data, size, max_size);
    return hand_back(mutate(&(dice){seed}, (bsk_bytes){data, size}), data, max_size);
}

/* Puts one input's field among the other's, or else joins a start and an end. */
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *out, size_t max_size, unsigned seed) {
    dice d = {seed};
    bsk_bytes host = {first, first_size}, donor = {second, second_size};
    place at = {0}, gift = {0};
    if (the_target.is_protobuf && pick_field(&d, host, &at) && pick_field(&d, donor, &gift))
        return hand_back(replace(host, at.whole, join(at.whole, gift.whole)), out, max_size);
    size_t skipped = dice_roll(&d, (uint32_t)second_size + 1);
    host.size = dice_roll(&d, (uint32_t)first_size + 1);
    return hand_back(join(host, (bsk_bytes){second + skipped, second_size - skipped}), out,
                     max_size);
}
