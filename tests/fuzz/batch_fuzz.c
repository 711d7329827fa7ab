/* A batch's decoder against protobuf-c's; and whatever it accepts can be sliced, encoded and
 * decoded again unchanged. */
#include "bus/protocol/append_options.h"
#include "bus/protocol/batch.h"
#include "bus/protocol/filter.h"
#include "busker/v1/bus.pb-c.h"
#include "fuzz/driver/fuzz.h"

static bool saw_header;

static bsk_bytes encode(bsk_slice slice) {
    size_t size = bsk_slice_encoded_size(slice);
    uint8_t *wire = scratch(size);
    assert_ptr_equal(bsk_slice_encode(wire, slice), wire + size);
    return (bsk_bytes){wire, size};
}

static void check_options(bsk_bytes encoded, const Busker__V1__Meta *meta) {
    bsk_append_options options = bsk_append_options_of(encoded);
    bsk_append_options_check(&options);
    bsk_filter filter = BUSKER__V1__FILTER__INIT;
    filter.keys = (ProtobufCBinaryData[]){TEXT("*.a.>"), TEXT("k")};
    filter.n_keys = 2;
    bool passes = bsk_filter_passes(&filter, encoded);
    if (!meta) return;
    if (bsk_bytes_equal(bsk_from_proto(meta->key), bsk_text("k"))) assert_true(passes);
    assert_same_bytes(options.key, bsk_from_proto(meta->key));
    assert_same_bytes(options.id, bsk_from_proto(meta->id));
    assert_same_bytes(options.schedule, bsk_from_proto(meta->schedule));
    assert_true(options.delay_ms <= meta->delay_ms && options.at_ms <= meta->at_ms);
    assert_int_equal(options.expect, meta->expect);
}

/* The bus lets fields of the wrong wire type pass, as empty ones; protobuf-c refuses them. */
static void check_meta(bsk_bytes encoded) {
    const Busker__V1__Meta *meta = unpack(&busker__v1__meta__descriptor, encoded);
    if (meta) assert_same_bytes(bsk_meta_key(encoded), bsk_from_proto(meta->key));
    if (meta) assert_same_bytes(bsk_meta_type(encoded), bsk_from_proto(meta->type));
    check_options(encoded, meta);
    size_t cursor = 0, count = 0;
    for (bsk_header header; bsk_meta_next_header(encoded, &cursor, &header); count++) {
        saw_header = true;
        assert_true(header.name.size > 0);
        if (!meta) continue;
        assert_true(count < meta->n_headers);
        assert_same_bytes(header.name, bsk_from_proto(meta->headers[count]->name));
        assert_same_bytes(header.value, bsk_from_proto(meta->headers[count]->value));
    }
    if (meta) assert_int_equal(count, meta->n_headers);
    assert_true(bsk_meta_is_valid(bsk_meta_before(encoded, "via")));
}

static void check_round_trip(const bsk_allocator *mem, bsk_slice slice) {
    bsk_bytes wire = encode(slice);
    const Busker__V1__Batch *theirs = unpack(&busker__v1__batch__descriptor, wire);
    assert_non_null(theirs);
    assert_int_equal(theirs->n_lengths, slice.count);
    bsk_batch *again;
    assert_ok(bsk_batch_decode(mem, wire, &again));
    assert_int_equal(again->count, slice.count);
    assert_string_equal(again->sender, slice.batch->sender);
    for (uint32_t i = 0; i < slice.count; i++) {
        bsk_bytes payload = bsk_batch_payload(slice.batch, slice.first + i);
        assert_int_equal(theirs->lengths[i], payload.size);
        assert_true(payload.size <= again->largest_payload);
        assert_same_bytes(bsk_batch_payload(again, i), payload);
        assert_same_bytes(bsk_batch_meta(again, i), bsk_batch_meta(slice.batch, slice.first + i));
    }
    bsk_batch_unref(again);
}

static void run(bsk_bytes input) {
    test_heap heap = {0};
    bsk_allocator mem = heap_allocator(&heap);
    bsk_batch *batch, *last;
    if (bsk_batch_decode(&mem, input, &batch) == BSK_OK) {
        bsk_slice whole = bsk_whole(batch);
        for (uint32_t i = 0; i < batch->count; i++) check_meta(bsk_batch_meta(batch, i));
        uint32_t half = bsk_slice_fitting(whole, bsk_slice_weight(whole) / 2);
        assert_in_range(half, 1, whole.count);
        check_round_trip(&mem, whole);
        check_round_trip(&mem, bsk_subslice(whole, whole.count - half, half));
        assert_ok(bsk_slice_copy((bsk_slice){batch, batch->count - 1, 1}, &last));
        check_round_trip(&mem, bsk_whole(last));
        bsk_batch_unref(last);
    }
    bsk_batch_unref(batch);
    assert_int_equal(heap.blocks, 0);
}

static void seed(void (*offer)(bsk_bytes)) {
    offer(
        bsk_from_proto(PACK(Batch, batch, LIST(lengths, uint32_t, 1, 0, 2), .data = TEXT("abc"))));
    Busker__V1__Header *via = WIRE(Header, header, .name = TEXT("via"), .value = TEXT("é"));
    ProtobufCBinaryData meta =
        PACK(Meta, meta, .key = TEXT("k"), .type = TEXT("t"),
             LIST(headers, Busker__V1__Header *, via, via), .id = TEXT("i"), .delay_ms = 1,
             .at_ms = 2, .schedule = TEXT("n"), .lifetime_ms = 3, .expect = 4, .deletes = true);
    offer(bsk_from_proto(PACK(Batch, batch, LIST(lengths, uint32_t, 0, 0), .data = meta,
                              LIST(meta_lengths, uint32_t, (uint32_t)meta.len, 0),
                              .sender = TEXT("ada"))));
}

const fuzz_target the_target = {run, seed, &saw_header, .is_protobuf = true};
