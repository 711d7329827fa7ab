#include "base/options.h"

#include "base/clock.h"
#include "support/check.h"

#include <busker/backoff.h>

typedef struct {
    size_t size;
    int64_t a;
} older;

typedef struct {
    size_t size;
    int64_t a;
    int64_t b;
} newer;

static void fields_that_the_caller_lacks_are_zero(void **unused) {
    (void)unused;
    newer got = {1, 1, 1};
    assert_ok(bsk_read_options(&got, sizeof got, BSK_OPTIONS(older, .a = 5)));
    assert_memory_equal(&got, BSK_OPTIONS(newer, .a = 5), sizeof got);
    assert_ok(bsk_read_options(&got, sizeof got, NULL));
    assert_int_equal(got.a, 0);
}

static void a_field_that_the_library_lacks_must_be_unused(void **unused) {
    (void)unused;
    older got;
    assert_ok(bsk_read_options(&got, sizeof got, BSK_OPTIONS(newer, .a = 5)));
    assert_int_equal(got.a, 5);
    assert_err(bsk_read_options(&got, sizeof got, BSK_OPTIONS(newer, .b = 1)), BSK_EINVAL);
    assert_err(bsk_read_options(&got, sizeof got, &(older){.a = 5}), BSK_EINVAL);
    assert_contains(bsk_detail(), "BSK_OPTIONS");
}

static void results_fill_only_the_callers_size(void **unused) {
    (void)unused;
    newer place = {sizeof(older), 0, 99};
    assert_ok(bsk_write_sized(&place, BSK_OPTIONS(newer, .a = 1, .b = 2), sizeof(newer)));
    assert_memory_equal(&place, (&(newer){sizeof(older), 1, 99}), sizeof place);
    place.size = sizeof place;
    assert_ok(bsk_write_sized(&place, BSK_OPTIONS(older, .a = 3), sizeof(older)));
    assert_memory_equal(&place, BSK_OPTIONS(newer, .a = 3), sizeof place);
}

static void times_have_defaults_and_never_overflow(void **unused) {
    (void)unused;
    assert_int_equal(bsk_time_or(0, 30), 30);
    assert_int_equal(bsk_time_or(BSK_NONE, 30), 0);
    assert_int_equal(bsk_time_or(BSK_FOREVER, 30), BSK_FOREVER);
    assert_int_equal(bsk_later(5, 2, BSK_MS_NS), 2000005);
    assert_int_equal(bsk_later(5, -1, BSK_MS_NS), 5); /* a deadline that has passed */
    assert_int_equal(bsk_later(5, BSK_FOREVER, BSK_MS_NS), BSK_NEVER);
    assert_int_equal(bsk_later(5, INT64_MAX / 2, BSK_MS_NS), BSK_NEVER);
    assert_int_equal(bsk_later(INT64_MAX - 1, 1, BSK_MS_NS), BSK_NEVER);
}

static void a_backoff_doubles_to_its_limit_and_then_gives_up(void **unused) {
    (void)unused;
    const int64_t waits[] = {1000, 2000, 4000, 8000, 16000, 32000, 60000, 60000, 60000, -1};
    for (uint32_t i = 0; i < COUNT_OF(waits); i++)
        assert_int_equal(bsk_backoff_ms(NULL, i + 1), waits[i]);
    assert_int_equal(bsk_backoff_ms(&(bsk_backoff){.first_ms = BSK_NONE}, 5), 0);
    assert_int_equal(bsk_backoff_ms(&(bsk_backoff){.attempts = 1}, 1), -1);
    bsk_backoff endless = {.attempts = BSK_UNBOUNDED, .max_ms = BSK_FOREVER};
    assert_true(bsk_backoff_ms(&endless, UINT32_MAX) > 60000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fields_that_the_caller_lacks_are_zero),
        cmocka_unit_test(a_field_that_the_library_lacks_must_be_unused),
        cmocka_unit_test(results_fill_only_the_callers_size),
        cmocka_unit_test(times_have_defaults_and_never_overflow),
        cmocka_unit_test(a_backoff_doubles_to_its_limit_and_then_gives_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
