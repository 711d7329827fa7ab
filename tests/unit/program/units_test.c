#include "program/times.h"
#include "program/units.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static int64_t ms_of(const char *text) {
    int64_t ms = -1;
    assert_int_equal(parse_duration_ms(text, &ms), BSK_OK);
    return ms;
}

static uint64_t size_of(const char *text) {
    uint64_t size = 1;
    assert_int_equal(parse_size(text, &size), BSK_OK);
    return size;
}

static void assert_refused(bsk_err err, const char *text, const char *cause) {
    if (err != BSK_EINVAL || !strstr(bsk_detail(), text) || !strstr(bsk_detail(), cause))
        fail_msg("'%s' gave %s: %s", text, bsk_err_name(err), bsk_detail());
}

static void durations_are_read_in_every_unit(void **unused) {
    (void)unused;
    assert_int_equal(ms_of("0"), 0);
    assert_int_equal(ms_of("500ms"), 500);
    assert_int_equal(ms_of("2s"), 2000);
    assert_int_equal(ms_of("2 s"), 2000);
    assert_int_equal(ms_of("1.25s"), 1250);
    assert_int_equal(ms_of("3m"), 180000);
    assert_int_equal(ms_of("3min"), 180000);
    assert_int_equal(ms_of("0.5h"), 1800000);
    assert_int_equal(ms_of("7d"), 604800000);
    int64_t us = 0;
    assert_int_equal(parse_duration_us("150us", &us), BSK_OK);
    assert_int_equal(us, 150);
}

static void a_doubtful_duration_is_refused(void **unused) {
    (void)unused;
    static const char *const malformed[] = {"",    "5",    "s",    "-1s",   "+1s", "1.s",
                                            ".5s", "1,5s", "1e3s", "1m30s", "2S",  " 2s"};
    int64_t ms = 0;
    for (size_t i = 0; i < sizeof malformed / sizeof *malformed; i++)
        assert_refused(parse_duration_ms(malformed[i], &ms), malformed[i], "not a duration");
    assert_refused(parse_duration_ms("1500us", &ms), "1500us", "multiple of 1ms");
    assert_refused(parse_duration_ms("36501d", &ms), "36501d", "too large");
    assert_refused(parse_duration_ms("18446744073709551617ms", &ms), "617ms", "too large");
}

static void sizes_are_binary_or_decimal(void **unused) {
    (void)unused;
    assert_int_equal(size_of("512"), 512);
    assert_int_equal(size_of("64KiB"), 65536);
    assert_int_equal(size_of("64kB"), 64000);
    assert_int_equal(size_of("1.5MiB"), 1572864);
    assert_int_equal(size_of("10GB"), 10000000000);
    assert_int_equal(size_of("2TiB"), 2199023255552);
    uint64_t size = 0;
    assert_refused(parse_size("10M", &size), "10M", "not a size");
    assert_refused(parse_size("1.000", &size), "1.000", "not a size");
    assert_refused(parse_size("0.1KiB", &size), "0.1KiB", "multiple of 1B");
    assert_refused(parse_size("8388608TiB", &size), "8388608TiB", "too large");
}

static void a_count_is_digits_alone(void **unused) {
    (void)unused;
    uint64_t count = 0;
    assert_int_equal(parse_count("9223372036854775807", &count), BSK_OK);
    assert_int_equal(count, INT64_MAX);
    assert_refused(parse_count("9223372036854775808", &count), "808", "too large");
    assert_refused(parse_count("-1", &count), "-1", "not a whole number");
    assert_refused(parse_count("1.000", &count), "1.000", "not a whole number");
    assert_refused(parse_count("0x10", &count), "0x10", "not a whole number");
}

static void what_is_printed_reads_back(void **unused) {
    (void)unused;
    assert_string_equal(print_duration(90000).text, "90s");
    assert_string_equal(print_size(16 * MIB).text, "16MiB");
    for (uint64_t value = 0; value < UINT64_C(1000000000000); value = value * 2 + value % 3 + 8) {
        assert_int_equal(size_of(print_size(value).text), value);
        assert_int_equal(ms_of(print_duration((int64_t)value).text), value);
    }
}

static int64_t ns_of(const char *text) {
    int64_t ns = -1;
    assert_int_equal(parse_time_ns(text, &ns), BSK_OK);
    return ns;
}

static void a_time_is_read_in_any_zone_and_printed_exactly(void **unused) {
    (void)unused;
    const int64_t noon = INT64_C(1717243200000000000);
    assert_int_equal(ns_of("2024-06-01T12:00:00Z"), noon);
    assert_int_equal(ns_of("2024-06-01t12:00:00.25z"), noon + 250000000);
    assert_int_equal(ns_of("2024-06-01 17:30:00.0000000019+05:30"), noon + 1);
    assert_int_equal(ns_of("2024-05-31T23:30:00-12:30"), noon);
    assert_int_equal(ns_of("2016-12-31T23:59:60Z"), ns_of("2017-01-01T00:00:00Z"));
    assert_int_equal(ns_of("0001-01-01T00:00:00Z"), INT64_MIN);
    assert_int_equal(ns_of("9999-12-31T23:59:59Z"), INT64_MAX);
    assert_string_equal(print_time(noon + 7).text, "2024-06-01T12:00:00.000000007Z");
    assert_string_equal(print_time(-1).text, "1969-12-31T23:59:59.999999999Z");
    assert_int_equal(ns_of(print_time(INT64_MAX - 1).text), INT64_MAX - 1);
}

static void a_doubtful_time_is_refused(void **unused) {
    (void)unused;
    const char *const bad[] = {"2024-06-01",
                               "2024-06-01T12:00:00",
                               "2024-6-1T12:00:00Z",
                               "2023-02-29T12:00:00Z",
                               "2024-13-01T12:00:00Z",
                               "2024-06-01T24:00:00Z",
                               "2024-06-01T12:00:61Z",
                               "2024-06-01T12:00:00.Z",
                               "2024-06-01T12:00:00+2",
                               "2024-06-01T12:00:00+24:00",
                               "2024-06-01T12:00:00+02:60",
                               "2024-06-01T12:00:00Z ",
                               "2024-06-01T12:00:99Z",
                               "2024-06-41T12:00:00Z",
                               "2024-06-01T12:60:00Z"};
    int64_t ns = 0;
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_refused(parse_time_ns(bad[i], &ns), bad[i], "not a time");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations_are_read_in_every_unit),
        cmocka_unit_test(a_doubtful_duration_is_refused),
        cmocka_unit_test(sizes_are_binary_or_decimal),
        cmocka_unit_test(a_count_is_digits_alone),
        cmocka_unit_test(what_is_printed_reads_back),
        cmocka_unit_test(a_time_is_read_in_any_zone_and_printed_exactly),
        cmocka_unit_test(a_doubtful_time_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
