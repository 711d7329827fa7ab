/* Batches and their metadata, whose hand-written codecs must agree with protobuf-c. */
#include "bus/protocol/messages.h"
#include "support/bus_traffic.h"

#include <stdlib.h>

enum { ROUNDS = 300, MOST_MESSAGES = 20, NOISE = 20000, WIRE_MAX = MOST_MESSAGES * 2 * NOISE };

typedef struct {
    world *w;
    bsk_bytes noise;
    uint8_t wire[WIRE_MAX];
    bsk_bytes payloads[MOST_MESSAGES];
    bsk_meta metas[MOST_MESSAGES];
} sample;

static sample *sample_new(world *w) {
    sample *s = world_alloc(w, sizeof *s, NULL);
    s->w = w;
    s->noise = noise(w, NOISE);
    return s;
}

/* Sizes lie on both sides of where a varint grows. */
static bsk_bytes any_bytes(sample *s) {
    static const size_t sizes[] = {0, 0, 1, 5, 9, 127, 128, 16383, 16384};
    size_t size = sizes[dice_roll(&s->w->dice, COUNT_OF(sizes))];
    return (bsk_bytes){(const char *)s->noise.data + dice_roll(&s->w->dice, 100), size};
}

static bsk_meta any_meta(sample *s) {
    static const bsk_header headers[] = {
        {{"a", 1}, {"é", 2}}, {{"bare", 4}, {0}}, {{"a", 1}, {"again", 5}}};
    bsk_meta meta = {.key = any_bytes(s), .headers = headers};
    meta.type = bsk_text(dice_roll(&s->w->dice, 2) ? "shop.Order" : "");
    meta.header_count = dice_roll(&s->w->dice, COUNT_OF(headers) + 1);
    return meta;
}

static bsk_batch *any_batch(sample *s) {
    bsk_open_batch open_batch = {0};
    bool with_meta = dice_roll(&s->w->dice, 2);
    for (uint32_t i = 0, count = 1 + dice_roll(&s->w->dice, MOST_MESSAGES); i < count; i++) {
        s->payloads[i] = any_bytes(s);
        s->metas[i] = with_meta && dice_roll(&s->w->dice, 3) ? any_meta(s) : (bsk_meta){0};
        size_t size;
        assert_ok(bsk_meta_measure(&s->metas[i], &size));
        uint8_t *meta = bsk_open_batch_add(&open_batch, NULL, size, s->payloads[i]);
        assert_ptr_equal(bsk_meta_put(meta, &s->metas[i]), meta + size);
    }
    bsk_batch *batch;
    assert_ok(bsk_open_batch_seal(&open_batch, NULL, &batch));
    bsk_open_batch_free(&open_batch, NULL);
    return batch;
}

static bsk_slice any_slice(sample *s, bsk_batch *batch) {
    uint32_t first = dice_roll(&s->w->dice, batch->count);
    return (bsk_slice){batch, first, 1 + dice_roll(&s->w->dice, batch->count - first)};
}

static bsk_bytes encode(sample *s, bsk_slice slice) {
    size_t size = (size_t)(bsk_slice_encode(s->wire, slice) - s->wire);
    assert_int_equal(size, bsk_slice_encoded_size(slice));
    return (bsk_bytes){s->wire, size};
}

static void check_meta(bsk_bytes encoded, const bsk_meta *wanted) {
    Busker__V1__Meta *model = busker__v1__meta__unpack(NULL, encoded.size, encoded.data);
    assert_non_null(model);
    assert_bytes_equal(bsk_from_proto(model->key), wanted->key);
    assert_bytes_equal(bsk_from_proto(model->type), wanted->type);
    assert_int_equal(model->n_headers, wanted->header_count);
    assert_bytes_equal(bsk_meta_key(encoded), wanted->key);
    assert_bytes_equal(bsk_meta_type(encoded), wanted->type);
    size_t cursor = 0;
    bsk_header header;
    for (size_t i = 0; i < wanted->header_count; i++) {
        assert_true(bsk_meta_next_header(encoded, &cursor, &header));
        assert_bytes_equal(header.name, wanted->headers[i].name);
        assert_bytes_equal(header.value, wanted->headers[i].value);
        assert_bytes_equal(bsk_from_proto(model->headers[i]->name), header.name);
        assert_bytes_equal(bsk_from_proto(model->headers[i]->value), header.value);
    }
    assert_false(bsk_meta_next_header(encoded, &cursor, &header));
    busker__v1__meta__free_unpacked(model, NULL);
}

static void any_slice_survives_a_trip_through_protobuf_c(void **state) {
    sample *s = sample_new(*state);
    for (int round = 0; round < ROUNDS; round++) {
        bsk_batch *batch = any_batch(s), *copy;
        bsk_slice slice = any_slice(s, batch);
        bsk_bytes wire = encode(s, slice);
        Busker__V1__Batch *model = busker__v1__batch__unpack(NULL, wire.size, wire.data);
        assert_non_null(model);
        assert_int_equal(model->n_lengths, slice.count);
        wire.size = busker__v1__batch__pack(model, s->wire);
        assert_ok(bsk_batch_decode(NULL, wire, &copy));
        assert_int_equal(copy->count, slice.count);
        size_t largest = 0;
        for (uint32_t i = 0; i < slice.count; i++) {
            bsk_bytes payload = s->payloads[slice.first + i];
            assert_int_equal(model->lengths[i], payload.size);
            assert_bytes_equal(bsk_batch_payload(copy, i), payload);
            check_meta(bsk_batch_meta(copy, i), &s->metas[slice.first + i]);
            largest = payload.size > largest ? payload.size : largest;
        }
        assert_int_equal(copy->largest_payload, largest);
        busker__v1__batch__free_unpacked(model, NULL);
        bsk_batch_unref(copy);
        bsk_batch_unref(batch);
    }
}

static void as_many_messages_fit_as_can_and_always_one(void **state) {
    sample *s = sample_new(*state);
    for (int round = 0; round < ROUNDS; round++) {
        bsk_slice slice = any_slice(s, any_batch(s));
        uint32_t wanted = 1 + dice_roll(&s->w->dice, slice.count);
        size_t room = bsk_slice_weight(bsk_subslice(slice, 0, wanted));
        assert_int_equal(bsk_slice_fitting(slice, room), wanted);
        assert_int_equal(bsk_slice_fitting(slice, room - 1), wanted > 1 ? wanted - 1 : 1);
        bsk_batch_unref(slice.batch);
    }
}

#define WIRE(literal) \
    { literal, sizeof(literal) - 1 }

static void malformed_batches_are_refused(void **state) {
    (void)state;
    static const bsk_bytes cases[] = {
        WIRE(""),
        WIRE("\x1a\x01x"),                                         /* data, but no lengths */
        WIRE("\x0a\x01\x02\x1a\x01x"),                             /* too little data */
        WIRE("\x0a\x01\x01\x1a\x02xy"),                            /* too much */
        WIRE("\x0a\x02\x01\x80\x1a\x01x"),                         /* half a length */
        WIRE("\x0a\x02\x00\x00\x12\x01\x00"),                      /* too few meta lengths */
        WIRE("\x0a\x01\x00\x12\x02\x00\x00"),                      /* too many */
        WIRE("\x0a\x05\x81\x80\x80\x80\x10\x1a\x01x"),             /* 2^32 + 1 bytes */
        WIRE("\x0a\x01\x00\x12\x01\x02\x1a\x02\x0a\x05"),          /* a key past its meta */
        WIRE("\x0a\x01\x00\x12\x01\x03\x1a\x03\x12\x01\xff"),      /* a type that is not UTF-8 */
        WIRE("\x0a\x01\x00\x12\x01\x05\x1a\x05\x1a\x03\x12\x01v"), /* a header with no name */
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        bsk_batch *batch;
        assert_err(bsk_batch_decode(NULL, cases[i], &batch), BSK_EBADMSG);
        assert_null(batch);
    }
}

static void a_damaged_batch_is_refused_or_stays_within_its_bytes(void **state) {
    sample *s = sample_new(*state);
    int refused = 0;
    for (int round = 0; round < 5 * ROUNDS; round++) {
        bsk_batch *batch = any_batch(s), *copy;
        size_t size = encode(s, any_slice(s, batch)).size;
        bsk_batch_unref(batch);
        s->wire[dice_roll(&s->w->dice, size < 60 ? (uint32_t)size : 60)] ^= 1U << round % 8;
        if (round % 5 == 0) size = 1 + dice_roll(&s->w->dice, (uint32_t)size);
        void *exact = malloc(size); /* so that a sanitizer sees any read past the end */
        bsk_put(exact, (bsk_bytes){s->wire, size});
        bsk_err err = bsk_batch_decode(NULL, (bsk_bytes){exact, size}, &copy);
        free(exact);
        refused += err == BSK_EBADMSG;
        if (err) continue;
        assert_true(bsk_slice_data(bsk_whole(copy)).size < size);
        for (uint32_t i = 0; i < copy->count; i++)
            assert_true(bsk_meta_is_valid(bsk_batch_meta(copy, i)));
        bsk_batch_unref(copy);
    }
    assert_true(refused > ROUNDS);
}

static void metadata_is_at_most_64_kib_encoded(void **state) {
    bsk_meta meta = {.key = noise(*state, BSK_META_MAX - 4)};
    size_t size;
    assert_ok(bsk_meta_measure(&meta, &size));
    assert_int_equal(size, BSK_META_MAX);
    meta.headers = &(bsk_header){{"a", 1}, {0}};
    meta.header_count = 1;
    assert_err(bsk_meta_measure(&meta, &size), BSK_ETOOBIG);
    assert_err(bsk_meta_measure(&(bsk_meta){.key = {"", SIZE_MAX}}, &size), BSK_ETOOBIG);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_slice_survives_a_trip_through_protobuf_c),
        cmocka_unit_test(as_many_messages_fit_as_can_and_always_one),
        cmocka_unit_test(malformed_batches_are_refused),
        cmocka_unit_test(a_damaged_batch_is_refused_or_stays_within_its_bytes),
        cmocka_unit_test(metadata_is_at_most_64_kib_encoded),
    };
    return RUN_ON_SIM(tests);
}
