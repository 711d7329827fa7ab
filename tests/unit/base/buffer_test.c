#include "base/buffer.h"

#include "support/check.h"
#include "support/heap.h"
#include "support/seed.h"

static void appended_bytes_stay_through_growth_and_failures(void **unused) {
    (void)unused;
    static uint8_t model[200000];
    dice d = {test_seed()};
    for (size_t i = 0; i < sizeof model; i++) model[i] = (uint8_t)dice_next(&d);
    test_heap heap = {0};
    bsk_allocator mem = heap_allocator(&heap);
    bsk_buffer buffer = {0};
    for (size_t size = 0; size + 300 < sizeof model;) {
        bsk_bytes more = {model + size, dice_roll(&d, 300)};
        heap_fail_nth(&heap, 1);
        if (bsk_buffer_append(&buffer, &mem, more) != BSK_OK)
            assert_ok(bsk_buffer_append(&buffer, &mem, more));
        size += more.size;
        assert_int_equal(buffer.size, size);
    }
    assert_memory_equal(buffer.data, model, buffer.size);
    assert_in_range(heap.refused, 2, 20); /* it grows by doubling */
    assert_null(bsk_buffer_reserve(&buffer, &mem, SIZE_MAX - 10));

    bsk_buffer_clear(&buffer, &mem, SIZE_MAX);
    assert_int_equal(buffer.size, 0);
    assert_int_equal(heap.blocks, 1);
    bsk_buffer_clear(&buffer, &mem, 1000);
    assert_int_equal(heap.blocks, 0);
}

static void a_shared_block_lives_until_its_last_reference(void **unused) {
    (void)unused;
    test_heap heap = {0};
    bsk_allocator mem = heap_allocator(&heap);
    bsk_buf *buf;
    assert_ok(bsk_buf_new(&mem, (bsk_bytes){"a\0bc", 3}, &buf));
    assert_ptr_equal(bsk_buf_ref(buf), buf);
    bsk_buf_unref(buf);
    assert_int_equal(bsk_buf_bytes(buf).size, 3);
    assert_memory_equal(bsk_buf_bytes(buf).data, "a\0b", 4);
    bsk_buf_unref(buf);
    assert_int_equal(heap.blocks, 0);

    heap_fail_nth(&heap, 1);
    assert_err(bsk_buf_new(&mem, bsk_text("x"), &buf), BSK_ENOMEM);
    assert_null(buf);
    bsk_buf_unref(NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(appended_bytes_stay_through_growth_and_failures),
        cmocka_unit_test(a_shared_block_lives_until_its_last_reference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
