#include "base/text.h"

#include "base/error.h"
#include "support/check.h"
#include "support/seed.h"

static void check_line(const char *text, size_t capacity, const char *wanted) {
    char line[32];
    assert_int_equal(bsk_copy_line(line, capacity, bsk_text(text)), strlen(wanted));
    assert_string_equal(line, wanted);
}

static void a_line_is_cut_between_characters_and_cleaned(void **unused) {
    (void)unused;
    check_line("añb", 5, "añb");
    check_line("añb", 3, "a");
    check_line("abc", 1, "");
    check_line("a\n\033[m\x7f\xc2\x9b", 32, "a  [m  ");
    check_line("\xff-\xc0\x80-\xe2\x82", 32,
               "?"
               "-?"
               "?"
               "-?"
               "?");
}

static void any_bytes_give_a_line_of_utf8_that_fits(void **unused) {
    (void)unused;
    dice d = {test_seed()};
    for (int round = 0; round < 20000; round++) {
        uint8_t bytes[12];
        for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (uint8_t)dice_next(&d);
        char line[16];
        size_t capacity = 1 + dice_roll(&d, sizeof line);
        size_t length = bsk_copy_line(line, capacity, (bsk_bytes){bytes, sizeof bytes});
        assert_true(length < capacity);
        assert_int_equal(strlen(line), length);
        assert_true(bsk_is_utf8(bsk_text(line)));
        for (size_t i = 0; i < length; i++) assert_true((uint8_t)line[i] >= ' ');
    }
}

static void a_bad_name_is_refused_with_the_reason(void **unused) {
    (void)unused;
    assert_ok(bsk_check_name("name", bsk_text("größe 1")));
    assert_err(bsk_check_name("name", bsk_text("")), BSK_EINVAL);
    assert_contains(bsk_detail(), "empty");
    assert_err(bsk_check_name("name", bsk_text("\xed\xa0\x80")), BSK_EINVAL);
    assert_contains(bsk_detail(), "UTF-8");
    assert_err(bsk_check_name("name", (bsk_bytes){"a\0b", 3}), BSK_EINVAL);
    assert_contains(bsk_detail(), "control");
}

static void a_detail_gains_context_and_stays_one_line(void **unused) {
    (void)unused;
    assert_err(bsk_fail(BSK_ENET, "port %d\nis taken", 7), BSK_ENET);
    assert_err(bsk_wrap(BSK_ENET, "link to %s", "x"), BSK_ENET);
    assert_string_equal(bsk_detail(), "link to x: port 7 is taken");
    bsk_fail(BSK_EFAILED, "(%s)", bsk_detail());
    assert_string_equal(bsk_detail(), "(link to x: port 7 is taken)");
    bsk_wrap(BSK_ETIMEOUT, "bare");
    assert_string_equal(bsk_detail(), "bare: timeout");
    bsk_fail(BSK_EFAILED, "%5000s", "long");
    assert_int_equal(strlen(bsk_detail()), BSK_DETAIL_MAX - 1);
}

static void every_code_has_a_name_and_no_failure_arrives_as_success(void **unused) {
    (void)unused;
    for (bsk_err code = BSK_EINVAL; code <= BSK_EFENCED; code++) {
        assert_int_equal(bsk_err_from_wire(code), code);
        for (bsk_err other = BSK_OK; other < code; other++)
            assert_string_not_equal(bsk_err_name(code), bsk_err_name(other));
    }
    assert_int_equal(bsk_err_from_wire(0), BSK_EFAILED);
    assert_int_equal(bsk_err_from_wire(UINT64_MAX), BSK_EFAILED);
    assert_string_equal(bsk_err_name((bsk_err)9999), "unknown error");
}

static void integers_are_written_and_read_back(void **state) {
    (void)state;
    const struct {
        int64_t value;
        const char *text;
    } good[] = {{0, "0"},
                {-10, "-10"},
                {INT64_MAX, "9223372036854775807"},
                {INT64_MIN, "-9223372036854775808"}};
    int64_t read;
    for (size_t i = 0; i < sizeof good / sizeof *good; i++) {
        bsk_digits digits;
        assert_true(
            bsk_bytes_equal(bsk_write_integer(good[i].value, &digits), bsk_text(good[i].text)));
        assert_true(bsk_read_integer(bsk_text(good[i].text), &read));
        assert_int_equal(read, good[i].value);
    }
    const char *const bad[] = {"",
                               "-",
                               "+1",
                               " 1",
                               "1 ",
                               "1-",
                               "9223372036854775808",
                               "-9223372036854775809",
                               "92233720368547758070"};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_false(bsk_read_integer(bsk_text(bad[i]), &read));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_are_written_and_read_back),
        cmocka_unit_test(a_line_is_cut_between_characters_and_cleaned),
        cmocka_unit_test(any_bytes_give_a_line_of_utf8_that_fits),
        cmocka_unit_test(a_bad_name_is_refused_with_the_reason),
        cmocka_unit_test(a_detail_gains_context_and_stays_one_line),
        cmocka_unit_test(every_code_has_a_name_and_no_failure_arrives_as_success),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
